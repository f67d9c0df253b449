"""Conflicts: put in a work tree, read back when resolved, and remembered for the next sync.

git's rerere remembers conflicts of text, hunk by hunk. Others, such as a file that upstream
deleted, are remembered for the very same three versions.
"""

import re
import shutil
from pathlib import Path

from tsipkg import files, progress
from tsipkg.digests import key
from tsipkg.errors import TsipkgError
from tsipkg.source.git import Git, is_file, joined, listed
from tsipkg.source.merge import Merge, Stages
from tsipkg.source.store import GITLINK, Entry, Store

_MARKER = re.compile(rb"(?m)^(?:<{7,} fork|>{7,} upstream)\b")


def _has_markers(store: Store, entry: Entry | None) -> bool:
    return bool(entry and entry.mode.startswith("100") and _MARKER.search(store.content(entry)))


def _set_stages(git: Git, conflicts: dict[str, Stages]) -> None:
    lines = []
    for name, stages in conflicts.items():
        lines.append(f"0 {next(iter(stages.values())).id}\t{name}")
        lines += [f"{entry.mode} {entry.id} {stage}\t{name}" for stage, entry in stages.items()]
    git.run("update-index", "-z", "--index-info", stdin=joined(lines))


def _rerere(store: Store, merge: Merge, memory: Path) -> tuple[Git, dict[str, Entry]]:
    """Show rerere the conflicts of text, in a folder of their own, with a copy of its memory."""
    folder, entries = store.folder / "conflicts", store.entries(merge.tree)
    for leftover in (folder, store.folder / "MERGE_RR", store.folder / "rr-cache"):
        files.remove(leftover)
    if (memory / "text").exists():
        shutil.copytree(memory / "text", store.folder / "rr-cache")
    marked = {n: entries[n] for n in merge.conflicts if _has_markers(store, entries.get(n))}
    store.unpack(marked, folder)
    git = store.at(folder)
    _set_stages(git, {name: merge.conflicts[name] for name in marked})
    git.run("rerere")
    return git, marked


def _note(memory: Path, stages: Stages) -> Path:
    return memory / "files" / key(sorted(stages.items()))


def recall(store: Store, merge: Merge, memory: Path) -> Merge:
    """`merge` with each conflict that was met before resolved as it was then."""
    if not merge.conflicts or not memory.exists():
        return merge
    git, marked = _rerere(store, merge, memory)
    known: dict[str, Entry | None] = {}
    for name, stages in merge.conflicts.items():
        if name in marked:
            if not _MARKER.search(content := (git.folder / name).read_bytes()):
                known[name] = store.blob(content, marked[name].mode)
        elif (note := _note(memory, stages)).exists():
            mode, _, content = note.read_bytes().partition(b"\n")
            known[name] = store.blob(content, mode.decode()) if mode else None
    left = {name: stages for name, stages in merge.conflicts.items() if name not in known}
    return Merge(store.overlay(merge.tree, known), left)


def remember(store: Store, merge: Merge, resolved: str, memory: Path) -> None:
    git, marked = _rerere(store, merge, memory)
    entries = store.entries(resolved)
    for name, stages in merge.conflicts.items():
        entry = entries.get(name)
        if entry and entry.mode == GITLINK:
            continue
        if name not in marked:
            text = entry.mode.encode() + b"\n" + store.content(entry) if entry else b""
            files.write(_note(memory, stages), text)
        elif entry:
            (git.folder / name).write_bytes(store.content(entry))
    git.run("rerere")
    with files.replacing(memory / "text") as aside:
        shutil.copytree(store.folder / "rr-cache", aside)


def present(git: Git, merge: Merge) -> None:
    """Make `git`'s work tree and index what `git merge` would have left."""
    git.run("read-tree", "--reset", "-u", "--no-recurse-submodules", merge.tree)
    # A sparse checkout would hide some of them.
    for name in merge.conflicts:
        git.run("checkout-index", "-f", "--ignore-skip-worktree-bits", "--", name, check=False)
    _set_stages(git, merge.conflicts)


def _is_submodule(stages: Stages) -> bool:
    return any(entry.mode == GITLINK for entry in stages.values())


def _is_checked_out(git: Git, name: str) -> bool:
    return (git.folder / name / ".git").exists()


def _sides(stages: Stages) -> str:
    named = (("the fork", stages.get(2)), ("upstream", stages.get(3)))
    return ", ".join(f"{side} has {entry.id if entry else 'none'}" for side, entry in named)


def collect(git: Git, store: Store, merge: Merge) -> str:
    """The tree that the user has made of `merge`. An edit resolves a file, as `git add` does."""
    unmerged = {row.split("\t", 1)[1] for row in git.fields("ls-files", "-z", "--unmerged")}
    pointers = (n for n in unmerged if _is_submodule(merge.conflicts.get(n, {})))
    if empty := [n for n in pointers if (git.folder / n).is_dir() and not _is_checked_out(git, n)]:
        raise TsipkgError(
            f"these submodules are still in conflict in {git.folder}:"
            + listed(f"{name}: {_sides(merge.conflicts[name])}" for name in empty),
            f"Choose a commit there: `git update-index --cacheinfo {GITLINK},COMMIT,PATH`. "
            "Then run `tsipkg sync --resume`.",
        )
    tree = git.snapshot(name for name in unmerged if is_file(git.folder, name))
    edited, entries = store.changes(merge.tree, tree), store.entries(tree)
    marked = [
        name for name in {*merge.conflicts, *edited} if _has_markers(store, entries.get(name))
    ]
    if left := {*marked, *(unmerged - edited.keys())}:
        raise TsipkgError(
            f"still in conflict in {git.folder}:{listed(left)}",
            "Edit out the markers; `git add` a file to keep it as it is, or `git rm` it. "
            "Then run `tsipkg sync --resume`.",
        )
    if untracked := git.untracked():
        progress.warn(f"untracked in {git.folder}, so not part of the sync:{listed(untracked)}")
    return tree
