"""The dist/ folder as a whole: its SHA256SUMS, and which of its files are tsipkg's."""

import glob
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tsipkg import files
from tsipkg.bundle.manifest import (
    DEBUG_SUFFIX,
    MANIFEST_SUFFIX,
    SBOM_SUFFIX,
    decode_manifest,
    sidecar,
)
from tsipkg.errors import UsageError
from tsipkg.recipe.project import Project

CHECKSUMS = "SHA256SUMS"
# What this stage, the installer's writer, the smoke test and `publish` put beside an archive.
SIDECARS = (
    MANIFEST_SUFFIX,
    SBOM_SUFFIX,
    DEBUG_SUFFIX,
    ".sha256",
    ".smoke.json",
    ".waiver.json",
    ".sig",
)


def listed_checksums(project: Project) -> dict[str, str]:
    path = project.dist / CHECKSUMS
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    return {name: digest for digest, name in re.findall(r"(?m)^(\w{64}) [ *](.+)$", text)}


def record_checksums(project: Project, sums: Mapping[str, str]) -> None:
    """Add files of dist/, by name, to its SHA256SUMS, and drop those that are gone."""
    path = project.dist / CHECKSUMS
    with files.turn(project.work / "checksums.lock", CHECKSUMS):
        known = listed_checksums(project)
        present = sorted(n for n in known.keys() | sums.keys() if (project.dist / n).is_file())
        files.write(path, "".join(f"{sums.get(n) or known[n]}  {n}\n" for n in present))


def leftovers(archive: Path) -> list[Path]:
    """What a killed run had begun to write for this archive."""
    return list(archive.parent.glob(f".{glob.escape(archive.name)}.*[0-9].part"))


def made_files(project: Project) -> list[Path]:
    """Every file in dist/ that tsipkg wrote, for any version. A manifest vouches for each."""
    made: set[Path] = set()
    for beside in project.dist.glob(f"*{MANIFEST_SUFFIX}"):
        with suppress(UsageError, IsADirectoryError):
            manifest = decode_manifest(beside.read_bytes(), beside)
            archive = beside.with_name(beside.name.removesuffix(MANIFEST_SUFFIX))
            made |= {archive, *(sidecar(archive, suffix) for suffix in SIDECARS)}
            made |= {project.dist / CHECKSUMS, project.dist / f"tsi-{manifest.name}-install.sh"}
            made.update(leftovers(archive))
    # Manifests come last, so that a removal that is cut short can be finished.
    return sorted(filter(Path.is_file, made), key=lambda p: (p.name.endswith(MANIFEST_SUFFIX), p))
