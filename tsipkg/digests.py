"""Content hashes of files, with a stat cache in front of them."""

import hashlib
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec

from tsipkg import files

MISSING = "missing"


def key(*parts: object) -> str:
    """One hash for any mix of text, paths, records and collections."""
    return hashlib.sha256(files.to_json(parts)).hexdigest()


class Digests:
    """Remembers each file's sha256 for as long as its inode, size and change time stand.

    No program can set a change time back, so an edit that keeps size and mtime is still seen.
    """

    def __init__(self, store: Path) -> None:
        self._store = store
        self._changed = False
        try:
            self._known = msgspec.msgpack.decode(
                store.read_bytes(), type=dict[bytes, tuple[int, int, int, str]]
            )
        except (FileNotFoundError, ValueError, msgspec.DecodeError):
            self._known = {}

    def of(self, path: Path | str) -> str:
        """The sha256 of the file at `path`, through links; MISSING if there is no such file."""
        try:
            status = os.stat(path)  # noqa: PTH116 - a Path for each file would triple the time
        except OSError:
            return MISSING
        if not stat.S_ISREG(status.st_mode):
            return MISSING
        name, seen = os.fsencode(path), (status.st_ino, status.st_size, status.st_ctime_ns)
        known = self._known.get(name)
        if known and known[:3] == seen:
            return known[3]
        # A second write within one tick of the file system's clock would leave the same time.
        tick = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
        settled = time.time_ns() - status.st_ctime_ns > tick
        digest = files.sha256(Path(path))
        if settled:
            self._known[name] = (*seen, digest)
            self._changed = True
        return digest

    def under(self, folder: Path, names: Iterable[str]) -> dict[str, str]:
        return {name: self.of(f"{folder}/{name}") for name in names}

    def save(self) -> None:
        if self._changed:
            self._changed = False
            files.write(self._store, msgspec.msgpack.encode(dict(self._known)))
