"""A CMake step: keeping its build folder true to the sources, and running Ninja in it."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec

from tsipkg import files, process
from tsipkg.build import cmake, custom_commands, file_api, hidden_inputs, schedule
from tsipkg.build.diagnosis import from_root
from tsipkg.build.products import Made
from tsipkg.build.setup import Setup
from tsipkg.digests import key
from tsipkg.errors import TsipkgError
from tsipkg.progress import Activity
from tsipkg.recipe.schema.build import CMakeStep

_STATUS = re.compile(r"\[(\d+)/(\d+)\] (.*)")


class _Folder(msgspec.Struct):
    """What a build folder was made from."""

    key: str
    revision: str
    model: file_api.Model
    tree: dict[str, str]
    outside: dict[str, str]
    """Files whose change Ninja cannot be trusted with, so that it means a fresh start."""
    rivals: str
    is_new: bool = True
    """No build in it has finished."""
    rules: str = ""
    """A hash of Ninja's own files, by which damage to them shows."""


def build_cmake(
    setup: Setup,
    name: str,
    step: CMakeStep,
    tree: Mapping[str, str],
    basis: str,
    revision: str,
    work: Activity,
) -> Made:
    """`basis` stands for everything but the sources that a configure depends on."""
    build, digests = setup.step_folder(name), setup.digests
    record = Path(f"{build}.json")
    toolchain = setup.toolchain
    wanted = key(basis, cmake.configure_command(setup, name, step), toolchain, sorted(tree))
    state = files.load_state(record, _Folder)
    # CMake's cache outlives a changed default, and Ninja misses a header that shadows another.
    # Starting afresh is exact, and ccache makes it cheap.
    if not (state and state.key == wanted and _catch_up(setup, build, state, tree)):
        record.unlink(missing_ok=True)
        files.remove(build)
        state = None
    if state is None or (state.revision != revision and state.model.runs_programs):
        work.advance(0, 0, "configuring")
        record.unlink(missing_ok=True)
        # A project may keep what git told it in a cache variable.
        (build / "CMakeCache.txt").unlink(missing_ok=True)
        model = cmake.configure(setup, name, step, tree)
        outside = {path: digests.of(path) for path in model.inputs if path != f"{build}.cmake"}
        if state:
            state.revision, state.model, state.outside = revision, model, state.outside | outside
        else:
            rivals = key(hidden_inputs.rival_headers(setup, build, tree))
            state = _Folder(wanted, revision, model, {}, outside, rivals)
    state.tree, state.rules = dict(tree), _rules(setup, build)
    files.save_state(record, state)
    cmake.check(state.model, step)

    def show(line: str) -> None:
        if status := _STATUS.match(line):
            work.advance(int(status[1]), int(status[2]), status[3])

    ninja, order = setup.tool("ninja"), []
    if not (build / ".ninja_deps").exists():
        built = set(state.model.closure(step.ship))
        order = schedule.write_order(
            build, schedule.heaviest_objects(build, built, setup.source, tree)
        )
    environment = setup.environment | {"NINJA_STATUS": "[%f/%t] "}
    environment["CCACHE_COMPILERCHECK"] += f" {state.rivals}"
    strays = _strays(state.model, step, build)
    try:
        with setup.jobs.all() as jobs:
            for path in (p for stray in strays if stray.exists() for p in _with_links(stray)):
                path.unlink()
            process.run_logged(
                [ninja, "-j", str(jobs), *order, *step.ship],
                setup.log(name),
                what=f"building {setup.configuration.label}",
                cwd=build,
                env=environment,
                on_line=show,
                excerpt=from_root(build, setup.root),
            )
            _bring_home(strays)
    except TsipkgError as error:
        error.remedy = error.remedy or cmake.as_native_hint(setup, step, error)
        _note_inputs(setup, ninja, build, step, state, record)
        raise
    _note_inputs(setup, ninja, build, step, state, record, finished=True)
    found, shipped = _artifacts(state.model, step, build, strays)
    return Made(found, shipped, state.outside, {"cmake": state.model.cmake_version})


