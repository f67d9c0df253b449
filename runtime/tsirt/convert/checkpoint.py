"""The files of a Hugging Face folder: JSON settings and safetensors weights."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsirt.errors import TsirtError

MAX_JSON_BYTES = 100 * 1024 * 1024

_STORAGE = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


@dataclass(frozen=True)
class Weight:
    """Where one tensor lies. It is read only when its turn comes."""

    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self) -> NDArray[np.float32]:
        stored = np.fromfile(
            self.file, _STORAGE[self.dtype], math.prod(self.shape), offset=self.offset
        ).reshape(self.shape)
        if self.dtype == "BF16":
            stored = np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
        return np.asarray(stored, np.float32)


def read_json(path: Path, required: bool = True) -> dict[str, Any]:
    if not path.is_file():
        if required:
            raise TsirtError(f"{path.parent} has no {path.name}, which a conversion needs")
        return {}
    _check_size(path, path.stat().st_size)
    return _parse(path, path.read_bytes())


def read_weights(folder: Path) -> dict[str, Weight]:
    index = read_json(folder / "model.safetensors.index.json", required=False)
    names = sorted(set(index["weight_map"].values())) if index else ["model.safetensors"]
    weights: dict[str, Weight] = {}
    for name in names:
        if Path(name).name != name or not (folder / name).is_file():
            raise TsirtError(f"{folder} has no {name}; only safetensors weights can be converted")
        weights |= _read_safetensors(folder / name)
    return weights


def _read_safetensors(path: Path) -> dict[str, Weight]:
    size = path.stat().st_size
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        if start > size:
            raise TsirtError(
                f"{path} is cut short, or is a Git LFS pointer and not the weights; "
                "download it again"
            )
        _check_size(path, start)
        entries = _parse(path, file.read(start - 8))
    entries.pop("__metadata__", None)
    weights = {}
    for name, entry in entries.items():
        if entry["dtype"] not in _STORAGE:
            raise TsirtError(
                f"{name} in {path} is {entry['dtype']}; convert a model in {', '.join(_STORAGE)}"
            )
        begin, end = entry["data_offsets"]
        length = math.prod(entry["shape"]) * np.dtype(_STORAGE[entry["dtype"]]).itemsize
        if not 0 <= begin <= end <= size - start or end - begin != length:
            raise TsirtError(f"{path} is cut short or damaged at {name}; download it again")
        weights[name] = Weight(path, start + begin, entry["dtype"], tuple(entry["shape"]))
    return weights


def _check_size(path: Path, size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise TsirtError(f"{path} holds {size} bytes of JSON; the limit is {MAX_JSON_BYTES}")


def _parse(path: Path, data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise TsirtError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise TsirtError(f"{path} does not hold a JSON object")
    return value
