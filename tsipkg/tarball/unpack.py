"""Reading anybody's tarball: within limits, and writing nothing outside the given folder."""

import hashlib
import os
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from tsipkg.errors import UsageError
from tsipkg.tarball.contents import Entry, folders_of, follow

MAX_BYTES = 32 << 30
MAX_MEMBERS = 200_000
MAX_PATH_BYTES = 1024
MAX_HEADER_BYTES = 64 << 10
# Real bundles expand 3 to 6 times. Small archives are let off, since padding dominates them.
MAX_EXPANSION, FREE_BYTES = 200, 256 << 20


@dataclass
class Extracted:
    """Paths are as in the archive, with its top folder."""

    entries: dict[str, Entry] = field(default_factory=dict)
    folders: set[str] = field(default_factory=lambda: {""})
    refused: dict[str, str] = field(default_factory=dict)
    """Members that no bundle should have, with the reason."""

    @property
    def root(self) -> str:
        """The one folder at the top, or empty text if there is more than that."""
        tops = {path.partition("/")[0] for path in (*self.entries, *self.folders) if path}
        return tops.pop() if len(tops) == 1 and tops <= self.folders else ""


class _Metered:
    """The decompressed stream. tarfile would read a header of any stated size into memory."""

    def __init__(self, stream: Any, archive: Path) -> None:
        self._stream, self.archive = stream, archive
        self.limit = min(MAX_BYTES, max(FREE_BYTES, MAX_EXPANSION * archive.stat().st_size))
        self.header_bytes_left: int | None = MAX_HEADER_BYTES

    def past(self, limit: str) -> UsageError:
        return UsageError(
            f"it is past the limit of {limit}",
            "No real bundle or source archive is; check where it came from.",
            file=self.archive,
        )

    def check(self, size: int) -> None:
        if size > self.limit:
            raise self.past(f"{self.limit >> 20} MiB unpacked, for an archive of its size")

    def read(self, size: int) -> bytes:
        if self.header_bytes_left is not None:
            self.header_bytes_left -= size
            if size < 0 or self.header_bytes_left < 0:
                raise self.past(f"{MAX_HEADER_BYTES >> 10} KiB of headers for one member")
        self.check(self.tell() + size)
        return bytes(self._stream.read(size))

    def tell(self) -> int:
        return int(self._stream.tell())

    def seek(self, position: int) -> int:
        if position < self.tell():
            raise tarfile.ReadError("a member's size is negative")
        self.check(position)
        return int(self._stream.seek(position))


def _decompressed(file: IO[bytes]) -> Any:
    import bz2
    import lzma

    from zlib_ng import gzip_ng

    magic = file.read(6)
    file.seek(0)
    readers: dict[bytes, Any] = {
        b"\x1f\x8b": gzip_ng.open,
        b"\xfd7zXZ": lzma.open,
        b"BZh": bz2.open,
    }
    return next((read(file) for start, read in readers.items() if magic.startswith(start)), file)


