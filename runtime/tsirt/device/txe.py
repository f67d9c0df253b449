"""The engines (TXEs), with the faults of the real ones. The driver's job is to avoid those.

Each engine gets one share of an op's rows; here they take turns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tsirt.device.blob import Blob
from tsirt.device.program import Tensor, assemble, execute

ALIGNMENT = 128

_ACCUMULATE = assemble("a b dot c add")
_FIRST_ROW = slice(0, 1)


class Buffer(NamedTuple):
    """Rows in device memory. The first is aligned, and the others follow it without gaps."""

    memory: Tensor  # rows x pitch
    width: int  # the elements of a row that are not padding


@np.errstate(all="ignore")
def run_vector_unit(
    kernel: Blob,
    inputs: Sequence[Buffer],
    output: Buffer,
    shares: Sequence[slice],
    parameter: float,
) -> None:
    """Compute each share of the rows of `output`. An input of a single row serves them all."""
    if _elements(output) > 1 and 1 in map(_elements, inputs):
        return  # The real kernels write nothing for a scalar broadcast.
    for rows in shares:
        values = []
        for buffer in inputs:
            memory, cells = _address(buffer, rows if len(buffer.memory) > 1 else _FIRST_ROW)
            values.append(memory[cells].astype(np.float32, copy=False))
        memory, cells = _address(output, rows)
        memory[cells] = execute(kernel.program, values, parameter)


def _elements(buffer: Buffer) -> int:
    return len(buffer.memory) * buffer.width


def _address(buffer: Buffer, rows: slice) -> tuple[Tensor, tuple[slice, slice] | Tensor]:
    """An array and the index into it that the engine reaches when it is asked for `rows`."""
    memory, width = buffer
    pitch = memory.shape[1] * memory.itemsize
    if pitch % ALIGNMENT == 0:
        return memory, (rows, slice(width))
    # The engine drops the low bits of an address, and so lands in the tail of the row before.
    starts = np.arange(rows.start, rows.stop) * pitch
    for start in starts[starts % ALIGNMENT != 0]:
        # The real warning goes to stdout too, into the middle of the generated text.
        print(f"TXE::align_address(): Warning: Unaligned memory access at {start:#x}")
    first_cells = (starts - starts % ALIGNMENT) // memory.itemsize
    return memory.reshape(-1), first_cells[:, None] + np.arange(width)


@np.errstate(all="ignore")
def run_matrix_unit(
    tiles: Sequence[Blob], x: Tensor, weight: Tensor, output: Tensor, shares: Sequence[slice]
) -> None:
    """`output = x @ weight.mT`, for each share of the weight's rows by a run of each of `tiles`."""
    # A chain of plain multiply-accumulates is one long product, which BLAS does much faster.
    plain = all(kernel.program == _ACCUMULATE for kernel in tiles)
    transposed = weight.mT
    for rows in shares:
        if plain:
            np.matmul(x, transposed[..., rows], out=output[..., rows])
        else:
            output[..., rows] = _run_tiles(tiles, x, weight[..., rows, :])


def _run_tiles(tiles: Sequence[Blob], x: Tensor, weight: Tensor) -> Tensor:
    total = np.zeros((*x.shape[:-1], weight.shape[-2]), np.float32)
    weight = np.broadcast_to(weight, (*x.shape[:-2], *weight.shape[-2:]))
    for batch in np.ndindex(x.shape[:-2]):
        start = 0
        for kernel in tiles:
            a, b = (_tile(matrix[batch], start, kernel.tile) for matrix in (x, weight))
            total[batch] = execute(kernel.program, (a, b, total[batch]))
            start += kernel.tile
    return total


def _tile(matrix: Tensor, start: int, depth: int) -> Tensor:
    tile = matrix[:, start : start + depth]
    missing = depth - tile.shape[1]
    return np.pad(tile, ((0, 0), (0, missing))) if missing else tile
