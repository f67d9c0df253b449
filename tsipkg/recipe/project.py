"""Finding and loading a recipe, and the folders that belong to it."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tsipkg import files, process
from tsipkg.digests import Digests
from tsipkg.errors import UsageError, nearest
from tsipkg.recipe.document import convert
from tsipkg.recipe.nodes import Node, merge, read_nodes
from tsipkg.recipe.schema import Recipe
from tsipkg.shipped_data import RECIPES

RECIPE_FILE = "tsipkg.yaml"
MAX_RECIPES = 16


def work_folder(root: Path) -> Path:
    """`.tsipkg/` under `root`, made if need be, and hidden from git."""
    folder = root / ".tsipkg"
    files.write(folder / ".gitignore", "*\n")
    return folder


@dataclass(frozen=True)
class Project:
    """A loaded recipe. `root` is its folder or, for a shipped recipe, the current one."""

    recipe: Recipe
    root: Path
    recipe_files: tuple[Path, ...] = ()

    @property
    def work(self) -> Path:
        return self.root / ".tsipkg"

    @property
    def dist(self) -> Path:
        return self.root / "dist"

    @functools.cached_property
    def digests(self) -> Digests:
        return Digests(self.work / "digests")

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Two runs in one folder take turns."""
        with files.turn(self.work / "lock", str(self.root), after_kill=self._recover):
            work_folder(self.root)
            try:
                yield
            finally:
                self.digests.save()

    def _recover(self) -> None:
        # The killed run's lock is free at once, but its children have this long to stop.
        time.sleep(process.GRACE_SECONDS + 0.5)
        for folder in (self.work, self.dist):
            files.sweep(folder)
        for name in ("blobs", "build"):
            files.sweep(self.work / name, deep=True)


def find_recipe(start: Path) -> Path | None:
    candidates = (folder / RECIPE_FILE for folder in (start, *start.parents))
    return next((path for path in candidates if path.is_file()), None)


def open_project(recipe: str | None = None, start: Path | None = None) -> Project:
    """The recipe that `--recipe` names, or else the nearest one at or above `start`."""
    start = (start or Path.cwd()).resolve()
    path = _locate(recipe, start) if recipe else find_recipe(start)
    if path is None:
        raise UsageError(
            f"there is no {RECIPE_FILE} in {start} or above it",
            "Run `tsipkg init` in your checkout, or name a recipe with --recipe.",
        )
    return project_from(read_nodes(path), start if path.parent == RECIPES else path.parent)


def project_from(node: Node, root: Path) -> Project:
    seen: list[Path] = []
    return Project(convert(_with_bases(node, seen, ()), Recipe), root, tuple(seen))


def _locate(name: str, folder: Path) -> Path:
    if "/" in name or name.startswith(".") or name.lower().endswith((".yaml", ".yml")):
        path = (folder / name).resolve()
        return path / RECIPE_FILE if path.is_dir() else path
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.yaml"))}
    if name not in shipped:
        raise UsageError(
            f"no recipe named '{name}' comes with tsipkg",
            f"{nearest(name, shipped)} For a file, give its path: ./{name}.yaml",
        )
    return shipped[name]


def _with_bases(node: Node, seen: list[Path], chain: tuple[Path, ...]) -> Node:
    path = node.file
    seen.append(path)
    extends = node.value.get("extends") if isinstance(node.value, dict) else None
    if extends is None or extends.value is None:
        return node
    merged = Node({}, path, 1)
    for item in extends.value if isinstance(extends.value, list) else [extends]:
        try:
            base = _locate(convert(item, str), path.parent)
        except UsageError as error:
            raise item.error(error.cause, error.remedy) from error
        if base in (*chain, path):
            circle = " -> ".join(each.name for each in (*chain, path, base))
            raise item.error(f"recipes extend each other in a circle: {circle}", "Remove one link.")
        if not base.is_file():
            raise item.error(f"{base} does not exist", "Give a path from this file's folder.")
        if len(seen) >= MAX_RECIPES:
            raise item.error(f"more than the limit of {MAX_RECIPES} recipes", "Join some of them.")
        if base not in seen:
            merged = merge(merged, _with_bases(read_nodes(base), seen, (*chain, path)))
    return merge(merged, node)
