"""The figures behind the page's bar charts. The template draws them with no script."""

from collections.abc import Mapping
from dataclasses import dataclass

from tsipkg.smoke.logs import Op, Run

MAX_BARS = 12


@dataclass(frozen=True)
class Segment:
    series: str
    percent: float
    """Of the chart's longest bar."""
    figure: str


@dataclass(frozen=True)
class Bar:
    label: str
    segments: tuple[Segment, ...]
    figure: str


@dataclass(frozen=True)
class Chart:
    title: str
    bars: tuple[Bar, ...]

    @property
    def series(self) -> list[str]:
        return sorted({segment.series for bar in self.bars for segment in bar.segments})


def charts(run: Run) -> list[Chart]:
    """A chart has no bars if the log lacks its figures."""
    by_op: dict[str, dict[str, float]] = {}
    by_side: dict[str, dict[str, float]] = {}
    total = sum(op.microseconds for op in run.ops)
    for op in run.ops:
        side = _side(op)
        _add(by_op, op.name, side, op.microseconds / 1000)
        if op.target and total:
            _add(by_side, side, side, 100 * op.microseconds / total)
    return [
        _chart("Time per op", by_op, "{:,.2f} ms"),
        _chart("CPU/OPU share of op time", by_side, "{:.1f}%"),
        _chart("Memory per device", run.memory, "{:,.2f} MiB"),
    ]


def _side(op: Op) -> str:
    if op.target is None:
        return "unstated"
    return op.target if op.on_device else "CPU"


def _add(table: dict[str, dict[str, float]], label: str, series: str, value: float) -> None:
    row = table.setdefault(label, {})
    row[series] = row.get(series, 0) + value


def _chart(title: str, table: Mapping[str, Mapping[str, float]], form: str) -> Chart:
    rows: dict[str, dict[str, float]] = {}
    ranked = sorted(table, key=lambda label: -sum(table[label].values()))
    for rank, label in enumerate(ranked):
        for series, value in sorted(table[label].items()):
            _add(rows, label if rank < MAX_BARS else "others", series, value)
    longest = max((sum(row.values()) for row in rows.values()), default=0) or 1
    bars = (
        Bar(
            label,
            tuple(Segment(name, 100 * n / longest, form.format(n)) for name, n in row.items()),
            form.format(sum(row.values())),
        )
        for label, row in rows.items()
    )
    return Chart(title, tuple(bars))
