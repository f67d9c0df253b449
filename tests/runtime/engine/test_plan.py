import json

import numpy as np
import pytest

from tsirt.cli import main
from tsirt.header import read_header

MIB = 2**20


@pytest.fixture
def plan(capsys):
    def run(path, *arguments):
        assert main(["plan", "-m", str(path), "--json", *map(str, arguments)]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.fixture
def published(write_gguf, tmp_path):
    """A file with a published model's hyperparameters, and one column of its embeddings."""

    def write(name, layers, width, heads, kv_heads, head_size, window=None, vocabulary=1):
        numbers = {
            "block_count": layers,
            "context_length": 32768,
            "embedding_length": width,
            "feed_forward_length": 4 * width,
            "attention.head_count": heads,
            "attention.head_count_kv": kv_heads,
            "attention.key_length": head_size,
            "attention.value_length": head_size,
            "attention.sliding_window": window,
            "attention.layer_norm_rms_epsilon": 1e-6,
        }
        keys = {f"{name}.{key}": value for key, value in numbers.items()}
        column = {"token_embd.weight": np.zeros((vocabulary, 1), np.float32)}
        return write_gguf(tmp_path / "header.gguf", {"general.architecture": name} | keys, column)

    return write


def cache_sizes(result):
    return [(cache["key_bytes"] + cache["value_bytes"]) / MIB for cache in result["caches"]]


def test_qwen_0_5b_as_ollama_reports_it(plan, published):
    path = published("qwen2", 24, 1024, 16, 16, 64, vocabulary=151936)
    result = plan(path, "-c", 4096, "-ngl", 0)
    assert cache_sizes(result) == [384]
    assert result["cpu"]["compute"] / MIB == 298.75


def test_gemma_3_270m_as_ollama_reports_it(plan, published):
    path = published("gemma3", 18, 640, 4, 1, 256, window=512, vocabulary=262144)
    assert plan(path, "-c", 4096, "-ngl", 0)["cpu"]["compute"] / MIB == 513.25
    assert cache_sizes(plan(path, "-c", 4096)) == [12, 60]
    assert cache_sizes(plan(path, "-c", 4096, "--no-swa-full")) == [12, 15]
    assert cache_sizes(plan(path, "-c", 4096, "--cache-type", "F32")) == [24, 120]


def test_gemma_3_12b_as_koboldcpp_reports_it(plan, published):
    result = plan(published("gemma3", 48, 3840, 16, 8, 256, window=1024), "-c", 20600, "-ngl", 14)
    assert (result["offloaded"], result["layers"]) == (14, 49)
    assert [result[side]["kv_cache"] / MIB for side in ("device", "cpu")] == [2268, 5508]
    assert {cache["cells"] for cache in result["caches"]} == {20736}


@pytest.mark.parametrize("layers", range(5))
def test_every_weight_is_on_one_side(layers, plan, tiny):
    result = plan(tiny("gemma4"), "-ngl", layers)
    total = sum(tensor.nbytes for tensor in read_header(tiny("gemma4")).tensors.values())
    assert result["cpu"]["weights"] + result["device"]["weights"] == total


def test_a_tied_output_is_copied_to_the_device(plan, tiny, edited):
    assert plan(edited(tiny(), tensors={"output.weight": None}))["device"] == plan(tiny())["device"]


@pytest.mark.parametrize("layers", [1, 4, 7])
def test_the_budget_admits_exactly_the_layers_that_fit(layers, plan, tiny):
    needed = sum(plan(tiny("gemma3"), "-ngl", layers)["device"].values())
    for budget, fit in ((needed, layers), (needed - 1, layers - 1)):
        assert plan(tiny("gemma3"), "--budget", budget / 2**30)["layers_within_budget"] == fit


def test_only_the_header_is_read(plan, tiny, tmp_path):
    start = min(tensor.offset for tensor in read_header(tiny()).tensors.values())
    (tmp_path / "start.gguf").write_bytes(tiny().read_bytes()[:start])
    assert plan(tmp_path / "start.gguf") | {"model": ""} == plan(tiny()) | {"model": ""}


def test_the_table_marks_its_estimates(published, capsys):
    assert main(["plan", "-m", str(published("qwen2", 24, 1024, 16, 16, 64)), "-c", "32768"]) == 0
    table = capsys.readouterr().out
    assert "3072.00 MiB (32768 cells, f16)" in table
    assert "user_dram_size_gb*: 9 " in table
    assert "* An estimate" in table
