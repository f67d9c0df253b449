import json
import subprocess
import sys

import pytest

from tests.smoke.logs.samples import CUDA, TSAVORITE


@pytest.fixture
def report(tmp_path):
    (tmp_path / "a.log").write_text(TSAVORITE)
    (tmp_path / "b.log").write_text(CUDA)

    def run(*words, stdin=""):
        argv = [sys.executable, "-m", "tsipkg", "report", *words]
        return subprocess.run(argv, cwd=tmp_path, input=stdin, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    "words", ["--log a.log b.log - --json", "--json --log a.log --log=b.log --log -"]
)
def test_several_logs(report, words):
    runs = json.loads(report(*words.split(), stdin=CUDA).stdout)["runs"]
    assert [(run["log"], run["model"]) for run in runs] == [
        ("a.log", "pebble.gguf"),
        ("b.log", "кот.gguf"),
        ("-", "кот.gguf"),
    ]


def test_an_unrecognised_log_is_named_after_the_others_are_shown(report, tmp_path):
    (tmp_path / "wide.log").write_text(TSAVORITE, encoding="utf-16")
    done = report("--log", "wide.log", "a.log")
    assert done.returncode == 1
    assert "wide.log: not recognised" in done.stderr
    assert "UTF-16" in done.stderr
    row = "a.log pebble.gguf Tsavorite - - 40.00 10.00 75% 0 finished"
    assert done.stdout.splitlines()[2].split() == row.split()


def test_a_failure_is_shown_however_many_runs_came_before(report):
    failed = TSAVORITE.replace("EXIT_CODE=0", "EXIT_CODE=3")
    done = report("--log", "-", stdin=TSAVORITE * 250 + failed + TSAVORITE * 250)
    assert "100 of 501 runs" in done.stderr
    assert "- #251" in done.stdout.splitlines()[2]


@pytest.mark.parametrize(("words", "said"), [([], "no log"), (["--log", "c.log"], "c.log")])
def test_a_missing_log(report, words, said):
    done = report(*words)
    assert (done.returncode, said in done.stderr) == (2, True)
