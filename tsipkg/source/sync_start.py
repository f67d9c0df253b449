"""What must hold before a sync starts, and the two upstream commits that it goes between."""

from pathlib import Path

from tsipkg import progress
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.source import copies, upstream, vendored
from tsipkg.source.fork import Fork
from tsipkg.source.git import Git, listed, only_looking, require_git
from tsipkg.source.in_tree import find_commit
from tsipkg.source.merge import MERGING_GIT
from tsipkg.source.regenerate import draft, fork_base, loose_work
from tsipkg.source.store import open_store


def _check_in_tree(fork: Fork, git: Git, base: str, target: str) -> None:
    assert fork.pin
    saved = len(fork.own_files) == 2 and git.text("ls-tree", "HEAD", "--", fork.pin.file)
    with only_looking():
        edited = git.uncommitted(fork.pin.file)
    if not saved or edited:
        raise TsipkgError(
            f"sync starts from HEAD, which lacks {fork.pin.file.name} as it is now",
            "Commit it and the patch.",
        )
    with open_store(git) as store:
        draft(fork, store, base, [], git.text("rev-parse", "HEAD^{tree}")).require_applied()
    if git.text("ls-tree", target, "--", fork.pin.file) and not git.text(
        "ls-tree", base, "--", fork.pin.file
    ):
        raise UsageError(
            f"--to names a commit of the fork, not of upstream: it has {fork.pin.file.name}",
            "Name upstream's commit, such as upstream/master after `git fetch upstream`.",
        )
    if changed := loose_work(fork, git)[0]:
        progress.warn(f"sync starts from HEAD, so your changes stay behind:{listed(changed)}")


def _check_vendored(fork: Fork, git: Git) -> None:
    if not fork.revision:
        raise UsageError(
            "sync needs upstream's history, and a folder or an archive has none",
            "Give upstream as 'git' with a 'commit', or replace it and run `tsipkg apply-patch`.",
        )
    needed = [fork.pin_file, *fork.patch_files, *filter(None, [fork.source.series])]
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


def fetch_both(fork: Fork, to: str) -> tuple[str, str]:
    assert fork.revision
    git = vendored.create(fork)
    base = upstream.fetch(fork, git, fork.revision, history=True)
    return base, upstream.fetch(fork, git, to, history=True)


def ends(fork: Fork, git: Git, to: str, scratch: Path) -> tuple[Fork, str, str]:
    """The old and the new upstream commit; for a vendored fork, fetched to `scratch`."""
    require_git("sync", MERGING_GIT)
    if to.startswith(("-", "+")) or ":" in to or "*" in to:
        raise UsageError(f"--to cannot be '{to}'", "Give upstream's commit, tag or branch.")
    if fork.source.upstream:
        _check_vendored(fork, git)
        fork = fork.stating(folder=scratch)
        base, target = fetch_both(fork, to)
    else:
        base, target = fork_base(fork, git), find_commit(git, to, "--to")
        _check_in_tree(fork, git, base, target)
    if base == target:
        raise UsageError(f"the fork is on {to} already", "Name another upstream commit.")
    return fork, base, target


def require_copies_in_step(fork: Fork, git: Git) -> None:
    vendored.update(fork)
    loose = {git.folder / name for name in git.uncommitted()}
    if edited := [name for name in copies.differing(fork) if fork.root / name not in loose]:
        raise TsipkgError(
            f"these copies differ from the patched upstream, and a sync would lose that:"
            f"{listed(edited)}",
            "Put the difference in the patch, or delete them and run `tsipkg apply-patch`. "
            "Then commit.",
        )
