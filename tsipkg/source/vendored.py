"""The style in which a pinned upstream is patched in a work folder.

The folder is a git repository of its own, with a commit for each patch, so `git status` and
`git diff` there show exactly the edits that no patch holds yet.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tsipkg import files, progress
from tsipkg.digests import Digests, key
from tsipkg.errors import TsipkgError
from tsipkg.source import journal, upstream
from tsipkg.source.fork import Fork
from tsipkg.source.git import VERBATIM, Git, listed, plain_git, users_git
from tsipkg.source.patch import read_patch
from tsipkg.source.series import Mail, read_mail
from tsipkg.source.store import Entry, Store, index_lines, open_store

FORMAT = 1
MADE_HERE = "tsipkg-made"
DIFF_SUBJECT = "The fork's patch"


class Applied(msgspec.Struct, frozen=True):
    """What the work folder last received. `exporting` is set while a series is being written."""

    inputs: str
    base: str
    head: str
    exporting: bool = False
    format: int = FORMAT


@dataclass(frozen=True)
class Layer:
    """One patch, as a commit. `mail` is None for the plain diff."""

    file: Path
    commit: str
    mail: Mail | None

    def onto(self, store: Store, tree: str, parent: str) -> str:
        return _commit(store, self.mail, tree, parent)


def _commit(store: Store, mail: Mail | None, tree: str, parent: str) -> str:
    if mail:
        return mail.committed(store, tree, parent)
    return store.fixed_commit(tree, parent, f"{DIFF_SUBJECT}\n".encode())


def _git_dir(folder: Path) -> Path:
    link = folder / ".git"
    return users_git(folder).path(".") if link.is_file() else link


def _journal(folder: Path) -> Path:
    return _git_dir(folder) / "tsipkg-applied"


def repository(folder: Path) -> Git:
    git_dir = _git_dir(folder)
    head = git_dir / "HEAD"
    if head.exists() and not re.match(rb"ref: refs/|[0-9a-f]{40}", head.read_bytes()):
        raise TsipkgError(
            f"{head} is damaged, so git cannot read the patched tree",
            f"Move {folder} away and run the command again. Then copy any edits of yours back.",
        )
    return plain_git(folder, git_dir)


def last_applied(folder: Path) -> Applied | None:
    applied = files.load_state(journal.receipt_file(_journal(folder)), Applied)
    if applied and applied.format > FORMAT:
        raise TsipkgError(f"{folder} was patched by a newer tsipkg", "Upgrade tsipkg.")
    return applied


def _head(folder: Path) -> str | None:
    # It is usually detached, and then reading it spares every build a process.
    text = (_git_dir(folder) / "HEAD").read_text().strip()
    return text if text.isalnum() else repository(folder).commit_id("HEAD")


def save(folder: Path, applied: Applied) -> None:
    files.save_state(journal.receipt_file(_journal(folder)), applied)


def inputs(fork: Fork, digests: Digests | None = None) -> str:
    patches = [journal.fingerprint(path.resolve(), digests) for path in fork.patch_files]
    return key(upstream.identity(fork, digests), patches)


def edits(folder: Path) -> list[str]:
    """What a work folder holds beyond its patches: files, and a word on any commits."""
    if not (folder / ".git").exists():
        return sorted(path.name for path in folder.glob("[!.]*"))
    git, applied = repository(folder), last_applied(folder)
    found = git.uncommitted()
    if _head(folder) != (applied.head if applied else None):
        found.append("(commits)")
    return found


def is_disposable(folder: Path) -> bool:
    """Whether tsipkg made this work folder, and nobody has put anything in it since."""
    if not (folder / ".git" / MADE_HERE).exists() or edits(folder):
        return False
    git = repository(folder)
    return not git.ignored() and not git.text("for-each-ref", "refs/heads", "refs/stash")


def stack(fork: Fork, store: Store, base: str) -> list[Layer]:
    """Each patch in turn, committed on the one before."""
    layers: list[Layer] = []
    for path in fork.patch_files:
        parent = layers[-1].commit if layers else base
        patch = read_patch(path)
        mail = None if path == fork.patch_file else read_mail(store, patch)
        what = f"upstream with {layers[-1].file.name}" if layers else "the pinned upstream"
        tree = (mail.patch if mail else patch).applied_to(store, parent, what)
        layers.append(Layer(path, _commit(store, mail, tree, parent), mail))
    return layers


def series_commits(fork: Fork, base: str) -> list[str]:
    """The work folder's commits that belong in the series: those below the plain diff's."""
    if not fork.source.series:
        return []
    git = repository(fork.folder)
    log = git.text("log", "--reverse", "--format=%H%x00%P%x00%s", f"{base}..HEAD")
    rows = [line.split("\0") for line in log.split("\n") if line]
    commits = [commit for commit, _, _ in rows]
    straight = [parents for _, parents, _ in rows] == [base, *commits][:-1]
    if not straight or any(git.path(f"rebase-{kind}").exists() for kind in ("merge", "apply")):
        raise TsipkgError(
            f"the commits in {fork.folder} are not one finished line from upstream's",
            f"Finish any rebase there, or run `git rebase {base[:12]}`.",
        )
    subjects = [subject for _, _, subject in rows]
    if fork.patch_file and DIFF_SUBJECT in subjects:
        return commits[: subjects.index(DIFF_SUBJECT)]
    return commits


def create(fork: Fork) -> Git:
    """The work folder's repository, made if need be."""
    if not (fork.folder / ".git").exists():
        fork.folder.mkdir(parents=True, exist_ok=True)
        files.sweep(fork.folder)
        with files.replacing(fork.folder / ".git") as aside:
            git = plain_git(fork.folder, aside)
            git.run("init", "--quiet", "--bare", "--template=")
            git.run("config", "core.bare", "false")
            if fork.source.upstream and fork.revision:
                # Submodules may be given relative to it.
                url = upstream.public_url(fork.source.upstream) or upstream.location(fork)
                git.run("config", "remote.origin.url", url)
            files.write(aside / "info/attributes", VERBATIM)
            (aside / MADE_HERE).touch()
    return repository(fork.folder)


