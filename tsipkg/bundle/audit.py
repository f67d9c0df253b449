"""Will these files load on that machine? The audit only reads."""

import mmap
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tsipkg.bundle.elf import Elf, Need, read_symbols
from tsipkg.bundle.policy import Platform, matches, numbers, policy, split_version
from tsipkg.tarball.contents import Entry, folders_of, follow

_ORIGIN = re.compile(r"\$(?:ORIGIN|\{ORIGIN\})(?=/|$)")


class Finding(msgspec.Struct, frozen=True, order=True):
    """`problem` continues a sentence that `path` begins. The policy has each rule's remedy."""

    rule: str
    path: str
    problem: str


@dataclass(frozen=True)
class Subject:
    """A bundle's files by path under its root, and where the bytes of each can be read."""

    entries: Mapping[str, Entry]
    elves: Mapping[str, Elf]
    locate: Callable[[str], Path]
    empty_folders: frozenset[str] = frozenset()


def from_origin(entry: str, folder: str) -> str | None:
    """The folder that a run path entry names for a file in `folder`; None without $ORIGIN."""
    origin = _ORIGIN.match(entry)
    return (folder or ".") + entry[origin.end() :] if origin else None


def audit(subject: Subject, platform: Platform) -> list[Finding]:
    findings = list(_links(subject))
    native = {}
    for path, elf in subject.elves.items():
        if matches(path, policy().device_code):
            continue
        if elf.damage:
            findings.append(Finding("damaged", path, f"is no usable ELF file: {elf.damage}"))
        elif platform.arch and elf.machine != platform.arch:
            problem = f"is built for {elf.machine}, but the bundle is for {platform.arch}"
            findings.append(Finding("machine", path, problem))
        else:
            native[path] = elf
    providers = _providers(subject, native)
    for path, elf in native.items():
        findings += _loading(subject, path, elf, providers[path], platform)
        findings += _versions(subject, path, elf, providers[path], platform)
    return sorted(findings)


def _links(subject: Subject) -> Iterator[Finding]:
    folders = folders_of(subject.entries) | subject.empty_folders
    for path, entry in subject.entries.items():
        if entry.link:
            end = follow(subject.entries, path)
            if end is None or (end not in subject.entries and end not in folders):
                fault = "loops or leaves the bundle" if end is None else "is not in the bundle"
                yield Finding("link", path, f"is a link to {entry.link}, which {fault}")


def _search_folder(subject: Subject, path: str, entry: str) -> str | None:
    folder = from_origin(entry, posixpath.dirname(path))
    return None if folder is None else follow(subject.entries, folder)


def _providers(subject: Subject, elves: Mapping[str, Elf]) -> dict[str, dict[str, str]]:
    """For each file, the bundled file that the loader would find for each library it needs."""
    own = {
        path: [_search_folder(subject, path, entry) for entry in elf.run_path]
        for path, elf in elves.items()
    }
    handed_down: dict[str, dict[str | None, None]] = {path: {} for path in elves}
    providers: dict[str, dict[str, str]] = {path: {} for path in elves}
    waiting = dict.fromkeys(elves)
    while waiting:
        path, _ = waiting.popitem()
        elf = elves[path]
        takes = elf.inherited or not elf.run_path
        folders = dict.fromkeys(own[path]) | (handed_down[path] if takes else {})
        gives = folders if elf.inherited else handed_down[path]
        for name in elf.needed:
            places = (posixpath.join(folder, name) for folder in folders if folder is not None)
            ends = (follow(subject.entries, place) for place in places if "/" not in name)
            if found := next((end for end in ends if end in elves), None):
                providers[path][name] = found
                if gives.keys() - handed_down[found].keys():
                    handed_down[found] |= gives
                    waiting[found] = None
    return providers


def _loading(
    subject: Subject, path: str, elf: Elf, providers: Mapping[str, str], platform: Platform
) -> Iterator[Finding]:
    usual = policy().loaders.get(elf.machine, elf.loader)
    if elf.loader and elf.loader != usual:
        yield Finding("loader", path, f"asks for the loader {elf.loader}, not {usual}")
    for entry in dict.fromkeys(elf.run_path):
        if _search_folder(subject, path, entry) is None:
            shown = entry or "an empty entry, which means the working folder,"
            yield Finding("run-path", path, f"has {shown} in its run path")
    of_wheel = policy().wheel_libraries if matches(path, policy().wheel_files) else ()
    for name in elf.needed:
        if name not in providers and not matches(name, platform.libraries + of_wheel):
            problem = f"needs {name}, which is neither the system's nor bundled on its run path"
            yield Finding("library", path, problem)


def _versions(
    subject: Subject, path: str, elf: Elf, providers: Mapping[str, str], platform: Platform
) -> Iterator[Finding]:
    """One finding for each library, about the newest version that it lacks."""
    newest = platform.newest_versions()
    lacking: dict[str, tuple[Need, str]] = {}
    for need in sorted(elf.needs, key=lambda need: numbers(split_version(need.version)[1])):
        family, number = split_version(need.version)
        if provider := providers.get(need.library):
            defined = subject.elves[provider].versions
            # The loader lets a library without any versions pass.
            if defined and need.version not in defined:
                kin = [name for name in defined if split_version(name)[0] == family]
                has = f"has up to {max(kin, key=numbers)}" if kin else "lacks it"
                lacking[need.library] = need, f"the bundled {provider} {has}"
        elif need.version == "GLIBC_PRIVATE":
            lacking[need.library] = need, "that holds only for the glibc it was built with"
        elif family in newest and numbers(number) > numbers(newest[family]):
            lacking[need.library] = need, f"the target has {family}_{newest[family]}"
    symbols = read_symbols(subject.locate(path)) if lacking else []
    for need, lack in lacking.values():
        name = min((each.name for each in symbols if each.version_index == need.index), default="")
        wanted = f"{name}@{need.version}" if name else need.version
        yield Finding("version", path, f"needs {wanted} from {need.library}, but {lack}")


def glibc_needed(elves: Iterable[Elf]) -> str | None:
    """The oldest glibc that all of these load with."""
    versions = (split_version(need.version) for elf in elves for need in elf.needs)
    found = [number for family, number in versions if family == "GLIBC" and number]
    return max(found, key=numbers, default=None)


def folder_pattern(folder: str) -> str:
    """Matches a path in `folder`. A name as short as /src counts only at the start of a path."""
    text = re.escape(folder)
    start = rf"(?<![\w.-]{text})" if folder.count("/") == 1 else ""
    return rf"{text}{start}(?![\w.+-])[^\x00-\x20\x7f\"']{{0,120}}"


def find_text(content: Path | bytes, patterns: Iterable[str]) -> str:
    """The first match of a pattern in a file of any size, or empty text."""
    with ExitStack() as stack:
        data: bytes | mmap.mmap = content if isinstance(content, bytes) else b""
        if isinstance(content, Path) and content.stat().st_size:
            file = stack.enter_context(content.open("rb"))
            data = stack.enter_context(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        for pattern in patterns:
            if found := re.search(os.fsencode(pattern), data):
                return found[0].rstrip(b"\0").decode(errors="replace")
    return ""


def leak(path: str, text: str) -> Finding:
    return Finding("build-path", path, f"holds a path of the build machine: {text}")


def remedies(findings: Iterable[Finding]) -> str:
    return "\n".join(dict.fromkeys(policy().remedies[finding.rule] for finding in findings))
