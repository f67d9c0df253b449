"""What an archive holds, as a table of paths, so that links are followed without a disk."""

import posixpath
from collections.abc import Iterable, Mapping

import msgspec

MAX_LINK_HOPS = 40


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """A file, or a symbolic link to `link`."""

    sha256: str = ""
    size: int = 0
    executable: bool = False
    link: str = ""


def folders_of(paths: Iterable[str]) -> set[str]:
    """Every folder above one of `paths`, with the top one as empty text."""
    folders = {""}
    for path in paths:
        while (path := path.rpartition("/")[0]) not in folders:
            folders.add(path)
    return folders


def follow(entries: Mapping[str, Entry], path: str) -> str | None:
    """Where `path` leads, link by link as the kernel goes. None if it leaves or loops."""
    if path.startswith("/"):
        return None
    reached, ahead, hops = "", path.split("/")[::-1], 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if not reached:
                return None
            reached = posixpath.dirname(reached)
        elif part not in ("", "."):
            step = posixpath.join(reached, part)
            entry = entries.get(step)
            if not (entry and entry.link):
                reached = step
            elif entry.link.startswith("/") or (hops := hops + 1) > MAX_LINK_HOPS:
                return None
            else:
                ahead += entry.link.split("/")[::-1]
    return reached
