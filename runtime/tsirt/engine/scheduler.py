"""Sends each op to the device or the CPU, and counts what ran where."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from tsirt.engine.kernels import KERNELS, Floats

if TYPE_CHECKING:
    from tsirt.device import Simulator


@dataclass(slots=True)
class Tally:
    runs: int = 0
    nanoseconds: int = 0
    kernel_runs: int = 0


class Scheduler:
    """While `device` is set, it gets every op that it supports.

    `switches` counts how often an op ran in another place than the one before it.
    """

    def __init__(self) -> None:
        self.device: Simulator | None = None
        self.on_cpu: defaultdict[str, Tally] = defaultdict(Tally)
        self.on_device: defaultdict[str, Tally] = defaultdict(Tally)
        self.switches = 0
        self._offloaded = False

    def begin_graph(self) -> None:
        """Every graph starts on the CPU, where the embeddings are."""
        self.device = None
        self.switches = 0
        self._offloaded = False

    def run(self, op: str, *operands: Floats, **parameters: Any) -> Floats:
        device = self.device
        if device is None or not device.supports(op, *operands):
            return self.run_on_cpu(op, KERNELS[op], *operands, **parameters)
        start, kernel_runs = perf_counter_ns(), device.kernel_runs[op]
        result: Floats = device.run(op, *operands, **parameters)
        tally = self.on_device[op]
        tally.nanoseconds += perf_counter_ns() - start
        tally.runs += 1
        tally.kernel_runs += device.kernel_runs[op] - kernel_runs
        if not self._offloaded:
            self._offloaded = True
            self.switches += 1
        return result

    def run_on_cpu(
        self, op: str, kernel: Callable[..., Floats], *operands: Any, **parameters: Any
    ) -> Floats:
        start = perf_counter_ns()
        result = kernel(*operands, **parameters)
        tally = self.on_cpu[op]
        tally.nanoseconds += perf_counter_ns() - start
        tally.runs += 1
        if self._offloaded:
            self._offloaded = False
            self.switches += 1
        return result
