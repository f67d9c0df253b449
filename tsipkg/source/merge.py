"""Carrying a change from one tree to another by git's merge, and what became of each file."""

import os
from dataclasses import dataclass, field
from typing import Literal

from tsipkg import progress
from tsipkg.errors import TsipkgError
from tsipkg.source.store import Entry, Store

MERGING_GIT = (2, 38)  # the first with `merge-tree --write-tree`
Fate = Literal["clean", "dropped", "moved", "resolved", "remembered", "conflict"]
# For each of git's stages that a conflict has: 1 the old upstream, 2 the fork, 3 the new upstream.
Stages = dict[int, Entry]


@dataclass(frozen=True)
class Outcome:
    """`name` is a file or a patch. `now` is a file's new name, if it has one."""

    name: str
    fate: Fate
    now: str = ""
    commits: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Merge:
    """`tree` has markers in the files of `conflicts`."""

    tree: str
    conflicts: dict[str, Stages]


def merge(store: Store, base: str, fork: str, upstream: str) -> Merge:
    """What `fork` changed in `base`, made to `upstream`. Their histories play no part."""
    import git

    command = git.Git(store.folder)
    root = store.fixed_commit(base, None, b"base\n")
    # Git labels the sides of a conflict with the names that it is given.
    for name, tree in (("fork", fork), ("upstream", upstream)):
        store.run("update-ref", f"refs/heads/{name}", store.fixed_commit(tree, root, name.encode()))
    status, out, said = command.merge_tree(
        *("--write-tree", "-z", "--no-messages", "fork", "upstream"),
        env=dict(store.env),
        with_extended_output=True,
        with_exceptions=False,
        stdout_as_string=False,
        strip_newline_in_stdout=False,
    )
    progress.detail(f"git merge-tree: status {status} {said}")
    if status not in (0, 1) or not out:
        raise TsipkgError(f"git could not merge: {said}", "Check the clone with `git fsck`.")
    tree, *rows = filter(None, os.fsdecode(out).split("\0"))
    conflicts: dict[str, Stages] = {}
    for facts, name in (row.split("\t", 1) for row in rows):
        mode, blob, stage = facts.split()
        conflicts.setdefault(name, {})[int(stage)] = Entry(mode, blob)
    if status and not conflicts:
        raise TsipkgError(
            "upstream split a folder that the fork adds files to, so git cannot place them",
            "Move those files to where they belong in the new upstream, commit, and sync again.",
        )
    return Merge(tree, conflicts)


def outcomes(
    store: Store, base: str, fork: str, upstream: str, result: str, fates: dict[str, Fate]
) -> list[Outcome]:
    """One for each file that the fork changed. `fates` are those of the conflicts."""
    before, after = store.changes(base, fork), store.changes(upstream, result)
    strangers = (after.keys() | fates.keys()) - before.keys()
    renames = _renames(store, base, upstream) if before.keys() - after.keys() else {}
    # A file that the fork added follows its folder, if upstream renamed that.
    arrivals = {(after[n].new, n.rpartition("/")[2]): n for n in strangers if n in after}
    found = []
    for name, change in before.items():
        now = "" if name in after else renames.get(name, "")
        if change.old is None and name not in after:
            now = arrivals.get((change.new, name.rpartition("/")[2]), "")
        strangers.discard(now)
        carried: Fate = ("moved" if now else "clean") if (now or name) in after else "dropped"
        found.append(Outcome(name, fates.get(now) or fates.get(name) or carried, now))
    return found + [Outcome(name, fates.get(name, "moved")) for name in sorted(strangers)]


def _renames(store: Store, old: str, new: str) -> dict[str, str]:
    asked = ("-r", "-z", "-M", "-l20000", "--name-status", "--diff-filter=R")
    fields = store.fields("diff-tree", *asked, old, new)
    return dict(zip(fields[1::3], fields[2::3], strict=True))
