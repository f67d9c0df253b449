"""Checking everything that a release needs from this machine, without stopping at a failure."""

import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tsipkg import cache, process
from tsipkg.build.sharing import ccache_environment
from tsipkg.errors import TsipkgError
from tsipkg.recipe.configuration import Configuration
from tsipkg.recipe.schema.build import GoStep
from tsipkg.source.git import require_git
from tsipkg.toolchain.environments import host_arch, is_installed, locked
from tsipkg.toolchain.probes import summary
from tsipkg.toolchain.profiles import load_profile, profile_files
from tsipkg.toolchain.record import Toolchain
from tsipkg.toolchain.resolve import resolve_toolchain
from tsipkg.toolchain.sdk import FoundSdk, find_sdk
from tsipkg.toolchain.tools import program, source_of


@dataclass(frozen=True)
class Finding:
    part: str
    state: str = "ok"
    origin: str = ""
    version: str = ""
    details: str = ""


def _checked(part: str, check: Callable[[str], Finding]) -> Finding:
    try:
        return check(part)
    except TsipkgError as error:
        return Finding(part, "FAILED", details=str(error))


def examine(configurations: Sequence[Configuration], toolchain: str | None) -> list[Finding]:
    findings: list[Finding] = []
    chosen: list[Toolchain] = []
    for configuration in configurations:
        findings += _target(configuration, toolchain, chosen)
    project = configurations[0].project
    used = {toolchain or each.target.toolchain for each in configurations}
    for name in sorted(profile_files(project.root).keys() - used):
        if load_profile(name, project.root).spec.compiler:
            findings.append(_checked(f"toolchain {name}", partial(_spare, name, project.root)))
    tools = ["git", "cmake", "ninja", "ccache", "patchelf"]
    tools += ["go"] * any(isinstance(step, GoStep) for step in project.recipe.steps.values())
    tools += sorted(
        {f"qemu-{c.target.arch}" for c in configurations if c.target.arch != host_arch()}
    )
    findings += [_checked(tool, partial(_tool, next(iter(chosen), None))) for tool in tools]
    return [*findings, _checked("cache", partial(_cache, project.root))]


def _target(
    configuration: Configuration, name: str | None, chosen: list[Toolchain]
) -> list[Finding]:
    sdk: FoundSdk | None = None

    def check_sdk(part: str) -> Finding:
        nonlocal sdk
        if sdk := find_sdk(configuration):
            return Finding(part, "ok", "site", sdk.version or "", "\n".join(map(str, sdk.checked)))
        described = configuration.recipe.sdk
        hint = f"set {described.version_variable} to use one" if described else "none in the recipe"
        return Finding(part, "unused", details=hint)

    def check_compiler(part: str) -> Finding:
        chosen.append(found := resolve_toolchain(configuration, name, sdk))
        origin = found.origin + " (fallback)" * found.fallback
        return Finding(part, "ok", origin, found.version, summary(found))

    target = configuration.target_name
    return [
        _checked(f"{target} SDK", check_sdk),
        _checked(f"{target} toolchain {name or configuration.target.toolchain}", check_compiler),
    ]


def _spare(name: str, root: Path, part: str) -> Finding:
    profile = load_profile(name, root)
    origin = "locked" + ", installed" * is_installed(profile) if locked(profile) else ""
    return Finding(part, "unused", origin, details=f"probe it with --toolchain {name}")


def _tool(toolchain: Toolchain | None, name: str) -> Finding:
    if name == "ccache" and not source_of(name, toolchain):
        return Finding(name, "absent", details="Builds work without it; install it to speed them.")
    path = program(name, toolchain)
    if name == "git":
        require_git("tsipkg")
    said = process.output([path, "version" if name == "go" else "--version"], timeout=30)
    version = re.search(r"\d+(\.\d+)+", said)
    origin = "system" if isinstance(source_of(name, toolchain), Path) else "locked"
    return Finding(name, "ok", origin, version[0] if version else "")


def _cache(root: Path, part: str) -> Finding:
    shared = ccache_environment(root, "")
    folder = cache.cache_dir()
    used = sum(cache.size(folder / area) for area in cache.AREAS)
    sizes = f"{used / 1e9:.1f} of {cache.limit_bytes() / 1e9:g} GB used"
    details = [str(folder), f"{sizes}, {shutil.disk_usage(folder).free / 1e9:.0f} GB free"]
    details += ["remote storage answers"] * ("CCACHE_REMOTE_STORAGE" in shared)
    details += ["distcc answers"] * ("DISTCC_HOSTS" in shared)
    return Finding(part, details="\n".join(details))
