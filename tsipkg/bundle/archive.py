"""Writing a gzipped tar whose bytes depend on its members alone.

The tar stream is cut into pieces: a large file, or a run of small ones. Each piece is deflated
apart from the others and kept in the cache, so a new archive costs only what changed. The pieces
join into one ordinary gzip member, which any tar reads.
"""

import hashlib
import os
import struct
import tarfile
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from zlib_ng import zlib_ng

from tsipkg import cache, files
from tsipkg.digests import key
from tsipkg.errors import TsipkgError
from tsipkg.tarball.contents import Entry, folders_of

# Level 6 takes a fifth longer, to save 0.3% at most on real programs.
LEVEL = 5
BLOCK, WINDOW, LARGE_FILE = 1 << 20, 1 << 15, 1 << 18
# 2000-01-01: GNU tar warns of a time of 0.
MTIME = 946684800
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\x03"
_LAST_BLOCK = b"\x03\0"
# Ends a cached piece: the CRC and length of its tar bytes, and the CRC of what precedes it.
_FOOTER = struct.Struct("<IQI")

Content = Path | bytes


class _Member(NamedTuple):
    name: str
    kind: bytes
    mode: int
    link: str = ""
    size: int = 0
    sha256: str = ""


class _Deflated(NamedTuple):
    data: bytes
    crc: int
    size: int


def _members(
    root: str, entries: Mapping[str, Entry], first: str, apart: Collection[str]
) -> list[_Member]:
    members = []
    stored: dict[Entry, str] = {}
    paths = sorted(
        folders_of(entries) | entries.keys(), key=lambda p: (p not in ("", first), p.split("/"))
    )
    for path in paths:
        name, entry = f"{root}/{path}", entries.get(path)
        if entry is None:
            members.append(_Member(name, tarfile.DIRTYPE, 0o755))
        elif entry.link:
            members.append(_Member(name, tarfile.SYMTYPE, 0o777, entry.link))
        else:
            mode = 0o755 if entry.executable else 0o644
            twin = stored.setdefault(entry, name) if entry.size and path not in apart else name
            if twin == name:
                members.append(_Member(name, tarfile.REGTYPE, mode, "", entry.size, entry.sha256))
            else:
                members.append(_Member(name, tarfile.LNKTYPE, mode, twin))
    return members


def _pieces(members: Iterable[_Member]) -> list[list[_Member]]:
    """Runs also end at names with a certain hash, so that one new file moves no distant cut."""
    pieces: list[list[_Member]] = [[]]
    size = 0
    for member in members:
        if member.size >= LARGE_FILE:
            pieces += [[member], []]
            size = 0
            continue
        pieces[-1].append(member)
        size += member.size
        if size >= BLOCK or zlib.crc32(member.name.encode()) % 128 == 0:
            pieces.append([])
            size = 0
    return [piece for piece in pieces if piece]


def _header(member: _Member) -> bytes:
    info = tarfile.TarInfo(member.name)
    info.type, info.mode, info.linkname = member.kind, member.mode, member.link
    info.size, info.mtime, info.uname, info.gname = member.size, MTIME, "root", "root"
    return info.tobuf(tarfile.GNU_FORMAT, "utf-8")


def changed_meanwhile(path: Path) -> TsipkgError:
    return TsipkgError(f"{path} changed while it was being packed", "Run the command again.")


def _read(member: _Member, content: Content) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
        return
    # A piece is filed under its members' hashes, so it must not get other bytes than those.
    digest = hashlib.sha256()
    with content.open("rb") as file:
        while block := file.read(BLOCK):
            digest.update(block)
            yield block
    if digest.hexdigest() != member.sha256:
        raise changed_meanwhile(content)


def _blocks(piece: list[_Member], content: Callable[[str], Content]) -> Iterator[bytes]:
    """The piece's tar bytes, in the units that threads deflate."""
    held = bytearray()
    for member in piece:
        held += _header(member)
        if member.size:
            for block in _read(member, content(member.name.partition("/")[2])):
                held += block
                if len(held) >= BLOCK:
                    yield bytes(held)
                    held.clear()
            held += bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(held)


