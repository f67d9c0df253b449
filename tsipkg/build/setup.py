"""The one compiler, set of flags and environment that every step of a build gets."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from tsipkg import files
from tsipkg.build.jobs import Jobs
from tsipkg.build.sharing import ccache_environment
from tsipkg.digests import Digests
from tsipkg.errors import UsageError
from tsipkg.recipe.configuration import Configuration, expand
from tsipkg.recipe.schema.build import Settings
from tsipkg.source.prepare import START_OF_1980
from tsipkg.toolchain.environments import host_arch
from tsipkg.toolchain.record import Toolchain
from tsipkg.toolchain.resolve import resolve_toolchain
from tsipkg.toolchain.sdk import FoundSdk, find_sdk
from tsipkg.toolchain.tools import program, source_of
from tsipkg.toolchain.variables import base_environment


@dataclass(frozen=True)
class Setup:
    configuration: Configuration
    toolchain: Toolchain
    sdk: FoundSdk | None
    source: Path
    jobs: Jobs

    @property
    def epoch(self) -> str:
        """What `__DATE__` says. The commit's time would make every object stale at each commit."""
        return os.environ.get("SOURCE_DATE_EPOCH", "").strip() or str(START_OF_1980)

    @property
    def digests(self) -> Digests:
        return self.configuration.project.digests

    @property
    def root(self) -> Path:
        return self.configuration.project.root

    @property
    def out(self) -> Path:
        return self.configuration.folder / "out"

    @property
    def is_cross(self) -> bool:
        return self.toolchain.arch != host_arch()

    @property
    def needs_own_runtime(self) -> bool:
        """What it compiles runs here, but the host's libstdc++ may be too old for it."""
        return not self.is_cross and self.toolchain.origin != "system"

    @functools.cached_property
    def emulator(self) -> list[str]:
        """The words before a cross-compiled program that make it run here, if any can."""
        toolchain, qemu = self.toolchain, f"qemu-{self.toolchain.arch}"
        if not (self.is_cross and toolchain.sysroot and source_of(qemu, toolchain)):
            return []
        search = f"LD_LIBRARY_PATH={':'.join(map(str, toolchain.runtime_folders))}"
        return [str(self.tool(qemu)), "-L", str(toolchain.sysroot), "-E", search]

    def step_folder(self, step: str) -> Path:
        return self.configuration.folder / "steps" / step

    def log(self, name: str) -> Path:
        return self.configuration.folder / "logs" / f"{name}.log"

    @functools.cached_property
    def variables(self) -> dict[str, str]:
        known = self.configuration.variables
        return {
            **known,
            **(self.sdk.folders if self.sdk else {}),
            "source": str(self.source),
            "source_prefix": expand(self.configuration.recipe.source_prefix, known),
            "build": str(self.configuration.folder),
            "out": str(self.out),
        }

    def expand(self, text: str) -> str:
        return expand(text, self.variables)

    @functools.cached_property
    def settings(self) -> Settings:
        raw = self.configuration.settings(with_sdk=self.sdk is not None)
        return Settings(
            defines={name: self.expand(value) for name, value in raw.defines.items()},
            options={name: self.expand(value) for name, value in raw.options.items()},
            flags=tuple(map(self.expand, raw.flags)),
            link_flags=tuple(map(self.expand, raw.link_flags)),
            environment={name: self.expand(value) for name, value in raw.environment.items()},
        )

    def portable(self, text: str) -> str:
        """`text` with this machine's folders named by variables, for keys and the manifest."""
        folders = {name: self.variables[name] for name in ("root", "source", "build")}
        folders |= self.sdk.folders if self.sdk else {}
        folders["toolchain"] = str(self.toolchain.prefix or "")
        for name, folder in sorted(folders.items(), key=lambda item: -len(item[1])):
            text = text.replace(folder, f"${{{name}}}") if len(folder) > 1 else text
        return text

    @property
    def chosen_flags(self) -> list[str]:
        return [*self.toolchain.cpu_flags, *self.settings.flags]

    def compile_flags(self, cwd: Path | None = None) -> list[str]:
        """For C, C++ and cgo. ccache makes paths relative to the `cwd` that a compiler runs in."""
        prefix = self.variables["source_prefix"]
        # GCC takes the last map that matches, so a folder comes before those inside it.
        sdk = self.sdk.folders if self.sdk else {}
        places = {Path(folder): f"/{name}" for name, folder in sdk.items() if len(folder) > 1}
        places |= {self.root: prefix, self.source: prefix, self.configuration.folder: "/build"}
        maps = {str(path): places[path] for path in sorted(places, key=lambda p: len(p.parts))}
        if cwd:
            maps[os.path.relpath(self.source, cwd) + "/"] = prefix + "/"
        if self.toolchain.prefix:
            maps[str(self.toolchain.prefix)] = "/toolchain"
        defines = [f"-D{name}={value}" for name, value in self.settings.defines.items()]
        mapped = [f"-ffile-prefix-map={old}={new}" for old, new in maps.items()]
        flags = [*self.toolchain.flags, *self.chosen_flags, *defines, *mapped]
        refuse_native(flags, "the recipe", "Remove it, and set the target's `cpu` instead.")
        return flags

    @property
    def link_flags(self) -> list[str]:
        """Those that go before the objects; the toolchain's `link_libraries` go after."""
        search = self.sdk.library_folders if self.sdk else ()
        return [
            *self.toolchain.link_flags,
            *(f"-Wl,-rpath-link,{folder}" for folder in search),
            *self.settings.link_flags,
        ]

    def tool(self, name: str) -> Path:
        return program(name, self.toolchain)

    @functools.cached_property
    def ccache(self) -> Path | None:
        return self.tool("ccache") if source_of("ccache", self.toolchain) else None

    @functools.cached_property
    def environment(self) -> dict[str, str]:
        toolchain = self.toolchain
        environment = base_environment(toolchain.origin)
        environment["PATH"] = f"{self._shims()}:{environment['PATH']}"
        environment["SOURCE_DATE_EPOCH"] = self.epoch
        if toolchain.sysroot:
            environment["PKG_CONFIG_LIBDIR"] = f"{toolchain.sysroot}/usr/lib/pkgconfig"
        space = f"{toolchain.identity} {self.variables['source_prefix']}"
        return environment | ccache_environment(self.root, space) | self.settings.environment

    def _shims(self) -> Path:
        """First on PATH, so that a script that says `g++` gets this build's compiler."""
        folder, toolchain = self.configuration.folder / "bin", self.toolchain
        files.remove(folder)
        folder.mkdir(parents=True)
        if self.ccache:
            # CMake finds the ccache beside itself, and projects then run it by its bare name.
            (folder / "ccache").symlink_to(self.ccache)
        if self.needs_own_runtime:
            names = {
                "cc": toolchain.cc,
                "gcc": toolchain.cc,
                "c++": toolchain.cxx,
                "g++": toolchain.cxx,
            }
            for name, path in (names | toolchain.binutils).items():
                (folder / name).symlink_to(path)
        return folder


def set_up(configuration: Configuration, source: Path, jobs: Jobs, toolchain: str | None) -> Setup:
    """Find and check the SDK and the compiler. `toolchain` is the value of `--toolchain`."""
    sdk = find_sdk(configuration)
    return Setup(configuration, resolve_toolchain(configuration, toolchain, sdk), sdk, source, jobs)


def refuse_native(flags: list[str], owner: str, remedy: str) -> None:
    for flag in flags:
        if flag.startswith(("-march=native", "-mcpu=native", "-mtune=native")):
            raise UsageError(f"{owner} compiles with {flag}, which fits only this machine", remedy)
