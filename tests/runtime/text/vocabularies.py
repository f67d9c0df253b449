"""Small vocabularies of each kind, learnt from a text in many scripts."""

import random
from collections import Counter
from functools import cache
from itertools import pairwise

import gguf
import numpy as np

from tsirt.text.schemes import BYTE_LETTERS
from tsirt.text.vocabulary import Kind

CORPUS = (
    "My cat's name is Luna. She'll be 12 on 2031-04-05; THEY'RE sure it's $1234567.89!\n"
    "Привет, мир! Γειά σου κόσμε. مرحبا بالعالم ١٢٣٤ שלום नमस्ते दुनिया ४५६ வணக்கம்\r\n"
    "你好，世界。こんにちは、カタカナ 안녕하세요 สวัสดีครับ ½ ⅷ x²\n\n\n"
    "\tdef camelCase(HTTPServer):  return a<=b|c^~d  # `naïve` café e\u0301 ÉCOLE\n"
    "    <b> </b> 🦙 👩‍👩‍👧 🇮🇳 a\u00a0b\u3000c \u2003\u2028 \x1c\x85 «ok» a/b//\n   \n "
)
SPECIALS = {
    "<unk>": Kind.UNKNOWN,
    "<s>": Kind.CONTROL,
    "</s>": Kind.CONTROL,
    "<|im_start|>": Kind.CONTROL,
    "<|im_end|>": Kind.CONTROL,
    "<note>": Kind.USER_DEFINED,
    "te><long>": Kind.USER_DEFINED,
}


def mixed_text(seed, pieces=1500):
    """Scraps of the corpus, special tokens and unseen characters, in no order."""
    rng = random.Random(seed)
    extras = [*SPECIALS, "<note><long>", "<|im_", "▁", "𐌰ሀ", " ", "  ", "\n", "\n\n\n\n\n", "'S"]
    starts = (rng.randrange(len(CORPUS)) for _ in range(pieces))
    return CORPUS + "".join(
        rng.choice(extras) if rng.random() < 0.2 else CORPUS[start : start + rng.randint(1, 12)]
        for start in starts
    )


@cache
def learn_merges(text, count=330):
    """Merges that ignore words, so that a cut in the wrong place changes the tokens."""
    symbols, merges = list(text), []
    for _ in range(count):
        pairs = Counter(pairwise(symbols))
        left, right = max(pairs, key=lambda pair: (pairs[pair], -len(pair[0] + pair[1])))
        merges.append((left, right))
        merged = []
        for symbol in symbols:
            if merged and (merged[-1], symbol) == (left, right):
                merged[-1] += symbol
            else:
                merged.append(symbol)
        symbols = merged
    return merges


def vocabulary(model, **keys):
    """GGUF metadata for the tokenizer `model`; `keys` adds to `tokenizer.ggml.*`."""
    kinds = dict(SPECIALS)
    if model == "gpt2":
        text = "".join(BYTE_LETTERS[byte] for byte in CORPUS.encode())
        alphabet, merges = BYTE_LETTERS, learn_merges(text)
    else:
        text = CORPUS.replace(" ", "▁")
        kinds |= {f"<0x{byte:02X}>": Kind.BYTE for byte in range(256)}
        alphabet, merges = [*sorted(set(text)), "\n" * 5], learn_merges(text, 200)
    # No merge leads to the last, so only a rule that looks words up whole finds it.
    for token in (*alphabet, *map("".join, merges), "ĠLuna"):
        kinds.setdefault(token, Kind.NORMAL)
    base = {
        "model": model,
        "tokens": list(kinds),
        "token_type": np.array(list(kinds.values()), np.int32),
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    if model == "llama":
        # Equal scores in threes, to see which of two equal pairs is taken.
        base["scores"] = -(np.arange(len(kinds)) // 3).astype(np.float32)
    else:
        base["merges"] = list(map(" ".join, merges))
    return {f"tokenizer.ggml.{key}": value for key, value in (base | keys).items()}


def write_vocabulary(path, metadata):
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in metadata.items():
        value = value.tolist() if isinstance(value, np.ndarray) else value
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else None
        writer.add_key_value(key, value, kind or gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def shared_cases(shared, name):
    """(text, ids) for each case that comes with one of llama.cpp's test vocabularies."""
    stem = shared / "tokenizers" / f"ggml-vocab-{name}.gguf"
    texts = stem.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = stem.with_suffix(".gguf.out").read_text().splitlines()
    ids = [[int(word) for word in line.split()] for line in lines]
    return list(zip(texts[:-1], ids, strict=True))
