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
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.project import work_folder
from tsipkg.source import copies, resolutions, sync_state, upstream, vendored
from tsipkg.source.fork import Fork
from tsipkg.source.git import Git, listed, own_repository, top_folder, users_git
from tsipkg.source.in_tree import find_commit
from tsipkg.source.patch import proven_diff, read_saved
from tsipkg.source.regenerate import draft, fork_base, loose_work, without_exclusions
from tsipkg.source.replay import Replay, Step
from tsipkg.source.store import fetch_blobs, open_store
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


def _check_in_tree(fork: Fork, git: Git, base: str) -> None:
    assert fork.pin
    saved = len(fork.own_files) == 2 and git.text("ls-tree", "HEAD", "--", fork.pin.file)
    if not saved or git.having(GIT_OPTIONAL_LOCKS="0").uncommitted(fork.pin.file):
        raise TsipkgError(
            f"sync starts from HEAD, which lacks {fork.pin.file.name} as it is now",
            "Commit it and the patch.",
        )
    with open_store(git) as store:
        draft(fork, store, base, [], git.text("rev-parse", "HEAD^{tree}")).require_applied()
    if changed := loose_work(fork, git)[0]:
        progress.warn(f"sync starts from HEAD, so your changes stay behind:{listed(changed)}")


def _check_vendored(fork: Fork, git: Git) -> None:
    if not fork.revision:
        raise UsageError(
            "sync needs upstream's history, and a folder or an archive has none",
            "Give upstream as 'git' with a 'commit', or replace it and run `tsipkg apply-patch`.",
        )
    needed = [_pin_file(fork), *fork.patch_files, *filter(None, [fork.source.series])]
    if outside := [str(p) for p in (*needed, fork.folder) if not p.is_relative_to(git.folder)]:
        raise UsageError(
            f"sync works on a branch, and these lie outside the repository:{listed(outside)}",
            "Move them into it.",
        )
    rules = [copy.filter for copy in fork.source.copy if copy.filter]
    if loose := git.uncommitted(*needed, *rules):
        raise TsipkgError(f"sync starts from HEAD, which lacks:{listed(loose)}", "Commit them.")
    if vendored.last_applied(fork.folder) and (edits := vendored.edits(fork.folder)):
        progress.warn(f"edits in {fork.folder} that no patch holds stay behind:{listed(edits)}")


def _pin_file(fork: Fork) -> Path:
    """The file that states a vendored fork's pin: its own, or the recipe that has it."""
    if fork.pin:
        return fork.pin.file
    stating = (path for path in fork.recipe_files if fork.recipe_pin().search(read_saved(path)))
    if found := next(stating, None):
        return found
    raise UsageError("sync cannot find the pin in the recipe", "Write it as 'commit: ID'.")


def _fetch_both(fork: Fork, to: str) -> tuple[str, str]:
    assert fork.revision
    git = vendored.create(fork)
    base = upstream.fetch(fork, git, fork.revision, history=True)
    return base, upstream.fetch(fork, git, to, history=True)


def _ends(fork: Fork, git: Git, to: str, scratch: Path) -> tuple[Fork, str, str]:
    """The old and the new upstream commit; for a vendored fork, fetched to `scratch`."""
    if to.startswith(("-", "+")) or ":" in to or "*" in to:
        raise UsageError(f"--to cannot be '{to}'", "Give upstream's commit, tag or branch.")
    if fork.source.upstream:
        _check_vendored(fork, git)
        fork = fork.stating(folder=scratch)
        base, target = _fetch_both(fork, to)
    else:
        base, target = fork_base(fork, git), find_commit(git, to, "--to")
        _check_in_tree(fork, git, base)
    if base == target:
        raise UsageError(f"the fork is on {to} already", "Name another upstream commit.")
    return fork, base, target


def forecast(fork: Fork, to: str) -> list[Step]:
    git = _repository(fork)
    with tempfile.TemporaryDirectory(prefix="tsipkg-") as scratch:
        fork, base, target = _ends(fork, git, to, Path(scratch))
        with _replay(fork, git, git.text("rev-parse", "HEAD"), base, target, keep=False) as replay:
            return replay.run({}, forecast=True)


