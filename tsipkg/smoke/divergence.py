"""Whether two generations that differ parted at a near tie, or one of them is corrupt."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from tsipkg.smoke.generation import SAMPLING, Generation, Steps
from tsirt.device.tolerance import deviation
from tsirt.header import Header, read_header
from tsirt.text import Tokenizer, load_tokenizer
from tsirt.text.sampling import Logits, Sampling, penalise

# All are relative to the largest logit. llama.cpp keeps its cache in F16, and with quantised
# weights it quantises the activations as well, so it strays further than tsirt does from itself.
LOGIT_TOLERANCE = 1e-3
NEAR_TIE = 0.005
NEAR_TIE_QUANTISED = 0.03


@dataclass(frozen=True)
class Divergence:
    index: int
    """Of the first token that differs, from 0."""
    expected: str
    actual: str
    margin: float
    """By how much the reference preferred its token, relative to its largest logit."""
    near_tie: bool

    def __str__(self) -> str:
        parted = f"token {self.index + 1} is {self.actual!r}, not {self.expected!r}"
        if math.isinf(self.margin):
            return f"{parted}, which no token of the model explains"
        verdict = "a near tie" if self.near_tie else "too wide for rounding"
        return f"{parted}, at a margin of {self.margin:.2%}: {verdict}"


def judge(reference: Generation, other: Generation | str) -> Divergence | None:
    """None if `other`, or a text, says what `reference` says. That must be a run of tsirt."""
    steps = reference.steps
    assert steps, "only tsirt gives logits"
    text, theirs = (other, None) if isinstance(other, str) else (other.text, other.steps)
    text = text.rstrip("\n")
    if steps.tokens == theirs.tokens if theirs else text == reference.text:
        return None
    header = read_header(reference.request.model)
    tokenizer = load_tokenizer(header.metadata)
    limit = NEAR_TIE_QUANTISED if _is_quantised(header) and not theirs else NEAR_TIE

    def weigh(index: int, rivals: list[int], actual: bytes) -> Divergence:
        expected, margin = b"", math.inf
        if index < len(steps.tokens):
            scores, chosen = _scores(steps, index), steps.tokens[index]
            expected = tokenizer.piece(chosen, special=True)
            if rivals := [token for token in rivals if token != chosen]:
                rival = max(rivals, key=lambda token: float(scores[token]))
                actual = tokenizer.piece(rival, special=True)
                margin = float((scores[chosen] - scores[rival]) / np.abs(steps.logits[index]).max())
        words = [piece.decode(errors="replace") for piece in (expected, actual)]
        return Divergence(index, words[0], words[1], margin, margin <= limit)

    if theirs:
        index = _shared(steps.tokens, theirs.tokens)
        rivals = theirs.tokens[index : index + 1]
        return weigh(index, rivals, b"".join(map(tokenizer.piece, rivals)))
    partings = _partings(steps, text.encode(), tokenizer)
    return min((weigh(*parting) for parting in partings), key=lambda found: found.margin)


def logit_deviation(reference: Steps, other: Steps) -> float:
    """The largest relative difference, up to and with the first token on which they differ."""
    if reference.prompt_tokens != other.prompt_tokens:
        return math.inf
    rows = _shared(reference.tokens, other.tokens) + 1
    return deviation(other.logits[:rows], reference.logits[:rows])


def _shared(first: list[int], second: list[int]) -> int:
    pairs = zip(first, second, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _partings(
    steps: Steps, text: bytes, tokenizer: Tokenizer
) -> list[tuple[int, list[int], bytes]]:
    """Where a bare text may have left the reference: the step, its tokens there, and the rest.

    That is the first token which it does not spell, or an earlier one that only begins the token
    it chose, as ` the` begins ` there`.
    """
    pieces = [tokenizer.piece(token) for token in range(steps.logits.shape[1])]
    starts = [0]
    for token in steps.tokens[:-1]:
        if not text.startswith(pieces[token], starts[-1]):
            break
        starts.append(starts[-1] + len(pieces[token]))
    found = []
    for index, start in list(enumerate(starts))[:-4:-1]:
        rest, least = text[start:], starts[-1] - start
        rivals = [
            token
            for token, piece in enumerate(pieces)
            if (len(piece) > least and rest.startswith(piece))
            # A text has lost the newlines at its end.
            or (not rest and (tokenizer.is_end(token) or set(piece) == {ord("\n")}))
        ]
        found.append((index, rivals, rest))
    return found


def _scores(steps: Steps, index: int) -> Logits:
    sampling = Sampling(**SAMPLING)  # type: ignore[arg-type]
    return penalise(steps.logits[index], steps.prompt_tokens + steps.tokens[:index], sampling)


def _is_quantised(header: Header) -> bool:
    return any(tensor.type.name not in ("F32", "F16") for tensor in header.tensors.values())
