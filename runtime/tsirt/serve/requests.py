"""The bodies of Ollama's requests, checked and typed."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from tsirt.errors import TsirtError
from tsirt.text.chat import Message
from tsirt.text.sampling import Sampling

Json = dict[str, Any]
T = TypeVar("T")

MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_MESSAGES = 10_000
MAX_STOPS = 64
MAX_STOP_CHARACTERS = 1024

# Ignoring one of these would answer another question than the one asked.
_UNSUPPORTED = (
    "images",
    "tools",
    "tool_calls",
    "format",
    "suffix",
    "template",
    "think",
    "logprobs",
)
_TYPE_NAMES = {
    str: "a string",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "an array",
    dict: "an object",
}


class RequestError(TsirtError):
    """The client's fault, with its HTTP status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Options:
    sampling: Sampling
    stop: tuple[str, ...]
    num_predict: int
    num_ctx: int
    """0 for the server's default."""
    num_gpu: int
    """Negative for the server's default."""


@dataclass(frozen=True)
class Job:
    """A request to /api/generate or /api/chat. One without messages only loads the model."""

    model: str
    chat: bool
    messages: tuple[Message, ...]
    options: Options
    stream: bool
    raw: bool
    context: tuple[int, ...]
    truncate: bool
    unload: bool


def parse_body(data: bytes) -> Json:
    if not data.strip():
        raise RequestError("missing request body")
    try:
        body = json.loads(data, parse_constant=_not_a_number)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the request body is not valid JSON: {error}") from None
    return _typed("the request body", body, dict)


def model_name(body: Json) -> str:
    if name := field(body, "model", "") or field(body, "name", ""):
        return name
    raise RequestError("model is required")


def parse_job(body: Json, chat: bool) -> Job:
    _refuse_unsupported(body)
    prompt, system = field(body, "prompt", ""), field(body, "system", "")
    raw = not chat and field(body, "raw", False)
    context = () if chat else _items(body, "context", int, MAX_BODY_BYTES)
    if raw and (system or context):
        raise RequestError("raw mode does not support template, system, or context")
    if chat:
        messages = tuple(map(_message, _items(body, "messages", dict, MAX_MESSAGES)))
    else:
        turns = (("system", system), ("user", prompt)) if prompt else ()
        messages = tuple({"role": role, "content": text} for role, text in turns if text)
    return Job(
        model=model_name(body),
        chat=chat,
        messages=messages,
        options=_options(field(body, "options", {})),
        stream=field(body, "stream", True),
        raw=raw,
        context=context,
        truncate=field(body, "truncate", True),
        unload=body.get("keep_alive") in (0, "0", "0s", "0m", "0h"),
    )


def field(body: Json, name: str, default: T) -> T:
    """The value of a field, which has the type of `default`. As in Go, null is as if absent."""
    return default if body.get(name) is None else _typed(name, body[name], type(default))


def _options(given: Json) -> Options:
    """The defaults are Ollama's, which are not all llama.cpp's."""
    try:
        sampling = Sampling(
            repeat_last_n=field(given, "repeat_last_n", 64),
            repeat_penalty=field(given, "repeat_penalty", 1.1),
            frequency_penalty=field(given, "frequency_penalty", 0.0),
            presence_penalty=field(given, "presence_penalty", 0.0),
            top_k=field(given, "top_k", 40),
            top_p=field(given, "top_p", 0.9),
            min_p=field(given, "min_p", 0.0),
            temp=field(given, "temperature", 0.8),
            seed=field(given, "seed", -1),
        )
    except TsirtError as error:
        raise RequestError(str(error)) from None
    stop = _items(given, "stop", str, MAX_STOPS)
    if any(len(text) > MAX_STOP_CHARACTERS for text in stop):
        raise RequestError(f"a stop sequence may have up to {MAX_STOP_CHARACTERS} characters")
    return Options(
        sampling=sampling,
        stop=tuple(filter(None, stop)),
        # To Ollama, 0 is no limit either.
        num_predict=field(given, "num_predict", -1) or -1,
        num_ctx=max(field(given, "num_ctx", 0), 0),
        num_gpu=field(given, "num_gpu", -1),
    )


def _message(given: Json) -> Message:
    _refuse_unsupported(given)
    role = field(given, "role", "").lower()
    if role not in ("system", "user", "assistant", "tool"):
        raise RequestError("a message's role must be system, user, assistant or tool")
    return {"role": role, "content": field(given, "content", "")}


def _refuse_unsupported(given: Json) -> None:
    for name in _UNSUPPORTED:
        if given.get(name):
            raise RequestError(f"tsirt does not support {name}; leave that field out")


def _items(body: Json, name: str, kind: type[T], most: int) -> tuple[T, ...]:
    items: list[object] = field(body, name, [])
    if len(items) > most:
        raise RequestError(f"{name} has {len(items)} items; the limit is {most}")
    return tuple(_typed(f"each item of {name}", item, kind) for item in items)


def _typed(name: str, value: Any, kind: type[T]) -> T:
    # JSON has one kind of number: 40.0 will do for an integer, and 1 for a float.
    if type(value) in (int, float) and kind in (int, float):
        if abs(value) > 2**64:
            raise RequestError(f"{name} is out of range")
        value = float(value) if kind is float or value % 1 else int(value)
    if type(value) is not kind:
        raise RequestError(f"{name} must be {_TYPE_NAMES[kind]}")
    return value


def _not_a_number(word: str) -> NoReturn:
    raise ValueError(f"{word} is no number")
