"""Choosing the next token, with llama.cpp's options, order and random numbers."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tsirt.errors import TsirtError, UsageError

Logits = NDArray[np.float32]

_SEEDS = 2**32
_LARGEST = 1e38


@dataclass(frozen=True)
class Sampling:
    """The fields are named after llama.cpp's flags, and stand in the order they are applied."""

    repeat_last_n: int = 64
    """How many tokens the penalties look back over, the prompt's too; -1 for all."""
    repeat_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    temp: float = 0.8
    """0 or less takes the likeliest token."""
    seed: int = -1
    """-1 for a random one."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, float) and not math.isfinite(value):
                raise UsageError(f"{name} must be a finite number, not {value}")
        if self.repeat_penalty <= 0:
            raise UsageError(
                f"repeat_penalty must be above 0 (1 is off), not {self.repeat_penalty}"
            )
        if self.repeat_last_n < -1:
            raise UsageError(f"repeat_last_n must be -1 or more, not {self.repeat_last_n}")


class Sampler:
    """One answer's stream of choices."""

    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        seed = sampling.seed % _SEEDS
        # RandomState seeds its Mersenne Twister as C++ does. Greedy runs skip the import.
        self._random = (
            np.random.RandomState(None if seed == _SEEDS - 1 else seed)
            if sampling.temp > 0
            else None
        )

    def choose(self, logits: Logits, history: Sequence[int]) -> int:
        """The token that follows `history`. `logits` is left as it is."""
        if not np.isfinite(logits).all():
            raise TsirtError(
                "the model gave non-finite logits (NaN or infinity); "
                "its weights or the device's kernels are faulty"
            )
        # An extreme penalty or temperature overflows, and means all or nothing.
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            logits = penalise(logits, history, self._sampling)
            if self._random is None:
                return int(logits.argmax())
            tokens, weights = candidates(logits, self._sampling)
        if len(tokens) == 1:
            return int(tokens[0])
        # The way libstdc++ makes a double of two 32-bit draws.
        low, high = self._random.randint(_SEEDS, size=2, dtype=np.uint32).tolist()
        totals = np.cumsum(weights)
        return int(tokens[np.searchsorted(totals, totals[-1] * ((low + high * _SEEDS) / 2**64))])


def penalise(logits: Logits, history: Sequence[int], sampling: Sampling) -> Logits:
    neutral = (sampling.repeat_penalty, sampling.frequency_penalty, sampling.presence_penalty)
    if sampling.repeat_last_n == 0 or neutral == (1, 0, 0) or not history:
        return logits
    counts = Counter(history[-sampling.repeat_last_n :] if sampling.repeat_last_n > 0 else history)
    seen = list(counts)
    scores = logits[seen]
    penalised = logits.copy()
    penalised[seen] = np.nan_to_num(
        np.where(scores > 0, scores / sampling.repeat_penalty, scores * sampling.repeat_penalty)
        - np.array(list(counts.values())) * sampling.frequency_penalty
        - sampling.presence_penalty
    ).clip(-_LARGEST, _LARGEST)
    return penalised


def candidates(logits: Logits, sampling: Sampling) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The tokens that top-k, top-p and min-p leave, best first, and their relative weights."""
    top_k = sampling.top_k if 0 < sampling.top_k < len(logits) else len(logits)
    tokens = np.argpartition(logits, -top_k)[-top_k:]
    tokens = tokens[np.argsort(-logits[tokens], kind="stable")]
    scores = logits[tokens].astype(np.float64) - logits[tokens[0]]
    odds = np.exp(scores)
    keep = int(np.count_nonzero(odds >= min(sampling.min_p, 1)))
    if sampling.top_p < 1:
        totals = np.cumsum(odds)
        keep = min(keep, int(np.searchsorted(totals, sampling.top_p * totals[-1])) + 1)
    return tokens[:keep], np.exp(scores[:keep] / sampling.temp)
