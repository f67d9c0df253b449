"""What a compiler is, and what it needs to link real programs. Nothing is told from a version."""

import errno
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from tsipkg import cache, files, process, progress
from tsipkg.digests import key
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.configuration import Configuration
from tsipkg.toolchain.environments import host_arch
from tsipkg.toolchain.record import Toolchain
from tsipkg.toolchain.variables import base_environment

SECONDS = 60
_REMEDY = "Repair that compiler, or choose another with --toolchain. `tsipkg doctor` lists them."
_RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1", "libgomp.so.1", "libatomic.so.1")
# The levels of the x86-64 psABI, for compilers that are older than their names.
_V2 = "-march=x86-64 -mcx16 -msahf -mpopcnt -msse4.2"
_LEVELS = {"x86-64-v2": _V2, "x86-64-v3": f"{_V2} -mavx2 -mbmi -mbmi2 -mf16c -mfma -mlzcnt -mmovbe"}
_SOURCES = {
    "plain.c": '#include <stdio.h>\nint main(void) { return puts("") < 0; }\n',
    "filesystem.cpp": "#include <filesystem>\n"
    'int main() { return !std::filesystem::exists(std::filesystem::current_path() / "."); }\n',
    "threads.c": "#include <pthread.h>\nstatic void *idle(void *p) { return p; }\n"
    "int main(void) { pthread_t t; return pthread_create(&t, 0, idle, 0); }\n",
    "library.cpp": '#include <omp.h>\nextern "C" int *count() {\n'
    "  return new int(omp_get_max_threads());\n}\n",
    "user.c": "int *count(void);\nint main(void) { return !*count(); }\n",
}


class _Probed(msgspec.Struct):
    toolchain: Toolchain
    parts: dict[str, str]
    """The files behind the driver, with their hashes: the result stands while they do."""


def probed(candidate: Toolchain, configuration: Configuration) -> Toolchain:
    """`candidate` with its version, identity and needs filled in; cached until it changes."""
    digests, cpu = configuration.project.digests, configuration.target.cpu
    drivers = [digests.of(path) for path in (candidate.cc, candidate.cxx, __file__)]
    record = cache.area("probes") / f"{key(candidate, drivers, cpu)}.json"
    known = files.load_state(record, _Probed)
    if known and all(digests.of(path) == digest for path, digest in known.parts.items()):
        return known.toolchain
    with (
        progress.activity(f"probe {candidate.profile}") as work,
        tempfile.TemporaryDirectory(prefix="tsipkg-probe-") as scratch,
    ):
        compiler = _Compiler(candidate, Path(scratch))
        toolchain, paths = compiler.identify()
        parts = {str(path): digests.of(path) for path in paths}
        packages = [package.sha256 for package in candidate.packages]
        # Installing rewrites the prefix inside a locked compiler, so its lock identifies it.
        identity = key(packages or [drivers[:2], list(parts.values()), candidate.flags])
        toolchain = msgspec.structs.replace(
            compiler.link_probes(toolchain), identity=identity, cpu_flags=compiler.cpu_flags(cpu)
        )
        work.outcome = summary(toolchain)
    files.save_state(record, _Probed(toolchain, parts))
    return toolchain


def summary(toolchain: Toolchain) -> str:
    return ", ".join(f"{name} {result}" for name, result in toolchain.probes.items())


