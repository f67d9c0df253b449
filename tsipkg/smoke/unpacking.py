"""Making a place: unpacking an archive here or on a board, with what its programs need there."""

import posixpath
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tsipkg import files, process
from tsipkg.bundle.manifest import Packaged
from tsipkg.bundle.policy import matches
from tsipkg.bundle.runtime import RUNTIME_FOLDER
from tsipkg.errors import TsipkgError
from tsipkg.shipped_data import render
from tsipkg.smoke import machine
from tsipkg.smoke.places import Place
from tsipkg.smoke.shells import holding, scratch_folder, shell
from tsipkg.smoke.ssh import Remote
from tsipkg.tarball.unpack import unpack


@contextmanager
def open_place(
    packaged: Packaged,
    host: str | None = None,
    library_folders: Sequence[Path] = (),
    sysroot: Path | None = None,
) -> Iterator[Place]:
    """Unpack on the board `host`, or else here, to run natively or under qemu.

    The last two arguments are the fields of a `machine.Site`.
    """
    remote = Remote(host) if host is not None else None
    with scratch_folder(remote) as scratch:
        place = Place(packaged, scratch, remote)
        if remote:
            _unpack_there(place, remote)
        else:
            _unpack_here(place, sysroot)
            _provide_libraries(place, library_folders)
        with _blobs_linked(place):
            yield place


def _unpack_there(place: Place, remote: Remote) -> None:
    archive, copy = place.packaged.archive, place.new_path("archive")
    if (arch := remote.arch()) != place.manifest.arch:
        raise TsipkgError(
            f"{archive.name} is for {place.manifest.arch}, and {remote.host} is {arch}",
            "Choose the bundle of that board's target.",
        )
    remote.put(archive, copy)
    copy, folder = shlex.quote(copy), shlex.quote(f"{place.scratch}/unpacked")
    if place.packaged.sha256 not in shell(remote, f"sha256sum <{copy}"):
        raise _changed(archive)
    shell(remote, f"mkdir {folder} && cd {folder} && gzip -dc <{copy} | tar -xf - && rm {copy}")


def _changed(archive: Path) -> TsipkgError:
    return TsipkgError(f"{archive} changed while it was unpacked", "Run the smoke test again.")


def _unpack_here(place: Place, sysroot: Path | None) -> None:
    manifest, scratch = place.manifest, Path(place.scratch)

    def unpack_archive() -> None:
        unpack(place.packaged.archive, scratch / "unpacked")
        if files.sha256(place.packaged.archive) != place.packaged.sha256:
            raise _changed(place.packaged.archive)
        if manifest.runtime and place.where == "emulated":
            machine.precompile(Path(place.root, RUNTIME_FOLDER))

    needs = machine.downloads(manifest.arch, manifest.runtime)
    process.concurrently(lambda step: step(), [unpack_archive, *needs])
    place.emulator = machine.emulator(manifest.arch, manifest.emulated_cpu, sysroot)
    place.environment = {"LANG": "C.UTF-8", **dict(place.emulator.environment)}
    if manifest.runtime:
        python = shlex.join([*place.emulator.argv, str(machine.python_for(manifest.arch))])
        files.write(scratch / "python", f'#!/bin/sh\nexec {python} "$@"\n', 0o755)
        place.environment["TSIRT_PYTHON"] = str(scratch / "python")


def _provide_libraries(place: Place, library_folders: Sequence[Path]) -> None:
    """Let the loader find what the target is declared to have, and nothing else of the folders."""
    manifest, scratch = place.manifest, Path(place.scratch)
    declared = (*manifest.system_libraries, *manifest.board_libraries)
    if place.emulator.argv and not any(
        (folder / "libstdc++.so.6").exists() for folder in library_folders
    ):
        library_folders = [*library_folders, *machine.compiler_libraries(manifest.arch, declared)]
    shipped = {posixpath.basename(path) for path in manifest.files}
    provided = {
        path.name: path.absolute()
        for folder in reversed(library_folders)
        for path in folder.glob("*.so*")
        if path.name not in shipped and matches(path.name, declared)
    }
    if provided:
        (scratch / "system").mkdir()
        for name, path in provided.items():
            (scratch / "system" / name).symlink_to(path)
        place.environment["LD_LIBRARY_PATH"] = str(scratch / "system")


@contextmanager
def _blobs_linked(place: Place) -> Iterator[None]:
    """On a board, the real backend opens blobs at fixed paths, which lead to its old install."""
    manifest = place.manifest
    paths = [
        f"{kernel.lookup}/{posixpath.basename(blob)}"
        for kernel in manifest.kernels
        if kernel.lookup
        for blob in kernel.blobs
    ]
    if not (place.remote and paths and manifest.blob_kind == "sdk" and manifest.setup_script):
        yield
        return
    script = render(
        "borrow-blobs.sh.j2", setup=f"{place.root}/{manifest.setup_script}", paths=paths
    )
    with holding(place.remote, script, "link the blobs for the test", "Log in as root there."):
        yield
