"""From a plan to files in dist/: repair, complete, audit, and only then write."""

import functools
import hashlib
import posixpath
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from tsipkg import cache, files, progress
from tsipkg.build.record import Built
from tsipkg.bundle.archive import write_archive
from tsipkg.bundle.audit import (
    Finding,
    Subject,
    audit,
    find_text,
    folder_pattern,
    glibc_needed,
    leak,
    remedies,
)
from tsipkg.bundle.binaries import Repair, repair_all
from tsipkg.bundle.description import builder_folders
from tsipkg.bundle.dist import leftovers
from tsipkg.bundle.libraries import native_files, run_path
from tsipkg.bundle.manifest import MANIFEST_FILE, Manifest, Packaged, encode_manifest
from tsipkg.bundle.policy import Platform, matches, numbers
from tsipkg.bundle.sbom import encode_sbom
from tsipkg.bundle.staging import Item, Plan
from tsipkg.digests import Digests, key
from tsipkg.errors import TsipkgError
from tsipkg.shipped_data import render
from tsipkg.tarball.contents import Entry

MAX_SHOWN = 20


class Memory:
    """Answers of the last run, by a hash of the question. `used` is for the next run."""

    def __init__(self, known: dict[str, str]) -> None:
        self._known = known
        self.used: dict[str, str] = {}

    def recall(self, question: object, work_out: Callable[[], str]) -> str:
        name = key(question)
        self.used[name] = self._known[name] if name in self._known else work_out()
        return self.used[name]


def assemble(
    built: Built, plan: Plan, manifest: Manifest, archive: Path, memory: Memory
) -> tuple[Packaged, dict[str, str]]:
    """The archive, and the sha256 of each file written, by name."""
    digests = plan.reader.digests
    symbols = _repair(plan, built)
    if manifest.runtime:
        _add_runtime(plan, built, manifest)
    if built.toolchain.fallback:
        manifest = _with_real_floor(manifest, plan)
    _add_generated(plan, manifest, memory)
    entries = {path: _entry(item, digests) for path, item in sorted(plan.items.items())}
    manifest = msgspec.structs.replace(manifest, files=entries)
    subject = _subject(plan, manifest)
    findings = audit(subject, Platform.of(manifest))
    if findings := findings + _leaks(plan, built, entries, memory):
        raise _refusal(archive, findings)

    described = encode_manifest(manifest)
    listed = Item("generated", described)
    items = plan.items | {MANIFEST_FILE: listed}
    for leftover in leftovers(archive):
        files.remove(leftover)
    with files.replacing(archive) as aside:
        sha256 = write_archive(
            aside,
            manifest.root,
            entries | {MANIFEST_FILE: _entry(listed, digests)},
            lambda path: items[path].content,
            first=MANIFEST_FILE,
            apart=manifest.settings,
        )
        packaged, outputs = Packaged(archive, sha256, manifest), {archive.name: sha256}
        runtime_libraries = [p for p, item in plan.items.items() if item.origin == "toolchain"]
        sbom = encode_sbom(packaged, runtime_libraries, subject.elves.values())
        for path, content in ((packaged.manifest_file, described), (packaged.sbom_file, sbom)):
            files.write(path, content)
            outputs[path.name] = hashlib.sha256(content).hexdigest()
        if symbols:
            table = {path: _entry(Item("built", file), digests) for path, file in symbols.items()}
            with files.replacing(packaged.debug_archive) as debug:
                digest = write_archive(debug, manifest.root, table, symbols.__getitem__)
            outputs[packaged.debug_archive.name] = digest
        else:
            packaged.debug_archive.unlink(missing_ok=True)
    return packaged, outputs


def _repair(plan: Plan, built: Built) -> dict[str, Path]:
    """Put repaired copies in the plan. Returns their symbols, at the paths where gdb looks."""
    repairs = {}
    for path, (source, elf) in native_files(plan, built.configuration.target.arch).items():
        name, wanted = posixpath.basename(path), run_path(plan, path, elf)
        if repair := Repair.of(name, plan.items[path], source, elf, wanted):
            repairs[path] = repair
    repaired = repair_all(set(repairs.values()), built.toolchain, plan.reader.digests)
    symbols = {}
    for path, repair in repairs.items():
        plan.items[path] = replace(plan.items[path], content=repaired[repair].file)
        if file := repaired[repair].symbols:
            symbols[posixpath.join(posixpath.dirname(path), ".debug", file.name)] = file
    return symbols


