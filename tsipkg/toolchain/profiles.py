"""Profiles: which packages make up a compiler or tool, and which site installs may stand in."""

import functools
from dataclasses import dataclass
from pathlib import Path

from tsipkg.errors import UsageError, nearest
from tsipkg.recipe.document import Record, load
from tsipkg.recipe.schema.build import Arch
from tsipkg.shipped_data import TOOLCHAINS


class Compiler(Record, frozen=True, kw_only=True):
    """What makes a profile a C and C++ toolchain."""

    arch: Arch | None = None
    """What it builds for. Without it, the system's compiler for the target serves."""
    triple: str = ""
    """How the locked compiler's programs are named."""
    site_variable: str | None = None
    """The environment variable that names the site's install folder."""
    accepts: tuple[str, ...] = ()
    """Versions that a site install may have. `14.2` accepts 14.2.0 and 14.2.1."""


class Description(Record, frozen=True, kw_only=True):
    """A profile's file."""

    description: str = ""
    """One line for people."""
    packages: tuple[str, ...] = ()
    """conda-forge match specs."""
    platforms: tuple[str, ...] = ("linux-64",)
    """The conda platforms to lock for."""
    compiler: Compiler | None = None
    """Present if `--toolchain` may name it."""


@dataclass(frozen=True)
class Profile:
    path: Path
    spec: Description

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def lock_file(self) -> Path:
        return self.path.with_suffix(".lock")


def profile_files(root: Path | None = None) -> dict[str, Path]:
    """The shipped profiles, and over them those in `toolchains/` under `root`."""
    folders = [TOOLCHAINS, *([root / "toolchains"] if root else [])]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.yaml"))}


@functools.cache
def _read(path: Path, _changed: int) -> Profile:
    return Profile(path, load(path, Description))


def load_profile(name: str, root: Path | None = None) -> Profile:
    """By name, or by the path of its file."""
    known = profile_files(root)
    path = known.get(name) or known.get(name.lower()) or Path(name).absolute()
    if not (path.suffix == ".yaml" and path.is_file()):
        raise UsageError(f"there is no toolchain profile '{name}'", nearest(name, known))
    return _read(path, path.stat().st_ctime_ns)
