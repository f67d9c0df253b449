"""The models on offer, and how Ollama's API describes them."""

import hashlib
import logging
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from gguf.constants import LlamaFileType

from tsirt.errors import TsirtError
from tsirt.header import Header, read_header
from tsirt.serve.requests import Json, RequestError
from tsirt.text.chat import chat_template

log = logging.getLogger(__name__)

_MODEL_FILE = re.compile(r"([^.].*?)(?:-(\d{5})-of-\d{5})?\.gguf", re.IGNORECASE)
_QUANTISATIONS = {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}


@dataclass(frozen=True)
class Entry:
    """One state of a model's file: a replaced file makes an unequal entry."""

    name: str
    path: Path
    size: int
    modified_ns: int
    changed_ns: int


@dataclass(frozen=True)
class Catalog:
    """The folder is read at each request. A named model hides its file of the same name."""

    named: Mapping[str, Path]
    folder: Path | None = None

    def entries(self) -> dict[str, Entry]:
        entries = {}
        for name, path in (self._in_folder() | dict(self.named)).items():
            try:
                status = path.stat()
            except OSError:
                continue
            times = status.st_mtime_ns, status.st_ctime_ns
            entries[model_key(name)] = Entry(_tagged(name), path, status.st_size, *times)
        return entries

    def find(self, name: str) -> Entry:
        if entry := self.entries().get(model_key(name)):
            return entry
        raise RequestError(f"model '{name}' not found", 404)

    def _in_folder(self) -> dict[str, Path]:
        try:
            paths = sorted(self.folder.iterdir()) if self.folder else []
        except FileNotFoundError:
            return {}
        except OSError as error:
            raise TsirtError(f"cannot read the models in {self.folder}: {error.strerror}") from None
        matches = ((_MODEL_FILE.fullmatch(path.name), path) for path in paths)
        return {m[1]: path for m, path in matches if m and m[2] in (None, "00001")}


def model_key(name: str) -> str:
    """Ollama ignores letter case, and takes a name without a tag as `:latest`."""
    return _tagged(name).lower()


@lru_cache(maxsize=1024)
def summary(entry: Entry) -> Json | None:
    """A row of /api/tags, or None for a file that is damaged or still being copied."""
    try:
        header = read_header(entry.path)
        sizes = {path: path.stat().st_size for path in header.paths}
        if any(t.offset + t.nbytes > sizes[t.path] for t in header.tensors.values()):
            raise TsirtError(f"{entry.path} is truncated")
    except (TsirtError, OSError) as error:
        log.warning("not listing %s: %s", entry.name, error)
        return None
    return {
        "name": entry.name,
        "model": entry.name,
        "modified_at": _modified(entry),
        "size": sum(sizes.values()),
        # Hashing gigabytes would hold up the list; this too changes when the file does.
        "digest": hashlib.sha256(ascii(entry).encode()).hexdigest(),
        "details": _details(header),
    }


def description(entry: Entry, verbose: bool) -> Json:
    """The answer of /api/show. Without `verbose`, the vocabulary's lists are left out."""
    header = read_header(entry.path)
    info = {
        key: _plain(value) if verbose or not _is_vocabulary(key, value) else None
        for key, value in header.metadata.items()
        if key != "tokenizer.chat_template"
    }
    return {
        "template": chat_template(header.metadata) or "",
        "details": _details(header),
        "model_info": info | {"general.parameter_count": _parameters(header)},
        "tensors": [
            {"name": tensor.name, "type": tensor.type.name, "shape": tensor.shape[::-1]}
            for tensor in header.tensors.values()
        ],
        "capabilities": ["completion"],
        "modified_at": _modified(entry),
    }


def _details(header: Header) -> Json:
    family = str(header.metadata.get("general.architecture", ""))
    count = _parameters(header)
    unit, scale = next(u for u in (("B", 1e9), ("M", 1e6), ("K", 1e3), ("", 1)) if u[1] <= count)
    stated = header.metadata.get("general.file_type")
    largest = max(header.tensors.values(), key=lambda tensor: tensor.size)
    return {
        "parent_model": "",
        "format": "gguf",
        "family": family,
        "families": [family],
        "parameter_size": f"{round(count / scale, 2):g}{unit}",
        "quantization_level": _QUANTISATIONS.get(stated if isinstance(stated, int) else -1)
        or largest.type.name,
    }


def _parameters(header: Header) -> int:
    if count := sum(tensor.size for tensor in header.tensors.values()):
        return count
    raise TsirtError(f"{header.path} holds no weights")


def _is_vocabulary(key: str, value: object) -> bool:
    return key.startswith("tokenizer.") and isinstance(value, list | np.ndarray)


def _plain(value: Any) -> Any:
    """`value` as JSON can hold it."""
    if isinstance(value, np.ndarray):
        return [_plain(item) for item in value.tolist()]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _modified(entry: Entry) -> str:
    return datetime.fromtimestamp(entry.modified_ns / 1e9, UTC).isoformat()


def _tagged(name: str) -> str:
    return name if ":" in name else f"{name}:latest"
