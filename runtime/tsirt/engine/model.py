"""A model's weights, checked against its architecture and arranged for the forward pass."""

import os
from dataclasses import dataclass

from tsirt.engine.architecture import Architecture, Layer, read_architecture, tensor_slots
from tsirt.engine.kernels import Floats
from tsirt.engine.weights import Matrix, Rows, Store
from tsirt.header import Header, ModelError, read_header


@dataclass(frozen=True)
class Block:
    """One layer's weights. What an architecture lacks is None."""

    layer: Layer
    attention_norm: Floats | None
    qkv: Matrix
    query_norm: Floats | None
    key_norm: Floats | None
    attention_output: Matrix
    post_attention_norm: Floats | None
    feed_forward_norm: Floats | None
    gate_up: Matrix
    down: Matrix
    post_feed_forward_norm: Floats | None
    output_scale: Floats | None


@dataclass(frozen=True)
class Model:
    """Never changed after loading, so any number of contexts and threads may share it.

    Of the weights that are not stored as F32, `cached_bytes` are kept expanded and
    `streamed_bytes` are expanded anew for each batch.
    """

    header: Header
    architecture: Architecture
    embeddings: Rows
    rope_factors: Floats | None
    blocks: tuple[Block, ...]
    output_norm: Floats | None
    output: Matrix
    cached_bytes: int
    streamed_bytes: int

    @property
    def vocabulary_size(self) -> int:
        return len(self.embeddings.data)


def load_model(source: str | os.PathLike[str] | Header, cache_bytes: int | None = None) -> Model:
    """Map a GGUF model, and expand up to `cache_bytes` of its quantised weights to F32."""
    header = source if isinstance(source, Header) else read_header(source)
    architecture = read_architecture(header.metadata)
    _check_tensors(header, architecture)
    store = Store(header, cache_bytes)
    blocks = tuple(
        _block(header, store, f"blk.{index}", layer)
        for index, layer in enumerate(architecture.layers)
    )
    output = store.matrix("output" if "output.weight" in header.tensors else "token_embd")
    return Model(
        header=header,
        architecture=architecture,
        embeddings=store.rows("token_embd.weight"),
        rope_factors=store.vector("rope_freqs.weight"),
        blocks=blocks,
        output_norm=store.vector("output_norm.weight"),
        output=Matrix(output.resident, output.stored, store.vector("output.bias")),
        cached_bytes=store.cached_bytes,
        streamed_bytes=store.streamed_bytes,
    )


def _block(header: Header, store: Store, name: str, layer: Layer) -> Block:
    projections = [f"{name}.attn_{part}" for part in "qkv"]
    return Block(
        layer=layer,
        attention_norm=store.vector(f"{name}.attn_norm.weight"),
        qkv=store.matrix(*(part for part in projections if f"{part}.weight" in header.tensors)),
        query_norm=store.vector(f"{name}.attn_q_norm.weight"),
        key_norm=store.vector(f"{name}.attn_k_norm.weight"),
        attention_output=store.matrix(f"{name}.attn_output"),
        post_attention_norm=store.vector(f"{name}.post_attention_norm.weight"),
        feed_forward_norm=store.vector(f"{name}.ffn_norm.weight"),
        gate_up=store.matrix(f"{name}.ffn_gate", f"{name}.ffn_up"),
        down=store.matrix(f"{name}.ffn_down"),
        post_feed_forward_norm=store.vector(f"{name}.post_ffw_norm.weight"),
        output_scale=store.vector(f"{name}.layer_output_scale.weight"),
    )


def _check_tensors(header: Header, architecture: Architecture) -> None:
    """A tensor that would go unused is an error too: the results would be wrong without it."""
    tensors = header.tensors
    embeddings = tensors.get("token_embd.weight")
    slots = tensor_slots(architecture, max(embeddings.shape[0], 1) if embeddings else 1)
    missing = [name for name, slot in slots.items() if slot.required and name not in tensors]
    unknown = [name for name in tensors if name not in slots]
    if missing or unknown:
        expected = len(tensors) + len(missing) - len(unknown)
        causes = [
            f"{len(names)} {label}, first {names[0]!r}"
            for names, label in ((missing, "missing"), (unknown, f"unknown to {architecture.name}"))
            if names
        ]
        raise ModelError(
            f"{header.path}: wrong number of tensors; expected {expected}, got {len(tensors)} "
            f"({'; '.join(causes)}); convert the model again"
        )
    for name, tensor in tensors.items():
        if tensor.shape != slots[name].shape:
            raise ModelError(
                f"{header.path}: tensor {name!r} has the wrong shape; expected "
                f"{list(slots[name].shape[::-1])}, got {list(tensor.shape[::-1])}; "
                "convert the model again"
            )
