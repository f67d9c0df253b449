"""A small model with seeded random weights, for smoke tests that need no download.

It writes nonsense in English words and never ends its text. Every layer bears on which word
comes next, and its widths are no multiples of 32, so a device's padding is put to work.
"""

import os
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGUFValueType, GGUFWriter, TokenType
from numpy.typing import NDArray

from tsirt.engine.architecture import read_architecture, tensor_slots

# The model can write only these. Fewer candidates leave wider gaps between the best two.
_WORDS = """
    My a and at bird blue cat cold day dog door fish green has he home in is it lamp likes moon
    name near old on rain red river runs sees she sleeps small star sun the tree warm with
""".split()  # noqa: SIM905
_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
_COMMON: dict[str, Any] = {
    "block_count": 2,
    "context_length": 1024,
    "embedding_length": 80,
    "feed_forward_length": 176,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "rope.freq_base": 50000.0,
}
_GEMMA: dict[str, Any] = {
    "attention.key_length": 32,
    "attention.value_length": 32,
    "attention.sliding_window": 8,
    "rope.freq_base_swa": 5000.0,
}
_PARTICULAR: dict[str, dict[str, Any]] = {
    "gemma3": _GEMMA
    | {"block_count": 6, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0},
    "gemma4": _GEMMA
    | {
        "block_count": 3,
        "attention.head_count_kv": [2, 1, 2],
        "attention.sliding_window_pattern": [True, False, True],
        "attention.key_length_swa": 16,
        "attention.value_length_swa": 16,
        "rope.dimension_count": 32,
        "rope.dimension_count_swa": 16,
        "embedding_length_per_layer_input": 0,
        "final_logit_softcapping": 30.0,
    },
}


def write_tiny_model(
    path: str | os.PathLike[str],
    architecture: str = "llama",
    seed: int = 0,
    *,
    hyperparameters: Mapping[str, Any] | None = None,
    tied: bool = False,
    shard_tensors: int = 0,
) -> Path:
    """Write an F32 model that llama.cpp loads too, and return its path.

    `hyperparameters` replaces GGUF keys, named without the architecture: `{"block_count": 4}`.
    A `tied` model has no `output.weight`, and may write any token. With `shard_tensors`, that
    many tensors go into each of several files, and the first file's path is returned.
    """
    path = Path(path)
    numbers = _COMMON | _PARTICULAR.get(architecture, {}) | dict(hyperparameters or {})
    metadata = {f"{architecture}.{key}": value for key, value in numbers.items()}
    metadata |= {"general.name": f"tiny {architecture}"} | _vocabulary(architecture)
    tensors = _weights(metadata | {"general.architecture": architecture}, seed, tied)
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = f".{os.getpid()}."
    writer = GGUFWriter(
        path.with_name(aside + path.name), architecture, split_max_tensors=shard_tensors
    )
    for key, value in metadata.items():
        # llama.cpp wants counts unsigned, where gguf would write a Python int as signed.
        kind = GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    files = writer.format_shard_names(path)
    for file in files:
        file.with_name(aside + file.name).replace(file)
    return files[0]


def _vocabulary(architecture: str) -> dict[str, Any]:
    """Each word is reached by adding one letter at a time to a space."""
    if architecture == "qwen2":
        kind, space, fallback = "gpt2", "Ġ", []
        # Byte-level BPE spells the 68 bytes that do not print as U+0100 and onward.
        characters = [chr(n) for n in (*range(33, 127), *range(161, 173), *range(174, 324))]
    else:
        kind, space = "gemma4" if architecture == "gemma4" else "llama", "▁"
        fallback = [f"<0x{byte:02X}>" for byte in range(256)]
        characters = [space, "\n", *string.ascii_letters, *string.digits, *string.punctuation]
    stems = sorted({space + word[: n + 1] for word in _WORDS for n in range(len(word))})
    groups = [
        (TokenType.UNKNOWN, ["<unk>"]),
        (TokenType.CONTROL, ["<s>", "</s>", "<|im_start|>", "<|im_end|>"]),
        (TokenType.BYTE, fallback),
        (TokenType.NORMAL, characters + stems),
    ]
    tokens = [token for _, group in groups for token in group]
    keys: dict[str, Any] = {
        "model": kind,
        "tokens": tokens,
        "token_type": [int(token_type) for token_type, group in groups for _ in group],
        "unknown_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "add_bos_token": kind != "gpt2",
    }
    if kind == "llama":
        keys["scores"] = [-float(index) for index in range(len(tokens))]
    else:
        keys["merges"] = [f"{stem[:-1]} {stem[-1]}" for stem in stems]
    if kind == "gpt2":
        keys["pre"] = "qwen2"
    named = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    return named | {"tokenizer.chat_template": _CHAT_TEMPLATE}


def _weights(metadata: Mapping[str, Any], seed: int, tied: bool) -> dict[str, NDArray[np.float32]]:
    architecture = read_architecture(metadata)
    tokens = metadata["tokenizer.ggml.tokens"]
    wanted = {"rope_freqs.weight", "layer_output_scale.weight"}
    if architecture.name == "qwen2":
        wanted |= {"attn_q.bias", "attn_k.bias", "attn_v.bias"}
    if not tied:
        wanted.add("output.weight")
    # As in the real Gemma 4, only sliding layers have a value projection.
    wanted |= {
        f"blk.{n}.attn_v.weight" for n, layer in enumerate(architecture.layers) if layer.window
    }
    # Unlike Generator's, this stream is promised to stay the same in every numpy release.
    random = np.random.RandomState(seed)
    tensors = {}
    for name, slot in tensor_slots(architecture, len(tokens)).items():
        if not (slot.required or name in wanted or name.split(".", 2)[-1] in wanted):
            continue
        noise = random.uniform(-1, 1, slot.shape)
        if name == "output.weight":
            speaks = [token[0] in "▁Ġ" and token[1:] in _WORDS for token in tokens]
            values = noise * np.array(speaks)[:, None] * 6 / np.sqrt(slot.shape[1])
        elif len(slot.shape) == 2:
            values = noise * np.sqrt(3 / slot.shape[1])
        elif name == "rope_freqs.weight":
            values = np.linspace(1, 8, slot.shape[0])
        else:
            values = noise / 4 + (0 if name.endswith(".bias") else 1)
            if "attn_q_norm" in name and not architecture.family.scales_attention:
                values /= np.sqrt(slot.shape[0])
        tensors[name] = values.astype(np.float32)
    return tensors
