"""The record beside an archive that says where it was run, and whether it passed."""

import fcntl
from pathlib import Path
from typing import Literal

import msgspec

from tsipkg import files
from tsipkg.bundle.manifest import sidecar
from tsipkg.errors import UsageError

FORMAT = 1
RESULT_SUFFIX = ".smoke.json"

Where = Literal["host", "emulated", "hardware"]


class CheckResult(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    passed: bool
    detail: str = ""
    """What it showed, or why it failed."""
    seconds: float = 0


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """One smoke test of one archive in one place."""

    sha256: str
    """The archive's digest when it was tested."""
    passed: bool
    """Every check passed, and a shipped program was executed."""
    where: Where
    machine: str = ""
    """The board as `--host` named it, or the emulated CPU. Empty for the host."""
    executed: tuple[str, ...] = ()
    """The manifest's programs that ran."""
    loaded: tuple[str, ...] = ()
    """The shipped libraries that they loaded."""
    checks: tuple[CheckResult, ...] = ()
    model: str = ""
    finished: str = ""
    """The time, in UTC."""
    key: str = ""
    """Equal for two tests that ask the same."""


class _Versioned(msgspec.Struct):
    format: int


class _Stored(_Versioned):
    results: tuple[Result, ...]


def result_file(archive: Path) -> Path:
    return sidecar(archive, RESULT_SUFFIX)


def read_results(archive: Path) -> tuple[Result, ...]:
    """The last result of each place, oldest first. A damaged record holds none."""
    path = result_file(archive)
    versioned = files.load_json(path, _Versioned)
    if versioned and versioned.format > FORMAT:
        raise UsageError(
            f"it has format {versioned.format}, and this tsipkg reads up to {FORMAT}",
            "Upgrade tsipkg.",
            file=path,
        )
    stored = files.load_json(path, _Stored)
    return stored.results if stored else ()


def read_result(archive: Path) -> Result | None:
    """The result that decides: the newest, though a pass off the board never overrules a board.

    It is for the bytes that were tested. Compare its `sha256` with the archive's.
    """
    results = read_results(archive)
    on_boards = [result for result in results if result.where == "hardware"]
    if on_boards and results[-1].passed:
        return on_boards[-1]
    return results[-1] if results else None


def write_result(archive: Path, result: Result) -> None:
    """Add `result`, dropping those of other bytes and the earlier one of its place."""
    with archive.open("rb") as held:
        # Boards may be tested at once, and a lock file would litter the release folder.
        fcntl.flock(held, fcntl.LOCK_EX)
        kept = [
            earlier
            for earlier in read_results(archive)
            if earlier.sha256 == result.sha256
            and (earlier.where, earlier.machine) != (result.where, result.machine)
        ]
        stored = files.to_json(_Stored(FORMAT, (*kept, result)))
        files.write(result_file(archive), msgspec.json.format(stored, indent=1) + b"\n")
