"""The source stage: the patch is applied, or proven applied, or the build does not start."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from tsipkg import files, progress
from tsipkg.digests import Digests, key
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.project import Project
from tsipkg.source import copies, in_tree, journal, sync_state, upstream, vendored
from tsipkg.source.fork import Fork, excludes, fork_of
from tsipkg.source.git import Git, listed, only_looking, top_folder, users_git
from tsipkg.source.patch import read_patch
from tsipkg.source.store import GITLINK
from tsipkg.source.tree import SourceRecord, SourceTree, list_files, tracking

START_OF_1980 = 315532800


class Proof(msgspec.Struct, frozen=True):
    """An in-tree verdict, which stands for as long as `inputs` does."""

    inputs: str
    names: list[bytes]
    warning: str


def prepare_source(project: Project) -> SourceTree:
    """The tree to build. The caller holds the project's turn."""
    fork, digests = fork_of(project), project.digests
    head, kept = _head(fork), list[str]()
    if fork.source.upstream:
        _, kept = _patch_vendored(fork, digests, adopt=False)
    else:
        if _has_patch(fork):
            _prove_in_tree(fork, digests, head.commit)
        _initialise_submodules(fork)
    if kept:
        progress.warn(f"building edited copies that the patch does not hold:{listed(kept)}")
    return _described(fork, head)


def present_source(project: Project) -> SourceTree | None:
    """The tree as it stands, changing nothing. None if upstream is not checked out yet."""
    fork = fork_of(project)
    if fork.source.upstream and not vendored.last_applied(fork.folder):
        return None
    with only_looking():
        return _described(fork, _head(fork))


class _Head(NamedTuple):
    git: Git | None
    commit: str
    time: str


def _head(fork: Fork) -> _Head:
    git = tracking(fork.root)
    stamp = git.text("rev-list", "-1", "--timestamp", "HEAD", "--", check=False) if git else ""
    time, _, commit = stamp.partition(" ")
    return _Head(git, commit, time)


def _described(fork: Fork, head: _Head) -> SourceTree:
    git, commit, time = head
    base, url, edited, folder, lister = None, None, False, fork.root, git
    if source := fork.source.upstream:
        applied = vendored.last_applied(fork.folder)
        assert applied
        base = source.sha256.lower() if source.sha256 else applied.base
        url, edited = upstream.public_url(source), bool(vendored.edits(fork.folder))
        if not fork.source.copy:
            folder, lister = fork.folder, vendored.repository(fork.folder)
    elif fork.pin and fork.pin.file.exists():
        base = re.sub(r"^[0-9A-F]{7,}$", lambda id: id[0].lower(), fork.pin.read())
    patches = fork.patch_files if source or _has_patch(fork) else []
    text = b"".join(read_patch(path).text for path in patches)
    inputs = [fork.root, *fork.recipe_files, *fork.patch_files]
    record = SourceRecord(
        commit=commit or None,
        dirty=edited or (fork.has_uncommitted(*inputs) if git else not source),
        upstream=url,
        base=base,
        patch_sha256=hashlib.sha256(text).hexdigest() if patches else None,
        epoch=_epoch(time),
    )
    names = list_files(folder, lister)
    if fork.source.copy and fork.folder.is_relative_to(folder):
        inner = f"{fork.folder.relative_to(folder)}/"
        names = [name for name in names if not name.startswith(inner)]
    return SourceTree(folder, record, tuple(names))


def apply_patch(fork: Fork) -> str:
    """What `apply-patch` does, and the state that it found. Divergence is an error."""
    if fork.source.upstream:
        changed, kept = _patch_vendored(fork, None, adopt=True)
        state = "was not applied: applied it" if changed else "is already applied"
        said = f"The patch {state} in {fork.folder}."
        if edits := vendored.edits(fork.folder):
            said += f"\nThe folder has diverged from it since; these edits are kept:{listed(edits)}"
            said += "\n`tsipkg regenerate-patch` puts them in the patch."
        if kept:
            said += f"\nThese copies have diverged, and are kept:{listed(kept)}\n"
            said += copies.MOVE_EDITS.format(fork.folder)
        return said
    verdict = in_tree.apply_patch(fork)
    if verdict.state == "diverged":
        raise in_tree.diverged(fork, verdict)
    _initialise_submodules(fork)
    count = f"{len(verdict.names)} files"
    return {
        "not applied": f"The patch was not applied: applied it to {count}.",
        "applied": f"The patch is already applied: {count} checked.",
        "outgrown": f"The patch was applied, and the fork has diverged from it since, in:"
        f"{listed(verdict.differing)}\n`tsipkg regenerate-patch` brings it up to date.",
    }[verdict.state]


def _has_patch(fork: Fork) -> bool:
    """A patch that the recipe names must exist. One that it does not needs a base file by it."""
    return bool(fork.source.patch or (fork.pin and fork.pin.file.exists() and fork.patch_files))


