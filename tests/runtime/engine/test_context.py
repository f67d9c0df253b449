"""The forward pass on the CPU, and its scheduling onto the simulated device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsirt.device import OutOfDeviceMemory, Settings, Simulator
from tsirt.device.blob import read_blobs
from tsirt.device.tolerance import deviation
from tsirt.engine import Context, load_model
from tsirt.engine.architecture import read_architecture
from tsirt.errors import TsirtError
from tsirt.generate import generate
from tsirt.header import read_header
from tsirt.text import load_tokenizer
from tsirt.text.sampling import Sampling, penalise
from tsirt.tiny import write_tiny_model

TOKENS = np.random.RandomState(0).randint(5, 350, 200).tolist()


@pytest.fixture(scope="module")
def device(blob_folder):
    blobs = read_blobs(blob_folder)
    return lambda variant="both", **keys: Simulator(blobs, variant, Settings(**keys))


def textbook_logits(path, tensors, tokens):
    """The same model in F64 with no cache, no blocks and no stacked matrices."""
    architecture = read_architecture(read_header(path).metadata)
    gemma, count = architecture.name.startswith("gemma"), len(tokens)
    ages = np.subtract.outer(np.arange(count), np.arange(count))

    def norm(x, name=None):
        size = np.sqrt((x**2).mean(-1, keepdims=True) + architecture.epsilon)
        return x / size * tensors.get(f"{name}.weight", 1)

    def linear(x, name):
        return x @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)

    def rotate(x, rope):
        pair = np.arange(rope.size // 2)
        speed = rope.base ** (-2 * pair / rope.size) / rope.stretch
        if rope.factors:
            speed = speed / tensors["rope_freqs.weight"]
        angle = np.arange(count)[:, None, None] * speed
        a, b = (
            (2 * pair, 2 * pair + 1) if architecture.name == "llama" else (pair, pair + len(pair))
        )
        out = x.copy()
        out[..., a] = x[..., a] * np.cos(angle) - x[..., b] * np.sin(angle)
        out[..., b] = x[..., a] * np.sin(angle) + x[..., b] * np.cos(angle)
        return out

    x = tensors["token_embd.weight"][tokens].astype(float) * (architecture.embedding**0.5) ** gemma
    for index, layer in enumerate(architecture.layers):
        at = f"blk.{index}."
        h = norm(x, at + "attn_norm")
        sources = "qkv" if at + "attn_v.weight" in tensors else "qkk"
        q, k, v = (linear(h, f"{at}attn_{s}").reshape(count, -1, layer.key_size) for s in sources)
        if gemma:
            q, k = norm(q, at + "attn_q_norm"), norm(k, at + "attn_k_norm")
        v = norm(v) if architecture.name == "gemma4" else v
        q, k = rotate(q, layer.rope), rotate(k, layer.rope)
        k, v = (np.repeat(t, layer.heads // layer.kv_heads, axis=1) for t in (k, v))
        odds = np.exp(np.einsum("qhd,khd->hqk", q, k) * layer.attention_scale)
        odds *= (ages >= 0) & (ages < (layer.window or count))
        h = np.einsum("hqk,khd->qhd", odds / odds.sum(-1, keepdims=True), v).reshape(count, -1)
        h = linear(h, at + "attn_output")
        x = x + (norm(h, at + "post_attention_norm") if gemma else h)
        gate, up = (linear(norm(x, at + "ffn_norm"), at + name) for name in ("ffn_gate", "ffn_up"))
        gelu = (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) / 2
        h = linear(gate * (gelu if gemma else 1 / (1 + np.exp(-gate))) * up, at + "ffn_down")
        x = x + (norm(h, at + "post_ffw_norm") if gemma else h)
        x = x * tensors.get(at + "layer_output_scale.weight", 1)
    logits, cap = linear(norm(x, "output_norm"), "output"), architecture.softcap
    return cap * np.tanh(logits / cap) if cap else logits


@pytest.mark.parametrize(
    ("name", "hyperparameters"),
    [
        ("llama", {}),
        ("qwen2", {}),
        ("qwen2", {"rope.dimension_count": 8}),
        ("gemma3", {}),
        ("gemma3", {"attention.sliding_window": 100}),
        ("gemma4", {}),
        ("gemma4", {"attention.sliding_window": 1}),
    ],
)
def test_any_batching_gives_the_textbook_logits(name, hyperparameters, tensors_of, tmp_path):
    path = write_tiny_model(tmp_path / "model.gguf", name, hyperparameters=hyperparameters)
    expected, model = textbook_logits(path, tensors_of(path), TOKENS), load_model(path)

    @settings(max_examples=6)
    @given(st.sets(st.integers(1, len(TOKENS)), min_size=1), st.sampled_from([3, 64, 65, 512]))
    def check(stops, n_batch):
        context = Context(model, len(TOKENS), n_batch)
        for stop in sorted(stops)[-4:]:
            logits = context.decode(TOKENS[context.n_past : stop])
            assert deviation(logits, expected[stop - 1]) < 2e-5

    check()
    context = Context(model)
    assert deviation([context.decode([token]) for token in TOKENS], expected) < 2e-5


def test_reset_forgets_all_but_a_prefix(tiny):
    context = Context(load_model(tiny("gemma3")))
    expected = context.decode(TOKENS[:30])
    context.reset(keep=20)
    assert deviation(context.decode(TOKENS[20:30]), expected) < 1e-5
    context.reset()
    assert np.array_equal(context.decode(TOKENS[:30]), expected)


def test_contexts_share_a_model_across_threads(tiny):
    model = load_model(tiny())

    def last(first):
        context = Context(model)
        return [context.decode([token]) for token in TOKENS[first : first + 40]][-1]

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(last, range(4))), list(map(last, range(4))))


@pytest.mark.parametrize(
    ("tokens", "message"),
    [([], "no tokens"), ([-1], "token -1"), ([9999], "token 9999"), ([1] * 7, "context of 8")],
)
def test_refused_tokens_leave_the_context_usable(tokens, message, tiny):
    model = load_model(tiny())
    context = Context(model, 8)
    context.decode(TOKENS[:2])
    with pytest.raises(TsirtError, match=message):
        context.decode(tokens)
    assert deviation(context.decode(TOKENS[2:8]), Context(model).decode(TOKENS[:8])) < 1e-5


@given(
    variant=st.sampled_from(["both", "tmu-only", "tmu-disable"]),
    name=st.sampled_from(["llama", "qwen2", "gemma3", "gemma4"]),
    layers=st.sampled_from([-1, 2, 99]),
    engines=st.sampled_from([1, 3, 20]),
    shapes=st.booleans(),
    broadcasts=st.booleans(),
)
def test_the_device_gives_the_cpus_logits(
    tiny, device, variant, name, layers, engines, shapes, broadcasts
):
    model = load_model(tiny(name))
    simulator = device(
        variant,
        txe_count=engines,
        advanced_matmul_shape_offload=shapes,
        advanced_matmul_broadcast_offload=broadcasts,
    )
    on_cpu, on_device = Context(model), Context(model, device=simulator, n_gpu_layers=layers)
    for tokens in (TOKENS[:13], TOKENS[13:14]):
        assert deviation(on_device.decode(tokens), on_cpu.decode(tokens)) < 1e-5
    ops = on_device.ops
    assert ("MUL_MAT" in ops.on_device) == (variant != "tmu-disable")
    assert ("ADD" in ops.on_device) == (variant != "tmu-only")
    assert {op: t.kernel_runs for op, t in ops.on_device.items()} == simulator.kernel_runs
    for op, tally in on_cpu.ops.on_cpu.items():
        assert (
            sum(side[op].runs for side in (ops.on_cpu, ops.on_device) if op in side) == tally.runs
        )


@pytest.mark.parametrize(("layers", "on_device"), [(0, 0), (1, 2), (2, 4), (3, 5), (-1, 5)])
def test_ngl_moves_the_last_layers_and_then_the_output(layers, on_device, tiny, device):
    simulator = device()
    context = Context(load_model(tiny()), device=simulator, n_gpu_layers=layers)
    context.decode([1])
    norms = [side["RMS_NORM"].runs for side in (context.ops.on_device, context.ops.on_cpu)]
    assert norms == [on_device, 5 - on_device]
    assert simulator.allocated == pytest.approx(context.placement.device.total, abs=127)
    assert (simulator.allocated == 0) == (context.graph_splits == {1: 1}) == (layers == 0)


def test_graph_splits_count_the_changes_of_place(tiny, device):
    context = Context(load_model(tiny()), device=device("tmu-only"))
    context.decode(TOKENS[:5])
    context.decode([1])
    # Only products of several tokens leave the CPU: the first layer's four and the last's first.
    assert context.graph_splits == {5: 1 + 2 * 5, 1: 1}


def test_gemma_4s_scalar_scale_stays_on_the_cpu(tiny, device):
    context = Context(load_model(tiny("gemma4")), device=device())
    context.decode(TOKENS[:3])
    assert context.ops.on_cpu["MUL"].runs == len(context.model.blocks)


def test_a_model_that_outgrows_the_device_needs_fewer_layers(tiny, device):
    model = load_model(tiny())
    with pytest.raises(OutOfDeviceMemory, match=r"Failed to allocate \d+ in DRAM"):
        Context(model, device=device(user_dram_size_gb=0.0025))
    Context(model, device=device(user_dram_size_gb=0.0025), n_gpu_layers=1).decode([1])


@pytest.mark.parametrize("penalty", [1.0, 1.5])
def test_tiny_models_write_words_by_wide_margins(tiny, architecture, penalty):
    """A program with an F16 cache differs by about 1e-3, and must still write the same text."""
    model = load_model(tiny(architecture))
    tokenizer, sampling = load_tokenizer(model.header.metadata), Sampling(5, penalty, temp=0)
    history = tokenizer.encode("My cat's name is")
    for step in generate(Context(model), tokenizer, list(history), sampling, 4):
        second, best = np.sort(penalise(step.logits, history, sampling))[-2:]
        assert best - second > 5e-3 * np.abs(step.logits).max()
        assert step.text[0] == " "
        assert step.text[1:].isalpha()
        history.append(step.token)


def test_a_tiny_model_depends_on_its_seed_alone(tiny, tmp_path):
    assert write_tiny_model(tmp_path / "a.gguf").read_bytes() == tiny().read_bytes()
    assert write_tiny_model(tmp_path / "b.gguf", seed=1).read_bytes() != tiny().read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.gguf", "b.gguf"]
