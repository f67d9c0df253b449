"""`tsirt convert`: a Hugging Face model as one GGUF file."""

import argparse
import signal
import sys
from pathlib import Path

from tsirt.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: tsirt convert HuggingFaceTB/SmolLM2-135M-Instruct -o smollm2.gguf"
    parser.add_argument("model", metavar="MODEL", help="a Hugging Face folder or a hub name")
    parser.add_argument(
        "-o", "--outfile", "--output", metavar="FILE", type=Path, required=True, help="the GGUF"
    )
    parser.add_argument(
        "--outtype",
        type=str.lower,
        choices=("f32", "f16", "bf16", "q8_0"),
        default="f32",
        help="how matrices are stored (default: f32)",
    )


def main(args: argparse.Namespace) -> int:
    from tsirt.hub import convert_model

    if args.outfile.exists() and not _is_gguf(args.outfile):
        raise UsageError(f"{args.outfile} exists and is no GGUF file; give -o a new file's name")
    # Unwinding removes the half-written file.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    convert_model(args.model, args.outfile, args.outtype)
    print(f"wrote {args.outfile} ({args.outfile.stat().st_size / 2**20:.1f} MiB)", file=sys.stderr)
    return 0


def _is_gguf(path: Path) -> bool:
    """An empty file counts, as `mktemp` leaves one."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) in (b"GGUF", b"")
