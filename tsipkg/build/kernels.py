"""Simulated blobs, made from the kernel catalogue."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from tsipkg import files
from tsipkg.errors import UsageError, nearest
from tsipkg.recipe.document import Record, load
from tsirt.device.blob import TILE_DEPTHS, Blob, Check, encode
from tsirt.device.program import Tensor, assemble, verify
from tsirt.errors import TsirtError

Row = list[float]


def _sigmoid(x: float) -> float:
    return (1 + math.tanh(x / 2)) / 2


def _rms_norm(row: Row, eps: float) -> Row:
    root = math.sqrt(math.fsum(x * x for x in row) / len(row) + eps)
    return [x / root for x in row]


def _soft_max(row: Row, scale: float) -> Row:
    top = max(row)
    weights = [math.exp((x - top) * scale) for x in row]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


# What each op means, in double precision and apart from any program. Check vectors come from here.
_OF_ONE: dict[str, Callable[[float], float]] = {
    "NEG": lambda x: -x,
    "ABS": abs,
    "SQR": lambda x: x * x,
    "SQRT": math.sqrt,
    "INV": lambda x: 1 / x,
    "SIN": math.sin,
    "SIGMOID": _sigmoid,
    "SILU": lambda x: x * _sigmoid(x),
}
_OF_TWO: dict[str, Callable[[float, float], float]] = {
    "ADD": lambda x, y: x + y,
    "SUB": lambda x, y: x - y,
    "MUL": lambda x, y: x * y,
    "DIV": lambda x, y: x / y,
    "SWIGLU": lambda gate, up: gate * _sigmoid(gate) * up,
}
_OF_ROW: dict[str, Callable[[Row, float], Row]] = {"RMS_NORM": _rms_norm, "SOFT_MAX": _soft_max}
_INPUT_COUNTS = dict.fromkeys([*_OF_ONE, *_OF_ROW], 1) | dict.fromkeys(_OF_TWO, 2) | {"MUL_MAT": 3}

# Rows, width and parameter. A scale of 64 overflows a SOFT_MAX that does not subtract the maximum.
_VECTOR_CASES = ((1, 32, 0.25), (3, 33, 64.0))


class Kernel(Record, frozen=True, kw_only=True):
    op: str
    """What the kernel must compute, by ggml's name."""
    program: str
    """How it computes that."""
    f16: bool = False
    """Also make txe_NAME_16.blob, for F16."""
    tile: int = 0
    """For MUL_MAT, the K of one tile."""
    file: str = ""
    """The F32 blob's path, if it is not txe_NAME.blob."""

    def __post_init__(self) -> None:
        if self.op not in _INPUT_COUNTS:
            raise ValueError(f"unknown op '{self.op}'. {nearest(self.op, _INPUT_COUNTS)}")
        if self.tile not in (TILE_DEPTHS if self.op == "MUL_MAT" else [0]):
            raise ValueError("MUL_MAT, and no other op, needs a tile: a multiple of 32 up to 1024.")
        try:
            verify(assemble(self.program), _INPUT_COUNTS[self.op], tiled=self.tile > 0)
        except TsirtError as error:
            raise ValueError(f"{error}.") from error


class Catalogue(Record, frozen=True, kw_only=True):
    kernels: dict[str, Kernel]


def blob_files(catalogue: Path) -> list[str]:
    """The path of each blob below the blobs folder."""
    return list(_entries(catalogue))


def write_blobs(catalogue: Path, target: str, folder: Path) -> list[Path]:
    """Write every blob of the catalogue, with the same bytes on any machine.

    A program is not run against its checks here: that is for the smoke test, on the target.
    """
    entries = _entries(catalogue)
    contents = {}
    for file, (kernel, element_bytes) in entries.items():
        blob = Blob(
            file=file,
            target=target,
            op=kernel.op,
            element_bytes=element_bytes,
            tile=kernel.tile,
            inputs=_INPUT_COUNTS[kernel.op],
            roster=tuple(entries),
            program=assemble(kernel.program),
            checks=_checks(kernel),
        )
        try:
            contents[folder / file] = encode(blob)
        except TsirtError as error:
            raise UsageError(f"cannot make {file}: {error}", file=catalogue) from error
    for path, content in contents.items():
        files.write(path, content)
    return list(contents)


def _entries(catalogue: Path) -> dict[str, tuple[Kernel, int]]:
    """Each blob's kernel and element size, by its file."""
    entries: dict[str, tuple[Kernel, int]] = {}
    for name, kernel in load(catalogue, Catalogue).kernels.items():
        forms = [(kernel.file or f"txe_{name}.blob", 4)]
        if kernel.f16:
            forms.append((f"txe_{name}_16.blob", 2))
        for file, element_bytes in forms:
            if file in entries:
                raise UsageError(f"two kernels would be {file}", "Rename one.", file=catalogue)
            entries[file] = kernel, element_bytes
    if not entries:
        raise UsageError("the catalogue lists no kernel", "Add one.", file=catalogue)
    return entries


def _checks(kernel: Kernel) -> tuple[Check, ...]:
    if kernel.tile:
        return (_tile_check(kernel.tile),)
    return tuple(_vector_check(kernel.op, *case) for case in _VECTOR_CASES)


def _tile_check(depth: int) -> Check:
    a, b, c = _samples("a", 2, depth), _samples("b", 3, depth), _samples("c", 2, 3)
    products = [[math.fsum(x * weight) for weight in b] for x in a]
    return Check(0.0, (a, b, c), c + products)


def _vector_check(op: str, rows: int, width: int, parameter: float) -> Check:
    inputs = tuple(_samples(name, rows, width) for name in "ab"[: _INPUT_COUNTS[op]])
    if op == "SQRT":
        inputs = (np.abs(inputs[0]),)
    if op in _OF_ROW:
        expected = np.array([_OF_ROW[op](row, parameter) for row in inputs[0].tolist()])
    else:
        expected = np.vectorize(_OF_ONE.get(op) or _OF_TWO[op])(*inputs)
    return Check(parameter, inputs, expected)


def _samples(name: str, rows: int, width: int) -> Tensor:
    """Numbers of either sign between 0.25 and 4.25 in size, exact even in F16.

    They come from a hash, since numpy's random streams may change between its versions.
    """
    digest = hashlib.shake_128(f"{name} {rows} {width}".encode()).digest(rows * width)
    steps = np.frombuffer(digest, np.int8).reshape(rows, width) + 0.5
    return np.asarray(steps / 32 + np.sign(steps) / 4)