def update(fork: Fork, digests: Digests | None = None, exported: bool = False) -> bool:
    """Bring the work folder to upstream plus patches, keeping edits. False if it was there.

    `exported` says that the patches have just been written from the folder.
    """
    if journal.finish(_journal(fork.folder), fork.folder, repository(fork.folder)):
        progress.note("Finished applying the patch, which was interrupted")
    wanted, applied = inputs(fork, digests), last_applied(fork.folder)
    if applied and applied.exporting and not exported:
        raise TsipkgError("writing the series was interrupted", "Run `tsipkg regenerate-patch`.")
    # A checkout of bare upstream there, as an old script makes, takes the patch off again.
    taken_off = applied and _head(fork.folder) == applied.base != applied.head
    if applied and applied.inputs == wanted and not (exported or taken_off):
        return False
    git = create(fork)
    with open_store(git, keep=True) as store:
        base = upstream.obtain(fork, git, store)
        head = [base, *(layer.commit for layer in stack(fork, store, base))][-1]
        start = _starting_point(fork, store, applied, base, head, exported)
        changes = store.changes(start, head)
        present = store.entries(git.snapshot(changes))
        if clashes := [name for name, sides in changes.items() if present.get(name) not in sides]:
            raise TsipkgError(
                f"diverged: the patch or upstream changes files that are edited in {fork.folder}:"
                + listed(clashes),
                "Nothing was changed. To merge both, run `git stash -u` there, "
                "`tsipkg apply-patch`, then `git stash pop`.",
            )
        # Files that are right already keep their times, or everything would be compiled again.
        entries = {name: new for name, (_, new) in changes.items() if present.get(name) != new}
        _stage(git, store, {name: new for name, (_, new) in changes.items() if name not in entries})
        receipt = files.encode_state(Applied(wanted, base, head))
        git.run("update-ref", "refs/tsipkg/applied", head)
        journal.begin(
            _journal(fork.folder), fork.folder, store, entries, head=head, receipt=receipt
        )
    journal.finish(_journal(fork.folder), fork.folder, git)
    return True


def _stage(git: Git, store: Store, entries: dict[str, Entry | None]) -> None:
    lines = index_lines(entries, len(store.empty_tree()))
    git.run("update-index", "-z", "--index-info", stdin=lines)


def _starting_point(
    fork: Fork, store: Store, applied: Applied | None, base: str, head: str, exported: bool
) -> str:
    """The commit from which the folder's own edits are measured."""
    git = repository(fork.folder)
    current = git.commit_id("HEAD")
    if current is None:
        return store.empty_tree()
    if current in (base, applied and applied.base):
        return current
    if applied and not fork.source.series:
        return applied.head
    if exported or (applied and current == applied.head):
        return current
    # Someone's own clone, which is taken over only if that hides no commit of theirs.
    if not applied and (
        store.tree_of(current) == store.tree_of(head)
        or git.text("for-each-ref", "--contains", current, "refs/remotes", "refs/tags")
    ):
        return current
    raise TsipkgError(
        f"diverged: {fork.folder} has commits that the patches lack, and the patches differ from "
        f"it in:{listed(store.changes(current, head))}",
        f"Nothing was changed. There, run `git branch mine` and `git checkout --detach "
        f"{(applied.head if applied else base)[:12]}`; then `tsipkg apply-patch`, and cherry-pick "
        "what you need from `mine`.",
    )
