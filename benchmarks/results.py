"""What was measured, judged against the targets, as tables or JSON."""

import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import msgspec

import tsipkg
from benchmarks.lab import THREADS, Sample
from tsipkg.cli.terminal import print_table

Unit = Literal["s", "MB", "tokens/s"]
Goal = Literal["times faster", "at most", "at least", "under"]

STEP = 10
# Single runs vary, and a sort is a little worse than linear.
GROWTH_LIMIT = STEP * 1.25
# A smaller difference from a program's start-up is noise.
_LEAST_SECONDS, _LEAST_BYTES = 0.05, 5e6


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """`ratio` is of the medians: the peer's over ours for `times faster`, else ours over its."""

    subject: str
    what: str
    unit: Unit
    ours: float
    peer_name: str
    peer: float | None
    ratio: float | None
    goal: Goal
    target: float
    met: bool
    our_samples: list[float]
    peer_samples: list[float]
    note: str


class Growth(msgspec.Struct, frozen=True, kw_only=True):
    """A command at a usual size and at ten times that. Growth is net of the program's start-up."""

    command: str
    size: str
    seconds: tuple[float, float]
    megabytes: tuple[float, float]
    time_growth: float
    memory_growth: float
    met: bool


class Results(msgspec.Struct, kw_only=True):
    format: int = 1
    hardware: dict[str, str]
    rows: list[Row] = []
    scaling: list[Growth] = []
    failures: list[str] = []


def seconds(samples: Iterable[Sample]) -> list[float]:
    return [sample.seconds for sample in samples]


def compare(
    subject: str,
    what: str,
    ours: Sequence[float],
    goal: Goal,
    target: float,
    peer_name: str = "",
    peer: Sequence[float] = (),
    unit: Unit = "s",
    note: str = "",
) -> Row:
    """Every goal is a ratio to the peer, except `under`, which is a figure in `unit`."""
    mine = statistics.median(ours)
    theirs, ratio, met = None, None, mine < target
    if goal != "under":
        theirs = statistics.median(peer)
        ratio = theirs / mine if goal == "times faster" else mine / theirs
        met = ratio <= target if goal == "at most" else ratio >= target
    return Row(
        subject=subject,
        what=what,
        unit=unit,
        ours=mine,
        peer_name=peer_name,
        peer=theirs,
        ratio=ratio,
        goal=goal,
        target=target,
        met=met,
        our_samples=list(ours),
        peer_samples=list(peer),
        note=note,
    )


def median_sample(samples: Sequence[Sample]) -> Sample:
    peak = statistics.median_low(sample.peak_bytes for sample in samples)
    return Sample(statistics.median(seconds(samples)), peak)


def growth(command: str, size: str, idle: Sample, usual: Sample, large: Sample) -> Growth:
    time = (large.seconds - idle.seconds) / max(usual.seconds - idle.seconds, _LEAST_SECONDS)
    base = idle.peak_bytes
    memory = (large.peak_bytes - base) / max(usual.peak_bytes - base, _LEAST_BYTES)
    return Growth(
        command=command,
        size=size,
        seconds=(usual.seconds, large.seconds),
        megabytes=(usual.peak_bytes / 1e6, large.peak_bytes / 1e6),
        time_growth=max(time, 0),
        memory_growth=max(memory, 0),
        met=max(time, memory) <= GROWTH_LIMIT,
    )


def hardware() -> dict[str, str]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": str(THREADS),
        "memory": f"{memory / 2**30:.0f} GiB",
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "python": platform.python_version(),
        "tsipkg": tsipkg.__version__,
        "load at the start": f"{os.getloadavg()[0]:.2f}",
    }


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return (f"{value:.0f}" if value >= 100 else f"{value:#.3g}") + unit


def _cells(row: Row) -> list[object]:
    unit = f" {row.unit}"
    wanted = {
        "times faster": f"{row.target:g}× faster" if row.target != 1 else "no slower",
        "at most": f"at most {row.target:g}×",
        "at least": f"at least {row.target:g}×",
        "under": f"under {row.target:g}{unit}",
    }
    return [
        row.what,
        _figure(row.ours, unit),
        row.peer_name,
        _figure(row.peer, unit),
        _figure(row.ratio, "× faster" if row.goal == "times faster" else "×"),
        wanted[row.goal],
        "yes" if row.met else "NO",
        len(row.our_samples),
    ]


def _growth_cells(row: Growth) -> list[object]:
    return [
        row.command,
        row.size,
        *(f"{value:.2f}" for value in row.seconds),
        f"{row.time_growth:.1f}×",
        *(f"{value:.0f}" for value in row.megabytes),
        f"{row.memory_growth:.1f}×",
        "yes" if row.met else "NO",
    ]


def show(results: Results, as_json: bool) -> None:
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(results)).decode())
        return
    print_table(["Machine", ""], results.hardware.items())
    for subject in dict.fromkeys(row.subject for row in results.rows):
        rows = [row for row in results.rows if row.subject == subject]
        print(f"\n{subject}\n")
        headings = ["What", "Median", "Peer", "Median", "Ratio", "Target", "Met", "Runs"]
        print_table(headings, map(_cells, rows))
        for note in dict.fromkeys(f"- {row.what}: {row.note}" for row in rows if row.note):
            print(note)
    if results.scaling:
        print(f"\nGrowth beyond start-up, at {STEP} times the size (limit: {GROWTH_LIMIT:g}×)\n")
        times, memory = ["s", f"s at {STEP}×", "Growth"], ["MB", f"MB at {STEP}×", "Growth"]
        headings = ["Command", "Usual size", *times, *memory, "Met"]
        print_table(headings, map(_growth_cells, results.scaling))
