"""What CMake says about a configured project, through its file API."""

import shlex
from pathlib import Path
from typing import Any

import msgspec

from tsipkg import files

_API = ".cmake/api/v1"
_CLIENT = "client-tsipkg"
_KINDS = ("codemodel-v2", "cache-v2", "cmakeFiles-v1")
LIBRARIES = ("SHARED_LIBRARY", "MODULE_LIBRARY")


class Target(msgspec.Struct, frozen=True):
    kind: str
    folder: str
    """Where it is defined, within the project."""
    artifact: str | None
    installed: bool
    needs: tuple[str, ...]
    flags: tuple[str, ...]
    sources: tuple[str, ...]


class Variable(msgspec.Struct, frozen=True):
    kind: str
    value: str
    help: str


class Model(msgspec.Struct, frozen=True):
    cmake_version: str
    targets: dict[str, Target]
    variables: dict[str, Variable]
    inputs: tuple[str, ...]
    """Absolute paths of the project's files that configuring read."""
    runs_programs: bool = False
    """Configuring ran a program, so it may give another answer at another commit."""

    def closure(self, names: tuple[str, ...]) -> list[str]:
        """`names`, and every target that is built for them."""
        found = dict.fromkeys(names)
        waiting = list(found)
        while waiting:
            new = [name for name in self.targets[waiting.pop()].needs if name not in found]
            found |= dict.fromkeys(new)
            waiting += new
        return list(found)


def ask(build: Path) -> None:
    for kind in _KINDS:
        files.write(build / _API / "query" / _CLIENT / kind, "")


def read_model(build: Path) -> Model:
    reply = build / _API / "reply"

    def load(name: str) -> Any:
        return msgspec.json.decode((reply / name).read_bytes())

    index = load(max(path.name for path in reply.glob("index-*.json")))
    code, cache, read = (load(index["reply"][_CLIENT][kind]["jsonFile"]) for kind in _KINDS)
    source = Path(code["paths"]["source"])
    listed = code["configurations"][0]["targets"]
    names = {entry["id"]: entry["name"] for entry in listed}

    def target(data: Any) -> Target:
        fragments = {
            fragment["fragment"]
            for group in data.get("compileGroups", [])
            for fragment in group.get("compileCommandFragments", [])
        }
        # An object library's artifacts are its objects.
        artifacts = data.get("artifacts") if data["type"] != "OBJECT_LIBRARY" else None
        compiled = [each for each in data.get("sources", []) if "compileGroupIndex" in each]
        return Target(
            kind=data["type"],
            folder=data["paths"]["source"],
            artifact=artifacts[0]["path"] if artifacts else None,
            installed="install" in data,
            needs=tuple(names[n["id"]] for n in data.get("dependencies", []) if n["id"] in names),
            flags=tuple(sorted({word for text in fragments for word in shlex.split(text)})),
            sources=tuple(str(source / each["path"]) for each in compiled),
        )

    def variable(entry: Any) -> Variable:
        properties = {each["name"]: each["value"] for each in entry["properties"]}
        return Variable(entry["type"], entry["value"], properties.get("HELPSTRING", ""))

    own = [e for e in read["inputs"] if not e.get("isCMake") and not e.get("isGenerated")]
    return Model(
        cmake_version=index["cmake"]["version"]["string"],
        targets={entry["name"]: target(load(entry["jsonFile"])) for entry in listed},
        variables={entry["name"]: variable(entry) for entry in cache["entries"]},
        inputs=tuple(dict.fromkeys(str(source / entry["path"]) for entry in own)),
    )
