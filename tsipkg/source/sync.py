"""Moving a fork to another upstream commit, on a new branch in a work tree of its own.

Every run replays the sync from its start, with the resolutions that are on record. So there is
no step at which a kill leaves more to do than run it again.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tsipkg import files, progress
from tsipkg.errors import TsipkgError
from tsipkg.source import resolutions, sync_state, vendored
from tsipkg.source.fork import Fork
from tsipkg.source.git import Git, listed, own_repository, require_git, top_folder, users_git
from tsipkg.source.merge import MERGING_GIT
from tsipkg.source.replay import Replay, Step
from tsipkg.source.store import fetch_blobs, open_store
from tsipkg.source.sync_end import finish_in_tree, finish_vendored
from tsipkg.source.sync_start import ends, fetch_both, require_copies_in_step
from tsipkg.source.sync_state import SyncState
from tsipkg.source.vendored import Layer

GO_ON = "Go on with `tsipkg sync --resume`, or undo it with `tsipkg sync --abort`."


@dataclass(frozen=True)
class Progress:
    """How far a sync has come. `fork` is the fork as its work tree has it."""

    state: SyncState
    fork: Fork
    steps: list[Step]


def _repository(fork: Fork) -> Git:
    return own_repository((fork.source.upstream and top_folder(fork.root)) or fork.root, "sync")


def _memory(git: Git) -> Path:
    return git.folder / git.text("rev-parse", "--git-common-dir") / "tsipkg-resolutions"


@contextmanager
def _replay(
    fork: Fork, git: Git, start: str, base: str, target: str, keep: bool
) -> Iterator[Replay]:
    """`git` is the fork's repository. A vendored `fork` must have upstream in its work folder."""
    history = vendored.repository(fork.folder) if fork.source.upstream else git
    with open_store(history, keep) as store:
        if fork.source.upstream:
            layers = vendored.stack(fork, store, base)
        else:
            assert fork.patch_file
            fetch_blobs(git, base, [start, target])
            # Excluded files are still the fork's, so they are carried. Only these two are not.
            own = store.changes(base, start)
            tree = store.overlay(start, {n: own[n].old for n in fork.own_files if n in own})
            layers = [Layer(fork.patch_file, tree, None)]
        yield Replay(store, history, _memory(git), base, target, layers)


def forecast(fork: Fork, to: str) -> list[Step]:
    git = _repository(fork)
    with tempfile.TemporaryDirectory(prefix="tsipkg-") as scratch:
        fork, base, target = ends(fork, git, to, Path(scratch))
        with _replay(fork, git, git.text("rev-parse", "HEAD"), base, target, keep=False) as replay:
            return replay.run({}, forecast=True)


def begin(fork: Fork, to: str, recipe: str | None = None) -> Progress:
    git, fetched = _repository(fork), fork.work / "sync-upstream"
    if sync_state.state_file(fork.root).exists():
        raise TsipkgError(f"a sync is under way on {sync_state.load(fork.root).branch}", GO_ON)
    files.remove(fetched)
    try:
        aside, base, target = ends(fork, git, to, fetched)
        if fork.source.copy:
            require_copies_in_step(aside, git)
    except BaseException:
        files.remove(fetched)
        raise
    names = (f"sync-{target[:8]}" + f"-{count}" * (count > 1) for count in range(1, 10_000))
    branch = next(
        name
        for name in names
        if not git.commit_id(f"refs/heads/{name}") and not (fork.work / "sync" / name).exists()
    )
    state = SyncState(
        recipe=recipe,
        start=git.text("rev-parse", "HEAD"),
        base=base,
        target=target,
        branch=branch,
        worktree=fork.work / "sync" / branch,
    )
    return resume(fork, sync_state.save(fork.root, state))


