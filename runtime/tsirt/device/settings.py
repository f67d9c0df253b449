"""`tsavorite-model-deployment.yaml`: one plain `key: value` a line."""

import difflib
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tsirt.errors import UsageError

FILE_NAME = "tsavorite-model-deployment.yaml"
VARIABLE = "TSAVORITE_MODEL_DEPLOYMENT_YAML"
MAX_SETTINGS_BYTES = 64 << 10
MAX_ENGINES = 1024

_LINE = re.compile(r"""([\w.-]+)\s*:\s*(["']?)(\S.*)\2""")


class SettingsError(UsageError):
    """Deployment settings that cannot be used."""


@dataclass(frozen=True)
class Settings:
    txe_count: int = 1
    multi_thread_enable: bool = True
    user_dram_size_gb: float = 16
    advanced_matmul_shape_offload: bool = False
    advanced_matmul_broadcast_offload: bool = False
    triton_matmul_small_n_transpose_opt: bool = False
    path: Path | None = None

    @property
    def engines(self) -> int:
        """How many engines get work."""
        return self.txe_count if self.multi_thread_enable else 1

    @property
    def dram_bytes(self) -> int:
        return int(self.user_dram_size_gb * 2**30)

    def banner(self) -> str:
        """The line with which the real backend announces its settings."""
        return (
            f"TSI deploy yaml={self.path or '(defaults)'} txe_count={self.txe_count}"
            f" multi_thread_enable={self.multi_thread_enable:d}"
            f" user_dram_size_gb={self.user_dram_size_gb:g} user_dram_size_bytes={self.dram_bytes}"
            f" advanced_matmul_shape_offload={self.advanced_matmul_shape_offload:d}"
            f" advanced_matmul_broadcast_offload={self.advanced_matmul_broadcast_offload:d}"
            f" triton_matmul_small_n_transpose_opt={self.triton_matmul_small_n_transpose_opt:d}"
        )


def find_settings(blobs: Path) -> Settings:
    """From the file that the variable names, else beside `blobs`, else in the working folder."""
    if named := os.environ.get(VARIABLE):
        if not Path(named).is_file():
            raise SettingsError(f"{VARIABLE} names {named}, which is no file. Correct or unset it.")
        return read_settings(Path(named))
    for folder in (Path(os.path.normpath(blobs.absolute())).parent, Path()):
        if (folder / FILE_NAME).is_file():
            return read_settings(folder / FILE_NAME)
    return Settings()


def read_settings(path: Path) -> Settings:
    # Read by line, as the board's scripts do. A YAML parser would refuse the tabs they accept.
    values: dict[str, Any] = {}
    for number, line in enumerate(_text(path).splitlines(), start=1):
        where, content = f"{path}:{number}", line.partition("#")[0].strip()
        if content in ("", "---", "..."):
            continue
        if not (match := _LINE.fullmatch(content)):
            raise SettingsError(
                f"{where}: expected 'key: value' in UTF-8 text, but found {content[:60]!r}"
            )
        key, value = match[1].lower(), match[3]
        if key in values:
            raise SettingsError(f"{where}: {key} is set twice. Keep one of the lines.")
        if key in _READERS:
            try:
                values[key] = _READERS[key](value.lower())
            except ValueError as error:
                raise SettingsError(f"{where}: {key} must be {error}, not {value[:60]!r}") from None
        elif meant := difflib.get_close_matches(key, _READERS, n=1, cutoff=0.85):
            raise SettingsError(f"{where}: unknown key {key}. Did you mean {meant[0]}?")
        else:
            print(f"{where}: the simulator does not model {key}; ignored", file=sys.stderr)
    return Settings(**values, path=path)


def _text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_SETTINGS_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"Cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_SETTINGS_BYTES:
        raise SettingsError(f"{path} is larger than the limit of {MAX_SETTINGS_BYTES} bytes")
    return data.decode("utf-8-sig", errors="replace")


def _switch(value: str) -> bool:
    if value not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("true or false")
    return value in ("true", "yes", "on", "1")


def _engine_count(value: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,9}", value) and 1 <= int(value) <= MAX_ENGINES):
        raise ValueError(f"a whole number from 1 to {MAX_ENGINES}")
    return int(value)


def _gigabytes(value: str) -> float:
    if not (re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?(e-[0-9]+)?", value) and float(value) > 0):
        raise ValueError("a number above 0 and below a million, without a unit")
    return float(value)


_READERS: dict[str, Callable[[str], object]] = {
    "txe_count": _engine_count,
    "multi_thread_enable": _switch,
    "user_dram_size_gb": _gigabytes,
    "advanced_matmul_shape_offload": _switch,
    "advanced_matmul_broadcast_offload": _switch,
    "triton_matmul_small_n_transpose_opt": _switch,
}
