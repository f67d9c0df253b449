"""Writing the patch again from the fork, or checking that doing so would change nothing."""

import glob
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

import tsipkg
from tsipkg import files, progress
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.project import RECIPE_FILE
from tsipkg.source import copies, series, sync_state, vendored
from tsipkg.source.fork import Fork, excludes
from tsipkg.source.git import Git, listed, only_looking, own_repository
from tsipkg.source.in_tree import find_commit
from tsipkg.source.patch import proven_diff, read_patch
from tsipkg.source.store import Store, fetch_blobs, open_store


@dataclass(frozen=True)
class Draft:
    """Patch files to write, and to delete where the content is None; and how they differ."""

    texts: dict[Path, bytes | None]
    files: list[str]
    added: list[str]
    dropped: list[str]
    changed: list[str]
    excluded: dict[str, list[str]] = field(default_factory=dict)
    mails: list[str] = field(default_factory=list)

    @property
    def drift(self) -> list[str]:
        return [*self.added, *self.dropped, *self.changed, *self.mails]

    def require_applied(self) -> None:
        """Bare upstream with the patch lying in it is no fork, and must not empty the patch."""
        if self.dropped and set(self.files) <= {RECIPE_FILE, "tasks.py"}:
            raise TsipkgError(
                "HEAD has none of the patch's changes, so the new patch would be empty",
                "Run `tsipkg apply-patch`, and commit. To give the patch up, delete it first.",
            )

    def write(self) -> None:
        for path, text in sorted(self.texts.items(), key=lambda item: item[1] is None):
            # Left by a kill. The folder is the user's, so only this file's leftovers go.
            for leftover in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*.part"):
                leftover.unlink()
            if text is None:
                path.unlink(missing_ok=True)
            else:
                files.write(path.resolve(), text)


def without_exclusions(
    fork: Fork, store: Store, base: str, tree: str
) -> tuple[str, dict[str, list[str]]]:
    """`tree` with every excluded path as `base` has it, and what each exclusion removed."""
    changes = store.changes(base, tree)
    removed = {each: [n for n in changes if excludes(each, n)] for each in fork.exclusions}
    undone = {name: changes[name].old for names in removed.values() for name in names}
    return store.overlay(tree, undone), removed


def draft(fork: Fork, store: Store, base: str, commits: list[str], tree: str) -> Draft:
    """The series for `commits` on `base`, and the diff from the last of them to `tree`."""
    texts: dict[Path, bytes | None] = {}
    excluded: dict[str, list[str]] = {}
    if folder := fork.source.series:
        texts = dict.fromkeys(fork.series_files)
        texts.update(series.export(store, commits, folder, fork.series_files))
        if texts and not any(texts.values()):
            # git keeps no empty folder, and the recipe still names this one.
            texts[folder / ".gitkeep"] = b""
    mails = [p.name for p, text in texts.items() if not p.exists() or p.read_bytes() != text]
    if fork.patch_file:
        below = [base, *commits][-1]
        tree, excluded = without_exclusions(fork, store, below, tree)
        texts[fork.patch_file] = proven_diff(store, below, tree)
        if not fork.patch_file.exists():
            mails.append(fork.patch_file.name)
    now = store.changes(base, tree).keys()
    before, differing = _old_patch(fork, store, base, tree)
    return Draft(
        texts,
        files=sorted(now),
        added=sorted(now - before),
        dropped=sorted(before - now),
        changed=sorted(now & before & differing),
        excluded={each: names for each, names in excluded.items() if each not in fork.own_files},
        mails=mails,
    )


def _old_patch(fork: Fork, store: Store, base: str, tree: str) -> tuple[set[str], set[str]]:
    """The files that it changes, and those that it leaves otherwise than `tree` has them."""
    with suppress(TsipkgError):
        old = [base, *(layer.commit for layer in vendored.stack(fork, store, base))][-1]
        return set(store.changes(base, old)), set(store.changes(old, tree))
    names: set[str] = set()
    for path in fork.patch_files:
        with suppress(TsipkgError):
            names.update(read_patch(path).names(store))
    return names, names


def regenerate(
    fork: Fork, check: bool = False, base: str | None = None, uncommitted: bool = False
) -> Draft:
    """Write the patch, or with `check` only work out how it would change."""
    if base and (check or fork.source.upstream):
        raise UsageError(
            "--base starts an in-tree fork, and cannot go with --check or a recipe's 'upstream'",
            "To move a fork to another upstream commit, use `tsipkg sync --to REV`.",
        )
    sync_state.require_settled(fork)
    if fork.source.upstream:
        return _vendored(fork, check)
    return _in_tree(fork, check, base, uncommitted)


