"""What this host needs in order to stand in for a target: an emulator, its libraries, a Python."""

import fnmatch
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tsipkg import process
from tsipkg.bundle.wheels import PYTHON
from tsipkg.errors import TsipkgError
from tsipkg.recipe.configuration import Configuration
from tsipkg.toolchain.environments import conda_platform, host_arch, install
from tsipkg.toolchain.profiles import load_profile
from tsipkg.toolchain.tools import program

SYSROOT_VARIABLE = "TSIPKG_SYSROOT"
_COMPILER_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1", "libgomp.so.1", "libatomic.so.1")


class Site(NamedTuple):
    """What the builder has of the target, for a test off the board."""

    library_folders: tuple[Path, ...] = ()
    """Where to find libraries that the manifest leaves to the board, such as the SDK's."""
    sysroot: Path | None = None
    """The root with the glibc to emulate on. Default: 2.28, which comes with the locked qemu."""


def site_for(configuration: Configuration, toolchain: str | None = None) -> Site:
    """The SDK and toolchain that this build uses."""
    from tsipkg.toolchain.resolve import resolve_toolchain
    from tsipkg.toolchain.sdk import find_sdk

    sdk, arch = find_sdk(configuration), configuration.target.arch
    folders = sdk.library_folders if sdk else ()
    if arch == host_arch():
        return Site(folders)
    compiler = resolve_toolchain(configuration, toolchain, sdk)
    return Site((*folders, *compiler.runtime_folders), compiler.sysroot or _system_root(arch))


def _system_root(arch: str) -> Path:
    return Path(f"/usr/{arch}-linux-gnu")


@dataclass(frozen=True)
class Emulator:
    argv: tuple[str, ...] = ()
    """What goes before a program of the target. Empty if this host runs it."""
    environment: tuple[tuple[str, str], ...] = ()
    """The same settings again, for the programs that it starts."""


def emulator(arch: str, cpu: str, preferred: Path | None = None) -> Emulator:
    if arch == host_arch():
        return Emulator()
    qemu = program(f"qemu-{arch}")
    chosen = os.environ.get(SYSROOT_VARIABLE)
    locked = qemu.parents[1] / f"{arch}-conda-linux-gnu/sysroot"
    usual = filter(None, (preferred, locked, _system_root(arch)))
    for sysroot in [Path(chosen).absolute()] if chosen else usual:
        if any(sysroot.glob("lib*/ld-linux-*")):
            settings = {"QEMU_CPU": cpu, "QEMU_LD_PREFIX": str(sysroot), "QEMU_EXECVE": str(qemu)}
            return Emulator((str(qemu),), tuple(settings.items()))
    raise TsipkgError(
        f"there is no {arch} dynamic loader under {sysroot}",
        f"Set {SYSROOT_VARIABLE} to a copy of the target's root, or test on a board with --host.",
    )


def _python_prefix(arch: str) -> Path:
    return install(load_profile("target-python"), conda_platform(arch))


def compiler_libraries(arch: str, declared: Sequence[str]) -> list[Path]:
    """Where a target's libstdc++ and its like are, if the recipe leaves them to the board."""
    wanted = any(fnmatch.filter(_COMPILER_LIBRARIES, glob) for glob in declared)
    return [_python_prefix(arch) / "lib"] if wanted and SYSROOT_VARIABLE not in os.environ else []


def is_own_python() -> bool:
    """Whether the Python that runs tsipkg is of the version that bundles ask for."""
    return sys.implementation.cache_tag == f"cpython-{PYTHON.replace('.', '')}"


def python_for(arch: str) -> Path:
    if arch == host_arch() and is_own_python():
        return Path(sys.executable)
    return _python_prefix(arch) / "bin" / f"python{PYTHON}"


def downloads(arch: str, runtime: bool) -> list[Callable[[], object]]:
    """Steps that install what a target needs here. They may run side by side."""
    steps: list[Callable[[], object]] = [partial(python_for, arch)] if runtime else []
    return steps if arch == host_arch() else [*steps, partial(program, f"qemu-{arch}")]


def precompile(runtime: Path) -> None:
    """Bytecode suits every processor, and an emulated Python takes far longer to write it."""
    if is_own_python():
        process.capture([sys.executable, "-I", "-S", "-m", "compileall", runtime], check=False)
