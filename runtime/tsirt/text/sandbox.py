"""Runs a chat template, which is a program from whoever made the model, within limits."""

import json
import resource
import sys
import time
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from functools import lru_cache
from types import FrameType
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tsirt.errors import TsirtError

MAX_TEMPLATE_CHARACTERS = 256 * 1024
MAX_PROMPT_CHARACTERS = 16 * 1024 * 1024
MAX_CPU_SECONDS = 5.0
MAX_GROWTH_MIB = 256
_MAX_INTEGER_BITS = 4096


def render(source: str, variables: Mapping[str, object]) -> str:
    """Render `source` with the settings and helpers that Hugging Face's templates expect."""
    if len(source) > MAX_TEMPLATE_CHARACTERS:
        raise TsirtError(
            f"the model's chat template has {len(source)} characters; "
            f"the limit is {MAX_TEMPLATE_CHARACTERS}"
        )
    parts, size = [], 0
    try:
        template = _compile(source)
        with _budget():
            for part in template.generate(variables):
                parts.append(part)
                size += len(part)
                if size > MAX_PROMPT_CHARACTERS:
                    _fail(f"it writes more than {MAX_PROMPT_CHARACTERS} characters")
    except Exception as error:  # A template can raise whatever a Python expression can.
        cause = str(error) or type(error).__name__
        raise TsirtError(f"the model's chat template failed: {cause}") from None
    return "".join(parts)


class _Sandbox(ImmutableSandboxedEnvironment):
    # One use of these can take all memory or time before `_budget` gets to look.
    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length()
            if (
                bits * right if operator == "**" else bits + right.bit_length()
            ) > _MAX_INTEGER_BITS:
                _fail(f"it computes a number of more than {_MAX_INTEGER_BITS} bits")
        for items, times in ((left, right), (right, left)):
            repeats = isinstance(items, Sized) and isinstance(times, int)
            if repeats and len(items) * times > MAX_PROMPT_CHARACTERS:
                _fail(f"it repeats a value to more than {MAX_PROMPT_CHARACTERS} items")
        return super().call_binop(context, operator, left, right)


@lru_cache(maxsize=8)
def _compile(source: str) -> Template:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    sandbox.globals.update(raise_exception=_fail, strftime_now=time.strftime)
    # Jinja's own filter escapes for HTML.
    sandbox.filters["tojson"] = lambda value, **how: json.dumps(
        value, **{"ensure_ascii": False, **how}
    )
    return sandbox.from_string(source)


@contextmanager
def _budget() -> Iterator[None]:
    """Check time and memory before each line of the template, which Jinja has no hook for."""
    deadline = time.thread_time() + MAX_CPU_SECONDS
    ceiling = _peak_mib() + MAX_GROWTH_MIB

    def check(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code.co_filename != "<template>":
            return None
        if event == "line" and time.thread_time() > deadline:
            _fail(f"it runs for more than {MAX_CPU_SECONDS:g} s")
        if event == "line" and _peak_mib() > ceiling:
            _fail(f"it takes more than {MAX_GROWTH_MIB} MiB of memory")
        return check

    debugger = sys.gettrace()
    sys.settrace(check)
    try:
        yield
    finally:
        sys.settrace(debugger)


def _peak_mib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def _fail(message: str) -> NoReturn:
    raise TemplateError(message)
