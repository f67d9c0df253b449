import shutil

import numpy as np
import pytest

from tsipkg.smoke.generation import Request, generate_reference
from tsirt.header import read_header
from tsirt.text import load_tokenizer


def statuses(results):
    return [result.verdict.status for result in results]


def said(result):
    return "\n".join(result.verdict.findings)


@pytest.mark.parametrize("program", ["llama-completion", "tsirt"])
def test_a_sound_bundle_passes(validate, bundle, program):
    cpu, device = validate(bundles={"new": {"archive": bundle(), "program": program}})
    assert statuses([cpu, device]) == ["passed", "passed"]
    assert cpu.text == device.text != ""
    assert (device.device_name, device.run.device_worked) == ("tSavorite (simulated)", True)


@pytest.mark.parametrize(
    ("fault", "program", "cause"),
    [
        ("unaligned", "llama-completion", "warnings of unaligned memory access"),
        ("unpadded", "llama-completion", "too wide for rounding"),
        ("scalar-broadcast", "tsirt", "corruption"),
        ("drift", "tsirt", "its logits differ from the CPU's"),
        ("no-memory", "llama-completion", "Failed to allocate"),
        ("unregistered", "llama-completion", "never registered the device tSavorite"),
        ("all-on-cpu", "llama-completion", "gave the device tSavorite no work"),
        ("nan", "tsirt", "non-finite"),
        ("nan-tolerated", "llama-completion", "non-finite numbers: validate MUL_MAT: max_diff=nan"),
        ("spin", "llama-completion", "output cap"),
    ],
)
def test_a_device_fault_turns_the_verdict_red(validate, bundle, tiny, fault, program, cause):
    cpu, device = validate(
        models={"m": tiny("gemma4" if fault == "scalar-broadcast" else "llama")},
        bundles={"new": {"archive": bundle(fault), "program": program}},
        output_kib=256,
    )
    assert statuses([cpu, device]) == ["passed", "failed"]
    assert cause in said(device)
    assert "Unaligned" not in device.text


def test_a_prompt_may_speak_of_nan(validate, bundle):
    results = validate(bundles={"new": bundle()}, devices=["none"], prompts=["My loss = nan"])
    assert statuses(results) == ["passed"]


def test_a_run_that_hangs_is_stopped(validate, bundle, tmp_path):
    held = {"archive": bundle(), "environment": {"HOLD": tmp_path}}
    assert "time cap" in said(validate(bundles={"new": held}, seconds=0.5)[1])


def test_a_program_that_does_nothing_has_not_passed(validate, bundle):
    [cpu] = validate(bundles={"new": bundle("silent")}, devices=["CPU"])
    assert (cpu.verdict.status, "generated nothing" in said(cpu)) == ("failed", True)


def test_a_release_builds_table_leaves_the_work_unverified(validate, bundle):
    cpu, device = validate(bundles={"new": bundle("release-table")})
    assert statuses([cpu, device]) == ["passed", "unverified"]
    assert device.run.ops
    assert "did any work" in said(device)


def test_a_near_tie_is_told_from_corruption(validate, bundle, tiny, tmp_path):
    model = shutil.copy(tiny(), tmp_path / "twins.gguf")
    header = read_header(model)
    tokenizer, first = load_tokenizer(header.metadata), generate_reference(Request(model)).steps
    chosen = first.tokens[0]
    words = [tokenizer.encode(word)[-1] for word in ("moon", "lamp", "river")]
    twin, stranger = [token for token in words if token != chosen][:2]
    tensor = header.tensors["output.weight"]
    weights = np.memmap(model, np.float32, "r+", tensor.offset, tensor.shape)
    weights[twin] = weights[chosen] * 0.9999
    weights.flush()
    verdicts = {}
    for token in twin, stranger:
        archive = bundle(f"device-says:{tokenizer.piece(token).decode()}")
        verdicts[token] = validate(models={"m": model}, bundles={"new": archive})[1]
    assert statuses(verdicts.values()) == ["passed", "failed"]
    assert "a near tie" in said(verdicts[twin])
    assert "corruption" in said(verdicts[stranger])


def test_text_that_differs_from_the_baseline_fails(validate, bundle):
    old, new = validate(old=bundle("says: Tim"), bundles={"new": bundle()}, devices=["none"])
    assert (old.is_baseline, new.verdict.status) == (True, "failed")
    assert "where the baseline wrote ' Tim'" in said(new)


def test_a_broken_baseline_proves_nothing(validate, bundle):
    results = validate(old=bundle("unaligned"), bundles={"new": bundle()})
    assert statuses(results) == ["passed", "failed", "passed", "unverified"]


@pytest.mark.parametrize(
    ("times", "slowdown"), [("1000,1300", None), ("1000,3000", 2), ("3000,1000", 2)]
)
def test_a_slowdown_is_flagged_past_the_threshold(validate, bundle, times, slowdown):
    old, new = bundle("timed:1000,1000"), bundle(f"timed:{times}")
    result = validate(old=old, bundles={"new": new}, devices=["none"])[1]
    assert (result.verdict.status, result.verdict.slowdown) == ("passed", slowdown)
    assert f"{result.run.generation.seconds * 1000:.0f}" == times.split(",")[1]


def test_a_program_that_dropped_out_of_the_build(validate, bundle):
    old = bundle(programs=("llama-cli", "llama-completion", "llama-bench"))
    matrix = {"bundles": {"new": bundle(programs=("llama-cli",))}, "devices": ["none"]}
    new = validate(old=old, **matrix)[1]
    assert new.verdict.status == "failed"
    assert "lacks the baseline's llama-bench, llama-completion" in said(new)
    assert statuses(validate(old=old, dropped=["llama-*"], **matrix)) == ["passed", "passed"]
    [named] = validate(bundles={"new": {"archive": old, "program": "tsirt"}}, devices=["none"])
    assert "no program 'tsirt'" in said(named)


@pytest.mark.parametrize(
    ("fault", "signs", "status"),
    [
        ("no-memory", {"message": "Raise user_dram_size_gb", "status": 134}, "known failure"),
        ("no-memory", {"message": "wrong number of tensors"}, "failed"),
        ("no-memory", {"status": 1}, "failed"),
        ("", {"status": 134}, "unexpected pass"),
    ],
)
def test_known_failures(validate, bundle, tiny, fault, signs, status):
    known = {"reason": "too big", "devices": ["tsavorite"], **signs}
    models = {"m": {"file": tiny(), "known_failure": known}}
    assert statuses(validate(models=models, bundles={"new": bundle(fault)})) == ["passed", status]
