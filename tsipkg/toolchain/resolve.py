"""Choosing one compiler: `--toolchain`, the site's, the locked one, and last the system's."""

import os
import re
import shlex
import shutil
from pathlib import Path

import msgspec

from tsipkg import process, progress
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.configuration import Configuration, expand
from tsipkg.recipe.schema.build import Arch
from tsipkg.shipped_data import TEMPLATES
from tsipkg.toolchain.environments import discard_if_damaged, host_arch, install, locked
from tsipkg.toolchain.probes import probed
from tsipkg.toolchain.profiles import Compiler, Profile, load_profile
from tsipkg.toolchain.record import Toolchain
from tsipkg.toolchain.sdk import FoundSdk
from tsipkg.toolchain.tools import program
from tsipkg.toolchain.variables import announce_ignored, base_environment

_LAUNCHERS = ("ccache", "sccache", "distcc")


def compiler_profile(name: str, root: Path) -> tuple[Profile, Compiler]:
    profile = load_profile(name, root)
    if profile.spec.compiler is None:
        raise UsageError(f"the profile '{name}' is no compiler", "`tsipkg doctor` lists those.")
    return profile, profile.spec.compiler


def served_by(name: str, configurations: list[Configuration]) -> list[Configuration]:
    """With `--toolchain` and no `--target`, the targets are those that it can build."""
    arch = compiler_profile(name, configurations[0].project.root)[1].arch
    served = [each for each in configurations if arch in (None, each.target.arch)]
    left = {each.target_name for each in configurations} - {each.target_name for each in served}
    if served and left:
        progress.note(f"leaving out {', '.join(sorted(left))}: {name} builds only for {arch}")
    return served or configurations


def resolve_toolchain(
    configuration: Configuration, name: str | None = None, sdk: FoundSdk | None = None
) -> Toolchain:
    """The probed toolchain for a build. `name` is the value of `--toolchain`."""
    project, arch = configuration.project, configuration.target.arch
    profile, compiler = compiler_profile(name or configuration.target.toolchain, project.root)
    if compiler.arch not in (None, arch):
        raise UsageError(
            f"the toolchain {profile.name} builds for {compiler.arch}, "
            f"but {configuration.target_name} is {arch}",
            "Choose another toolchain or another --target.",
        )
    toolchain = _site(configuration, profile, compiler, sdk, by_name=bool(name))
    if toolchain is None and locked(profile):
        prefix = install(profile)
        try:
            toolchain = probed(_locked(profile, compiler, arch), configuration)
        except TsipkgError:
            # Tried again even if it is whole, since another build may have just mended it.
            discard_if_damaged(prefix)
            toolchain = probed(_locked(profile, compiler, arch), configuration)
    if toolchain is None:
        toolchain = probed(_system(arch), configuration)
        if compiler.arch:
            progress.warn(
                f"no lock or site install of {profile.name} fits this host, so {toolchain.cxx} "
                f"{toolchain.version} builds {configuration.target_name}. To publish such a "
                "build, choose it by name: --toolchain system."
            )
            toolchain = msgspec.structs.replace(toolchain, fallback=True)
    announce_ignored(toolchain.origin)
    return toolchain


def _locked(profile: Profile, compiler: Compiler, arch: Arch) -> Toolchain:
    prefix = install(profile)
    return Toolchain(
        profile=profile.name,
        origin="locked",
        arch=arch,
        cc=prefix / "bin" / f"{compiler.triple}-gcc",
        cxx=prefix / "bin" / f"{compiler.triple}-g++",
        prefix=prefix,
        packages=locked(profile) or (),
    )


