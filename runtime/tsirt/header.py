"""The header of a GGUF file: its metadata and where each tensor lies.

`gguf.GGUFReader` makes several numpy objects for each string of a vocabulary, which takes longer
than a whole smoke test. This reader steps over arrays and decodes one when it is first asked for.
"""

import math
import mmap
import os
import re
import stat
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from tsirt.errors import TsirtError

MAX_KEYS = 1 << 16
MAX_TENSORS = 1 << 16
MAX_SHARDS = 1 << 10
MAX_NAME_BYTES = (1 << 16) - 1
MAX_STRINGS = 1 << 23
MAX_HEADER_BYTES = 1 << 28

_STRING, _ARRAY = 8, 9
_SCALARS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_LENGTH = struct.Struct("<Q").unpack_from
_SHARD_NAME = re.compile(r"(.*)-\d{5}-of-\d{5}(\.gguf)", re.IGNORECASE | re.DOTALL)


class ModelError(TsirtError):
    """A model file that is damaged, past a limit, or of a kind that tsirt does not run."""


@dataclass(frozen=True)
class TensorType:
    """How elements are stored: `block` of them in `block_bytes`."""

    code: int
    name: str
    block: int
    block_bytes: int


# These spare the commonest models the import of gguf, which knows the rest.
_COMMON_TYPES = {
    0: TensorType(0, "F32", 1, 4),
    1: TensorType(1, "F16", 1, 2),
    8: TensorType(8, "Q8_0", 32, 34),
    30: TensorType(30, "BF16", 1, 2),
}


@dataclass(frozen=True)
class Tensor:
    """`shape` is in numpy's order, the reverse of the file's; `offset` counts from byte 0."""

    name: str
    shape: tuple[int, ...]
    type: TensorType
    path: Path
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size // self.type.block * self.type.block_bytes


class Metadata(Mapping[str, Any]):
    """Arrays of strings come as lists, and arrays of numbers as read-only numpy arrays.

    Bytes that are not UTF-8 are kept as Python's `surrogateescape` keeps them.
    """

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def __getitem__(self, key: str) -> Any:
        value = self._values[key]
        if callable(value):
            value = self._values[key] = value()
        return value

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


@dataclass(frozen=True)
class Header:
    """The first shard's metadata, and the tensors of all shards."""

    paths: tuple[Path, ...]
    metadata: Mapping[str, Any]
    tensors: Mapping[str, Tensor]

    @property
    def path(self) -> Path:
        return self.paths[0]


def read_header(path: str | os.PathLike[str]) -> Header:
    """Read a model's header and those of its other shards. No tensor data is touched."""
    first = _read_file(Path(path))
    count = first.metadata.get("split.count", 1)
    if not isinstance(count, int) or not 0 <= count <= MAX_SHARDS:
        raise ModelError(f"{path}: split.count must be a number up to {MAX_SHARDS}")
    if count <= 1:
        return first
    parts = _SHARD_NAME.fullmatch(first.path.name)
    if not parts:
        raise ModelError(
            f"{path} is one of {count} shards; name them NAME-00001-of-{count:05}.gguf and so on"
        )
    paths = tuple(
        first.path.with_name(f"{parts[1]}-{number:05}-of-{count:05}{parts[2]}")
        for number in range(1, count + 1)
    )
    if missing := [shard for shard in paths if not shard.exists()]:
        raise ModelError(f"shard {missing[0]} is missing; put all {count} shards in one folder")
    shards = [first if shard == first.path else _read_file(shard) for shard in paths]
    tensors: dict[str, Tensor] = {}
    for number, shard in enumerate(shards):
        stated = shard.metadata.get("split.no")
        if not isinstance(stated, int) or stated != number:
            raise ModelError(f"{shard.path} is not shard {number + 1} of {count}; fetch it again")
        if repeated := shard.tensors.keys() & tensors.keys():
            raise ModelError(f"{shard.path} repeats tensor {min(repeated)!r} of another shard")
        tensors.update(shard.tensors)
        if len(tensors) > MAX_TENSORS:
            raise ModelError(f"{path}: the shards hold more than {MAX_TENSORS} tensors")
    return Header(paths, shards[0].metadata, tensors)


