"""Bringing along the libraries that shipped files need, and the run paths that find them."""

import posixpath
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from tsipkg.build.record import Built
from tsipkg.bundle.audit import from_origin
from tsipkg.bundle.elf import Elf
from tsipkg.bundle.policy import matches, policy
from tsipkg.bundle.staging import Item, Origin, Plan


def native_files(plan: Plan, arch: str) -> dict[str, tuple[Path, Elf]]:
    """The planned ELF files that the target can load. The audit deals with any others."""
    found = {}
    for path, item in plan.items.items():
        if isinstance(item.content, Path) and item.origin != "blob":
            elf = plan.reader.read(item.content)
            if elf and elf.machine == arch:
                found[path] = item.content, elf
    return found


def _own_folders(path: str, elf: Elf) -> list[str]:
    """The file's folder in the bundle, and those that it names through $ORIGIN."""
    home = posixpath.dirname(path)
    named = filter(None, (from_origin(entry, home) for entry in elf.run_path))
    return [home, *("" if (each := posixpath.normpath(name)) == "." else each for name in named)]


def _planned_folder(plan: Plan, path: str, elf: Elf, name: str) -> str | None:
    """Where the plan has a file called `name`, nearest first."""
    for folder in (*_own_folders(path, elf), plan.lib):
        if posixpath.join(folder, name) in plan.items:
            return folder
    return min(plan.folders_with.get(name, ()), default=None)


def _search(built: Built, origin: Origin, source: Path, elf: Elf) -> Iterator[tuple[Path, Origin]]:
    home = str(source.resolve().parent)
    named = [from_origin(entry, home) or entry for entry in elf.run_path]
    own = [Path(folder) for folder in (*named, home) if folder.startswith("/")]
    runtime = built.toolchain.runtime_folders
    ours = [built.out / "lib", built.out / "bin", *runtime]
    # A prebuilt file was linked against the libraries that lie with it, which may be newer.
    for folder in own + ours if origin == "prebuilt" else ours + own:
        if folder.is_relative_to(built.out):
            yield folder, "built"
        else:
            yield folder, "toolchain" if folder in runtime or origin == "toolchain" else "prebuilt"


def bring_libraries(plan: Plan, built: Built) -> None:
    """Add each needed library that can be found. The audit reports those that cannot."""
    target = built.configuration.target
    provided = (*target.system_libraries, *built.board_libraries, *policy().glibc_libraries)
    waiting = deque(native_files(plan, target.arch).items())
    sonames = {elf.soname: path for path, (_, elf) in waiting}
    while waiting:
        path, (source, elf) = waiting.popleft()
        for name in elf.needed:
            if "/" in name or _planned_folder(plan, path, elf, name) is not None:
                continue
            if name in sonames:
                folder, real = posixpath.split(sonames[name])
                plan.add(posixpath.join(folder, name), Item("generated", link=real))
                continue
            if matches(name, provided):
                continue
            for place, origin in _search(built, plan.items[path].origin, source, elf):
                library = plan.reader.read(place / name) if (place / name).is_file() else None
                if library and library.machine == target.arch:
                    added = posixpath.join(plan.lib, name)
                    plan.add_file(added, place / name, origin)
                    waiting.append((plan.real(added) or added, (place / name, library)))
                    break


def run_path(plan: Plan, path: str, elf: Elf) -> tuple[str, ...]:
    """The run path that the file at `path` should have."""
    holders = [_planned_folder(plan, path, elf, name) for name in elf.needed]
    wanted = [folder for folder in holders if folder is not None]
    if not (wanted or elf.run_path or (elf.calls_dlopen and elf.needed)):
        return ()
    # Its own entries stay where they still lead somewhere: dlopen may count on them.
    home, *named = _own_folders(path, elf)
    folders = dict.fromkeys(
        [home, *(folder for folder in named if folder in plan.folders), *wanted]
    )
    if home != plan.lib and home == plan.bin:
        # bin/ has every library of lib/; without this entry, both names keep the same bytes.
        folders.pop(plan.lib, None)
    elif home == plan.lib != plan.bin and plan.bin not in wanted:
        folders.pop(plan.bin, None)
    steps = (posixpath.relpath(f"/{folder}", f"/{home}") for folder in folders)
    return tuple("$ORIGIN" if step == "." else f"$ORIGIN/{step}" for step in steps)
