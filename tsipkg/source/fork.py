"""A fork: where its base, patches and work folder are, from a recipe or from its own files."""

import fnmatch
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from tsipkg import files
from tsipkg.errors import UsageError
from tsipkg.recipe.project import Project, find_recipe, open_project, work_folder
from tsipkg.recipe.schema.source import Source
from tsipkg.source.git import is_own, top_folder, users_git
from tsipkg.source.patch import read_saved
from tsipkg.source.pin import Pin

BASE_FILE = "UPSTREAM_BASE_COMMIT"
PATCH_FILE = "consolidated-patch.patch"
SYNC_FILE = ".tsipkg/sync.json"


@dataclass(frozen=True)
class Fork:
    """It is vendored if `source.upstream` is set, and in-tree otherwise."""

    root: Path
    source: Source
    recipe_files: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        upstream = self.source.upstream
        for place in (self.folder, *(copy.to for copy in self.source.copy)) if upstream else ():
            if self.root.is_relative_to(place) or (upstream and upstream.path == place):
                raise UsageError(
                    f"'source' would write over {place}, which holds the recipe or upstream",
                    "Give 'folder' and each copy's 'to' a folder of its own.",
                )

    @property
    def work(self) -> Path:
        return self.root / ".tsipkg"

    @property
    def folder(self) -> Path:
        """The patched tree."""
        return (self.source.folder or self.work / "source") if self.source.upstream else self.root

    @property
    def pin(self) -> Pin | None:
        """None if the recipe itself pins upstream."""
        if upstream := self.source.upstream:
            return Pin(upstream.pin_file, upstream.pin_variable) if upstream.pin_file else None
        return Pin(self.source.base_file or self.root / BASE_FILE)

    @property
    def pin_file(self) -> Path:
        """The file that states the pin: one of its own, or the recipe that has it."""
        if self.pin:
            return self.pin.file
        stating = (path for path in self.recipe_files if self.recipe_pin().search(read_saved(path)))
        if found := next(stating, None):
            return found
        raise UsageError("sync cannot find the pin in the recipe", "Write it as 'commit: ID'.")

    @property
    def revision(self) -> str | None:
        """The pinned commit, as written; None for a folder or an archive."""
        if self.pin:
            return self.pin.read()
        return self.source.upstream.commit if self.source.upstream else None

    @property
    def patch_file(self) -> Path | None:
        return self.source.patch or (None if self.source.upstream else self.root / PATCH_FILE)

    @property
    def series_files(self) -> list[Path]:
        folder = self.source.series
        if folder and not folder.is_dir():
            raise UsageError(f"the series' folder {folder} does not exist", "Make it, if new.")
        numbered = [
            (int(number[0]), path)
            for path in (folder.iterdir() if folder else ())
            if (number := re.match(r"[0-9]+", path.name)) and path.suffix.lower() == ".patch"
        ]
        return [path for _, path in sorted(numbered) if path != self.source.patch]

    @property
    def patch_files(self) -> list[Path]:
        """Those that exist, in the order in which they apply."""
        patch = self.patch_file
        return [*self.series_files, *([patch] if patch and patch.exists() else [])]

    @property
    def unused_patches(self) -> list[str]:
        """Files in the series' folder that look like patches, and that nothing applies."""
        folder, used = self.source.series, set(self.patch_files)
        beside = (path for path in (folder.iterdir() if folder else ()) if path not in used)
        return [path.name for path in beside if path.suffix.lower() in (".patch", ".diff")]

    @property
    def own_files(self) -> list[str]:
        """An in-tree fork's base file and patch, which no patch holds."""
        if self.source.upstream or not self.pin or not self.patch_file:
            return []
        paths = (self.pin.file, self.patch_file)
        return [str(p.relative_to(self.root)) for p in paths if p.is_relative_to(self.root)]

    @property
    def exclusions(self) -> list[str]:
        commented = self.pin.exclusions() if self.pin and not self.source.upstream else ()
        return list(dict.fromkeys([*self.own_files, *self.source.exclude, *commented]))

    def has_uncommitted(self, *paths: Path) -> bool:
        """Whether `paths` hold any such file, but for tsipkg's own and the work folder's."""
        top = top_folder(self.root)
        assert top
        changed = users_git(top).status(*(path for path in paths if path.is_relative_to(top)))
        return any(
            not is_own(os.path.relpath(top / name, self.root), untracked=code == "??")
            for code, name in changed
            if not (self.source.upstream and (top / name).is_relative_to(self.folder))
        )

    def moved(self, old: Path, new: Path) -> "Fork":
        """The same fork in another checkout: every path under `old` is now under `new`."""

        def move(value: Any) -> Any:
            if isinstance(value, Path) and value.is_relative_to(old):
                return new / value.relative_to(old)
            if isinstance(value, msgspec.Struct):
                return type(value)(**{k: move(v) for k, v in msgspec.structs.asdict(value).items()})
            return tuple(map(move, value)) if isinstance(value, tuple) else value

        # A local upstream need not be tracked, so it is read where it is.
        source = move(self.source)
        if source.upstream and self.source.upstream:
            upstream = msgspec.structs.replace(source.upstream, path=self.source.upstream.path)
            source = msgspec.structs.replace(source, upstream=upstream)
        return Fork(move(self.root), source, move(self.recipe_files))

    def stating(self, **fields: object) -> "Fork":
        return replace(self, source=msgspec.structs.replace(self.source, **fields))

    def recipe_pin(self) -> re.Pattern[bytes]:
        """Finds the recipe's `commit:`. Its group is the text before the value."""
        value = re.escape((self.revision or "").encode())
        return re.compile(rb"(\bcommit[\"']?\s*:\s*[\"']?)%s(?![\w./+-])" % value)

    def pinned_at(self, commit: str) -> "Fork":
        """The fork once its recipe's `commit:`, if it has one, has been rewritten."""
        upstream = self.source.upstream
        if not upstream or not upstream.commit:
            return self
        return self.stating(upstream=msgspec.structs.replace(upstream, commit=commit))

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The lock of `Project.turn`, for a fork that may have no recipe."""
        with files.turn(work_folder(self.root) / "lock", str(self.root)):
            yield


def excludes(pattern: str, name: str) -> bool:
    """Whether `pattern` is the file `name`, a folder above it, or a glob for either."""
    pattern = pattern.removeprefix("./").strip("/")
    if name == pattern or name.startswith(f"{pattern}/"):
        return True
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}/*")


def fork_of(project: Project) -> Fork:
    return Fork(project.root, project.recipe.source, project.recipe_files)


def open_fork(recipe: str | None = None, start: Path | None = None, new: bool = False) -> Fork:
    """The fork around `start`. With `new`, any repository is one that has no base file yet."""
    start = (start or Path.cwd()).resolve()
    marked = next((each for each in (start, *start.parents) if (each / BASE_FILE).is_file()), None)
    bare = (top_folder(start) if new else None) or marked
    if recipe or find_recipe(start):
        fork = fork_of(open_project(recipe, start))
        in_work_folder = fork.source.upstream and start.is_relative_to(fork.folder)
        if recipe or not bare or fork.root.is_relative_to(bare) or in_work_folder:
            return fork
    if not bare:
        raise UsageError(
            f"there is no {BASE_FILE} and no tsipkg.yaml in {start} or above it",
            "A sync is under way here. Check out the branch on which it began."
            if (start / SYNC_FILE).exists()
            else "Start a fork with `tsipkg regenerate-patch --base REV`, or run `tsipkg init`.",
        )
    return Fork(bare, Source())
