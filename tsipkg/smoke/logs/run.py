"""What a log says about one run of a model. None, or empty, means that the log does not say."""

from pathlib import PureWindowsPath

import msgspec

ALIGNMENT_WARNING = "TXE::align_address(): Warning: Unaligned memory access"


class Buffer(msgspec.Struct, frozen=True, gc=False):
    device: str
    kind: str
    """model, KV, compute, output or another of llama.cpp's words."""
    mib: float


class Speed(msgspec.Struct, frozen=True, gc=False):
    tokens: int
    seconds: float
    tokens_per_second: float


class Op(msgspec.Struct, frozen=True, gc=False):
    """A row of the per-op table. A release build prints neither target nor kernel runs."""

    name: str
    target: str | None
    runs: int
    kernel_runs: int | None
    microseconds: float

    @property
    def on_device(self) -> bool:
        """Views and reshapes are listed under the OPU too, but start no kernel there."""
        return self.target not in (None, "CPU") and self.kernel_runs != 0


class Run(msgspec.Struct, kw_only=True):
    """Filled in while its lines are read, and never changed afterwards."""

    program: str = "llama.cpp"
    label: str | None = None
    model_file: str | None = None
    model_name: str | None = None
    architecture: str | None = None
    file_type: str | None = None
    context: int | None = None
    asked_device: str | None = None
    devices: list[str] = []
    """The accelerators that the log lists. The CPU is not among them."""
    settings: dict[str, str] = {}
    """The Tsavorite backend's `TSI deploy` line."""
    layers_offloaded: int | None = None
    layers: int | None = None
    buffers: list[Buffer] = []
    vulkan_peak_mib: dict[str, float] = {}
    """The most that was allocated at once, under `device` and `host`."""
    graph_splits: int | None = None
    graph_splits_single: int | None = None
    """Splits for one token, where they differ from a batch's."""
    load_seconds: float | None = None
    prompt: Speed | None = None
    generation: Speed | None = None
    seconds: float | None = None
    """The shell's `real` time, the time Ollama took over its requests, or KoboldCpp's total."""
    ops: list[Op] = []
    alignment_warnings: int = 0
    non_finite: str | None = None
    """The first line that reports NaN or infinity."""
    warnings: dict[str, int] = {}
    exit_status: int | None = None
    failure: str | None = None

    @property
    def model(self) -> str | None:
        """The file's name, unless that is one of Ollama's digests."""
        # A Windows path splits at either kind of slash.
        file = PureWindowsPath(self.model_file or "").name
        if file.startswith("sha256"):
            return self.model_name or file[:19]
        return file or self.model_name

    @property
    def memory(self) -> dict[str, dict[str, float]]:
        """MiB by device and kind of buffer."""
        totals: dict[str, dict[str, float]] = {}
        for buffer in self.buffers:
            kinds = totals.setdefault(buffer.device, {})
            kinds[buffer.kind] = round(kinds.get(buffer.kind, 0) + buffer.mib, 2)
        return totals

    @property
    def device_registered(self) -> bool | None:
        """Whether an accelerator was there. A quiet log, with no account of loading, cannot say."""
        if self.devices or any(op.on_device for op in self.ops):
            return True
        if any(not _is_host(buffer.device) for buffer in self.buffers):
            return True
        if self.buffers or "invalid device" in (self.failure or ""):
            return False
        return None

    @property
    def device_worked(self) -> bool | None:
        """Whether an accelerator computed anything."""
        if any(op.target for op in self.ops):
            return any(op.on_device and op.runs for op in self.ops)
        if self.device_registered is False or self.graph_splits == 1:
            return False
        # A GPU computes the layers that it holds. The OPU is given single ops, whatever is where.
        if self.layers_offloaded and self.devices and not self.settings:
            return None if "tsavorite" in " ".join(self.devices).lower() else True
        return None

    @property
    def device_share(self) -> float | None:
        """The accelerator's part of the time in the per-op table."""
        total = sum(op.microseconds for op in self.ops if op.target)
        return sum(op.microseconds for op in self.ops if op.on_device) / total if total else None


def _is_host(device: str) -> bool:
    return device.upper().startswith(("CPU", "AMX", "BLAS"))
