"""The smoke stage: which checks an archive gets, running them, and recording the result."""

import os
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from tsipkg import __version__, process, progress
from tsipkg.bundle.manifest import Manifest, Packaged
from tsipkg.bundle.runtime import LAUNCHER
from tsipkg.digests import key
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.configuration import Configuration
from tsipkg.smoke import checks, machine
from tsipkg.smoke.generation import CPU, find_generator
from tsipkg.smoke.model import Model, find_model
from tsipkg.smoke.outcome import NOT_STARTED
from tsipkg.smoke.places import Place, where_for
from tsipkg.smoke.result import CheckResult, Result, read_result, read_results, write_result
from tsipkg.smoke.unpacking import open_place
from tsipkg.tarball.contents import follow

Checks = dict[str, Callable[[], str]]


def smoke(
    packaged: Packaged,
    model: str | None = None,
    host: str | None = None,
    *,
    site: machine.Site | None = None,
    again: bool = False,
) -> Result:
    """Run the archive's checks, record the result beside it, and raise if it is a failure."""
    manifest, archive = packaged.manifest, packaged.archive
    title, where = f"smoke {archive.name}", where_for(manifest, host)
    name = host or (manifest.emulated_cpu if where == "emulated" else "")
    place_name = {"host": "on this host", "emulated": f"under qemu as {name}"}.get(
        where, f"on {name}"
    )
    chosen = find_model(model) if _uses_model(manifest) else None
    if model is not None and not chosen:
        progress.warn(f"--model is not used: no check of {archive.name} generates text")
    asked = key(__version__, packaged.sha256, where, name, chosen and chosen.state)
    if not again and (earlier := _earlier_pass(archive, asked)):
        progress.note(f"{title}: these bytes have passed already {place_name}")
        return earlier

    with (
        progress.activity(title) as work,
        open_place(packaged, host, *(site or machine.Site())) as place,
    ):
        planned = _plan(place, chosen)
        done = _run(planned, work, limit=1 if host else os.cpu_count())
        if all(check.passed for check in done):
            left = [path for path in checks.must_start(manifest) if path not in _executed(place)]
            done += _run({f"start {p}": partial(checks.start_check, place, p) for p in left}, work)
        if all(check.passed for check in done):
            left = checks.unloaded_libraries(place)
            done += _run({f"load {p}": partial(checks.preload_check, place, p) for p in left}, work)
        executed = _executed(place)
        if not executed and all(check.passed for check in done):
            cause = "no shipped program was executed\nShip one, and leave it in `smoke.starts`."
            done.append(CheckResult(name="programs", passed=False, detail=cause))
        result = Result(
            sha256=packaged.sha256,
            passed=all(check.passed for check in done),
            where=where,
            machine=name,
            executed=executed,
            loaded=tuple(sorted(checks.libraries(manifest) & place.loaded())),
            checks=tuple(done),
            model=chosen.name if chosen else "",
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
            key=asked,
        )
        write_result(archive, result)
        if result.passed:
            lines = "".join(f"  {check.name}: {check.detail or 'passed'}\n" for check in done)
            progress.note(f"{title}:\n{lines}".rstrip())
            work.outcome = f"passed {place_name}"
    if failed := [f"{check.name}: {check.detail}" for check in done if not check.passed]:
        raise TsipkgError(
            "\n".join([f"{archive.name} failed its smoke test {place_name}", *failed])
        )
    return result


def prefetch(configuration: Configuration, model: str | None = None) -> None:
    """Download what packaging tsirt and testing this build will need. It may run beside a build."""
    from tsipkg.bundle.wheels import unpacked_wheels

    target, runtime = configuration.target, configuration.recipe.bundle.runtime
    wanted = machine.downloads(target.arch, runtime)
    if runtime:
        wanted += [partial(unpacked_wheels, target.arch), partial(find_model, model)]
    process.concurrently(lambda fetch: fetch(), wanted)


def _uses_model(manifest: Manifest) -> bool:
    serves = manifest.service and manifest.smoke.service.api
    named = "${model}" in repr(manifest.smoke)
    return bool(manifest.runtime or find_generator(manifest) or serves or named)


def _earlier_pass(archive: Path, asked: str) -> Result | None:
    deciding = read_result(archive)
    same = (result for result in read_results(archive) if result.key == asked and result.passed)
    return next(same, None) if deciding and deciding.passed else None


def _devices(place: Place, program: str) -> list[str]:
    """Only tsirt runs simulated blobs, and only a board runs the SDK's."""
    kind, devices = place.manifest.blob_kind, list(place.manifest.smoke.devices)
    if program == LAUNCHER:
        return [CPU, *devices] if kind == "simulated" else [CPU]
    if devices and kind == "sdk" and place.where != "hardware":
        progress.note(f"{', '.join(devices)} is not tried: the SDK's blobs need a board and --host")
    reachable = kind is None or (kind == "sdk" and place.where == "hardware")
    return [CPU, *devices] if reachable else [CPU]


def _plan(place: Place, model: Model | None) -> Checks:
    """Generations come first, since they take longest."""
    manifest, planned = place.manifest, Checks()
    variables = {"bundle": place.root} | ({"model": place.put(model.path)} if model else {})
    if manifest.service:
        from tsipkg.smoke.service import service_check

        # A server chooses its device itself.
        device = _devices(place, "the service")[-1]
        planned["the service"] = partial(service_check, place, model, variables, device)
    for program in filter(None, [LAUNCHER * manifest.runtime, find_generator(manifest)]):
        from tsipkg.smoke.agreement import generation_check

        assert model
        for device in _devices(place, program):
            name = f"{program} on {'the CPU' if device == CPU else device}"
            planned[name] = partial(generation_check, place, program, device, model)
    for name, check in manifest.smoke.checks.items():
        if not check.targets or manifest.target in check.targets:
            planned[name] = partial(checks.run_check, place, check, variables)
    return planned


def _run(planned: Checks, work: progress.Activity, limit: int | None = 1) -> list[CheckResult]:
    """A check that cannot be run has failed. A mistake in the recipe or an option ends the test."""
    work.advance(work.done, work.total + len(planned))

    def one(name: str) -> CheckResult:
        work.advance(work.done, work.total, name)
        began = time.monotonic()
        try:
            passed, detail = True, planned[name]()
        except UsageError:
            raise
        except TsipkgError as error:
            passed, detail = False, str(error)
        work.advance(work.done + 1, work.total)
        seconds = round(time.monotonic() - began, 2)
        return CheckResult(name=name, passed=passed, detail=detail, seconds=seconds)

    return process.concurrently(one, list(planned), limit)


def _executed(place: Place) -> tuple[str, ...]:
    manifest = place.manifest
    ran = {
        follow(manifest.files, outcome.program)
        for outcome in place.outcomes
        if outcome.status not in NOT_STARTED
    }
    return tuple(path for path in manifest.programs if follow(manifest.files, path) in ran)
