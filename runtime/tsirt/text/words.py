"""Where byte-level BPE cuts text into words, by the name in `tokenizer.ggml.pre`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from tsirt.errors import TsirtError


@dataclass(frozen=True)
class WordRule:
    """Each pattern cuts the pieces that the one before left; text between matches is kept."""

    patterns: tuple[str, ...]
    whole_words: bool = False
    """A word that is itself a token is not merged."""
    add_bos: bool = False


# Every \p stands inside brackets, so that `_ASCII_CLASSES` can take its place.
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?[\p{L}]+| ?[\p{N}]+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

_SUFFIX = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_REST = rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
_LLAMA3 = rf"{_SUFFIX}|{_LEAD}[\p{{L}}]+|[\p{{N}}]{{1,3}}|{_REST}"
_QWEN2 = rf"{_SUFFIX}|{_LEAD}[\p{{L}}]+|[\p{{N}}]|{_REST}"
# llama.cpp tells the cases apart in ASCII only.
_UPPER, _LOWER = r"[^\P{L}a-z]", r"[^\P{L}A-Z]"
_TEKKEN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|[\p{{N}}]"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
_ASCII_CLASSES = {
    r"\p{L}": "A-Za-z",
    r"\P{L}": r"\0-@\[-`{-\x7f",
    r"\p{N}": "0-9",
    r"\p{P}": r"!-#%-*,-/:;?@\[-\]_{}",
}

RULES = {
    name: rule
    for names, rule in {
        "default": WordRule((r"[\p{P}$+<=>^~|]+", _GPT2, r"[\p{N}]+", "[0-9]{3}")),
        "gpt-2 phi-2 mpt olmo": WordRule((_GPT2,)),
        "smollm starcoder refact command-r minerva-7b": WordRule((r"[\p{N}]", _GPT2)),
        "falcon": WordRule((r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}")),
        "llama-bpe llama3 llama-v3 falcon3": WordRule((_LLAMA3,), whole_words=True, add_bos=True),
        "smaug-bpe dbrx": WordRule((_LLAMA3,)),
        "qwen2 deepseek-r1-qwen stablelm2": WordRule((_QWEN2,)),
        "tekken": WordRule((_TEKKEN,), whole_words=True, add_bos=True),
    }.items()
    for name in names.split()
}


def word_rule(name: str) -> WordRule:
    if name not in RULES:
        raise TsirtError(
            f"the model's pre-tokenizer {name!r} is not supported; "
            f"tsirt has {', '.join(sorted(RULES))}"
        )
    return RULES[name]


def split_words(text: str, rule: WordRule) -> list[str]:
    words = [text]
    for pattern in rule.patterns:
        split = _splitter(pattern, text.isascii())
        words = [piece for word in words for piece in split(word) if piece]
    return words


@cache
def _splitter(pattern: str, ascii_only: bool) -> Callable[[str], list[str]]:
    """Importing `regex` takes as long as generating a token or two, and ASCII has no need of it."""
    if ascii_only:
        for name, members in _ASCII_CLASSES.items():
            pattern = pattern.replace(name, members)
        return re.compile(f"({pattern})", re.ASCII).split
    import regex

    return regex.compile(f"({pattern})").split
