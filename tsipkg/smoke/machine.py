"""What this host needs in order to stand in for a target: an emulator, its libraries, a Python."""

import fnmatch
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tsipkg import process
from tsipkg.bundle.wheels import PYTHON
from tsipkg.errors import TsipkgError
from tsipkg.toolchain.environments import conda_platform, host_arch, install
from tsipkg.toolchain.profiles import load_profile
from tsipkg.toolchain.tools import program

SYSROOT_VARIABLE = "TSIPKG_SYSROOT"
_COMPILER_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1", "libgomp.so.1", "libatomic.so.1")


@dataclass(frozen=True)
class Emulator:
    argv: tuple[str, ...] = ()
    """What goes before a program of the target. Empty if this host runs it."""
    environment: tuple[tuple[str, str], ...] = ()
    """The same settings again, for the programs that it starts."""


def emulator(arch: str, cpu: str) -> Emulator:
    if arch == host_arch():
        return Emulator()
    qemu = program(f"qemu-{arch}")
    chosen = os.environ.get(SYSROOT_VARIABLE)
    usual = [qemu.parents[1] / f"{arch}-conda-linux-gnu/sysroot", Path(f"/usr/{arch}-linux-gnu")]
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


def downloads(arch: str, cpu: str, runtime: bool) -> list[Callable[[], object]]:
    """Steps that install what a target needs here. They may run side by side."""
    return [partial(emulator, arch, cpu), *([partial(python_for, arch)] if runtime else [])]


def precompile(runtime: Path) -> None:
    """Bytecode suits every processor, and an emulated Python takes far longer to write it."""
    if is_own_python():
        process.capture([sys.executable, "-I", "-S", "-m", "compileall", runtime], check=False)
