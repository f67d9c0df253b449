"""The CPU backend: ggml's ops on F32 arrays, whose last axis is ggml's first.

A generated token makes some hundreds of calls here on short rows, so each numpy call counts;
a prompt makes them on large arrays, so each temporary does.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# Up to this many tokens, BLAS is faster with the weight as its left operand.
_FEW_ROWS = 16


def mul_mat(weight: Floats, x: Floats) -> Floats:
    """`weight[..., n, k]` and `x[..., m, k]` give `[..., m, n]`."""
    if x.ndim == 2 and 1 < len(x) <= _FEW_ROWS:
        return np.ascontiguousarray((weight @ x.T).T)
    return x @ weight.mT


def rms_norm(x: Floats, eps: float) -> Floats:
    width = x.shape[-1]
    if x.size == width:
        mean = float(np.vdot(x, x)) / width + eps
        return x * (mean**-0.5 if mean else math.nan)
    means = np.vecdot(x, x)[..., None] / width + eps
    scaled: Floats = x * (1 / np.sqrt(means))
    return scaled


def soft_max(x: Floats, scale: float) -> Floats:
    odds: Floats = x - np.maximum.reduce(x, axis=-1, keepdims=True)
    odds *= scale
    np.exp(odds, out=odds)
    odds /= np.add.reduce(odds, axis=-1, keepdims=True)
    return odds


def swiglu(gate: Floats, up: Floats) -> Floats:
    return _gated(np.negative(gate), gate, up)


def geglu(gate: Floats, up: Floats) -> Floats:
    """GELU's tanh form, through (1 + tanh(z)) / 2 = sigmoid(2z)."""
    slope = -2 * math.sqrt(2 / math.pi)
    exponent = gate * gate
    exponent *= slope * 0.044715
    exponent += slope
    exponent *= gate
    return _gated(exponent, gate, up)


def _gated(exponent: Floats, gate: Floats, up: Floats) -> Floats:
    """`gate * up / (1 + exp(exponent))`, written over `exponent`."""
    np.exp(exponent, out=exponent)
    exponent += 1
    np.divide(gate, exponent, out=exponent)
    exponent *= up
    return exponent


def rope(x: Floats, turns: NDArray[np.complex64], halves: bool) -> Floats:
    """Rotate pairs of elements of `x[token, head]` by `turns[token, 1, pair]`.

    The pairs come out as neighbours even where they went in as `halves`. Queries and keys only
    meet in a dot product, to which an order that they share makes no difference.
    """
    size = 2 * turns.shape[-1]
    if size < x.shape[-1]:
        return np.concatenate([rope(x[..., :size], turns, halves), x[..., size:]], axis=-1)
    if halves:
        pairs = np.empty((*x.shape[:-1], size // 2), np.complex64)
        pairs.real, pairs.imag = x[..., : size // 2], x[..., size // 2 :]
    else:
        pairs = x.view(np.complex64)
    return (pairs * turns).view(np.float32)


def scale(x: Floats, factor: float) -> Floats:
    return x * factor


KERNELS: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "MUL": np.multiply,
    "TANH": np.tanh,
    "SCALE": scale,
    "MUL_MAT": mul_mat,
    "RMS_NORM": rms_norm,
    "SOFT_MAX": soft_max,
    "SWIGLU": swiglu,
    "GEGLU": geglu,
}
