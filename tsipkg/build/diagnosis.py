"""The first real error in a build's log."""

import re
from collections import deque
from collections.abc import Iterable
from itertools import islice

_ERROR = re.compile(
    r"(?:^|: )(?:fatal |internal compiler )?error\b|undefined reference|multiple definition"
    r"|^CMake Error|cannot find -l|: Error: |\.go:\d+:\d+: |^go: (?!downloading)"
)
_LEAD_IN = re.compile(r"In file included|^\s+from |: [Ii]n (?:\w+ )*(?:function|instant)|required")
_NEXT = re.compile(r"^(?:\[\d+/\d+\] |FAILED: |ninja: |-- )")
WIDTH = 400


def first_error(lines: Iterable[str]) -> str:
    """The first error with the lines that explain it, or else the log's end."""
    remaining = (line.rstrip()[:WIDTH] for line in lines)
    before: deque[str] = deque(maxlen=12)
    for line in remaining:
        if _ERROR.search(line):
            shown = [line]
            while before and len(shown) < 4 and _LEAD_IN.search(before[-1]):
                shown.insert(0, before.pop())
            for following in islice(remaining, 24 if line.startswith("CMake") else 8):
                if _NEXT.match(following) or (_ERROR.search(following) and following[0] != " "):
                    break
                shown += [following] if following else []
            return "\n".join(shown).rstrip()
        before.append(line)
    return "\n".join(before)
