"""The flags that several subcommands share, under llama.cpp's names. Imports no numpy."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tsirt.errors import UsageError

if TYPE_CHECKING:
    from tsirt.device import Simulator
    from tsirt.header import Header


def at_least(least: int) -> Callable[[str], int]:
    """An argparse type for whole numbers from `least`."""

    def number(text: str) -> int:
        if (value := int(text)) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more, not {value}")
        return value

    return number


def add_model_argument(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "-m", "--model", required=required, help="a GGUF file, a Hugging Face folder or a hub name"
    )


def add_size_arguments(
    parser: argparse.ArgumentParser,
    context: str = "context size (default: the model's own, up to 4096)",
) -> None:
    """`-c`, with `context` as its help, `-b` and `-ngl`."""
    parser.add_argument(
        "-c",
        "--ctx-size",
        type=at_least(0),
        metavar="N",
        help=f"{context}; 0 for the model's own",
    )
    parser.add_argument(
        "-b",
        "--batch-size",
        type=at_least(1),
        default=512,
        metavar="N",
        help="most tokens computed at once (default: 512)",
    )
    parser.add_argument(
        "-ngl",
        "--n-gpu-layers",
        "--gpu-layers",
        type=layer_count,
        default=-1,
        metavar="N",
        help="layers on the device, the last first; one more adds the output (default: all)",
    )


def add_backend_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags that `limit_threads`, `chosen_device` and `cache_bytes` read."""
    parser.add_argument(
        "-t", "--threads", type=int, default=0, metavar="N", help="default: every processor"
    )
    parser.add_argument(
        "-dev",
        "--device",
        type=str.lower,
        choices=("none", "tsavorite"),
        help="none is the CPU (default: tsavorite where there are blobs)",
    )
    parser.add_argument(
        "--blobs",
        default=os.environ.get("TSIRT_BLOBS"),
        metavar="DIR",
        help="the folder of the device's kernels (default: $TSIRT_BLOBS)",
    )
    parser.add_argument(
        "--variant",
        type=str.lower,
        default=os.environ.get("TSIRT_VARIANT") or "both",
        help="the device's units: both, tmu-only or tmu-disable (default: $TSIRT_VARIANT, or both)",
    )
    parser.add_argument(
        "--weight-cache",
        type=at_least(0),
        metavar="MIB",
        help="memory for dequantised weights (default: at most a quarter of RAM)",
    )


def layer_count(text: str) -> int:
    return -1 if text.lower() in ("all", "auto") else int(text)


def limit_threads(args: argparse.Namespace) -> None:
    """Call this before anything imports numpy."""
    if args.threads > 0:
        os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(args.threads)


def chosen_header(args: argparse.Namespace) -> "Header":
    from tsirt.header import read_header
    from tsirt.hub import resolve_model

    if not args.model:
        raise UsageError("name a model with -m")
    return read_header(resolve_model(args.model))


def chosen_device(args: argparse.Namespace) -> "Simulator | None":
    if args.device == "none" or not (args.device or args.blobs):
        return None
    if not args.blobs:
        raise UsageError(
            "invalid device: tsavorite runs a bundle's blobs; name their folder with --blobs "
            "or TSIRT_BLOBS"
        )
    from tsirt.device import VARIANTS, open_device

    if args.variant not in VARIANTS:
        raise UsageError(f"unknown variant {args.variant!r}; choose from {', '.join(VARIANTS)}")
    return open_device(Path(args.blobs), args.variant)


def cache_bytes(args: argparse.Namespace) -> int | None:
    return None if args.weight_cache is None else args.weight_cache << 20
