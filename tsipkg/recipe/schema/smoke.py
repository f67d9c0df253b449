"""The part of a recipe that says what is run from the unpacked archive."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from tsipkg.recipe.document import Record
from tsipkg.recipe.schema.build import Line, Macro, Name, check_command

Seconds = Annotated[float, Meta(gt=0, le=86400, description="seconds, above 0 and up to 86400")]
Kibibytes = Annotated[int, Meta(ge=1, le=1 << 18, description="a size in KiB, from 1 to 262144")]


class Check(Record, frozen=True, kw_only=True):
    """One run of a shipped program, in an empty folder and with stdin closed."""

    run: str
    """A shipped program and its arguments, which may use `${bundle}` and `${model}`."""
    environment: dict[Macro, Line] = {}
    """Its environment variables, which may use the same two."""
    status: Annotated[int, Meta(ge=0, le=255, description="an exit status from 0 to 255")] = 0
    """The exit status that passes."""
    expect: Line = ""
    """Text that its stdout or stderr must hold."""
    matches: Line = ""
    """A regular expression that must be found there. `^` and `$` match at every line."""
    loads: tuple[Line, ...] = ()
    """Globs of shipped libraries that it must load, such as a backend opened with `dlopen`."""
    seconds: Seconds = 60
    """The time after which it is stopped, and fails."""
    output_kib: Kibibytes = 1024
    """The amount of output after which it is stopped, and fails."""
    targets: tuple[Name, ...] = ()
    """The targets that it applies to. Default: all."""

    def __post_init__(self) -> None:
        check_command(self.run)
        try:
            re.compile(self.matches)
        except re.error as error:
            raise ValueError(
                f"'matches' is no regular expression: {error}. For plain text, use 'expect'."
            ) from error


class ServiceCheck(Record, frozen=True, kw_only=True):
    """How `bundle.service` is tried: on a free loopback port, until its health path answers."""

    arguments: tuple[Line, ...] = ()
    """Added to its command. They may use `${model}`, `${bundle}` and `${port}`."""
    environment: dict[Macro, Line] = {}
    """Added to its environment, with the same variables."""
    api: Literal["ollama", "llama-server"] | None = None
    """The API through which it must then generate tsirt's text. Ollama's model is `smoke`."""
    seconds: Seconds = 120
    """The time in which it must become ready."""


class Smoke(Record, frozen=True, kw_only=True):
    """The smoke test."""

    checks: dict[Name, Check] = {}
    """Checks by name."""
    starts: tuple[Line, ...] = ("*",)
    """Globs of the shipped programs that must load and start, if no other check runs them."""
    generator: Line | None = None
    """The shipped program with llama.cpp's flags, or `none`. Default: found by its name."""
    devices: tuple[Name, ...] = ()
    """The accelerators to generate on beside the CPU, as `--device` names them."""
    generation_seconds: Seconds = 900
    """The time after which one generation is stopped, and fails."""
    service: ServiceCheck = ServiceCheck()
    """How the service is tried, if the bundle has one."""
