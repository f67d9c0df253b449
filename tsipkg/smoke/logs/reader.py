"""Streaming a log, a block at a time, through the rules."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

from tsipkg.errors import TsipkgError, UsageError
from tsipkg.smoke.logs import trouble  # noqa: F401 - adds its rules
from tsipkg.smoke.logs.draft import Draft
from tsipkg.smoke.logs.rules import RULES, read_op
from tsipkg.smoke.logs.run import ALIGNMENT_WARNING, Run

BLOCK = 1 << 18
# A rule sees this much of a line on either side of its keyword.
REACH = 1000
_COLOUR = re.compile(r"(?:\x1b|#033)\[[\d;?]{0,40}[A-Za-z]")
_ALIGNMENT = re.compile(re.escape(ALIGNMENT_WARNING) + r"[^\n]*\n?")


def read_log(path: Path) -> Iterator[Run]:
    """The runs in a plain or gzipped file; `-` is standard input. An unknown log has none."""
    try:
        with ExitStack() as stack:
            source = sys.stdin.fileno() if str(path) == "-" else path
            raw = stack.enter_context(open(source, "rb", closefd=source is path))
            data = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            text = io.TextIOWrapper(data, encoding="utf-8-sig", errors="replace")
            yield from _runs(_blocks(text))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TsipkgError(
            f"the gzip data is damaged or cut short: {error}", "Copy the log again.", file=path
        ) from error
    except (FileNotFoundError, IsADirectoryError) as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", "Name a log file.") from error


def read_runs(text: str) -> list[Run]:
    """The runs in a log that is already in memory."""
    return list(_runs(_blocks(io.StringIO(text, newline=None))))


def read_run(*texts: str) -> Run:
    """All that `texts`, such as one program's stdout and stderr, say, as a single run."""
    draft = Draft(split=False)
    for text in texts:
        for block in _blocks(io.StringIO(text, newline=None)):
            _scan(draft, block)
    return draft.close()


def _blocks(text: TextIO) -> Iterator[str]:
    while block := text.read(BLOCK):
        block += text.readline(BLOCK)
        yield _COLOUR.sub("", block) if "\x1b" in block or "#033" in block else block


def _runs(blocks: Iterable[str]) -> Iterator[Run]:
    draft = Draft(split=True)
    for block in blocks:
        _scan(draft, block)
        yield from draft.finished
        draft.finished.clear()
    if draft.recognised:
        yield draft.close()


def _scan(draft: Draft, block: str) -> None:
    # An alignment warning may land in the middle of any line, and by the hundred thousand. Each
    # is cut out, and counted for the run that is open where it stood.
    pieces = _ALIGNMENT.split(block)
    block = "".join(pieces)
    cuts, offset = [], 0
    for piece in pieces[:-1]:
        offset += len(piece)
        cuts.append(offset)
    cuts.reverse()
    _read_ops(draft, block, 0)
    for start, _, index, match in sorted(_matches(block)):
        if cuts:
            _count_cuts(draft, cuts, start)
        rule = RULES[index]
        rule.action(draft, match)
        draft.recognised |= rule.proof
        if draft.op_columns and not draft.run.ops:
            _read_ops(draft, block, _line_end(block, start) + 1)
    _count_cuts(draft, cuts, len(block))


def _count_cuts(draft: Draft, cuts: list[int], until: int) -> None:
    while cuts and cuts[-1] <= until:
        cuts.pop()
        draft.run.alignment_warnings += 1
        draft.recognised = True


def _matches(block: str) -> Iterator[tuple[int, int, int, re.Match[str]]]:
    """Each match, after where its line starts, where its keyword does, and its rule's index."""
    for index, rule in enumerate(RULES):
        found = block.find(rule.keyword)
        while found >= 0:
            end = _line_end(block, found)
            start = max(block.rfind("\n", 0, found) + 1, found - REACH)
            line = block[start : min(end, found + REACH)]
            if match := rule.pattern.search(line, found - start):
                yield start, found, index, match
            found = block.find(rule.keyword, end)


def _line_end(block: str, position: int) -> int:
    end = block.find("\n", position)
    return end if end >= 0 else len(block)


def _read_ops(draft: Draft, block: str, start: int) -> None:
    while draft.op_columns and start < len(block):
        end = _line_end(block, start)
        read_op(draft, block[start : min(end, start + REACH)])
        start = end + 1