def begin(fork: Fork, to: str, recipe: str | None = None) -> Progress:
    git, fetched = _repository(fork), fork.work / "sync-upstream"
    if sync_state.state_file(fork.root).exists():
        raise TsipkgError(f"a sync is under way on {sync_state.load(fork.root).branch}", GO_ON)
    files.remove(fetched)
    try:
        aside, base, target = _ends(fork, git, to, fetched)
        if fork.source.copy:
            _require_copies_in_step(aside, git)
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


def _require_copies_in_step(fork: Fork, git: Git) -> None:
    vendored.update(fork)
    loose = {git.folder / name for name in git.uncommitted()}
    if edited := [name for name in copies.differing(fork) if fork.root / name not in loose]:
        raise TsipkgError(
            f"these copies differ from the patched upstream, and a sync would lose that:"
            f"{listed(edited)}",
            "Put the difference in the patch, or drop it with `tsipkg apply-patch`. Then commit.",
        )


def resume(fork: Fork, state: SyncState) -> Progress:
    """Go on to the next conflict, or to the commit."""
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
            tree = resolutions.collect(desk, replay.store, state.shown)
            resolutions.remember(replay.store, state.shown, tree, replay.memory)
            resolved = state.resolved | {state.waiting: tree}
            state = sync_state.save(fork.root, state, resolved=resolved, waiting=None)
        steps = replay.run(state.resolved)
        if steps and (last := steps[-1]).merge.conflicts:
            if fork.source.upstream:
                desk.run("update-ref", "--no-deref", "HEAD", last.parent)
            resolutions.present(desk, last.merge)
            state = sync_state.save(fork.root, state, waiting=len(steps) - 1, shown=last.merge)
            return Progress(state, there, steps)
        finish = _finish_vendored if fork.source.upstream else _finish_in_tree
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
            _fetch_both(there, state.target)


def _unlock(git: Git, state: SyncState) -> None:
    # Only a sync writes this branch, and it holds the project's turn: a lock is a dead git's.
    git.path(f"refs/heads/{state.branch}.lock").unlink(missing_ok=True)


def _finish_in_tree(
    fork: Fork, state: SyncState, replay: Replay, steps: list[Step]
) -> tuple[str, list[str]]:
    assert fork.pin and fork.patch_file
    store, tree = replay.store, steps[0].merge.tree
    # It was kept out of the merge, and holds the exclusions.
    saved = store.entries(state.start)[str(fork.pin.file.relative_to(fork.root))]
    files.write(fork.pin.file, store.content(saved))
    patched, _ = without_exclusions(fork, store, state.target, tree)
    texts = {
        fork.pin.file: fork.pin.rewritten(state.target),
        fork.patch_file: proven_diff(store, state.target, patched),
    }
    own = {str(path.relative_to(fork.root)): store.blob(text) for path, text in texts.items()}
    known = replay.history.succeeds("merge-base", "--is-ancestor", state.target, state.start)
    return store.overlay(tree, own), [] if known else [state.target]


def _finish_vendored(
    fork: Fork, state: SyncState, replay: Replay, steps: list[Step]
) -> tuple[str, list[str]]:
    head = steps[-1].commit if steps else state.target
    commits = [step.commit for step in steps if step.layer.mail and step.commit != step.parent]
    written = draft(fork, replay.store, state.target, commits, head)
    written.write()
    pin_file = _pin_file(fork)
    if fork.pin:
        files.write(pin_file, fork.pin.rewritten(state.target))
    else:
        pinned = rb"\g<1>" + state.target.encode()
        files.write(pin_file, fork.recipe_pin().sub(pinned, read_saved(pin_file)))
    fork = fork.pinned_at(state.target)
    replay.history.run("read-tree", "--reset", "-u", head)
    replay.history.run("update-ref", "--no-deref", "HEAD", head)
    vendored.save(fork.folder, vendored.Applied("", state.target, head))
    vendored.update(fork, exported=True)
    work_folder(fork.root)
    copies.refresh(fork, adopt=True)
    mirrored = [fork.root / mirror.name for mirror in copies.survey(fork)]
    names = (str(path.relative_to(state.worktree)) for path in (*written.texts, *mirrored))
    return users_git(state.worktree).snapshot(names), []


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