class _Compiler:
    def __init__(self, candidate: Toolchain, scratch: Path) -> None:
        self.candidate, self.scratch = candidate, scratch
        for name, text in _SOURCES.items():
            (scratch / name).write_text(text)

    def run(self, driver: Path, *words: str) -> "subprocess.CompletedProcess[bytes]":
        result = process.capture(
            [driver, *self.candidate.flags, *words],
            cwd=self.scratch,
            env=base_environment(self.candidate.origin),
            timeout=SECONDS,
            check=False,
        )
        # That is no answer about the compiler, and the cache would keep it as one.
        if os.strerror(errno.ENOSPC).encode() in result.stderr:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.scratch.parent)
        return result

    def must(self, doing: str, driver: Path, *words: str) -> str:
        result = self.run(driver, *words)
        if result.returncode:
            said = result.stderr.decode(errors="replace").strip()[:1500]
            ended = process.ending(result.returncode)
            raise TsipkgError(f"{driver} cannot {doing}: it {ended}\n{said}".strip(), _REMEDY)
        return os.fsdecode(result.stdout).strip()

    def locate(self, option: str, name: str) -> Path | None:
        found = Path(self.must(f"locate {name}", self.candidate.cxx, f"-print-{option}={name}"))
        return Path(os.path.normpath(found)) if found.is_absolute() and found.exists() else None

    def identify(self) -> tuple[Toolchain, list[Path]]:
        candidate = self.candidate
        versions = []
        for driver in (candidate.cc, candidate.cxx):
            triple = self.must("name its target", driver, "-dumpmachine")
            if triple.split("-")[0] != candidate.arch:
                builds = triple or "nothing that it can name"
                raise TsipkgError(f"{driver} builds for {builds}, not {candidate.arch}", _REMEDY)
            versions.append(
                self.must("name its version", driver, "-dumpfullversion", "-dumpversion")
            )
        if versions[0] != versions[1]:
            raise TsipkgError(
                f"{candidate.cc} is version {versions[0]}, but {candidate.cxx} is {versions[1]}",
                "C and C++ need one compiler. Check CC, CXX and PATH.",
            )
        runtime = [path.resolve() for n in _RUNTIME if (path := self.locate("file-name", n))]
        libc = self.locate("file-name", "libc.so.6")
        parts = [self.locate("prog-name", name) for name in ("cc1", "cc1plus", "as", "ld")]
        sysroot = os.fsdecode(self.run(candidate.cc, "-print-sysroot").stdout).strip().rstrip("/")
        if not sysroot and libc and candidate.arch != host_arch():
            sysroot = str(libc.parent.parent)  # Debian's cross compilers have none of their own
        toolchain = msgspec.structs.replace(
            candidate,
            version=versions[0],
            binutils={n: self.binutil(n) for n in ("ar", "ranlib", "strip", "objcopy")},
            runtime_folders=tuple(dict.fromkeys(path.parent for path in runtime)),
            sysroot=Path(sysroot).resolve() if sysroot else None,
        )
        return toolchain, [path for path in (*parts, *runtime, libc) if path]

    def binutil(self, name: str) -> Path:
        cc = self.candidate.cc
        sibling = cc.with_name(re.sub(r"(gcc|cc|clang)(-[\d.]+)?$", name, cc.name))
        triple = self.must("name its target", cc, "-dumpmachine")
        names = [f"{triple}-{name}", *([name] if self.candidate.arch == host_arch() else [])]
        found = (sibling if sibling != cc and sibling.exists() else None) or (
            self.locate("prog-name", name) or next(filter(None, map(shutil.which, names)), None)
        )
        if not found:
            raise TsipkgError(f"there is no {name} for {cc}", "Install that compiler's binutils.")
        return Path(found)

    def needs(self, doing: str, driver: Path, words: Sequence[str], *ways: str) -> tuple[str, ...]:
        """The first of no flag and `ways` with which `words` link."""
        for flags in [(), *((way,) for way in ways)]:
            if self.run(driver, *words, *flags, "-o", "program").returncode == 0:
                return flags
        self.must(doing, driver, *words, "-o", "program")
        return ()

    def cpu_flags(self, cpu: str) -> tuple[str, ...]:
        for flags in filter(None, (f"-march={cpu}", _LEVELS.get(cpu))):
            if self.run(self.candidate.cc, *flags.split(), "-c", "plain.c").returncode == 0:
                return tuple(flags.split())
        raise UsageError(
            f"{self.candidate.cc} does not know -march={cpu}", "Correct the target's `cpu`."
        )

    def link_probes(self, toolchain: Toolchain) -> Toolchain:
        cc, cxx = toolchain.cc, toolchain.cxx
        self.must("link a C program", cc, "plain.c", "-o", "program")
        if not (self.scratch / "program").exists():
            raise TsipkgError(f"{cc} reports success but writes no program", _REMEDY)
        self.must("compile C++17", cxx, "-std=c++17", "-c", "filesystem.cpp")
        libraries = self.needs(
            "link std::filesystem", cxx, ["filesystem.o"], "-lstdc++fs", "-lc++fs"
        )
        threads = self.needs("link threads", cc, ["threads.c"], "-pthread")
        search = self.search_flags(toolchain)
        results = {
            "filesystem": libraries,
            "threads": threads,
            "OpenMP": search and ["-rpath-link"],
        }
        return msgspec.structs.replace(
            toolchain,
            link_flags=(*threads, *(search or ())),
            link_libraries=libraries,
            probes={
                name: "absent" if flags is None else f"needs {flags[0]}" if flags else "ok"
                for name, flags in results.items()
            },
        )

    def search_flags(self, toolchain: Toolchain) -> tuple[str, ...] | None:
        """What ld needs to find the compiler's runtime behind a shared library; None: no OpenMP."""
        shared = ["-fopenmp", "-fPIC", "-shared", "library.cpp", "-o", "libcount.so"]
        if self.run(toolchain.cxx, *shared).returncode:
            return None
        link = ["user.c", "-L.", "-lcount", "-o", "program"]
        bare = self.run(toolchain.cc, *link, "-Wl,--verbose")
        # Finding the host's older libstdc++ links this probe, but would fail a real program.
        found = re.findall(r"(?m)^found (\S+) at (.+)$", os.fsdecode(bare.stdout))
        own = all(
            Path(path).resolve().parent in toolchain.runtime_folders
            for name, path in found
            if name in _RUNTIME
        )
        if bare.returncode == 0 and own:
            return ()
        flags = tuple(f"-Wl,-rpath-link,{folder}" for folder in toolchain.runtime_folders)
        self.must("link OpenMP through a shared library", toolchain.cc, *link, *flags)
        return flags
