"""`tsirt run` and `tsirt bench` as their users call them."""

import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from tsirt.cli import COMMANDS, main
from tsirt.device.settings import FILE_NAME
from tsirt.device.tolerance import deviation

PROMPT = "My cat's name is"
GREEDY = ["-p", PROMPT, "--temp", "0", "-n", "4"]


@pytest.fixture
def run(tiny, capsys):
    """`tsirt run` in this process: gives the status, stdout and stderr."""

    def call(*arguments, model=None, command="run"):
        try:
            status = main([command, "-m", str(model or tiny()), *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


def test_both_devices_save_the_same_result(run, blob_folder):
    results = {}
    for device in ("NONE", "tSavorite"):
        flags = ["--device", device, "--blobs", blob_folder, "--save-result", f"{device}.npz"]
        status, out, err = run(*GREEDY, *flags)
        results[device] = saved = dict(np.load(f"{device}.npz"))
        assert (status, out) == (0, f"{PROMPT}{saved['text']}\n")
        assert saved["logits"].argmax(axis=1).tolist() == saved["tokens"].tolist()
        assert len(saved["tokens"]) == len(str(saved["text"]).split()) == 4
        assert ("simulator" in err) == (" OPU " in err) == (device == "tSavorite")
    assert deviation(results["tSavorite"]["logits"], results["NONE"]["logits"]) < 1e-5


def test_the_log_has_llama_cpps_lines_with_real_counts(run, blob_folder, monkeypatch):
    monkeypatch.setenv("TSIRT_BLOBS", str(blob_folder))
    _, _, log = run(*GREEDY, "-ngl", 1, "-c", 512)
    for line in (
        r"using device Tsavorite \(txe\)",
        r"offloaded 1/3 layers to GPU",
        r"tsavorite model buffer size = +0\.23 MiB",
        r"tsavorite KV buffer size = +0\.16 MiB",
        r"graph splits = \d+\n",
        r"prompt eval time = +[\d.]+ ms / +7 tokens \( *[\d.]+ ms per token, +[\d.]+ tokens per",
        r"       eval time = +[\d.]+ ms / +3 runs   \(",
        r"total time = +[\d.]+ ms / +10 tokens",
        r"  Op               Target      Runs  TSI_KERNEL-RUN          Total us            Avg us",
        r"  ADD              CPU            8               0 ",
        r"  GLU              OPU            4               4 ",
    ):
        assert re.search(line, log), line
    _, _, log = run(*GREEDY, "--variant", "TMU-only")
    assert "graph splits = 11 (with bs=7), 1 (with bs=1)" in log


def test_devices_are_listed_without_a_model(blob_folder, capsys):
    assert main(["run", "--list-devices"]) == 0
    assert "Tsavorite" not in capsys.readouterr().out
    assert main(["run", "--list-devices", "--blobs", str(blob_folder)]) == 0
    assert "Tsavorite: txe, functional simulator (16384 MiB" in capsys.readouterr().out


def test_running_out_of_device_memory_exits_as_the_backend_does(run, blob_folder, tmp_path):
    (tmp_path / FILE_NAME).write_text("user_dram_size_gb: 0.0001\n")
    status, out, err = run(*GREEDY, "--blobs", blob_folder)
    assert (status, out) == (134, "")
    assert "Failed to allocate" in err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--device", "cuda"], 2, "invalid choice"),
        (["--device", "tsavorite"], 2, "--blobs"),
        (["--blobs", ".", "--variant", "all"], 2, "unknown variant 'all'"),
        (["--temp", "nan"], 2, "temp must be a finite number"),
        (["-b", 0], 2, "must be 1 or more"),
        (["-c", 2**40], 2, "context size must be"),
        (["-c", 4, "-p", PROMPT], 1, "no room in a context of 4"),
        (["-f", "absent.txt"], 1, "absent.txt: No such file"),
        (["-p", r"\xff"], 2, "not UTF-8"),
        (["--save-result", "absent/result.npz"], 2, "absent is not a writable folder"),
    ],
)
def test_bad_options_get_a_message(arguments, status, message, run):
    result = run(*arguments)
    assert result[:2] == (status, "")
    assert message in result[2]


