"""Tasks that run models and read their logs."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invoke.parser.argument import Argument
from invoke.tasks import Task

from tsipkg import progress
from tsipkg.cli import terminal
from tsipkg.cli.command import command
from tsipkg.errors import TsipkgError, UsageError

if TYPE_CHECKING:
    from tsipkg.bundle.manifest import Packaged
    from tsipkg.smoke.logs import Run

MAX_TABLE_ROWS = 100
MAX_DETAILED_RUNS = 20


@command(
    matrix="A YAML file of models, prompts, devices, bundles and hosts. Default: one small model.",
    baseline="An older archive, ours or the old scripts', whose text and speed are the standard.",
    bundle="An archive to validate. Default: the recipe's, packaged first if need be.",
    model="A name in the matrix, a GGUF file, or a Hugging Face name or folder. May be repeated.",
    host="A board as ssh names it, or here, in place of the matrix's. May be repeated.",
    again="Reuse no earlier run, not even a CPU reference.",
)
def validate(
    matrix: str | None = None,
    baseline: str | None = None,
    bundle: str | None = None,
    model: Sequence[str] = (),
    host: Sequence[str] = (),
    recipe: str | None = None,
    target: Sequence[str] = (),
    mode: Sequence[str] = (),
    variant: Sequence[str] = (),
    switch: Sequence[str] = (),
    again: bool = False,
) -> None:
    """Run models on devices and bundles, judge each run, and write the reports.

    Example: tsipkg validate --matrix validation.yaml --baseline tsi-ggml-0.0.9.tz
    """
    from tsipkg import cache
    from tsipkg.recipe.configuration import select
    from tsipkg.recipe.project import find_recipe, open_project, work_folder
    from tsipkg.smoke.machine import Site, site_for
    from tsipkg.smoke.validation import reports, stage
    from tsipkg.smoke.validation.foreign import open_any_bundle
    from tsipkg.smoke.validation.matrix import load_matrix
    from tsipkg.smoke.validation.plan import plan

    def current() -> "list[tuple[Packaged, Site]]":
        if bundle:
            return [(open_any_bundle(Path(bundle).expanduser()), Site())]
        from tsipkg import pipeline

        chosen = select(open_project(recipe), target, mode, variant, switch)
        return list(zip(pipeline.run(chosen, "package"), map(site_for, chosen), strict=True))

    if bundle and any((target, mode, variant, switch)):
        raise UsageError(
            "--bundle names the archive already", "Leave out the options that choose a build."
        )
    stated = load_matrix(Path(matrix).expanduser() if matrix else None, model, host, bool(bundle))
    cases = plan(stated, current, Path(baseline).expanduser() if baseline else None)
    nearest = find_recipe(Path.cwd())
    root = open_project(recipe).root if recipe else nearest.parent if nearest else Path.cwd()
    work = work_folder(root) / "validation"
    validation = stage.validate(stated, cases, work, again)
    cache.trim()
    terminal.print_table(*reports.table(validation))
    if findings := reports.findings(validation):
        print("", *(f"{title}: {finding}" for title, finding in findings), sep="\n")
    print(f"\nReports: {os.path.relpath(work / stage.REPORT)}/")
    if validation.counts["failed"]:
        sys.stdout.flush()
        raise TsipkgError(validation.summary, "Each run's raw log is in logs/, beside the reports.")
    print(validation.summary)


class _Words(Argument):
    """A flag that takes every word up to the next flag, as `--log logs/*` needs.

    Invoke feeds words to a flag for as long as it has no raw value, and at the end sets an
    optional one to True.
    """

    def __init__(self, plain: Argument) -> None:
        super().__init__(names=plain.names, default=[], help=plain.help, optional=True)

    def set_value(self, arg: Any, cast: bool = True) -> None:
        if arg is not True:
            self._value = [*self.value, arg]


class _TakesWords(Task[Any]):
    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        arguments = super().get_arguments(ignore_unknown_help)
        return [_Words(each) if each.kind is list else each for each in arguments]


def _taking_words(task: "Task[Any]") -> "Task[Any]":
    return _TakesWords(
        task.body, help=task.help, iterable=task.iterable, positional=[], auto_shortflags=False
    )


@_taking_words
@command(log="One or more logs, plain or gzipped; - is standard input. May be repeated.")
def report(log: Sequence[str] = (), json: bool = False) -> None:
    """Turn logs of llama.cpp, tsirt, Ollama and KoboldCpp into one table.

    Example: tsipkg report --log run.log journal.log.gz
    """
    from tsipkg.smoke.logs import read_log, summary

    if not log:
        raise UsageError("no log is named", "Give one or more: tsipkg report --log FILE...")
    unknown = []

    def runs_in(name: str) -> Iterator["Run"]:
        run = None
        for run in read_log(Path(name)):
            yield run
        if run is None:
            unknown.append(name)

    logs = [(os.fsencode(name).decode(errors="replace"), runs_in(name)) for name in log]
    if json:
        summary.write_json(logs, sys.stdout.buffer)
    else:
        _print_runs(logs)
    if unknown:
        raise TsipkgError(
            f"{', '.join(unknown)}: not recognised as a log of llama.cpp, tsirt, Ollama "
            "or KoboldCpp",
            "Capture stderr too (2>&1), and save the log as UTF-8, not UTF-16.",
        )


def _print_runs(logs: Sequence[tuple[str, Iterator["Run"]]]) -> None:
    from tsipkg.smoke.logs import summary

    unique = len({Path(name).name for name, _ in logs}) == len(logs)
    named: list[tuple[str, Run]] = []
    total = 0
    for name, runs in logs:
        file = Path(name).name if unique else name
        for number, run in enumerate(runs, 1):
            named.append((file if number == 1 else f"{file} #{number}", run))
            total += 1
            if len(named) == 2 * MAX_TABLE_ROWS:
                named = _worst(named)
    if total > MAX_TABLE_ROWS:
        progress.note(f"Showing {MAX_TABLE_ROWS} of {total:,} runs, those in trouble first.")
        named = _worst(named)
    if named:
        rows = [[name, *summary.run_row(run)] for name, run in named]
        terminal.print_table(["Log", *summary.RUN_HEADINGS], rows)
    if len(named) > MAX_DETAILED_RUNS:
        progress.note("--json gives every run, with its buffers, ops and warnings.")
        return
    for name, run in named:
        if facts := summary.facts(run):
            print()
            terminal.print_table([run.program, " ".join(filter(None, (name, run.label)))], facts)
        if run.ops:
            print()
            terminal.print_table(summary.OP_HEADINGS, summary.op_rows(run))


def _worst(named: list[tuple[str, "Run"]]) -> list[tuple[str, "Run"]]:
    def sound(pair: tuple[str, "Run"]) -> bool:
        return not (pair[1].failure or pair[1].alignment_warnings or pair[1].non_finite)

    return sorted(named, key=sound)[:MAX_TABLE_ROWS]
