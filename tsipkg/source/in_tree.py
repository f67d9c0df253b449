"""The style in which the checkout is the fork: is its patch applied, and applying it if not."""

from dataclasses import dataclass
from typing import Literal

from tsipkg import progress
from tsipkg.errors import TsipkgError
from tsipkg.source import journal
from tsipkg.source.fork import Fork
from tsipkg.source.git import Git, listed, users_git
from tsipkg.source.patch import Patch, read_patch
from tsipkg.source.store import GITLINK, Store, fetch_blobs, open_store

# How far back to look for the commit that a patch was written from.
MAX_COMMITS = 50


@dataclass(frozen=True)
class Verdict:
    """`state` is what was found. `differing` are the patch's files that are not as it leaves them.

    A patch is `outgrown` if the fork provably had it, and has changed those files since.
    """

    state: Literal["not applied", "applied", "outgrown", "diverged"]
    names: list[str]
    differing: list[str]


def find_commit(git: Git, revision: str, role: str) -> str:
    """The commit's id. One that the clone lacks is fetched from the clone's own remotes."""
    if found := git.commit_id(revision):
        return found
    depth = ["--depth=1"] if git.is_shallow() else []
    for remote in sorted(git.text("remote").split(), key=lambda name: name != "upstream"):
        progress.note(f"Fetching {revision} from {remote}")
        fetched = git.succeeds("fetch", "--no-tags", *depth, "--end-of-options", remote, revision)
        if fetched and (found := git.commit_id("FETCH_HEAD")):
            return found
    raise TsipkgError(
        f"{role} {revision} is not in this clone, and no remote gave it",
        "Run `git fetch --unshallow` (in GitHub Actions, check out with `fetch-depth: 0`)."
        if depth
        else f"Check the name, or get it with `git fetch UPSTREAM_URL {revision}`.",
    )


def apply_patch(fork: Fork) -> Verdict:
    """Apply the patch if it is not applied. In any other state no file changes."""
    assert fork.patch_file and fork.pin
    git = users_git(fork.root) if (fork.root / ".git").exists() else None
    plan = fork.work / "applying"
    if journal.finish(plan, fork.root, git):
        progress.note("Finished applying the patch, which was interrupted")
    patch = read_patch(fork.patch_file)
    revision = fork.pin.read() if fork.pin.file.exists() else None
    base = git.commit_id(revision) if git and revision else None
    with open_store(git, keep=True) as store:
        patch = patch if git else patch.without_submodules()
        names = patch.names(store)
        disk = git or store.at(fork.root)
        tree = disk.snapshot(names)
        verdict = _judge(store, git, patch, names, base, tree)
        if verdict.state == "not applied":
            patched = patch.applied_to(store, tree, str(fork.root))
            entries = {name: change.new for name, change in store.changes(tree, patched).items()}
            journal.begin(plan, fork.root, store, entries, using=git)
            journal.finish(plan, fork.root, git)
            if wrong := store.changes(patched, disk.snapshot(names)).keys() & entries:
                progress.warn(
                    f"git's settings for this checkout store these otherwise than the patch "
                    f"does (see core.autocrlf, core.fileMode, .gitattributes):{listed(wrong)}"
                )
    return verdict


def _judge(
    store: Store, git: Git | None, patch: Patch, names: list[str], base: str | None, tree: str
) -> Verdict:
    undone, said = store.apply(tree, patch.text, reverse=True)
    if git and base:
        fetch_blobs(git, base, ["HEAD"])
        patched = patch.applied_to(store, base, f"its base, {base[:8]}")
        differing = sorted(store.changes(patched, tree).keys() & names)
        if not differing:
            return Verdict("applied", names, [])
        if not store.changes(base, tree).keys() & names:
            return Verdict("not applied", names, differing)
    else:
        differing = [name for name in names if f" {name}:" in said or f"'{name}'" in said]
    done, _ = store.apply(tree, patch.text)
    if done and undone:
        # Repeated lines, or a change of mode, let a patch apply both ways. Its checksums tell.
        if done != tree and _holds(store, tree, names, patch, side=0):
            undone = None
        elif done == tree or _holds(store, tree, names, patch, side=1):
            done = None
    if undone and not done:
        return Verdict("outgrown" if differing else "applied", names, differing)
    if git and _once_applied(store, git, patch, names):
        return Verdict("outgrown", names, differing or names)
    return Verdict("not applied" if done and not undone else "diverged", names, differing or names)


def _holds(store: Store, tree: str, names: list[str], patch: Patch, side: int) -> bool:
    entries = store.entries(tree)
    wanted = {ids[side] for ids in patch.blob_ids() if int(ids[side], 16)}
    sizes = set(map(len, wanted))
    return wanted <= {entries[n].id[:size] for n in names if n in entries for size in sizes}


def _once_applied(store: Store, git: Git, patch: Patch, names: list[str]) -> bool:
    """Whether a commit of this branch has the patch: most likely the one that it was saved in."""
    if not git.commit_id("HEAD"):
        return False
    saved = git.text("rev-list", "--parents", "-1", "HEAD", "--", patch.file, check=False)
    changed = git.text("rev-list", f"-{MAX_COMMITS}", "HEAD", "--", *names[:1000])
    for commit in dict.fromkeys([*saved.split(), *changed.split()]):
        if store.apply(commit, patch.text, reverse=True)[0] and (
            not store.apply(commit, patch.text)[0]
            or (patch.blob_ids() and _holds(store, commit, names, patch, side=1))
        ):
            return True
    return False


def is_committed_fork(fork: Fork, verdict: Verdict) -> bool:
    """Whether a diverged checkout is the fork still, with the proof cut off or squashed away."""
    git = users_git(fork.root)
    if not (fork.root / ".git").exists() or not fork.patch_file:
        return False
    if not git.text("ls-tree", "HEAD", "--", fork.patch_file, check=False):
        return False
    if not (added := read_patch(fork.patch_file).new_lines()):
        return bool(set(verdict.names) - set(verdict.differing) - set(git.uncommitted()))
    with open_store(git) as store:
        entries = store.entries(git.text("rev-parse", "HEAD"))
        texts = (
            store.content(entry)
            for name in verdict.names
            if (entry := entries.get(name)) and entry.mode != GITLINK
        )
        kept = added & {line.strip() for text in texts for line in text.split(b"\n")}
    return 2 * len(kept) >= len(added)


def diverged(fork: Fork, verdict: Verdict) -> TsipkgError:
    shallow = (fork.root / ".git").exists() and users_git(fork.root).is_shallow()
    return TsipkgError(
        f"diverged: the patch is not applied and does not apply, in:{listed(verdict.differing)}",
        "Nothing was changed. If those files are right, commit them and run "
        "`tsipkg regenerate-patch`; if not, restore them with git."
        + " With the history from `git fetch --unshallow`, it may prove applied."
        * shallow,
        file=fork.patch_file,
    )
