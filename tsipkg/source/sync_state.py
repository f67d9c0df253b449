"""The record of a sync under way, and the work trees that syncs leave."""

import os
from pathlib import Path
from typing import Self

import msgspec

from tsipkg import files
from tsipkg.errors import TsipkgError
from tsipkg.source import vendored
from tsipkg.source.fork import SYNC_FILE, Fork
from tsipkg.source.git import top_folder, users_git
from tsipkg.source.merge import Merge, Stages

FORMAT = 1


class Shown(msgspec.Struct, frozen=True):
    """A `Merge` as JSON can hold it: names need not be UTF-8."""

    tree: str
    conflicts: list[tuple[bytes, Stages]]

    @classmethod
    def of(cls, merge: Merge) -> Self:
        return cls(merge.tree, [(os.fsencode(n), stages) for n, stages in merge.conflicts.items()])

    def merge(self) -> Merge:
        return Merge(self.tree, {os.fsdecode(name): stages for name, stages in self.conflicts})


class SyncState(msgspec.Struct, frozen=True, kw_only=True):
    """Enough to replay the sync from its start, which is how every run goes on with it."""

    format: int = FORMAT
    recipe: str | None
    start: str
    """The fork's commit when the sync began."""
    base: str
    target: str
    branch: str
    worktree: Path
    resolved: dict[int, str] = {}
    """For each patch that was in conflict, the tree that the user made of it."""
    waiting: int | None = None
    """The patch whose conflicts are in the work tree now."""
    shown: Shown | None = None
    committed: bool = False


def state_file(root: Path) -> Path:
    return root / SYNC_FILE


def find_root(start: Path) -> Path | None:
    """The fork with a sync under way at or above `start`, which may lie in its work tree."""
    return next((each for each in (start, *start.parents) if state_file(each).exists()), None)


def load(root: Path) -> SyncState:
    state = files.load_state(state_file(root), SyncState)
    if state is None or state.format > FORMAT:
        raise TsipkgError(
            "the record of this sync is damaged, or from a newer tsipkg",
            "Upgrade tsipkg; or delete it, and the sync's branch and work tree, to start again.",
            file=state_file(root),
        )
    if not state.worktree.resolve().is_relative_to((root / ".tsipkg").resolve()):
        # git's own note of the work tree names the old place too.
        raise TsipkgError(
            f"this sync began in {state.worktree.parents[2]}, which was moved or copied here",
            "Go on with it there, or delete this file to start another here.",
            file=state_file(root),
        )
    return state


def require_settled(fork: Fork) -> None:
    """In the work tree of an unfinished sync, the patches are old and the tree is half new."""
    root = find_root(fork.root.parent)
    if root and not (state := load(root)).committed and fork.root.is_relative_to(state.worktree):
        raise TsipkgError(
            f"{state.worktree} belongs to a sync that is not finished",
            "Resolve its conflicts and run `tsipkg sync --resume`, which writes the patch.",
        )


def save(root: Path, state: SyncState, **changes: object) -> SyncState:
    state = msgspec.structs.replace(state, **changes)
    files.save_state(state_file(root), state)
    return state


def remove_worktree(root: Path, worktree: Path) -> None:
    """Delete it and git's note of it, however little of either there is."""
    git = users_git(root)
    files.remove(worktree)
    git.run("worktree", "remove", "--force", "--force", worktree, check=False)


def clean(fork: Fork) -> list[Path]:
    """Remove the work trees of finished syncs; their branches stay. Returns what is kept."""
    folder, top = fork.work / "sync", top_folder(fork.root)
    if state_file(fork.root).exists():
        return [state_file(fork.root), folder]
    files.remove(fork.work / "sync-upstream")
    for worktree in sorted(folder.glob("*/")):
        if not top or not (worktree / ".git").exists():
            continue
        there = fork.moved(top, worktree)
        vendor = fork.source.upstream and there.folder.exists()
        if vendor and not vendored.is_disposable(there.folder):
            continue
        if not there.has_uncommitted(worktree):
            remove_worktree(fork.root, worktree)
    return [folder] if any(folder.glob("*")) else []
