"""A validation as a table, Markdown, JSON, JUnit XML and a web page."""

import re
from pathlib import Path

import msgspec

from tsipkg import files
from tsipkg.shipped_data import render
from tsipkg.smoke.logs import summary
from tsipkg.smoke.outcome import printable
from tsipkg.smoke.validation.charts import charts
from tsipkg.smoke.validation.results import Result, Validation

PAGE, MARKDOWN, JSON, JUNIT = "report.html", "report.md", "report.json", "junit.xml"
TEXT_HEADING = "Generated text"
MAX_CELL = 200


def clipped(text: str, width: int = MAX_CELL) -> str:
    """On one line, with no character that a terminal or an XML reader would not take as text."""
    return printable(text if len(text) <= width else f"{text[:width]}…")


def _prompt(result: Result) -> str:
    return clipped(result.prompt, 30) + (f" ×{result.repeats}" if result.repeats > 1 else "")


def _bundle(result: Result) -> str:
    marked = result.is_baseline and result.bundle != "baseline"
    return f"{result.bundle} (baseline)" if marked else result.bundle


def _outcome(result: Result) -> str:
    slowdown = result.verdict.slowdown
    return result.verdict.status + (f", {slowdown:.2f}× slower" if slowdown else "")


def table(validation: Validation) -> tuple[list[str], list[list[str]]]:
    """The pull request's four columns, and any other in which the runs differ."""
    results = validation.results
    varying = {
        "Prompt": [_prompt(result) for result in results],
        "Bundle": [_bundle(result) for result in results],
        "Place": [result.place for result in results],
        "Device": [result.device_name for result in results],
    }
    columns = {
        "Model": [result.model for result in results],
        **{heading: cells for heading, cells in varying.items() if len(set(cells)) > 1},
        "Result": [_outcome(result) for result in results],
        "Duration": [f"{r.seconds:.1f} s{' (reused)' * r.reused}" for r in results],
        TEXT_HEADING: [clipped(result.text) for result in results],
    }
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def titles(validation: Validation) -> list[str]:
    """Each run's name: its cells before the result."""
    headings, rows = table(validation)
    return [" / ".join(row[: headings.index("Result")]) for row in rows]


def findings(validation: Validation) -> list[tuple[str, str]]:
    """Each finding once, after the runs that have it."""
    having: dict[str, list[str]] = {}
    for title, result in zip(titles(validation), validation.results, strict=True):
        for finding in result.verdict.findings:
            having.setdefault(finding, []).append(title)
    return [
        (first + (f", and {len(others)} more" if others else ""), clipped(finding, 2000))
        for finding, (first, *others) in having.items()
    ]


def _code(text: str) -> str:
    """A Markdown code span, the one place where GitHub makes no link, mention or tag of text."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else text and f"`{text}`"


def _cell(heading: str, text: str) -> str:
    plain = heading != TEXT_HEADING and re.fullmatch(r"[A-Za-z0-9 .,()×-]*", text)
    return text if plain else _code(text).replace("|", "\\|")


def markdown(validation: Validation) -> str:
    headings, rows = table(validation)
    return render(
        "validation.md.j2",
        validation=validation,
        headings=headings,
        rows=[list(map(_cell, headings, row)) for row in rows],
        findings=findings(validation),
        code=lambda text: _code(printable(text)),
    )


def junit(validation: Validation) -> str:
    cases = [(each, f"{_prompt(each)} on {each.device_name}") for each in validation.judged]
    return render("validation.xml.j2", validation=validation, cases=cases, clipped=clipped)


def page(validation: Validation) -> str:
    headings, rows = table(validation)
    return render(
        "validation.html.j2",
        validation=validation,
        headings=headings,
        runs=list(zip(validation.results, rows, titles(validation), strict=True)),
        charts=charts,
        summary=summary,
        clipped=clipped,
    )


def write_reports(validation: Validation, folder: Path) -> None:
    data = msgspec.to_builtins(validation) | {"counts": validation.counts}
    for entry, result in zip(data["results"], validation.results, strict=True):
        entry["run"] = summary.as_data(result.run)
    files.write(folder / JSON, msgspec.json.format(msgspec.json.encode(data), indent=1) + b"\n")
    files.write(folder / MARKDOWN, markdown(validation))
    files.write(folder / JUNIT, junit(validation))
    files.write(folder / PAGE, page(validation))
