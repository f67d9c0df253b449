"""Loading: what is refused, and that every way of holding the weights gives the same numbers."""

import os
import subprocess
import sys
import tracemalloc

import gguf
import numpy as np
import pytest

from tsirt.device.tolerance import deviation
from tsirt.engine import Context, load_model, weights
from tsirt.engine.architecture import read_architecture, tensor_slots
from tsirt.errors import TsirtError
from tsirt.header import ModelError, read_header
from tsirt.tiny import write_tiny_model

Kind = gguf.GGMLQuantizationType
TOKENS = [1, 300, 340, 350, 320]


def logits(path, **options):
    return Context(load_model(path, **options)).decode(TOKENS)


def dequantisable(kind):
    try:
        gguf.dequantize(np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
    except NotImplementedError:
        return False
    return True


def random_blocks(kind, shape, seed=0):
    """Raw rows of any type, drawn from random blocks whose values are moderate."""
    block, size = gguf.GGML_QUANT_SIZES[kind]
    random = np.random.default_rng(seed)
    pool = random.integers(0, 256, (4096, size), np.uint8)
    with np.errstate(all="ignore"):
        pool = pool[np.abs(gguf.dequantize(pool, kind)).max(axis=1) < 0.5]
    return pool[random.integers(len(pool), size=(shape[0], shape[1] // block))].reshape(
        shape[0], -1
    )


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    sizes = {"embedding_length": 256, "feed_forward_length": 256, "block_count": 1}
    return write_tiny_model(tmp_path_factory.mktemp("wide") / "wide.gguf", hyperparameters=sizes)


@pytest.mark.parametrize("kind", [*filter(dequantisable, Kind)], ids=lambda kind: kind.name)
def test_every_type_gives_the_logits_of_its_values(kind, wide, edited, tensors_of, monkeypatch):
    monkeypatch.setattr(weights, "_CHUNK", 40 * 256)
    monkeypatch.setattr(weights, "_PANEL", 100 * 256)
    # The values' matrix stays F32, so that one stacked matrix holds two types.
    names = ["token_embd.weight", "blk.0.attn_q.weight", "blk.0.ffn_down.weight", "output.weight"]
    shapes = {name: tensor.shape for name, tensor in tensors_of(wide).items()}
    raw = {name: random_blocks(kind, shapes[name], seed) for seed, name in enumerate(names)}
    packed = edited(wide, tensors={name: (data, kind) for name, data in raw.items()})
    values = {name: gguf.dequantize(data, kind) for name, data in raw.items()}
    expected = logits(edited(wide, tensors=values, name="expanded.gguf"))
    for cache_bytes in (0, 600_000, None):
        assert deviation(logits(packed, cache_bytes=cache_bytes), expected) < 1e-4


def test_expanded_weights_stay_within_the_budget(edited, tensors_of, tmp_path):
    sizes = {"embedding_length": 256, "feed_forward_length": 256, "block_count": 12}
    source = write_tiny_model(tmp_path / "deep.gguf", hyperparameters=sizes)
    halves = {name: w.astype(np.float16) for name, w in tensors_of(source).items() if w.ndim == 2}
    path, budget = edited(source, tensors=halves), 2 << 20
    tracemalloc.start()
    try:
        model = load_model(path, budget)
        Context(model, 8).decode(TOKENS)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert budget / 2 < model.cached_bytes <= budget < model.streamed_bytes / 5
    assert peak < 2 * budget


@pytest.mark.parametrize(
    ("memory", "needed", "cached"), [(32, 5, 5), (16, 5, 1.25), (512, 19, 1.25), (2, 1, 0.5)]
)
def test_the_default_budget_in_gib(memory, needed, cached, monkeypatch):
    monkeypatch.setattr(weights, "_memory_bytes", lambda: memory << 30)
    assert weights.default_cache_bytes(needed << 30) == cached * 2**30


def test_the_order_of_tensors_in_the_file_does_not_matter(
    tiny, architecture, write_gguf, tensors_of, tmp_path
):
    path = tiny(architecture)
    tensors = sorted(tensors_of(path).items())
    other = write_gguf(tmp_path / "sorted.gguf", dict(read_header(path).metadata), tensors)
    assert deviation(logits(other), logits(path)) < 1e-5


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"general.architecture": "mamba"}, "unsupported architecture 'mamba'; tsirt runs llama"),
        ({"llama.expert_count": 8}, "mixture of experts"),
        ({"llama.rope.scaling.type": "yarn"}, "unsupported rope scaling 'yarn'"),
        ({"llama.block_count": None}, "has no llama.block_count"),
        ({"llama.block_count": 2**31}, "llama.block_count must be .* to 1024"),
        ({"llama.block_count": "2"}, "llama.block_count must be a whole number"),
        ({"llama.block_count": 3}, r"expected 31, got 22 \(9 missing, first 'blk.2.attn_q"),
        ({"llama.block_count": 1}, r"wrong number of tensors; expected 13, got 22 \(9 unknown"),
        ({"llama.attention.head_count": 0}, "head_count must be"),
        ({"llama.attention.head_count_kv": 3}, "a multiple of the KV head count"),
        ({"llama.attention.head_count_kv": [2, 2, 2]}, "or 2 of them"),
        ({"llama.attention.head_count_kv": [2] * 5000}, "no longer than 1024 items"),
        ({"llama.rope.dimension_count": 7}, "must be even"),
        ({"llama.rope.freq_base": float("nan")}, "freq_base must be a finite number"),
        ({"llama.feed_forward_length": 64}, r"ffn_gate.weight' has the wrong shape; expected \[80"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_hyperparameters_are_named(metadata, message, tiny, edited):
    with pytest.raises(ModelError, match=message):
        load_model(edited(tiny(), metadata))


def test_gemma_4_e2b_is_refused_for_what_it_needs(tiny, edited):
    with pytest.raises(ModelError, match="per-layer embeddings"):
        load_model(edited(tiny("gemma4"), {"gemma4.embedding_length_per_layer_input": 256}))


def test_a_type_that_cannot_be_dequantised_is_named(tiny, edited):
    with pytest.raises(ModelError, match=r"'output_norm\.weight' is stored as I32"):
        load_model(edited(tiny(), tensors={"output_norm.weight": np.ones(80, np.int32)}))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["blk.0.ffn_up.weight", "output.weight"])
def test_non_finite_logits_are_an_error_even_under_a_cap(name, value, tiny, edited, tensors_of):
    spoilt = tensors_of(tiny("gemma4"))[name]
    spoilt[3, 3] = value
    with pytest.raises(TsirtError, match="non-finite logits"):
        logits(edited(tiny("gemma4"), tensors={name: spoilt}))


@pytest.mark.full
def test_a_3_gb_model_needs_at_most_2_gb_more(tiny, write_gguf, tmp_path):
    """As F32, its weights would take 19 GB."""
    sizes = {"embedding_length": 4096, "feed_forward_length": 14336, "block_count": 22}
    sizes |= {"attention.head_count": 32, "attention.head_count_kv": 8}
    metadata = dict(read_header(tiny()).metadata) | {f"llama.{k}": v for k, v in sizes.items()}
    slots = tensor_slots(read_architecture(metadata), len(metadata["tokenizer.ggml.tokens"]))
    tensors, made = {}, {}
    for name, slot in slots.items():
        if slot.required and len(slot.shape) == 1:
            tensors[name] = np.ones(slot.shape, np.float32)
        elif slot.required:
            # Q4_K_M is this mixture.
            kind = Kind.Q6_K if "attn_v" in name or "ffn_down" in name else Kind.Q4_K
            if (kind, slot.shape) not in made:
                made[kind, slot.shape] = random_blocks(kind, slot.shape)
            tensors[name] = (made[kind, slot.shape], kind)
    path = write_gguf(tmp_path / "large.gguf", metadata, tensors)
    size = path.stat().st_size
    try:
        arguments = ["run", "-m", path, "-p", "My cat's name is", "--temp", "0", "-n", "2"]
        child = subprocess.Popen([sys.executable, "-m", "tsirt", *arguments])
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
    finally:
        path.unlink()
    print(f"file {size / 1e9:.2f} GB, peak resident {usage.ru_maxrss * 1024 / 1e9:.2f} GB")
    assert status == 0
    assert size > 2.9e9
    assert usage.ru_maxrss * 1024 <= size + 2e9
