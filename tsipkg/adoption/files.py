"""Writing a checkout's first recipe, task file and workflow. Nothing is overwritten."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from tsipkg import files
from tsipkg.adoption.draft import draft
from tsipkg.errors import UsageError
from tsipkg.recipe.project import RECIPE_FILE, open_project, work_folder
from tsipkg.recipe.reference import json_schema
from tsipkg.shipped_data import render
from tsipkg.source.recognise import recognise

TASKS = '''"""Invoke's tasks for this checkout: `invoke --list` shows them."""

from tsipkg.cli import namespace

__all__ = ["namespace"]
'''
WORKFLOW = ".github/workflows/tsipkg.yml"


def _flow(value: object) -> str:
    return yaml.safe_dump([value], default_flow_style=True, width=sys.maxsize).strip()[1:-1]


def _block(value: object) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True)


def adopt(
    root: Path,
    name: str | None,
    ship: Sequence[str],
    defines: Sequence[str],
    layout: str,
    workflow: bool,
) -> Iterator[str]:
    """Yields a line for each file."""

    def write(path: str, text: str, hint: str = "") -> str:
        if (root / path).exists() or (root / path).is_symlink():
            return f"kept your {path}{hint}"
        files.write(root / path, text)
        return f"wrote {path}"

    found = None
    if (root / RECIPE_FILE).exists():
        if name or ship or defines or not workflow:
            raise UsageError(f"{root / RECIPE_FILE} exists already", "Edit it, or move it away.")
    else:
        with files.turn(work_folder(root) / "lock", str(root)):
            found = draft(root, name, ship, defines, layout)
            files.remove(root / ".tsipkg/build/init")
        files.write(work_folder(root) / "recipe.schema.json", json_schema())
        text = render("tsipkg.yaml.j2", draft=found, flow=_flow, block=_block)
        yield write(RECIPE_FILE, text) + f", which ships {', '.join([*found.ship, *found.go])}"
    yield write("tasks.py", TASKS, "; the `tsipkg` command works without it")
    if workflow:
        recipe = open_project(start=root).recipe
        is_fork = found.source if found else recognise(root)
        patched = bool(recipe.source.patch or recipe.source.upstream or is_fork)
        targets = _flow(list(recipe.targets))
        yield write(WORKFLOW, render("workflow.yml.j2", targets=targets, patched=patched))
    if found and not found.programs:
        yield (
            "Only libraries ship, and `release` needs a program to run: add one to `ship`. "
            "Headers go in `bundle.files`."
        )
        yield "Next: tsipkg package"
    else:
        yield "Next: tsipkg release"
