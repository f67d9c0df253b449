"""The driver: what the device accepts, how operands are laid out, and which engine gets what."""

import functools
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from tsirt.device.blob import Blob, read_blobs
from tsirt.device.program import Tensor
from tsirt.device.settings import FILE_NAME, Settings, find_settings
from tsirt.device.txe import ALIGNMENT, Buffer, run_matrix_unit, run_vector_unit
from tsirt.errors import TsirtError

Variant = Literal["both", "tmu-only", "tmu-disable"]
VARIANTS: tuple[Variant, ...] = get_args(Variant)

# A weight row gives one column of the product, so this keeps each engine's columns aligned.
_WEIGHT_ROWS = ALIGNMENT // 4


class OutOfDeviceMemory(TsirtError):
    exit_code = 134  # the real backend aborts


class Simulator:
    """Runs ggml's ops on numpy arrays, whose last axis is ggml's first.

    `kernel_runs` counts by op and `engine_runs` by engine: one run for each row of a vector op,
    and one for each tile that an engine multiplies.
    """

    def __init__(self, blobs: Iterable[Blob], variant: Variant, settings: Settings) -> None:
        if variant not in VARIANTS:
            raise TsirtError(f"Unknown variant {variant!r}. Choose from: {', '.join(VARIANTS)}")
        self.variant = variant
        self.settings = settings
        self.allocated = 0
        self.kernel_runs: Counter[str] = Counter()
        self.engine_runs = [0] * settings.txe_count
        self._vector_kernels: dict[tuple[str, type], Blob] = {}
        self._tile_kernels: dict[int, Blob] = {}
        for blob in blobs:
            if blob.tile and variant != "tmu-disable":
                self._tile_kernels.setdefault(blob.tile, blob)
            elif not blob.tile and variant != "tmu-only":
                element = np.float32 if blob.element_bytes == 4 else np.float16
                self._vector_kernels.setdefault((blob.op, element), blob)

    def allocate(self, nbytes: int) -> None:
        """Take a buffer out of the device's memory."""
        free = self.settings.dram_bytes - self.allocated
        if _aligned(nbytes) > free:
            raise OutOfDeviceMemory(
                f"Failed to allocate {nbytes} in DRAM...\n"
                f"{free} of {self.settings.dram_bytes} bytes are free. Raise user_dram_size_gb in "
                f"{self.settings.path or FILE_NAME}, or offload fewer layers with -ngl."
            )
        self.allocated += _aligned(nbytes)

    def supports(self, op: str, *operands: Tensor) -> bool:
        """Whether `run` takes this op. Only the operands' shapes and types are read."""
        if not all(operand.size and operand.ndim for operand in operands):
            return False
        if op == "MUL_MAT":
            return self._supports_product(*operands)
        first, *others = operands
        kernel = self._vector_kernels.get((op, first.dtype.type))
        if kernel is None or kernel.inputs != len(operands):
            return False
        return all(
            other.dtype == first.dtype
            and _repeats_into(other.shape, first.shape)
            and not _is_scalar_broadcast(other, first)
            for other in others
        )

    def run(self, op: str, *operands: Tensor, eps: float = 0.0, scale: float = 1.0) -> Tensor:
        """Compute a supported op into a new array. `eps` is RMS_NORM's, `scale` SOFT_MAX's.

        MUL_MAT takes `weight[..., n, k]` and `x[..., m, k]`, and gives `[..., m, n]`.
        """
        if not self.supports(op, *operands):
            given = ", ".join(f"{operand.dtype}{list(operand.shape)}" for operand in operands)
            raise TsirtError(f"The device cannot run {op}({given}); it belongs on the CPU.")
        if op == "MUL_MAT":
            return self._multiply(*operands)
        return self._map_rows(op, operands, eps if op == "RMS_NORM" else scale)

    def _supports_product(self, weight: Tensor, x: Tensor) -> bool:
        if not (self._tile_kernels and weight.dtype == x.dtype == np.float32):
            return False
        if min(weight.ndim, x.ndim) < 2 or weight.shape[-1] != x.shape[-1]:
            return False
        if not _repeats_into(weight.shape[:-2], x.shape[:-2]):
            return False
        weights, batches = _matrix_count(weight), _matrix_count(x)
        if weights != batches:
            return self.settings.advanced_matmul_broadcast_offload
        return self.settings.advanced_matmul_shape_offload or (batches == 1 and x.shape[-2] > 1)

    def _map_rows(self, op: str, operands: tuple[Tensor, ...], parameter: float) -> Tensor:
        shape, dtype = operands[0].shape, operands[0].dtype
        kernel = self._vector_kernels[op, dtype.type]
        inputs = [_upload(operand, shape) for operand in operands]
        output = Buffer(np.zeros(inputs[0].memory.shape, dtype), shape[-1])
        shares = _shares(len(output.memory), self.settings.engines)
        run_vector_unit(kernel, inputs, output, shares, parameter)
        self._count(op, [rows.stop - rows.start for rows in shares])
        return np.ascontiguousarray(output.memory[:, : output.width]).reshape(shape)

    def _multiply(self, weight: Tensor, x: Tensor) -> Tensor:
        tiles = self._tiles(x.shape[-1])
        output = np.empty((*x.shape[:-1], weight.shape[-2]), np.float32)
        shares = _shares(weight.shape[-2], self.settings.engines, _WEIGHT_ROWS)
        run_matrix_unit(tiles, x, weight, output, shares)
        self._count("MUL_MAT", [len(tiles) * _matrix_count(x)] * len(shares))
        return output

    def _tiles(self, depth: int) -> list[Blob]:
        """The deepest tiles that fit, then the shallowest, padded, for what is left."""
        tiles: list[Blob] = []
        for size in sorted(self._tile_kernels, reverse=True):
            count, depth = divmod(depth, size)
            tiles += [self._tile_kernels[size]] * count
        return [*tiles, self._tile_kernels[min(self._tile_kernels)]] if depth else tiles

    def _count(self, op: str, runs_by_engine: list[int]) -> None:
        self.kernel_runs[op] += sum(runs_by_engine)
        for engine, runs in enumerate(runs_by_engine):
            self.engine_runs[engine] += runs


