"""The harness runs and judges rightly. No figure of speed is asserted."""

import json
import subprocess
import sys

import pytest

from benchmarks import cpp_project
from benchmarks.lab import Lab, Sample
from benchmarks.release_loop import covered
from benchmarks.results import compare, growth
from benchmarks.scaling import CASES
from tests.projects import ROOT


def bench(*words):
    argv = [sys.executable, "-m", "invoke", "bench", "--size", "tiny", "--runs", "1", "--json"]
    done = subprocess.run([*argv, *words], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_release_loop_is_measured_and_the_checkout_is_untouched(tool, tmp_path):
    tool("pigz")
    checkout = cpp_project.generate(tmp_path / "a checkout", cpp_project.SIZES["tiny"])

    def state():
        return {path: path.lstat().st_ctime_ns for path in checkout.rglob("*")}

    before = state()
    results = bench("--checkout", checkout, "--only", "cold,script,clone,current,archive,edit")
    assert state() == before
    assert [row["peer_name"] for row in results["rows"]] == [
        *("the users' script", "bare Ninja", "our cold time", 'python -c "import invoke"'),
        *["tar -I pigz"] * 4,
    ]
    assert all(row["ours"] > 0 and row["peer"] > 0 for row in results["rows"])


@pytest.mark.full
def test_the_other_groups_are_measured(tool):
    tool("llama-cpp")
    results = bench("--only", "runtime,report,scaling")
    assert len(results["rows"]) == 10
    assert len({row["size"] for row in results["scaling"]}) == len(CASES)


@pytest.mark.parametrize(
    ("goal", "target", "ratio", "met"),
    [
        ("times faster", 4, 4, True),
        ("times faster", 5, 4, False),
        ("at most", 0.5, 0.25, True),
        ("at most", 0.2, 0.25, False),
        ("at least", 0.2, 0.25, True),
        ("at least", 0.5, 0.25, False),
        ("under", 3, None, True),
        ("under", 2, None, False),
    ],
)
def test_medians_are_judged_against_the_target(goal, target, ratio, met):
    row = compare("subject", "what", [1, 2, 90], goal, target, "peer", [8])
    assert (row.ratio, row.met) == (ratio, met)


def test_start_up_hides_no_quadratic_growth():
    idle, usual = Sample(1), Sample(1.1)
    assert growth("task", "size", idle, usual, Sample(2)).met
    assert not growth("task", "size", idle, usual, Sample(11)).met


def test_overlapping_compilers_count_once():
    assert covered([(20, 30), (0, 10), (2, 5), (8, 12)]) == 22


def test_peak_memory_is_the_commands_own(tmp_path):
    lab, held = Lab(tmp_path), b"x" * 60_000_000
    large = lab.timed(sys.executable, "-c", f"b'x' * {len(held)}")
    assert lab.timed("true").peak_bytes < len(held) < large.peak_bytes
