"""The forward pass of every architecture. Their differences are data in `Model`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tsirt.engine.architecture import Rope
from tsirt.engine.attention import LayerCache, attend
from tsirt.engine.kernels import Floats, rope
from tsirt.engine.model import Block, Model
from tsirt.engine.scheduler import Scheduler
from tsirt.engine.weights import Matrix
from tsirt.errors import TsirtError

if TYPE_CHECKING:
    from tsirt.device import Simulator

Turns = NDArray[np.complex64]


@dataclass(frozen=True)
class Network:
    """A model with one sequence's caches. `places` has each layer's device, then the output's."""

    model: Model
    ops: Scheduler
    caches: Sequence[LayerCache]
    places: Sequence["Simulator | None"]

    def last_state(self, tokens: Sequence[int], start: int) -> Floats:
        """Run tokens at the positions from `start`; give the last one's final hidden state."""
        model, ops = self.model, self.ops
        family = model.architecture.family
        ops.begin_graph()
        x = ops.run_on_cpu("GET_ROWS", lambda: model.embeddings.select(tokens).floats())
        if family.scales_embeddings:
            x = ops.run("SCALE", x, factor=math.sqrt(model.architecture.embedding))
        positions = np.arange(start, start + len(tokens))
        turns = {
            window: _turns(encoding, model.rope_factors, positions)
            for window, encoding in {b.layer.window: b.layer.rope for b in model.blocks}.items()
        }
        for block, cache, ops.device in zip(model.blocks, self.caches, self.places, strict=False):
            layer = block.layer
            queries, keys, values = self._heads(block, x, turns[layer.window])
            ops.run_on_cpu("SET_ROWS", cache.store, keys, values, start)
            if block is model.blocks[-1]:
                # The earlier tokens have left all that is needed of them in the caches.
                x, queries, start = x[-1:], queries[-1:], start + len(tokens) - 1
            update = self._project(
                block.attention_output, attend(ops, layer, cache, queries, start)
            )
            if family.extra_norms:
                update = self._norm(update, block.post_attention_norm)
            x = ops.run("ADD", x, update)

            both = self._project(block.gate_up, self._norm(x, block.feed_forward_norm))
            gate, up = both[:, : layer.feed_forward], both[:, layer.feed_forward :]
            update = self._project(block.down, ops.run(family.gate, gate, up))
            if family.extra_norms:
                update = self._norm(update, block.post_feed_forward_norm)
            x = ops.run("ADD", x, update)
            if block.output_scale is not None:
                x = ops.run("MUL", x, block.output_scale)
        return x

    def logits(self, state: Floats) -> Floats:
        model, ops = self.model, self.ops
        ops.device = self.places[-1]
        logits = self._project(model.output, self._norm(state, model.output_norm))
        # Checked before the cap, which would make a number of infinity.
        if not np.isfinite(logits).all():
            suspects = "weights or a device kernel" if any(self.places) else "weights"
            raise TsirtError(f"non-finite logits (NaN or infinity); suspect the model's {suspects}")
        if cap := model.architecture.softcap:
            logits = ops.run("TANH", ops.run("SCALE", logits, factor=1 / cap))
            logits = ops.run("SCALE", logits, factor=cap)
        return logits.reshape(-1)

    def _heads(self, block: Block, x: Floats, turns: Turns) -> tuple[Floats, Floats, Floats]:
        """Queries, keys and values, each as `[token, head, element]`."""
        layer, family = block.layer, self.model.architecture.family
        projected = self._project(block.qkv, self._norm(x, block.attention_norm))
        split = (layer.heads + layer.kv_heads) * layer.key_size
        heads = projected[:, :split].reshape(len(x), -1, layer.key_size)
        if projected.shape[1] > split:
            values = projected[:, split:].reshape(len(x), -1, layer.value_size)
        else:
            values = heads[:, layer.heads :]
        if family.value_norm:
            values = self._norm(values, None)
        if family.extra_norms:
            queries = self._norm(heads[:, : layer.heads], block.query_norm)
            keys = self._norm(heads[:, layer.heads :], block.key_norm)
            heads = np.concatenate([queries, keys], axis=1)
        heads = self.ops.run_on_cpu("ROPE", rope, heads, turns, family.rope_halves)
        return heads[:, : layer.heads], heads[:, layer.heads :], values

    def _norm(self, x: Floats, weight: Floats | None) -> Floats:
        x = self.ops.run("RMS_NORM", x, eps=self.model.architecture.epsilon)
        return x if weight is None else self.ops.run("MUL", x, weight)

    def _project(self, matrix: Matrix, x: Floats) -> Floats:
        if len(matrix.resident) == 1:
            x = self.ops.run("MUL_MAT", matrix.resident[0], x)
        else:
            x = np.concatenate([self.ops.run("MUL_MAT", panel, x) for panel in matrix.panels()], 1)
        return x if matrix.bias is None else self.ops.run("ADD", x, matrix.bias)


def _turns(encoding: Rope, factors: Floats | None, positions: NDArray[np.int_]) -> Turns:
    """The rotation of each pair of elements at each position, as `[position, 1, pair]`."""
    speeds = encoding.base ** (np.arange(0, encoding.size, 2) / -encoding.size) / encoding.stretch
    if encoding.factors and factors is not None:
        speeds /= factors
    turns: Turns = np.exp(1j * positions[:, None, None] * speeds).astype(np.complex64)
    return turns
