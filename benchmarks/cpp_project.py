"""A generated C++ project, shaped like an inference engine's checkout.

Two shared libraries, a static one and a program ship. Tests and examples build by default but do
not ship, and most files are documents and backends that are switched off. Translation units use
the standard library, and a few of them take many times longer than the rest.
"""

import os
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.lab import environment
from tsipkg import process


@dataclass(frozen=True)
class Size:
    units: tuple[int, ...]
    """For each shipped translation unit, how many record types it defines. 0 is plain C++."""
    unshipped: int
    other_files: int


SIZES = {
    "tiny": Size((0, 0, 0), 1, 10),
    "small": Size((6, 2, 1, 1, 0, 0), 4, 100),
    "large": Size((24, 12, 7, 5, 3, 3, *[2] * 4, *[1] * 8, *[0] * 6), 24, 1200),
}
RECIPE = """\
extends: linux
name: engine
version: 1.0.0
steps:
  native: {kind: cmake, ship: [engine-cli]}
smoke:
  checks:
    sums: {run: engine-cli, expect: checksum}
"""
_AUTHOR = {"NAME": "bench", "EMAIL": "bench@invalid", "DATE": "1700000000 +0000"}
GIT_SETTINGS = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (
        ("NAME", "bench"),
        ("EMAIL", "bench@invalid"),
        ("DATE", "1700000000 +0000"),
    )
} | {"GIT_CONFIG_GLOBAL": os.devnull}

_LIBRARIES = ("tensor", "model", "common")
_ALWAYS = ("algorithm", "map", "memory", "sstream", "string", "unordered_map", "vector")
_SOMETIMES = ("chrono", "filesystem", "fstream", "functional", "mutex", "random", "set", "thread")
_WORDS = "tensor layer token cache batch device buffer graph kernel weight row scale".split()  # noqa: SIM905
_CMAKE = """\
cmake_minimum_required(VERSION 3.16)
project(engine C CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(include)
add_library(tensor SHARED @tensor@)
add_library(model SHARED @model@)
set_target_properties(tensor model PROPERTIES VERSION 1.0.0 SOVERSION 1)
target_link_libraries(model PUBLIC tensor)
add_library(common STATIC @common@)
target_link_libraries(common PUBLIC model)
add_executable(engine-cli tools/cli.cpp)
target_link_libraries(engine-cli common)
install(TARGETS engine-cli tensor model)
foreach(source @unshipped@)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} common)
endforeach()
"""
_RECORD = """
struct Record@ {
    std::string name;
    std::vector<float> values;
    long rank;
};

long tally@(int count) {
    std::vector<Record@> records;
    std::map<std::string, std::shared_ptr<Record@>> by_name;
    std::unordered_map<long, std::vector<Record@>> by_rank;
    for (int i = 0; i < count; ++i)
        records.push_back({"t" + std::to_string(i), std::vector<float>(i % 7, 1.5f), i * 31L % 17});
    std::sort(records.begin(), records.end(),
              [](const Record@ &a, const Record@ &b) { return a.rank + @ < b.rank + @; });
    std::ostringstream text;
    for (const auto &record : records) {
        by_name[record.name] = std::make_shared<Record@>(record);
        by_rank[record.rank].push_back(record);
        text << record.name << ' ' << record.values.size() << '\\n';
    }
    return static_cast<long>(text.str().size() + by_name.size() + by_rank.size());
}
"""
_PLAIN = """
long dot(int count) {
    long sum = 0;
    for (int i = 0; i < count; ++i) sum += i * (count - i);
    return sum;
}
"""


def _unit(name: str, records: int, chance: random.Random) -> str:
    headers = [*_ALWAYS, *chance.sample(_SOMETIMES, 3)] if records else ["cstdint"]
    includes = "".join(f"#include <{header}>\n" for header in sorted(headers))
    body = "".join(_RECORD.replace("@", str(number)) for number in range(records))
    calls = "".join(f" + tally{number}(count)" for number in range(records))
    return (
        f'#include "engine.h"\n\n{includes}\nnamespace {{\n{_PLAIN}{body}}}\n\n'
        f"long {name}(int count) {{ return dot(count){calls}; }}\n"
    )


def _main(functions: list[str]) -> str:
    total = " + ".join(f"{name}(count + 20)" for name in functions)
    return (
        "#include <cstdio>\n\n"
        f'int main(int count, char **) {{ return std::printf("checksum %ld\\n", {total}) < 0; }}\n'
    )


def prose(chance: random.Random, lines: int) -> str:
    return "".join(f"// {' '.join(chance.choices(_WORDS, k=10))}\n" for _ in range(lines))


def other_files(count: int) -> Iterator[tuple[str, str]]:
    """Files that no target reads, of about 5 kB each."""
    chance = random.Random(count)
    kinds = (("docs", "md"), ("backends", "cu"), ("backends", "h"), ("shaders", "comp"))
    for number in range(count):
        folder, suffix = kinds[number % len(kinds)]
        name = f"{folder}/part{number // 100}/file{number}.{suffix}"
        yield name, prose(chance, chance.randint(20, 130))


def sources(size: Size) -> dict[str, str]:
    chance = random.Random(0)
    tree = dict(other_files(size.other_files))
    lists: dict[str, list[str]] = {name: [] for name in (*_LIBRARIES, "unshipped")}
    shipped = [f"part{number}" for number in range(len(size.units))]
    for number, records in enumerate(chance.sample(size.units, len(size.units))):
        library = _LIBRARIES[number % len(_LIBRARIES)]
        lists[library].append(path := f"src/{library}/{shipped[number]}.cpp")
        tree[path] = _unit(shipped[number], records, chance)
    for number in range(size.unshipped):
        name, records = f"check{number}", min(chance.choice((1, 1, 2, 3)), max(size.units))
        lists["unshipped"].append(path := f"{('tests', 'examples')[number % 2]}/{name}.cpp")
        tree[path] = _unit(name, records, chance) + _main([name, shipped[0]])
    cmake = _CMAKE
    for name, paths in lists.items():
        cmake = cmake.replace(f"@{name}@", " ".join(paths))
    return tree | {
        "CMakeLists.txt": cmake,
        "include/engine.h": "#pragma once\n" + "".join(f"long {n}(int);\n" for n in shipped),
        "tools/cli.cpp": '#include "engine.h"\n' + _main(shipped),
        ".gitignore": "/dist/\n",
    }


def git(folder: Path, *words: object) -> str:
    argv = ["git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", *map(str, words)]
    return process.output(argv, cwd=folder, env=environment(**GIT_SETTINGS))


def commit(folder: Path, tree: Mapping[str, str]) -> str:
    """Write and commit `tree`, in a new repository if need be. Returns the commit's id."""
    for name, text in tree.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Change")
    return git(folder, "rev-parse", "HEAD")


def generate(folder: Path, size: Size) -> Path:
    commit(folder, sources(size) | {"tsipkg.yaml": RECIPE})
    return folder
