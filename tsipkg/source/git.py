"""Running git, either as the user has set it up or with nobody's settings."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from tsipkg import process
from tsipkg.errors import TsipkgError

OLDEST_GIT = (2, 34)
OWN_FOLDERS = (".tsipkg/", "dist/")
_RELEASED = re.compile(r"dist/(SHA256SUMS|tsi-[^/]+-install\.sh|[^/]+\.(tz|tgz|tar\.gz)(\.[^/]+)?)")
# A hook or an alias that runs us has set these for some other repository.
_LOCATING = {
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX"),
    *("GIT_OBJECT_DIRECTORY", "GIT_GLOB_PATHSPECS", "GIT_NOGLOB_PATHSPECS", "GIT_ICASE_PATHSPECS"),
}
_ALWAYS = {"LC_ALL": "C", "GIT_LITERAL_PATHSPECS": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
_NO_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "GIT_CONFIG_PARAMETERS": "",
    "GIT_ATTR_NOSYSTEM": "1",
    # The default files of ignore rules and attributes are read whatever the config says.
    "HOME": os.devnull,
    "XDG_CONFIG_HOME": os.devnull,
}
# As `info/attributes` this outranks every `.gitattributes`: a file is its bytes.
VERBATIM = "* -text -ident !eol !filter !working-tree-encoding !diff !merge !conflict-marker-size\n"
_only_looking = ContextVar("only_looking", default=False)


@contextmanager
def only_looking() -> Iterator[None]:
    """Keep `git status` from saving the index, which it otherwise does to be faster next time."""
    token = _only_looking.set(True)
    try:
        yield
    finally:
        _only_looking.reset(token)


@functools.cache
def _version(_search_path: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", process.output(["git", "--version"]))[:2]))


def require_git(purpose: str, oldest: tuple[int, int] = OLDEST_GIT) -> None:
    """An older git rejects some options in ways that read as a missing commit."""
    if (found := _version(os.environ.get("PATH"))) < oldest:
        wanted, has = (".".join(map(str, version)) for version in (oldest, found))
        raise TsipkgError(
            f"{purpose} needs git {wanted} or later, and the git on PATH is {has}",
            "Put a newer git first on PATH. conda-forge has one, and so has ppa:git-core/ppa.",
        )


def is_own(name: str, untracked: bool) -> bool:
    """Whether tsipkg made this file of a project, which may track sources in dist/ as well."""
    if not name.startswith(OWN_FOLDERS):
        return False
    return untracked or not name.startswith("dist/") or bool(_RELEASED.fullmatch(name))


def joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def listed(names: Iterable[str], most: int = 20) -> str:
    """File names for a message, each on a line of its own."""
    lines = [printable(name) for name in sorted(names)]
    if len(lines) > most:
        lines[most:] = [f"and {len(lines) - most} more"]
    return "".join(f"\n  {line}" for line in lines)


@dataclass(frozen=True)
class Git:
    folder: Path
    env: Mapping[str, str]

    def having(self, **variables: str | Path) -> Self:
        return replace(self, env={**self.env, **{k: str(v) for k, v in variables.items()}})

    def run(
        self, *arguments: str | Path, stdin: bytes = b"", check: bool = True
    ) -> "subprocess.CompletedProcess[bytes]":
        argv = ["git", *["--no-optional-locks"] * _only_looking.get(), *arguments]
        return process.capture(argv, cwd=self.folder, env=self.env, stdin=stdin, check=check)

    def text(self, *arguments: str | Path, stdin: bytes = b"", check: bool = True) -> str:
        return os.fsdecode(self.run(*arguments, stdin=stdin, check=check).stdout).rstrip("\n")

    def fields(self, *arguments: str | Path, stdin: bytes = b"") -> list[str]:
        """The output of a command that was given `-z`."""
        return os.fsdecode(self.run(*arguments, stdin=stdin).stdout).split("\0")[:-1]

    def succeeds(self, *arguments: str | Path) -> bool:
        return self.run(*arguments, check=False).returncode == 0

    def commit_id(self, revision: str) -> str | None:
        asked = ("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return self.text(*asked, check=False) or None

    def path(self, name: str) -> Path:
        """Where the repository keeps `name`, such as `objects` or `index`."""
        return self.folder / self.text("rev-parse", "--git-path", name)

    def is_shallow(self) -> bool:
        return self.path("shallow").exists()

    def untracked(self) -> list[str]:
        names = self.fields("ls-files", "-z", "--others", "--exclude-standard")
        return [name for name in names if not name.startswith(OWN_FOLDERS)]

    def ignored(self) -> list[str]:
        asked = ("--others", "--ignored", "--exclude-standard", "--directory")
        return self.fields("ls-files", "-z", *asked, "--no-empty-directory")

    def status(self, *paths: str | Path, untracked: bool = True) -> list[tuple[str, str]]:
        """git's two letters for each changed or untracked file, and its name from the top."""
        shown = ("-uall" if untracked else "-uno", "--ignore-submodules=none", "--no-renames")
        lines = self.fields("status", "--porcelain", "-z", *shown, "--", *paths)
        return [(line[:2], line[3:]) for line in lines]

    def uncommitted(self, *paths: str | Path, untracked: bool = True) -> list[str]:
        return [name for _, name in self.status(*paths, untracked=untracked)]

    def snapshot(self, also: Iterable[str] = ()) -> str:
        """The tree of the tracked files, and of `also`, as they are on disk. Stages nothing."""
        with tempfile.TemporaryDirectory(prefix="tsipkg-") as scratch:
            index, copy = self.path("index"), Path(scratch, "index")
            if index.exists():
                # With its time, by which git knows the entries whose stat data it cannot trust.
                shutil.copy2(index, copy)
            aside = self.having(GIT_INDEX_FILE=copy)
            aside.run("add", "--update")
            present = joined(name for name in also if is_file(self.folder, name))
            aside.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=present)
            return aside.text("write-tree", "--missing-ok")

    def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        """A commit in the user's name, or in tsipkg's where git has been given none."""
        named = all(self.succeeds("var", f"GIT_{who}_IDENT") for who in ("AUTHOR", "COMMITTER"))
        git = self if named else self.having(**NAMELESS)
        links = [word for parent in parents for word in ("-p", parent)]
        return git.text("commit-tree", *links, tree, stdin=os.fsencode(message))


