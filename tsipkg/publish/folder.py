"""Publishing to a folder: one subfolder a version, which appears whole, and links to the latest."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from tsipkg import files, progress
from tsipkg.bundle.manifest import MANIFEST_SUFFIX, decode_manifest, sidecar
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.publish.release import Asset, Release, Shipment, still_to_ship, strays
from tsipkg.publish.versions import is_later

LOCK_FILE = ".tsipkg-publish.lock"


def publish_to_folder(release: Release, folder: Path, dry_run: bool = False) -> Shipment:
    home = folder / f"{release.name}-{release.version}"
    links = _latest_links(release, home)
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is no folder", "Give --to a folder, or github:OWNER/REPO.")
    if home in links:
        raise UsageError("a version cannot be called 'latest'", "Package with another --version.")
    for link in links:
        if link.exists() and not link.is_symlink():
            raise TsipkgError(f"{link} is not a link, so it is not repointed", "Move it away.")
    if dry_run:
        return Shipment(str(home), still_to_ship(release, _holdings(release, home), str(home)))

    with files.turn(folder / LOCK_FILE, str(folder)):
        with suppress(PermissionError):
            # The next release may be a colleague's.
            (folder / LOCK_FILE).chmod(0o666)
        files.sweep(folder)
        held = _holdings(release, home)
        missing = still_to_ship(release, held, str(home))
        if home.exists():
            files.sweep(home)
            for name in strays(release, [path.name for path in home.iterdir()], held):
                files.remove(home / name)
            for asset in missing:
                with files.replacing(home / asset.name) as aside:
                    _copy(asset, aside)
        else:
            with files.replacing(home) as aside:
                aside.mkdir()
                for asset in missing:
                    _copy(asset, aside / asset.name)
        for link, target in links.items():
            if is_later(other := _version_at(link, release), than=release.version):
                progress.note(f"{link.name} stays at {other}, which is the later version")
            else:
                with files.replacing(link) as aside:
                    aside.symlink_to(target)
    return Shipment(str(home), missing)


def _holdings(release: Release, home: Path) -> dict[str, str]:
    # A folder that was kept by hand or by a script has its archives at the top.
    loose = (home.with_name(name) for name in release.archives if release.version in name)
    if by_hand := {path.name: files.sha256(path) for path in loose if path.is_file()}:
        still_to_ship(release, by_hand, str(home.parent))
    for archive in (a for a in home.glob("*") if sidecar(a, MANIFEST_SUFFIX).is_file()):
        beside = sidecar(archive, MANIFEST_SUFFIX)
        commit = decode_manifest(beside.read_bytes(), beside).source.commit
        if commit != release.commit:
            raise TsipkgError(
                f"{release.name} {release.version} is released at {home}, from commit {commit}",
                "A released version is never replaced. Package with a new --version.",
            )
    there = (home / asset.name for asset in release.assets)
    return {path.name: files.sha256(path) for path in there if path.exists()}


def _copy(asset: Asset, destination: Path) -> None:
    shutil.copyfile(asset.path, destination)
    destination.chmod(0o755 if os.access(asset.path, os.X_OK) else 0o644)
    with destination.open("rb") as written:
        os.fsync(written.fileno())
    if files.sha256(destination) != asset.sha256:
        raise TsipkgError(
            f"{asset.path} changed while it was being published", "Run the command again."
        )


def _latest_links(release: Release, home: Path) -> dict[Path, str]:
    """`tsi-ggml-latest` for the folder, and `tsi-ggml-latest.tz` for `tsi-ggml-1.2.tz`."""
    links = {home.with_name(f"{release.name}-latest"): home.name}
    version = re.compile(rf"(?<=[-_]){re.escape(release.version)}(?=[-_.])")
    for name in release.archives:
        start = release.name if name.startswith(release.name) else ""
        latest = start + version.sub("latest", name.removeprefix(start), count=1)
        if latest != name:
            links[home.with_name(latest)] = f"{home.name}/{name}"
    return links


def _version_at(link: Path, release: Release) -> str:
    return link.readlink().parts[0].removeprefix(f"{release.name}-") if link.exists() else ""
