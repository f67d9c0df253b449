"""Scratch copies of a checkout, each with a cache of its own, so the user's stay untouched."""

import functools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cpp_project import git
from benchmarks.lab import TSIPKG, Lab, Sample, environment
from tsipkg import process
from tsipkg.build.jobs import Jobs
from tsipkg.build.setup import Setup, set_up
from tsipkg.errors import UsageError
from tsipkg.recipe.configuration import Configuration, select
from tsipkg.recipe.project import RECIPE_FILE, open_project
from tsipkg.recipe.schema.build import CMakeStep
from tsipkg.source.git import top_folder
from tsipkg.source.prepare import planned_source
from tsipkg.toolchain.record import Toolchain


@dataclass
class Clone:
    lab: Lab
    root: Path
    cache: Path
    target: str

    def tsipkg(self, *words: object, **added: object) -> Sample:
        env = environment(TSIPKG_CACHE_DIR=self.cache, **added)
        return self.lab.timed(TSIPKG, *words, cwd=self.root, env=env)

    def package(self, *words: object) -> tuple[Sample, Path]:
        """The run, and the archive that it names."""
        sample = self.tsipkg("package", "--target", self.target, *words)
        return sample, self.root / sample.out.splitlines()[-1]

    @functools.cached_property
    def configuration(self) -> Configuration:
        return select(open_project(start=self.root), [self.target])[0]

    @functools.cached_property
    def setup(self) -> Setup:
        """The compiler, flags and folders that `package` uses here."""
        source, _ = planned_source(self.configuration.project)
        return set_up(self.configuration, source, Jobs(), None)

    @property
    def cmake_steps(self) -> dict[str, CMakeStep]:
        steps = self.configuration.recipe.steps
        if found := {name: step for name, step in steps.items() if isinstance(step, CMakeStep)}:
            return found
        raise UsageError("this row needs a recipe with a CMake step", "Choose others with --only.")

    def recipe_with(self, folder: Path) -> Path:
        """A recipe beside this one that also ships `folder`."""
        # The compiler, whose bytes these are, may hold the path where it is installed.
        bundle = {"files": [str(folder)], "may_hold_paths": [f"{folder.name}/*"]}
        path = self.root / "tsipkg-bench.yaml"
        path.write_text(json.dumps({"extends": f"./{RECIPE_FILE}", "bundle": bundle}))
        return path


def chosen_target(checkout: Path, wanted: str | None) -> str:
    """One target is timed: `wanted`, or else the recipe's first."""
    return select(open_project(start=checkout), [wanted] if wanted else [])[0].target_name


def clone(lab: Lab, checkout: Path, cache: Path | None = None) -> Clone:
    """A copy with uncommitted work but nothing built. The cache is a cold one unless given."""
    root = open_project(start=checkout).root
    top = top_folder(root) or root
    copy = lab.folder("clone") / top.name
    left_out = {root / ".tsipkg", root / "dist", top / ".venv", lab.scratch}
    # A linked work tree's .git leads to the user's own index.
    if linked := (top / ".git").is_file():
        left_out.add(top / ".git")
        git(copy.parent, "clone", "-q", "--no-checkout", top, copy)
    shutil.copytree(
        top,
        copy,
        symlinks=True,
        ignore=lambda folder, names: [name for name in names if Path(folder, name) in left_out],
        dirs_exist_ok=True,
    )
    if linked:
        git(copy, "reset", "-q")
    if (copy / ".git").exists():
        # As after a real clone, git need not read every file to see that none has changed.
        git(copy, "status", "--porcelain")
    target = chosen_target(checkout, lab.target)
    return Clone(lab, copy / root.relative_to(top), cache or lab.cold_cache(), target)


def write_ballast(folder: Path, toolchain: Toolchain, size: int, count: int) -> Path:
    """`count` different files of `size` bytes in all, cut from the compiler's own programs.

    They compress as machine code does. Without ELF headers they pass any target's audit.
    """
    names = ("cc1plus", "cc1", "lto1")
    named = (process.output([toolchain.cxx, f"-print-prog-name={name}"]) for name in names)
    programs = [path for path in map(Path, named) if path.is_absolute()] or [toolchain.cxx]
    code = b"".join(path.read_bytes() for path in programs).replace(b"\x7fELF", b"\x7fEL_")
    each = -(-size // count)
    repeated = code * (2 + each // len(code))
    folder.mkdir()
    for number in range(count):
        start = number * each % len(code)
        # The number keeps files of padding alone from being stored as one.
        content = f"{number:08}".encode() + repeated[start : start + each]
        (folder / f"part{number}.bin").write_bytes(content)
    return folder
