"""How the supported architectures differ, and the dimensions that a model's metadata states."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tsirt.header import ModelError

MAX_LAYERS = 1024
MAX_DIMENSION = 1 << 20
MAX_CONTEXT = 1 << 24


@dataclass(frozen=True)
class Family:
    """Where an architecture departs from llama."""

    # Rotate element i with i + n/2, where llama rotates neighbours.
    rope_halves: bool = False
    gate: str = "SWIGLU"
    scales_embeddings: bool = False
    # RMS norms on each query and key head, and after attention and the feed-forward block.
    extra_norms: bool = False
    # Values get a weightless norm, and are the raw keys where `attn_v` is absent.
    value_norm: bool = False
    scales_attention: bool = True
    scales_layers: bool = False
    sliding: bool = False
    rope_factors: bool = False


FAMILIES = {
    "llama": Family(rope_factors=True),
    "qwen2": Family(rope_halves=True),
    "gemma3": Family(
        rope_halves=True, gate="GEGLU", scales_embeddings=True, extra_norms=True, sliding=True
    ),
    "gemma4": Family(
        rope_halves=True,
        gate="GEGLU",
        scales_embeddings=True,
        extra_norms=True,
        value_norm=True,
        scales_attention=False,
        scales_layers=True,
        sliding=True,
        rope_factors=True,
    ),
}

_UNSUPPORTED = {
    "expert_count": "a mixture of experts",
    "embedding_length_per_layer_input": "per-layer embeddings",
    "attention.shared_kv_layers": "a KV cache shared between layers",
}


@dataclass(frozen=True)
class Rope:
    """A rotary position encoding of the first `size` elements of a head."""

    size: int
    base: float
    stretch: float
    factors: bool


@dataclass(frozen=True)
class Layer:
    """`window` is how many positions a token sees, itself included; 0 means all."""

    heads: int
    kv_heads: int
    key_size: int
    value_size: int
    feed_forward: int
    window: int
    attention_scale: float
    rope: Rope


@dataclass(frozen=True)
class Architecture:
    name: str
    family: Family
    embedding: int
    context_length: int
    epsilon: float
    softcap: float
    layers: tuple[Layer, ...]


@dataclass(frozen=True)
class Slot:
    """A tensor that the forward pass has a use for."""

    shape: tuple[int, ...]
    required: bool = True


def read_architecture(metadata: Mapping[str, Any]) -> Architecture:
    """Check the hyperparameters, filling in what llama.cpp assumes where a key is absent."""
    name = metadata.get("general.architecture")
    if not isinstance(name, str):
        raise ModelError("the model has no general.architecture; convert it again")
    if name not in FAMILIES:
        raise ModelError(f"unsupported architecture {name!r}; tsirt runs {', '.join(FAMILIES)}")
    keys = _Keys(metadata, name)
    for key, feature in _UNSUPPORTED.items():
        if keys.count(key, 0, least=0):
            raise ModelError(
                f"unsupported architecture: this {name} model has {feature} ({name}.{key}), "
                "and tsirt runs only dense models"
            )
    family = FAMILIES[name]
    embedding = keys.count("embedding_length")
    softcap = keys.real("final_logit_softcapping", 0.0) if family.sliding else 0.0
    return Architecture(
        name=name,
        family=family,
        embedding=embedding,
        context_length=keys.count("context_length", most=MAX_CONTEXT),
        epsilon=keys.real("attention.layer_norm_rms_epsilon"),
        softcap=softcap,
        layers=_layers(keys, family, embedding),
    )


def tensor_slots(architecture: Architecture, vocabulary: int) -> dict[str, Slot]:
    """Every tensor that a model may hold, by name, with its shape in numpy's order."""
    family, width = architecture.family, architecture.embedding
    slots = {"token_embd.weight": Slot((vocabulary, width))}

    def projection(name: str, rows: int, columns: int, required: bool = True) -> None:
        slots[f"{name}.weight"] = Slot((rows, columns), required)
        slots[f"{name}.bias"] = Slot((rows,), required=False)

    for index, layer in enumerate(architecture.layers):
        block = f"blk.{index}"
        projection(f"{block}.attn_q", layer.heads * layer.key_size, width)
        projection(f"{block}.attn_k", layer.kv_heads * layer.key_size, width)
        values_required = not family.value_norm or layer.value_size != layer.key_size
        projection(f"{block}.attn_v", layer.kv_heads * layer.value_size, width, values_required)
        projection(f"{block}.attn_output", width, layer.heads * layer.value_size)
        projection(f"{block}.ffn_gate", layer.feed_forward, width)
        projection(f"{block}.ffn_up", layer.feed_forward, width)
        projection(f"{block}.ffn_down", width, layer.feed_forward)
        norms = {"attn_norm": width, "ffn_norm": width}
        if family.extra_norms:
            norms |= {"attn_q_norm": layer.key_size, "attn_k_norm": layer.key_size}
            norms |= {"post_attention_norm": width, "post_ffw_norm": width}
        slots |= {f"{block}.{name}.weight": Slot((size,)) for name, size in norms.items()}
        if family.scales_layers:
            slots[f"{block}.layer_output_scale.weight"] = Slot((1,), required=False)
        if layer.rope.factors:
            slots["rope_freqs.weight"] = Slot((layer.rope.size // 2,), required=family.sliding)
    slots["output_norm.weight"] = Slot((width,))
    projection("output", vocabulary, width, required=False)
    return slots


@dataclass(frozen=True)
class _Keys:
    """The metadata under one architecture's prefix."""

    metadata: Mapping[str, Any]
    name: str

    def get(self, key: str, default: Any = None) -> Any:
        value = self.metadata.get(f"{self.name}.{key}", default)
        if value is None:
            raise ModelError(f"the model has no {self.name}.{key}; convert it again")
        if isinstance(value, np.ndarray | list) and len(value) > MAX_LAYERS:
            raise self.bad(key, f"no longer than {MAX_LAYERS} items")
        return value.tolist() if isinstance(value, np.ndarray) else value

    def bad(self, key: str, wanted: str) -> ModelError:
        return ModelError(f"the model's {self.name}.{key} must be {wanted}; convert it again")

    def count(
        self, key: str, default: int | None = None, least: int = 1, most: int = MAX_DIMENSION
    ) -> int:
        value = self.get(key, default)
        if not isinstance(value, int) or not least <= value <= most:
            raise self.bad(key, f"a whole number from {least} to {most}")
        return value

    def real(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if not isinstance(value, int | float) or not 0 <= value < 1e38:
            raise self.bad(key, "a finite number, 0 or more")
        return float(value)

    def per_layer(
        self, key: str, layers: int, default: list[int] | None = None, least: int = 1
    ) -> list[int]:
        value = self.get(key, default)
        values = value if isinstance(value, list) else [value] * layers
        if len(values) != layers or not all(
            isinstance(item, int) and least <= item <= MAX_DIMENSION for item in values
        ):
            raise self.bad(key, f"a number from {least} to {MAX_DIMENSION}, or {layers} of them")
        return values


def _layers(keys: _Keys, family: Family, embedding: int) -> tuple[Layer, ...]:
    count = keys.count("block_count", most=MAX_LAYERS)
    heads = keys.per_layer("attention.head_count", count)
    kv_heads = keys.per_layer("attention.head_count_kv", count, heads)
    feed_forward = keys.per_layer("feed_forward_length", count)
    windows = _windows(keys, count) if family.sliding else [0] * count
    layers = []
    for index, window in enumerate(windows):
        if heads[index] % kv_heads[index]:
            raise keys.bad("attention.head_count", "a multiple of the KV head count")
        key_size = keys.count("attention.key_length", embedding // heads[0])
        value_size = keys.count("attention.value_length", embedding // heads[0])
        rotated = keys.count("rope.dimension_count", key_size)
        if window:
            key_size = keys.count("attention.key_length_swa", key_size)
            value_size = keys.count("attention.value_length_swa", value_size)
            rotated = keys.count("rope.dimension_count_swa", rotated)
            rope = Rope(rotated, keys.real("rope.freq_base_swa", 1e4), 1.0, factors=False)
        else:
            base = keys.real("rope.freq_base", 1e4)
            rope = Rope(rotated, base, _stretch(keys), family.rope_factors)
        if rotated % 2 or rotated > key_size:
            raise keys.bad("rope.dimension_count", f"even, and at most the head size {key_size}")
        # Gemma 3 27B scales by another size. No key says so: llama.cpp too goes by the depth.
        scaled_by = embedding // heads[0] if (keys.name, count) == ("gemma3", 62) else key_size
        layers.append(
            Layer(
                heads=heads[index],
                kv_heads=kv_heads[index],
                key_size=key_size,
                value_size=value_size,
                feed_forward=feed_forward[index],
                window=window,
                attention_scale=1 / math.sqrt(scaled_by or 1) if family.scales_attention else 1.0,
                rope=rope,
            )
        )
    return tuple(layers)


def _windows(keys: _Keys, layers: int) -> list[int]:
    window = keys.count("attention.sliding_window", 0, least=0)
    key = "attention.sliding_window_pattern"
    if isinstance(keys.get(key, 6), list):
        return [window if slides else 0 for slides in keys.per_layer(key, layers, least=0)]
    period = keys.count(key, 6, least=0)
    return [0 if period and (index + 1) % period == 0 else window for index in range(layers)]


def _stretch(keys: _Keys) -> float:
    kind = keys.get("rope.scaling.type", "linear")
    if kind == "none":
        return 1.0
    if kind != "linear" or keys.real("rope.scaling.attn_factor", 1.0) != 1:
        raise ModelError(
            f"unsupported rope scaling {kind!r:.40} ({keys.name}.rope.scaling); "
            "tsirt runs plain linear scaling and Llama 3's frequency factors"
        )
    return keys.real("rope.scaling.factor", keys.real("rope.scale_linear", 1.0)) or 1.0
