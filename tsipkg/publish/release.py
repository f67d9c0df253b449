"""One version's files as they ship, wherever they go."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tsipkg import files, process, progress
from tsipkg.bundle.manifest import Packaged, decode_manifest, open_bundle, sidecar
from tsipkg.bundle.names import archive_path
from tsipkg.bundle.scripts import CHECKSUM_SUFFIX, SIGNATURE_NAMESPACE, write_installer
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.publish.gate import Cleared, clear, place
from tsipkg.recipe.configuration import Configuration
from tsipkg.smoke.result import result_file

WAIVER_FORMAT = 1
WAIVER_SUFFIX = ".waiver.json"
SIGNATURE_SUFFIX = ".sig"


@dataclass(frozen=True)
class Asset:
    path: Path
    sha256: str
    subject: str
    """The name of the archive or installer that it belongs to, or is."""

    @property
    def name(self) -> str:
        return self.path.name


@dataclass(frozen=True)
class Release:
    name: str
    version: str
    commit: str | None
    archives: tuple[str, ...]
    assets: tuple[Asset, ...]
    """An archive follows its sidecars, so that one which can be seen has them all."""
    notes: tuple[str, ...]
    """A Markdown line for each archive."""


@dataclass(frozen=True)
class Shipment:
    place: str
    sent: Sequence[Asset]


def packaged_for(configurations: Sequence[Configuration]) -> list[Packaged]:
    """The archives that lie in dist/ for these builds. Nothing is built."""
    found = []
    for configuration in configurations:
        archive = archive_path(configuration)
        if not archive.is_file():
            raise TsipkgError(
                f"there is no dist/{archive.name}",
                "Run `tsipkg release`, or put CI's files into dist/. "
                "--version and --target choose other archives.",
            )
        found.append(open_bundle(archive))
        # The name of a service's archive does not tell its version.
        if (version := found[-1].manifest.version) != configuration.version:
            raise TsipkgError(
                f"dist/{archive.name} is version {version}, not {configuration.version}",
                f"Run `tsipkg release`, or give --version {version}.",
            )
    return found


def _check_one_release(packaged: Sequence[Packaged]) -> None:
    def identity(each: Packaged) -> str:
        manifest = each.manifest
        return f"{manifest.name} {manifest.version} from commit {manifest.source.commit}"

    first, seen = packaged[0], set()
    for each in packaged:
        if identity(each) != identity(first):
            raise TsipkgError(
                f"{first.archive.name} is {identity(first)}, "
                f"but {each.archive.name} is {identity(each)}",
                "Run `tsipkg release`, so that all are of one version and one commit.",
            )
        if each.archive.name in seen:
            raise UsageError(f"{each.archive.name} is given twice", "Give each archive once.")
        seen.add(each.archive.name)


def _evidence(cleared: Cleared, scratch: Path) -> list[Path]:
    packaged = cleared.packaged
    for path in (packaged.manifest_file, packaged.sbom_file):
        if not path.is_file():
            raise TsipkgError(
                f"{path} is missing", "Run `tsipkg package`, or download it with the archive."
            )
    beside = packaged.manifest_file
    if decode_manifest(beside.read_bytes(), beside) != packaged.manifest:
        raise TsipkgError(
            f"{beside} is of another build than the archive",
            "Run `tsipkg package`, or download all of one job's files again.",
        )
    own = scratch / packaged.archive.name
    found = [*packaged.sidecars, result_file(packaged.archive), sidecar(own, CHECKSUM_SUFFIX)]
    if cleared.waiver:
        record = {
            "format": WAIVER_FORMAT,
            "sha256": packaged.sha256,
            "waived": "a smoke test on hardware",
            "passed": cleared.result.where,
            "reason": cleared.waiver,
        }
        found.append(sidecar(own, WAIVER_SUFFIX))
        files.write(found[-1], msgspec.json.format(files.to_json(record), indent=1) + b"\n")
    return found


def _signature(file: Path, key: Path, scratch: Path) -> Path:
    # Through a link, as ssh-keygen writes beside what it signs.
    link = scratch / file.name
    if link != file:
        link.symlink_to(file)
    argv: process.Argv = ["ssh-keygen", "-Y", "sign", "-n", SIGNATURE_NAMESPACE, "-f", key, link]
    done = process.capture(argv, check=False)
    if done.returncode:
        raise TsipkgError(
            f"ssh-keygen cannot sign with {key}: {done.stderr.decode(errors='replace').strip()}",
            "Give a private ssh key. If it has a passphrase, `ssh-add` it and give its .pub file.",
        )
    return sidecar(link, SIGNATURE_SUFFIX)


def _note(cleared: Cleared) -> str:
    packaged = cleared.packaged
    facts = [f"passed its smoke test {place(cleared.result)}"]
    if packaged.manifest.blob_kind == "simulated":
        facts.append("its blobs are simulated, and no board can load them")
    if cleared.waiver:
        # In a code span, it can be neither markup nor a mention.
        reason = " ".join(cleared.waiver.replace("`", "'").split())
        facts.append(f"**untested on hardware**, by this waiver: `{reason}`")
    return f"- `{packaged.archive.name}`: {'; '.join(facts)}. sha256 `{packaged.sha256}`"


@contextmanager
def gathered(
    packaged: Sequence[Packaged], waiver: str | None = None, key: Path | None = None
) -> Iterator[Release]:
    """The release of these archives, if each passes the gate. `key` signs it."""
    if waiver is not None and not (waiver.strip() and " ".join(waiver.split()).isprintable()):
        raise UsageError("--waiver gives no readable reason", "Say why no board was used.")
    _check_one_release(packaged)
    passed = [clear(each, (waiver or "").strip()) for each in packaged]
    if waiver and not any(each.waiver for each in passed):
        progress.note("No archive needs the waiver, so it is not recorded.")
    with tempfile.TemporaryDirectory(prefix="tsipkg-release-") as folder:
        scratch = Path(folder)
        installer = write_installer(packaged, scratch)
        subjects = [(installer, files.sha256(installer), list[Path]())]
        subjects += [(c.packaged.archive, c.packaged.sha256, _evidence(c, scratch)) for c in passed]
        assets = []
        for subject, sha256, sidecars in subjects:
            if key:
                sidecars.append(_signature(subject, key, scratch))
            assets += [Asset(path, files.sha256(path), subject.name) for path in sidecars]
            assets.append(Asset(subject, sha256, subject.name))
        manifest = packaged[0].manifest
        yield Release(
            manifest.name,
            manifest.version,
            manifest.source.commit,
            tuple(each.archive.name for each in packaged),
            tuple(assets),
            tuple(map(_note, passed)),
        )


def still_to_ship(release: Release, held: Mapping[str, str], where: str) -> list[Asset]:
    """What may be added to a version that is out already, given the sha256 of what it holds.

    An installer that is there stays, as it serves later archives through their checksum files.
    """
    ours = {asset.name: asset.sha256 for asset in release.assets}
    for name in release.archives:
        if held.get(name, ours[name]) != ours[name]:
            raise TsipkgError(
                f"{release.name} {release.version} is released at {where}, "
                f"with other bytes as {name}",
                "A released version is never replaced. Package with a new --version.",
            )
    return [
        asset
        for asset in release.assets
        if asset.subject not in held
        or (asset.name not in held and held[asset.subject] == ours[asset.subject])
    ]


def strays(release: Release, present: Sequence[str], held: Mapping[str, str]) -> list[str]:
    """Sidecars, such as a signature or a waiver, that an unfinished run left for other bytes."""
    ours = {asset.name for asset in release.assets}
    renewed = {a.subject for a in release.assets if a.name == a.subject and a.name not in held}
    return [n for n in present if n not in ours and any(n.startswith(f"{s}.") for s in renewed)]
