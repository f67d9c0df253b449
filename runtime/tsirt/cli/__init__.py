"""The `tsirt` command. Each subcommand is a module here with `add_arguments` and `main`.

Only the chosen module is imported, and it should import numpy no sooner than in its `main`:
the thread count reaches numpy's BLAS through the environment, which is read once, at import.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from tsirt.errors import TsirtError

COMMANDS = {
    "run": "continue a prompt, on the CPU or the simulated Tsavorite device",
    "tokenize": "print the tokens of a text",
    "plan": "work out a model's memory per device from its header",
    "bench": "measure prompt and generation speed",
    "convert": "turn a Hugging Face llama-family model into GGUF",
    "serve": "answer Ollama's HTTP API",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return the exit status."""
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return status
    except TsirtError as error:
        return _fail(str(error), error.exit_code)
    except MemoryError:
        return _fail("out of memory; try a smaller -c, -b or --weight-cache", 1)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)


def _dispatch(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tsirt",
        description="A pure-Python GGUF runtime with a simulated Tsavorite backend.",
        epilog='example: tsirt run -m model.gguf -p "My cat\'s name is" --temp 0 -n 4',
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(handler=module.main)
    args = parser.parse_args(argv)
    return int(args.handler(args))


def _fail(message: str, status: int) -> int:
    print(f"tsirt: error: {message}", file=sys.stderr)
    return status
