"""Judging a run: by itself, beside its CPU reference, and beside the baseline."""

import fnmatch
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tsipkg.errors import TsipkgError
from tsipkg.smoke.divergence import LOGIT_TOLERANCE, Divergence, judge, logit_deviation
from tsipkg.smoke.generation import CPU, Generation, Request, generate_reference
from tsipkg.smoke.outcome import Outcome
from tsipkg.smoke.validation.attempts import Attempt, Stored
from tsipkg.smoke.validation.matrix import KnownFailure, Matrix
from tsipkg.smoke.validation.plan import Case, device_name, program_names
from tsipkg.smoke.validation.results import Status, Verdict
from tsipkg.smoke.validation.running import request_for

# A smaller loss is within what a busy machine does to a run of four tokens.
LEAST_SLOWDOWN_SECONDS = 0.1
_QUOTED = 60


@dataclass
class _Findings:
    failures: list[str] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    slowdown: float | None = None


def verdict(case: Case, done: Mapping[Case, Stored], matrix: Matrix) -> Verdict:
    stored = done[case]
    found = _Findings(list(stored.attempt.faults))
    if not found.failures:
        found.failures += _own_faults(stored)
        found.unverified += _unshown(case, stored.attempt)
    if not found.failures:
        if case.device != CPU:
            _beside_cpu(case, stored, done[replace(case, device=CPU)], matrix, found)
        _beside_baseline(case, done, matrix, found)
    status: Status = "failed" if found.failures else "unverified" if found.unverified else "passed"
    if known := _known_failure(case):
        if not found.failures:
            status = "unexpected pass"
            found.notes.append(f"no longer fails; remove its known_failure ({known.reason})")
        elif _is_the_known(known, stored, found.failures):
            status = "known failure"
            found.notes.append(f"known: {known.reason}")
        else:
            found.failures.append(f"this is not the known failure, which has {_signs(known)}")
    if dropped := _dropped(case, matrix):
        status = "failed"
        found.failures.append(
            f"the bundle lacks the baseline's {', '.join(dropped)}; "
            "if that is meant, say so under 'dropped' in a matrix"
        )
    return Verdict(
        status=status,
        failures=tuple(found.failures),
        unverified=tuple(found.unverified),
        notes=tuple(found.notes),
        slowdown=found.slowdown,
    )


def _own_faults(stored: Stored) -> Iterator[str]:
    if (steps := stored.steps()) and not np.isfinite(steps.logits).all():
        yield "computed non-finite logits"
    # A model may end its text at once, but then it has at least read the prompt.
    if not stored.attempt.text and not stored.attempt.run.prompt:
        yield "generated nothing, and its log shows no evaluation"


def _unshown(case: Case, attempt: Attempt) -> Iterator[str]:
    if case.device == CPU:
        if attempt.run.device_worked:
            yield "this CPU reference used an accelerator too"
    elif not attempt.logged:
        yield "a running server's log is out of reach: device work and alignment are unverified"
    elif attempt.run.device_registered is None:
        yield f"the log does not show whether {case.device} registered, or did any work"
    elif attempt.run.device_worked is None:
        yield f"the log does not show whether {case.device} did any work; a debug build's does"


