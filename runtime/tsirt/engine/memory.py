"""Which layers go to the device, and the bytes that each side then holds. Reads only a header."""

import math
import re
from dataclasses import dataclass

from tsirt.engine.architecture import Architecture, Layer
from tsirt.header import Header

# Bytes for each 32 elements, by llama.cpp's `--cache-type-k` names.
CACHE_TYPES = {"f32": 128, "f16": 64, "bf16": 64, "q8_0": 34, "q5_0": 22, "q4_0": 18}
_CELL_PADDING = 256
_LAYER_NAME = re.compile(r"blk\.([0-9]{1,9})\.")


@dataclass(frozen=True)
class Workload:
    """The defaults are llama.cpp's, but for `swa_full`, which is Ollama's and the larger.

    Room is kept for the attention scores of `query_rows` tokens and the logits of `logit_rows`;
    None means a whole batch.
    """

    n_ctx: int
    n_batch: int = 512
    cache_type: str = "f16"
    swa_full: bool = True
    query_rows: int | None = None
    logit_rows: int | None = None


@dataclass(frozen=True)
class Buffers:
    weights: int
    kv_cache: int
    compute: int

    @property
    def total(self) -> int:
        return self.weights + self.kv_cache + self.compute


@dataclass(frozen=True)
class Cache:
    """The keys and values of all sliding layers, or of all the others."""

    sliding: bool
    cells: int
    layers: int
    key_bytes: int
    value_bytes: int


@dataclass(frozen=True)
class Placement:
    """`offloaded` counts the output as a layer, which is the last to move to the device."""

    offloaded: int
    layers: int
    cpu: Buffers
    device: Buffers

    def on_device(self) -> list[bool]:
        """For each repeating layer and then the output."""
        return _on_device(self.offloaded, self.layers)


class Footprint:
    """The sizes of a model's parts under one workload."""

    def __init__(self, header: Header, architecture: Architecture, workload: Workload) -> None:
        self._architecture = architecture
        self._workload = workload
        count = len(architecture.layers)
        weights = [0] * (count + 1)
        self._input = self._tied_output = self._largest_matrix = vocabulary = 0
        for name, tensor in header.tensors.items():
            if (match := _LAYER_NAME.match(name)) and int(match[1]) < count:
                weights[int(match[1])] += tensor.nbytes
                self._largest_matrix = max(self._largest_matrix, 4 * tensor.size)
            elif name.startswith("output"):
                weights[count] += tensor.nbytes
            else:
                self._input += tensor.nbytes
        if embeddings := header.tensors.get("token_embd.weight"):
            vocabulary = embeddings.shape[0]
            self._tied_output = 0 if "output.weight" in header.tensors else embeddings.nbytes
        self._parts = [
            Buffers(size, sum(self._cache_bytes(layer)), self._compute_bytes(layer))
            for size, layer in zip(weights, architecture.layers, strict=False)
        ]
        rows = workload.logit_rows or min(workload.n_batch, workload.n_ctx)
        compute = 4 * rows * (vocabulary + architecture.embedding)
        self._parts.append(Buffers(weights[count], 0, compute))

    def place(self, n_gpu_layers: int) -> Placement:
        """Offload that many layers, the last first; all of them if negative."""
        layers = len(self._parts)
        offloaded = layers if n_gpu_layers < 0 else min(n_gpu_layers, layers)
        sides: dict[bool, list[Buffers]] = {False: [Buffers(self._input, 0, 0)], True: []}
        for part, on_device in zip(self._parts, _on_device(offloaded, layers), strict=True):
            sides[on_device].append(part)
        if offloaded == layers:
            # The embeddings stay on the CPU, so an output that is tied to them needs a copy.
            sides[True].append(Buffers(self._tied_output, 0, 0))
        return Placement(offloaded, layers, _together(sides[False]), _together(sides[True]))

    def layers_within(self, budget: int) -> int:
        """The highest `-ngl` whose buffers on the device take at most `budget` bytes."""
        counts = range(len(self._parts), -1, -1)
        return next(count for count in counts if self.place(count).device.total <= budget)

    def caches(self) -> list[Cache]:
        caches = []
        for sliding in (False, True):
            if layers := [
                each for each in self._architecture.layers if bool(each.window) == sliding
            ]:
                keys, values = map(sum, zip(*map(self._cache_bytes, layers), strict=True))
                caches.append(Cache(sliding, self._cells(layers[0]), len(layers), keys, values))
        return caches

    def suggested_dram_gb(self, placement: Placement, engines: int) -> int:
        """An estimate: twice the buffers and one F32 matrix for each engine to work on.

        The real backend's allocations are not documented, and it has run out of memory with
        more than the buffers alone.
        """
        return max(
            1, math.ceil(2 * (placement.device.total + engines * self._largest_matrix) / 2**30)
        )

    def _cells(self, layer: Layer) -> int:
        cells = self._workload.n_ctx
        if layer.window and not self._workload.swa_full:
            cells = min(cells, layer.window + self._workload.n_batch)
        return cells + -cells % _CELL_PADDING

    def _cache_bytes(self, layer: Layer) -> tuple[int, int]:
        per_element = (
            self._cells(layer) * layer.kv_heads * CACHE_TYPES[self._workload.cache_type] // 32
        )
        return per_element * layer.key_size, per_element * layer.value_size

    def _compute_bytes(self, layer: Layer) -> int:
        """The operands and result of the layer's widest step, and the state that waits for it."""
        workload = self._workload
        batch = min(workload.n_batch, workload.n_ctx)
        scores = min(workload.query_rows or batch, batch) * layer.heads * self._cells(layer)
        return 4 * (
            max(scores, 3 * batch * layer.feed_forward) + 2 * batch * self._architecture.embedding
        )


def _on_device(offloaded: int, layers: int) -> list[bool]:
    first = layers - 1 - offloaded
    return [index >= first for index in range(layers - 1)] + [offloaded == layers]


def _together(parts: list[Buffers]) -> Buffers:
    """Layers run one after another, so they share one compute buffer."""
    return Buffers(
        weights=sum(part.weights for part in parts),
        kv_cache=sum(part.kv_cache for part in parts),
        compute=max((part.compute for part in parts), default=0),
    )
