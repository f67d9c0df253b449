"""Writing so that a kill leaves the old thing or the new one, and taking turns."""

import fcntl
import hashlib
import os
import re
import shutil
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from tsipkg import progress

Stored = TypeVar("Stored")

ASIDE = re.compile(r"\..+\.[0-9]+(\.old)?\.part", re.DOTALL)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove(path: Path) -> None:
    """Delete a file, link or folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A free name beside `path`. The file, link or folder made there takes `path`'s place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{path.name[:200]}.{threading.get_native_id()}.part")
    remove(aside)
    try:
        yield aside
        if path.is_dir() and not path.is_symlink():
            # Renamed first, so that a kill during the removal leaves no half folder in its name.
            old = aside.with_suffix(".old.part")
            remove(old)
            path.rename(old)
            aside.rename(path)
            remove(old)
        else:
            aside.replace(path)
    finally:
        remove(aside)


def sweep(folder: Path, deep: bool = False) -> None:
    """Delete what a killed `replacing` left in a folder whose lock the caller holds."""
    for path in list(folder.glob("**/.*.part" if deep else ".*.part")):
        if ASIDE.fullmatch(path.name):
            remove(path)


def write(path: Path, content: bytes | str, mode: int | None = None) -> None:
    """Replace a file, unless it holds `content` already: build tools watch modification times."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    with suppress(FileNotFoundError):
        if path.read_bytes() == data and mode in (None, path.stat().st_mode & 0o777):
            return
    with replacing(path) as aside:
        aside.write_bytes(data)
        if mode is not None:
            aside.chmod(mode)


def _encode_path(value: object) -> str:
    return os.fspath(value)  # type: ignore[call-overload,no-any-return]


def to_json(record: object) -> bytes:
    return msgspec.json.encode(record, enc_hook=_encode_path)


def _from_json(data: bytes, kind: type[Stored]) -> Stored:
    return msgspec.json.decode(data, type=kind, dec_hook=lambda to, value: to(value))


def load_json(path: Path, kind: type[Stored]) -> Stored | None:
    """None if the file is absent, or holds no such record."""
    with suppress(FileNotFoundError, ValueError, msgspec.DecodeError):
        return _from_json(path.read_bytes(), kind)
    return None


def encode_state(record: object) -> bytes:
    """JSON with a checksum, since damage inside a path or a flag would still parse."""
    data = to_json(record)
    return b"[%d,%s]" % (zlib.crc32(data), data)


def save_state(path: Path, record: object) -> None:
    write(path, encode_state(record))


def load_state(path: Path, kind: type[Stored]) -> Stored | None:
    """A record of finished work, or None if it is absent or damaged and the work must be redone."""
    with suppress(FileNotFoundError, ValueError, msgspec.DecodeError):
        checksum, data = msgspec.json.decode(path.read_bytes(), type=tuple[int, msgspec.Raw])
        if zlib.crc32(data) == checksum:
            return _from_json(bytes(data), kind)
    return None


@contextmanager
def turn(lock: Path, what: str, after_kill: Callable[[], None] | None = None) -> Iterator[None]:
    """Wait until no other run or thread holds `lock`. The kernel frees it if we are killed.

    `after_kill` is called first if that befell the last holder. A holder may delete the lock.
    """
    while True:
        lock.parent.mkdir(parents=True, exist_ok=True)
        with lock.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if threading.current_thread() is threading.main_thread():
                    progress.note(f"Waiting for another run to finish with {what}")
                fcntl.flock(file, fcntl.LOCK_EX)
            status = os.fstat(file.fileno())
            if not (lock.exists() and os.path.samestat(status, lock.stat())):
                continue
            if after_kill:
                # The lock's length says that it is held, and takes no room on a full disk.
                if status.st_size:
                    after_kill()
                file.truncate(1)
            try:
                yield
            finally:
                if after_kill:
                    file.truncate(0)
            return