def fork_base(fork: Fork, git: Git) -> str:
    """An in-tree fork's base commit, with what is needed to compare it with HEAD."""
    assert fork.pin
    if not fork.pin.file.exists():
        raise UsageError(
            f"there is no {fork.pin.file}",
            "Name the upstream commit once, with `tsipkg regenerate-patch --base REV`.",
        )
    base = find_commit(git, fork.pin.read(), "the base commit")
    fetch_blobs(git, base, ["HEAD"])
    return base


def loose_work(fork: Fork, git: Git) -> tuple[list[str], list[str]]:
    """An in-tree fork's changed and its untracked files that the patch could hold."""
    patterns, untracked = fork.exclusions, git.untracked()
    with only_looking():
        changed = set(git.uncommitted(untracked=False))
    return (
        [name for name in sorted(changed) if not any(excludes(p, name) for p in patterns)],
        [name for name in untracked if not any(excludes(p, name) for p in patterns)],
    )


def _in_tree(fork: Fork, check: bool, new_base: str | None, uncommitted: bool) -> Draft:
    assert fork.pin
    git = own_repository(fork.root, "regenerate-patch")
    base = find_commit(git, new_base, "--base") if new_base else fork_base(fork, git)
    changed, untracked = loose_work(fork, git)
    tree = git.snapshot(untracked) if uncommitted else git.text("rev-parse", "HEAD^{tree}")
    fetch_blobs(git, base, [tree])
    with open_store(git) as store:
        result = draft(fork, store, base, [], tree)
    if uncommitted:
        _warn_of_submodules(fork.root, changed + untracked)
    elif lost := changed + [name for name in untracked if name in result.dropped]:
        raise TsipkgError(
            f"the patch is written from HEAD, which lacks your changes to:{listed(lost)}",
            "Commit them, or take them in as they are with --uncommitted.",
        )
    elif untracked:
        progress.warn(f"untracked, so not in the patch (see --uncommitted):{listed(untracked)}")
    if not check:
        result.require_applied()
        result.write()
        if new_base:
            files.write(fork.pin.file, fork.pin.rewritten(base))
    return result


def _warn_of_submodules(folder: Path, names: list[str]) -> None:
    if nested := [name for name in names if (folder / name / ".git").exists()]:
        progress.warn(f"a patch holds no file of these repositories within it:{listed(nested)}")


def _vendored(fork: Fork, check: bool) -> Draft:
    patch = fork.patch_file
    if not patch and not fork.source.series:
        raise UsageError("the recipe's 'source' names no patch", "Add 'patch' or 'series' to it.")
    if patch and not check and patch.is_relative_to(Path(tsipkg.__file__).resolve().parent):
        raise UsageError(
            f"{patch} is part of the installed tsipkg",
            "Copy it beside a recipe that extends this one, and name it in 'source: patch'.",
        )
    applied = vendored.last_applied(fork.folder)
    if not (applied and applied.exporting):
        # A patch that changed since, as by a pull, would otherwise be written back as it was.
        vendored.update(fork)
    applied, git = vendored.last_applied(fork.folder), vendored.repository(fork.folder)
    assert applied
    loose = git.uncommitted()
    if loose and not patch:
        raise TsipkgError(
            f"a series is written from commits, and none in {fork.folder} holds:{listed(loose)}",
            "Commit them there: as a new patch, or into one with `git commit --fixup` and "
            f"`git rebase -i --autosquash {applied.base[:12]}`.",
        )
    _warn_of_submodules(fork.folder, loose)
    if ignored := git.ignored():
        progress.warn(f"ignored by git, so not in the patch (see `git add -f`):{listed(ignored)}")
    with open_store(git) as store:
        commits = vendored.series_commits(fork, applied.base)
        result = draft(fork, store, applied.base, commits, git.snapshot(git.untracked()))
    if check:
        if stale := copies.differing(fork):
            raise TsipkgError(
                f"these copies differ from the patched upstream:{listed(stale)}",
                "Run `tsipkg apply-patch`, and commit what it copies.",
            )
        return result
    if fork.source.series:
        vendored.save(fork.folder, msgspec.structs.replace(applied, exporting=True))
    result.write()
    vendored.update(fork, exported=True)
    if kept := copies.refresh(fork, adopt=True):
        advice = copies.MOVE_EDITS.format(fork.folder)
        progress.warn(f"the patch does not hold the edits in these copies:{listed(kept)}\n{advice}")
    return result
