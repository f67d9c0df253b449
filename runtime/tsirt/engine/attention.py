"""Causal attention over a layer's cache of keys and values."""

import numpy as np

from tsirt.engine.architecture import Layer
from tsirt.engine.kernels import Floats
from tsirt.engine.scheduler import Scheduler

# Queries are scored this many at a time, which skips most of what the mask would throw away.
QUERY_ROWS = 64
_LATER = np.triu(np.full((QUERY_ROWS, QUERY_ROWS), -np.inf, np.float32), 1)


class LayerCache:
    """`keys[head, 1, position]` and `values` alike; the 1 spreads over the query heads of a group.

    They grow with the text, so a long context costs nothing until it is used.
    """

    def __init__(self, layer: Layer, n_ctx: int) -> None:
        self._n_ctx = n_ctx
        self.keys = np.empty((layer.kv_heads, 1, 0, layer.key_size), np.float32)
        self.values = np.empty((layer.kv_heads, 1, 0, layer.value_size), np.float32)

    def store(self, keys: Floats, values: Floats, start: int) -> Floats:
        """Put `keys[token, head]` and `values[token, head]` at the positions from `start`."""
        stop = start + len(keys)
        if stop > self.keys.shape[2]:
            cells = min(max(2 * stop, 128), self._n_ctx)
            self.keys = _grown(self.keys, start, cells)
            self.values = _grown(self.values, start, cells)
        self.keys[:, 0, start:stop] = keys.swapaxes(0, 1)
        self.values[:, 0, start:stop] = values.swapaxes(0, 1)
        return keys


def attend(ops: Scheduler, layer: Layer, cache: LayerCache, queries: Floats, start: int) -> Floats:
    """What `queries[token, head]`, at the positions from `start`, draw from the cache."""
    count = len(queries)
    if count > QUERY_ROWS:
        return np.concatenate(
            [
                attend(ops, layer, cache, queries[row : row + QUERY_ROWS], start + row)
                for row in range(0, count, QUERY_ROWS)
            ]
        )
    oldest = start + 1 - layer.window if layer.window else 0
    seen = slice(max(oldest, 0), start + count)
    grouped = queries.swapaxes(0, 1).reshape(layer.kv_heads, -1, count, layer.key_size)
    scores = ops.run("MUL_MAT", cache.keys[:, :, seen], grouped)
    if count > 1:
        ops.run_on_cpu("DIAG_MASK_INF", _mask, scores, max(-oldest, 0) if layer.window else count)
    shares = ops.run("SOFT_MAX", scores, scale=layer.attention_scale)
    mixed = ops.run("MUL_MAT", cache.values[:, :, seen].mT, shares)
    return mixed.transpose(2, 0, 1, 3).reshape(count, -1)


def _mask(scores: Floats, unfilled: int) -> Floats:
    """Hide from each query what comes after it, and what has slid out of its window.

    The first query's window has room for `unfilled` more positions.
    """
    count = scores.shape[-2]
    scores[..., -count:] += _LATER[:count, :count]
    if unfilled < count:
        scores[..., : count - unfilled] += _LATER.T[:count, unfilled:count]
    return scores


def _grown(cache: Floats, filled: int, cells: int) -> Floats:
    grown = np.empty((*cache.shape[:2], cells, cache.shape[3]), np.float32)
    grown[:, :, :filled] = cache[:, :, :filled]
    return grown
