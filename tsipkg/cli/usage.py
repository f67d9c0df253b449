"""Mistakes on the command line, answered alike under `invoke` and `tsipkg`."""

import itertools
import re
import sys

from invoke.exceptions import Exit, ParseError
from invoke.parser.context import ParserContext
from invoke.program import Program

from tsipkg.cli.terminal import Terminal
from tsipkg.errors import UsageError, nearest

_parse_tasks = Program.parse_tasks


def keep_bytecode() -> None:
    """Invoke turns that off, so a checkout's modules would be compiled again at every run."""
    sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)


def parse_tasks(self: Program) -> None:
    """Stands in for Invoke's method, since a `tasks.py` cannot choose the class that runs it."""
    keep_bytecode()
    try:
        _parse(self)
    except UsageError as error:
        Terminal(verbose=False).failed(error)
        raise Exit(code=error.exit_code) from None


def _parse(program: Program) -> None:
    try:
        _parse_tasks(program)
    except ParseError as error:
        raise _explained(program, str(error), error.context) from None
    # Invoke lets an option that may repeat go without its value, and shows none in the help.
    for word, following in itertools.pairwise([*program.core.unparsed, None]):
        for task in program.tasks:
            repeats = word in task.flags and task.flags[word].kind is list
            if repeats and (following is None or following in task.flags):
                raise _no_value(program, task, str(word))
    if isinstance(topic := program.args.help.value, str):
        if topic not in program.parser.contexts:
            raise _no_task(program, topic)
        for option in program.parser.contexts[topic].args.values():
            option.kind = str if option.kind is list else option.kind


def _explained(program: Program, said: str, task: ParserContext | None) -> UsageError:
    if task and task.name and (bare := re.match(r"Flag <\w+: (\w+)", said)):
        return _no_value(program, task, f"--{bare[1].replace('_', '-')}")
    unknown = re.fullmatch(r"No idea what ['\"](.*)['\"] is!", said)
    if not unknown:
        return UsageError(said, f"See `{program.binary} --help`.")
    word = unknown[1]
    if not (task and task.name):
        if word.startswith("-"):
            return UsageError(f"{word} stands before any task", "Name the task first.")
        return _no_task(program, word)
    if word.startswith("-"):
        return UsageError(f"{task.name} has no option {word}", nearest(word, task.flag_names()))
    return UsageError(
        f"{task.name} cannot take '{word}' here",
        f"Each value follows its own option. {_see_help(program, task)}",
    )


def _no_task(program: Program, name: str) -> UsageError:
    return UsageError(f"there is no task '{name}'", nearest(name, sorted(program.parser.contexts)))


def _no_value(program: Program, task: ParserContext, flag: str) -> UsageError:
    return UsageError(f"{flag} needs a value", _see_help(program, task))


def _see_help(program: Program, task: ParserContext) -> str:
    return f"See `{program.binary} {task.name} --help`."
