"""Mirroring chosen paths of the work folder into the tracked tree, around anyone's edits."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from tsipkg import files, progress
from tsipkg.digests import MISSING, Digests
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.source import vendored
from tsipkg.source.filters import read_filter
from tsipkg.source.fork import Fork
from tsipkg.source.git import listed, top_folder
from tsipkg.source.journal import fingerprint, prune
from tsipkg.source.tree import list_files, tracking

MOVE_EDITS = "Make the same edits in {}, or delete these files to have them copied again."


@dataclass(frozen=True)
class Mirror:
    """One file of the tracked tree. `origin` is None if it should not be there."""

    name: str
    origin: str | None
    wanted: str
    present: str


def survey(fork: Fork, digests: Digests | None = None) -> list[Mirror]:
    patched = list_files(fork.folder, vendored.repository(fork.folder)) if fork.source.copy else []
    tracked = list_files(fork.root, tracking(fork.root)) if fork.source.copy else []
    origins: dict[str, str | None] = {}
    for copy in fork.source.copy:
        sent, deletable = read_filter(copy)
        start, to = _prefix(copy.folder), _prefix(os.path.relpath(copy.to, fork.root))
        inside = [name[len(start) :] for name in patched if name.startswith(start)]
        absent = [name for name in copy.also if name not in patched]
        if absent or not inside or to.startswith("../"):
            raise UsageError(
                f"cannot copy '{(absent or [copy.folder])[0]}' to {copy.to}",
                "Name what the patched upstream has, and a folder within the recipe's.",
            )
        rules = os.path.relpath(copy.filter, fork.root) if copy.filter else None
        for name in tracked:
            if name.startswith(to) and name != rules and deletable(name[len(to) :]):
                origins.setdefault(name, None)
        origins.update({to + name: start + name for name in inside if sent(name)})
        origins.update({to + Path(name).name: name for name in copy.also})
    work = _prefix(os.path.relpath(fork.folder, fork.root))
    return [
        Mirror(
            name,
            origin,
            fingerprint(f"{fork.folder}/{origin}", digests) if origin else MISSING,
            fingerprint(f"{fork.root}/{name}", digests),
        )
        for name, origin in origins.items()
        if not name.startswith(work)
    ]


def _prefix(folder: str) -> str:
    folder = os.path.normpath(folder).strip("/")
    return "" if folder == "." else f"{folder}/"


def differing(fork: Fork) -> list[str]:
    return [mirror.name for mirror in survey(fork) if mirror.wanted != mirror.present]


def refresh(fork: Fork, digests: Digests | None = None, adopt: bool = False) -> list[str]:
    """Copy what has changed, and return the copies that were left as someone edited them.

    With `adopt`, a committed file that tsipkg has never seen in step is taken to be merely old.
    """
    if not fork.source.copy:
        return []
    ledger = fork.work / "copies.json"
    last = files.load_state(ledger, dict[str, str]) or {}
    mirrors = survey(fork, digests)
    stale: list[Mirror] = []
    edited: list[Mirror] = []
    for mirror in mirrors:
        if mirror.present != mirror.wanted:
            untouched = mirror.present in (MISSING, last.get(ascii(mirror.name)))
            (stale if untouched else edited).append(mirror)
    if edited:
        replaced = _merely_old(fork, edited, last, adopt)
        stale += replaced
        edited = list(set(edited) - set(replaced))
    for mirror in sorted(stale, key=lambda mirror: mirror.origin is not None):
        _write(fork, mirror)
    if stale:
        progress.note(f"Brought {len(stale)} copied files in step with {fork.folder}")
    kept = {mirror.name for mirror in edited}
    in_step = {ascii(mirror.name): mirror.wanted for mirror in mirrors if mirror.name not in kept}
    files.save_state(ledger, last | in_step)
    return sorted(kept)


def _merely_old(
    fork: Fork, edited: list[Mirror], last: dict[str, str], adopt: bool
) -> list[Mirror]:
    """Those of `edited` that may be replaced. Fails if keeping one would hide a newer source."""
    git, top = tracking(fork.root), top_folder(fork.root)
    unsaved = {top / name for name in git.uncommitted(".")} if git and top else set()
    unseen = [mirror for mirror in edited if ascii(mirror.name) not in last]
    committed = [mirror for mirror in unseen if git and fork.root / mirror.name not in unsaved]
    clashes = [m for m in edited if last.get(ascii(m.name), m.wanted) != m.wanted]
    sources = {*fork.patch_files, *fork.recipe_files, *([fork.pin.file] if fork.pin else [])}
    sources.update(copy.filter for copy in fork.source.copy if copy.filter)
    moving = committed and (sources & unsaved or vendored.edits(fork.folder))
    if moving and not adopt:
        raise TsipkgError(
            f"these copies differ from {fork.folder}:{listed(m.name for m in committed)}",
            "`tsipkg apply-patch` replaces them; git keeps what they hold now.",
        )
    if clashes:
        raise TsipkgError(
            f"diverged: these copies were edited, and so was their source:"
            f"{listed(mirror.name for mirror in clashes)}",
            MOVE_EDITS.format(fork.folder),
        )
    if not (git and top and committed and adopt):
        return []
    # A copy that was committed after all its sources were is someone's edit.
    inside = [p for p in (*sources, fork.source.series) if p and p.is_relative_to(top)]
    since = "" if moving or not inside else git.text("rev-list", "-1", "HEAD", "--", *inside)
    later = git.fields("diff-tree", "-r", "-z", "--name-only", since, "HEAD") if since else []
    newer = {top / name for name in later}
    return [mirror for mirror in committed if fork.root / mirror.name not in newer]


def _write(fork: Fork, mirror: Mirror) -> None:
    path = fork.root / mirror.name
    if mirror.origin is None:
        path.unlink(missing_ok=True)
        prune(fork.root, mirror.name)
        return
    # Made under .tsipkg/, so that a kill leaves nothing in the tracked tree.
    aside = fork.work / "copy.part"
    aside.unlink(missing_ok=True)
    shutil.copy(fork.folder / mirror.origin, aside, follow_symlinks=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    aside.replace(path)
