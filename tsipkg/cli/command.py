"""What every task shares: option help, the terminal, signals, and errors as messages."""

import errno
import functools
import inspect
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from invoke.tasks import Task

from tsipkg import progress
from tsipkg.cli.terminal import Terminal
from tsipkg.errors import TsipkgError

SHARED_HELP = {
    "recipe": "A shipped recipe's name, or a path. Default: the nearest tsipkg.yaml.",
    "target": "posix, fpga or another of the recipe's. Default: all of them.",
    "mode": "One of the recipe's modes, several with commas, or all. Default: the first.",
    "variant": "One of the recipe's variants, several with commas, or all. Default: the first.",
    "switch": "A switch of the recipe to turn on, such as coverage. May be repeated.",
    "toolchain": "A toolchain profile, such as gcc8 or system, in place of the target's.",
    "version": "The release's version. Default: the recipe's, else the git tag.",
    "jobs": "How many compilers may run at once, over all builds. Default: all cores.",
    "dry_run": "Print what would be done, and change nothing.",
    "bundle": "An archive.",
    "model": "A GGUF file, or a Hugging Face model's name or folder.",
    "json": "Print JSON in place of the table.",
    "verbose": "Show every command and its output.",
}
_OS_REMEDIES = {
    errno.ENOSPC: "Free some space (`tsipkg clean --all` empties the cache), then run it again.",
    errno.EACCES: "Check who owns it, or work in a folder that you can write.",
    errno.EROFS: "Work in a folder that you can write.",
}


def command(
    without: Sequence[str] = (), **helps: str
) -> Callable[[Callable[..., None]], "Task[Any]"]:
    """Make a task of a function that has only options. One whose default is `()` may repeat."""

    def decorate(function: Callable[..., None]) -> "Task[Any]":
        @functools.wraps(function)
        def body(_context: object, verbose: bool = False, **options: Any) -> None:
            with _reporting(verbose):
                function(**{name: value for name, value in options.items() if value != []})

        own = [p for p in inspect.signature(function).parameters.values() if p.name not in without]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        repeated = [option.name for option in own if option.default == ()]
        options = [o.replace(default=None) if o.name in repeated else o for o in own]
        options.append(inspect.Parameter("verbose", kind, default=False))
        signature = inspect.Signature([inspect.Parameter("context", kind), *options])
        body.__signature__ = signature  # type: ignore[attr-defined]
        return Task(
            body,
            help={option.name: (SHARED_HELP | helps)[option.name] for option in options},
            iterable=repeated,
            positional=[],
            auto_shortflags=False,
        )

    return decorate


@contextmanager
def _reporting(verbose: bool) -> Iterator[None]:
    terminal = Terminal(verbose)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        with progress.listening(terminal):
            yield
            sys.stdout.flush()
    except TsipkgError as error:
        terminal.failed(error)
        sys.exit(error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        cause = ": ".join(str(part) for part in (error.filename, error.strerror) if part)
        terminal.failed(TsipkgError(cause or str(error), _OS_REMEDIES.get(error.errno or 0, "")))
        sys.exit(1)
    except KeyboardInterrupt:
        terminal.said("note", "Interrupted. Run the same command to go on.")
        sys.exit(130)
