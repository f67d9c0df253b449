"""The upstream commit as a file states it, read and rewritten with the rest left as it is."""

import re
from dataclasses import dataclass
from pathlib import Path

from tsipkg.errors import UsageError
from tsipkg.source.patch import read_saved

_REVISION = re.compile(rb"\w[\w./+-]*")
_FIRST_TEXT = b"# The upstream commit that the patch applies to. `tsipkg sync` moves it.\n%s\n"


@dataclass(frozen=True)
class Pin:
    """The one line of `file` that is no comment, or else the value of `variable` there."""

    file: Path
    variable: str | None = None

    def read(self) -> str:
        return self._find(read_saved(self.file))[1].decode()

    def rewritten(self, commit: str) -> bytes:
        if not self.file.exists():
            return _FIRST_TEXT % commit.encode()
        text = read_saved(self.file)
        start, end = self._find(text).span(1)
        return text[:start] + commit.encode() + text[end:]

    def exclusions(self) -> tuple[str, ...]:
        """The `# exclude: PATH` comments, by which a fork with no recipe states them."""
        text = read_saved(self.file).decode(errors="surrogateescape") if self.file.exists() else ""
        return tuple(re.findall(r"(?im)^[ \t]*#[ \t]*exclude:[ \t]*(\S.*?)[ \t\r]*$", text))

    def _find(self, text: bytes) -> re.Match[bytes]:
        if self.variable:
            name = self.variable.encode()
            pattern = rb"(?m)^(?:export[ \t]+)?%s[ \t]*[:?]*=[ \t]*[\"']?([^\s#\"']+)" % name
        else:
            pattern = rb"(?m)^[ \t]*([^\s#](?:[^#\r\n]*[^\s#])?)"
        found = list(re.finditer(pattern, text))
        wanted = f"one line {self.variable}=COMMIT" if self.variable else "one commit id"
        if len(found) != 1 or not _REVISION.fullmatch(found[0][1]):
            raise UsageError(
                f"expected {wanted}, but found {', '.join(repr(m[1])[1:90] for m in found[:3])}"
                if found
                else f"expected {wanted}, but found none",
                "Start any other line with '#'.",
                file=self.file,
                line=text.count(b"\n", 0, found[-1].start()) + 1 if found else None,
            )
        return found[0]
