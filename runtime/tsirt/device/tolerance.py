"""The one comparison of computed numbers with expected ones."""

import math

import numpy as np
from numpy.typing import ArrayLike


def deviation(actual: ArrayLike, expected: ArrayLike) -> float:
    """The largest difference, relative to the largest expected magnitude.

    Infinite, never NaN, where the two cannot be compared: different shapes, no values, or a
    value on either side that is not finite. So `deviation(...) > limit` is safe to test too.
    """
    got, want = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    comparable = got.shape == want.shape and want.size > 0
    if not (comparable and np.isfinite(got).all() and np.isfinite(want).all()):
        return math.inf
    difference, scale = float(np.abs(got - want).max()), float(np.abs(want).max())
    if scale == 0:
        return math.inf if difference else 0.0
    return difference / scale


def within_tolerance(actual: ArrayLike, expected: ArrayLike, tolerance: float) -> bool:
    """NaN and infinity are within no tolerance, even of themselves."""
    distance = deviation(actual, expected)
    return math.isfinite(distance) and distance <= tolerance
