"""Takes turns between the answers in progress, a token each, on a single thread.

numpy already spreads one product over every core, so more threads would gain nothing.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter_ns

from tsirt.device import Simulator
from tsirt.engine import Context, Model, load_model
from tsirt.engine.log import load_lines, performance_lines
from tsirt.generate import generate
from tsirt.serve.catalog import Entry
from tsirt.serve.prompts import prompt_tokens
from tsirt.serve.requests import Job, Json, Options, RequestError
from tsirt.serve.stops import StopFilter
from tsirt.text import Tokenizer, load_tokenizer

log = logging.getLogger(__name__)

MAX_ACTIVE = 4


@dataclass(frozen=True)
class Backend:
    """Where and how answers are computed, unless a request's options say otherwise."""

    open_device: Callable[[], Simulator | None]
    n_ctx: int | None
    n_batch: int
    n_gpu_layers: int
    cache_bytes: int | None


@dataclass(frozen=True)
class Piece:
    text: str
    ending: Json | None = None
    """On the last piece: `done_reason` and the counts, under Ollama's names."""


class Runner:
    """Keeps the model last asked for. Each answer has a context and a device of its own."""

    def __init__(self, backend: Backend, stopping: Callable[[], bool]) -> None:
        self._backend = backend
        self._stopping = stopping
        self._worker = ThreadPoolExecutor(1)
        self._places = asyncio.Semaphore(MAX_ACTIVE)
        self._loaded: dict[Entry, tuple[Model, Tokenizer]] = {}
        # The loaded model, and the memory that its latest context took.
        self.resident: tuple[Entry, Json] | None = None

    async def answer(
        self, entry: Entry, job: Job, hung_up: Callable[[], Awaitable[bool]]
    ) -> AsyncGenerator[Piece]:
        """The pieces of the answer. Only the last may be empty, and it always comes."""
        turns = self._turns(entry, job, perf_counter_ns())
        async with self._places:
            while True:
                if self._stopping():
                    raise RequestError("the server is shutting down", 503)
                if await hung_up():
                    log.info("%s: the client hung up", entry.name)
                    raise RequestError("the client hung up", 499)
                piece = await asyncio.wrap_future(self._worker.submit(next, turns))
                if piece.text or piece.ending:
                    yield piece
                if piece.ending:
                    return

    def _turns(self, entry: Entry, job: Job, began: int) -> Iterator[Piece]:
        """All the work of one answer, cut into turns by its pieces."""
        if job.unload and not job.messages:
            self._unload(entry)
            yield Piece("", {"done_reason": "unload"})
            return
        options = job.options
        model, tokenizer = self._load(entry)
        context = self._context(model, options)
        self.resident = entry, _occupancy(context)
        if job.unload:
            self._unload(entry)
        if not job.messages:
            yield Piece("", {"done_reason": "load"})
            return
        load_ns = perf_counter_ns() - began
        prompt = prompt_tokens(job, model.header.metadata, tokenizer, context.n_ctx)
        while len(prompt) - context.n_past > context.n_batch:
            context.decode(prompt[context.n_past : context.n_past + context.n_batch])
            yield Piece("")

        stops, tokens, reason = StopFilter(options.stop), [], "length"
        for step in generate(
            context,
            tokenizer,
            prompt,
            options.sampling,
            options.num_predict,
            decoded=context.n_past,
        ):
            tokens.append(step.token)
            yield Piece(stops.feed(step.text))
            if stops.stopped or tokenizer.is_end(step.token):
                reason = "stop"
                break
        yield Piece(stops.held)

        total_ns = perf_counter_ns() - began
        _log_answer(entry, context, len(prompt), len(tokens), load_ns, total_ns)
        ending = {
            "done_reason": reason,
            **({} if job.chat or job.raw else {"context": prompt + tokens}),
            "total_duration": total_ns,
            "load_duration": load_ns,
            "prompt_eval_count": len(prompt),
            "prompt_eval_duration": context.prompt_time.nanoseconds,
            "eval_count": len(tokens),
            "eval_duration": context.generation_time.nanoseconds,
        }
        yield Piece("", ending)

    def _load(self, entry: Entry) -> tuple[Model, Tokenizer]:
        if entry not in self._loaded:
            # The old model goes first: there may not be room for both.
            for old in list(self._loaded):
                self._unload(old)
            model = load_model(entry.path, self._backend.cache_bytes)
            self._loaded[entry] = model, load_tokenizer(model.header.metadata)
            log.info("%s: loaded %s", entry.name, entry.path)
        return self._loaded[entry]

    def _unload(self, entry: Entry) -> None:
        """Answers in progress keep the model until they end."""
        if self._loaded.pop(entry, None):
            self.resident = None

    def _context(self, model: Model, options: Options) -> Context:
        backend = self._backend
        n_ctx = min(options.num_ctx, model.architecture.context_length) or backend.n_ctx
        layers = backend.n_gpu_layers if options.num_gpu < 0 else options.num_gpu
        device = backend.open_device() if layers else None
        return Context(model, n_ctx, backend.n_batch, device, layers)


def _occupancy(context: Context) -> Json:
    on_cpu, on_device = context.placement.cpu.total, context.placement.device.total
    return {"size": on_cpu + on_device, "size_vram": on_device, "context_length": context.n_ctx}


def _log_answer(
    entry: Entry, context: Context, read: int, written: int, load_ns: int, total_ns: int
) -> None:
    """Counts only: neither prompt nor answer reaches the log."""
    if log.isEnabledFor(logging.DEBUG):
        log.debug("\n".join([*load_lines(context), *performance_lines(context, load_ns, total_ns)]))
    on_device = sum(tally.runs for tally in context.ops.on_device.values())
    log.info(
        "%s: read %d tokens and wrote %d in %.2f s, with %d ops on the device",
        *(entry.name, read, written, total_ns / 1e9, on_device),
    )
