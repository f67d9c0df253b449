"""From YAML to typed records, with every complaint placed at its file and line."""

import functools
import os
import types
import typing
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from tsipkg.errors import nearest
from tsipkg.recipe.nodes import Node, read_nodes

Loaded = TypeVar("Loaded")

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_WORDS: dict[object, str] = {bool: "true or false", int: "a whole number", float: "a number"}
_FORMS: dict[type, str] = {dict: "'key: value' lines", list: "[first, second]", str: "'key: value'"}


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """Base of what is read from YAML. A ValueError from `__post_init__` is shown at its line.

    A `Path` field is relative to the file that states it.
    """


def load(path: Path, kind: type[Loaded]) -> Loaded:
    return convert(read_nodes(path), kind)


def convert(node: Node, kind: type[Loaded]) -> Loaded:
    return typing.cast(Loaded, _convert(node, kind, "the file"))


def bare(kind: Any) -> Any:
    """`kind` without its constraints."""
    return typing.get_args(kind)[0] if typing.get_origin(kind) is Annotated else kind


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def choices_of(kind: Any) -> list[Any]:
    """The members of a union, less None; or else `kind` alone."""
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        return [member for member in typing.get_args(kind) if member is not types.NoneType]
    return [kind]


def _shape(kind: Any) -> type:
    origin = typing.get_origin(bare(kind))
    if origin is dict or is_record(kind):
        return dict
    return list if origin in (list, tuple) else str


def _convert(node: Node, kind: Any, name: str) -> Any:
    choices = choices_of(kind)
    if node.value is None and types.NoneType in typing.get_args(kind) and kind not in choices:
        return None
    if node.value is None and (empty := _shape(choices[0])) is not str:
        node = Node(empty(), node.file, node.line)
    fitting = [choice for choice in choices if isinstance(node.value, _shape(choice))]
    if not fitting:
        words = {dict: "a mapping", list: "a list", str: "a single value", types.NoneType: "empty"}
        wanted = " or ".join(dict.fromkeys(words[_shape(choice)] for choice in choices))
        raise node.error(
            f"{name} must be {wanted}, but is {words[type(node.value)]}",
            f"Write it as {_FORMS[_shape(choices[0])]}.",
        )
    kind = fitting[0]
    if isinstance(node.value, str):
        return _scalar(node, node.value, kind, name)
    if is_record(kind):
        return _record(node, fitting, name)
    inner = typing.get_args(bare(kind))
    if isinstance(node.value, dict):
        return {
            _scalar(item, key, inner[0], f"a key of {name}"): _convert(item, inner[1], f"'{key}'")
            for key, item in node.value.items()
        }
    assert node.value is not None
    container = typing.get_origin(bare(kind))
    assert container
    return container(_convert(item, inner[0], f"an item of {name}") for item in node.value)


def _scalar(node: Node, text: str, kind: Any, name: str) -> Any:
    if "\0" in text:
        raise node.error(f"{name} holds a NUL character", "Remove it.")
    if kind is Path:
        return Path(os.path.normpath(node.file.absolute().parent / os.path.expanduser(text)))  # noqa: PTH111
    if typing.get_origin(kind) is Literal:
        valid = {str(choice): choice for choice in typing.get_args(kind)}
        for spelling, choice in valid.items():
            if spelling.lower() == text.lower():
                return choice
        raise node.error(f"{name} cannot be '{text}'", nearest(text, valid))
    try:
        value = _BOOLEANS.get(text.lower(), text) if kind is bool else text
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        described = [getattr(meta, "description", None) for meta in typing.get_args(kind)]
        wanted = next(filter(None, described), None) or _WORDS.get(kind)
        remedy = f"Give {wanted}." if wanted else f"{error}."
        raise node.error(f"{name} cannot be '{text}'", remedy) from error


@functools.cache
def fields_of(kind: Any) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(kind)}


def _record(node: Node, kinds: list[Any], name: str) -> Any:
    assert isinstance(node.value, dict)
    given, kind = dict(node.value), kinds[0]
    if tag_field := kind.__struct_config__.tag_field:
        tagged = {each.__struct_config__.tag: each for each in kinds}
        if tag_field not in given:
            raise node.error(f"{name} needs '{tag_field}'", nearest("", tagged))
        tags: Any = Literal[tuple(tagged)]
        kind = tagged[_convert(given.pop(tag_field), tags, f"'{tag_field}'")]
    fields = fields_of(kind)
    for key, item in given.items():
        if key not in fields:
            raise item.error(f"unknown key '{key}' in {name}", nearest(key, fields))
    for key, field in fields.items():
        if field.required and key not in given:
            raise node.error(f"{name} needs '{key}'", "Add it.")
    values = {
        fields[key].name: _convert(item, fields[key].type, f"'{key}'")
        for key, item in given.items()
    }
    try:
        return kind(**values)
    except ValueError as error:
        raise node.error(f"in {name}: {error}") from error
