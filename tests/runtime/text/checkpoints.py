"""Small Hugging Face folders, and the logits that their own conventions give."""

import json

import numpy as np

from tests.runtime.text.vocabularies import vocabulary
from tsirt.text.vocabulary import Kind

CONFIG = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500,
    "vocab_size": 640,
    "eos_token_id": [2, 4],
}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}


def write_json(path, value):
    path.write_text(json.dumps(value))


def write_safetensors(path, weights, dtype="F32"):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in weights.items():
        stored = values.astype("<f2" if dtype == "F16" else "<f4")
        raw = (stored.view("<u2")[..., 1::2] if dtype == "BF16" else stored).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def tokenizer_json(metadata, merges, **stages):
    tokens, kinds = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"]
    return {
        "added_tokens": [
            {"id": token, "content": text, "special": bool(kinds[token] != Kind.USER_DEFINED)}
            for token, text in enumerate(tokens)
            if kinds[token] not in (Kind.NORMAL, Kind.BYTE)
        ],
        "model": {
            "type": "BPE",
            "byte_fallback": metadata["tokenizer.ggml.model"] == "llama",
            "unk_token": "<unk>",
            "vocab": {text: token for token, text in enumerate(tokens)},
            "merges": merges,
        },
        **stages,
    }


def write_checkpoint(folder, dtype="F32", **changes):
    """Write a model whose weights every storage type holds exactly, and return them."""
    config = CONFIG | changes
    width, inner, size = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    head = config.get("head_dim", 8)
    shapes = {"model.embed_tokens.weight": (size, width), "model.norm.weight": (width,)}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = (size, width)
    for layer in range(2):
        parts = {
            "input_layernorm.weight": (width,),
            "post_attention_layernorm.weight": (width,),
            "self_attn.o_proj.weight": (width, 4 * head),
            "mlp.gate_proj.weight": (inner, width),
            "mlp.up_proj.weight": (inner, width),
            "mlp.down_proj.weight": (width, inner),
        }
        for name, heads in (("q", 4), ("k", 2), ("v", 2)):
            parts[f"self_attn.{name}_proj.weight"] = (heads * head, width)
            if config["model_type"] == "qwen2":
                parts[f"self_attn.{name}_proj.bias"] = (heads * head,)
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in parts.items()}
    rng = np.random.default_rng(0)
    weights = {
        name: rng.integers(-48, 48, shape) / 128 + ("norm" in name)
        for name, shape in shapes.items()
    }
    folder.mkdir(exist_ok=True)
    write_json(folder / "config.json", config)
    write_safetensors(folder / "model.safetensors", weights, dtype)
    metadata = vocabulary("gpt2")
    merges = [merge.split(" ") for merge in metadata["tokenizer.ggml.merges"]]
    write_json(
        folder / "tokenizer.json", tokenizer_json(metadata, merges, pre_tokenizer=BYTE_LEVEL)
    )
    return weights


def reference_logits(weights, tokens, divisors):
    """The last position's, with each rotary frequency divided by its one of `divisors`."""
    head, count = 2 * len(divisors), len(tokens)
    frequencies = CONFIG["rope_theta"] ** (-np.arange(0, head, 2) / head) / divisors
    angles = np.tile(np.outer(np.arange(count), frequencies), 2)

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def rotate(x):
        first, second = np.split(x, 2, -1)
        return x * np.cos(angles) + np.concatenate([-second, first], -1) * np.sin(angles)

    x = weights["model.embed_tokens.weight"][tokens]
    for layer in ("model.layers.0", "model.layers.1"):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            linear(h, f"{layer}.self_attn.{name}_proj").reshape(count, -1, head).swapaxes(0, 1)
            for name in "qkv"
        )
        odds = np.tril(np.exp(rotate(q) @ rotate(k).repeat(2, 0).mT / np.sqrt(head)))
        mixed = odds / odds.sum(-1, keepdims=True) @ v.repeat(2, 0)
        x = x + linear(mixed.swapaxes(0, 1).reshape(count, -1), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(h, f"{layer}.mlp.gate_proj"), linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    output = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    return linear(norm(x[-1], "model.norm"), output)
