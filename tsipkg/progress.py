"""How stages tell the user what they do, without knowing what kind of terminal there is."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol

Level = Literal["detail", "note", "warning"]


@dataclass(eq=False)
class Activity:
    """Work under way. Setting `outcome` prints it, with the time taken, when the work ends."""

    title: str
    done: int = 0
    total: int = 0
    current: str = ""
    outcome: str = ""

    def advance(self, done: int, total: int, current: str = "") -> None:
        self.done, self.total, self.current = done, total, current
        if _listener:
            _listener.advanced(self)


class Listener(Protocol):
    def said(self, level: Level, text: str) -> None: ...
    def began(self, activity: Activity) -> None: ...
    def advanced(self, activity: Activity) -> None: ...
    def ended(self, activity: Activity) -> None: ...


_listener: Listener | None = None
_warned: set[str] = set()


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    global _listener
    previous, _listener = _listener, listener
    _warned.clear()
    try:
        yield
    finally:
        _listener = previous


def detail(text: str) -> None:
    """Shown only with --verbose."""
    if _listener:
        _listener.said("detail", text)


def note(text: str) -> None:
    if _listener:
        _listener.said("note", text)


def warn(text: str) -> None:
    """Shown once in a run, however many builds meet the same thing."""
    if _listener and text not in _warned:
        _warned.add(text)
        _listener.said("warning", text)


@contextmanager
def activity(title: str) -> Iterator[Activity]:
    work, listener = Activity(title), _listener
    if listener:
        listener.began(work)
    try:
        yield work
    finally:
        if listener:
            listener.ended(work)
