"""`tsirt serve`: Ollama's API over GGUF files, until SIGTERM."""

import argparse
import logging
import os
import signal
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from tsirt.cli import options
from tsirt.errors import TsirtError, UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: tsirt serve --model smol=smollm2.gguf"
    parser.add_argument(
        "-m",
        "--model",
        action="append",
        default=[],
        metavar="NAME=FILE",
        help="serve a GGUF file, Hugging Face folder or hub model as NAME; may be repeated",
    )
    parser.add_argument(
        "--models",
        type=Path,
        default=os.environ.get("TSIRT_MODELS") or None,
        metavar="DIR",
        help="serve each NAME.gguf here, also those added later (default: $TSIRT_MODELS)",
    )
    parser.add_argument("--host", help="HOST or HOST:PORT (default: $OLLAMA_HOST, or 127.0.0.1)")
    parser.add_argument("--port", type=int, help="0 for any free one (default: 11434)")
    options.add_size_arguments(
        parser, "context size of a request without num_ctx (default: the model's, up to 4096)"
    )
    options.add_backend_arguments(parser)
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="log each answer's buffers, timings and ops"
    )


def main(args: argparse.Namespace) -> int:
    options.limit_threads(args)
    if not (find_spec("starlette") and find_spec("uvicorn")):
        raise TsirtError("serving needs starlette and uvicorn; install tsipkg[serve]")
    from tsirt.serve.address import choose_address, listen
    from tsirt.serve.catalog import Catalog
    from tsirt.serve.runner import Backend
    from tsirt.serve.server import serve

    address = choose_address(args.host, args.port, os.environ.get("OLLAMA_HOST", ""))
    if args.models and args.models.exists() and not args.models.is_dir():
        raise UsageError(f"{args.models} is not a folder; to serve a file, use --model NAME=FILE")
    catalog = Catalog(_named_models(args.model), args.models)
    backend = Backend(
        open_device=partial(options.chosen_device, args),
        n_ctx=args.ctx_size,
        n_batch=args.batch_size,
        n_gpu_layers=args.n_gpu_layers,
        cache_bytes=options.cache_bytes(args),
    )
    # A device that cannot work should stop the start, and not each request.
    device = backend.open_device()
    with listen(*address) as listener:
        logging.basicConfig(format="%(message)s")
        log = logging.getLogger("tsirt")
        log.setLevel(logging.DEBUG if args.verbose else logging.INFO)
        log.info("running on %s", "the simulated Tsavorite device" if device else "the CPU")
        # uvicorn finishes its shutdown and then raises the signal again, for this handler.
        signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
        serve(listener, catalog, backend)
    return 0


def _named_models(values: list[str]) -> dict[str, Path]:
    """Without `NAME=`, a model is named after its file."""
    from tsirt.engine.architecture import read_architecture
    from tsirt.header import read_header
    from tsirt.hub import resolve_model
    from tsirt.serve.catalog import model_key

    named: dict[str, Path] = {}
    for value in values:
        name, equals, source = value.partition("=")
        path = resolve_model(source if equals else value)
        read_architecture(read_header(path).metadata)
        name = name if equals and name else path.stem
        if model_key(name) in map(model_key, named):
            raise UsageError(f"--model names {name} twice; give each file a name of its own")
        named[name] = path
    return named
