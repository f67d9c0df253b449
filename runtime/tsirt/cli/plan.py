"""`tsirt plan`: what llama.cpp would put on the CPU and on the device, from the header alone."""

import argparse
import json
import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tsirt.cli import options
from tsirt.device import Settings
from tsirt.engine.architecture import read_architecture
from tsirt.engine.context import context_size
from tsirt.engine.memory import CACHE_TYPES, Footprint, Workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: tsirt plan -m model.gguf -c 12288 --budget 8"
    options.add_model_argument(parser)
    options.add_size_arguments(parser)
    parser.add_argument(
        "--cache-type",
        type=str.lower,
        choices=CACHE_TYPES,
        default="f16",
        help="of keys and values (default: f16, as in llama.cpp; `tsirt run` keeps f32)",
    )
    parser.add_argument(
        "--no-swa-full",
        action="store_true",
        help="sliding layers keep only their window and a batch, as in llama.cpp's own programs",
    )
    parser.add_argument(
        "--budget",
        type=gibibytes,
        default=Settings.user_dram_size_gb,
        metavar="GIB",
        help="device memory to fit layers into (default: %(default)s)",
    )
    parser.add_argument(
        "--txe-count",
        type=options.at_least(1),
        default=Settings.txe_count,
        metavar="N",
        help="engines in use, for the estimate (default: %(default)s)",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with sizes in bytes")


def gibibytes(text: str) -> float:
    if not 0 <= (value := float(text)) < 1e9:
        raise argparse.ArgumentTypeError(f"must be a size in GiB, not {text}")
    return value


def main(args: argparse.Namespace) -> int:
    header = options.chosen_header(args)
    architecture = read_architecture(header.metadata)
    n_ctx = context_size(architecture, args.ctx_size)
    workload = Workload(n_ctx, args.batch_size, args.cache_type, not args.no_swa_full)
    footprint = Footprint(header, architecture, workload)
    placement = footprint.place(args.n_gpu_layers)
    budget = math.floor(args.budget * 2**30)
    plan = {
        "format": 1,
        "model": str(header.path),
        "architecture": architecture.name,
        "n_ctx": n_ctx,
        "cache_type": args.cache_type,
        **asdict(placement),
        "caches": [asdict(cache) for cache in footprint.caches()],
        "budget": budget,
        "layers_within_budget": footprint.layers_within(budget),
        "txe_count": args.txe_count,
        "estimated_user_dram_size_gb": footprint.suggested_dram_gb(placement, args.txe_count),
    }
    print(json.dumps(plan, indent=2) if args.json else "\n".join(_lines(plan)))
    return 0


def _lines(plan: dict[str, Any]) -> Iterator[str]:
    yield (
        f"{plan['model']}: {plan['architecture']}, context {plan['n_ctx']}, "
        f"{plan['offloaded']}/{plan['layers']} layers on the device"
    )
    yield ""
    yield f"{'MiB':8}{'Weights':>12}{'KV cache':>12}{'Compute*':>12}{'Total*':>12}"
    for name, side in (("CPU", plan["cpu"]), ("Device", plan["device"])):
        sizes = [*side.values(), sum(side.values())]
        yield f"{name:8}" + "".join(f"{size / 2**20:12.2f}" for size in sizes)
    yield ""
    for cache in plan["caches"]:
        yield (
            f"KV cache of {cache['layers']} {'sliding' if cache['sliding'] else 'global'} layers: "
            f"{(cache['key_bytes'] + cache['value_bytes']) / 2**20:.2f} MiB "
            f"({cache['cells']} cells, {plan['cache_type']})"
        )
    fit = plan["layers_within_budget"]
    yield f"Layers that fit {plan['budget'] / 2**30:g} GiB*: {fit}/{plan['layers']} (-ngl {fit})"
    yield (
        f"Suggested user_dram_size_gb*: {plan['estimated_user_dram_size_gb']} "
        f"(txe_count {plan['txe_count']})"
    )
    yield ""
    yield "* An estimate, untested on hardware."
