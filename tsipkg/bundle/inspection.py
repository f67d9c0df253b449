"""Auditing anybody's tarball, and comparing two. Nothing in them is run."""

import posixpath
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from tsipkg import files
from tsipkg.bundle.audit import Finding, Subject, audit, find_text, glibc_needed, leak
from tsipkg.bundle.elf import Elf, read_elf, read_symbols
from tsipkg.bundle.manifest import MANIFEST_FILE, MAX_MANIFEST_BYTES, Manifest, decode_manifest
from tsipkg.bundle.policy import Platform, matches, policy
from tsipkg.tarball.contents import Entry
from tsipkg.tarball.unpack import extract

REPORT_FORMAT = 1


class Binary(msgspec.Struct, frozen=True):
    path: str
    machine: str
    size: int
    glibc: str | None
    needed: tuple[str, ...]
    run_path: tuple[str, ...]


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """How one path differs from the older archive. A size is None where there is no file."""

    path: str
    kind: Literal["added", "removed", "changed"]
    old_size: int | None
    new_size: int | None
    notes: tuple[str, ...] = ()
    needed_added: tuple[str, ...] = ()
    needed_removed: tuple[str, ...] = ()
    symbols_added: tuple[str, ...] = ()
    symbols_removed: tuple[str, ...] = ()


class Report(msgspec.Struct, frozen=True, kw_only=True):
    format: int = REPORT_FORMAT
    archive: str
    sha256: str
    root: str
    release: str | None
    """Name, version and target, if the archive has a manifest."""
    blob_kind: str | None
    platform: Platform
    glibc_needed: str | None
    files: int
    size: int
    binaries: list[Binary]
    findings: list[Finding]
    changes: list[Change] | None


@dataclass(frozen=True)
class _Opened:
    root: str
    subject: Subject
    manifest: Manifest | None
    refused: Mapping[str, str]


@contextmanager
def _opened(archive: Path) -> Iterator[_Opened]:
    with tempfile.TemporaryDirectory(prefix="tsipkg-inspect-") as scratch:
        found = extract(archive, Path(scratch))
        root = found.root
        folder, start = Path(scratch, root), f"{root}/" if root else ""
        entries = {path.removeprefix(start): entry for path, entry in found.entries.items()}
        manifest = None
        if (listed := entries.get(MANIFEST_FILE)) and not listed.link:
            with (folder / MANIFEST_FILE).open("rb") as file:
                manifest = decode_manifest(file.read(MAX_MANIFEST_BYTES), archive)
            del entries[MANIFEST_FILE]
        blobs = {blob for k in manifest.kernels for blob in k.blobs} if manifest else set()
        skipped = {"", *(entries[blob].sha256 for blob in blobs & entries.keys())}
        first = {entry.sha256: path for path, entry in entries.items()}
        read = {sha: read_elf(folder / path) for sha, path in first.items() if sha not in skipped}
        elves = {path: elf for path, entry in entries.items() if (elf := read.get(entry.sha256))}
        folders = frozenset(path.removeprefix(start) for path in found.folders if path != root)
        subject = Subject(entries, elves, folder.joinpath, folders)
        yield _Opened(root, subject, manifest, found.refused)


def inspect_archive(
    archive: Path,
    against: Path | None = None,
    *,
    arch: str | None = None,
    glibc: str | None = None,
    libraries: Sequence[str] = (),
) -> Report:
    """`arch` and `glibc` override the archive's manifest, and `libraries` add to it."""
    with _opened(archive) as new:
        subject, manifest = new.subject, new.manifest
        stated = Platform.of(manifest) if manifest else _presumed(subject, archive)
        platform = msgspec.structs.replace(
            stated,
            arch=arch or stated.arch,
            glibc=glibc or stated.glibc,
            libraries=(*stated.libraries, *libraries),
        )
        findings = [Finding("member", path, why) for path, why in new.refused.items()]
        findings += audit(subject, platform)
        findings += _unlike_manifest(subject.entries, manifest) if manifest else _leaks(subject)
        changes = None
        if against:
            with _opened(against) as old:
                changes = _changes(old.subject, subject)
    return Report(
        archive=archive.name,
        sha256=files.sha256(archive),
        root=new.root,
        release=f"{manifest.name} {manifest.version} for {manifest.target}" if manifest else None,
        blob_kind=manifest.blob_kind if manifest else None,
        platform=platform,
        glibc_needed=glibc_needed(subject.elves.values()),
        files=len(subject.entries),
        size=sum(entry.size for entry in subject.entries.values()),
        binaries=[
            Binary(p, e.machine, subject.entries[p].size, glibc_needed([e]), e.needed, e.run_path)
            for p, e in sorted(subject.elves.items())
        ],
        findings=findings,
        changes=changes,
    )


