"""A chosen and probed toolchain, as later stages see it."""

from pathlib import Path
from typing import Literal

import msgspec

from tsipkg.recipe.schema.build import Arch

Origin = Literal["site", "locked", "system"]


class Package(msgspec.Struct, frozen=True):
    """One locked conda-forge package."""

    name: str
    version: str
    build: str
    subdir: str
    extension: str
    sha256: str
    license: str = ""


class Toolchain(msgspec.Struct, frozen=True, kw_only=True):
    profile: str
    origin: Origin
    fallback: bool = False
    """The system's compiler serves only because nothing else could; `publish` refuses this."""
    arch: Arch
    cc: Path
    cxx: Path
    version: str = ""
    identity: str = ""
    """Equal wherever the same compiler is installed, whatever its path."""
    prefix: Path | None = None
    """Its install folder, which no shipped file may mention. None for the system's."""
    packages: tuple[Package, ...] = ()
    site_file: Path | None = None
    """The site's CMake toolchain file, which ours includes."""
    flags: tuple[str, ...] = ()
    """What it needs to compile and to link, such as `--sysroot`."""
    cpu_flags: tuple[str, ...] = ()
    """How it is told the target's baseline CPU."""
    link_flags: tuple[str, ...] = ()
    link_libraries: tuple[str, ...] = ()
    """What it needs after the objects, such as `-lstdc++fs`."""
    probes: dict[str, str] = {}
    binutils: dict[str, Path] = {}
    """Its `ar`, `ranlib`, `strip` and `objcopy`."""
    runtime_folders: tuple[Path, ...] = ()
    """Where its libstdc++, libgcc_s and libgomp lie."""
    sysroot: Path | None = None
    """The root that holds its glibc and dynamic loader. None where that is the host's."""
