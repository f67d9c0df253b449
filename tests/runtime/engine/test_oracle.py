"""The engine against llama.cpp itself."""

import json
import re
import subprocess

import numpy as np
import pytest

from tsirt.device.tolerance import deviation
from tsirt.engine import Context, load_model
from tsirt.hub import resolve_model
from tsirt.tiny import write_tiny_model

pytestmark = pytest.mark.full

STORY = "My cat's name is Luna, and she sleeps in the warm sun near a small green tree. " * 6
# The tiny models' window is 8 tokens, and attention takes 64 queries at a time.
PREFIXES = [STORY[:length] for length in (2, 16, 40, 120, len(STORY) - 1)]
VALIDATION = [
    *("-p", "My cat's name is", "--temp", "0.0", "--n-predict", "4", "--repeat-penalty", "1.5"),
    *("-b", "1024", "--top-k", "50", "--top-p", "0.9", "--repeat-last-n", "5"),
    *("--no-warmup", "--no-conversation"),
]
# K-quants need rows that are multiples of 256.
WIDE = {"embedding_length": 256, "feed_forward_length": 512, "attention.head_count": 8}


@pytest.fixture(scope="module")
def llama(tool):
    def run(program, *arguments):
        command = [tool("llama-cpp") / "bin" / f"llama-{program}", *map(str, arguments)]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=600
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done

    return run


@pytest.fixture
def distance(llama, tmp_path_factory):
    """The worst deviation from llama.cpp over the prefixes, in one batch and token by token."""

    def measure(path, oracle_path=None, prefixes=PREFIXES):
        model = load_model(path)
        deviations = []
        for prompt in prefixes:
            folder = tmp_path_factory.mktemp("logits")
            llama(
                *("debug", "-m", oracle_path or path, "-p", prompt, "-t", 1, "-c", 1024),
                *("-ctk", "f32", "-ctv", "f32", "-fa", "off"),
                *("--save-logits", "--logits-output-dir", folder),
            )
            (ids,) = folder.glob("*-tokens.bin")
            tokens = np.fromfile(ids, np.int32).tolist()
            expected = np.fromfile(str(ids).replace("-tokens.bin", ".bin"), np.float32)
            stepping = Context(model)
            stepped = [stepping.decode([token]) for token in tokens][-1]
            for logits in (Context(model).decode(tokens), stepped):
                deviations.append(deviation(logits, expected))
        print(f"{path.name}: {max(deviations):.1e} at up to {len(tokens)} tokens")
        return max(deviations)

    return measure


@pytest.mark.parametrize("tied", [False, True])
def test_logits_match(architecture, tied, distance, tmp_path):
    path = write_tiny_model(tmp_path / f"{architecture}.gguf", architecture, seed=7, tied=tied)
    assert distance(path) < 1e-3


@pytest.mark.parametrize(
    ("name", "hyperparameters"),
    [
        ("llama", {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}),
        ("llama", {"rope.scaling.type": "none", "rope.scaling.factor": 4.0}),
        ("llama", {"attention.key_length": 32, "attention.value_length": 32}),
        ("llama", {"attention.head_count_kv": 4, "attention.sliding_window": 4}),
        ("gemma3", {"attention.sliding_window": 100, "final_logit_softcapping": 3.0}),
        ("gemma3", {"attention.sliding_window_pattern": 2, "block_count": 4}),
        ("gemma3", {"attention.sliding_window": 0}),
        ("gemma3", {"block_count": 62}),
        ("gemma4", {"final_logit_softcapping": 2.0, "feed_forward_length": [96, 176, 48]}),
    ],
)
def test_logits_match_under_other_hyperparameters(name, hyperparameters, distance, tmp_path):
    path = write_tiny_model(tmp_path / f"{name}.gguf", name, hyperparameters=hyperparameters)
    # llama.cpp looks GELU up in a table of F16 values, whose error grows with the depth.
    assert distance(path, prefixes=PREFIXES[1::3]) < (1e-5 if name == "llama" else 3e-3)


@pytest.mark.parametrize(
    ("quantisation", "tolerance"),
    [("F16", 2e-3), ("BF16", 2e-2), *((q, 5e-2) for q in ("Q8_0", "Q4_0", "Q5_K_M", "Q4_K_M"))],
)
def test_quantised_logits_match(architecture, quantisation, tolerance, llama, distance, tmp_path):
    """llama.cpp rounds activations too. Given its own expansion of the weights, it does not."""
    source = write_tiny_model(tmp_path / "source.gguf", architecture, hyperparameters=WIDE)
    packed, expanded = tmp_path / f"{architecture}-{quantisation}.gguf", tmp_path / "f32.gguf"
    llama("quantize", source, packed, quantisation, 1)
    llama("quantize", "--allow-requantize", packed, expanded, "F32", 1)
    assert distance(packed, prefixes=PREFIXES[1:4:2]) < tolerance
    assert distance(packed, expanded, prefixes=PREFIXES[3:4]) < 1e-3


def test_shards_made_by_llama_cpp(tiny, llama, distance, tmp_path):
    llama("gguf-split", "--split-max-tensors", 8, tiny(), tmp_path / "part")
    assert distance(tmp_path / "part-00001-of-00003.gguf", prefixes=PREFIXES[1:2]) < 1e-3


def test_tiny_models_write_the_same_text(architecture, tiny, llama, tsirt):
    expected = llama("completion", "-m", tiny(architecture), "-t", 1, *VALIDATION).stdout
    assert tsirt("run", "-m", tiny(architecture), *VALIDATION).stdout.strip() == expected.strip()


@pytest.mark.parametrize("device", ["none", "tSavorite"])
def test_smollm2_names_the_cat(device, blob_folder, tsirt):
    done = tsirt(
        *("run", "-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-p", "My cat's name is"),
        *("--temp", 0, "-n", 4, "--device", device, "--blobs", blob_folder),
    )
    assert done.stdout == "My cat's name is Luna. She's\n"
    assert (" OPU " in done.stderr) == (device != "none")


def test_smollm2_logits_match(distance):
    path = resolve_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert distance(path, prefixes=PREFIXES[3:4]) < 1e-3


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (["--swa-full"], []),
        ([], ["--no-swa-full"]),
        (["--swa-full", "-ctk", "f32", "-ctv", "f32"], ["--cache-type", "f32"]),
    ],
)
def test_plan_agrees(architecture, theirs, ours, llama, tsirt, tmp_path):
    path = write_tiny_model(tmp_path / "model.gguf", architecture, hyperparameters=WIDE)
    flags = ["-p", "a", "-n", 1, "-t", 1, "-no-cnv", "-v", "-fit", "off", "-fa", "on", "--no-mmap"]
    log = llama("completion", "-m", path, "-c", 20600, *flags, *theirs).stderr
    plan = json.loads(tsirt("plan", "-m", path, "-c", 20600, "-ngl", 0, "--json", *ours).stdout)
    caches = re.findall(r"size = +([\d.]+) MiB \( *(\d+) cells, +(\d+) layers", log)
    assert caches == [
        (f"{(c['key_bytes'] + c['value_bytes']) / 2**20:.2f}", str(c["cells"]), str(c["layers"]))
        for c in plan["caches"]
    ]
    (weights,) = re.findall(r"model buffer size = +([\d.]+) MiB", log)
    assert plan["cpu"]["weights"] / 2**20 == pytest.approx(float(weights), abs=0.01)
