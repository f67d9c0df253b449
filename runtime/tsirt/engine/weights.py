"""Tensors as F32 arrays: used in place, expanded once, or expanded a panel at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from tsirt.engine.kernels import Floats
from tsirt.engine.quants import Bytes, dequantise
from tsirt.header import Header, ModelError, Tensor, TensorType, map_file

if TYPE_CHECKING:
    from concurrent.futures import Executor

WHOLE_MODEL_CACHE = 6 << 30
PARTIAL_CACHE = 1280 << 20
# In elements. A chunk's temporaries stay in the processor's cache; a panel is one product's worth.
_CHUNK = 1 << 18
_PANEL = 1 << 22
_SHORT_ROW = 1024


@dataclass(frozen=True)
class Rows:
    """Rows of a tensor, as the file stores them."""

    data: Bytes
    type: TensorType

    @property
    def width(self) -> int:
        return int(self.data.shape[1]) // self.type.block_bytes * self.type.block

    def select(self, index: slice | Sequence[int]) -> "Rows":
        return Rows(self.data[index], self.type)

    def floats(self) -> Floats:
        if self.type.name == "F32":
            return self.data.view(np.float32)
        return self.expand(np.empty((len(self.data), self.width), np.float32))

    def expand(self, out: Floats) -> Floats:
        """Write the values to `out`, on every thread."""
        step = max(1, _CHUNK // self.width)
        starts = range(0, len(out), step)

        def chunk(start: int) -> None:
            rows = out[start : start + step]
            values = rows if rows.flags.c_contiguous else np.empty(rows.shape, np.float32)
            dequantise(self.data[start : start + step], self.type, values)
            if values is not rows:
                rows[...] = values

        list(_workers().map(chunk, starts) if len(starts) > 1 else map(chunk, starts))
        return out


@dataclass(frozen=True)
class Matrix:
    """One or more tensors, stacked so that a single product serves them all.

    Its rows are those of `resident`, or else those of `stored`.
    """

    resident: tuple[Floats, ...] = ()
    stored: tuple[Rows, ...] = ()
    bias: Floats | None = None

    def panels(self) -> Iterator[Floats]:
        yield from self.resident
        for rows in self.stored:
            step = max(1, _PANEL // rows.width)
            for start in range(0, len(rows.data), step):
                yield rows.select(slice(start, start + step)).floats()


class Store:
    """A model's mapped files, and the memory set aside for expanded weights."""

    def __init__(self, header: Header, cache_bytes: int | None) -> None:
        self._tensors = header.tensors
        self._files = {path: np.frombuffer(map_file(path), np.uint8) for path in header.paths}
        for tensor in self._tensors.values():
            self._check_extent(tensor)
        for tensor in {tensor.type: tensor for tensor in self._tensors.values()}.values():
            _check_type(tensor)
        matrices = [tensor for tensor in self._tensors.values() if len(tensor.shape) == 2]
        if "output.weight" in self._tensors:
            # Embeddings that are not the output too are only ever read a few rows at a time.
            matrices.remove(self._tensors["token_embd.weight"])
        packed = any(tensor.type.name != "F32" for tensor in matrices)
        needed = 4 * sum(tensor.size for tensor in matrices) if packed else 0
        room = default_cache_bytes(needed) if cache_bytes is None else min(cache_bytes, needed)
        # One block: numpy asks for huge pages only for large ones.
        self._cache = np.empty(room // 4, np.float32)
        self._used = 0
        self.streamed_bytes = 0

    @property
    def cached_bytes(self) -> int:
        return 4 * self._used

    def rows(self, name: str) -> Rows:
        tensor = self._tensors[name]
        data = self._files[tensor.path][tensor.offset : tensor.offset + tensor.nbytes]
        return Rows(data.reshape(tensor.size // tensor.shape[-1], -1), tensor.type)

    def vector(self, name: str) -> Floats | None:
        return self.rows(name).floats()[0] if name in self._tensors else None

    def matrix(self, *names: str) -> Matrix:
        """The `.weight` tensors of `names`, with their `.bias` tensors where they have any.

        Every token reads every matrix, so no order of eviction beats keeping the first that fit.
        """
        tensors = [self._tensors[f"{name}.weight"] for name in names]
        bias = self._bias(names, tensors)
        if all(tensor.type.name == "F32" for tensor in tensors):
            return Matrix(resident=self._in_place(tensors), bias=bias)
        stored = tuple(self.rows(tensor.name) for tensor in tensors)
        size = sum(tensor.size for tensor in tensors)
        if self._used + size > len(self._cache):
            self.streamed_bytes += 4 * size
            return Matrix(stored=stored, bias=bias)
        width = stored[0].width
        # A token's product waits on memory, which is read fastest in long runs.
        order: Literal["C", "F"] = "F" if width < _SHORT_ROW and size >= width**2 else "C"
        whole = self._cache[self._used : self._used + size].reshape((-1, width), order=order)
        self._used += size
        start = 0
        for rows in stored:
            start += len(rows.expand(whole[start : start + len(rows.data)]))
        return Matrix(resident=(whole,), bias=bias)

    def _bias(self, names: Sequence[str], tensors: Sequence[Tensor]) -> Floats | None:
        biases = [self.vector(f"{name}.bias") for name in names]
        if all(bias is None for bias in biases):
            return None
        return np.concatenate(
            [
                np.zeros(tensor.shape[0], np.float32) if bias is None else bias
                for bias, tensor in zip(biases, tensors, strict=True)
            ]
        )

    def _in_place(self, tensors: Sequence[Tensor]) -> tuple[Floats, ...]:
        """Neighbours in the file become one array: BLAS leaves a small product to one thread."""
        spans: list[tuple[Path, int, int]] = []
        for tensor in tensors:
            follows = spans and (spans[-1][0], spans[-1][2]) == (tensor.path, tensor.offset)
            start = spans.pop()[1] if follows else tensor.offset
            spans.append((tensor.path, start, tensor.offset + tensor.nbytes))
        return tuple(
            self._files[path][start:stop].view(np.float32).reshape(-1, tensors[0].shape[1])
            for path, start, stop in spans
        )

    def _check_extent(self, tensor: Tensor) -> None:
        size, end = len(self._files[tensor.path]), tensor.offset + tensor.nbytes
        if end > size:
            raise ModelError(
                f"{tensor.path} is truncated: it has {size} bytes, but tensor {tensor.name!r} "
                f"ends at byte {end}; fetch it again"
            )


def default_cache_bytes(needed: int) -> int:
    """At most a quarter of the memory of this machine or container.

    A model that cannot be cached whole gets little, since it would be slow with more too.
    """
    share = _memory_bytes() // 4
    return needed if needed <= min(share, WHOLE_MODEL_CACHE) else min(share, PARTIAL_CACHE)


def thread_count() -> int:
    """As many as BLAS uses: what `-t` put in the environment, or else every processor."""
    available = len(os.sched_getaffinity(0))
    stated = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
    return min(int(stated) or available, available) if stated.isdecimal() else available


def _memory_bytes() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = Path("/sys/fs/cgroup/memory.max")
    if os.access(limit, os.R_OK) and (text := limit.read_text().strip()).isdigit():
        memory = min(memory, int(text))
    return memory


@cache
def _workers() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(thread_count())


def _check_type(tensor: Tensor) -> None:
    kind = tensor.type
    try:
        Rows(np.zeros((1, kind.block_bytes), np.uint8), kind).floats()
    except NotImplementedError:
        raise ModelError(
            f"{tensor.path}: tensor {tensor.name!r} is stored as {kind.name}, which gguf cannot "
            "dequantise; quantise the model to another type"
        ) from None
