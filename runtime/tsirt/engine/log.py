"""A context's figures in the lines that llama.cpp and its Tsavorite fork print."""

from collections.abc import Iterator

from tsirt.engine.context import Context
from tsirt.engine.scheduler import Tally

# ggml has one op for every gate.
_TABLE_NAMES = {"SWIGLU": "GLU", "GEGLU": "GLU"}


def mebibytes(size: int) -> str:
    return f"{size / 2**20:8.2f} MiB"


def load_lines(context: Context) -> Iterator[str]:
    model, placement = context.model, context.placement
    if device := context.device:
        yield "tsirt: the Tsavorite device is a functional simulator, not a timing model"
        yield f" {device.settings.banner()}"
        yield (
            "llama_model_load_from_file_impl: using device Tsavorite (txe) (simulated) - "
            f"{device.settings.dram_bytes >> 20} MiB free"
        )
    yield (
        f"llama_model_loader: loaded meta data with {len(model.header.metadata)} key-value pairs "
        f"and {len(model.header.tensors)} tensors from {model.header.path}"
    )
    facts = {
        "arch": model.architecture.name,
        "general.name": " ".join(str(model.header.metadata.get("general.name", "n/a")).split()),
        "n_ctx_train": model.architecture.context_length,
        "n_embd": model.architecture.embedding,
        "n_layer": len(model.blocks),
        "n_vocab": model.vocabulary_size,
    }
    yield from (f"print_info: {name:16} = {value}" for name, value in facts.items())
    sides = [("CPU", placement.cpu), ("tsavorite", placement.device)]
    repeating = min(placement.offloaded, len(model.blocks))
    yield f"load_tensors: offloading {repeating} repeating layers to GPU"
    yield f"load_tensors: offloaded {placement.offloaded}/{placement.layers} layers to GPU"
    for name, side in sides:
        if side.weights:
            yield f"load_tensors: {name:>12} model buffer size = {mebibytes(side.weights)}"
    if model.cached_bytes or model.streamed_bytes:
        yield (
            f"tsirt: as F32, {model.cached_bytes >> 20} MiB of weights are cached and "
            f"{model.streamed_bytes >> 20} MiB are dequantised for each batch (--weight-cache)"
        )
    yield f"llama_context: n_ctx         = {context.n_ctx}"
    yield f"llama_context: n_batch       = {context.n_batch}"
    yield f"llama_context: {'CPU':>10}  output buffer size = {mebibytes(4 * model.vocabulary_size)}"
    for name, side in sides:
        if side.kv_cache:
            yield f"llama_kv_cache: {name:>10} KV buffer size = {mebibytes(side.kv_cache)}"
    for cache in context.footprint.caches():
        yield (
            f"llama_kv_cache: size = {mebibytes(cache.key_bytes + cache.value_bytes)} "
            f"({cache.cells:6} cells, {cache.layers:3} layers, 1/1 seqs), "
            f"K (f32): {mebibytes(cache.key_bytes)}, V (f32): {mebibytes(cache.value_bytes)}"
        )
    for name, side in reversed(sides):
        if side.compute:
            yield f"llama_context: {name:>10} compute buffer size = {mebibytes(side.compute)}"


def performance_lines(context: Context, load_ns: int, total_ns: int) -> Iterator[str]:
    splits = context.graph_splits
    by_batch = ", ".join(f"{count} (with bs={size})" for size, count in splits.items())
    counts = set(splits.values())
    yield f"llama_context: graph splits = {counts.pop() if len(counts) == 1 else by_batch}"
    prefix = "llama_perf_context_print:"
    yield f"{prefix}        load time = {load_ns / 1e6:10.2f} ms"
    yield f"{prefix} prompt eval time = {_speed(context.prompt_time, 'tokens')}"
    yield f"{prefix}        eval time = {_speed(context.generation_time, 'runs')}"
    tokens = context.prompt_time.runs + context.generation_time.runs
    yield f"{prefix}       total time = {total_ns / 1e6:10.2f} ms / {tokens:5} tokens"
    yield ""
    yield "=== GGML Perf Summary ==="
    yield f"  {'Op':16} {'Target':8}{'Runs':>8}{'TSI_KERNEL-RUN':>16}{'Total us':>18}{'Avg us':>18}"
    rows = [
        (_TABLE_NAMES.get(op, op), target, tally)
        for target, tallies in (("CPU", context.ops.on_cpu), ("OPU", context.ops.on_device))
        for op, tally in tallies.items()
    ]
    for op, target, tally in sorted(rows, key=lambda row: row[:2]):
        yield (
            f"  {op:16} {target:8}{tally.runs:8}{tally.kernel_runs:16}"
            f"{tally.nanoseconds // 1000:18}{tally.nanoseconds / 1000 / tally.runs:18.2f}"
        )
    yield ""


def _speed(tally: Tally, unit: str) -> str:
    milliseconds = tally.nanoseconds / 1e6
    each = milliseconds / tally.runs if tally.runs else 0
    return (
        f"{milliseconds:10.2f} ms / {tally.runs:5} {unit:6} "
        f"({each:8.2f} ms per token, {1000 / each if each else 0:8.2f} tokens per second)"
    )
