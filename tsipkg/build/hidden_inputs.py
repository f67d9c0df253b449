"""Inputs of a CMake build that neither CMake's file API, Ninja nor ccache reports."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from tsipkg.build.setup import Setup

_READS = "READ|STRINGS|SIZE|COPY|COPY_FILE|MD5|SHA[0-9_]+"
_RUNS = "execute_process|try_compile|try_run"
_READER = re.compile(rf"(?i)\bfile\s*\(\s*({_READS})\b|\b({_RUNS})\b".encode())
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".def")


class _Call(msgspec.Struct):
    cmd: str = ""
    args: tuple[str, ...] = ()
    file: str = ""


def trace_options(source: Path, names: Iterable[str], trace: Path) -> list[str]:
    """CMake's options that trace the scripts which read files by themselves, and no others."""
    scripts = (source / name for name in names if name.endswith(("CMakeLists.txt", ".cmake")))
    readers = [path for path in scripts if path.is_file() and _READER.search(path.read_bytes())]
    options = ["--trace-expand", "--trace-format=json-v1", f"--trace-redirect={trace}"]
    return options + [f"--trace-source={path}" for path in readers] if readers else []


def traced_files(setup: Setup, project: Path, trace: Path) -> set[str]:
    """The project's files that were read while configuring, such as one that holds its version."""
    found = set()
    for line in trace.read_text(errors="replace").splitlines() if trace.exists() else ():
        call = msgspec.json.decode(line, type=_Call)
        command = call.cmd.lower()
        if re.fullmatch(_RUNS, command) or (
            command == "file" and call.args and re.fullmatch(_READS, call.args[0])
        ):
            # The trace does not say which folder a relative path starts from.
            folders = (project, *Path(call.file).parents[:2])
            for word in ";".join(call.args).split(";"):
                found |= {os.path.normpath(folder / word) for folder in folders}
    return {
        path
        for path in found
        if path.startswith((f"{setup.root}/", f"{setup.source}/"))
        and not path.startswith(f"{setup.configuration.folder}/")
        and os.path.isfile(path)  # noqa: PTH113 - Path raises on a word too long to be a name
    }


def runs_programs(trace: Path) -> bool:
    """Whether the project's scripts ran anything, which may have asked git."""
    return trace.exists() and b'"cmd":"execute_process"' in trace.read_bytes().lower()


def rival_headers(setup: Setup, build: Path, names: Collection[str]) -> list[str]:
    """The headers that share a name with another, and so may hide it.

    ccache checks the headers that an object was made from, but not that the compiler would still
    find those first. So this list is part of its key.
    """
    own = [name for name in names if name.endswith(_HEADERS)]
    count = Counter(name.rpartition("/")[2] for name in own)
    for folder in (build, (setup.toolchain.sysroot or Path("/")) / "usr/include"):
        count.update(name for _, _, found in os.walk(folder) for name in found)
    return [name for name in own if count[name.rpartition("/")[2]] > 1]
