"""The recipe reference and the editors' JSON Schema, both read from the schema's own source."""

import ast
import functools
import inspect
import itertools
import json
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from tsipkg.recipe.document import bare, choices_of, fields_of, is_record
from tsipkg.recipe.schema import Recipe

_WORDS = {str: "text", Path: "path", bool: "true or false", int: "whole number", float: "number"}
_JSON = {bool: ["boolean"], int: ["integer"], float: ["number"]}
# Scalars are read as text, so YAML's idea of their type does not matter.
_TEXT = ["string", "number", "boolean"]


@functools.cache
def _descriptions(record: type) -> dict[str, str]:
    found = {}
    for base in reversed(record.__mro__):
        if base.__module__.startswith("tsipkg."):
            definition = ast.parse(inspect.getsource(base)).body[0]
            assert isinstance(definition, ast.ClassDef)
            for pair in itertools.pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = " ".join(text.split())
    return found


def _records(kind: Any) -> Iterator[Any]:
    if is_record(kind):
        yield kind
    inner = [f.type for f in fields_of(kind).values()] if is_record(kind) else typing.get_args(kind)
    for each in inner:
        yield from _records(each)


def _schema(kind: Any) -> dict[str, Any]:
    """Every key is optional and may be null, since a base recipe may supply it or be overruled."""
    if len(choices := choices_of(kind)) > 1:
        return {"anyOf": [_schema(choice) for choice in choices]}
    kind = bare(choices[0])
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if is_record(kind):
        return {"$ref": f"#/definitions/{kind.__name__}"}
    if origin is dict:
        return {"type": ["object", "null"], "additionalProperties": _schema(inner[1])}
    if origin in (list, tuple):
        return {"type": ["array", "null"], "items": _schema(inner[0])}
    if origin is Literal:
        return {"enum": [*inner, None]}
    return {"type": [*_JSON.get(kind, _TEXT), "null"]}


def _definition(record: Any) -> dict[str, Any]:
    config, described = record.__struct_config__, _descriptions(record)
    properties: dict[str, Any] = {config.tag_field: {"const": config.tag}} if config.tag else {}
    for key, field in fields_of(record).items():
        properties[key] = {"description": described[field.name], **_schema(field.type)}
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def json_schema() -> str:
    definitions = {record.__name__: _definition(record) for record in _records(Recipe)}
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "tsipkg recipe"}
    schema = head | definitions.pop("Recipe") | {"definitions": definitions}
    return json.dumps(schema, indent=1) + "\n"


def _type_words(kind: Any) -> str:
    if len(choices := choices_of(kind)) > 1:
        return " or ".join(map(_type_words, choices))
    kind = bare(choices[0])
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if is_record(kind):
        return f"[{kind.__name__}](#{kind.__name__.lower()})"
    if origin is Literal:
        return " or ".join(f"`{choice}`" for choice in inner)
    if origin is dict:
        return f"mapping of {_type_words(inner[1])}"
    return f"list of {_type_words(inner[0])}" if origin else _WORDS[kind]


def _default_words(field: msgspec.structs.FieldInfo) -> str:
    value = field.default
    if field.required:
        return "required"
    if isinstance(value, Path):
        return f"the shipped `{value.name}`"
    shown = isinstance(value, str | int | float | tuple) and value not in ("", ())
    return f"`{value if isinstance(value, str) else json.dumps(value)}`" if shown else ""


def markdown() -> str:
    """A table for each kind of record."""
    lines = []
    for record in dict.fromkeys(_records(Recipe)):
        tag, described = record.__struct_config__.tag, _descriptions(record)
        about = " ".join(record.__doc__.split()) + (f" Its `kind` is `{tag}`." if tag else "")
        lines += [f"### {record.__name__}", "", about, ""]
        lines += ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        for key, field in fields_of(record).items():
            cells = (
                f"`{key}`",
                _type_words(field.type),
                _default_words(field),
                described[field.name],
            )
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        lines.append("")
    return "\n".join(lines)
