"""Changing many files of a checkout as one step, which the next run completes after a kill.

The new files are first written beside a plan. Once the plan exists, only renames remain.
"""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from tsipkg import files, progress
from tsipkg.digests import MISSING, Digests
from tsipkg.errors import TsipkgError
from tsipkg.source.git import Git, is_file, listed, users_git
from tsipkg.source.store import GITLINK, Entry, Store, index_lines

FORMAT = 1


class Plan(msgspec.Struct, frozen=True):
    """Names are bytes, since they need not be UTF-8. `before` holds fingerprints."""

    before: dict[bytes, str]
    removed: list[bytes]
    submodules: list[bytes]
    index: bytes
    head: str | None
    receipt: bytes | None
    format: int = FORMAT


def fingerprint(path: Path | str, digests: Digests | None = None) -> str:
    """Equal for two files that git would store alike."""
    try:
        mode = os.lstat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        return MISSING
    if stat.S_ISLNK(mode):
        return f"link {Path(path).readlink()!a}"
    if not stat.S_ISREG(mode):
        return MISSING
    return (digests.of(path) if digests else files.sha256(Path(path))) + "x" * bool(mode & 0o100)


def receipt_file(journal: Path) -> Path:
    return journal.with_suffix(".json")


def prune(folder: Path, name: str) -> None:
    """Remove `name` if it is an empty folder, and the folders that are then empty above it."""
    for each in (Path(name), *Path(name).parents[:-1]):
        with suppress(OSError):
            (folder / each).rmdir()


def begin(
    journal: Path,
    folder: Path,
    store: Store,
    entries: Mapping[str, Entry | None],
    *,
    using: Git | None = None,
    head: str | None = None,
    receipt: bytes | None = None,
) -> None:
    """Plan to set or remove `entries`, then to detach at `head` and write the receipt file."""
    written = {name: entry for name, entry in entries.items() if entry}
    if obstacles := _obstacles(folder, written, entries):
        raise TsipkgError(
            f"these files in {folder} are in the way of the patch's:{listed(obstacles)}",
            "Move them away. Nothing was changed.",
        )
    files.remove(journal)
    store.unpack(written, journal / "files", using)
    plan = Plan(
        before={os.fsencode(name): _seen(folder, name) for name in entries},
        removed=[os.fsencode(name) for name in entries if name not in written],
        submodules=[os.fsencode(name) for name, e in written.items() if e.mode == GITLINK],
        index=index_lines(entries, len(store.empty_tree())),
        head=head,
        receipt=receipt,
    )
    files.write(journal / "plan", msgspec.msgpack.encode(plan))


def _seen(folder: Path, name: str) -> str:
    return fingerprint(folder / name) if is_file(folder, name) else MISSING


def _obstacles(folder: Path, written: Mapping[str, Entry], known: Mapping[str, object]) -> set[str]:
    above = {str(parent) for name in written for parent in Path(name).parents[:-1]}
    found = {name for name in above if is_file(folder, name)}
    for name, entry in written.items():
        path = folder / name
        if entry.mode != GITLINK and path.is_dir() and path.resolve() == folder.resolve() / name:
            inside = (str(each.relative_to(folder)) for each in path.rglob("*"))
            found.update(each for each in inside if is_file(folder, each))
    return found - known.keys()


def finish(journal: Path, folder: Path, git: Git | None) -> bool:
    """Carry out the plan, if there is one. `git` is the repository whose top is `folder`."""
    if not (journal / "plan").exists():
        return False
    plan = msgspec.msgpack.decode((journal / "plan").read_bytes(), type=Plan)
    if plan.format > FORMAT:
        raise TsipkgError(f"a newer tsipkg began to patch {folder}", "Upgrade tsipkg to finish.")
    before = {os.fsdecode(name): seen for name, seen in plan.before.items()}
    submodules = [os.fsdecode(name) for name in plan.submodules]
    removed = [os.fsdecode(name) for name in plan.removed]
    waiting = [name for name in before if is_file(journal / "files", name)]
    if edited := [n for n in removed + waiting if _seen(folder, n) not in (before[n], MISSING)]:
        raise TsipkgError(
            f"patching {folder} was interrupted, and these were edited since:{listed(edited)}",
            "Move them away, run `tsipkg apply-patch` to finish, then make the edits again.",
        )
    for name in removed + submodules:
        if is_file(folder, name):
            (folder / name).unlink()
        prune(folder, name)
    for name in waiting:
        path = folder / name
        if path.is_dir() and not path.is_symlink():
            files.remove(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        (journal / "files" / name).replace(path)
    for name in submodules:
        (folder / name).mkdir(parents=True, exist_ok=True)
    if git:
        git.run("update-index", "-z", "--index-info", stdin=plan.index)
        if plan.head:
            git.run("update-ref", "--no-deref", "-m", "tsipkg: patched", "HEAD", plan.head)
        if present := [name for name in submodules if (folder / name / ".git").exists()]:
            progress.note(f"Updating submodules: {', '.join(present)}")
            users_git(folder).run(
                "submodule", "update", "--checkout", "--recursive", "--", *present
            )
    if plan.receipt:
        files.write(receipt_file(journal), plan.receipt)
    (journal / "plan").unlink()
    files.remove(journal)
    return True