def open_device(blobs: Path, variant: Variant = "both") -> Simulator:
    """A device that runs the kernels in the folder `blobs`, all of which must be intact."""
    return Simulator(read_blobs(blobs), variant, find_settings(blobs))


@functools.lru_cache(maxsize=256)
def _shares(rows: int, engines: int, step: int = 1) -> tuple[slice, ...]:
    """Near-equal ranges that start at multiples of `step`: one for each engine that gets any."""
    steps = math.ceil(rows / step)
    used = min(engines, steps)
    edges = [min(steps * engine // used * step, rows) for engine in range(used + 1)]
    return tuple(map(slice, edges, edges[1:]))


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def _matrix_count(tensor: Tensor) -> int:
    return int(tensor.size // (tensor.shape[-2] * tensor.shape[-1]))


def _repeats_into(part: tuple[int, ...], whole: tuple[int, ...]) -> bool:
    return part == whole or (
        len(part) <= len(whole)
        and all(p in (1, w) for p, w in zip(part[::-1], whole[::-1], strict=False))
    )


def _is_scalar_broadcast(operand: Tensor, into: Tensor) -> bool:
    return operand.size == 1 and into.size > 1


def _padded_width(width: int, element_bytes: int) -> int:
    return _aligned(width * element_bytes) // element_bytes


def _upload(operand: Tensor, shape: tuple[int, ...]) -> Buffer:
    """One row for each row of `shape`, or a single row for them all, each starting aligned."""
    width = operand.shape[-1]
    if operand.size > width and operand.shape != shape:
        operand = np.broadcast_to(operand, (*shape[:-1], width))
    rows = operand.reshape(-1, width)
    pitch = _padded_width(width, operand.itemsize)
    if pitch == width:
        return Buffer(rows, width)
    memory = np.zeros((len(rows), pitch), operand.dtype)
    memory[:, :width] = rows
    return Buffer(memory, width)
