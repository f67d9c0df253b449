"""The programs that builds need besides the compiler."""

import shutil
from pathlib import Path

from tsipkg.errors import TsipkgError
from tsipkg.toolchain.environments import discard_if_damaged, install, locked
from tsipkg.toolchain.profiles import Profile, load_profile
from tsipkg.toolchain.record import Toolchain

PROFILES = {
    "ccache": "build-tools",
    "cmake": "build-tools",
    "ninja": "build-tools",
    "patchelf": "build-tools",
    "go": "go",
    "qemu-aarch64": "qemu",
}


def source_of(name: str, toolchain: Toolchain | None = None) -> Profile | Path | None:
    """The locked profile that gives a program, or its place on PATH; nothing is downloaded.

    PATH serves where no lock fits, and beside a `toolchain` that is itself the site's.
    """
    profile = load_profile(PROFILES[name]) if name in PROFILES else None
    on_path = shutil.which(name) or shutil.which(f"{name}-static")
    site_first = on_path and toolchain and toolchain.origin != "locked"
    if profile and locked(profile) and not site_first:
        return profile
    return Path(on_path).absolute() if on_path else None


def program(name: str, toolchain: Toolchain | None = None) -> Path:
    source = source_of(name, toolchain)
    if source is None:
        raise TsipkgError(
            f"{name} is not on PATH, and no lock of it fits this host",
            "Install it with the system's package manager.",
        )
    if isinstance(source, Path):
        return source
    prefix = install(source)
    path = prefix / "bin" / name.replace("qemu-", "qemu-execve-")
    if not path.exists():
        discard_if_damaged(prefix)
        install(source)
    return path
