"""`report` on long logs, made by repeating a real run of tsirt on the simulated device."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.inference import FOUR_TOKENS, GREEDY, device_options
from benchmarks.lab import TSIPKG, TSIRT, Lab, Sample, require
from benchmarks.results import Row, compare, seconds
from tsirt.tiny import write_tiny_model

LINES = 400_000
_WARNING = "TXE::align_address(): Warning: Unaligned memory access at 0x{:x}\n"


def long_logs(lab: Lab, lines: int) -> dict[str, tuple[Path, int]]:
    """By what fills it: a log, and how many of those things it holds."""
    folder = lab.folder("logs")
    model = write_tiny_model(folder / "tiny.gguf")
    run = lab.timed(TSIRT, "run", "-m", model, *GREEDY, *FOUR_TOKENS, *device_options(lab))
    one = run.err.splitlines(keepends=True)
    warnings, runs = lines - len(one), -(-lines // len(one))
    flood = (_WARNING.format(0x7F0000000004 + 4 * number) for number in range(warnings))
    middle = len(one) // 2
    (folder / "warnings.log").write_text("".join([*one[:middle], *flood, *one[middle:]]))
    (folder / "runs.log").write_text(run.err * runs)
    return {
        "alignment warnings": (folder / "warnings.log", warnings),
        "runs": (folder / "runs.log", runs),
    }


def report_on(lab: Lab, log: Path, count: int) -> Sample:
    sample = lab.timed(TSIPKG, "report", "--log", log)
    said = (sample.out + sample.err).replace(",", "")
    require(str(count) in said.replace("#", " ").split(), f"the report does not count {count}")
    return sample


def report(lab: Lab) -> Iterator[Row]:
    lines = 2000 if lab.tiny else LINES
    subject = f"Logs of {lines:,} lines"
    for kind, (log, count) in long_logs(lab, lines).items():
        [ours] = lab.in_turns(partial(report_on, lab, log, count), runs=3)
        what, peaks = f"Report on {count:,} {kind}", [each.peak_bytes / 1e6 for each in ours]
        yield compare(subject, what, seconds(ours), "under", 2)
        yield compare(subject, f"{what}, memory", peaks, "under", 100, unit="MB")
