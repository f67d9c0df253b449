"""Filling in a manifest from a build and its plan."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from typing import Any

import msgspec

from tsipkg.build.record import Built
from tsipkg.bundle.manifest import Compiler, Kernel, Manifest
from tsipkg.bundle.names import root_name
from tsipkg.bundle.staging import BLOBS, Plan
from tsipkg.recipe.configuration import expand
from tsipkg.recipe.schema.bundle import Service
from tsipkg.recipe.schema.smoke import Smoke


def builder_folders(built: Built) -> dict[str, str]:
    """Those of the build's variables that are folders of this machine."""
    named = built.variables.items()
    return {name: text for name, text in named if text.startswith("/") and name != "source_prefix"}


def describe(built: Built, plan: Plan) -> Manifest:
    """The manifest, but for the hashes of its files."""
    configuration, toolchain = built.configuration, built.toolchain
    bundle, target = configuration.recipe.bundle, configuration.target
    private = builder_folders(built)
    variables = {name: text for name, text in built.variables.items() if name not in private}
    kernels = _kernels(plan, bundle.blob_lookup, variables, generated=built.blobs is not None)
    script_folder = bundle.device_folder if bundle.layout == "service" else None
    return Manifest(
        name=configuration.recipe.name,
        version=configuration.version,
        target=configuration.target_name,
        arch=target.arch,
        cpu=target.cpu,
        emulated_cpu=target.emulated_cpu,
        glibc=target.glibc,
        system_libraries=target.system_libraries,
        board_libraries=built.board_libraries,
        symbol_versions=bundle.symbol_versions,
        mode=configuration.mode,
        variant=configuration.variant,
        switches=configuration.switches,
        flavour=configuration.flavour,
        layout=bundle.layout,
        root=root_name(configuration),
        programs=tuple(plan.programs),
        library_folders=tuple(dict.fromkeys([plan.bin or ".", plan.lib or "."])),
        blobs_folder=BLOBS if kernels else None,
        # Prebuilt blobs are not known to be simulated, so they need what the SDK's need.
        blob_kind=(built.blob_kind or "sdk") if kernels else None,
        kernels=kernels,
        source_prefix=variables.get("source_prefix", ""),
        settings=tuple(plan.settings),
        setup_script=bundle.setup_script
        and posixpath.join(script_folder or "", bundle.setup_script),
        service=bundle.service and _service(bundle.service, variables),
        runtime=bundle.runtime,
        smoke=msgspec.convert(
            _filled(msgspec.to_builtins(configuration.recipe.smoke), variables), Smoke
        ),
        source=built.source.record,
        toolchain=Compiler(
            profile=toolchain.profile,
            origin=toolchain.origin,
            fallback=toolchain.fallback,
            version=toolchain.version,
            packages=toolchain.packages,
        ),
        sdk_version=built.sdk_version,
        tools=dict(sorted(built.tools.items())),
        defines=built.defines,
        options=built.options,
        flags=built.flags,
    )


def _kernels(
    plan: Plan, lookup: str | None, variables: Mapping[str, str], generated: bool
) -> tuple[Kernel, ...]:
    blobs: dict[str, list[str]] = {}
    for path in sorted(plan.under(BLOBS)):
        if generated or path.endswith(".blob"):
            name = path.partition("/")[0] if "/" in path else posixpath.splitext(path)[0]
            blobs.setdefault(name, []).append(f"{BLOBS}/{path}")
    return tuple(
        Kernel(
            name=name,
            blobs=tuple(paths),
            lookup=lookup and expand(lookup, {**variables, "kernel": name}),
        )
        for name, paths in blobs.items()
    )


def _service(service: Service, variables: Mapping[str, str]) -> Service:
    known = {**variables, "port": str(service.port)}
    return msgspec.structs.replace(
        service,
        command=shlex.join(expand(word, known) for word in shlex.split(service.command)),
        environment={name: expand(text, known) for name, text in service.environment.items()},
    )


def _filled(value: Any, variables: Mapping[str, str]) -> Any:
    """Unlike `expand`, this leaves unknown variables and escapes for the smoke test to fill."""
    if isinstance(value, str):
        return re.sub(r"(?<!\$)\$\{(\w+)\}", lambda m: variables.get(m[1], m[0]), value)
    if isinstance(value, dict):
        # In a regular expression, the + of a version is still text.
        escaped = {name: re.escape(text) for name, text in variables.items()}
        return {
            name: _filled(
                item, escaped if name == "matches" and isinstance(item, str) else variables
            )
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_filled(item, variables) for item in value]
    return value
