"""The failures that users see. `tsipkg.cli` turns them into a message and an exit status."""

import difflib
from collections.abc import Iterable
from pathlib import Path

FREE_SPACE = "Free some space (`tsipkg clean --all` empties the cache), then run it again."


class TsipkgError(Exception):
    """A step or check failed. `cause` says what happened and `remedy` what to do about it."""

    exit_code = 1

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        *,
        file: Path | None = None,
        line: int | None = None,
        log: Path | None = None,
    ) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.file = file
        self.line = line
        self.log = log

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        lines = [f"{place}: {self.cause}" if place else self.cause, self.remedy]
        if self.log:
            lines.append(f"Log: {self.log}")
        return "\n".join(filter(None, lines))


class UsageError(TsipkgError):
    """A recipe, another input file or an option's value is wrong."""

    exit_code = 2


def nearest(name: str, valid: Iterable[str]) -> str:
    """The remedy for an unknown name: the closest valid one, or else all of them."""
    by_lower = {choice.lower(): choice for choice in valid}
    if close := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"Did you mean '{by_lower[close[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}." if by_lower else "None is defined."
