"""`package` on one checkout: cold, from a second clone, current, after an edit, and its archive."""

import functools
import itertools
import os
import statistics
import sys
import tarfile
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from benchmarks import scripts
from benchmarks.clones import Clone, clone, write_ballast
from benchmarks.lab import Lab, require
from benchmarks.results import Row, compare, seconds
from tsipkg import files, process
from tsipkg.bundle.archive import write_archive
from tsipkg.bundle.manifest import read_manifest
from tsipkg.errors import TsipkgError
from tsipkg.source.tree import list_files, tracking
from tsipkg.tarball.unpack import unpack

BUNDLE_BYTES = 77_000_000
_SOURCES = (".c", ".cc", ".cpp", ".cxx")
_COLD = "Cold package"


@dataclass(frozen=True)
class Cold:
    clone: Clone
    seconds: float
    archive: Path


@dataclass(frozen=True)
class Heavy:
    """A bundle of BUNDLE_BYTES or more, its recipe's options, and the same files unpacked."""

    options: tuple[object, ...]
    archive: Path
    root: Path
    note: str


class ReleaseLoop:
    """Each group is a method. They share the cold builds, so any may run alone."""

    def __init__(self, lab: Lab, checkout: Path, name: str) -> None:
        self.lab, self.checkout = lab, checkout
        self.colds: list[Cold] = []
        self.peers_archive = lab.scratch / "pigz.tz"
        # The peers' copy. This also patches it and installs the tools, which no run should pay for.
        self.prepared = prepared = clone(lab, checkout)
        prepared.tsipkg("blobs", "--target", prepared.target)
        setup = prepared.setup
        for tool in ("cmake", "ninja", "patchelf"):
            setup.tool(tool)
        count = len(list_files(setup.source, tracking(setup.source)))
        compiler = f"{setup.toolchain.profile} {setup.toolchain.version}"
        self.subject = f"{name}: {count:,} files, target {prepared.target}, {compiler}"

    def _cold_package(self) -> float:
        fresh = clone(self.lab, self.checkout)
        # A compiler is probed once for each path to it, and this cache gives it a new path.
        replace(self.prepared, cache=fresh.cache).tsipkg("blobs", "--target", fresh.target)
        for area in ("builds", "ccache", "objects"):
            files.remove(fresh.cache / area)
        sample, archive = fresh.package()
        first = self.colds[0].archive if self.colds else archive
        require(files.sha256(archive) == files.sha256(first), "two cold builds differ")
        self.colds.append(Cold(fresh, sample.seconds, archive))
        return sample.seconds

    @functools.cached_property
    def built(self) -> Cold:
        if not self.colds:
            self._cold_package()
        return self.colds[0]

    def cold(self, groups: Collection[str]) -> Iterator[Row]:
        """The groups `cold` and `script`, which take turns with the same runs of ours."""
        peers = {
            "script": ("the users' script", 3, scripts.users_script),
            "cold": ("bare Ninja", 1, scripts.bare_ninja),
        }
        chosen = [peer for group, peer in peers.items() if group in groups]
        others = self.prepared.configuration.recipe.steps.keys() - self.prepared.cmake_steps.keys()
        note = f"the peers leave out the steps {', '.join(sorted(others))}" if others else ""

        def names() -> set[str]:
            return {path.name for path in self.built.clone.setup.out.glob("*/*")}

        def side(index: int) -> float:
            return chosen[index][2](self.prepared, names())

        sides = (functools.partial(side, index) for index in range(len(chosen)))
        ours, *theirs = self.lab.in_turns(self._cold_package, *sides, runs=1, warm_up=False)
        for (name, target, _), taken in zip(chosen, theirs, strict=True):
            yield compare(self.subject, _COLD, ours, "times faster", target, name, taken, note=note)

    def clone(self) -> Iterator[Row]:
        built = self.built
        digest = files.sha256(built.archive)

        def second() -> float:
            other = clone(self.lab, self.checkout, built.clone.cache)
            sample, archive = other.package()
            require(files.sha256(archive) == digest, "a second clone's archive has other bytes")
            files.remove(other.root)
            return sample.seconds

        [ours] = self.lab.in_turns(second, runs=3, warm_up=False)
        what, colds = "Package in a second clone", [cold.seconds for cold in self.colds]
        yield compare(self.subject, what, ours, "times faster", 30, "our cold time", colds)

    def current(self) -> Iterator[Row]:
        built = self.built
        before = built.archive.stat()
        ours, python = self.lab.in_turns(
            lambda: built.clone.package()[0],
            lambda: self.lab.timed(sys.executable, "-c", "import invoke"),
            runs=11,
        )
        require(built.archive.stat().st_ctime_ns == before.st_ctime_ns, "it was packed again")
        what, peer = "Package with nothing changed", 'python -c "import invoke"'
        yield compare(self.subject, what, seconds(ours), "at most", 2.5, peer, seconds(python))

    @functools.cached_property
    def heavy(self) -> Heavy:
        here, archive = self.built.clone, self.built.archive
        missing = (0 if self.lab.tiny else BUNDLE_BYTES) - _bytes_in(archive)
        options: tuple[object, ...] = ()
        if added := max(missing, 100_000 * self.lab.tiny):
            ballast = self.lab.folder("heavy") / "ballast"
            write_ballast(ballast, here.setup.toolchain, added, 12)
            options = ("--recipe", here.recipe_with(ballast))
            _, archive = here.package(*options)
        note = f"{_bytes_in(archive) / 1e6:.0f} MB unpacked"
        note += f", {added / 1e6:.0f} MB of it added from the compiler's programs" * bool(added)
        return Heavy(options, archive, unpack(archive, self.lab.folder("unpacked")), note)

    def _pigz(self) -> float:
        return scripts.tar_pigz(self.lab, self.heavy.root, self.peers_archive)

    def archive(self) -> Iterator[Row]:
        here, heavy = self.built.clone, self.heavy
        digest, manifest = files.sha256(heavy.archive), read_manifest(heavy.archive)

        def whole_command() -> float:
            for path in (heavy.archive, *here.cache.glob("objects/*.deflate")):
                path.unlink()
            sample, _ = here.package(*heavy.options)
            require(any(here.cache.glob("objects/*.deflate")), "the cached pieces lie elsewhere")
            require(files.sha256(heavy.archive) == digest, "packed again, it has other bytes")
            return sample.seconds

        def writer_alone() -> float:
            folder = self.lab.folder("writer")
            with mock.patch.dict(os.environ, TSIPKG_CACHE_DIR=str(folder)):
                began = time.perf_counter()
                write_archive(folder / "a.tz", manifest.root, manifest.files, heavy.root.joinpath)
                taken = time.perf_counter() - began
            files.remove(folder)
            return taken

        whole, alone, pigz = self.lab.in_turns(whole_command, writer_alone, self._pigz, runs=5)
        peer = "tar -I pigz"
        for what, ours, note in (
            ("Archive, the whole command", whole, f"built, but nothing compressed; {heavy.note}"),
            ("Archive, the writer alone", alone, "called in process, with an empty cache"),
        ):
            yield compare(self.subject, what, ours, "times faster", 2, peer, pigz, note=note)
        mine, theirs = ([path.stat().st_size / 1e6] for path in (heavy.archive, self.peers_archive))
        yield compare(self.subject, "Archive's size", mine, "at most", 1.03, peer, theirs, "MB")

    def edit(self) -> Iterator[Row]:
        here, heavy, numbers = self.built.clone, self.heavy, itertools.count()
        source = _typical_source(here)
        original = source.read_bytes()
        folders = [here.setup.step_folder(name) for name in here.cmake_steps]

        def edited() -> tuple[float, float]:
            # Neither the optimiser, the linker nor strip drops an .ident.
            mark = f"tsipkg-bench-edit-{next(numbers)}".encode()
            source.write_bytes(original + b'\n__asm__(".ident \\"' + mark + b'\\"");\n')
            before = [_ninja_log(folder) for folder in folders]
            sample, archive = here.package(*heavy.options)
            require(_holds(archive, mark), f"the edit to {source.name} is not in the archive")
            inside = sum(
                _compiling_seconds(folder, _ninja_log(folder) - old)
                for folder, old in zip(folders, before, strict=True)
            )
            require(0 < inside < sample.seconds, "Ninja's log does not fit this run")
            return sample.seconds - inside, inside

        ours, pigz = self.lab.in_turns(edited, lambda: (self._pigz(), 0.0), runs=5)
        outside, inside = zip(*ours, strict=True)
        note = (
            f"{source.relative_to(here.setup.source)}; by Ninja's log, compiler (with ccache) "
            f"and linker took {statistics.median(inside):.2f} s more; {heavy.note}"
        )
        what, theirs = "One line edited, outside compiler and linker", [each for each, _ in pigz]
        yield compare(self.subject, what, outside, "at most", 0.5, "tar -I pigz", theirs, note=note)


