"""Archives that the old scripts made: a manifest worked out from their files."""

import posixpath
import tempfile
from pathlib import Path
from typing import cast, get_args

from tsipkg import files
from tsipkg.bundle.elf import read_elf
from tsipkg.bundle.manifest import (
    MANIFEST_FILE,
    MAX_MANIFEST_BYTES,
    Compiler,
    Manifest,
    Packaged,
    open_bundle,
)
from tsipkg.errors import UsageError
from tsipkg.recipe.schema.build import Arch
from tsipkg.recipe.schema.smoke import Smoke
from tsipkg.source.tree import SourceRecord
from tsipkg.tarball.unpack import extract, read_top_file

_DEVICES = {"libggml-tsavorite.so": "tSavorite"}


def open_any_bundle(archive: Path) -> Packaged:
    if read_top_file(archive, MANIFEST_FILE, MAX_MANIFEST_BYTES) is not None:
        return open_bundle(archive)
    return Packaged(archive.absolute(), files.sha256(archive), _guess_manifest(archive))


def is_foreign(manifest: Manifest) -> bool:
    return not manifest.toolchain.profile


def _guess_manifest(archive: Path) -> Manifest:
    with tempfile.TemporaryDirectory(prefix="tsipkg-foreign.") as folder:
        found = extract(archive, Path(folder))
        entries = {path.removeprefix(f"{found.root}/"): e for path, e in found.entries.items()}
        elves = {
            path: elf
            for path, entry in sorted(entries.items())
            if (entry.executable or ".so" in path) and not entry.link
            if (elf := read_elf(Path(folder, found.root, path)))
        }
    programs = [path for path, elf in elves.items() if elf.program and ".so" not in path]
    machines = {elves[path].machine for path in programs}
    if len(machines) != 1 or not machines <= set(get_args(Arch)):
        held = f"programs for {' and '.join(sorted(machines))}" if machines else "no program"
        raise UsageError(
            f"it holds {held}", "Give the archive of one x86-64 or arm64 build.", file=archive
        )
    libraries = [path for path in elves if path not in programs]
    return Manifest(
        name=found.root,
        version="unknown",
        target="unknown",
        arch=cast(Arch, machines.pop()),
        cpu="unknown",
        glibc="unknown",
        system_libraries=("*",),
        root=found.root or ".",
        programs=tuple(programs),
        library_folders=tuple(dict.fromkeys(posixpath.dirname(path) or "." for path in libraries)),
        smoke=Smoke(
            devices=tuple(
                device for name, device in _DEVICES.items() if any(name in p for p in libraries)
            )
        ),
        source=SourceRecord(),
        toolchain=Compiler(profile="", origin="system"),
        files=entries,
    )