def _deflate(block: bytes, before: bytes = b"") -> _Deflated:
    deflater = zlib_ng.compressobj(LEVEL, zlib_ng.DEFLATED, -15, 8, 0, before)
    data = deflater.compress(block) + deflater.flush(zlib_ng.Z_SYNC_FLUSH)
    return _Deflated(data, zlib_ng.crc32(block), len(block))


class _Gzip:
    """Takes deflated blocks in order, and keeps the sums that the end of the file needs."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write = write
        self.digest = hashlib.sha256()
        self.crc = self.size = 0

    def add(self, block: _Deflated) -> None:
        self._write(block.data)
        self.digest.update(block.data)
        self.crc = zlib_ng.crc32_combine(self.crc, block.crc, block.size)
        self.size += block.size


def _stored(path: Path) -> Iterator[_Deflated] | None:
    """A cached piece, if it is whole. It is read twice so as not to be held in memory."""

    def blocks(length: int) -> Iterator[bytes]:
        with path.open("rb") as file:
            for start in range(0, length, BLOCK):
                yield file.read(min(BLOCK, length - start))

    with suppress(OSError, struct.error), path.open("rb") as file:
        length = file.seek(-_FOOTER.size, os.SEEK_END)
        footer = file.read()
        crc, size, expected = _FOOTER.unpack(footer)
        check = 0
        for block in blocks(length):
            check = zlib_ng.crc32(block, check)
        if zlib_ng.crc32(footer[:-4], check) == expected:
            os.utime(path)
            return (
                _Deflated(block, *((0, 0) if number else (crc, size)))
                for number, block in enumerate(blocks(length))
            )
    return None


def _storing(path: Path, blocks: Iterable[_Deflated]) -> Iterator[_Deflated]:
    crc = size = check = 0
    with files.replacing(path) as aside, aside.open("wb") as file:
        for block in blocks:
            file.write(block.data)
            check = zlib_ng.crc32(block.data, check)
            crc, size = zlib_ng.crc32_combine(crc, block.crc, block.size), size + block.size
            yield block
        sums = _FOOTER.pack(crc, size, 0)[:-4]
        file.write(_FOOTER.pack(crc, size, zlib_ng.crc32(sums, check)))


def _ahead(
    pool: Executor, pieces: Iterable[Iterable[bytes]], depth: int
) -> Iterator[_Deflated | None]:
    """Each piece's deflated blocks and then None, with the threads kept `depth` blocks ahead."""
    queue: deque[Future[_Deflated] | None] = deque()
    for blocks in pieces:
        before = b""
        for block in blocks:
            queue.append(pool.submit(_deflate, block, before))
            before = block[-WINDOW:]
            while len(queue) > depth:
                future = queue.popleft()
                yield future.result() if future else None
        queue.append(None)
    for future in queue:
        yield future.result() if future else None


def write_archive(
    path: Path,
    root: str,
    entries: Mapping[str, Entry],
    content: Callable[[str], Content],
    *,
    first: str = "",
    apart: Collection[str] = (),
    threads: int | None = None,
) -> str:
    """Write `entries` under the folder `root` to a new file, and return the file's sha256.

    `first` leads the others. Equal files are stored once, as hard links, unless in `apart`.
    """
    threads = threads or len(os.sched_getaffinity(0))
    pieces = _pieces(_members(root, entries, first, apart))
    method = key(files.sha256(Path(__file__)), zlib_ng.ZLIBNG_VERSION)
    folder = cache.area("objects")
    places = [folder / f"{key(method, piece)}.deflate" for piece in pieces]
    stored = [_stored(place) for place in places]
    missing = (_blocks(p, content) for p, kept in zip(pieces, stored, strict=True) if kept is None)
    with ThreadPoolExecutor(threads) as pool, path.open("wb") as file:
        fresh = _ahead(pool, missing, 4 * threads)
        gzip = _Gzip(file.write)
        gzip.add(_Deflated(_GZIP_HEADER, 0, 0))
        for place, kept in zip(places, stored, strict=True):
            for block in kept or _storing(place, iter(fresh.__next__, None)):
                gzip.add(block)
        end = 2 * tarfile.BLOCKSIZE
        gzip.add(_deflate(bytes(end + -(gzip.size + end) % tarfile.RECORDSIZE)))
        gzip.add(_Deflated(_LAST_BLOCK + struct.pack("<II", gzip.crc, gzip.size % 2**32), 0, 0))
    return gzip.digest.hexdigest()