NAMELESS = {
    f"GIT_{who}_{part}": value
    for who in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "tsipkg"), ("EMAIL", "tsipkg@localhost"))
}


def is_file(folder: Path, name: str) -> bool:
    """Whether git would see a file or link at `name`: it never looks through a linked folder."""
    path = folder / name
    if any((folder / parent).is_symlink() for parent in Path(name).parents[:-1]):
        return False
    return path.is_symlink() or path.is_file()


def users_git(folder: Path) -> Git:
    """For the user's own checkout and for the network, where their settings belong."""
    kept = {name: value for name, value in os.environ.items() if name not in _LOCATING}
    return Git(folder, kept | _ALWAYS)


def plain_git(folder: Path, git_dir: Path) -> Git:
    """Git with no setting but those in `git_dir`, blind to any repository around `folder`."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k == "GIT_EXEC_PATH"}
    return Git(folder, kept | _ALWAYS | _NO_SETTINGS | {"GIT_DIR": str(git_dir)})


def top_folder(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if (top / ".git").exists()), None)


def own_repository(folder: Path, purpose: str) -> Git:
    """The repository whose top is `folder`."""
    require_git(purpose)
    git = users_git(folder)
    if not (folder / ".git").exists() or not git.text("rev-list", "-1", "--all"):
        raise TsipkgError(
            f"{purpose} needs history, but {folder} is not the top of a git repository with any",
            "Run it in a clone of the fork.",
        )
    return git
