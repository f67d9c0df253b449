"""Ctrl-C, SIGTERM and SIGKILL in the middle of each stage, and two runs at once."""

import os
import subprocess
from signal import SIGHUP, SIGINT, SIGKILL, SIGTERM

import pytest

from tests.projects import append
from tests.release.faults.rig import descendants, living, until

STAGES = ("source", "install", "blobs", "configure", "compile", "package", "smoke")
QUICK = {
    ("source", SIGKILL),
    ("install", SIGINT),
    ("compile", SIGTERM),
    ("package", SIGKILL),
    ("smoke", SIGINT),
}
CASES = [
    pytest.param(
        *case, id=f"{case[0]}-{case[1].name}", marks=[pytest.mark.full] * (case not in QUICK)
    )
    for case in [*((s, n) for s in STAGES for n in (SIGINT, SIGTERM, SIGKILL)), ("compile", SIGHUP)]
]


@pytest.fixture(autouse=True)
def gated_download(channel, undisturbed, monkeypatch):
    def wait():
        gate = [undisturbed.gates / "gate", "install"]
        return subprocess.call(gate, env={"PATH": os.defpath, "TMPDIR": undisturbed.gates}) == 0

    monkeypatch.setattr(channel, "halfway", wait)


def stop(site, run, number, children=True):
    """Signal the run as a terminal does, and see that all its processes and scratch files go."""
    family = descendants(run.pid)
    assert len(family) > children
    os.killpg(run.pid, number)
    said = site.finish(run, -SIGKILL if number == SIGKILL else 130)
    assert number == SIGKILL or "Interrupted" in said
    assert "error" not in said
    until(lambda: family.isdisjoint(living()) and not any(site.tmp.iterdir()))


@pytest.mark.parametrize(("stage", "number"), CASES)
def test_a_signal_leaves_nothing_and_the_next_run_completes(site, stage, number):
    site.close_gate(stage)
    with site.started() as run:
        site.reach_gate(run)
        stop(site, run, number, children=stage not in ("blobs", "package"))
    site.open_gates()
    assert bool(list(site.project.glob("dist/*.tar.gz"))) == (stage == "smoke")
    assert not list(site.project.glob("dist/*.smoke.json"))
    if stage in ("package", "smoke"):
        said = site.run("publish", "--target=posix", "--to", site.tmp / "out", status=1)
        assert ("smoke" if stage == "smoke" else "there is no dist/") in said
    site.completes()


@pytest.mark.full
def test_a_child_that_ignores_sigterm_does_not_hold_up_ctrl_c(site):
    site.close_gate("stubborn")
    site.close_gate("configure")
    with site.started() as run:
        site.reach_gate(run)
        stop(site, run, SIGINT)


def test_two_runs_in_one_project_take_turns(site):
    site.close_gate("compile")
    with site.started() as first:
        site.reach_gate(first)
        with site.started() as second, site.started() as impatient:
            for waiting in (second, impatient):
                until(lambda run=waiting: "Waiting for another run" in run.log.read_text())
            impatient.send_signal(SIGINT)
            site.finish(impatient, 130)
            site.open_gates()
            assert "build native: built" in site.finish(first)
            assert "build native: current" in site.finish(second)
    assert site.released() == site.expected


@pytest.mark.full
def test_the_next_run_waits_for_the_children_of_a_killed_one(site):
    site.close_gate("stubborn")
    site.close_gate("configure")
    with site.started() as first:
        site.reach_gate(first)
        family = descendants(first.pid)
        with site.started() as second:
            until(lambda: "Waiting for another run" in second.log.read_text())
            first.kill()
            until(lambda: "blobs" in second.log.read_text())
            assert family.isdisjoint(living())
            site.open_gates()
            site.finish(second)
    assert site.released() == site.expected


@pytest.mark.full
def test_clean_waits_for_a_run_and_a_run_for_clean(site):
    site.close_gate("package")
    with site.started() as first:
        site.reach_gate(first)
        with site.started("clean") as cleaning, site.started() as second:
            for waiting in (cleaning, second):
                until(lambda run=waiting: "Waiting for another run" in run.log.read_text())
            site.open_gates()
            for run in (first, cleaning, second):
                site.finish(run)
    site.completes()


def test_two_projects_fill_one_empty_cache(new_site):
    one = new_site("one")
    two = new_site("two", cache=one.cache)
    one.close_gate("install")
    with one.started() as first:
        one.reach_gate(first)
        with two.started() as second:
            until(lambda: "Waiting for another run" in second.log.read_text())
            one.open_gates()
            said = one.finish(first) + two.finish(second)
    assert said.count("install mine: 1 packages") == 1
    assert one.released() == two.released() == one.expected
    assert one.litter() == two.litter() == []


@pytest.mark.full
@pytest.mark.parametrize("number", [SIGINT, SIGKILL], ids=lambda number: number.name)
def test_a_signal_stops_every_build_of_a_matrix(site, number):
    append(site.project / "tsipkg.yaml", "modes: {one: {}, two: {}, three: {}}\n")
    words = ("release", "--target=posix", "--mode=all")
    site.close_gate("compile")
    with site.started(*words) as run:
        site.reach_gate(run)
        stop(site, run, number)
    site.open_gates()
    assert site.run(*words).count("passed on this host") == 3
    assert site.litter() == []
