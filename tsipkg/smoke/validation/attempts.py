"""What each run left behind, stored so that a later validation need not repeat it.

A sound run is reused until the validation that it belongs to has finished. After that only CPU
references stay: the device is what is under test, and no key can tell that a board has changed.
"""

import gzip
import time
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import msgspec
import numpy as np

from tsipkg import files
from tsipkg.cache import DAY
from tsipkg.smoke.generation import Steps
from tsipkg.smoke.logs import Run

KEPT_DAYS = 30
_RECORD, _LOG, _STEPS = "attempt.json", "log.gz", "steps.npz"


class Attempt(msgspec.Struct, frozen=True, kw_only=True):
    """One run, before it is compared with any other."""

    text: str = ""
    seconds: float = 0
    status: int | None = None
    """The program's exit status. A server has none."""
    faults: tuple[str, ...] = ()
    run: Run = msgspec.field(default_factory=Run)
    logged: bool = True
    """Whether its log was to be had."""
    lasting: bool = False
    """It is a CPU reference, and its key covers all that it depends on."""


@dataclass(frozen=True)
class Stored:
    attempt: Attempt
    folder: Path
    reused: bool = False

    @property
    def log(self) -> Path:
        return self.folder / _LOG

    def lines(self) -> Iterator[str]:
        with gzip.open(self.log, "rt", encoding="utf-8") as lines:
            yield from lines

    def steps(self) -> Steps | None:
        if not (self.folder / _STEPS).exists():
            return None
        with np.load(self.folder / _STEPS) as arrays:
            return Steps(arrays["prompt"].tolist(), arrays["tokens"].tolist(), arrays["logits"])


def recall(folder: Path) -> Stored | None:
    """None if the run went wrong or its files are damaged: it is then run again."""
    attempt = files.load_state(folder / _RECORD, Attempt)
    if attempt is None or attempt.faults:
        return None
    stored = Stored(attempt, folder, reused=True)
    try:
        stored.steps()
        deque(stored.lines(), 0)
    except (OSError, EOFError, ValueError, KeyError, zlib.error, BadZipFile):
        return None
    folder.touch()
    return stored


def store(folder: Path, attempt: Attempt, log: str, steps: Steps | None = None) -> Stored:
    with files.replacing(folder) as aside:
        aside.mkdir()
        (aside / _LOG).write_bytes(gzip.compress(log.encode(errors="replace"), 6, mtime=0))
        if steps:
            arrays = {"prompt": steps.prompt_tokens, "tokens": steps.tokens, "logits": steps.logits}
            np.savez(aside / _STEPS, **arrays)  # type: ignore[arg-type]
        (aside / _RECORD).write_bytes(files.encode_state(attempt))
    return Stored(attempt, folder)


def settle(runs: Path) -> None:
    """End a validation: drop all but the CPU references that were used of late."""
    for folder in runs.glob("*"):
        attempt = files.load_state(folder / _RECORD, Attempt)
        recent = time.time() - folder.stat().st_mtime < KEPT_DAYS * DAY
        if not (attempt and attempt.lasting and recent):
            files.remove(folder)