def _strays(model: file_api.Model, step: CMakeStep, build: Path) -> dict[Path, Path]:
    """What the project links outside its build folder, each with a place inside.

    All targets and modes share such a path, and Ninja would take another's file for its own.
    """
    artifacts = {name: model.targets[name].artifact for name in model.closure(step.ship)}
    return {
        Path(artifact): build / ".strays" / name / Path(artifact).name
        for name, artifact in artifacts.items()
        if artifact and artifact.startswith("/")
    }


def _with_links(artifact: Path) -> list[Path]:
    """A linked file and the rest of its SONAME chain."""
    real = artifact.resolve()
    links = [p for p in real.parent.iterdir() if p.is_symlink() and p.resolve() == real]
    return sorted([real, *links])


def _bring_home(strays: Mapping[Path, Path]) -> None:
    for stray, home in strays.items():
        files.remove(home.parent)
        home.parent.mkdir(parents=True)
        for path in _with_links(stray):
            shutil.move(path, home.parent)


def _rules(setup: Setup, build: Path) -> str:
    return key(setup.digests.under(build, ("build.ninja", "CMakeFiles/rules.ninja")))


def _catch_up(setup: Setup, build: Path, state: _Folder, tree: Mapping[str, str]) -> bool:
    """Make Ninja see each changed source, even one with an old mtime. False: start afresh."""
    if state.rules != _rules(setup, build) or any(
        setup.digests.of(path) != digest for path, digest in state.outside.items()
    ):
        return False
    log = build / ".ninja_log"
    built = log.stat().st_mtime_ns if log.exists() else 0
    try:
        for name, digest in tree.items():
            if digest != state.tree[name] and (setup.source / name).stat().st_mtime_ns <= built:
                os.utime(setup.source / name)
    except OSError:
        return False
    return True


def _note_inputs(
    setup: Setup,
    ninja: Path,
    build: Path,
    step: CMakeStep,
    state: _Folder,
    record: Path,
    finished: bool = False,
) -> None:
    """Record what the build read beyond the source tree: ignored files, an SDK's headers."""
    headers = process.capture([ninja, "-t", "deps"], cwd=build).stdout.splitlines()
    declared = [str(ninja), "-t", "inputs", "--no-shell-escape", *step.ship]
    names = {line[4:] for line in set(headers) if line.startswith(b"    ")}
    names.update(process.capture(declared, cwd=build, check=False).stdout.splitlines())
    pinned = [build, *([setup.toolchain.prefix] if setup.toolchain.packages else [])]
    skipped, source = tuple(f"{folder}/" for folder in pinned), f"{setup.source}/"
    read = {os.path.normpath(os.path.join(build, os.fsdecode(n))) for n in names}  # noqa: PTH118
    for path in read - set(map(str, _strays(state.model, step, build))):
        if not path.startswith(skipped) and path.removeprefix(source) not in state.tree:
            state.outside[path] = setup.digests.of(path)
    if state.is_new:
        # A script or a linker's map that a command uses, though the project does not declare it.
        for name in custom_commands.named_files(build, state.tree):
            if source + name not in read:
                state.outside[source + name] = state.tree[name]
        state.is_new = not finished
    files.save_state(record, state)


def _artifacts(
    model: file_api.Model, step: CMakeStep, build: Path, strays: Mapping[Path, Path]
) -> tuple[dict[str, Path], tuple[str, ...]]:
    found: dict[str, Path] = {}
    shipped = []
    for name in model.closure(step.ship):
        target = model.targets[name]
        if not target.artifact or not (name in step.ship or target.kind in file_api.LIBRARIES):
            continue
        artifact = build / target.artifact
        folder = "bin" if target.kind == "EXECUTABLE" else "lib"
        for path in _with_links(strays.get(artifact, artifact)):
            product = f"{folder}/{path.name}"
            if found.setdefault(product, path) != path:
                raise TsipkgError(f"two targets are both {product}", "Rename or drop one of them.")
            # Nothing links to a module, so only the project's own dependency says it is needed.
            if name in step.ship or target.kind == "MODULE_LIBRARY":
                shipped.append(product)
    return found, tuple(shipped)
