"""A whole validation: run, judge, report."""

import re
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from tsipkg import files
from tsipkg.digests import Digests
from tsipkg.smoke.validation.attempts import settle
from tsipkg.smoke.validation.matrix import Matrix
from tsipkg.smoke.validation.plan import Case, Subject
from tsipkg.smoke.validation.reports import write_reports
from tsipkg.smoke.validation.results import Result, Tested, Validation
from tsipkg.smoke.validation.running import Runner
from tsipkg.smoke.validation.verdicts import verdict

RUNS, REPORT = "runs", "report"


def validate(matrix: Matrix, cases: Sequence[Case], work: Path, again: bool = False) -> Validation:
    """Run the cases that `work` has no result for, and replace the reports in `work / REPORT`."""
    with files.turn(work / "lock", str(work)):
        files.sweep(work)
        if again:
            files.remove(work / RUNS)
        runner = Runner(matrix, work / RUNS, Digests(work / "digests"))
        try:
            runner.run(cases)
        finally:
            runner.digests.save()
        subjects = dict.fromkeys(case.subject for case in cases)
        baselines = {subject.baseline for subject in subjects}
        results = [
            _result(
                number,
                case,
                runner,
                case.subject in baselines or case.subject.name == matrix.baseline,
            )
            for number, case in enumerate(cases, 1)
        ]
        validation = Validation(
            finished=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            tested=tuple(map(_tested, subjects)),
            results=tuple(results),
        )
        with files.replacing(work / REPORT) as folder:
            (folder / "logs").mkdir(parents=True)
            for case, result in zip(cases, results, strict=True):
                shutil.copyfile(runner.done[case].log, folder / result.log)
            write_reports(validation, folder)
        if runner.complete:
            settle(work / RUNS)
    return validation


def _result(number: int, case: Case, runner: Runner, is_baseline: bool) -> Result:
    stored = runner.done[case]
    words = re.sub(r"[^A-Za-z0-9._]+", "-", case.title)[:150]
    return Result(
        model=case.model.name,
        prompt=case.prompt,
        repeats=case.repeats,
        device=case.device,
        bundle=case.subject.name,
        place=case.subject.place,
        is_baseline=is_baseline,
        verdict=verdict(case, runner.done, runner.matrix),
        text=stored.attempt.text,
        seconds=stored.attempt.seconds,
        reused=stored.reused,
        log=f"logs/{number:03}-{words}.log.gz",
        run=stored.attempt.run,
    )


def _tested(subject: Subject) -> Tested:
    packaged = subject.packaged
    return Tested(
        name=subject.name,
        source=packaged.archive.name if packaged else str(subject.url),
        sha256=packaged.sha256 if packaged else None,
        program=subject.program,
        place=subject.place,
    )
