"""The tree and the further parents of a sync's commit, once every patch has been carried."""

from tsipkg import files
from tsipkg.recipe.project import work_folder
from tsipkg.source import copies, vendored
from tsipkg.source.fork import Fork
from tsipkg.source.git import users_git
from tsipkg.source.patch import proven_diff, read_saved
from tsipkg.source.regenerate import draft, without_exclusions
from tsipkg.source.replay import Replay, Step
from tsipkg.source.sync_state import SyncState


def finish_in_tree(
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


def finish_vendored(
    fork: Fork, state: SyncState, replay: Replay, steps: list[Step]
) -> tuple[str, list[str]]:
    head = steps[-1].commit if steps else state.target
    commits = [step.commit for step in steps if step.layer.mail and step.commit != step.parent]
    written = draft(fork, replay.store, state.target, commits, head)
    written.write()
    pin_file = fork.pin_file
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
