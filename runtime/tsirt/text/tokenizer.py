"""Text to tokens and back, with the ids that llama.cpp gives."""

import re
from collections.abc import Iterator
from functools import cache

import numpy as np

from tsirt.errors import TsirtError
from tsirt.text.schemes import SCHEMES, Scheme
from tsirt.text.vocabulary import (
    Kind,
    Metadata,
    Vocabulary,
    damaged,
    flag,
    read_vocabulary,
    stored_bytes,
)

_SPECIAL = (Kind.CONTROL, Kind.UNKNOWN, Kind.USER_DEFINED)


class Tokenizer:
    def __init__(
        self, vocabulary: Vocabulary, scheme: Scheme, add_bos: bool, add_eos: bool
    ) -> None:
        self.vocabulary = vocabulary
        self.add_bos = add_bos and vocabulary.bos is not None
        self._add_eos = add_eos
        self._scheme = scheme
        self._special = _SpecialTokens(vocabulary, _SPECIAL)
        self._user_defined = _SpecialTokens(vocabulary, (Kind.USER_DEFINED,))

    def encode(
        self, text: str, add_bos: bool | None = None, parse_special: bool = True
    ) -> list[int]:
        """The tokens of `text`.

        With `add_bos=None` the model says whether BOS (and, rarely, EOS) is added. Without
        `parse_special`, the text of a control token is spelt out like any other.
        """
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise TsirtError(f"the text is not valid UTF-8 at character {error.start}") from None
        bos, eos = self.vocabulary.bos, self.vocabulary.eos
        wants_bos = self.add_bos if add_bos is None else add_bos
        tokens = [bos] if wants_bos and bos is not None else []
        word_tokens = cache(self._scheme.tokens)
        for part in (self._special if parse_special else self._user_defined).partition(text):
            if isinstance(part, int):
                tokens.append(part)
            else:
                for word in self._scheme.words(part):
                    tokens += word_tokens(word)
        if self._add_eos and add_bos is not False and eos is not None:
            tokens.append(eos)
        return tokens

    def piece(self, token: int, special: bool = False) -> bytes:
        """The bytes of a token, maybe part of a character; none for a control token by default."""
        if not 0 <= token < len(self.vocabulary.texts):
            raise TsirtError(f"the model's {len(self.vocabulary.texts)} tokens lack id {token}")
        text, kind = self.vocabulary.texts[token], self.vocabulary.kinds[token]
        if kind == Kind.NORMAL:
            return self._scheme.spelling(text)
        if kind == Kind.BYTE:
            if not re.fullmatch("<0x[0-9A-Fa-f]{2}>", text):
                raise damaged("tokens", f"has the byte token {text!r}, which names no byte")
            return bytes.fromhex(text[3:5])
        shown = kind == Kind.USER_DEFINED or (special and kind in _SPECIAL)
        return stored_bytes(text) if shown else b""

    def is_end(self, token: int) -> bool:
        """Whether the model ends its answer with this token."""
        return token in self.vocabulary.ends


def load_tokenizer(metadata: Metadata) -> Tokenizer:
    """The tokenizer that a GGUF file's metadata describes."""
    name = metadata.get("tokenizer.ggml.model")
    if not isinstance(name, str) or name not in SCHEMES:
        found = "no tokenizer" if name is None else f"the unsupported tokenizer {name!r}"
        raise TsirtError(f"the model has {found}; tsirt reads {', '.join(SCHEMES)}")
    vocabulary = read_vocabulary(metadata)
    scheme = SCHEMES[name](metadata, vocabulary)
    # Early Gemma 4 files wrongly say false, and llama.cpp overrules them.
    add_bos = name == "gemma4" or flag(metadata, "add_bos_token", scheme.add_bos)
    return Tokenizer(vocabulary, scheme, add_bos, flag(metadata, "add_eos_token", False))


class _SpecialTokens:
    """Finds whole tokens in text. Of two that overlap, the longer wins wherever it starts.

    Gemma has thousands of them but few lengths, so the text is searched once per length.
    """

    def __init__(self, vocabulary: Vocabulary, kinds: tuple[Kind, ...]) -> None:
        groups: dict[tuple[int, int], dict[str, int]] = {}
        for token in np.flatnonzero(np.isin(vocabulary.kinds, kinds)).tolist():
            if text := vocabulary.texts[token]:
                groups.setdefault((len(stored_bytes(text)), len(text)), {})[text] = token
        self._groups = [(size[1], groups[size]) for size in sorted(groups, reverse=True)]
        self._initials = "".join({text[0] for group in groups.values() for text in group})

    def partition(self, text: str) -> Iterator[str | int]:
        """The tokens found, and the non-empty runs of text between them."""
        initials = re.finditer(f"[{re.escape(self._initials)}]", text) if self._initials else ()
        starts = [match.start() for match in initials]
        taken = bytearray(len(text))
        found = []
        for width, tokens in self._groups:
            for start in starts:
                token = tokens.get(text[start : start + width])
                if token is not None and 1 not in taken[start : start + width]:
                    taken[start : start + width] = b"\1" * width
                    found.append((start, start + width, token))
        position = 0
        for start, stop, token in sorted(found):
            if position < start:
                yield text[position:start]
            yield token
            position = stop
        if position < len(text):
            yield text[position:]
