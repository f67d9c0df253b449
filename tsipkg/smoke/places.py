"""Running the programs of an unpacked archive: here, under qemu or on a board."""

import itertools
import posixpath
import re
import shlex
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tsipkg import progress
from tsipkg.bundle.manifest import Manifest, Packaged
from tsipkg.bundle.runtime import LAUNCHER
from tsipkg.errors import TsipkgError, nearest
from tsipkg.shipped_data import render
from tsipkg.smoke import machine
from tsipkg.smoke.libraries import TRACE_LINES, TRACE_TOPICS, read_trace
from tsipkg.smoke.outcome import LOADER_FAILED, STOPPED, Outcome, printable, watch
from tsipkg.smoke.result import Where
from tsipkg.smoke.shells import free_port, piped, shell
from tsipkg.smoke.ssh import Remote
from tsipkg.toolchain.environments import host_arch

OUTPUT_LIMIT = 16 << 20
_SHOWN = 1 << 16  # of each stream, under --verbose
_SHARD = re.compile(r"(.*)-\d{5}(-of-(\d{5})\.gguf)")


@dataclass
class Server:
    """A program left running. `url` reaches its port from this machine."""

    url: str
    finished: "Future[Outcome]"
    """Done once it has ended, and always after the `with` block."""


@dataclass
class Place:
    """Its methods may be called from several threads. Paths there are text."""

    packaged: Packaged
    scratch: str
    """A folder there, for any file that a program should write. It goes when the place closes."""
    remote: Remote | None = None
    emulator: machine.Emulator = field(default_factory=machine.Emulator)
    environment: dict[str, str] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    """Of every run so far, without their output."""
    flags: dict[str, frozenset[str]] = field(default_factory=dict)
    """What the `--help` of a program listed."""
    _copies: dict[Path, str] = field(default_factory=dict)
    _copying: threading.Lock = field(default_factory=threading.Lock)
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    @property
    def manifest(self) -> Manifest:
        return self.packaged.manifest

    @property
    def where(self) -> Where:
        return where_for(self.manifest, self.remote.host if self.remote else None)

    @property
    def root(self) -> str:
        """The bundle's top folder there."""
        return f"{self.scratch}/unpacked/{self.manifest.root}"

    def new_path(self, name: str) -> str:
        """A path there that nothing has yet."""
        return f"{self.scratch}/{next(self._numbers)}-{name}"

    def shipped(self, name: str) -> str:
        """The path under the root of the executable that has this path or file name."""
        paths = [*self.manifest.programs]
        paths += [path for path, entry in self.manifest.files.items() if entry.executable]
        paths += [path for path, entry in self.manifest.files.items() if entry.link]
        wanted = posixpath.normpath(name.removeprefix(f"{self.root}/"))
        for is_it in (wanted.__eq__, lambda path: posixpath.basename(path) == wanted):
            if found := next(filter(is_it, paths), None):
                return found
        known = [*map(posixpath.basename, self.manifest.programs)]
        known += [LAUNCHER] if self.manifest.runtime else []
        raise TsipkgError(f"the bundle has no program '{name}'", nearest(name, known))

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str] | None = None,
        seconds: float = 60,
        output_limit: int = OUTPUT_LIMIT,
    ) -> Outcome:
        """Run a shipped program to its end or to a cap, in an empty folder with stdin closed."""
        with self._started(argv, env or {}) as (child, folder):
            return self._collect(child, folder, argv, seconds, output_limit)

    @contextmanager
    def serve(
        self,
        argv: Sequence[str],
        port: int,
        env: Mapping[str, str] | None = None,
        seconds: float = 24 * 3600,
        output_limit: int = OUTPUT_LIMIT,
    ) -> Iterator[Server]:
        """Run a server that `argv` or `env` tells to listen on `port`, one from `free_port`."""
        here = free_port(None) if self.remote else port
        with (
            self._started(argv, env or {}, (here, port)) as (child, folder),
            ThreadPoolExecutor(1) as pool,
        ):
            assert child.stdin
            finished = pool.submit(self._collect, child, folder, argv, seconds, output_limit)
            try:
                yield Server(f"http://127.0.0.1:{here}", finished)
            finally:
                child.stdin.close()

    def free_port(self, wanted: int | None = None) -> int:
        """A port on which nothing listens there: any, or else `wanted`."""
        return free_port(self.remote, wanted)

    def loaded(self) -> set[str]:
        """The shipped libraries that any run so far has loaded."""
        return {path for outcome in self.outcomes for path in outcome.loaded}

    def put(self, file: Path) -> str:
        """The path there of a file of this machine. A GGUF file's other shards come along."""
        file = file.absolute()
        if not self.remote:
            return str(file)
        with self._copying:
            if file not in self._copies:
                folder = self.new_path("files")
                self.remote.run(["mkdir", folder])
                for part in shards(file):
                    self.remote.put(part, f"{folder}/{part.name}")
                self._copies[file] = f"{folder}/{file.name}"
        return self._copies[file]

    def assume(self, file: Path, path: str) -> None:
        """Have `put` take `file` to be at `path` there already."""
        self._copies[file.absolute()] = path

    def drop(self, file: Path) -> None:
        """Delete `put`'s copy. A board's temporary folder is often its memory, and holds little."""
        with self._copying:
            if self.remote and self._copies.get(file.absolute(), "").startswith(f"{self.scratch}/"):
                self.remote.run(["rm", "-rf", posixpath.dirname(self._copies.pop(file.absolute()))])

    def get(self, path: str) -> bytes | None:
        """The content of a file there, or None if there is none."""
        if self.remote:
            done = self.remote.run(["cat", path], check=False)
            return None if done.returncode else done.stdout
        return Path(path).read_bytes() if Path(path).is_file() else None

    @contextmanager
    def _started(
        self, argv: Sequence[str], env: Mapping[str, str], forward: tuple[int, int] | None = None
    ) -> Iterator[tuple["subprocess.Popen[bytes]", str]]:
        program, folder = f"{self.root}/{self.shipped(argv[0])}", self.new_path("run")
        emulated = self.emulator.argv if self.emulator.argv and _is_elf(Path(program)) else ()
        own = {"HOME": f"{folder}/work", "TMPDIR": f"{folder}/work"}
        trace = {"LD_DEBUG": TRACE_TOPICS, "LD_DEBUG_OUTPUT": f"{folder}/trace"}
        script = render(
            "supervise.sh.j2",
            folder=folder,
            bin=posixpath.normpath(f"{self.root}/{self.manifest.bin_folder}"),
            environment=own | self.environment | dict(env) | trace,
            argv=[*emulated, program, *argv[1:]],
        )
        with piped(self.remote, script, forward) as child:
            yield child, folder

    def _collect(
        self,
        child: "subprocess.Popen[bytes]",
        folder: str,
        argv: Sequence[str],
        seconds: float,
        output_limit: int,
    ) -> Outcome:
        outcome = watch(child, seconds, output_limit)
        for stream in filter(None, (outcome.stdout, outcome.stderr)):
            progress.detail("\n".join(map(printable, stream[-_SHOWN:].splitlines())))
        trace = shell(
            self.remote,
            f'cd {shlex.quote(folder)} && echo && echo "status=$(cat status)" && cat trace.* '
            f"| grep -E {shlex.quote(TRACE_LINES)} | head -c {OUTPUT_LIMIT}; true",
        )
        status = re.search(r"^status=(\d+)$", trace, re.MULTILINE)
        assert child.stdin
        if not status and not child.stdin.closed:
            if self.remote:
                raise self.remote.unreachable(outcome.stderr)
            raise TsipkgError(f"the shell that ran {argv[0]} was stopped{outcome.excerpt()}")
        seen = read_trace(trace, self.root, f"{folder}/work", self.manifest)
        program, faults = self.shipped(argv[0]), seen.faults
        outcome = replace(
            outcome,
            program=program,
            loaded=seen.loaded,
            library_faults=faults,
            not_found=seen.not_found,
        )
        if faults:
            said = "".join(f"\ntsipkg: {program} {fault}" for fault in faults)
            outcome = replace(outcome, status=LOADER_FAILED, stderr=outcome.stderr + said)
        elif not outcome.stopped:
            outcome = replace(outcome, status=int(status[1]) if status else STOPPED)
        self.outcomes.append(replace(outcome, stdout="", stderr=""))
        return outcome


def where_for(manifest: Manifest, host: str | None) -> Where:
    if host:
        return "hardware"
    return "host" if manifest.arch == host_arch() else "emulated"


def shards(file: Path) -> list[Path]:
    """All files of a model, given one."""
    if not (named := _SHARD.fullmatch(file.name)):
        return [file]
    return [file.with_name(f"{named[1]}-{n + 1:05}{named[2]}") for n in range(int(named[3]))]


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
