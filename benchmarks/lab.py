"""Where and how commands are timed: a scratch folder, a clean environment, turns with a peer."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tsipkg import cache, process
from tsipkg.errors import TsipkgError
from tsipkg.toolchain.environments import install
from tsipkg.toolchain.profiles import load_profile

Result = TypeVar("Result")

HERE = Path(__file__).resolve().parent
TSIPKG, TSIRT = (Path(sys.executable).with_name(name) for name in ("tsipkg", "tsirt"))
THREADS = len(os.sched_getaffinity(0))

# These would slow one side, or let it use another machine or a device.
_DROPPED = ("PYTHONDONTWRITEBYTECODE", "GITHUB_ACTIONS", "TSIPKG_CCACHE", "TSIPKG_DISTCC")
_DROPPED_FOR_MODELS = ("TSIRT_", "TSAVORITE_", "LLAMA_", "OLLAMA_")
_IMPORT_EVERYTHING = """
import importlib, pkgutil, rich.table, tsipkg, tsirt
for package in (tsipkg, tsirt):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
"""


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_bytes: int = 0
    """Of the largest single process."""
    out: str = ""
    err: str = ""


@dataclass(frozen=True)
class Lab:
    scratch: Path
    runs: int | None = None
    target: str | None = None
    model: str | None = None
    tiny: bool = False
    """Inputs are just large enough to show that the harness works; figures mean nothing."""

    def folder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.scratch))

    def cold_cache(self) -> Path:
        """A cache that has the user's toolchains and downloads, but nothing that was built."""
        folder = self.folder("cache")
        for area in ("environments", "downloads"):
            (folder / area).symlink_to(cache.area(area))
        shutil.copytree(cache.area("probes"), folder / "probes")
        return folder

    def timed(
        self, *argv: object, cwd: Path | None = None, env: Mapping[str, str] | None = None
    ) -> Sample:
        """One run of a command that must succeed. `env` is the whole environment."""
        figures, words = self.scratch / "figures", [str(word) for word in argv]
        done = process.capture(
            [sys.executable, "-IS", HERE / "stopwatch.py", figures, *words],
            cwd=cwd or self.scratch,
            env=env or environment(),
            check=False,
        )
        out, err = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
        if done.returncode:
            raise TsipkgError(f"{process.quoted(words)[:300]} failed:\n{(out + err)[-2000:]}")
        seconds, peak = figures.read_text().split()
        return Sample(float(seconds), int(peak), out, err)

    def in_turns(
        self, *sides: Callable[[], Result], runs: int, warm_up: bool = True
    ) -> list[list[Result]]:
        """Each side's results. The order flips every round, so that drift favours neither."""
        results: list[list[Result]] = [[] for _ in sides]
        for side in sides if warm_up and not self.tiny else ():
            side()
        for number in range(self.runs or runs):
            for side, taken in list(zip(sides, results, strict=True))[:: -1 if number % 2 else 1]:
                taken.append(side())
        return results

    def write_bytecode(self) -> None:
        """An installed program has its bytecode, so no timed run should compile any."""
        self.timed(sys.executable, "-c", _IMPORT_EVERYTHING)


def environment(**added: object) -> dict[str, str]:
    dropped = _DROPPED + _DROPPED_FOR_MODELS
    kept = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
    return kept | {name: str(value) for name, value in added.items()}


def peer_programs(name: str) -> Path:
    """The `bin` folder of a locked profile that lies here or among the tests' peers."""
    own = HERE / f"{name}.yaml"
    profile = own if own.exists() else HERE.parent / "tests" / "peers" / own.name
    return install(load_profile(str(profile))) / "bin"


def require(holds: object, otherwise: str) -> None:
    """A fast wrong result does not count."""
    if not holds:
        raise TsipkgError(f"wrong result: {otherwise}")
