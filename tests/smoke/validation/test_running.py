import gzip
import json
import os
import shutil
import signal
import subprocess
import tarfile
import time

import pytest

from tests.projects import command, tsipkg
from tsipkg.smoke.logs import read_log
from tsipkg.smoke.validation import stage
from tsipkg.smoke.validation.matrix import load_matrix
from tsipkg.smoke.validation.plan import plan
from tsirt.tiny import write_tiny_model


@pytest.fixture
def journal(tmp_path):
    """The test program adds the device of each run to it."""
    path = tmp_path / "journal"
    path.touch()
    return path


def test_only_an_unchanged_cpu_reference_is_reused(validate, bundle, tiny, journal, tmp_path):
    model = shutil.copy(tiny(), tmp_path / "m.gguf")
    new = {"archive": bundle(), "program": "tsirt", "environment": {"JOURNAL": journal}}
    matrix = {"models": {"m": "m.gguf"}, "bundles": {"new": new}}
    first, second = validate(**matrix), validate(**matrix)
    assert journal.read_text().split() == ["none", "tSavorite", "tSavorite"]
    assert [(r.reused, r.verdict.status) for r in second] == [(True, "passed"), (False, "passed")]
    assert second[0].run == first[0].run
    [logits] = tmp_path.glob("work/runs/*/steps.npz")
    logits.write_bytes(logits.read_bytes()[:-100])
    assert not validate(**matrix, devices=["none"])[0].reused
    before = model.stat()
    write_tiny_model(model, seed=5)
    os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not validate(**matrix, devices=["none"])[0].reused


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_validation_resumes(matrix_file, bundle, journal, tmp_path, stop):
    hold, noted = tmp_path / "hold", {"JOURNAL": journal}
    hold.touch()
    bundles = {
        "first": {"archive": bundle(), "environment": noted},
        "second": {"archive": bundle(), "environment": noted | {"HOLD": hold}},
    }
    words = ["validate", "--matrix", matrix_file(bundles=bundles)]
    with subprocess.Popen(command(*words), cwd=tmp_path) as child:
        while len(journal.read_text().split()) < 4 and child.poll() is None:
            time.sleep(0.02)
        child.send_signal(stop)
    assert child.returncode == (130 if stop == signal.SIGINT else -stop)
    hold.unlink()
    said = tsipkg(tmp_path, *words)
    assert "1 run, 3 reused" in said
    assert "4 runs: 4 passed" in said
    assert len(journal.read_text().split()) == 5


def test_the_task_sweeps_writes_every_report_and_fails(matrix_file, bundle, tmp_path):
    words = ["--matrix", matrix_file(sweep=[1, 3]), "--bundle", bundle("all-on-cpu")]
    said = tsipkg(tmp_path, "validate", *words, status=1)
    assert "and 1 more: gave the device tSavorite no work" in said
    report = tmp_path / ".tsipkg/validation/report"
    names = {"junit.xml", "logs", "report.html", "report.json", "report.md"}
    assert {path.name for path in report.iterdir()} == names
    data = json.loads((report / "report.json").read_text())
    assert data["counts"] == {"passed": 2, "failed": 2}
    once, _, thrice, failed = data["results"]
    assert thrice["run"]["prompt"]["tokens"] > 2 * once["run"]["prompt"]["tokens"]
    assert b"is My cat's name is My" in gzip.decompress((report / failed["log"]).read_bytes())
    [run] = read_log(report / failed["log"])
    assert (run.exit_status, run.device_worked) == (0, False)


def test_a_baseline_from_the_old_scripts(validate, bundle, compiled, tmp_path):
    """It has no manifest, another program's name, and a library found only through ggml.sh."""
    library = compiled('char *name(void) { return "Tim"; }', "-shared", "-Wl,-soname,libllama.so")
    program = compiled('char *name(void); int main(void) { printf(" %s", name()); }', library)
    with tarfile.open(tmp_path / "old.tz", "w:gz") as tar:
        tar.add(library, "tsi-ggml/lib/libllama.so")
        tar.add(program, "tsi-ggml/llama-cli")
    matrix = {"bundles": {"new": bundle("says: Tim")}, "devices": ["none"], "dropped": ["*"]}
    old, new = validate(old=tmp_path / "old.tz", **matrix)
    assert (old.text, old.is_baseline, new.verdict.status) == (" Tim", True, "passed")


@pytest.mark.full
def test_two_boards_run_at_once(validate, bundle, tiny, sshd, journal, tmp_path):
    """Neither device run may go on until both have begun."""
    hold = tmp_path / "hold"
    hold.touch()
    release = 'until [ "$(grep -c tSav "$0")" -ge 2 ]; do sleep 0.1; done; rm "$1"'
    matrix = {
        "models": {"copied": tiny(), "there": {"board_file": tiny("qwen2")}},
        "bundles": {
            "new": {"archive": bundle(), "environment": {"JOURNAL": journal, "HOLD": hold}}
        },
        "hosts": ["one", "two"],
        "seconds": 60,
    }
    releaser = subprocess.Popen(["sh", "-c", release, journal, hold])
    try:
        results = validate(**matrix)
    finally:
        releaser.kill()
    assert [result.verdict.status for result in results] == ["passed"] * 8
    assert [result.place for result in results[:4]] == ["one", "one", "two", "two"]
    assert results[0].run.model_file.startswith(str(sshd.tmp))
    assert results[-1].run.model_file == str(tiny("qwen2"))
    assert not list(sshd.tmp.iterdir())
    assert [result.reused for result in validate(**matrix)] == [True, False] * 4


@pytest.mark.full
def test_a_lost_board_spoils_only_its_own_runs(matrix_file, bundle, sshd, tmp_path):
    matrix = load_matrix(matrix_file(bundles={"new": bundle()}, hosts=["one", "two"]))
    cases, settings = plan(matrix, list), sshd.config.read_text()
    sshd.config.write_text(f"Host two\nProxyCommand false\n{settings}")
    results = stage.validate(matrix, cases, tmp_path).results
    assert [result.verdict.status for result in results] == ["passed"] * 2 + ["failed"] * 2
    assert "ssh to two failed" in results[-1].verdict.failures[0]
    sshd.config.write_text(settings)
    results = stage.validate(matrix, cases, tmp_path).results
    assert [(r.reused, r.verdict.status) for r in results] == [
        *[(True, "passed")] * 2,
        *[(False, "passed")] * 2,
    ]
