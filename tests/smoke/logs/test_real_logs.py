"""Real logs, against figures read from the files by eye."""

import pytest

from tsipkg.smoke.logs import Op, Speed, read_log


@pytest.fixture
def runs(shared):
    return lambda name: list(read_log(shared / "logs" / f"{name}.log"))


def test_ollama_journal(runs):
    first, second = runs("ollama-journal")
    assert (first.model, first.graph_splits, first.layers) == ("Qwen2-beta-0_5B-Chat", 196, 25)
    assert (second.model, second.graph_splits, second.layers) == ("Gemma 3 270m", 258, 19)
    assert first.memory == {
        "CPU": {"model": 371.02, "output": 0.58, "KV": 384, "compute": 298.75},
        "tsavorite": {"compute": 20.5},
    }
    assert second.memory["CPU"]["KV"] == 12 + 60
    assert (first.seconds, second.load_seconds) == (317, 10.73)
    for run in first, second:
        assert (run.program, run.devices, run.failure) == ("Ollama", ["Tsavorite (txe)"], None)
        assert (run.settings["txe_count"], run.device_worked) == ("1", None)


def test_vulkan(runs):
    [run] = runs("llama-cpp-vulkan")
    assert (run.layers_offloaded, run.layers, run.graph_splits) == (8, 33, 262)
    assert run.vulkan_peak_mib == {"device": pytest.approx(2.24 * 1024), "host": 870.43}
    gpu = run.memory["NVIDIA GeForce GTX 1060 3GB"]
    assert gpu == {"model": 1365.25, "KV": 256, "compute": 669.48}


def test_koboldcpp(runs):
    [run] = runs("koboldcpp-benchmark")
    assert (run.program, run.model) == ("KoboldCpp", "gemma-3-12b-it-q4_0_s.gguf")
    assert (run.prompt, run.generation) == (Speed(20380, 23.61, 863.01), Speed(100, 22.62, 4.42))
    assert (run.layers_offloaded, run.layers, run.context) == (14, 49, 20736)
    assert (run.graph_splits, run.graph_splits_single) == (514, 3)
    assert (run.memory["CUDA0"]["KV"], run.memory["CPU"]["KV"]) == (2268, 5508)


@pytest.mark.parametrize(
    ("name", "speeds", "op", "worked"),
    [
        ("detail-table", (18.34, 17.2), Op("MUL_MAT", "OPU", 29, 29, 184352), True),
        ("release-table", (15.61, 11.25), Op("MUL_MAT", None, 1028, None, 298157), None),
        ("tsisim", (1.58, 2.63), Op("MUL_MAT", "OPU", 29, 116, 2280153), True),
    ],
)
def test_tsavorite(runs, name, speeds, op, worked):
    [run] = runs(f"tsavorite-{name}")
    assert (run.model, run.failure, run.warnings) == ("tinyllama-vo-5m-para.gguf", None, {})
    assert (run.prompt.tokens_per_second, run.generation.tokens_per_second) == speeds
    assert (len(run.ops), op in run.ops, run.device_worked) == (14, True, worked)


def test_silent_load_failure(runs):
    [run] = runs("tsavorite-silent-load-failure")
    assert (run.label, run.settings["user_dram_size_gb"]) == ("new-gemma4-e2b (24GB)", "24")
    assert (run.seconds, run.failure) == (4.718, "exited with status 1 and printed no cause")
