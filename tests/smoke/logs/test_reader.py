import codecs
import gzip
import tracemalloc

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.smoke.logs.samples import CUDA, TSAVORITE, journal, ollama_load
from tsipkg.errors import TsipkgError
from tsipkg.smoke.logs import (
    ALIGNMENT_WARNING,
    Op,
    Speed,
    read_log,
    read_run,
    read_runs,
    reader,
    summary,
)
from tsipkg.smoke.logs.rules import RULES

EVERYTHING = TSAVORITE + CUDA + ollama_load("First", 5) + ollama_load("Second", 7)


def test_a_tsavorite_run():
    [run] = read_runs(TSAVORITE)
    assert (run.label, run.model, run.asked_device) == ("new-pebble", "pebble.gguf", "tSavorite")
    assert run.settings == {"txe_count": "2", "multi_thread_enable": "1"}
    assert (run.prompt, run.generation) == (Speed(8, 0.2, 40), Speed(3, 0.3, 10))
    assert run.ops[0] == Op("ADD", "OPU", 10, 20, 3000)
    assert (run.device_worked, run.device_share) == (True, 0.75)
    assert (run.seconds, run.exit_status, run.failure) == (62.5, 0, None)


def test_a_rehearsed_load_is_no_run_and_leaves_no_buffers():
    [run] = read_runs(CUDA)
    assert (run.model, run.devices) == ("кот.gguf", ["CUDA0 (Example GPU)"])
    assert run.memory == {"CUDA0": {"model": 100.5, "KV": 5, "compute": 9}}
    assert (run.layers_offloaded, run.graph_splits, run.graph_splits_single) == (3, 12, 2)
    assert (run.generation, run.non_finite, run.failure) == (None, None, None)
    assert run.warnings == {"main: the context is small": 1}


def test_runs_of_several_programs_in_one_file():
    runs = read_runs(EVERYTHING + TSAVORITE)
    assert [(run.program, run.model, run.graph_splits) for run in runs] == [
        ("llama.cpp", "pebble.gguf", None),
        ("llama.cpp", "кот.gguf", 12),
        ("Ollama", "First", 5),
        ("Ollama", "Second", 7),
        ("llama.cpp", "pebble.gguf", None),
    ]
    assert (runs[2].memory, runs[2].seconds) == ({"CPU": {"model": 10.01}}, 61.5)


def test_a_servers_requests_are_summed():
    request = "prompt eval time = {} ms / 10 tokens (1.00 ms per token, 5.00 tokens per second)\n"
    [run] = read_runs(request.format("1000.00") + request.format("3000.00"))
    assert (run.prompt, run.generation) == (Speed(20, 4, 5), None)


def test_the_vulkan_peak_is_not_the_last_total():
    line = "ggml_vulkan memory: GPU: +1 B device at 0x1. Total device: {}, total host: {}\n"
    [run] = read_runs(line.format("1.50 GiB", "512.00 KiB") + line.format("3.00 MiB", "0 B"))
    assert run.vulkan_peak_mib == {"device": 1536, "host": 0.5}


def test_views_on_the_device_are_not_work():
    [run] = read_runs(TSAVORITE.replace("ADD              OPU", "ADD              CPU"))
    assert (run.device_registered, run.device_worked) == (True, False)


def test_alignment_warnings_are_counted_for_their_run_even_inside_a_line():
    warning = f"{ALIGNMENT_WARNING} at 0x44\n"
    [clean] = read_runs(TSAVORITE)
    torn = TSAVORITE.replace("sleeps", f"sle{warning * 3}eps").replace("MUL_", f"MUL{warning}_")
    assert read_runs(TSAVORITE + torn) == [
        clean,
        msgspec.structs.replace(clean, alignment_warnings=4),
    ]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("Failed to allocate 4096 in DRAM...\nEXIT_CODE=134", "Failed to allocate 4096 in DRAM..."),
        ("error: vague\nx: error loading model: few\nerror: echo", "x: error loading model: few"),
        ("0.00.007.693 E open: no such file\nEXIT_CODE=1", "open: no such file"),
        ("EXIT_CODE=1", "exited with status 1 and printed no cause"),
        ("EXIT_CODE=124", "stopped by `timeout` (status 124)"),
        ("EXIT_CODE=139", "killed by signal 11 (Segmentation fault)"),
        (journal('time=T level=ERROR source=a.go:1 msg="load" error="no room"'), "load: no room"),
        ("the model wrote error: none\nEXIT_CODE=0", None),
    ],
)
def test_the_cause_of_a_failure(ending, cause):
    [run] = read_runs(f"main: llama backend init\n{ending}")
    assert run.failure == cause


