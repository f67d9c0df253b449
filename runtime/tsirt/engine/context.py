"""One sequence of tokens on one model."""

from collections.abc import Sequence
from time import perf_counter_ns
from typing import TYPE_CHECKING

import numpy as np

from tsirt.engine.architecture import MAX_CONTEXT, Architecture
from tsirt.engine.attention import QUERY_ROWS, LayerCache
from tsirt.engine.forward import Network
from tsirt.engine.kernels import Floats
from tsirt.engine.memory import Footprint, Workload
from tsirt.engine.model import Model
from tsirt.engine.scheduler import Scheduler, Tally
from tsirt.errors import TsirtError, UsageError

if TYPE_CHECKING:
    from tsirt.device import Simulator

DEFAULT_CONTEXT = 4096


class Context:
    """Holds the KV cache and the counts of what ran. Use it from one thread at a time.

    With a `device`, the last `n_gpu_layers` layers (all, if negative) run there, and the
    context takes their buffers out of the device's memory.
    """

    def __init__(
        self,
        model: Model,
        n_ctx: int | None = None,
        n_batch: int = 512,
        device: "Simulator | None" = None,
        n_gpu_layers: int = -1,
    ) -> None:
        if n_batch < 1:
            raise UsageError(f"the batch size must be 1 or more, not {n_batch}")
        self.model = model
        self.device = device
        self.n_ctx = context_size(model.architecture, n_ctx)
        self.n_batch = min(n_batch, self.n_ctx)
        self.n_past = 0
        workload = Workload(self.n_ctx, self.n_batch, "f32", query_rows=QUERY_ROWS, logit_rows=1)
        self.footprint = Footprint(model.header, model.architecture, workload)
        self.placement = self.footprint.place(n_gpu_layers if device else 0)
        if device:
            device.allocate(self.placement.device.total)
        self.ops = Scheduler()
        # Here a run is a token.
        self.prompt_time, self.generation_time = Tally(), Tally()
        # By the size of the batch that had them.
        self.graph_splits: dict[int, int] = {}
        self._network = Network(
            model,
            self.ops,
            [LayerCache(layer, self.n_ctx) for layer in model.architecture.layers],
            [device if offloaded else None for offloaded in self.placement.on_device()],
        )

    def decode(self, tokens: Sequence[int]) -> Floats:
        """Append tokens to the sequence, and give the logits of the token that would follow."""
        self._check(tokens)
        began = perf_counter_ns()
        position = self.n_past
        # Overflow is caught once, in the logits.
        with np.errstate(all="ignore"):
            for offset in range(0, len(tokens), self.n_batch):
                batch = list(tokens[offset : offset + self.n_batch])
                state = self._network.last_state(batch, position + offset)
            logits = self._network.logits(state)
        self.n_past += len(tokens)
        self.graph_splits[len(batch)] = self.ops.switches + 1
        tally = self.generation_time if position and len(tokens) == 1 else self.prompt_time
        tally.runs += len(tokens)
        tally.nanoseconds += perf_counter_ns() - began
        return logits

    def reset(self, keep: int = 0) -> None:
        """Forget all but the first `keep` tokens. The counts go on."""
        self.n_past = max(0, min(keep, self.n_past))

    def _check(self, tokens: Sequence[int]) -> None:
        if not len(tokens):
            raise TsirtError("there are no tokens to decode")
        if self.n_past + len(tokens) > self.n_ctx:
            raise TsirtError(
                f"{self.n_past + len(tokens)} tokens do not fit a context of {self.n_ctx}; raise -c"
            )
        for token in (min(tokens), max(tokens)):
            if not 0 <= token < self.model.vocabulary_size:
                raise TsirtError(
                    f"token {token} is not among the model's {self.model.vocabulary_size} tokens"
                )


def context_size(architecture: Architecture, n_ctx: int | None) -> int:
    """0 asks for the size that the model was trained on, None for at most `DEFAULT_CONTEXT`."""
    if n_ctx is None:
        return min(architecture.context_length, DEFAULT_CONTEXT)
    if not 0 <= n_ctx <= MAX_CONTEXT:
        raise UsageError(f"the context size must be from 0 to {MAX_CONTEXT}, not {n_ctx}")
    return n_ctx or architecture.context_length
