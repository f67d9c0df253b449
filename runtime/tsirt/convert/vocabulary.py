"""A Hugging Face tokenizer as GGUF metadata."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tsirt.convert.checkpoint import read_json
from tsirt.errors import TsirtError
from tsirt.text.schemes import SPACE
from tsirt.text.vocabulary import Kind

Json = dict[str, Any]

_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# GGUF holds only the name of a way to cut words, so the steps must be ones that have a name.
_PRE_TOKENIZERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_SPLIT.replace("DIGITS", r"\p{N}{1,3}"),): "llama-bpe",
    (_SPLIT.replace("DIGITS", r"\p{N}"),): "qwen2",
}
_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


def tokenizer_metadata(folder: Path, config: Json, size: int) -> Json:
    """The `tokenizer.*` keys for a network with `size` rows of embeddings."""
    tokenizer = read_json(folder / "tokenizer.json")
    settings = read_json(folder / "tokenizer_config.json", required=False)
    model = tokenizer["model"]
    if model.get("type", "BPE") != "BPE":
        raise TsirtError(f"cannot convert a {model['type']} tokenizer, only BPE and SentencePiece")
    texts, kinds = _tokens(tokenizer, size)
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]]
    keys: Json = {"tokens": texts, "token_type": kinds}
    if model.get("byte_fallback"):
        keys |= {
            "model": "llama",
            "scores": _scores(texts, merges),
            "add_space_prefix": _adds_space(tokenizer),
        }
    else:
        keys |= {"model": "gpt2", "pre": _pre_tokenizer(tokenizer), "merges": merges}
    ids = {text: token for token, text in enumerate(texts)}
    for role, name in _ROLES.items():
        text = settings.get(f"{role}_token") or ""
        text = text["content"] if isinstance(text, dict) else text
        token = ids.get(text, config.get(f"{role}_token_id"))
        token = token[0] if isinstance(token, list) else token
        if isinstance(token, int) and 0 <= token < size:
            keys[f"{name}_token_id"] = token
    keys["add_bos_token"] = bool(settings.get("add_bos_token")) or any(
        "SpecialToken" in step["single"][0]
        for step in _steps(tokenizer.get("post_processor"))
        if step["type"] == "TemplateProcessing"
    )
    keys["add_eos_token"] = bool(settings.get("add_eos_token"))
    metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    if template := _chat_template(folder, settings):
        metadata["tokenizer.chat_template"] = template
    return metadata


def _tokens(tokenizer: Json, size: int) -> tuple[list[str], list[int]]:
    model = tokenizer["model"]
    byte = re.compile("<0x[0-9A-F]{2}>")
    entries = {
        token: (text, Kind.BYTE if model.get("byte_fallback") and byte.match(text) else Kind.NORMAL)
        for text, token in model["vocab"].items()
    }
    for added in tokenizer.get("added_tokens", ()):
        kind = Kind.CONTROL if added.get("special") else Kind.USER_DEFINED
        unknown = added["content"] == model.get("unk_token")
        entries[added["id"]] = (added["content"], Kind.UNKNOWN if unknown else kind)
    if max(entries) >= size:
        raise TsirtError(f"tokenizer.json has the id {max(entries)}, but vocab_size is only {size}")
    # Embeddings are often padded to a round number of rows.
    rows = [entries.get(token) or (f"[PAD{token}]", Kind.UNUSED) for token in range(size)]
    return [text for text, _ in rows], [int(kind) for _, kind in rows]


def _scores(texts: list[str], merges: list[str]) -> list[float]:
    """SentencePiece's scores. Only their order counts, and the merges were sorted by them."""
    ranks: dict[str, int] = {}
    for merge in merges:
        ranks.setdefault(merge.replace(" ", ""), len(ranks))
    return [-float(ranks.get(text, len(ranks))) for text in texts]


def _adds_space(tokenizer: Json) -> bool:
    return any(
        step.get("prepend") == SPACE
        or (step["type"] == "Metaspace" and step.get("prepend_scheme") != "never")
        for part in ("normalizer", "pre_tokenizer")
        for step in _steps(tokenizer.get(part))
    )


def _pre_tokenizer(tokenizer: Json) -> str:
    steps = tuple(
        step.get("pattern", {}).get("Regex", step["type"])
        + (" with a leading space" if step.get("add_prefix_space") else "")
        + (" in runs" if step.get("individual_digits") is False else "")
        for step in _steps(tokenizer.get("pre_tokenizer"))
        if step.get("use_regex", True)
    )
    if steps not in _PRE_TOKENIZERS:
        raise TsirtError(
            f"cannot convert the pre-tokenizer {list(steps)}: it is none of "
            f"{', '.join(_PRE_TOKENIZERS.values())}; use a GGUF file of this model"
        )
    return _PRE_TOKENIZERS[steps]


def _steps(stage: Json | None) -> Iterator[Json]:
    if stage and stage["type"] == "Sequence":
        for key in ("normalizers", "pretokenizers", "processors"):
            for step in stage.get(key, ()):
                yield from _steps(step)
    elif stage:
        yield stage


def _chat_template(folder: Path, settings: Json) -> str | None:
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text("utf-8-sig")
    template: str | list[dict[str, str]] | None = settings.get("chat_template")
    if isinstance(template, list):
        return next((entry["template"] for entry in template if entry["name"] == "default"), None)
    return template