def _differs(text: str, whose: str, theirs: str) -> str:
    """Both texts, from shortly before the place where they part."""
    same = next((n for n, (a, b) in enumerate(zip(text, theirs, strict=False)) if a != b), None)
    start = max((min(len(text), len(theirs)) if same is None else same) - _QUOTED // 2, 0)
    ours, other = (
        repr("…" * bool(start) + each[start : start + _QUOTED]) for each in (text, theirs)
    )
    return f"wrote {ours} where {whose} wrote {other}"


def _beside_cpu(case: Case, stored: Stored, cpu: Stored, matrix: Matrix, found: _Findings) -> None:
    if cpu.attempt.faults:
        found.unverified.append("its CPU reference failed, so there is no text to compare with")
        return
    request = replace(request_for(case, matrix), device=CPU)
    ours, reference = _generation(request, stored), _generation(request, cpu)
    parted: Divergence | None = None
    if ours.steps and reference.steps:
        deviation = logit_deviation(reference.steps, ours.steps)
        if not deviation <= LOGIT_TOLERANCE:
            found.failures.append(
                f"corruption: its logits differ from the CPU's by {deviation:.2%}, "
                f"past the tolerance of {LOGIT_TOLERANCE:.1%}"
            )
    if ours.text == reference.text:
        return
    if case.model.file:
        local = replace(request, model=case.model.file)
        parted = _weigh(replace(reference, request=local), ours)
    said = _differs(ours.text, "the CPU", reference.text)
    if parted is None:
        found.failures.append(f"{said}, and no logits were to be had that could excuse it")
    elif parted.near_tie:
        found.notes.append(f"{said}; {parted}")
    else:
        found.failures.append(f"corruption: {said}; {parted}")


def _generation(request: Request, stored: Stored) -> Generation:
    attempt = stored.attempt
    outcome = Outcome(0, "", "", attempt.seconds)
    return Generation(request, outcome, attempt.text, attempt.run, stored.steps())


def _weigh(cpu: Generation, device: Generation) -> Divergence | None:
    """A program that gives no logits borrows tsirt's, if tsirt wrote one of the two texts."""
    if cpu.steps:
        return judge(cpu, device)
    referee = _referee(replace(cpu.request, arguments=()))
    if referee is None or referee.text not in (cpu.text, device.text):
        return None
    return judge(referee, device.text if referee.text == cpu.text else cpu.text)


@functools.lru_cache(1)
def _referee(request: Request) -> Generation | None:
    try:
        referee = generate_reference(request)
    except TsipkgError:
        return None
    return referee if referee.steps else None


def _beside_baseline(
    case: Case, done: Mapping[Case, Stored], matrix: Matrix, found: _Findings
) -> None:
    old = case.subject.baseline
    devices = [name for name in old.devices if name.lower() == case.device.lower()] if old else []
    if not (old and devices):
        return
    now, before = done[case].attempt, done[replace(case, subject=old, device=devices[0])].attempt
    if before.faults:
        found.unverified.append("the baseline failed, so there is no text to compare with")
        return
    if now.text != before.text:
        found.failures.append(_differs(now.text, "the baseline", before.text))
    if (old.engine, old.place) == (case.subject.engine, case.subject.place):
        ours, theirs = _computing(now), _computing(before)
        if not (ours and theirs):
            ours, theirs = now.seconds, before.seconds
        if theirs and ours > max(theirs * matrix.slowdown, theirs + LEAST_SLOWDOWN_SECONDS):
            found.slowdown = round(ours / theirs, 2)
            found.notes.append(f"took {ours:.2f} s where the baseline took {theirs:.2f} s")


def _computing(attempt: Attempt) -> float:
    """Loading is left out: it tells more of the disk's cache than of the build."""
    return sum(speed.seconds for speed in (attempt.run.prompt, attempt.run.generation) if speed)


def _dropped(case: Case, matrix: Matrix) -> list[str]:
    new, old = case.subject, case.subject.baseline
    if not (old and old.packaged and new.packaged and old.engine == new.engine):
        return []
    gone = program_names(old.packaged.manifest) - program_names(new.packaged.manifest)
    return sorted(gone - {name for glob in matrix.dropped for name in fnmatch.filter(gone, glob)})


def _known_failure(case: Case) -> KnownFailure | None:
    known = case.model.stated.known_failure
    devices = {device_name(name).lower() for name in known.devices} if known else set()
    return known if not devices or case.device.lower() in devices else None


def _is_the_known(known: KnownFailure, stored: Stored, failures: list[str]) -> bool:
    if known.status not in (None, stored.attempt.status):
        return False
    return any(known.message in line for lines in (failures, stored.lines()) for line in lines)


def _signs(known: KnownFailure) -> str:
    signs = (
        known.message and f"the message '{known.message}'",
        known.status and f"status {known.status}",
    )
    return " and ".join(sign for sign in signs if sign)
