"""How a program ended, and watching it until then within a time and an output cap."""

import os
import re
import selectors
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from tsipkg import process

Cap = Literal["time", "output"]
LOADER_FAILED = 127
NOT_STARTED = (126, LOADER_FAILED)
STOPPED = 128 + signal.SIGKILL
_EXCERPT_LINES, _EXCERPT_WIDTH = 5, 300
_TROUBLE = re.compile("fail|error|fatal", re.IGNORECASE)


@dataclass(frozen=True)
class Outcome:
    status: int
    """As a shell gives it, in every place: 128 + N after signal N. 127 after a library fault."""
    stdout: str
    stderr: str
    seconds: float
    stopped: Cap | None = None
    """The cap that ended it."""
    program: str = ""
    """Its path under the bundle's root, if it is a shipped file."""
    loaded: frozenset[str] = frozenset()
    """The shipped libraries that it loaded, by path under the root."""
    library_faults: tuple[str, ...] = ()
    """Libraries that it took from outside the bundle, or shipped ones that it failed to open."""
    not_found: tuple[str, ...] = ()
    """What it asked `dlopen` for in vain. A program may well do without."""

    @property
    def signal(self) -> int:
        """The signal that ended it, if no cap did; else 0."""
        return self.status - 128 if 128 < self.status < 160 and not self.stopped else 0

    @property
    def ending(self) -> str:
        """How it ended, as the rest of a sentence about the program."""
        if self.library_faults:
            return "; ".join(self.library_faults)
        if self.stopped == "time":
            return f"was stopped by the time cap after {self.seconds:.1f} s"
        if self.stopped == "output":
            return "was stopped by the output cap"
        if self.signal == signal.SIGILL:
            return "used an instruction that the CPU lacks (SIGILL)"
        return process.ending(-self.signal or self.status)

    def excerpt(self) -> str:
        """Of each stream, the lines that tell of failure and the last few, safe for a terminal."""
        lines = []
        for stream in (self.stdout, self.stderr):
            distinct = list(dict.fromkeys(filter(str.strip, stream[-200_000:].splitlines())))
            telling = list(filter(_TROUBLE.search, distinct[:-_EXCERPT_LINES]))
            lines += telling[:_EXCERPT_LINES] + distinct[-_EXCERPT_LINES:]
        return "".join(f"\n  {printable(line[-_EXCERPT_WIDTH:])}" for line in lines)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def watch(child: "subprocess.Popen[bytes]", seconds: float, output_limit: int) -> Outcome:
    """Collect the output of a supervisor, which stops its program when its stdin is closed."""
    assert child.stdin and child.stdout and child.stderr
    streams = {child.stdout.fileno(): bytearray(), child.stderr.fileno(): bytearray()}
    began, room = time.monotonic(), output_limit
    deadline = began + seconds
    stopped: Cap | None = None
    with selectors.DefaultSelector() as selector:
        for descriptor in streams:
            selector.register(descriptor, selectors.EVENT_READ)
        while selector.get_map():
            ended = child.poll() is not None
            ready = selector.select(0 if ended else 0.05)
            if ended and not ready:
                break
            for key, _ in ready:
                if not (block := os.read(key.fd, 1 << 16)):
                    selector.unregister(key.fd)
                streams[key.fd] += block[: max(room, 0)]
                room -= len(block)
            late = time.monotonic() > deadline
            if stopped and late:
                break
            if not stopped and (late or room < 0):
                stopped = "output" if room < 0 else "time"
                child.stdin.close()
                deadline = time.monotonic() + process.GRACE_SECONDS
    with suppress(subprocess.TimeoutExpired):
        child.wait(process.GRACE_SECONDS)
    out, err = (stream.decode(errors="replace") for stream in streams.values())
    status = STOPPED if stopped or child.returncode is None else child.returncode
    return Outcome(status, out, err, time.monotonic() - began, stopped)
