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
from tsipkg.smoke.logs.rules import RULES, Rule, read_op
from tsipkg.smoke.logs.run import ALIGNMENT_WARNING, Run

BLOCK = 1 << 20
# Rules see only the end of a longer line, as what comes first is progress dots or generated text.
MAX_LINE = 2000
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


def without_alignment_warnings(text: str) -> str:
    return _ALIGNMENT.sub("", text)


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
    # An alignment warning may land in the middle of any line. Each is cut out, leaving a carriage
    # return to be counted: reading has turned all real ones into line feeds.
    block = _ALIGNMENT.sub("\r", block).replace("\t", " ").removesuffix("\n")
    # Less their digits, the lines of a long log have few shapes, and only those are searched.
    shapes = block.encode(errors="replace").translate(None, b"0123456789\r").split(b"\n")
    rules_of = _rules_by_shape(set(shapes))
    for line, shape in zip(block.split("\n"), shapes, strict=True):
        if "\r" in line:
            draft.run.alignment_warnings += line.count("\r")
            draft.recognised = True
            line = line.replace("\r", "")
        if draft.in_op_table and line.strip() and read_op(draft, line[:MAX_LINE]):
            continue
        if shape in rules_of:
            line = line.rstrip()[-MAX_LINE:]
            for rule in rules_of[shape]:
                if match := rule.pattern.search(line):
                    rule.action(draft, match)
                    draft.recognised |= rule.proof


def _rules_by_shape(shapes: set[bytes]) -> dict[bytes, list[Rule]]:
    text = b"\n".join(shapes) + b"\n"
    rules_of: dict[bytes, list[Rule]] = {}
    for rule in RULES:
        end = 0
        while (found := text.find(rule.keyword, end)) >= 0:
            end = text.index(b"\n", found)
            rules_of.setdefault(text[text.rfind(b"\n", 0, found) + 1 : end], []).append(rule)
    return rules_of