def map_file(path: Path) -> mmap.mmap:
    """Map a whole model file, read-only."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"{path} is not a file; give the path of a GGUF file")
        if not status.st_size:
            raise ModelError(f"{path} is truncated: it is empty; fetch it again")
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error


@cache
def tensor_type(code: int) -> TensorType | None:
    """The storage type with this number in ggml, if there is one."""
    if code in _COMMON_TYPES:
        return _COMMON_TYPES[code]
    from gguf.constants import GGML_QUANT_SIZES

    known = (TensorType(code, t.name, *sizes) for t, sizes in GGML_QUANT_SIZES.items() if t == code)
    return next(known, None)


class _Cursor:
    """Reads forward through a header, never past the file's end or the size limit."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = map_file(path)
        self.position = 0
        self.strings = 0

    def damaged(self, reason: str) -> ModelError:
        return ModelError(f"{self.path} has a damaged header: {reason}; fetch or convert it again")

    def skip(self, size: int) -> int:
        start = self.position
        self.position += size
        if self.position > len(self.data):
            raise ModelError(
                f"{self.path} is truncated: it ends inside its header, after "
                f"{len(self.data)} bytes; fetch it again"
            )
        self.limit("bytes", self.position, MAX_HEADER_BYTES)
        return start

    def limit(self, what: str, count: int, most: int) -> int:
        if count > most:
            raise self.damaged(f"it claims {count} {what}, and the limit is {most}")
        return count

    def scalar(self, code: str) -> Any:
        layout = "<" + code
        return struct.unpack_from(layout, self.data, self.skip(struct.calcsize(layout)))[0]

    def text(self, most: int) -> str:
        start = self.skip(self.limit("bytes in a string", self.scalar("Q"), most))
        return self.data[start : self.position].decode(errors="surrogateescape")

    def value(self, key: str) -> Any:
        kind = self.scalar("I")
        if kind == _ARRAY:
            return self.array(key)
        if kind == _STRING:
            return self.text(MAX_HEADER_BYTES)
        if kind not in _SCALARS:
            raise self.damaged(f"{key!r} has the unknown type {kind}")
        return self.scalar(_SCALARS[kind])

    def array(self, key: str) -> Callable[[], Any]:
        kind, count = self.scalar("I"), self.scalar("Q")
        if kind in _SCALARS:
            layout = "<" + _SCALARS[kind]
            start = self.skip(count * struct.calcsize(layout))
            return partial(_numbers, self.data[start : self.position], layout)
        if kind != _STRING:
            raise self.damaged(f"{key!r} is an array of the unsupported type {kind}")
        self.strings = self.limit("strings in arrays", self.strings + count, MAX_STRINGS)
        data, end = self.data, self.position
        try:
            for _ in range(count):
                end += 8 + _LENGTH(data, end)[0]
        except (struct.error, OverflowError):
            end += 8
        start = self.skip(end - self.position)
        return partial(_strings, data[start:end], count)

    def tensor(self) -> tuple[str, tuple[int, ...], TensorType, int]:
        name = self.text(MAX_NAME_BYTES)
        rank = self.limit(f"dimensions in {name!r}", self.scalar("I"), 4)
        shape = tuple(reversed([self.scalar("Q") for _ in range(rank)])) or (1,)
        self.limit(f"elements in {name!r}", math.prod(max(n, 1) for n in shape), 1 << 48)
        code = self.scalar("I")
        if (kind := tensor_type(code)) is None:
            raise ModelError(f"{self.path}: tensor {name!r} has the unknown storage type {code}")
        if shape[-1] % kind.block:
            raise self.damaged(f"the rows of {name!r} are not whole {kind.name} blocks")
        return name, shape, kind, self.scalar("Q")


def _read_file(path: Path) -> Header:
    cursor = _Cursor(path)
    with cursor.data:
        _check_format(cursor)
        tensor_count = cursor.limit("tensors", cursor.scalar("Q"), MAX_TENSORS)
        values: dict[str, Any] = {}
        for _ in range(cursor.limit("metadata keys", cursor.scalar("Q"), MAX_KEYS)):
            key = cursor.text(MAX_NAME_BYTES)
            if key in values:
                raise cursor.damaged(f"the key {key!r} appears twice")
            values[key] = cursor.value(key)
        entries = [cursor.tensor() for _ in range(tensor_count)]
    alignment = values.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1 or alignment & (alignment - 1):
        raise cursor.damaged("general.alignment is not a power of two")
    base = cursor.position + -cursor.position % alignment
    tensors: dict[str, Tensor] = {}
    for name, shape, kind, offset in entries:
        if name in tensors:
            raise cursor.damaged(f"the tensor {name!r} appears twice")
        if offset % alignment:
            raise cursor.damaged(f"the tensor {name!r} is not aligned to {alignment} bytes")
        tensors[name] = Tensor(name, shape, kind, path, base + offset)
    return Header((path,), Metadata(values), tensors)


def _check_format(cursor: _Cursor) -> None:
    if cursor.data[:7] == b"version":
        raise ModelError(f"{cursor.path} is a Git LFS pointer, not a model; run `git lfs pull`")
    if not b"GGUF".startswith(cursor.data[:4]):
        raise ModelError(f"{cursor.path} is not a GGUF file; `tsirt convert` makes one")
    cursor.skip(4)
    version = cursor.scalar("I")
    if version and not version & 0xFFFF:
        raise ModelError(f"{cursor.path} is big-endian; tsirt reads little-endian GGUF")
    if version not in (2, 3):
        raise ModelError(f"{cursor.path} is GGUF version {version}; tsirt reads versions 2 and 3")


def _numbers(data: bytes, layout: str) -> Any:
    import numpy as np

    return np.frombuffer(data, layout)


def _strings(data: bytes, count: int) -> list[str]:
    strings = []
    end = 0
    for _ in range(count):
        start = end + 8
        end = start + _LENGTH(data, end)[0]
        strings.append(data[start:end].decode("utf-8", "surrogateescape"))
    return strings
