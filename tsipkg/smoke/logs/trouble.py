"""The rules for warnings, non-finite numbers and the causes of failure."""

import re

from tsipkg.smoke.logs.draft import MAX_MESSAGE, Draft
from tsipkg.smoke.logs.rules import Match, rule, unprefixed
from tsipkg.smoke.logs.run import ALIGNMENT_WARNING

_NON_FINITE = re.compile(
    r"non-finite|\bis(?:nan|inf)\(|\b(?:found|detected|contains?|sums? to|got) (?:an? )?nans?\b"
    r"|\bnans? (?:detected|found|in (?:tensor|logits|output|result))"
    r"|=\s*[-+]?nan\b|\b(?:sum|diff|error|err|logits?|result)\s*=\s*[-+]?inf\b",
    re.IGNORECASE,
)
_OLLAMA_FIELD = re.compile(r'\b(?:msg|error|err)=(?:"((?:[^"\\]|\\.)*)"|(\S+))')


def _message(match: Match) -> str:
    """The line's own words, or nothing for the dump of a model's metadata, which may hold any."""
    line = unprefixed(match.string)
    if "- kv " in line:
        return ""
    if line.startswith("time="):
        return ": ".join(filter(None, map("".join, _OLLAMA_FIELD.findall(line))))
    return line


@rule("error loading model")
@rule("Failed to allocate ", r"\d+ in DRAM")
@rule("invalid device: ")
@rule("GGML_ASSERT")
@rule("CUDA error")
@rule("cudaMalloc failed")
@rule("ErrorOutOfDeviceMemory")
@rule("llama runner process has terminated")
@rule("tsirt: error")
@rule("Load Text Model OK: False")
@rule("error while loading shared libraries", proof=False)
@rule("Segmentation fault", proof=False)
@rule("Illegal instruction", proof=False)
@rule("SIG", r"(?:SEGV|ILL|ABRT|BUS): ", proof=False)
@rule(" what(): ", proof=False)
@rule("panic: ", proof=False)
def _cause(draft: Draft, match: Match) -> None:
    if message := _message(match):
        draft.fail(message, fatal=True)


@rule("rror: ", proof=False)
@rule("level=ERROR ", proof=False)
@rule(" E ", r"(?<=\.\d{3} E )\S", proof=False)
def _error(draft: Draft, match: Match) -> None:
    if message := _message(match):
        draft.fail(message, fatal=False)


@rule("arning: ", proof=False)
@rule("WARN", r"(?:ING: | source=)", proof=False)
@rule(" W ", r"(?<=\.\d{3} W )(?!.*(?:arning|WARNING): )\S", proof=False)
@rule("tokenizer config may be incorrect", proof=False)
@rule("unrecognized pre-tokenizer type", proof=False)
def _warning(draft: Draft, match: Match) -> None:
    if ALIGNMENT_WARNING not in match.string and (message := _message(match)):
        draft.warn(message)


@rule("nan", r"s?\b", proof=False)
@rule("NaN", proof=False)
@rule("isinf(", proof=False)
@rule("=inf", r"\b", proof=False)
@rule("= inf", r"\b", proof=False)
@rule("-inf", r"\b", proof=False)
@rule("non-finite", proof=False)
def _non_finite(draft: Draft, match: Match) -> None:
    if not draft.run.non_finite and _NON_FINITE.search(message := _message(match)):
        draft.run.non_finite = message[:MAX_MESSAGE]
