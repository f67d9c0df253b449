"""Progress and errors on stderr, live on a terminal and plain elsewhere; tables on stdout."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tsipkg.errors import TsipkgError
from tsipkg.progress import Activity, Level

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

PLAIN_INTERVAL_SECONDS = 5


class Terminal:
    """rich is imported only when something takes time, as a run with nothing to do should not."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._interactive = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._guard = threading.RLock()
        self._began: dict[Activity, float] = {}
        self._last_shown: dict[Activity, float] = {}
        self._bars: dict[Activity, TaskID] = {}
        self._live: Progress | None = None

    def _print(self, text: str, label: str = "", colour: int = 0) -> None:
        if label and self._interactive and not os.environ.get("NO_COLOR"):
            label = f"\x1b[1;{colour}m{label}\x1b[0m"
        with self._guard:
            # While bars are live, rich stands in for sys.stderr and keeps lines above them.
            print(label + text, file=sys.stderr, flush=self._live is None)

    def said(self, level: Level, text: str) -> None:
        if level == "warning":
            self._print(text, "warning: ", 33)
        elif level == "note" or self._verbose:
            self._print(text)

    def failed(self, error: TsipkgError) -> None:
        self._print(str(error), "error: ", 31)
        if os.environ.get("GITHUB_ACTIONS") == "true":
            self._print(_annotation(error))

    def interrupted(self) -> None:
        if self._live:
            self._live.stop()
        self._print("Interrupted. Run the same command to go on.")

    def began(self, activity: Activity) -> None:
        with self._guard:
            self._began[activity] = self._last_shown[activity] = time.monotonic()
            if self._interactive:
                self._live = self._live or _start_bars()
                self._bars[activity] = self._live.add_task(activity.title, total=None, current="")

    def advanced(self, activity: Activity) -> None:
        with self._guard:
            if self._live:
                self._live.update(
                    self._bars[activity],
                    completed=activity.done,
                    total=activity.total or None,
                    current=activity.current,
                )
            elif time.monotonic() - self._last_shown[activity] > PLAIN_INTERVAL_SECONDS:
                self._last_shown[activity] = time.monotonic()
                count = f"[{activity.done}/{activity.total}]"
                self._print(f"{activity.title}: {count} {activity.current}".rstrip())

    def ended(self, activity: Activity) -> None:
        with self._guard:
            seconds = time.monotonic() - self._began.pop(activity)
            if self._live:
                self._live.remove_task(self._bars.pop(activity))
                if not self._bars:
                    self._live.stop()
                    self._live = None
            if activity.outcome:
                self._print(f"{activity.title}: {activity.outcome} ({seconds:.1f} s)")


def _start_bars() -> "Progress":
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    rest = Column(no_wrap=True, overflow="ellipsis", ratio=1)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[current]}", markup=False, table_column=rest),
        console=Console(stderr=True),
        transient=True,
        expand=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    bars.start()
    return bars


def _annotation(error: TsipkgError) -> str:
    """The workflow command that shows an error on a pull request."""
    message = {ord("%"): "%25", ord("\r"): "%0D", ord("\n"): "%0A"}
    value = message | {ord(":"): "%3A", ord(","): "%2C"}
    place = ""
    if error.file:
        file = os.path.relpath(error.file, os.environ.get("GITHUB_WORKSPACE"))
        place = f" file={file.translate(value)},line={error.line or 1}"
    return f"::error{place}::{str(error).translate(message)}"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """A table on stdout. Cells are text, never markup, and are wrapped only on a terminal."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    controls = {
        code: repr(chr(code))[1:-1] for code in (*range(10), *range(11, 32), *range(127, 160))
    }
    table = Table(
        *(Column(Text(heading), overflow="fold") for heading in headings),
        title=Text(title.translate(controls)) if title else None,
        title_justify="left",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*(Text(str(cell).translate(controls)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 1000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
