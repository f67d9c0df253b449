"""How each kind of tokenizer spells ordinary text: SentencePiece, byte-level BPE and Gemma 4."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tsirt.text.merging import Rank, merge
from tsirt.text.vocabulary import (
    Metadata,
    Vocabulary,
    damaged,
    flag,
    per_token,
    stored_bytes,
    strings,
)
from tsirt.text.words import split_words, word_rule

SPACE = "▁"

# Byte-level BPE writes each byte as a visible character: itself, or the next one from U+0100.
_HIDDEN = [*range(33), *range(127, 161), 173]
BYTE_LETTERS = [chr(256 + _HIDDEN.index(byte) if byte in _HIDDEN else byte) for byte in range(256)]
_LETTER_BYTES = {letter: bytes([byte]) for byte, letter in enumerate(BYTE_LETTERS)}


@dataclass(frozen=True)
class Scheme:
    words: Callable[[str], list[str]]
    """Cuts text where no token can span the cut."""
    tokens: Callable[[str], list[int]]
    """The tokens of one word."""
    spelling: Callable[[str], bytes]
    """The bytes that the text of an ordinary token stands for."""
    add_bos: bool


def sentencepiece(metadata: Metadata, vocabulary: Vocabulary) -> Scheme:
    ids = vocabulary.ids
    scores: list[float] = per_token(metadata, "scores", len(vocabulary.texts), 0).tolist()
    prefix = SPACE if flag(metadata, "add_space_prefix", True) else ""
    boundary = re.compile(_before_spaces("\0".join(vocabulary.texts)))

    def rank(left: str, right: str) -> float | None:
        token = ids.get(left + right)
        return None if token is None else -scores[token]

    return Scheme(
        words=lambda text: boundary.split(prefix + text.replace(" ", SPACE)),
        tokens=lambda word: _with_byte_fallback(merge(word, rank), ids),
        spelling=_unescape_spaces,
        add_bos=True,
    )


def gemma4(metadata: Metadata, vocabulary: Vocabulary) -> Scheme:
    ids = vocabulary.ids
    merges = strings(metadata, "merges")
    rank = _merge_rank(merges)
    boundary = re.compile(r"(\n+)|" + _before_spaces("\0".join(merges).replace(" ", "")))

    def tokens(word: str) -> list[int]:
        if word[0] == "\n" and word in ids:
            return [ids[word]]
        return _with_byte_fallback(merge(word, rank), ids)

    return Scheme(
        words=lambda text: [word for word in boundary.split(text.replace(" ", SPACE)) if word],
        tokens=tokens,
        spelling=_unescape_spaces,
        add_bos=True,
    )


def byte_level(metadata: Metadata, vocabulary: Vocabulary) -> Scheme:
    ids = vocabulary.ids
    rule = word_rule(str(metadata.get("tokenizer.ggml.pre", "")) or "default")
    rank = _merge_rank(strings(metadata, "merges"))

    def tokens(word: str) -> list[int]:
        letters = word.encode().decode("latin-1").translate(BYTE_LETTERS)
        if rule.whole_words and letters in ids:
            return [ids[letters]]
        # Some vocabularies lack a few bytes (SmolLM2 has no U+0004); llama.cpp drops those.
        return [
            ids[part]
            for symbol in merge(letters, rank)
            for part in ([symbol] if symbol in ids else filter(str.isascii, symbol))
            if part in ids
        ]

    return Scheme(
        words=lambda text: split_words(text, rule),
        tokens=tokens,
        spelling=lambda text: b"".join(_LETTER_BYTES.get(c) or stored_bytes(c) for c in text),
        add_bos=rule.add_bos,
    )


SCHEMES = {"llama": sentencepiece, "gpt2": byte_level, "gemma4": gemma4}


def _merge_rank(merges: list[str]) -> Rank:
    # Filled from the end, so that the first of two equal merges counts.
    ranks = dict(zip(reversed(merges), range(len(merges), 0, -1), strict=True))
    return lambda left, right: ranks.get(f"{left} {right}")


def _before_spaces(spellings: str) -> str:
    """A pattern for the places before a space that none of the NUL-separated spellings spans.

    These tokenizers define no words. Cutting here changes no token, and lets a long text be
    merged in short pieces, most of them seen before.
    """
    joining = set(re.findall(f"{SPACE}(?<=([^\\0]){SPACE})", spellings))
    return f"(?<=[^\\0{re.escape(''.join(sorted(joining)))}])(?={SPACE})"


def _with_byte_fallback(symbols: list[str], ids: dict[str, int]) -> list[int]:
    tokens = []
    for symbol in symbols:
        if symbol in ids:
            tokens.append(ids[symbol])
            continue
        for byte in symbol.encode():
            token = ids.get(f"<0x{byte:02X}>")
            if token is None:
                raise damaged("tokens", f"has no token for {symbol!r} or its byte 0x{byte:02X}")
            tokens.append(token)
    return tokens


def _unescape_spaces(text: str) -> bytes:
    return stored_bytes(text.replace(SPACE, " "))