def _bytes_in(archive: Path) -> int:
    """A file with two names counts once."""
    sizes = {entry.sha256: entry.size for entry in read_manifest(archive).files.values()}
    return sum(sizes.values())


def _holds(archive: Path, text: bytes) -> bool:
    with tarfile.open(archive, "r|gz") as tar:
        contents = (tar.extractfile(member) for member in tar if member.isfile())
        return any(content and text in content.read() for content in contents)


def _typical_source(here: Clone) -> Path:
    """The source file of median size among those that the shipped targets compile."""
    setup, found = here.setup, set()
    for name, step in here.cmake_steps.items():
        build = setup.step_folder(name)
        inputs = [str(setup.tool("ninja")), "-t", "inputs", "--no-shell-escape", *step.ship]
        for line in process.output(inputs, cwd=build).splitlines():
            path = (build / line).resolve()
            own = path.is_relative_to(setup.source) and not path.is_relative_to(build)
            if own and path.suffix in _SOURCES:
                found.add((path.stat().st_size, path))
    if not found:
        raise TsipkgError("the shipped targets compile no C or C++ file of this checkout")
    return sorted(found)[len(found) // 2][1]


def _ninja_log(build: Path) -> set[str]:
    return set((build / ".ninja_log").read_text().splitlines()[1:])


def _compiling_seconds(build: Path, entries: Iterable[str]) -> float:
    """How long a compiler or linker was running. Ninja's other commands count against us."""
    spans = []
    for start, end, _, output, _ in (entry.split("\t") for entry in entries):
        path = build / output
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                if file.read(4) in (b"\x7fELF", b"!<ar"):
                    spans.append((int(start), int(end)))
    return covered(spans) / 1000


def covered(spans: Iterable[tuple[int, int]]) -> int:
    """The length of the spans' union."""
    total = reached = 0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
