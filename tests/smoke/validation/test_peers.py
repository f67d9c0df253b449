"""Real models and real programs, packed by real recipes."""

import gzip
import json
import os
import platform
from concurrent.futures import Future

import pytest

from tests.projects import tsipkg, write_tree
from tsipkg import process
from tsipkg.smoke.clients import await_ready, direct_session
from tsipkg.smoke.places import Server
from tsipkg.smoke.shells import free_port
from tsipkg.smoke.validation.matrix import DEFAULT_MODEL

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the posix target is x86-64"),
]
ANSWER = " Luna. She's"


def report(folder):
    return json.loads((folder / ".tsipkg/validation/report/report.json").read_text())["results"]


def packed(folder, name, files, more=""):
    recipe = f"extends: linux\nname: {name}\nversion: 1\nbundle:\n  files: {json.dumps(files)}\n"
    write_tree(folder / name, {"tsipkg.yaml": f"{recipe}  may_hold_paths: ['*']\n{more}"})
    tsipkg(folder / name, "package", "--target", "posix")
    return next((folder / name / "dist").glob("*.tar.gz"))


def test_with_no_matrix_the_current_bundle_runs_smollm2(tmp_path):
    tsipkg(tmp_path, "validate", "--recipe", "reference", "--target", "posix")
    found = [(r["device"], r["text"], r["verdict"]["status"]) for r in report(tmp_path)]
    assert found == [("none", ANSWER, "passed"), ("tSavorite", ANSWER, "passed")]


def test_an_arm_bundle_runs_under_qemu(tmp_path, tiny):
    tsipkg(tmp_path, "validate", "--recipe", "reference", "--target", "fpga", "--model", tiny())
    assert [(r["place"], r["verdict"]["status"]) for r in report(tmp_path)] == [
        ("qemu", "passed")
    ] * 2


def test_llama_cpp_and_ollama_agree_with_tsirt(tmp_path, tool, matrix_file):
    llama, ollama = tool("llama-cpp"), tool("ollama")
    programs = [f"{llama}/bin/llama-completion", f"{llama}/bin/llama-cli"]
    archive = packed(tmp_path, "llama", programs)
    backends = {"from": f"{ollama}/lib/ollama", "to": "lib/ollama"}
    served = packed(tmp_path, "ollama", [f"{ollama}/bin/ollama", backends], "  layout: service\n")
    bundles = {
        "tsirt": {"devices": ["tSavorite"]},
        "completion": archive,
        "cli": {"archive": archive, "program": "llama-cli"},
        "ollama": served,
    }
    matrix = matrix_file(models={"smollm2": DEFAULT_MODEL}, bundles=bundles, baseline="tsirt")
    tsipkg(tmp_path, "validate", "--matrix", matrix, "--recipe", "reference", "--target", "posix")
    results = report(tmp_path)
    assert [(r["text"], r["verdict"]["status"]) for r in results] == [(ANSWER, "passed")] * 5
    assert results[-1]["run"]["memory"]["CPU"]["model"] > 500
    log = (tmp_path / ".tsipkg/validation/report" / results[-1]["log"]).read_bytes()
    assert b'"/api/generate"' in gzip.decompress(log)


def test_a_running_ollama_server(tmp_path, tool, validate):
    host = f"127.0.0.1:{free_port(None)}"
    env = {"PATH": os.defpath, "HOME": str(tmp_path), "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    absent = {"ollama": "absent", "known_failure": {"reason": "not pulled", "message": "not found"}}
    matrix = {"models": {"m": DEFAULT_MODEL, "absent": absent}, "servers": {"s": f"http://{host}"}}
    with (
        process.started([tool("ollama") / "bin/ollama", "serve"], env=env),
        direct_session() as session,
    ):
        await_ready(Server(f"http://{host}", Future()), "/", 60)
        results = validate(**matrix, devices=["tSavorite"])
        assert session.get(f"http://{host}/api/tags").json() == {"models": []}
    statuses = [result.verdict.status for result in results]
    assert statuses == ["passed", "unverified", "known failure", "known failure"]
    assert (results[0].text, results[0].run.generation.tokens) == (ANSWER, 4)
    assert [result.verdict.status for result in validate(**matrix)] == ["failed", "failed"]
