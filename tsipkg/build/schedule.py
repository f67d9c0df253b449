"""Starting the longest compilations first, so that no core idles while the last one finishes."""

import functools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from tsipkg import files

RANKED = 48
# Deeper than any real chain of links, so that the ranks outweigh those chains.
_HEAD_START = 8
_INCLUDE = re.compile(rb'(?m)^[ \t]*#[ \t]*include[ \t]*["<](?:[^">\n]*/)?([^">/\n]+)')
_CXX_FACTOR = 4


class _Command(msgspec.Struct):
    file: str
    output: str = ""


def heaviest_objects(
    build: Path, targets: Collection[str], source: Path, names: Iterable[str]
) -> list[str]:
    """The objects of `targets`, by the bytes of the project's own code that each one reads."""
    by_name = {os.fsencode(name.rpartition("/")[2]): f"{source}/{name}" for name in names}

    @functools.cache
    def scan(path: str) -> tuple[int, frozenset[str]]:
        text = Path(path).read_bytes() if Path(path).is_file() else b""
        return len(text), frozenset(by_name[n] for n in _INCLUDE.findall(text) if n in by_name)

    def weight(command: _Command) -> int:
        # Two levels find the large single-header libraries, in time that stays linear.
        direct = scan(command.file)[1]
        headers = direct.union(*(scan(path)[1] for path in direct))
        size = 3 * scan(command.file)[0] + sum(scan(path)[0] for path in headers)
        return size * (1 if command.file.endswith(".c") else _CXX_FACTOR)

    commands = files.load_json(build / "compile_commands.json", list[_Command]) or []
    owners = ((re.search(r"CMakeFiles/([^/]+)\.dir/", each.output), each) for each in commands)
    wanted = [command for owner, command in owners if owner and owner[1] in targets]
    ranked = sorted(wanted, key=weight, reverse=True)[:RANKED]
    return [command.output.removeprefix(f"{build}/") for command in ranked]


def write_order(build: Path, objects: list[str]) -> list[str]:
    """Ninja's arguments that build `objects` in this order, before the rest.

    Ninja starts whatever has the longest chain of edges behind it. It has no other notion of
    priority, so each object is given a chain of empty edges as long as its rank.
    """
    lines = [
        "include build.ninja",
        "rule tsipkg_order",
        "  command = :",
        "  description = ordering",
    ]
    previous = ""
    for index, name in enumerate([*objects, *[""] * _HEAD_START]):
        escaped = re.sub(r"[$ :]", r"$\g<0>", name)
        lines.append(f"build .order/{index}: tsipkg_order {previous} {escaped}")
        previous = f".order/{index}"
    files.write(build / "ordered.ninja", "\n".join(lines) + "\n")
    return ["-f", "ordered.ninja", previous]
