"""What every task shares: option help, the terminal, signals, and errors as messages."""

import errno
import functools
import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from invoke.context import Context
from invoke.tasks import Task

from tsipkg import process, progress
from tsipkg.cli.terminal import Terminal
from tsipkg.errors import FREE_SPACE, TsipkgError, UsageError

INTERRUPTED = 130
PATIENCE_SECONDS = process.GRACE_SECONDS + 1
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
    errno.ENOSPC: FREE_SPACE,
    errno.EDQUOT: FREE_SPACE,
    errno.EACCES: "Check who owns it, or work in a folder that you can write.",
    errno.EROFS: "Work in a folder that you can write.",
}


def command(
    without: Sequence[str] = (), **helps: str
) -> Callable[[Callable[..., None]], "Task[Any]"]:
    """Make a task of a function that has only options. One whose default is `()` may repeat."""

    def decorate(function: Callable[..., None]) -> "Task[Any]":
        @functools.wraps(function)
        def body(context: Context, verbose: bool = False, **options: Any) -> None:
            with _reporting(verbose):
                # Invoke's own flag holds back only what Invoke runs, which is nothing here.
                if context.config.run.dry:
                    if not any(option.name == "dry_run" for option in own):
                        raise UsageError("this task has no dry run", "Leave out --dry.")
                    options["dry_run"] = True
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
def _interruptible(terminal: Terminal) -> Iterator[None]:
    """A signal unwinds the run. If that stalls, or at a second signal, we leave at once.

    A thread cannot be interrupted in a download or at a lock. Leaving is as safe as any kill.
    """

    def leave() -> None:
        try:
            terminal.interrupted()
        finally:
            os._exit(INTERRUPTED)

    def interrupt(*_: object) -> None:
        if deadline.ident:
            leave()
        deadline.start()
        raise KeyboardInterrupt

    deadline = threading.Timer(PATIENCE_SECONDS, leave)
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield
    finally:
        deadline.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _reporting(verbose: bool) -> Iterator[None]:
    terminal = Terminal(verbose)
    try:
        with _interruptible(terminal), process.own_tmpdir(), progress.listening(terminal):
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
        terminal.interrupted()
        sys.exit(INTERRUPTED)
