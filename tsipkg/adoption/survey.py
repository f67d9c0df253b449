"""What a checkout builds: asked of CMake's file API, and read from Go's package clauses."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import msgspec

from tsipkg import files, process, progress
from tsipkg.build import cmake
from tsipkg.build.file_api import LIBRARIES, Model
from tsipkg.build.jobs import Jobs
from tsipkg.build.setup import Setup, set_up
from tsipkg.errors import TsipkgError
from tsipkg.recipe.configuration import Configuration, select
from tsipkg.recipe.project import Project
from tsipkg.recipe.schema.build import CMakeStep
from tsipkg.toolchain.environments import host_arch

_TESTS = re.compile(r"(?i)(?<![a-z])(test(s|ing|data)?|unittests?|fuzz\w*|pocs?)(?![a-z])")
_EXTRAS = re.compile(r"(?i)(?<![a-z])(examples?|samples?|demos?|bench(marks?)?|docs?)(?![a-z])")
_FOREIGN = re.compile(r"(?i)(^|/)(vendor|third.?party|_?deps|external|internal|[._]\w+)(/|$)")
_DOWNLOADS = re.compile(r"(?i)FetchContent_|ExternalProject_Add|CPMAddPackage|\(\s*DOWNLOAD\b")
_NEGATED = re.compile(r"(?i)(^|_)(no|disable|skip|without)(_|$)")
ATTEMPTS = 5


@dataclass(frozen=True)
class CMakeProject:
    """As configured for one target."""

    target: str
    model: Model
    options: dict[str, str]
    """What had to be turned off beyond the recipe's options, each with the reason."""
    as_native: bool


def cmake_folder(names: Sequence[str], root: Path) -> str | None:
    """The top CMake project: at the root, or else the one nearest to it."""
    found = [PurePosixPath(name) for name in names if name.split("/")[-1] == "CMakeLists.txt"]
    for path in sorted(found, key=lambda path: (len(path.parts), path)):
        folder = str(path.parent)
        if folder == "." or (
            len(path.parts) <= 3
            and not any(kind.search(folder) for kind in (_TESTS, _EXTRAS, _FOREIGN))
            and re.search(rb"(?im)^\s*project\s*\(", (root / path).read_bytes())
        ):
            return folder
    return None


def cmake_text(names: Sequence[str], root: Path) -> str:
    scripts = (root / name for name in names if name.endswith(("CMakeLists.txt", ".cmake")))
    return "\n".join(path.read_text(errors="replace") for path in scripts if path.is_file())


def downloading_tests(scripts: str, ship: Sequence[str]) -> list[str]:
    """The options for tests, in a project that downloads things. It is often their framework.

    Configuring would not tell: it waits for minutes without a network, and succeeds with one.
    """
    if not _DOWNLOADS.search(scripts) or any(map(_is_test_or_benchmark, ship)):
        return []
    declared = re.findall(r'(?im)^\s*option\s*\(\s*(\w+)\s+"[^"]*"\s+(?!OFF\b)[^\s)]', scripts)
    if re.search(r"(?im)^\s*include\s*\(\s*CTest\s*\)", scripts):
        declared.append("BUILD_TESTING")
    return [name for name in declared if _is_test_or_benchmark(name) and not _NEGATED.search(name)]


def _is_test_or_benchmark(name: str) -> bool:
    return bool(_TESTS.search(name)) or "bench" in name.lower()


def configure(project: Project, folder: str) -> list[CMakeProject]:
    """Configure for each target as a build would, turning off what cannot work in a release."""
    jobs = Jobs()

    def one(configuration: Configuration) -> CMakeProject | None:
        try:
            setup = set_up(configuration, project.root, jobs, None)
        except TsipkgError as error:
            if configuration.target.arch == host_arch():
                raise
            progress.warn(f"not reading the project for {configuration.target_name}: {error}")
            return None
        return _configure(setup, folder)

    return list(filter(None, process.concurrently(one, select(project, version="0"))))


def _configure(setup: Setup, folder: str) -> CMakeProject:
    project, target = setup.configuration.project, setup.configuration.target_name
    reasons: dict[str, str] = {}
    build, as_native, as_cross = setup.step_folder("survey"), False, ""
    try:
        with progress.activity(f"read the CMake project for {target}") as work:
            for attempt in range(1, ATTEMPTS + 1):
                files.remove(build)
                off = dict.fromkeys(reasons, "OFF")
                step = CMakeStep(folder=folder, ship=("all",), options=off, as_native=as_native)
                try:
                    model = cmake.configure(setup, "survey", step)
                except TsipkgError as error:
                    if error.cause == as_cross:  # it did not help
                        as_native = False
                    elif attempt < ATTEMPTS and cmake.as_native_hint(setup, step, error):
                        as_native, as_cross = True, error.cause
                        continue
                    settled = reasons.keys() | project.recipe.options.keys()
                    more = {k: v for k, v in _to_turn_off(error, build).items() if k not in settled}
                    if not more or attempt == ATTEMPTS:
                        error.remedy += " With init, an option is --define NAME=VALUE."
                        raise
                    reasons |= more
                    continue
                work.outcome = f"{len(model.targets)} target{'s' * (len(model.targets) != 1)}"
                break
    finally:
        files.remove(build)
    for name, variable in model.variables.items():
        is_switch = variable.kind == "BOOL" and name not in project.recipe.options
        if is_switch and re.search(r"(^|_)NATIVE(_|$)", name):
            reasons[name] = "it would tune the release to the builder's CPU"
    return CMakeProject(target, model, reasons, as_native)


