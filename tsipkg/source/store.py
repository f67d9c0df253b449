"""Trees and patches as git objects, in a throwaway repository that has nobody's settings.

Every diff, patch and merge is computed here, on trees and never on a checkout. That is why no
config, attribute or enclosing repository can change a byte, and why a failure changes no file.
"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tsipkg.source.git import NAMELESS, VERBATIM, Git, joined, plain_git, require_git

GITLINK = "160000"
_CONFIG = """\
[core]
repositoryformatversion = 1
quotePath = false
[extensions]
objectFormat = {}
[merge]
renameLimit = 20000
directoryRenames = true
[rerere]
enabled = true
"""
_FIXED_DATES = {f"GIT_{who}_DATE": "315532800 +0000" for who in ("AUTHOR", "COMMITTER")}


class Entry(NamedTuple):
    mode: str
    id: str


class Change(NamedTuple):
    old: Entry | None
    new: Entry | None


def index_lines(entries: Mapping[str, Entry | None], id_length: int) -> bytes:
    """Input for `update-index -z --index-info`. Removals come first, to make room."""
    gone = [f"0 {'0' * id_length}\t{name}" for name, entry in entries.items() if entry is None]
    return joined([*gone, *(f"{e.mode} {e.id}\t{name}" for name, e in entries.items() if e)])


@dataclass(frozen=True)
class Store(Git):
    """`folder` is its git directory. Any commit id serves where a tree is asked for."""

    def empty_tree(self) -> str:
        return self.text("mktree")

    def tree_of(self, commit: str) -> str:
        return self.text("rev-parse", f"{commit}^{{tree}}")

    def at(self, folder: Path) -> Git:
        """This repository, with `folder` as its work tree."""
        return Git(folder, self.env).having(GIT_WORK_TREE=folder)

    def entries(self, tree: str) -> dict[str, Entry]:
        rows = (row.split("\t", 1) for row in self.fields("ls-tree", "-r", "-z", tree))
        return {name: Entry(*facts.split()[::2]) for facts, name in rows}

    def changes(self, old: str, new: str) -> dict[str, Change]:
        fields = self.fields("diff-tree", "-r", "-z", "--ignore-submodules=none", old, new)
        found = {}
        for facts, name in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = facts[1:].split()
            found[name] = Change(
                Entry(old_mode, old_id) if int(old_mode) else None,
                Entry(new_mode, new_id) if int(new_mode) else None,
            )
        return found

    def overlay(self, tree: str, entries: Mapping[str, Entry | None]) -> str:
        """`tree` with these files set, or removed."""
        self.run("read-tree", tree)
        self.run("update-index", "-z", "--index-info", stdin=index_lines(entries, len(tree)))
        return self.text("write-tree", "--missing-ok")

    def blob(self, content: bytes, mode: str = "100644") -> Entry:
        return Entry(mode, self.text("hash-object", "-w", "--stdin", stdin=content))

    def content(self, entry: Entry) -> bytes:
        return self.run("cat-file", "blob", entry.id).stdout

    def diff(self, old: str, new: str, renames: bool) -> bytes:
        form = ("-p", "--binary", "--full-index", "--ignore-submodules=none")
        return self.run("diff-tree", *form, "-M" if renames else "--no-renames", old, new).stdout

    def apply(self, tree: str, patch: bytes, reverse: bool = False) -> tuple[str | None, str]:
        """The patched tree; or None, and what git said against it."""
        self.run("read-tree", tree)
        if patch.strip():
            options = ["--cached", "--whitespace=nowarn", *(["--reverse"] if reverse else [])]
            done = self.run("apply", *options, stdin=patch, check=False)
            if done.returncode:
                return None, os.fsdecode(done.stderr).strip()
        return self.text("write-tree", "--missing-ok"), ""

    def fixed_commit(self, tree: str, parent: str | None, message: bytes, **author: str) -> str:
        """A commit whose id depends on nothing but what is given."""
        git = self.having(**NAMELESS | _FIXED_DATES | author)
        links = ["-p", parent] if parent else []
        return git.text("commit-tree", *links, f"{tree}^{{tree}}", stdin=message)

    def unpack(self, entries: Mapping[str, Entry], folder: Path, using: Git | None = None) -> None:
        """Write files under a new `folder`: as they are, or as the checkout `using` would."""
        folder.mkdir(parents=True, exist_ok=True)
        self.overlay(self.empty_tree(), entries)
        git = using.having(GIT_INDEX_FILE=self.folder / "index") if using else self.at(folder)
        git.run("-c", "core.sparseCheckout=false", "checkout-index", "-af", f"--prefix={folder}/")


@contextmanager
def open_store(repository: Git | None = None, keep: bool = False) -> Iterator[Store]:
    """A store that reads `repository`'s objects and, with `keep`, adds its own to them."""
    if repository:
        require_git("patching")
    with tempfile.TemporaryDirectory(prefix="tsipkg-") as name:
        folder = Path(name).resolve()
        for part in ("objects/info", "refs", "info"):
            (folder / part).mkdir(parents=True)
        hashing = repository.text("rev-parse", "--show-object-format") if repository else "sha1"
        (folder / "HEAD").write_text("ref: refs/heads/none\n")
        (folder / "config").write_text(_CONFIG.format(hashing))
        (folder / "info/attributes").write_text(VERBATIM)
        objects = folder / "objects"
        if repository and keep:
            objects = repository.path("objects")
        elif repository:
            (objects / "info/alternates").write_bytes(os.fsencode(repository.path("objects")))
        yield Store(folder, plain_git(folder, folder).env).having(GIT_OBJECT_DIRECTORY=objects)


def fetch_blobs(repository: Git, base: str, others: Iterable[str]) -> None:
    """Have a partial clone download what differs from `base`, since a store cannot."""
    if repository.succeeds("config", "--get-regexp", r"^remote\..*\.promisor$"):
        for other in others:
            repository.run("diff-tree", "-r", "--shortstat", base, other, check=False)
