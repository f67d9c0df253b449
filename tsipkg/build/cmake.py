"""Configuring a CMake project for a build's toolchain."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path

import msgspec

from tsipkg import files, process
from tsipkg.build import file_api, hidden_inputs
from tsipkg.build.custom_commands import for_ninja, let_generators_run
from tsipkg.build.diagnosis import AS_NATIVE, configure_remedy, first_error, wants_host_tool
from tsipkg.build.setup import Setup, refuse_native
from tsipkg.errors import TsipkgError, UsageError, nearest
from tsipkg.recipe.schema.build import CMakeStep
from tsipkg.shipped_data import render

# Given as options, these would replace the toolchain's flags where the user means to add to them.
_COMPILE_OPTIONS = ("CMAKE_C_FLAGS", "CMAKE_CXX_FLAGS", "CMAKE_ASM_FLAGS")
_LINK_OPTIONS = tuple(f"CMAKE_{kind}_LINKER_FLAGS" for kind in ("EXE", "SHARED", "MODULE"))
_RESERVED = ("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER", "CMAKE_TOOLCHAIN_FILE")


def options(setup: Setup, step: CMakeStep) -> dict[str, str]:
    own = {name: setup.expand(value) for name, value in step.options.items()}
    chosen = {"CMAKE_BUILD_TYPE": step.build_type} | setup.settings.options | own
    for name in chosen:
        if name in _RESERVED:
            raise UsageError(f"the recipe sets {name}", "Choose a toolchain profile instead.")
        if name in _COMPILE_OPTIONS + _LINK_OPTIONS:
            instead = "flags" if name in _COMPILE_OPTIONS else "link_flags"
            raise UsageError(
                f"the recipe sets {name}, which cgo and other steps would not get",
                f"Put those in `{instead}`.",
            )
    return chosen


def toolchain_file(setup: Setup, build: Path, as_native: bool = False) -> str:
    toolchain = setup.toolchain
    own = [setup.source, setup.configuration.folder, *(setup.sdk.checked if setup.sdk else ())]
    sdk = [folder.parent for folder in setup.sdk.library_folders] if setup.sdk else []
    return render(
        "toolchain.cmake.j2",
        toolchain=toolchain,
        cross=setup.is_cross,
        emulator=setup.emulator,
        as_native=as_native,
        runtime=toolchain.runtime_folders if setup.needs_own_runtime else (),
        compile_flags=for_ninja(setup.compile_flags(build if setup.ccache else None)),
        link_flags=for_ninja(setup.link_flags),
        link_libraries=shlex.join(toolchain.link_libraries),
        find_roots=[toolchain.sysroot, *own, *sdk] if toolchain.sysroot else [],
    )


def configure_command(setup: Setup, name: str, step: CMakeStep) -> list[str]:
    build = setup.step_folder(name)
    fixed = {
        "CMAKE_TOOLCHAIN_FILE": f"{build}.cmake",
        "CMAKE_MAKE_PROGRAM": str(setup.tool("ninja")),
        # CMake 4 refuses projects that ask for less, though nearly all of them build.
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        # tsipkg decides when to configure, by content, and then edits build.ninja.
        "CMAKE_SUPPRESS_REGENERATION": "ON",
        # The registry under ~/.cmake would let one build find another's packages.
        "CMAKE_EXPORT_NO_PACKAGE_REGISTRY": "ON",
        "CMAKE_FIND_USE_PACKAGE_REGISTRY": "OFF",
        # Otherwise an nvcc that happens to be on PATH would add a backend to the release.
        **{f"CMAKE_{each}_COMPILER": "NOTFOUND" for each in ("CUDA", "HIP", "Fortran")},
    }
    if setup.ccache:
        fixed |= {f"CMAKE_{each}_COMPILER_LAUNCHER": str(setup.ccache) for each in ("C", "CXX")}
    cmake = [str(setup.tool("cmake")), "-G", "Ninja", "--no-warn-unused-cli"]
    cmake += ["-S", str(setup.source / step.folder), "-B", str(build)]
    return cmake + [f"-D{key}={value}" for key, value in (fixed | options(setup, step)).items()]


def configure(
    setup: Setup, name: str, step: CMakeStep, sources: Iterable[str] = ()
) -> file_api.Model:
    """The model's `inputs` include the files that scripts among `sources` read by themselves."""
    build = setup.step_folder(name)
    trace = build / "tsipkg-trace.jsonl"
    if not (setup.source / step.folder / "CMakeLists.txt").is_file():
        raise UsageError(
            f"there is no CMakeLists.txt in {setup.source / step.folder}",
            f"Set `folder` of the step '{name}' to the CMake project.",
        )
    file_api.ask(build)
    files.write(Path(f"{build}.cmake"), toolchain_file(setup, build, step.as_native))
    tracing = hidden_inputs.trace_options(setup.source, sources, trace)
    try:
        with setup.jobs.one():
            process.run_logged(
                configure_command(setup, name, step) + tracing,
                setup.log(f"{name}-configure"),
                what=f"configuring {setup.configuration.label}",
                cwd=build,
                env=setup.environment,
                excerpt=first_error,
            )
    except TsipkgError as error:
        hints = [configure_remedy(error.cause), as_native_hint(setup, step, error)]
        error.remedy = error.remedy or " ".join(hints).strip()
        raise
    _refuse_other_compilers(setup, build)
    model = file_api.read_model(build)
    let_generators_run(setup, model, build)
    read = hidden_inputs.traced_files(setup, setup.source / step.folder, trace)
    inputs = tuple(sorted({*model.inputs, *read}))
    return msgspec.structs.replace(
        model, inputs=inputs, runs_programs=hidden_inputs.runs_programs(trace)
    )


def as_native_hint(setup: Setup, step: CMakeStep, error: TsipkgError) -> str:
    could_help = setup.emulator and not step.as_native and wants_host_tool(error.cause)
    return AS_NATIVE if could_help else ""


def _refuse_other_compilers(setup: Setup, build: Path) -> None:
    """A project may set CMAKE_CXX_COMPILER itself, after the toolchain file had its say."""
    ours = (setup.toolchain.cc.resolve(), setup.toolchain.cxx.resolve())
    rules = os.fsdecode((build / "CMakeFiles" / "rules.ninja").read_bytes())
    pattern = r'(?m)^rule (?:C|CXX)_COMPILER__.*\n(?:  .*\n)*?  command = .*?\}("[^"]+"|[^\s$]+) '
    for name in {name.strip('"').replace("$$", "$") for name in re.findall(pattern, rules)}:
        if Path(name).resolve() not in ours:
            raise TsipkgError(
                f"the project's CMake files choose their own compiler, {name}",
                "Remove where they set CMAKE_C_COMPILER and CMAKE_CXX_COMPILER. To build with "
                "that one, name its folder in the profile's site variable, such as ARM_GCC_DIR.",
            )


def check(model: file_api.Model, step: CMakeStep) -> None:
    """Refuse a build that would lack a program, or run only on this machine."""
    shippable = [name for name, target in model.targets.items() if target.artifact]
    for name in step.ship:
        if name not in shippable:
            raise UsageError(
                f"the project has no program or library '{name}' with these options",
                nearest(name, shippable),
            )
    switches = [
        f"{name}: OFF"
        for name, variable in model.variables.items()
        if "NATIVE" in name and variable.kind == "BOOL"
    ]
    hint = f" ({', '.join(switches)})" if switches else ""
    for name in model.closure(step.ship):
        remedy = f"Turn that off in the recipe's `options`{hint}."
        refuse_native(list(model.targets[name].flags), f"the target {name}", remedy)