def _add_runtime(plan: Plan, built: Built, manifest: Manifest) -> None:
    from tsipkg.bundle.runtime import runtime_files

    for path, source in runtime_files(built.configuration, plan.bin).items():
        plan.add(path, Item("runtime", source, executable=bool(source.stat().st_mode & 0o100)))


def _with_real_floor(manifest: Manifest, plan: Plan) -> Manifest:
    """A compiler that serves for want of any other cannot aim at an older glibc than its own."""
    needed = glibc_needed(elf for _, elf in native_files(plan, manifest.arch).values())
    if needed is None or numbers(needed) <= numbers(manifest.glibc):
        return manifest
    progress.warn(
        f"built with the system's compiler, the {manifest.target} bundle needs glibc {needed}, "
        f"not the recipe's {manifest.glibc}; its manifest says so"
    )
    return msgspec.structs.replace(manifest, glibc=needed)


def _add_generated(plan: Plan, manifest: Manifest, memory: Memory) -> None:
    """Scripts and the README, unless the recipe ships its own."""

    def rendered() -> str:
        from tsipkg.bundle.scripts import bundle_scripts

        texts = {path: (text, True) for path, text in bundle_scripts(manifest).items()}
        if manifest.layout == "service":
            texts["README.md"] = render("bundle-readme.md.j2", manifest=manifest), False
        return files.to_json(texts).decode()

    # Importing Jinja2 takes longer than packing an edit, which changes nothing but `source`.
    question = msgspec.structs.asdict(manifest) | {"source": None}
    texts = msgspec.json.decode(memory.recall(question, rendered), type=dict[str, tuple[str, bool]])
    for path, (text, executable) in texts.items():
        if path not in plan.items:
            plan.add(path, Item("generated", text.encode(), executable=executable))


def _entry(item: Item, digests: Digests) -> Entry:
    if item.link:
        return Entry(link=item.link)
    if isinstance(item.content, bytes):
        return Entry(hashlib.sha256(item.content).hexdigest(), len(item.content), item.executable)
    return Entry(digests.of(item.content), item.content.stat().st_size, item.executable)


def _subject(plan: Plan, manifest: Manifest) -> Subject:
    sources = {p: i.content for p, i in plan.items.items() if isinstance(i.content, Path)}
    elves = {
        path: elf
        for path, source in sources.items()
        if plan.items[path].origin != "blob"
        and (elf := plan.reader.read(source, manifest.files[path].sha256))
    }
    return Subject(manifest.files, elves, sources.__getitem__)


def _private_folders(built: Built) -> list[str]:
    """The folders of this machine that no shipped file may name, less those inside another."""
    toolchain = [built.toolchain.prefix, cache.cache_dir()]
    named = [*builder_folders(built).values(), built.configuration.project.root, *toolchain]
    folders = {each for name in filter(None, named) for each in (Path(name), Path(name).resolve())}
    # Binaries record these stand-ins on purpose, and /usr is every machine's.
    recorded = built.variables.get("source_prefix", "/"), "/build", "/toolchain", "/usr/local"
    public = [Path(each) for each in recorded]
    folders = {each for each in folders if not any(path.is_relative_to(each) for path in public)}
    return sorted(str(each) for each in folders if folders.isdisjoint(each.parents))


def _leaks(plan: Plan, built: Built, entries: dict[str, Entry], memory: Memory) -> list[Finding]:
    patterns = [folder_pattern(folder) for folder in _private_folders(built)]
    excused = built.configuration.recipe.bundle.may_hold_paths
    findings = []
    for path, item in plan.items.items():
        # The others were not made on this machine.
        if item.origin in ("built", "prebuilt", "blob") and not item.link:
            search = functools.partial(find_text, item.content, patterns)
            text = memory.recall((entries[path].sha256, patterns), search)
            if text and not matches(path, excused):
                findings.append(leak(path, text))
    return findings


def _refusal(archive: Path, findings: list[Finding]) -> TsipkgError:
    lines = [f"  {finding.path} {finding.problem}" for finding in findings[:MAX_SHOWN]]
    if findings[MAX_SHOWN:]:
        lines.append(f"  and {len(findings) - MAX_SHOWN} more")
    return TsipkgError(
        "\n".join([f"the audit refused {archive.name}:", *lines]), remedies(findings)
    )
