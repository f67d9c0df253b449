"""The peers of `package`: what a user can script, with the same compiler, flags and options."""

import shlex
from pathlib import Path

from benchmarks.clones import Clone
from benchmarks.lab import THREADS, Lab, environment, peer_programs, require
from tsipkg import files
from tsipkg.build import cmake
from tsipkg.build.setup import Setup


def _toolchain_file(setup: Setup) -> str:
    """Written apart from tsipkg's own, so that no speed-up put there reaches the peers."""
    toolchain = setup.toolchain
    settings: dict[str, object] = {}
    if setup.is_cross:
        settings |= {"SYSTEM_NAME": "Linux", "SYSTEM_PROCESSOR": toolchain.arch}
    for language, compiler in (("C", toolchain.cc), ("CXX", toolchain.cxx), ("ASM", toolchain.cc)):
        settings[f"{language}_COMPILER"] = compiler
        settings[f"{language}_FLAGS_INIT"] = shlex.join(setup.compile_flags())
    for kind in ("EXE", "SHARED", "MODULE"):
        settings[f"{kind}_LINKER_FLAGS_INIT"] = shlex.join(setup.link_flags)
    settings["CXX_STANDARD_LIBRARIES_INIT"] = shlex.join(toolchain.link_libraries)
    if toolchain.sysroot:
        sdk = [folder.parent for folder in setup.sdk.library_folders] if setup.sdk else []
        settings["FIND_ROOT_PATH"] = ";".join(map(str, [toolchain.sysroot, setup.source, *sdk]))
        settings["FIND_ROOT_PATH_MODE_PROGRAM"] = "NEVER"
        for kind in ("LIBRARY", "INCLUDE", "PACKAGE"):
            settings[f"FIND_ROOT_PATH_MODE_{kind}"] = "ONLY"
    site = f"include([=[{toolchain.site_file}]=])\n" if toolchain.site_file else ""
    return site + "".join(f"set(CMAKE_{name} [=[{value}]=])\n" for name, value in settings.items())


def _build(clone: Clone, folder: Path, tool: Path, *, shipped_only: bool) -> float:
    """Seconds to configure and build each CMake step from clean, under `folder`."""
    setup, lab, total = clone.setup, clone.lab, 0.0
    (folder / "toolchain.cmake").write_text(_toolchain_file(setup))
    # Some projects look for a ccache by themselves.
    env = setup.environment | {"CCACHE_DISABLE": "1"}
    if not setup.is_cross:
        env["LD_LIBRARY_PATH"] = ":".join(map(str, setup.toolchain.runtime_folders))
    for name, step in clone.cmake_steps.items():
        options = {
            "CMAKE_TOOLCHAIN_FILE": folder / "toolchain.cmake",
            "CMAKE_MAKE_PROGRAM": tool,
            "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
            **{f"CMAKE_{name.upper()}": path for name, path in setup.toolchain.binutils.items()},
            **cmake.options(setup, step),
        }
        total += lab.timed(
            *(setup.tool("cmake"), "-G", "Ninja" if tool.name == "ninja" else "Unix Makefiles"),
            *("-S", setup.source / step.folder, "-B", folder / name),
            *(f"-D{option}={value}" for option, value in options.items()),
            env=env,
        ).seconds
        goals = ["-j", THREADS, *step.ship] if shipped_only else []
        total += lab.timed(tool, *goals, cwd=folder / name, env=env).seconds
    return total


def _products(folder: Path, names: set[str]) -> list[Path]:
    found = [path.relative_to(folder) for path in folder.rglob("*") if path.name in names]
    require(found, "the peer built none of the files that tsipkg built")
    return found


def bare_ninja(clone: Clone, names: set[str]) -> float:
    """CMake, then Ninja on every core for the shipped targets. No ccache, and no archive."""
    folder = clone.lab.folder("ninja")
    seconds = _build(clone, folder, clone.setup.tool("ninja"), shipped_only=True)
    _products(folder, names)
    files.remove(folder)
    return seconds


def users_script(clone: Clone, names: set[str]) -> float:
    """CMake, serial make of every target, and `tar czf` of the files called `names`."""
    folder, tools = clone.lab.folder("make"), peer_programs("script-tools")
    seconds = _build(clone, folder, tools / "make", shipped_only=False)
    tar = [tools / "tar", "czf", "release.tz", *_products(folder, names)]
    seconds += clone.lab.timed(*tar, cwd=folder, env=environment(PATH=tools)).seconds
    files.remove(folder)
    return seconds


def tar_pigz(lab: Lab, root: Path, archive: Path) -> float:
    tar, pigz = peer_programs("script-tools") / "tar", peer_programs("pigz") / "pigz"
    archive.unlink(missing_ok=True)
    compressor = f"{shlex.quote(str(pigz))} -p {THREADS}"
    return lab.timed(tar, "-I", compressor, "-cf", archive, root.name, cwd=root.parent).seconds