@pytest.mark.parametrize("saved", [b"My\ncat", b"\xef\xbb\xbfMy\r\ncat\r\n", b"My\\ncat\n"])
def test_a_prompt_file_reads_the_same_however_it_was_saved(saved, run, tmp_path):
    (tmp_path / "prompt.txt").write_bytes(saved)
    flags = ["--temp", 0, "-n", 3]
    assert run("-f", "prompt.txt", *flags)[1] == run("-p", "My\ncat", *flags)[1]


def test_a_conversation_goes_through_the_chat_template(run):
    turn = f"<|im_start|>user\n{PROMPT}<|im_end|>\n<|im_start|>assistant\n"
    expected = run(*GREEDY, "-p", turn, "--no-display-prompt")[1]
    assert run(*GREEDY, "-cnv")[1] == expected != run(*GREEDY, "--no-display-prompt")[1]


def test_a_seed_repeats_a_sampled_text(run):
    texts = [run("-p", PROMPT, "-n", 12, "--seed", seed)[1] for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_an_endless_text_stops_at_a_full_context(run):
    status, out, err = run("-p", PROMPT, "-c", 20, "--temp", 0, "--no-display-prompt")
    assert (status, len(out.split())) == (0, 13)
    assert "context of 20 tokens is full" in err


def test_an_open_stdin_is_not_waited_for(tsirt, tiny):
    reading, writing = os.pipe()
    try:
        assert tsirt("run", "-m", tiny(), "-n", 2, stdin=reading, timeout=60).returncode == 0
    finally:
        os.close(reading)
        os.close(writing)


@pytest.mark.parametrize("status", [130, 141], ids=["interrupt", "closed pipe"])
def test_being_stopped_leaves_no_traceback(status, tiny):
    command = [sys.executable, "-m", "tsirt", "run", "-m", tiny(), "-c", "1000000", "-t", "1"]
    with subprocess.Popen(
        [*command, "--temp", "0"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as child:
        try:
            assert child.stdout.read(8)
            if status == 130:
                child.send_signal(signal.SIGINT)
            else:
                child.stdout.close()
            assert child.wait(60) == status
            assert b"Error" not in child.stderr.read()
        finally:
            child.kill()


def test_run_starts_without_the_libraries_it_does_not_need(tiny, blob_folder):
    script = "import sys; from tsirt.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", script, "run", "-m", tiny(), *GREEDY, "--blobs", blob_folder]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "tsirt.device" in modules
    assert not {"gguf", "yaml", "jinja2", "huggingface_hub", "tsipkg"} & set(modules)


@pytest.mark.parametrize("name", ["run", "bench"])
def test_threads_are_set_before_numpy_is_imported(name):
    script = f"import sys, tsirt.cli.{name}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"usage: tsirt {name}" in capsys.readouterr().out


def test_bench_measures_both_speeds_at_the_end_of_the_context(run):
    _, out, _ = run("-p", 16, "-n", 4, "-c", 100, "-r", 2, "--json", command="bench")
    results = json.loads(out)
    tests = [(r["n_prompt"], r["n_gen"], r["n_depth"], len(r["samples_ts"])) for r in results]
    assert tests == [(16, 0, 84, 2), (0, 4, 84, 2)]
    assert all(result["avg_ts"] > 0 for result in results)


def test_bench_says_when_it_times_the_simulator(run, blob_folder):
    _, out, err = run("-p", 0, "-n", 2, "-d", 5, "--blobs", blob_folder, command="bench")
    assert re.search(r"\| tsavorite \(simulated\) .* tg2 @ d5 ", out)
    assert "not the hardware" in err


def test_bench_refuses_tests_that_outgrow_the_context(run):
    status, _, err = run("-p", 64, "-c", 32, command="bench")
    assert status == 2
    assert "need a context of 64" in err
