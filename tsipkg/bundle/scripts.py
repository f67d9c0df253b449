"""The shell scripts that take a bundle onto a board: those inside it, and its installer."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from tsipkg import files
from tsipkg.bundle.manifest import MANIFEST_SUFFIX, Manifest, Packaged, sidecar
from tsipkg.digests import key
from tsipkg.errors import UsageError
from tsipkg.shipped_data import TEMPLATES, render

INSTALL_FORMAT = 1
"""Of `.install/` in an archive, and of the folder that the installer keeps."""
CHECKSUM_SUFFIX = ".sha256"
SIGNATURE_NAMESPACE = "tsipkg"
DEVICE_SETTINGS = "tsavorite-model-deployment.yaml"


def bundle_scripts(manifest: Manifest) -> dict[str, str]:
    """The executable files that are generated into an archive, by path under its root."""
    scripts = {".install/facts": render("install/facts.sh.j2", facts=_facts(manifest))}
    settings = next((p for p in manifest.settings if Path(p).name == DEVICE_SETTINGS), None)
    if manifest.setup_script:
        scripts[manifest.setup_script] = _setup_script(manifest, manifest.setup_script, settings)
    if manifest.service:
        program, *arguments = shlex.split(manifest.service.command)
        scripts[".install/start"] = render(
            "install/start.sh.j2",
            command=[_shipped_program(manifest, program), *arguments],
            environment=manifest.service.environment,
            settings=settings,
        )
    return scripts


def _helpers(manifest: Manifest) -> list[str]:
    return [posixpath.normpath(f"{manifest.bin_folder}/tsirt")] if manifest.runtime else []


def _shipped_program(manifest: Manifest, name: str) -> str:
    shipped = [*manifest.programs, *_helpers(manifest)]
    for path in shipped:
        if name in (path, posixpath.basename(path)):
            return path
    raise UsageError(
        f"the service's command starts with '{name}', which is no program of the bundle",
        f"Start it with one of: {', '.join(map(posixpath.basename, shipped))}.",
    )


def _facts(manifest: Manifest) -> dict[str, object]:
    facts: dict[str, object] = {
        "format": INSTALL_FORMAT,
        "name": manifest.name,
        "version": manifest.version,
        "arch": manifest.arch,
        "glibc": manifest.glibc,
        "programs": "\n".join(manifest.programs),
        "helpers": "\n".join(_helpers(manifest)),
        "settings": "\n".join(manifest.settings),
        "setup": manifest.setup_script or "",
    }
    if service := manifest.service:
        facts |= {"port": service.port, "health": service.health}
        facts["groups"] = "\n".join(service.groups)
    return facts


def _setup_script(manifest: Manifest, path: str, settings: str | None) -> str:
    folder, name = posixpath.split(path)
    return render(
        "ggml.sh.j2",
        identity=f"{manifest.name} {manifest.version} {manifest.target}{manifest.flavour}",
        script_name=name,
        up=posixpath.relpath("/", f"/{folder}"),
        settings=settings,
        library_folders=["" if each == "." else f"/{each}" for each in manifest.library_folders],
        blobs=[
            (blob, posixpath.join(kernel.lookup, posixpath.basename(blob)))
            for kernel in manifest.kernels
            # Simulated blobs must not take the place of those that a board can load.
            if kernel.lookup and manifest.blob_kind == "sdk"
            for blob in kernel.blobs
        ],
    )


def service_name(name: str) -> str:
    """The name of the unit and of its user, within what systemd and useradd both accept."""
    plain = re.sub(r"[^a-z0-9_-]", "-", name.lower())
    return (plain if plain[0].isalpha() else f"tsi-{plain}")[:31]


class _Identity(msgspec.Struct):
    name: str
    version: str
    arch: str
    flavour: str


def _row(archive: Path, sha256: str, of: Manifest | _Identity) -> str:
    return f"{sha256} {of.arch} {of.flavour or 'default'} {archive.name}"


def _rows_of_other_runs(dist: Path, release: Manifest, own: set[str]) -> Iterator[str]:
    for path in dist.glob(f"*{MANIFEST_SUFFIX}"):
        archive = path.with_name(path.name.removesuffix(MANIFEST_SUFFIX))
        if archive.name in own or not archive.is_file():
            continue
        found = files.load_json(path, _Identity)
        if found and (found.name, found.version) == (release.name, release.version):
            with suppress(FileNotFoundError):
                yield _row(archive, sidecar(archive, CHECKSUM_SUFFIX).read_text()[:64], found)


def write_installer(packaged: Sequence[Packaged], dist: Path) -> Path:
    """Write into `dist` the installer of one release's archives, and a checksum file for each.

    It lists these archives and the others of that release in `dist`. One that another machine
    packaged is checked against its checksum file instead, so any job's installer serves them all.
    """
    release = packaged[0].manifest
    for each in packaged:
        checksum = sidecar(dist / each.archive.name, CHECKSUM_SUFFIX)
        files.write(checksum, f"{each.sha256}  {each.archive.name}\n")
    rows = [_row(each.archive, each.sha256, each.manifest) for each in packaged]
    rows += _rows_of_other_runs(dist, release, {each.archive.name for each in packaged})
    values = {
        "format": INSTALL_FORMAT,
        "name": release.name,
        "version": release.version,
        "service": service_name(release.name),
        "namespace": SIGNATURE_NAMESPACE,
        "archives": sorted(rows),
    }
    inputs = key(values, [path.read_text() for path in sorted((TEMPLATES / "install").iterdir())])
    installer = dist / f"tsi-{release.name}-install.sh"
    if not _is_current(installer, inputs):
        body = render("install/main.sh.j2", **values).encode()
        files.write(installer, body + _seal(inputs, body), 0o755)
    return installer


def _seal(inputs: str, body: bytes) -> bytes:
    return f"# {key(inputs, body)}\n".encode()


def _is_current(installer: Path, inputs: str) -> bool:
    """Its last line is a hash of what it was made from and of its text, so edits show too."""
    if not installer.is_file():
        return False
    *lines, last = installer.read_bytes().splitlines(keepends=True) or [b""]
    return last == _seal(inputs, b"".join(lines))
