"""The first real error in a build's log."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

_ERROR = re.compile(
    r"(?:^|: )(?:fatal |internal compiler )?error\b|undefined reference|multiple definition"
    r"|^CMake Error|cannot find -l|: Error: |\.go:\d+:\d+: |^go: (?!downloading)"
)
_LEAD_IN = re.compile(r"In file included|^\s+from |: [Ii]n (?:\w+ )*(?:function|instant)|required")
_NEXT = re.compile(r"^(?:\[\d+/\d+\] |FAILED: |ninja: |-- )")
_PLACE = re.compile(r"(?m)^(In file included from |[ \t]+from |)([^\s:][^:\n]*)(?=:)")
WIDTH = 400
AS_NATIVE = (
    "If the project wants a generator built for this machine, set `as_native: true` in its step: "
    "it then builds its own, which runs under the emulator."
)
_REMEDIES = {
    r"does not contain a CMakeLists\.txt|which is not an existing directory": (
        "If that folder is a submodule, run `git submodule update --init --recursive`. "
        "If the release does not need it, turn that part off in `options`."
    ),
    r"(?i)download|failed to clone|FetchContent": (
        "The project fetches something while it configures. Turn that part off in `options`, "
        "or point FETCHCONTENT_SOURCE_DIR_<NAME> at a copy."
    ),
    r"\(find_program\)": "Install that program, or turn what needs it off in `options`.",
    r"\(find_\w+\)|Could NOT find|FindPkgConfig|NOTFOUND": (
        "The host's libraries are hidden from a release build. If the project needs one, turn "
        "that feature off in `options`, or point CMAKE_PREFIX_PATH at a copy built for the target."
    ),
}
_HOST_TOOL = re.compile(r"(?i)\(find_program\)|cross.?compil|: not found$", re.MULTILINE)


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


def wants_host_tool(error: str) -> bool:
    """Whether a failed cross build seems to lack a program for the machine that it runs on."""
    return bool(_HOST_TOOL.search(error))


def configure_remedy(error: str) -> str:
    found = (remedy for sign, remedy in _REMEDIES.items() if re.search(sign, error))
    return next(found, "The recipe's `options` set the project's variables.")


def from_root(cwd: Path, root: Path) -> Callable[[Iterable[str]], str]:
    """`first_error` for a tool that ran in `cwd`, with files named from the project's root."""

    def place(match: re.Match[str]) -> str:
        path = os.path.normpath(cwd / match[2])
        is_ours = path.startswith(f"{root}/") and os.path.isfile(path)  # noqa: PTH113 - any text
        return match[1] + path.removeprefix(f"{root}/") if is_ours else match[0]

    return lambda lines: _PLACE.sub(place, first_error(lines))
