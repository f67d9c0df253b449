"""One job limit over all the builds of a run."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tsipkg.errors import UsageError


class Jobs:
    """Serial work, such as configuring, overlaps. Parallel work takes every slot, in turn."""

    def __init__(self, limit: str | int | None = None) -> None:
        text = str(len(os.sched_getaffinity(0)) if limit is None else limit)
        if not text.isdecimal() or not 1 <= int(text) <= 4096:
            raise UsageError(f"--jobs cannot be '{text}'", "Give a whole number from 1 to 4096.")
        self.limit = self._free = int(text)
        self._changed = threading.Condition()

    @contextmanager
    def _holding(self, slots: int) -> Iterator[int]:
        with self._changed:
            self._changed.wait_for(lambda: self._free >= slots)
            self._free -= slots
        try:
            yield slots
        finally:
            with self._changed:
                self._free += slots
                self._changed.notify_all()

    @contextmanager
    def one(self) -> Iterator[None]:
        with self._holding(1):
            yield

    @contextmanager
    def all(self) -> Iterator[int]:
        with self._holding(self.limit) as slots:
            yield slots
