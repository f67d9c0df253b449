"""What the source stage hands to the build: a folder, its files and where they came from."""

import os
import stat
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tsipkg.errors import TsipkgError
from tsipkg.source.git import Git, is_own, top_folder, users_git
from tsipkg.source.store import open_store


class SourceRecord(msgspec.Struct, frozen=True, kw_only=True):
    """For the manifest. It holds no local path, so two clones give the same one."""

    commit: str | None = None
    """Of the fork's repository."""
    dirty: bool = False
    """Sources or recipes are in no commit, or there are edits that the patch does not hold."""
    upstream: str | None = None
    """Upstream's URL, without credentials."""
    base: str | None = None
    """Upstream's commit, its archive's sha256, or the git tree id of its folder."""
    patch_sha256: str | None = None
    epoch: int = 0
    """SOURCE_DATE_EPOCH, else the time of `commit`, else the start of 1980."""


@dataclass(frozen=True)
class SourceTree:
    """`files` are those of `folder` that git tracks or does not ignore: sorted, relative."""

    folder: Path
    record: SourceRecord
    files: tuple[str, ...]


def tracking(folder: Path) -> Git | None:
    """Git in `folder`, unless it lies in no repository or in one that ignores it."""
    top, git = top_folder(folder), users_git(folder)
    if top is None or top == folder:
        return git if top else None
    ignored = git.having(GIT_LITERAL_PATHSPECS="0").succeeds("check-ignore", "-q", ".")
    return None if ignored else git


def list_files(folder: Path, git: Git | None) -> list[str]:
    """`SourceTree.files`, where `git` is the repository that tracks `folder`, if one does."""
    listing = ("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    if git:
        rows = git.fields(*listing)
    else:
        with open_store() as store:
            rows = store.at(folder).fields(*listing)
    found: set[str] = set()
    for row in rows:
        name, untracked = row[2:], row.startswith("?")
        if not name:
            raise TsipkgError(
                f"git's index in {folder} is damaged",
                "Delete .git/index there and run `git reset`, which keeps every file.",
            )
        if is_own(name, untracked) or "/.tsipkg/" in name:
            continue
        try:
            mode = os.lstat(f"{folder}/{name}").st_mode
        except (FileNotFoundError, NotADirectoryError):
            continue
        if not stat.S_ISDIR(mode):
            found.add(name)
        elif any((inner := folder / name).iterdir()):
            nested = list_files(inner, users_git(inner) if (inner / ".git").exists() else None)
            found.update(f"{name.rstrip('/')}/{each}" for each in nested)
    return sorted(found)
