"""The package stage: decide whether a build's archive is current, and if not have it written."""

import hashlib
from pathlib import Path

import msgspec

from tsipkg import files, progress
from tsipkg.build.record import Built
from tsipkg.bundle.description import builder_folders, describe
from tsipkg.bundle.dist import made_files, record_checksums
from tsipkg.bundle.elf import Elf, ElfReader
from tsipkg.bundle.libraries import bring_libraries
from tsipkg.bundle.manifest import MANIFEST_SUFFIX, Manifest, Packaged, decode_manifest, sidecar
from tsipkg.bundle.names import archive_path
from tsipkg.bundle.staging import Plan, add_second_names, declared_files
from tsipkg.digests import key
from tsipkg.shipped_data import PACKAGE, TEMPLATES, TOOLCHAINS, code_key

__all__ = ["archive_path", "made_files", "package"]


class _State(msgspec.Struct):
    """What the last run started from, wrote and learnt."""

    code: str = ""
    keys: dict[str, str] = {}
    items: dict[str, str] = {}
    outputs: dict[str, str] = {}
    elves: dict[str, Elf | None] = {}
    answers: dict[str, str] = {}


def package(built: Built) -> Packaged:
    """Write the build's audited archive and its sidecars to dist/, unless they are current."""
    configuration = built.configuration
    project, bundle = configuration.project, configuration.recipe.bundle
    archive, digests = archive_path(configuration), project.digests
    title, state_file = f"package {configuration.label}", configuration.folder / "package.json"
    code = code_key(digests, PACKAGE / "bundle", PACKAGE / "tarball", TEMPLATES, TOOLCHAINS)
    last = files.load_state(state_file, _State) or _State()
    if last.code != code:
        last.elves, last.answers = {}, {}

    plan = declared_files(built, ElfReader(digests, last.elves))
    bring_libraries(plan, built)
    if bundle.layout == "service":
        add_second_names(plan, bundle.device_folder)
    manifest = describe(built, plan)
    now = _State(code, _keys(built, manifest), _item_keys(plan))

    if reason := _reason(last, now, archive, plan):
        from tsipkg.bundle.assembly import Memory, assemble

        with progress.activity(title) as work:
            memory = Memory(last.answers)
            packaged, now.outputs = assemble(built, plan, manifest, archive, memory)
            now.elves, now.answers = plan.reader.used, memory.used
            files.save_state(state_file, now)
            size = archive.stat().st_size
            weight = f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.0f} kB"
            work.outcome = f"dist/{archive.name}, {weight}, as {reason}"
    else:
        beside, now.outputs = sidecar(archive, MANIFEST_SUFFIX), last.outputs
        manifest = decode_manifest(beside.read_bytes(), beside)
        packaged = Packaged(archive, last.outputs[archive.name], manifest)
        progress.note(f"{title}: dist/{archive.name} is current")
    record_checksums(project, now.outputs)
    return packaged


def _keys(built: Built, manifest: Manifest) -> dict[str, str]:
    """By what a user is told has changed."""
    configuration = built.configuration
    runtime = ""
    if manifest.runtime:
        from tsipkg.bundle.runtime import runtime_key

        runtime = runtime_key(configuration)
    return {
        "the toolchain": key(manifest.toolchain, built.toolchain.identity),
        "the source's revision": key(manifest.source),
        "tsirt": runtime,
        "the recipe": key(manifest, configuration.recipe.bundle, builder_folders(built)),
    }


def _item_keys(plan: Plan) -> dict[str, str]:
    keys = {}
    for path, item in plan.items.items():
        if isinstance(item.content, Path):
            digest = plan.reader.digests.of(item.content)
        else:
            digest = item.link or hashlib.sha256(item.content).hexdigest()
        keys[path] = f"{item.origin} {item.executable:d} {digest}"
    return keys


def _reason(last: _State, now: _State, archive: Path, plan: Plan) -> str:
    """Why the archive must be written; empty if it need not."""
    if archive.name not in last.outputs:
        return "it is new"
    if changed := sorted({path for path, _ in last.items.items() ^ now.items.items()}):
        return changed[0] + (f" and {len(changed) - 1} more" if changed[1:] else "") + " changed"
    for what, value in now.keys.items():
        if last.keys.get(what) != value:
            return f"{what} changed"
    if last.code != now.code:
        return "tsipkg changed"
    for name, digest in last.outputs.items():
        if plan.reader.digests.of(archive.with_name(name)) != digest:
            return f"dist/{name} was altered or removed"
    return ""
