"""The manifest: all that is known of a bundle, stored first in its archive and beside it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from tsipkg import files
from tsipkg.errors import UsageError
from tsipkg.recipe.schema.build import Arch, Name, Version
from tsipkg.recipe.schema.bundle import Layout, Service
from tsipkg.recipe.schema.smoke import Smoke
from tsipkg.source.tree import SourceRecord
from tsipkg.tarball.contents import Entry
from tsipkg.toolchain.record import Origin, Package

FORMAT = 1
MANIFEST_FILE = "tsipkg-manifest.json"
MAX_MANIFEST_BYTES = 64 << 20

MANIFEST_SUFFIX = ".manifest.json"
SBOM_SUFFIX = ".cdx.json"
DEBUG_SUFFIX = ".debug.tgz"


class Compiler(msgspec.Struct, frozen=True, kw_only=True):
    """The toolchain, less its paths."""

    profile: str
    origin: Origin
    fallback: bool = False
    """The system's compiler served only because nothing else could."""
    version: str = ""
    packages: tuple[Package, ...] = ()


class Kernel(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """A blob's name without its extension, such as `txe_add_16`; or its subfolder's name."""
    blobs: tuple[str, ...]
    """Its files, by path under the root."""
    lookup: str | None = None
    """The absolute folder in which the backend looks for them on the board."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    """Every path is under `root`, which is itself `.`; none is a path of the builder."""

    format: int = FORMAT
    name: Name
    version: Version
    target: Name
    arch: Arch
    cpu: str
    emulated_cpu: str = "max"
    glibc: str
    system_libraries: tuple[str, ...] = ()
    """Globs of the libraries that the machine provides."""
    board_libraries: tuple[str, ...] = ()
    """File names of the SDK's libraries, which the board provides."""
    symbol_versions: dict[str, str] = {}
    mode: str = ""
    variant: str = ""
    switches: tuple[str, ...] = ()
    flavour: str = ""
    layout: Layout = "flat"
    root: Name
    """The one folder at the top of the archive."""
    programs: tuple[str, ...] = ()
    """The shipped programs. tsirt's launcher is not among them."""
    library_folders: tuple[str, ...] = ()
    """In the order of search."""
    blobs_folder: str | None = None
    blob_kind: Literal["simulated", "sdk"] | None = None
    kernels: tuple[Kernel, ...] = ()
    source_prefix: str = ""
    settings: tuple[str, ...] = ()
    """The files that users edit."""
    setup_script: str | None = None
    """Where `ggml.sh` lies, if the recipe asks for one."""
    service: Service | None = None
    """With its variables filled in."""
    runtime: bool = False
    """Whether tsirt is inside, with its launcher in `bin_folder`."""
    smoke: Smoke = Smoke()
    """With the build's variables filled in, and any others left as they were written."""
    source: SourceRecord
    toolchain: Compiler
    sdk_version: str | None = None
    tools: dict[str, str] = {}
    defines: dict[str, str] = {}
    options: dict[str, str] = {}
    flags: tuple[str, ...] = ()
    files: dict[str, Entry] = {}
    """Every file and link but the manifest itself."""

    @property
    def bin_folder(self) -> str:
        return "bin" if self.layout == "service" else "."


def sidecar(archive: Path, suffix: str) -> Path:
    """A file that belongs to `archive`, and lies beside it."""
    return archive.with_name(archive.name + suffix)


@dataclass(frozen=True)
class Packaged:
    archive: Path
    sha256: str
    manifest: Manifest

    @property
    def manifest_file(self) -> Path:
        return sidecar(self.archive, MANIFEST_SUFFIX)

    @property
    def sbom_file(self) -> Path:
        return sidecar(self.archive, SBOM_SUFFIX)

    @property
    def debug_archive(self) -> Path:
        """It exists only if something was stripped."""
        return sidecar(self.archive, DEBUG_SUFFIX)

    @property
    def sidecars(self) -> list[Path]:
        """Those of the three above that exist."""
        beside = (self.manifest_file, self.sbom_file, self.debug_archive)
        return [path for path in beside if path.is_file()]


class _Versioned(msgspec.Struct):
    format: int


def encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"


def decode_manifest(data: bytes, origin: Path) -> Manifest:
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).format) > FORMAT:
            raise UsageError(
                f"its manifest has format {version}, and this tsipkg reads up to {FORMAT}",
                "Upgrade tsipkg.",
                file=origin,
            )
        return msgspec.json.decode(data, type=Manifest)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UsageError(
            f"its manifest is damaged: {error}", "Package or download it again.", file=origin
        ) from error


def read_manifest(archive: Path) -> Manifest:
    """The manifest inside `archive`. In an archive as tsipkg wrote it, nothing else is read."""
    from tsipkg.tarball.unpack import read_top_file

    data = read_top_file(archive, MANIFEST_FILE, MAX_MANIFEST_BYTES)
    if data is None:
        raise UsageError(
            f"it holds no {MANIFEST_FILE}, so tsipkg did not make it",
            "`tsipkg inspect` reads any tarball; `bundle.files` in a recipe packs prebuilt files.",
            file=archive,
        )
    return decode_manifest(data, archive)


def open_bundle(archive: Path) -> Packaged:
    """An archive that tsipkg made, as it is on disk now."""
    manifest = read_manifest(archive)
    return Packaged(archive.absolute(), files.sha256(archive), manifest)