@contextmanager
def _opened(archive: Path) -> Iterator[tuple[tarfile.TarFile, _Metered]]:
    import lzma

    from zlib_ng import zlib_ng

    if not archive.is_file():
        raise UsageError(f"{archive} is not a file", "Give the path of an archive.")
    damage: tuple[Any, ...] = (tarfile.TarError, zlib_ng.error, lzma.LZMAError)
    with archive.open("rb") as file:
        stream: Any = _Metered(_decompressed(file), archive)
        try:
            with tarfile.TarFile(fileobj=stream, encoding="utf-8") as tar:
                yield tar, stream
        except (*damage, EOFError, ValueError, RecursionError, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise UsageError(
                f"it is damaged, cut short or no tar archive: {error}",
                "Download or package it again. Plain, gzip, bzip2 and xz archives are read.",
                file=archive,
            ) from error


def _members(tar: tarfile.TarFile, stream: _Metered) -> Iterator[tarfile.TarInfo]:
    count = total = 0
    while member := tar.next():
        tar.members.clear()  # type: ignore[attr-defined]
        count, total = count + 1, total + max(member.size, 0)
        stream.check(total)
        if count > MAX_MEMBERS:
            raise stream.past(f"{MAX_MEMBERS:,} members")
        if max(len(os.fsencode(name)) for name in (member.name, member.linkname)) > MAX_PATH_BYTES:
            raise stream.past(f"{MAX_PATH_BYTES} bytes in a path")
        stream.header_bytes_left = None
        yield member
        stream.header_bytes_left = MAX_HEADER_BYTES
    # tarfile takes a damaged header for the end, and only the end of a gzip stream has its CRC.
    stream.header_bytes_left = None
    while rest := stream.read(1 << 20):
        if rest.strip(b"\0"):
            raise tarfile.ReadError("a member's header cannot be read")


def _path(name: str) -> str | None:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    return None if name.startswith("/") or ".." in parts else "/".join(parts)


def read_top_file(archive: Path, name: str, limit: int) -> bytes | None:
    """The first file called `name` that lies directly in a top folder."""
    with _opened(archive) as (tar, stream):
        for member in _members(tar, stream):
            if member.isreg() and (_path(member.name) or "").partition("/")[2] == name:
                if member.size > limit:
                    raise stream.past(f"{limit >> 20} MiB for {name}")
                content = tar.extractfile(member)
                assert content
                return content.read()
    return None


def _objection(member: tarfile.TarInfo, path: str, found: Extracted) -> str | None:
    if not (member.isreg() or member.isdir() or member.islnk() or member.issym()):
        return "is a device or a pipe"
    if not (path + member.linkname).isprintable():
        return "has a control character, or bytes that are not UTF-8, in its name"
    if any(len(part.encode()) > 255 for part in path.split("/")):
        return "has a name longer than file systems allow"
    if path in found.entries or (path in found.folders and not member.isdir()):
        return "is in the archive twice"
    above = path.rpartition("/")[0]
    while above not in found.folders:
        if above in found.entries:
            return f"would be written through {above}, which is no folder"
        above = above.rpartition("/")[0]
    if member.islnk() and _path(member.linkname) not in found.entries:
        return f"is a hard link to {member.linkname}, which does not come before it"
    if member.issym() and not member.linkname:
        return "is a link to nothing"
    return None


def _write(content: IO[bytes], member: tarfile.TarInfo, destination: Path) -> Entry:
    digest, executable = hashlib.sha256(), bool(member.mode & 0o111)
    with destination.open("xb") as file:
        while block := content.read(1 << 20):
            digest.update(block)
            file.write(block)
    destination.chmod(0o755 if executable else 0o644)
    return Entry(digest.hexdigest(), member.size, executable)


def extract(archive: Path, folder: Path) -> Extracted:
    """Write the files into the empty `folder`. Symbolic links are listed, but not made."""
    found = Extracted()
    folder.mkdir(parents=True, exist_ok=True)
    with _opened(archive) as (tar, stream):
        for member in _members(tar, stream):
            path = _path(member.name)
            if path is None:
                found.refused[member.name] = "would be written outside the unpacked folder"
                continue
            if objection := _objection(member, path, found):
                found.refused[member.name] = objection
                continue
            home = path if member.isdir() else path.rpartition("/")[0]
            if home not in found.folders:
                found.folders |= folders_of([f"{home}/"])
                if len(found.folders) > MAX_MEMBERS:
                    raise stream.past(f"{MAX_MEMBERS:,} folders")
                (folder / home).mkdir(parents=True, exist_ok=True)
            if member.issym():
                found.entries[path] = Entry(link=member.linkname)
            elif member.islnk():
                first = _path(member.linkname) or ""
                found.entries[path] = found.entries[first]
                if not found.entries[path].link:
                    (folder / path).hardlink_to(folder / first)
            elif member.isreg():
                content = tar.extractfile(member)
                assert content
                found.entries[path] = _write(content, member, folder / path)
    return found


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack into the empty `folder`, and return the archive's top folder there."""
    found = extract(archive, folder)
    links = {path: entry.link for path, entry in found.entries.items() if entry.link}
    for path, link in links.items():
        if follow(found.entries, path) is None:
            found.refused[path] = f"is a link to {link}, which loops or leaves the archive"
    for path, objection in found.refused.items():
        raise UsageError(
            f"its member {path!r} {objection}",
            "`tsipkg inspect` lists all that is wrong with it.",
            file=archive,
        )
    for path, link in links.items():
        (folder / path).symlink_to(link)
    return folder / found.root
