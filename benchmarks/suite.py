"""Choosing groups and projects, and running them."""

import functools
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks import cpp_project, inference, logs, scaling
from benchmarks.clones import chosen_target
from benchmarks.lab import Lab
from benchmarks.release_loop import ReleaseLoop
from benchmarks.results import Results, Row, hardware, show
from tsipkg import progress
from tsipkg.errors import TsipkgError, UsageError, nearest

# In this order: `archive` and `edit` change the clone that `current` needs unchanged.
LOOP_GROUPS = ("cold", "script", "clone", "current", "archive", "edit")
GROUPS = (*LOOP_GROUPS, "runtime", "report", "scaling")


def _chosen(option: str, values: Sequence[str], known: Collection[str]) -> list[str]:
    words = [word.strip().lower() for value in values for word in value.split(",")]
    for word in words:
        if word not in known:
            raise UsageError(f"--{option} cannot be '{word}'", nearest(word, known))
    return words


@contextmanager
def _part(results: Results, title: str) -> Iterator[None]:
    """One part's failure is kept for the end, so that the others' figures are not lost."""
    try:
        with progress.activity(title) as work:
            yield
            work.outcome = "measured"
    except TsipkgError as error:
        results.failures.append(f"{title}: {error}")
        progress.warn(f"{title} failed; the cause follows the results")


def _measure(results: Results, title: str, rows: Callable[[], Iterable[Row]]) -> None:
    with _part(results, title):
        for row in rows():
            results.rows.append(row)


def _release_loop(results: Results, lab: Lab, checkout: Path, name: str, only: list[str]) -> None:
    with _part(results, name):
        loop = ReleaseLoop(lab, checkout, name)
        if {"cold", "script"} & set(only):
            _measure(results, f"{name}, cold", functools.partial(loop.cold, only))
        for group in (loop.clone, loop.current, loop.archive, loop.edit):
            if group.__name__ in only:
                _measure(results, f"{name}, {group.__name__}", group)


def bench(
    checkout: str | None,
    target: str | None,
    only: Sequence[str],
    sizes: Sequence[str],
    runs: str | None,
    model: str | None,
    as_json: bool,
) -> None:
    """Print the figures. A missed target is a result; a wrong or failed run is an error."""
    parts = [f"scaling:{name}" for name in scaling.CASES]
    groups = _chosen("only", only, [*GROUPS, *parts]) or list(GROUPS)
    sizes = _chosen("size", sizes, cpp_project.SIZES)
    if runs is not None and not (runs.isdecimal() and int(runs) > 0):
        raise UsageError(f"--runs cannot be '{runs}'", "Give a whole number from 1.")
    if checkout and set(sizes) - {"tiny"}:
        raise UsageError("--size is for the generated project", "Leave it out with --checkout.")
    own = Path(checkout).expanduser().resolve() if checkout else None
    if own:
        if not own.is_dir():
            raise UsageError(f"{own} is no folder", "Name a checkout that has a recipe.")
        chosen_target(own, target)

    results = Results(hardware=hardware())
    with tempfile.TemporaryDirectory(prefix="tsipkg-bench-") as scratch:
        count = int(runs) if runs else None
        lab = Lab(Path(scratch).resolve(), count, target, model, tiny=sizes == ["tiny"])
        lab.write_bytecode()
        if set(groups) & set(LOOP_GROUPS):
            if own:
                _release_loop(results, lab, own, own.name, groups)
            for size in () if own else sizes or ("small", "large"):
                project = cpp_project.generate(lab.folder(size), cpp_project.SIZES[size])
                _release_loop(results, lab, project, f"Generated {size} project", groups)
        for group in (inference.runtime, logs.report):
            if group.__name__ in groups:
                _measure(results, group.__name__, functools.partial(group, lab))
        for name, part in zip(scaling.CASES, parts, strict=True):
            if "scaling" in groups or part in groups:
                with _part(results, part):
                    results.scaling += scaling.measure(lab, name)
    show(results, as_json)
    if results.failures:
        raise TsipkgError("\n\n".join(results.failures))