def _site(
    configuration: Configuration,
    profile: Profile,
    compiler: Compiler,
    sdk: FoundSdk | None,
    by_name: bool,
) -> Toolchain | None:
    arch, flags, site_file = configuration.target.arch, list[str](), None
    if folder := os.environ.get(compiler.site_variable or "", "").strip():
        named_by = f"{compiler.site_variable}={folder}"
        cc, cxx = (
            _in_install(Path(folder).expanduser(), arch, n, named_by) for n in ("gcc", "g++")
        )
    elif compiler.arch and sdk and sdk.toolchain_file:
        site_file, named_by = sdk.toolchain_file, str(sdk.toolchain_file)
        cc, cxx, flags = _from_toolchain_file(site_file, configuration, sdk)
    else:
        return None
    prefix = cc.parent.parent
    candidate = Toolchain(
        profile=profile.name,
        origin="site",
        arch=arch,
        cc=cc,
        cxx=cxx,
        prefix=None if prefix in (Path("/"), Path("/usr")) else prefix,
        site_file=site_file,
        flags=tuple(flags),
    )
    try:
        toolchain = probed(candidate, configuration)
    except TsipkgError as error:
        raise TsipkgError(f"{named_by}: {error.cause}", error.remedy) from error
    if any(f"{toolchain.version}.".startswith(f"{version}.") for version in compiler.accepts):
        return toolchain
    refusal = (
        f"{named_by} gives version {toolchain.version}, "
        f"but the profile {profile.name} accepts {' and '.join(compiler.accepts) or 'none'}"
    )
    if by_name and locked(profile):
        progress.warn(f"{refusal}; its locked compiler is used")
        return None
    raise TsipkgError(
        refusal,
        f"Use the locked compiler with --toolchain {profile.name}, "
        "or accept this version in a profile of your own in toolchains/.",
    )


def _in_install(folder: Path, arch: Arch, name: str, named_by: str) -> Path:
    programs = folder.absolute() / "bin"
    for pattern in (f"{arch}-*-{name}", name, f"*-{name}"):
        for path in sorted(programs.glob(pattern)):
            return _behind_launcher(str(path))
    raise TsipkgError(
        f"{named_by}, but there is no {name} in {programs}",
        "Point it at the folder that holds bin/, or unset it to use the locked compiler.",
    )


def _from_toolchain_file(
    path: Path, configuration: Configuration, sdk: FoundSdk
) -> tuple[Path, Path, list[str]]:
    variables = configuration.variables | sdk.folders
    own = configuration.recipe.sdk.environment if configuration.recipe.sdk else {}
    environment = base_environment("site") | {k: expand(v, variables) for k, v in own.items()}
    cmake = shutil.which("cmake") or program("cmake")
    script = TEMPLATES / "read-toolchain.cmake"
    printed = process.output([cmake, f"-DFILE={path}", "-P", script], env=environment)
    chosen = dict(re.findall(r"(?m)^-- tsipkg (\w+)=(.*)$", printed))
    if not (chosen["C_COMPILER"] and chosen["CXX_COMPILER"]):
        raise TsipkgError(f"{path} does not name a C and a C++ compiler", "Check the SDK.")
    flags = [f"--sysroot={chosen['SYSROOT']}"] if chosen["SYSROOT"] else []
    return _behind_launcher(chosen["C_COMPILER"]), _behind_launcher(chosen["CXX_COMPILER"]), flags


def _behind_launcher(name: str) -> Path:
    """The compiler that `name` runs, past any link to ccache that stands in front of it."""
    candidates = [shutil.which(name)] if "/" in name else []
    if not candidates or candidates[0]:
        candidates += [shutil.which(Path(name).name, path=each) for each in os.get_exec_path()]
    for found in filter(None, candidates):
        if Path(found).resolve().name not in _LAUNCHERS:
            return Path(found).absolute()
    raise TsipkgError(
        f"there is no compiler '{name}'",
        "Install it, or name another with --toolchain; for the system's, set CC and CXX.",
    )


def _system(arch: Arch) -> Toolchain:
    def choose(variable: str, name: str) -> Path:
        words = [
            w for w in shlex.split(os.environ.get(variable, "")) if Path(w).name not in _LAUNCHERS
        ]
        default = name if arch == host_arch() else f"{arch}-linux-gnu-{name}"
        return _behind_launcher(words[0] if words else default)

    cc, cxx = choose("CC", "gcc"), choose("CXX", "g++")
    return Toolchain(profile="system", origin="system", arch=arch, cc=cc, cxx=cxx)
