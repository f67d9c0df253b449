"""A CycloneDX 1.6 bill of materials, made from the manifest.

It is written as plain JSON, so that packing an edit need not import CycloneDX's library and build
an object for each file. The tests hold it to that library's schema.
"""

import posixpath
import re
import uuid
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import msgspec

import tsipkg
from tsipkg.bundle.elf import Elf
from tsipkg.bundle.manifest import Manifest, Packaged
from tsipkg.toolchain.record import Package

Node = dict[str, Any]


def _component(kind: str, name: str, version: str | None = None, **more: object) -> Node:
    node = {"type": kind, "bom-ref": f"{kind}:{name}", "name": name, "version": version, **more}
    return {field: value for field, value in node.items() if value}


def _hashes(sha256: str) -> list[Node]:
    return [{"alg": "SHA-256", "content": sha256}]


def _properties(**values: object) -> list[Node]:
    named = {name.replace("_", "-"): value for name, value in values.items() if value}
    return [{"name": f"tsipkg:{name}", "value": str(value)} for name, value in named.items()]


def _from_conda(package: Package) -> Node:
    query = f"build={quote(package.build)}&channel=conda-forge&subdir={package.subdir}"
    return {
        "version": package.version,
        "purl": f"pkg:conda/{package.name}@{quote(package.version)}?{query}",
        "licenses": package.license and [{"license": {"name": package.license}}],
    }


def _compiler_libraries(manifest: Manifest, paths: Iterable[str]) -> Iterator[Node]:
    """conda-forge has a package for each, except that a cross compiler carries its own."""
    packages = {package.name: package for package in manifest.toolchain.packages}
    compiler = next((p for name, p in packages.items() if name.startswith("gcc_impl")), None)
    stems = {posixpath.basename(path).partition(".so")[0] for path in paths}
    for stem in sorted(stems):
        name = stem.replace("++", "xx").removesuffix("_s")
        package = packages.get(name, compiler)
        version = manifest.toolchain.version if name in ("libstdcxx", "libgcc", "libgomp") else None
        yield _component(
            "library", name, **(_from_conda(package) if package else {"version": version})
        )


def _wheels(manifest: Manifest) -> Iterator[Node]:
    for path in manifest.files:
        if path.endswith("/METADATA") and (
            found := re.search(r"([\w.]+)-([^/-]+)\.dist-info/", path)
        ):
            name = found[1].lower().replace("_", "-")
            wheel = _component("library", name, found[2], purl=f"pkg:pypi/{name}@{quote(found[2])}")
            yield wheel | {"bom-ref": f"wheel:{posixpath.dirname(path)}"}
    if manifest.runtime:
        yield _component("application", "tsirt", tsipkg.__version__)


def _go_modules(elves: Iterable[Elf]) -> Iterator[Node]:
    for path, version in sorted({module for elf in elves for module in elf.go_modules}):
        purl = f"pkg:golang/{quote(path)}@{quote(version)}"
        yield _component("library", path, version, purl=purl) | {"bom-ref": purl}


def _pedigree(manifest: Manifest) -> Node:
    source, pedigree = manifest.source, {}
    if source.base:
        upstream = _component("library", source.upstream or "upstream", source.base)
        pedigree["ancestors"] = [upstream | {"bom-ref": "upstream"}]
    if source.commit:
        pedigree["commits"] = [{"uid": source.commit}]
    if source.patch_sha256:
        pedigree["patches"] = [{"type": "unofficial"}]
    return pedigree


def encode_sbom(
    packaged: Packaged, compiler_libraries: Iterable[str], elves: Iterable[Elf]
) -> bytes:
    """`compiler_libraries` are the paths of the files that came from the toolchain."""
    manifest, toolchain = packaged.manifest, packaged.manifest.toolchain
    release = _component(
        "application",
        manifest.name,
        manifest.version,
        hashes=_hashes(packaged.sha256),
        pedigree=_pedigree(manifest),
        properties=_properties(
            archive=packaged.archive.name,
            target=manifest.target,
            arch=manifest.arch,
            glibc=manifest.glibc,
            mode=manifest.mode,
            variant=manifest.variant,
            switches=",".join(manifest.switches),
            blob_kind=manifest.blob_kind,
            sdk_version=manifest.sdk_version,
            patch_sha256=manifest.source.patch_sha256,
            uncommitted_sources=manifest.source.dirty and "true",
        ),
    ) | {"bom-ref": "release"}
    parts = [*_compiler_libraries(manifest, compiler_libraries), *_wheels(manifest)]
    parts += _go_modules(elves)
    parts += [
        _component("file", path, hashes=_hashes(entry.sha256))
        for path, entry in manifest.files.items()
        if not entry.link
    ]
    versions = {
        "tsipkg": tsipkg.__version__,
        toolchain.profile: toolchain.version,
        **manifest.tools,
    }
    tools = [_component("application", name, version) for name, version in versions.items()]
    tools += [_component("application", p.name, **_from_conda(p)) for p in toolchain.packages]
    # It has no time stamp, and its serial number follows from the archive: it is reproducible too.
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"sha256:{packaged.sha256}").urn,
        "version": 1,
        "metadata": {"tools": {"components": tools}, "component": release},
        "components": parts,
        "dependencies": [{"ref": "release", "dependsOn": [part["bom-ref"] for part in parts]}],
    }
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"
