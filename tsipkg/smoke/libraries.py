"""Which libraries a program really loaded, from the trace of glibc's dynamic loader.

The trace covers `dlopen` and child processes, needs no privilege, leaves `/proc/self/exe`
alone, and is the same on the host, under qemu and on a board.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tsipkg.bundle.manifest import Manifest
from tsipkg.bundle.policy import matches, policy
from tsipkg.tarball.contents import follow

TRACE_TOPICS = "files,libs"
TRACE_LINES = "file=|calling init: |error: "
"""What `grep -E` must keep of a trace."""

_REQUEST = re.compile(r"file=(.+) \[\d+\];  (needed|dynamically loaded) by (.+) \[\d+\]")
_MAPPED = re.compile(r"file=(.+) \[\d+\];  generating link map")
_ERROR = re.compile(r"(.+?): error: (.+) \(fatal\)")


@dataclass(frozen=True)
class Libraries:
    """As the fields of an `Outcome` describe them."""

    loaded: frozenset[str]
    faults: tuple[str, ...]
    not_found: tuple[str, ...]


@dataclass
class _Request:
    name: str
    by: str
    needed: bool
    """Named in a file's dynamic section, rather than asked of `dlopen`."""
    path: str = ""
    """Where it was found, or last looked for."""
    mapped: bool = False
    started: bool = False
    error: str = ""


def _requests(trace: str) -> Iterator[list[_Request]]:
    """Each process's requests for a library, in order."""
    by_process: dict[str, list[_Request]] = {}
    for line in trace.splitlines():
        pid, _, event = line.partition(":\t")
        seen, event = by_process.setdefault(pid, []), event.strip()
        if asked := _REQUEST.fullmatch(event):
            name, how, by = asked.groups()
            seen.append(_Request(name, by, how == "needed", name if "/" in name else ""))
        elif not seen:
            continue
        elif event.startswith("trying file="):
            seen[-1].path = event.removeprefix("trying file=")
        elif _MAPPED.fullmatch(event):
            seen[-1].mapped = True
        elif event.startswith("calling init: "):
            for request in seen[-200:]:
                request.started |= request.path == event.removeprefix("calling init: ")
        elif error := _ERROR.fullmatch(event):
            for request in seen[-200:]:
                if request.path == error[1] and not request.started:
                    request.error = error[2]
    return iter(by_process.values())


def _shipped(path: str, root: str, manifest: Manifest) -> str | None:
    """The file of the bundle that `path` leads to."""
    inside = posixpath.normpath(path).removeprefix(f"{root}/")
    found = None if inside.startswith("/") else follow(manifest.files, inside)
    return found if found in manifest.files else None


def read_trace(trace: str, root: str, cwd: str, manifest: Manifest) -> Libraries:
    """The shipped libraries that were loaded by a run in `cwd`, and what was wrong.

    What a system library or an interpreter loads for itself is the machine's own business.
    """
    declared = (*manifest.system_libraries, *manifest.board_libraries)
    # A program that was found through PATH is traced under its bare name.
    programs = {posixpath.basename(path): path for path in manifest.programs}
    loaded, faults, not_found = set(), [], []
    for requests in _requests(trace):
        for request in requests:
            by = _shipped(posixpath.join(cwd, request.by), root, manifest) or programs.get(
                request.by
            )
            path = posixpath.normpath(posixpath.join(cwd, request.path))
            shipped = _shipped(path, root, manifest)
            name = posixpath.basename(request.name)
            wheel = by and matches(by, policy().wheel_files)
            allowed = (*declared, *(policy().wheel_libraries if wheel else ()))
            if shipped and request.mapped and not request.error:
                loaded.add(shipped)
            elif shipped:
                faults.append(f"could not load {shipped}: {request.error or 'it is damaged'}")
            elif not by:
                continue
            elif not request.mapped:
                if not request.needed:
                    not_found.append(name)
                elif by not in manifest.programs:
                    loaded.discard(by)
                    faults.append(f"could not load {by}: it needs {name}, which was not found")
            elif not path.startswith(f"{root}/") and not matches(name, allowed):
                faults.append(
                    f"loaded {path} for {by}, though {name} is neither in the bundle "
                    "nor among the target's system_libraries"
                )
    return Libraries(frozenset(loaded), tuple(dict.fromkeys(faults)), tuple(not_found))