def _to_turn_off(error: TsipkgError, build: Path) -> dict[str, str]:
    """Options that a failed configure points to: by its own hint, or by what it did not find."""
    cache = build / "CMakeCache.txt"
    if not (error.log and cache.exists()):
        return {}
    said = error.log.read_text(errors="replace").partition("CMake Error")[2]
    on = re.findall(r"(?im)^(\w+):BOOL=(?:ON|TRUE|YES|1)$", cache.read_text(errors="replace"))
    on = [name for name in on if not (name.startswith("CMAKE_") or _NEGATED.search(name))]
    lacking = re.findall(r'Could NOT find\s+(\w+)|provided by\s+"(\w+)"', said)
    for package in (first or second for first, second in lacking):
        if named := [name for name in on if package.upper() in name.upper().split("_")]:
            return dict.fromkeys(named, f"it needs {package}, which the toolchain lacks")
    if hinted := [name for name in re.findall(r"-D(\w+)=(?:OFF|0)", said) if name in on]:
        return dict.fromkeys(hinted, "the project does not configure with it")
    extras = [name for name in on if _TESTS.search(name) or _EXTRAS.search(name)]
    return dict.fromkeys(extras, "it does not ship, and configuring failed with it")


def programs(model: Model) -> list[str]:
    """What the project itself seems to release: the best class of target that it has."""
    own = {
        name: target
        for name, target in sorted(model.targets.items())
        if target.artifact
        and not (_TESTS.search(f"{target.folder} {name}") or _FOREIGN.search(target.folder))
    }
    runnable = [name for name, target in own.items() if target.kind == "EXECUTABLE"]
    main = [name for name in runnable if not _EXTRAS.search(f"{own[name].folder} {name}")]
    libraries = [name for name, target in own.items() if target.kind in LIBRARIES]
    archives = [name for name, target in own.items() if target.kind == "STATIC_LIBRARY"]
    installed = [name for name in runnable if own[name].installed]
    return installed or main or (libraries or archives) + runnable


def modules(model: Model, ship: Sequence[str]) -> list[str]:
    """Plug-ins that nothing links to, but that are built on a shipped library."""
    closure = set(model.closure(tuple(ship)))
    return [
        name
        for name, target in sorted(model.targets.items())
        if target.kind == "MODULE_LIBRARY"
        and name not in closure
        and not _TESTS.search(f"{target.folder} {name}")
        and (closure & set(target.needs) or not target.needs)
    ]


class GoProgram(msgspec.Struct, frozen=True):
    folder: str
    package: str


def go_programs(names: Sequence[str], root: Path) -> dict[str, GoProgram]:
    """Every main package, by the name that `go build` would give its program."""
    homes = [PurePosixPath(name).parent for name in names if name.split("/")[-1] == "go.mod"]
    found: dict[str, GoProgram] = {}
    for name in sorted(names, key=lambda name: name.count("/")):
        folder = PurePosixPath(name).parent
        if not name.endswith(".go") or name.endswith("_test.go") or not (root / name).is_file():
            continue
        inside = [home for home in homes if folder.is_relative_to(home)]
        text = (root / name).read_text(encoding="utf-8-sig", errors="replace")
        ignored = re.search(r"(?m)^//go:build (ignore|tools|windows|darwin)\b", text)
        if inside and not ignored and re.search(r"(?m)^package main\b", text):
            home = max(inside, key=lambda home: len(home.parts))
            package = folder.relative_to(home)
            program = package.name or _module_name(root / home / "go.mod")
            found.setdefault(program, GoProgram(str(home), f"./{package}" if package.name else "."))
    return found


def _module_name(go_mod: Path) -> str:
    module = re.search(r'(?m)^module\s+"?([^\s"]+)', go_mod.read_text(encoding="utf-8-sig"))
    return re.sub(r"/v\d+$", "", module[1]).split("/")[-1] if module else go_mod.parent.name


def main_go_programs(found: Mapping[str, GoProgram]) -> list[str]:
    """The module's own program, or else those under cmd/, or else any that is no example."""
    own = {
        name: program.package
        for name, program in found.items()
        if not any(
            kind.search(f"{program.folder}/{program.package}")
            for kind in (_TESTS, _EXTRAS, _FOREIGN)
        )
    }
    top = [name for name, package in own.items() if package == "."]
    return top or [name for name, package in own.items() if package.startswith("./cmd/")] or [*own]
