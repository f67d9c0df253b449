"""Getting a pinned upstream into a repository as a commit, whatever kind it is."""

import os
import re
import tempfile
from pathlib import Path

from tsipkg import cache, files, progress
from tsipkg.digests import Digests, key
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.schema.source import Upstream
from tsipkg.source.fork import Fork
from tsipkg.source.git import Git, joined, users_git
from tsipkg.source.journal import fingerprint
from tsipkg.source.store import Entry, Store

_COMMIT_ID = re.compile(r"[0-9a-fA-F]{7,64}")


def public_url(upstream: Upstream) -> str | None:
    """Upstream's address without credentials; None if it is on this machine."""
    url = upstream.git or upstream.tarball or ""
    return _redacted(url) if re.match(r"(?!file:)[^/]+:", url) else None


def _redacted(text: str) -> str:
    # An ssh login name is no secret, and submodules with relative addresses need it.
    text = re.sub(r"(ssh://[^/\s:@]*@)(?![^/\s]*@)|://[^/\s]*@", lambda m: m[1] or "://", text)
    return re.sub(r"(://[^\s?']*)\?[^\s']*", r"\1", text)


def identity(fork: Fork, digests: Digests | None) -> str:
    """Changes when upstream's content does, and costs no process and no network."""
    upstream = fork.source.upstream
    assert upstream
    if pinned := fork.revision or upstream.sha256:
        return pinned
    assert upstream.path
    names = _folder_files(upstream.path)
    return key([(ascii(n), fingerprint(f"{upstream.path}/{n}", digests)) for n in names])


def obtain(fork: Fork, repository: Git, store: Store) -> str:
    """Upstream's commit, in `repository`, into which `store` writes."""
    upstream = fork.source.upstream
    assert upstream
    if revision := fork.revision:
        return fetch(fork, repository, revision)
    if not upstream.sha256:
        assert upstream.path
        return _commit_folder(store, upstream.path)
    from tsipkg.tarball.unpack import unpack

    with tempfile.TemporaryDirectory(prefix="tsipkg-") as scratch:
        return _commit_folder(store, unpack(_archive(upstream), Path(scratch)))


def location(fork: Fork) -> str:
    upstream = fork.source.upstream
    assert upstream
    if upstream.git and re.match(r"[^/]+:", upstream.git):
        return upstream.git
    return str(upstream.path or fork.root / (upstream.git or ""))


def fetch(fork: Fork, repository: Git, revision: str, history: bool = False) -> str:
    """The id of upstream's `revision`: that commit alone, or with all its `history`."""
    git, url = users_git(repository.folder), location(fork)
    known = git.commit_id(revision) if _COMMIT_ID.fullmatch(revision) else None
    if known and not history:
        return known
    # Through the environment, so that a token in the address reaches no log and no config file.
    git = git.having(TSIPKG_UPSTREAM=url)
    command = ("--config-env=remote.tsipkg.url=TSIPKG_UPSTREAM", "fetch", "--no-auto-gc")
    whole = ["--unshallow"] if git.is_shallow() else []
    depth = whole if history or (git.commit_id("HEAD") and not whole) else ["--depth=1"]
    with progress.activity(f"Fetching {revision} from {_redacted(url)}"):
        if git.succeeds(*command, "--no-tags", *depth, "--end-of-options", "tsipkg", revision):
            return git.text("rev-parse", "FETCH_HEAD^{commit}")
        # No server gives a commit by a shortened id, and some give none by id at all.
        branches = "+refs/heads/*:refs/remotes/tsipkg/*"
        done = git.run(*command, "--tags", "--force", *whole, "tsipkg", branches, check=False)
    if found := git.commit_id(revision):
        return found
    said = (
        _redacted(os.fsdecode(done.stderr)).strip() if done.returncode else "it has no such commit"
    )
    raise TsipkgError(
        f"cannot get {revision} from {_redacted(url)}: {said}",
        "Check the pin, the address and the network.",
    )


def _folder_files(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise UsageError(
            f"upstream {folder} is not a folder", "Check 'path'. An archive also needs 'sha256'."
        )
    names = []
    for top, folders, leaves in os.walk(folder):
        # An installer compiles any Python files that a wheel holds.
        folders[:] = [name for name in folders if name not in (".git", ".tsipkg", "__pycache__")]
        links = [name for name in folders if Path(top, name).is_symlink()]
        start = len(str(folder)) + 1
        names += [f"{top}/{name}"[start:] for name in leaves + links if name != ".git"]
    return sorted(names)


def _commit_folder(store: Store, folder: Path) -> str:
    git = store.at(folder)
    git.run("read-tree", "--empty")
    git.run("update-index", "--add", "-z", "--stdin", stdin=joined(_folder_files(folder)))
    tree = git.text("write-tree")
    # Installers and file systems set the execute bit freely. It counts only where it can work.
    plain = {}
    for name, entry in store.entries(tree).items():
        if entry.mode == "100755":
            with (folder / name).open("rb") as file:
                if not file.read(4).startswith((b"#!", b"\x7fELF")):
                    plain[name] = Entry("100644", entry.id)
    return store.fixed_commit(store.overlay(tree, plain), None, b"Upstream\n")


def _archive(upstream: Upstream) -> Path:
    wanted = (upstream.sha256 or "").lower()
    source = str(upstream.path or upstream.tarball)

    def check(path: Path) -> Path:
        if (found := files.sha256(path)) != wanted:
            raise TsipkgError(
                f"{_redacted(source)} has sha256 {found}, but the recipe pins {wanted}",
                "Run it again if the download was cut short; else check the address and the pin.",
            )
        return path

    if upstream.path:
        return check(upstream.path)
    path = cache.area("downloads") / f"upstream-{wanted}"
    if not path.exists() or files.sha256(path) != wanted:
        with files.replacing(path) as aside:
            _download(source, aside)
            check(aside)
    return path


def _download(url: str, path: Path) -> None:
    import requests

    with progress.activity(f"Downloading {_redacted(url)}") as activity, path.open("wb") as file:
        try:
            asked = {"Accept-Encoding": "identity"}
            with requests.get(url, headers=asked, stream=True, timeout=60) as response:
                response.raise_for_status()
                total = int(response.headers.get("Content-Length", 0))
                for block in response.iter_content(1 << 20):
                    file.write(block)
                    activity.advance(file.tell(), total)
        except requests.RequestException as error:
            answer = error.response
            reason = type(error).__name__ if answer is None else f"HTTP {answer.status_code}"
            raise TsipkgError(
                f"cannot download {_redacted(url)}: {reason}",
                "Check the address and the network. A local archive is given as 'path'.",
            ) from None