def _patch_vendored(fork: Fork, digests: Digests | None, adopt: bool) -> tuple[bool, list[str]]:
    if fork.patch_file and not fork.patch_file.exists():
        read_patch(fork.patch_file)
    sync_state.require_settled(fork)
    if unused := fork.unused_patches:
        progress.warn(f"not named NUMBER-*.patch, so not applied with the series:{listed(unused)}")
    changed = vendored.update(fork, digests)
    _initialise_submodules(fork)
    return changed, copies.refresh(fork, digests, adopt)


def _prove_in_tree(fork: Fork, digests: Digests, commit: str) -> None:
    def inputs(names: list[bytes]) -> str:
        paths: list[Path | str] = [f"{fork.root}/{os.fsdecode(name)}" for name in names]
        own = [*fork.patch_files, *([fork.pin.file] if fork.pin else [])]
        return key(commit, [journal.fingerprint(path, digests) for path in paths + list(own)])

    store = fork.work / "proof.json"
    proof = files.load_state(store, Proof)
    if not proof or proof.inputs != inputs(proof.names) or (fork.work / "applying").exists():
        verdict, warning = in_tree.apply_patch(fork), ""
        if verdict.state == "not applied":
            progress.note(f"Applied the patch to {len(verdict.names)} files")
        elif verdict.state == "diverged":
            if not in_tree.is_committed_fork(fork, verdict):
                raise in_tree.diverged(fork, verdict)
            warning = f"building the fork as it is, unlike its patch in:{listed(verdict.differing)}"
        names = [os.fsencode(name) for name in verdict.names]
        proof = Proof(inputs(names), names, warning)
        files.save_state(store, proof)
    if proof.warning:
        progress.warn(proof.warning)


def _initialise_submodules(fork: Fork) -> None:
    if not fork.source.submodules:
        return
    git = users_git(fork.folder)
    rows = git.fields("ls-files", "-z", "--stage") if top_folder(fork.folder) else []
    known = [row.split("\t", 1)[1] for row in rows if row.startswith(GITLINK)]
    for pattern in fork.source.submodules:
        chosen = [name for name in known if pattern == "." or excludes(pattern, name)]
        if not chosen and pattern != "." and not any((fork.folder / pattern).glob("*")):
            raise UsageError(
                f"{fork.folder} has no submodule '{pattern}'", "Correct the recipe's 'submodules'."
            )
        # One that has files is left at the commit that someone chose.
        for name in (name for name in chosen if not any((fork.folder / name).glob("[!.]*"))):
            try:
                with progress.activity(f"Fetching the submodule {name}"):
                    git.run("submodule", "update", "--init", "--recursive", "--force", "--", name)
            except TsipkgError as error:
                remedy = "Check that you can read its repository, or take it out of 'submodules'."
                raise TsipkgError(error.cause, remedy) from error


def _epoch(commit_time: str) -> int:
    chosen = os.environ.get("SOURCE_DATE_EPOCH", "").strip()
    if chosen and not re.fullmatch(r"[0-9]{1,10}", chosen):
        raise UsageError(f"SOURCE_DATE_EPOCH is '{chosen}'", "Give whole seconds since 1970.")
    return int(chosen or commit_time or START_OF_1980)


def planned_source(project: Project) -> tuple[Path, str]:
    """The folder that would be built and what `prepare_source` would do, changing nothing."""
    fork = fork_of(project)
    if not fork.source.upstream:
        checked = "check that the patch is applied, and apply it if not"
        return fork.root, checked if _has_patch(fork) else "build the checkout as it is"
    applied = vendored.last_applied(fork.folder)
    if not applied:
        plan = "check out upstream and apply the patch"
    elif applied.inputs != vendored.inputs(fork):
        plan = "follow the changed patch or upstream"
    else:
        plan = "the patch is applied"
    if fork.source.copy:
        return fork.root, f"{plan}; copy what changed into the tracked tree"
    return fork.folder, plan


def clean_source(project: Project) -> list[Path]:
    """Remove what this stage made. Returns what was kept under .tsipkg/, as it holds work."""
    fork = fork_of(project)
    kept = sync_state.clean(fork)
    if (fork.work / "applying" / "plan").exists():
        kept.append(fork.work / "applying")
    # The default folder is looked at too: another recipe, or an earlier one, may have made it.
    for folder in {fork.work / "source", *([fork.folder] if fork.source.upstream else [])}:
        if vendored.is_disposable(folder):
            with files.replacing(folder) as empty:
                empty.mkdir()
            folder.rmdir()
        elif folder.exists() and folder.is_relative_to(fork.work):
            kept.append(folder)
    (fork.work / "proof.json").unlink(missing_ok=True)
    return sorted(kept)
