"""`tsirt bench`: prompt and generation speed, measured as `llama-bench` measures them."""

import argparse
import json
import random
import statistics
import sys
from time import perf_counter
from typing import TYPE_CHECKING

from tsirt.cli import options
from tsirt.errors import UsageError

if TYPE_CHECKING:
    from tsirt.engine import Context


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: tsirt bench -m model.gguf -p 256 -n 32 -d 1024"
    options.add_model_argument(parser)
    counts = [
        ("-p", "--n-prompt", 0, 256, "tokens of the prompt test; 0 skips it"),
        ("-n", "--n-gen", 0, 64, "tokens of the generation test; 0 skips it"),
        ("-r", "--repetitions", 1, 3, "runs of each test"),
    ]
    for short, long, least, default, summary in counts:
        parser.add_argument(
            short,
            long,
            type=options.at_least(least),
            default=default,
            metavar="N",
            help=f"{summary} (default: {default})",
        )
    parser.add_argument(
        "-d",
        "--n-depth",
        type=options.at_least(0),
        metavar="N",
        help="tokens in the context before each test (default: 0, or what fills -c)",
    )
    options.add_size_arguments(parser, context="measure at the end of a context of this size")
    options.add_backend_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print JSON with llama-bench's keys")


def main(args: argparse.Namespace) -> int:
    options.limit_threads(args)
    from tsirt.engine import Context, load_model
    from tsirt.engine.context import context_size
    from tsirt.engine.weights import thread_count

    longest = max(args.n_prompt, args.n_gen)
    if not longest:
        raise UsageError("-p 0 and -n 0 leave nothing to measure")
    device = options.chosen_device(args)
    model = load_model(options.chosen_header(args), options.cache_bytes(args))
    needed = (args.n_depth or 0) + longest
    n_ctx = context_size(model.architecture, needed if args.ctx_size is None else args.ctx_size)
    if needed > n_ctx:
        raise UsageError(f"the tests need a context of {needed}; raise -c, or lower -p, -n or -d")
    depth = n_ctx - longest if args.n_depth is None else args.n_depth
    context = Context(model, n_ctx, args.batch_size, device, args.n_gpu_layers)
    if device:
        print("tsirt: this times the functional simulator, not the hardware", file=sys.stderr)
    tokens = random.Random(0).choices(range(model.vocabulary_size), k=depth + longest)
    # This also brings the weights into memory, which no test should pay for.
    context.decode(tokens[: max(depth, 1)])
    results = []
    for n_prompt, n_gen in ((args.n_prompt, 0), (0, args.n_gen)):
        if chosen := tokens[depth : depth + n_prompt + n_gen]:
            batches = [chosen] if n_prompt else [[token] for token in chosen]
            speeds = [_speed(context, depth, batches) for _ in range(args.repetitions)]
            results.append(
                {
                    "model_filename": str(model.header.path),
                    "devices": "tsavorite (simulated)" if device else "none",
                    "n_threads": thread_count(),
                    "n_gpu_layers": context.placement.offloaded,
                    "n_prompt": n_prompt,
                    "n_gen": n_gen,
                    "n_depth": depth,
                    "avg_ts": statistics.fmean(speeds),
                    "stddev_ts": statistics.stdev(speeds) if len(speeds) > 1 else 0.0,
                    "samples_ts": speeds,
                }
            )
    if args.json:
        print(json.dumps(results, indent=2))
        return 0
    print(f"| {'device':21} | threads | {'test':>16} | {'t/s':>18} |")
    print(f"| {'-' * 21} | ------: | {'-' * 15}: | {'-' * 17}: |")
    for result in results:
        test = f"pp{result['n_prompt']}" if result["n_prompt"] else f"tg{result['n_gen']}"
        test += f" @ d{depth}" if depth else ""
        speed = f"{result['avg_ts']:.2f} +- {result['stddev_ts']:.2f}"
        print(f"| {result['devices']:21} | {result['n_threads']:7} | {test:>16} | {speed:>18} |")
    return 0


def _speed(context: "Context", depth: int, batches: list[list[int]]) -> float:
    context.reset(keep=depth)
    began = perf_counter()
    for batch in batches:
        context.decode(batch)
    return sum(map(len, batches)) / (perf_counter() - began)
