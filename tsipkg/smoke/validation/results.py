"""What a validation found. `report.json` is these records, and every other report shows them."""

from collections import Counter
from typing import Literal

import msgspec

from tsipkg.smoke.generation import CPU
from tsipkg.smoke.logs import Run

FORMAT = 1

Status = Literal["passed", "unverified", "failed", "known failure", "unexpected pass"]


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    status: Status
    failures: tuple[str, ...] = ()
    unverified: tuple[str, ...] = ()
    """What neither the log nor another run could show."""
    notes: tuple[str, ...] = ()
    slowdown: float | None = None
    """Its time over the baseline's, if that is past the threshold."""

    @property
    def findings(self) -> list[str]:
        return [*self.failures, *self.unverified, *self.notes]


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """One model on one prompt, device, bundle and host."""

    model: str
    prompt: str
    repeats: int
    """How many times over the prompt was given."""
    device: str
    bundle: str
    place: str
    is_baseline: bool
    """A baseline is shown for comparison; its failures do not fail the validation."""
    verdict: Verdict
    text: str
    seconds: float
    reused: bool
    log: str
    """The raw log, by path from the report."""
    run: Run

    @property
    def device_name(self) -> str:
        name = "CPU" if self.device == CPU else self.device
        simulated = any("(simulated)" in device for device in self.run.devices)
        return f"{name} (simulated)" if simulated else name


class Tested(msgspec.Struct, frozen=True, kw_only=True):
    """A bundle or server in one place."""

    name: str
    source: str
    """The archive's file name, or the server's address."""
    sha256: str | None
    program: str
    place: str


class Validation(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    finished: str
    """The time, in UTC."""
    tested: tuple[Tested, ...]
    results: tuple[Result, ...]

    @property
    def judged(self) -> list[Result]:
        return [result for result in self.results if not result.is_baseline]

    @property
    def counts(self) -> Counter[Status]:
        return Counter(result.verdict.status for result in self.judged)

    @property
    def summary(self) -> str:
        parts = [f"{count} {status}" for status, count in self.counts.most_common()]
        if slower := sum(bool(result.verdict.slowdown) for result in self.judged):
            parts.append(f"{slower} slower than the baseline")
        total = len(self.judged)
        return f"{total} run{'s' * (total != 1)}: {', '.join(parts)}"
