"""Deciding what a checkout's first recipe says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from tsipkg.adoption import survey
from tsipkg.build.file_api import Model
from tsipkg.errors import UsageError, nearest
from tsipkg.recipe.configuration import select
from tsipkg.recipe.nodes import Node
from tsipkg.recipe.project import RECIPE_FILE, Project, project_from
from tsipkg.recipe.schema.build import Name
from tsipkg.source.recognise import recognise
from tsipkg.source.tree import list_files, tracking
from tsipkg.toolchain.sdk import is_requested

BACKEND = "GGML_TSAVORITE"


@dataclass
class Draft:
    name: str
    layout: str
    source: dict[str, Any]
    options: dict[str, str]
    has_backend: bool = False
    uses_sdk: bool = False
    kernels: str | None = None
    """The kernels' folder, if it is not where the base recipe expects it."""
    reasons: dict[str, str] = field(default_factory=dict)
    cmake_folder: str | None = None
    ship: list[str] = field(default_factory=list)
    ship_on: dict[str, list[str]] = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    go: dict[str, survey.GoProgram] = field(default_factory=dict)
    as_native: bool = False
    programs: list[str] = field(default_factory=list)
    """The file names of the programs that ship, which may differ from their targets' names."""


def _options(defines: Sequence[str]) -> dict[str, str]:
    options = {}
    for define in defines:
        if not (given := re.fullmatch(r"(?:-D)?(\w[\w.+-]*)(?::[A-Z]+)?=(.*)", define)):
            raise UsageError(f"--define cannot be '{define}'", "Write it as NAME=VALUE.")
        options[given[1]] = given[2].replace("${", "$${")
    return options


def _as_name(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text).strip("-.+")[:100].lower() or "release"


def _trial_project(root: Path, extends: str, options: dict[str, str]) -> Project:
    file = root / RECIPE_FILE
    given = {"extends": extends, "name": "init"}
    top = {key: Node(value, file, 1) for key, value in given.items()}
    top["options"] = Node({key: Node(value, file, 1) for key, value in options.items()}, file, 1)
    return project_from(Node(top, file, 1), root)


def draft(
    root: Path, name: str | None, ship: Sequence[str], defines: Sequence[str], layout: str
) -> Draft:
    if layout.lower() not in ("flat", "service"):
        raise UsageError(f"--layout cannot be '{layout}'", nearest(layout, ("flat", "service")))
    try:
        msgspec.convert(name or "any", Name)
    except msgspec.ValidationError:
        raise UsageError(f"--name cannot be '{name}'", f"Try '{_as_name(name or '')}'.") from None
    names = list_files(root, tracking(root))
    found = Draft(name or "", layout.lower(), recognise(root), _options(defines))
    go, folder = survey.go_programs(names, root), survey.cmake_folder(names, root)
    if folder is None and not go:
        raise UsageError(
            f"{root} has no CMakeLists.txt and no Go program",
            "Run init at the top of the checkout. For another build system, write a recipe with "
            "a `command` step.",
        )
    wanted = [word.strip() for each in ship for word in each.split(",") if word.strip()]
    targets: list[str] = []
    if folder is not None:
        scripts = survey.cmake_text(names, root)
        _find_backend(found, root, scripts)
        for option in survey.downloading_tests(scripts, wanted):
            if option not in found.options:
                found.options[option] = "OFF"
                found.reasons[option] = "it does not ship, and may need the network"
        targets = _read_cmake(found, root, folder, wanted, has_go=bool(go))
    for program in wanted:
        if program not in targets and program not in go:
            raise UsageError(f"there is no program '{program}'", nearest(program, [*targets, *go]))
    chosen = [p for p in wanted if p not in targets] if wanted else survey.main_go_programs(go)
    found = replace(found, go={program: go[program] for program in chosen})
    if not (found.cmake_folder or found.go):
        candidates = ", ".join([*targets, *go][:12])
        raise UsageError(
            "nothing here looks like a release: there are only tests and examples, if anything",
            f"Name what to ship with --ship, from: {candidates}."
            if candidates
            else "Turn on what builds a program with --define NAME=VALUE.",
        )
    found.name = found.name or _as_name(next(iter(found.go)) if len(found.go) == 1 else root.name)
    found.programs[:0] = found.go
    return found


def _find_backend(found: Draft, root: Path, scripts: str) -> None:
    found.has_backend = BACKEND in scripts
    conventions = _trial_project(root, "tsavorite", {})
    found.uses_sdk = (
        found.has_backend
        and found.options.get(BACKEND, "ON").upper() != "OFF"
        and any(map(is_requested, select(conventions, version="0")))
    )
    sdk = conventions.recipe.sdk
    if found.uses_sdk and sdk and sdk.generator:
        kernels, work = sdk.generator.folder, found.source.get("folder")
        found.kernels = f"{work}/{kernels}" if work else None
        modules = root / ".gitmodules"
        if work or (modules.exists() and kernels.encode() in modules.read_bytes()):
            found.source["submodules"] = [kernels]


def _read_cmake(
    found: Draft, root: Path, folder: str, wanted: list[str], has_go: bool
) -> list[str]:
    """Fill in the CMake step. Returns every target that could ship."""
    if found.has_backend and not found.uses_sdk:
        if found.options.setdefault(BACKEND, "OFF") == "OFF":
            found.reasons[BACKEND] = "the backend needs the SDK"
        # Some forks read this even with the backend off.
        found.options.setdefault(f"{BACKEND}_TARGET", "${target}")
    project = _trial_project(root, "tsavorite" if found.uses_sdk else "linux", found.options)
    surveys = survey.configure(project, folder)
    ship, targets = {}, set[str]()
    for read in surveys:
        found.options |= dict.fromkeys(read.options, "OFF")
        found.reasons |= read.options
        found.as_native |= read.as_native
        ship[read.target] = _to_ship(read.model, wanted, has_go)
        targets |= {name for name, target in read.model.targets.items() if target.artifact}
    model, lists = surveys[0].model, list(ship.values())
    found.ship = [name for name in lists[0] if all(name in each for each in lists)]
    for target, names in ship.items():
        if own := [name for name in names if name not in found.ship]:
            found.ship_on[target] = own
    shipped = (model.targets[name] for name in lists[0])
    found.programs = [Path(t.artifact or "").name for t in shipped if t.kind == "EXECUTABLE"]
    found.others = [name for name in survey.programs(model) if name not in lists[0]]
    found.cmake_folder = folder if any(lists) else None
    if not (found.name or has_go) and "CMAKE_PROJECT_NAME" in model.variables:
        found.name = _as_name(model.variables["CMAKE_PROJECT_NAME"].value)
    return sorted(targets)


def _to_ship(model: Model, wanted: list[str], has_go: bool) -> list[str]:
    usual = survey.programs(model)
    ship = [name for name in wanted if name in model.targets] if wanted else usual
    if has_go and not ship:  # a Go program needs the libraries, though nothing tells CMake so
        ship = [name for name in usual if model.targets[name].kind != "EXECUTABLE"]
    return ship + survey.modules(model, ship) if ship else []
