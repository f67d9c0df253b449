"""Stripping an ELF file and setting its run path, on a copy that the cache keeps."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from tsipkg import cache, files, process
from tsipkg.bundle.archive import changed_meanwhile
from tsipkg.bundle.elf import Elf
from tsipkg.bundle.staging import Item
from tsipkg.digests import Digests, key
from tsipkg.toolchain.record import Toolchain


@dataclass(frozen=True)
class Repair:
    """What must be done to a file before it ships."""

    source: Path
    name: str
    strip: bool
    keep_symbols: bool
    run_path: tuple[str, ...] | None

    @classmethod
    def of(
        cls, name: str, item: Item, source: Path, elf: Elf, run_path: tuple[str, ...]
    ) -> "Repair | None":
        # Prebuilt files keep their sections: strip can corrupt what another tool has rewritten.
        strip = elf.strippable and item.origin != "prebuilt"
        changed = run_path != elf.run_path
        if not (strip or changed):
            return None
        keep = strip and item.origin == "built"
        return cls(source, name, strip, keep, run_path if changed else None)


@dataclass(frozen=True)
class Repaired:
    file: Path
    symbols: Path | None


def repair_all(
    repairs: set[Repair], toolchain: Toolchain, digests: Digests
) -> dict[Repair, Repaired]:
    from tsipkg.toolchain.tools import program

    todo = list(repairs)
    patchelf = program("patchelf", toolchain) if any(r.run_path is not None for r in todo) else None
    objcopy = None
    if any(repair.strip for repair in todo):
        objcopy = toolchain.binutils.get("objcopy") or program("objcopy", toolchain)
    tools = [digests.of(tool) for tool in (objcopy, patchelf, Path(__file__)) if tool]

    def one(repair: Repair) -> Repaired:
        digest = digests.of(repair.source)
        name = key(digest, replace(repair, source=Path()), tools)
        symbols = f"{repair.name}.debug"

        def make(folder: Path) -> None:
            copy = folder / "file"
            if objcopy and repair.strip:
                link = []
                if repair.keep_symbols:
                    process.capture([objcopy, "--only-keep-debug", repair.source, folder / symbols])
                    link = [f"--add-gnu-debuglink={folder / symbols}"]
                process.capture([objcopy, "--strip-unneeded", *link, repair.source, copy])
            else:
                shutil.copyfile(repair.source, copy)
            if patchelf and repair.run_path is not None:
                copy.chmod(0o644)
                process.capture([patchelf, "--set-rpath", ":".join(repair.run_path), copy])
            if digests.of(repair.source) != digest:
                raise changed_meanwhile(repair.source)
            files.save_state(folder / "sums", _sums(folder, symbols, digests))

        def intact(folder: Path) -> bool:
            return files.load_state(folder / "sums", list[str]) == _sums(folder, symbols, digests)

        folder = cache.entry("objects", name, make, intact)
        return Repaired(folder / "file", folder / symbols if repair.keep_symbols else None)

    return dict(zip(todo, process.concurrently(one, todo, limit=8), strict=True))


def _sums(folder: Path, symbols: str, digests: Digests) -> list[str]:
    return [digests.of(folder / "file"), digests.of(folder / symbols)]
