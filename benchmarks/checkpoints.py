"""Hugging Face folders with random weights, at any vocabulary size and depth."""

import itertools
import json
import math
import string
from pathlib import Path

import numpy as np

_WIDTH, _INNER = 128, 256


def _tokenizer(size: int) -> dict[str, object]:
    # Byte-level BPE spells the 68 bytes that do not print as U+0100 and onward.
    single = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
    endings = (itertools.product(string.ascii_lowercase, repeat=n) for n in itertools.count(1))
    words = ("Ġ" + "".join(letters) for letters in itertools.chain.from_iterable(endings))
    merged = list(itertools.islice(words, size - len(single)))
    return {
        "pre_tokenizer": {"type": "ByteLevel"},
        "model": {
            "type": "BPE",
            "vocab": {text: token for token, text in enumerate(single + merged)},
            "merges": [f"{word[:-1]} {word[-1]}" for word in merged],
        },
    }


def write_checkpoint(folder: Path, vocabulary: int, layers: int) -> Path:
    """A Llama in which each of ` a` to ` z` is one token."""
    config = {
        "model_type": "llama",
        "hidden_size": _WIDTH,
        "intermediate_size": _INNER,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-5,
        "vocab_size": vocabulary,
        "tie_word_embeddings": True,
    }
    parts = {
        **dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (_WIDTH,)),
        **{f"self_attn.{name}_proj": (_WIDTH, _WIDTH) for name in "qkvo"},
        **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (_INNER, _WIDTH)),
        "mlp.down_proj": (_WIDTH, _INNER),
    }
    shapes = {"embed_tokens": (vocabulary, _WIDTH), "norm": (_WIDTH,)}
    shapes |= {f"layers.{n}.{name}": shape for n in range(layers) for name, shape in parts.items()}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[f"model.{name}.weight"] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    weights = (np.random.default_rng(0).random(end // 4, np.float32) - 0.5) / 4
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer(vocabulary)))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.write(weights.astype("<f4").data)
    return folder