def _presumed(subject: Subject, archive: Path) -> Platform:
    """Without a manifest: the machine in the archive's name, else that of most of its files."""
    words = {"arm64": "aarch64", "aarch64": "aarch64", "x86_64": "x86_64", "amd64": "x86_64"}
    named = {arch for word, arch in words.items() if word in archive.name.lower()}
    native = (e for p, e in sorted(subject.elves.items()) if not matches(p, policy().device_code))
    common = Counter(elf.machine for elf in native if elf.machine).most_common(1)
    arch = named.pop() if len(named) == 1 else common[0][0] if common else None
    return Platform(arch=arch, glibc=None, libraries=policy().glibc_libraries)


def _leaks(subject: Subject) -> Iterator[Finding]:
    texts: dict[str, str] = {}
    for path in sorted(subject.elves):
        digest = subject.entries[path].sha256
        if digest not in texts:
            texts[digest] = find_text(subject.locate(path), [policy().foreign_build_path])
        if texts[digest]:
            yield leak(path, texts[digest])


def _unlike_manifest(entries: Mapping[str, Entry], manifest: Manifest) -> Iterator[Finding]:
    for path in sorted(entries.keys() | manifest.files.keys()):
        if path not in entries:
            yield Finding("manifest", path, "is in the manifest, but not in the archive")
        elif path not in manifest.files:
            yield Finding("manifest", path, "is not in the manifest")
        elif entries[path] != manifest.files[path]:
            yield Finding("manifest", path, "differs from what the manifest says of it")


def _changes(old: Subject, new: Subject) -> list[Change]:
    gone, come = old.entries.keys() - new.entries.keys(), new.entries.keys() - old.entries.keys()
    pairs = {path: path for path in old.entries.keys() & new.entries.keys()}
    # A new release of libx.so.1.2 is libx.so.1.3, and its symbols are what a reader asks about.
    renamed = {_library(old, path): path for path in sorted(gone & old.elves.keys())}
    for path in sorted(come & new.elves.keys()):
        if before := renamed.pop(_library(new, path), None):
            pairs[path] = before
    changes = [Change(p, "removed", old.entries[p].size, None) for p in gone - set(pairs.values())]
    changes += [Change(p, "added", None, new.entries[p].size) for p in come - pairs.keys()]
    for path, before in pairs.items():
        if before != path or old.entries[before] != new.entries[path]:
            changes.append(_change(old, before, new, path))
    return sorted(changes, key=lambda change: change.path)


def _library(subject: Subject, path: str) -> str:
    folder, name = posixpath.split(path)
    return f"{folder}/{name.partition('.so.')[0]}.so" if subject.elves[path].soname else path


def _exports(subject: Subject, path: str) -> set[str]:
    symbols = read_symbols(subject.locate(path)) if path in subject.elves else []
    return {symbol.name for symbol in symbols if symbol.exported}


def _change(old: Subject, before: str, new: Subject, path: str) -> Change:
    was, now = old.entries[before], new.entries[path]
    old_elf, new_elf = old.elves.get(before, Elf()), new.elves.get(path, Elf())
    old_symbols, new_symbols = _exports(old, before), _exports(new, path)
    compared = {
        "name": (before, path),
        "link": (was.link, now.link),
        "mode": tuple("executable" if each.executable else "plain" for each in (was, now)),
        "machine": (old_elf.machine, new_elf.machine),
        "SONAME": (old_elf.soname, new_elf.soname),
        "glibc": (glibc_needed([old_elf]), glibc_needed([new_elf])),
        "run path": (":".join(old_elf.run_path), ":".join(new_elf.run_path)),
    }
    return Change(
        path,
        "changed",
        was.size,
        now.size,
        tuple(f"{k}: {a or 'none'} -> {b or 'none'}" for k, (a, b) in compared.items() if a != b),
        tuple(sorted(set(new_elf.needed) - set(old_elf.needed))),
        tuple(sorted(set(old_elf.needed) - set(new_elf.needed))),
        tuple(sorted(new_symbols - old_symbols)),
        tuple(sorted(old_symbols - new_symbols)),
    )
