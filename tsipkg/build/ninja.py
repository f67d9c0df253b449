"""A CMake step: keeping its build folder true to the sources, and running Ninja in it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from tsipkg import files, process
from tsipkg.build import cmake, file_api, schedule
from tsipkg.build.diagnosis import first_error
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
    if state is None or state.revision != revision:
        work.advance(0, 0, "configuring")
        record.unlink(missing_ok=True)
        model = cmake.configure(setup, name, step)
        outside = {path: digests.of(path) for path in model.inputs if path != f"{build}.cmake"}
        state = _Folder(wanted, revision, model, {}, (state.outside if state else {}) | outside)
    state.tree = dict(tree)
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
    try:
        with setup.jobs.all() as jobs:
            process.run_logged(
                [ninja, "-j", str(jobs), *order, *step.ship],
                setup.log(name),
                what=f"building {setup.configuration.label}",
                cwd=build,
                env=setup.environment | {"NINJA_STATUS": "[%f/%t] "} | _runtime_path(setup),
                on_line=show,
                excerpt=first_error,
            )
    except TsipkgError:
        _note_inputs(setup, ninja, build, step, state, record)
        raise
    _note_inputs(setup, ninja, build, step, state, record)
    found, shipped = _artifacts(state.model, step, build)
    return Made(found, shipped, state.outside, {"cmake": state.model.cmake_version})


def _runtime_path(setup: Setup) -> dict[str, str]:
    """A generator that the build compiles and then runs needs its own compiler's libstdc++."""
    if setup.is_cross or setup.toolchain.origin == "system":
        return {}
    folders = [*map(str, setup.toolchain.runtime_folders), setup.environment.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}


def _catch_up(setup: Setup, build: Path, state: _Folder, tree: Mapping[str, str]) -> bool:
    """Make Ninja see each changed source, even one with an old mtime. False: start afresh."""
    if not (build / "build.ninja").exists() or any(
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
    setup: Setup, ninja: Path, build: Path, step: CMakeStep, state: _Folder, record: Path
) -> None:
    """Record what the build read beyond the source tree: ignored files, an SDK's headers."""
    headers = process.capture([ninja, "-t", "deps"], cwd=build).stdout.splitlines()
    declared = [str(ninja), "-t", "inputs", "--no-shell-escape", *step.ship]
    names = {line[4:] for line in set(headers) if line.startswith(b"    ")}
    names.update(process.capture(declared, cwd=build, check=False).stdout.splitlines())
    pinned = [build, *([setup.toolchain.prefix] if setup.toolchain.packages else [])]
    skipped, source = tuple(f"{folder}/" for folder in pinned), f"{setup.source}/"
    for name in names:
        path = os.path.normpath(os.path.join(build, os.fsdecode(name)))  # noqa: PTH118
        if not path.startswith(skipped) and path.removeprefix(source) not in state.tree:
            state.outside[path] = setup.digests.of(path)
    files.save_state(record, state)


def _artifacts(
    model: file_api.Model, step: CMakeStep, build: Path
) -> tuple[dict[str, Path], tuple[str, ...]]:
    found: dict[str, Path] = {}
    shipped = []
    for name in model.closure(step.ship):
        target = model.targets[name]
        if not target.artifact or not (name in step.ship or target.kind in file_api.LIBRARIES):
            continue
        real = (build / target.artifact).resolve()
        links = [p for p in real.parent.iterdir() if p.is_symlink() and p.resolve() == real]
        folder = "bin" if target.kind == "EXECUTABLE" else "lib"
        for path in sorted([real, *links]):
            product = f"{folder}/{path.name}"
            if found.setdefault(product, path) != path:
                raise TsipkgError(f"two targets are both {product}", "Rename or drop one of them.")
            # Nothing links to a module, so only the project's own dependency says it is needed.
            if name in step.ship or target.kind == "MODULE_LIBRARY":
                shipped.append(product)
    return found, tuple(shipped)