def resume(fork: Fork, state: SyncState) -> Progress:
    """Go on to the next conflict, or to the commit."""
    require_git("sync", MERGING_GIT)
    git = _repository(fork)
    there = fork.moved(git.folder, state.worktree)
    if state.committed and state.worktree.exists():
        return Progress(state, there.pinned_at(state.target), [])
    if state.committed:
        raise TsipkgError(
            f"the sync is committed on {state.branch}, but its work tree is gone",
            f"Keep the branch by deleting {sync_state.state_file(fork.root)}, or use --abort.",
        )
    if state.waiting is None or not state.worktree.exists():
        state = sync_state.save(fork.root, state, waiting=None)
        _check_out(fork, there, git, state)
    desk = vendored.repository(there.folder) if fork.source.upstream else users_git(there.root)
    with _replay(there, git, state.start, state.base, state.target, keep=True) as replay:
        if state.waiting is not None:
            assert state.shown
            shown = state.shown.merge()
            tree = resolutions.collect(desk, replay.store, shown)
            resolutions.remember(replay.store, shown, tree, replay.memory)
            resolved = state.resolved | {state.waiting: tree}
            state = sync_state.save(fork.root, state, resolved=resolved, waiting=None)
        steps = replay.run(state.resolved)
        if steps and (last := steps[-1]).merge.conflicts:
            if fork.source.upstream:
                desk.run("update-ref", "--no-deref", "HEAD", last.parent)
            resolutions.present(desk, last.merge)
            stored = sync_state.Shown.of(last.merge)
            state = sync_state.save(fork.root, state, waiting=len(steps) - 1, shown=stored)
            return Progress(state, there, steps)
        finish = finish_vendored if fork.source.upstream else finish_in_tree
        tree, parents = finish(there, state, replay, steps)
    message = (
        f"Sync with upstream {state.target[:8]}\n\n"
        f"Carry the fork's change from {state.base}\nto {state.target}.\n"
    )
    commit = git.commit(tree, [state.start, *parents], message)
    git.run("update-ref", "-m", "tsipkg: sync", f"refs/heads/{state.branch}", commit)
    users_git(state.worktree).run("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
    stale = git.text("grep", "-lIF", "--no-color", state.base, commit, check=False).splitlines()
    if stale:
        names = (line.removeprefix(f"{commit}:") for line in stale)
        progress.warn(f"these still name the old upstream commit:{listed(names)}")
    state = sync_state.save(fork.root, state, committed=True)
    return Progress(state, there.pinned_at(state.target), steps)


def _check_out(fork: Fork, there: Fork, git: Git, state: SyncState) -> None:
    """A work tree as the sync's start had it. Whatever a killed run left there is ours."""
    fetched = fork.work / "sync-upstream"
    if fork.source.upstream and not fetched.exists() and (there.folder / ".git").exists():
        there.folder.rename(fetched)
    sync_state.remove_worktree(fork.root, state.worktree)
    _unlock(git, state)
    added = ("--quiet", "--no-checkout", "--no-track", "-B", state.branch)
    git.run("worktree", "add", *added, state.worktree, state.start)
    users_git(state.worktree).run("read-tree", "--reset", "-u", "--no-recurse-submodules", "HEAD")
    if fork.source.upstream:
        if fetched.exists():
            there.folder.parent.mkdir(parents=True, exist_ok=True)
            fetched.rename(there.folder)
        else:
            fetch_both(there, state.target)


def _unlock(git: Git, state: SyncState) -> None:
    # Only a sync writes this branch, and it holds the project's turn: a lock is a dead git's.
    git.path(f"refs/heads/{state.branch}.lock").unlink(missing_ok=True)


def close(fork: Fork) -> None:
    """The sync is over. Its branch and work tree are the user's now."""
    sync_state.state_file(fork.root).unlink()


def abort(fork: Fork, state: SyncState) -> str | None:
    """Remove the branch and its work tree. Returns the branch's last commit, if it had its own."""
    git = _repository(fork)
    tip = git.commit_id(f"refs/heads/{state.branch}")
    sync_state.save(fork.root, state, waiting=None, committed=False)
    sync_state.remove_worktree(fork.root, state.worktree)
    files.remove(fork.work / "sync-upstream")
    _unlock(git, state)
    if tip:
        git.run("branch", "--delete", "--force", state.branch)
    close(fork)
    return tip if tip != state.start else None
