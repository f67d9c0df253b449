"""The tokens of a GGUF file and the parts they play, read as llama.cpp reads them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tsirt.errors import TsirtError

Metadata = Mapping[str, Any]


class Kind(IntEnum):
    """GGUF's token types. The gguf package has them too, but is slow to import."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


# Many files fail to mark these, so llama.cpp knows them by their text.
_END_TEXTS = (
    *("</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "[EOS]"),
    *("<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end|>", "<EOT>", "_<EOT>", "[EOT]"),
    *("<end_of_turn>", "<turn|>", "<|tool_response>", "<end_of_utterance>"),
    *("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]", "<|file_sep|>"),
    *("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
)
_INFILL_TEXTS = (
    *("<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>"),
    *("<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>"),
    *("<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>"),
)
_END_ROLES = ("eot", "eom", "fim_pad", "fim_rep", "fim_sep")
_DEFAULT_IDS = {"llama": {"bos": 1, "eos": 2}, "gpt2": {"bos": 11, "eos": 11}}


@dataclass(frozen=True)
class Vocabulary:
    texts: list[str]
    ids: dict[str, int]
    kinds: NDArray[np.int32]
    bos: int | None
    eos: int | None
    ends: frozenset[int]


def read_vocabulary(metadata: Metadata) -> Vocabulary:
    texts = strings(metadata, "tokens")
    ids = dict(zip(texts, range(len(texts)), strict=True))
    kinds = per_token(metadata, "token_type", len(texts), Kind.NORMAL).astype(np.int32)
    ends = {ids[text] for text in _END_TEXTS if text in ids}
    if "<|tool_response>" in ids and "</s>" in ids:
        # In Gemma 4 this is the HTML tag.
        ends.remove(ids["</s>"])
        kinds[ids["</s>"]] = Kind.NORMAL
    kinds[[*ends, *(ids[text] for text in _INFILL_TEXTS if text in ids)]] = Kind.CONTROL

    def role(name: str) -> int | None:
        default = _DEFAULT_IDS.get(metadata["tokenizer.ggml.model"], {}).get(name)
        for token in (metadata.get(f"tokenizer.ggml.{name}_token_id"), default):
            if isinstance(token, int | np.integer) and 0 <= token < len(texts):
                return int(token)
        return None

    ends.update(token for token in map(role, ("eos", *_END_ROLES)) if token is not None)
    return Vocabulary(texts, ids, kinds, role("bos"), role("eos"), frozenset(ends))


def strings(metadata: Metadata, name: str) -> list[str]:
    """The list of strings under `tokenizer.ggml.NAME`."""
    value = metadata.get(f"tokenizer.ggml.{name}")
    if not isinstance(value, list) or (value and not isinstance(value[0], str)):
        raise damaged(name, "is missing or is not a list of strings")
    return value


def per_token(metadata: Metadata, name: str, count: int, default: int) -> NDArray[Any]:
    """The array under `tokenizer.ggml.NAME`, which holds one number for each token."""
    values = np.asarray(metadata.get(f"tokenizer.ggml.{name}", np.full(count, default)))
    if values.shape != (count,) or values.dtype.kind not in "iuf":
        raise damaged(name, f"does not hold one number for each of the {count} tokens")
    return values


def flag(metadata: Metadata, name: str, default: bool) -> bool:
    value = metadata.get(f"tokenizer.ggml.{name}", default)
    if not isinstance(value, int):
        raise damaged(name, "is neither true nor false")
    return bool(value)


def stored_bytes(text: str) -> bytes:
    """A token's text as the file holds it, which need not be UTF-8."""
    return text.encode(errors="surrogateescape")


def damaged(name: str, fault: str) -> TsirtError:
    return TsirtError(f"the model's tokenizer.ggml.{name} {fault}; convert or download it again")
