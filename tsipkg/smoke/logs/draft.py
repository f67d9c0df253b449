"""The run whose lines are being read, and the decision that the next one has begun."""

import signal
from enum import IntEnum

from tsipkg.smoke.logs.run import Run

MAX_WARNINGS = 50
MAX_MESSAGE = 300
OTHER_WARNINGS = "(other warnings)"


class Phase(IntEnum):
    """The order of a run's lines. One that belongs to a phase already passed begins a new run."""

    NOTHING = 0
    LABEL = 1
    COMMAND = 2
    BANNER = 3
    START = 4
    LOAD = 5
    CONTEXT = 6
    TIMINGS = 7
    EXIT = 8


class Draft:
    def __init__(self, split: bool) -> None:
        self._split = split
        self.finished: list[Run] = []
        self._begin()

    def _begin(self) -> None:
        self.run = Run()
        self.phase = Phase.NOTHING
        self.recognised = False
        self.rehearsing = False
        self.in_op_table = False
        self._fatal: str | None = None
        self._error: str | None = None

    def enter(self, phase: Phase) -> None:
        """A line that a run prints once."""
        if self.phase >= phase and not (self.rehearsing and phase >= Phase.LOAD):
            self.next_run()
        self.reach(phase)

    def reach(self, phase: Phase) -> None:
        self.phase = max(self.phase, phase)

    def before(self, phase: Phase) -> None:
        """A line that may come at any time before `phase`."""
        if self.phase >= phase and not self.rehearsing:
            self.next_run()

    def next_run(self) -> None:
        if self._split:
            if self.recognised:
                self.finished.append(self.close())
            self._begin()

    def rewind(self, phase: Phase) -> None:
        """The model was only looked at, and is about to be loaded in earnest."""
        self.rehearsing = False
        self.phase = min(self.phase, phase)

    def add_device(self, name: str) -> None:
        devices = self.run.devices
        if not any(name.lower() in known.lower() for known in devices[:16]):
            devices[:16] = [known for known in devices[:16] if known.lower() not in name.lower()]
            devices.append(name)

    def warn(self, message: str) -> None:
        warnings, message = self.run.warnings, message.strip()[:MAX_MESSAGE]
        if message not in warnings and len(warnings) >= MAX_WARNINGS:
            message = OTHER_WARNINGS
        warnings[message] = warnings.get(message, 0) + 1

    def fail(self, message: str, fatal: bool) -> None:
        """Later errors are mostly echoes of the first, but a known cause beats a mere `error:`."""
        message = message.strip()[:MAX_MESSAGE]
        if fatal:
            self._fatal = self._fatal or message
        else:
            self._error = self._error or message

    def succeed(self) -> None:
        """The program went on to answer, so the errors so far were not its end."""
        if survived := self._fatal or self._error:
            self.warn(survived)
        self._fatal = self._error = None

    def close(self) -> Run:
        run = self.run
        if run.exit_status == 0:
            self.succeed()
        run.failure = self._fatal or self._error
        if run.exit_status and not run.failure:
            run.failure = _silent_exit(run.exit_status)
        return run


def _silent_exit(status: int) -> str:
    if status == 124:
        return "stopped by `timeout` (status 124)"
    if status - 128 in signal.valid_signals():
        return f"killed by signal {status - 128} ({signal.strsignal(status - 128)})"
    return f"exited with status {status} and printed no cause"
