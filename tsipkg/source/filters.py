"""rsync's filter rules, as far as forks use them to choose the files that they vendor."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

from tsipkg.errors import UsageError
from tsipkg.recipe.schema.source import Copy
from tsipkg.source.patch import read_saved

_SHORT = {"+": "include", "-": "exclude", "S": "show", "H": "hide", "R": "risk", "P": "protect"}
# On each side of a transfer, the rules that count there and whether they let a file pass.
_SENDING = {"include": True, "exclude": False, "show": True, "hide": False}
_DELETING = {"include": True, "exclude": False, "risk": True, "protect": False}
_WILDCARDS = {"*": "[^/\0]*", "?": "[^/\0]"}

Test = Callable[[str], bool]


def read_filter(copy: Copy) -> tuple[Test, Test]:
    """Whether a file is copied, and whether a file that is not may be deleted."""
    rules = [_rule(text, None, None) for text in copy.rules]
    if copy.filter:
        lines = read_saved(copy.filter).decode(errors="surrogateescape").splitlines()
        for number, line in enumerate(lines, 1):
            if line.strip() and not line.lstrip().startswith(("#", ";")):
                rules.append(_rule(line, copy.filter, number))
    return _test(rules, _SENDING), _test(rules, _DELETING)


def _rule(text: str, file: Path | None, line: int | None) -> tuple[str, str]:
    word, pattern = [*re.split(r"[ \t_]+?", text.strip(), maxsplit=1), ""][:2]
    kind = _SHORT.get(word, word.lower())
    try:
        if kind in _SHORT.values() and pattern:
            return kind, re.compile(_regex(pattern.strip())).pattern
    except re.error:
        pass
    raise UsageError(
        f"the filter rule '{text.strip()}' is not understood",
        f"Write a pattern after one of: {', '.join(_SHORT.values())}.",
        file=file,
        line=line,
    )


def _regex(pattern: str) -> str:
    """For a path from the top of the transfer, with a NUL after it if it is a folder."""
    ending = "\0?"
    if pattern.endswith("/***"):
        pattern, ending = pattern[:-4], "(?:\0|/.*)"
    elif pattern.endswith("/"):
        pattern, ending = pattern[:-1], "\0"
    parts = ["" if pattern.startswith("/") else "(?:.*/)?"]
    if pattern.startswith("**/"):
        pattern = pattern[3:]
    for token in re.findall(r"(?s)\*\*+|\[[!^]?\]?[^]]*\]|\\.|.", pattern.removeprefix("/")):
        if token.startswith("**"):
            parts.append("[^\0]*")
        elif token.startswith("[") and len(token) > 1:
            parts.append("(?![/\0])" + re.sub(r"^\[!", "[^", token))
        else:
            parts.append(_WILDCARDS.get(token) or re.escape(token[-1]))
    return "".join(parts) + ending


def _test(rules: list[tuple[str, str]], side: dict[str, bool]) -> Test:
    counted = [(side[kind], regex) for kind, regex in rules if kind in side] + [(True, ".*")]
    first = re.compile("|".join(f"({regex})" for _, regex in counted), re.DOTALL)

    @functools.cache
    def passes(name: str) -> bool:
        # rsync never enters a folder that does not pass itself.
        above, _, _ = name.rpartition("/")
        if above and not passes(above + "\0"):
            return False
        match = first.fullmatch(name)
        assert match and match.lastindex
        return counted[match.lastindex - 1][0]

    return passes
