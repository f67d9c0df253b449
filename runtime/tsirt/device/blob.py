"""The simulated blob format, laid out in docs/simulator.md. No board can load it."""

import io
import re
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tsirt.device.program import WORDS, Instruction, Program, ProgramError, Tensor, verify
from tsirt.errors import TsirtError

MAGIC = b"TXESIMBL"
FORMAT_VERSION = 1
MAX_BLOB_BYTES = 1 << 20
MAX_KERNELS = 256
TILE_DEPTHS = range(32, 1025, 32)

_FILE_NAME = re.compile(r"(\w{1,80}/)?\w{1,80}\.blob", re.ASCII)


class BlobError(TsirtError):
    """A blob that is missing, damaged or in a format that this version cannot read."""


@dataclass(frozen=True)
class Check:
    """Inputs, and the result that a correct program gives for them."""

    parameter: float
    inputs: tuple[Tensor, ...]
    expected: Tensor


@dataclass(frozen=True)
class Blob:
    file: str  # its own path below the blobs folder
    target: str
    op: str  # ggml's name for what it computes
    element_bytes: int  # 4 for F32, 2 for F16
    tile: int  # the K of one matrix tile; 0 for a kernel of the vector unit
    inputs: int
    roster: tuple[str, ...]  # every file of its set, so that no reader keeps a list
    program: Program
    checks: tuple[Check, ...]


def kernel_name(file: str) -> str:
    return file.partition("/")[0].removesuffix(".blob")


def encode(blob: Blob) -> bytes:
    _validate(blob)
    parts = [MAGIC, struct.pack("<H", FORMAT_VERSION)]
    parts += map(_text, (blob.file, blob.target, blob.op))
    parts.append(struct.pack("<4H", blob.element_bytes, blob.tile, blob.inputs, len(blob.roster)))
    parts += map(_text, blob.roster)
    parts.append(struct.pack("<H", len(blob.program)))
    parts += (struct.pack("<Hf", WORDS.index(word), constant) for word, constant in blob.program)
    parts.append(struct.pack("<H", len(blob.checks)))
    for check in blob.checks:
        parts.append(struct.pack("<f", check.parameter))
        for matrix in (*check.inputs, check.expected):
            parts += struct.pack("<2H", *matrix.shape), matrix.astype("<f4").tobytes()
    content = b"".join(parts)
    return content + struct.pack("<I", zlib.crc32(content))


def _text(text: str) -> bytes:
    return struct.pack("<H", len(text.encode())) + text.encode()


def decode(data: bytes) -> Blob:
    if not data.startswith(MAGIC):
        raise BlobError("it is not a simulated blob (the SDK's blobs run only on its own backend)")
    if len(data) > MAX_BLOB_BYTES:
        raise BlobError(f"it is larger than the limit of {MAX_BLOB_BYTES} bytes")
    reader = _Reader(data[len(MAGIC) : -4])
    if (version := reader.count()) != FORMAT_VERSION:
        raise BlobError(
            f"it has format version {version}, and this tsirt reads version {FORMAT_VERSION}"
        )
    if zlib.crc32(data[:-4]) != int.from_bytes(data[-4:], "little"):
        raise BlobError("its checksum does not match")
    file, target, op = reader.text(), reader.text(), reader.text()
    element_bytes, tile, inputs = reader.fields("<3H")
    roster = tuple(reader.text() for _ in range(reader.count()))
    program = tuple(reader.instruction() for _ in range(reader.count()))
    checks = tuple(reader.check(inputs) for _ in range(reader.count()))
    if reader.read(1):
        raise BlobError("it has bytes after its last check")
    blob = Blob(file, target, op, element_bytes, tile, inputs, roster, program, checks)
    _validate(blob)
    return blob


class _Reader(io.BytesIO):
    def exactly(self, size: int) -> bytes:
        if len(data := self.read(size)) < size:
            raise BlobError("it is cut short")
        return data

    def fields(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.exactly(struct.calcsize(layout)))

    def count(self) -> int:
        return int.from_bytes(self.exactly(2), "little")

    def text(self) -> str:
        return self.exactly(self.count()).decode(errors="replace")

    def instruction(self) -> Instruction:
        opcode, constant = self.fields("<Hf")
        if opcode >= len(WORDS):
            raise BlobError(f"its program has the unknown opcode {opcode}")
        return Instruction(WORDS[opcode], constant)

    def matrix(self) -> Tensor:
        rows, columns = self.fields("<2H")
        if not (rows and columns):
            raise BlobError("it has an empty check vector")
        return np.frombuffer(self.exactly(4 * rows * columns), "<f4").reshape(rows, columns)

    def check(self, inputs: int) -> Check:
        (parameter,) = self.fields("<f")
        return Check(parameter, tuple(self.matrix() for _ in range(inputs)), self.matrix())


def _validate(blob: Blob) -> None:
    if len(blob.roster) > MAX_KERNELS:
        raise BlobError(f"its set has more than {MAX_KERNELS} kernels")
    for file in blob.roster:
        if not _FILE_NAME.fullmatch(file):
            raise BlobError(f"{file[:200]!r} is not of the form NAME.blob or FOLDER/NAME.blob")
    if blob.file not in blob.roster:
        raise BlobError("its set does not include it")
    if blob.tile or blob.op == "MUL_MAT":
        matrix_kernel = (blob.op, blob.element_bytes, blob.inputs) == ("MUL_MAT", 4, 3)
        if not matrix_kernel or blob.tile not in TILE_DEPTHS:
            raise BlobError("a tile belongs to an F32 MUL_MAT, and is a multiple of 32 up to 1024")
    elif blob.element_bytes not in (2, 4) or blob.inputs not in (1, 2):
        raise BlobError("a vector kernel takes one or two inputs, in F32 or F16")
    if not blob.checks:
        raise BlobError("it has no check vectors")
    try:
        verify(blob.program, blob.inputs, tiled=blob.tile > 0)
    except ProgramError as error:
        raise BlobError(str(error)) from None


def read_blobs(folder: Path) -> list[Blob]:
    """The whole set of blobs in a folder, in catalogue order."""
    first = min((*folder.glob("*.blob"), *folder.glob("*/*.blob")), default=None)
    if first is None:
        raise BlobError(
            f"No blobs in {folder}. Use the blobs folder of a bundle, or make one: tsipkg blobs"
        )
    roster = _read(folder, first.relative_to(folder).as_posix()).roster
    return [_read(folder, file) for file in roster]


def _read(folder: Path, file: str) -> Blob:
    path = folder / file
    try:
        if not path.is_file():
            raise BlobError("it is missing")
        with path.open("rb") as stream:
            blob = decode(stream.read(MAX_BLOB_BYTES + 1))
        if blob.file != file:
            raise BlobError(f"it holds {kernel_name(blob.file)}")
    except (BlobError, OSError) as error:
        raise BlobError(
            f"Cannot load kernel {kernel_name(file)} from {path}: {error}. "
            "Unpack the bundle again, or make new blobs: tsipkg blobs"
        ) from None
    return blob