@pytest.mark.parametrize(
    ("line", "reported"),
    [
        ("TMU check: max_diff=nan PASS", True),
        ("    sum = -nan", True),
        ("    sum = -inf", True),
        ("found NaN in tensor out", True),
        ("the model gave non-finite logits", True),
        ("My cat's name is Nan, and she likes banana", False),
        ("eval time = 0.00 ms / 0 runs ( -nan ms per token, -nan tokens per second)", False),
    ],
)
def test_non_finite_numbers(line, reported):
    assert bool(read_run(line).non_finite) is reported


def _coloured(text):
    return "".join(f"\x1b[33m{line[:9]}\x1b[0m{line[9:]}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", " \t\n").encode(),
        lambda text: text.replace("\n", "\n\n").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace("   ", "\t").encode(),
        lambda text: _coloured(text).encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode().replace(b"sleeps", b"\xff\xfe\0"),
    ],
    ids=["crlf", "bom", "spaces", "blank", "unended", "tabs", "colour", "gzip", "stray-bytes"],
)
def test_a_log_as_people_save_it(tmp_path, saved):
    path = tmp_path / "run.log"
    path.write_bytes(saved(EVERYTHING))
    assert list(read_log(path)) == read_runs(EVERYTHING)


def test_a_journals_prefix_changes_nothing():
    assert read_runs(journal(TSAVORITE + CUDA)) == read_runs(TSAVORITE + CUDA)


def test_a_cut_gzip_file_is_named(tmp_path):
    path = tmp_path / "run.log.gz"
    path.write_bytes(gzip.compress(EVERYTHING.encode())[:-20])
    with pytest.raises(TsipkgError, match="cut short"):
        list(read_log(path))


def test_another_programs_log_has_no_runs():
    assert not read_runs("=== build ===\na.c:1: error: no\nwarning: x\nreal 0m1s\nEXIT_CODE=1\n")


def test_memory_does_not_grow_with_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BLOCK", 1 << 14)
    path = tmp_path / "long.log"
    lines = (f"{ALIGNMENT_WARNING} {n}\nwarning: number {n}\n" for n in range(20_000))
    path.write_text("".join(lines) + "x" * 3_000_000)
    tracemalloc.start()
    [run] = read_log(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (run.alignment_warnings, sum(run.warnings.values())) == (20_000, 20_000)
    assert peak < path.stat().st_size / 8


def test_no_keyword_holds_a_digit():
    """Digits are taken out of the text in which keywords are sought."""
    assert not [rule.keyword for rule in RULES if set(rule.keyword) & set(b"0123456789")]


@given(st.integers(200, 2000))
def test_block_ends_change_nothing(size):
    whole = read_runs(EVERYTHING)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "BLOCK", size)
        assert read_runs(EVERYTHING) == whole


_SCRAPS = st.one_of(
    st.sampled_from([rule.keyword.decode() for rule in RULES]),
    st.sampled_from(["9" * 5000, "0", "nan", "1e999", "\n", "\r", "\x1b[", ",", "=", " ", "٣"]),
    st.text(max_size=8),
)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, len(EVERYTHING)), st.integers(0, 12), _SCRAPS)))
def test_a_damaged_log_is_read_and_shown(edits):
    text = EVERYTHING
    for start, length, scrap in edits:
        text = text[:start] + scrap + text[start + length :]
    for run in read_runs(text):
        assert len(summary.run_row(run)) == len(summary.RUN_HEADINGS)
        assert len(summary.op_rows(run)) == len(run.ops)
        assert all(words for _, words in summary.facts(run))
        assert msgspec.json.decode(msgspec.json.encode(run), type=type(run)) == run
