"""A Hugging Face network's settings and tensors under GGUF's names."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsirt.convert.checkpoint import Weight
from tsirt.errors import TsirtError

Floats = NDArray[np.float32]

_ARCHITECTURES = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2"}


@dataclass(frozen=True)
class Network:
    architecture: str
    vocabulary: int
    context: int
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int
    epsilon: float
    tied_output: bool
    rope: dict[str, Any]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    read: Callable[[], Floats]


def read_network(config: dict[str, Any]) -> Network:
    def count(key: str, default: int | None = None) -> int:
        value = config.get(key) or default
        if not isinstance(value, int) or not 0 < value < 2**32:
            raise TsirtError(f"config.json needs a positive whole number for {key}")
        return value

    family = config.get("model_type")
    if family not in _ARCHITECTURES:
        raise TsirtError(
            f"cannot convert a model of type {family!r}, only {', '.join(_ARCHITECTURES)}; "
            "use a GGUF file of it"
        )
    # Newer files gather these under rope_parameters.
    rope = {
        "rope_theta": config.get("rope_theta", 10000.0),
        **(config.get("rope_parameters") or config.get("rope_scaling") or {}),
    }
    rope.setdefault("rope_type", rope.get("type", "default"))
    for setting, value, supported in (
        ("rope scaling", rope["rope_type"], ("default", "linear", "llama3")),
        ("activation", config.get("hidden_act", "silu"), ("silu",)),
    ):
        if value not in supported:
            raise TsirtError(f"cannot convert the {setting} {value!r}, only {', '.join(supported)}")
    width, heads = count("hidden_size"), count("num_attention_heads")
    context = count("max_position_embeddings", 2048)
    if config.get("use_sliding_window", family == "mistral"):
        # GGUF's llama and qwen2 have no window, and are the same model only up to its length.
        context = min(context, count("sliding_window", context))
    return Network(
        architecture=_ARCHITECTURES[family],
        vocabulary=count("vocab_size"),
        context=context,
        layers=count("num_hidden_layers"),
        width=width,
        feed_forward=count("intermediate_size"),
        heads=heads,
        kv_heads=count("num_key_value_heads", heads),
        head_size=count("head_dim", width // heads),
        epsilon=float(config.get("rms_norm_eps", 1e-6)),
        tied_output=bool(config.get("tie_word_embeddings")),
        rope=rope,
    )


def network_metadata(network: Network) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "vocab_size": network.vocabulary,
        "context_length": network.context,
        "block_count": network.layers,
        "embedding_length": network.width,
        "feed_forward_length": network.feed_forward,
        "attention.head_count": network.heads,
        "attention.head_count_kv": network.kv_heads,
        "attention.key_length": network.head_size,
        "attention.value_length": network.head_size,
        "attention.layer_norm_rms_epsilon": network.epsilon,
        "rope.dimension_count": network.head_size,
        "rope.freq_base": float(network.rope["rope_theta"]),
    }
    if network.rope["rope_type"] == "linear":
        settings["rope.scaling.type"] = "linear"
        settings["rope.scaling.factor"] = float(network.rope["factor"])
    return {f"{network.architecture}.{key}": value for key, value in settings.items()}


def network_tensors(network: Network, weights: dict[str, Weight]) -> list[Tensor]:
    """Every tensor of the GGUF file. One that is missing, misshapen or left over is an error."""
    left = {name: weight for name, weight in weights.items() if not name.endswith(".inv_freq")}
    if network.tied_output:
        left.pop("lm_head.weight", None)
    tensors = []
    if network.rope["rope_type"] == "llama3":
        factors = _llama3_factors(network)
        tensors.append(Tensor("rope_freqs.weight", factors.shape, lambda: factors))
    for source, name, shape in _layout(network):
        weight = left.pop(source, None)
        if weight is None or weight.shape != shape:
            found = "is missing" if weight is None else f"has the shape {weight.shape}"
            raise TsirtError(f"the tensor {source} {found}, but config.json calls for {shape}")
        rotated = network.architecture == "llama" and (".attn_q." in name or ".attn_k." in name)
        read = partial(_interleave, weight, network.head_size) if rotated else weight.read
        tensors.append(Tensor(name, shape, read))
    if left:
        raise TsirtError(
            f"cannot convert the tensor {min(left)}: GGUF's {network.architecture} has no such part"
        )
    return tensors


def _layout(network: Network) -> Iterator[tuple[str, str, tuple[int, ...]]]:
    """Each tensor's name in the checkpoint, its name in GGUF and its shape."""
    width, inner = network.width, network.feed_forward
    queries, keys = network.heads * network.head_size, network.kv_heads * network.head_size
    yield "model.embed_tokens.weight", "token_embd.weight", (network.vocabulary, width)
    for layer in range(network.layers):
        for source, name, shape in (
            ("input_layernorm", "attn_norm", (width,)),
            ("self_attn.q_proj", "attn_q", (queries, width)),
            ("self_attn.k_proj", "attn_k", (keys, width)),
            ("self_attn.v_proj", "attn_v", (keys, width)),
            ("self_attn.o_proj", "attn_output", (width, queries)),
            ("post_attention_layernorm", "ffn_norm", (width,)),
            ("mlp.gate_proj", "ffn_gate", (inner, width)),
            ("mlp.up_proj", "ffn_up", (inner, width)),
            ("mlp.down_proj", "ffn_down", (width, inner)),
        ):
            old, new = f"model.layers.{layer}.{source}", f"blk.{layer}.{name}"
            yield f"{old}.weight", f"{new}.weight", shape
            if network.architecture == "qwen2" and name in ("attn_q", "attn_k", "attn_v"):
                yield f"{old}.bias", f"{new}.bias", shape[:1]
    yield "model.norm.weight", "output_norm.weight", (width,)
    if not network.tied_output:
        yield "lm_head.weight", "output.weight", (network.vocabulary, width)


def _interleave(weight: Weight, head_size: int) -> Floats:
    """Hugging Face rotates a head's two halves against each other; GGUF's llama, neighbours."""
    halves = weight.read().reshape(-1, 2, head_size // 2, weight.shape[1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


def _llama3_factors(network: Network) -> Floats:
    """What each frequency is divided by: 1 for fast ones, `factor` for slow, a blend between."""
    rope = network.rope
    frequencies = rope["rope_theta"] ** -(np.arange(0, network.head_size, 2) / network.head_size)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / rope["factor"]), np.float32)
