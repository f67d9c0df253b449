"""YAML as a tree of text that remembers where each value stands.

PyYAML's own loaders turn glibc `2.30` into 2.3 and keep the last of two equal keys, so this
builds the tree from its parser's events.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from tsipkg.errors import UsageError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000  # with every alias counted as what it stands for
REPLACE = "!replace"


@dataclass(frozen=True, slots=True)
class Node:
    """`line` is that of the value's key, if it has one."""

    value: "str | list[Node] | dict[str, Node] | None"
    file: Path
    line: int
    replaces: bool = False
    weight: int = 1
    depth: int = 0

    def error(self, cause: str, remedy: str = "") -> UsageError:
        return UsageError(cause, remedy, file=self.file, line=self.line)


def read_nodes(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", "Check the path.") from error
    if len(data) > MAX_BYTES:
        raise UsageError(f"larger than the limit of {MAX_BYTES} bytes", "Split it.", file=path)
    events = yaml.parse(data, Loader=yaml.CSafeLoader)
    documents = []
    try:
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                documents.append(_node(event, events, path, {}, 0))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        tabbed = b"\t" in b"".join(data.splitlines()[line - 1 : line])
        raise UsageError(
            f"not valid YAML: {error.problem} {error.context or ''}".strip(),
            "Indent with spaces, not tabs." if tabbed else "Check indentation, quotes and colons.",
            file=path,
            line=line,
        ) from error
    except yaml.YAMLError as error:
        cause = str(error).splitlines()[0]
        raise UsageError(f"not text: {cause}", "Save it as UTF-8.", file=path) from error
    filled = [document for document in documents if document.value is not None]
    if len(filled) > 1:
        raise filled[1].error("a second YAML document starts here", "Remove the '---' above it.")
    return filled[0] if filled else Node({}, path, 1)


def _node(
    event: yaml.Event, events: Iterator[yaml.Event], file: Path, anchors: dict[str, Node], at: int
) -> Node:
    assert isinstance(event, yaml.NodeEvent) and event.start_mark
    tag = getattr(event, "tag", None)
    node = Node(None, file, event.start_mark.line + 1, replaces=tag == REPLACE)
    too_deep = f"nested deeper than the limit of {MAX_DEPTH} levels"
    if tag not in (None, REPLACE, "tag:yaml.org,2002:str"):
        raise node.error(f"unknown tag {tag}", "Quote a value that starts with '!'.")
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise node.error(f"*{event.anchor} has no anchor", "Quote a value that starts with *.")
        if at + anchors[event.anchor].depth > MAX_DEPTH:
            raise node.error(too_deep, "Use fewer aliases.")
        return anchors[event.anchor]
    if isinstance(event, yaml.ScalarEvent):
        if event.style or event.value not in ("", "~", "null", "Null", "NULL"):
            node = replace(node, value=event.value)
    else:
        if at >= MAX_DEPTH:
            raise node.error(too_deep, "Flatten it.")
        children, weight = [], 1
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            children.append(_node(inner, events, file, anchors, at + 1))
            if (weight := weight + children[-1].weight) > MAX_VALUES:
                raise node.error(
                    f"more than the limit of {MAX_VALUES} values", "Use fewer aliases."
                )
        value = children if isinstance(event, yaml.SequenceStartEvent) else _mapping(children)
        depth = 1 + max((child.depth for child in children), default=0)
        node = replace(node, value=value, weight=weight, depth=depth)
    if event.anchor:
        anchors[event.anchor] = node
    return node


def _mapping(children: list[Node]) -> dict[str, Node]:
    pairs: dict[str, Node] = {}
    for name, value in zip(children[::2], children[1::2], strict=True):
        if not isinstance(name.value, str):
            raise name.error("a key must be text", "Quote it.")
        if name.value in pairs:
            first = pairs[name.value].line
            raise name.error(f"'{name.value}' is repeated from line {first}", "Keep one of them.")
        pairs[name.value] = replace(value, line=name.line)
    if shared := pairs.pop("<<", None):
        for source in shared.value if isinstance(shared.value, list) else [shared]:
            if not isinstance(source.value, dict):
                raise shared.error("'<<' needs a mapping", "Point it at an anchored mapping.")
            pairs |= {name: node for name, node in source.value.items() if name not in pairs}
    return pairs


def merge(base: Node, over: Node) -> Node:
    """Mappings merge by key and lists are joined; anything else, or `!replace`, replaces."""
    if over.replaces:
        return over
    if isinstance(base.value, dict) and isinstance(over.value, dict):
        merged = dict(base.value)
        for name, node in over.value.items():
            if name in merged and node.value is None:
                del merged[name]
            else:
                merged[name] = merge(merged[name], node) if name in merged else node
        return replace(over, value=merged)
    if isinstance(base.value, list) and isinstance(over.value, list):
        return replace(over, value=base.value + over.value)
    return over
