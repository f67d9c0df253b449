"""What a step made, kept by content in the user's cache so that any clone can have it back."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from tsipkg import cache, files
from tsipkg.digests import Digests, key

LINK = "link:"


@dataclass(frozen=True)
class Made:
    """A step's results where it left them, by their paths under `out`."""

    files: dict[str, Path]
    shipped: tuple[str, ...]
    read: Iterable[str] = ()
    """Absolute paths of what it read, as far as its tool tells. A folder's ends in a slash."""
    tools: dict[str, str] = field(default_factory=dict)


class Result(msgspec.Struct, frozen=True):
    products: dict[str, str]
    executable: tuple[str, ...]
    shipped: tuple[str, ...]
    tools: dict[str, str]
    read: dict[str, str]
    """Files beyond the source tree that it read, from the project's root, with their hashes."""
    only_at: str = ""
    """The project's root, if a product holds that path and so is wrong for another clone."""


def _copy(source: Path, destination: Path, executable: bool) -> None:
    with files.replacing(destination) as aside:
        shutil.copyfile(source, aside)
        aside.chmod(0o755 if executable else 0o644)


def _state(path: Path, digests: Digests) -> str:
    return f"{LINK}{path.readlink()}" if path.is_symlink() else digests.of(path)


def _link(path: Path, content: str) -> None:
    with files.replacing(path) as aside:
        aside.symlink_to(content.removeprefix(LINK))


def collect(made: Made, out: Path, root: Path, read: dict[str, str], digests: Digests) -> Result:
    """Bring a step's files to `out`."""
    products = {name: _state(path, digests) for name, path in made.files.items()}
    regular = [name for name in products if not products[name].startswith(LINK)]
    executable = tuple(name for name in regular if os.access(made.files[name], os.X_OK))
    for name, content in products.items():
        if _state(out / name, digests) != content:
            if name in regular:
                _copy(made.files[name], out / name, name in executable)
            else:
                _link(out / name, content)
    bound = any(os.fsencode(root) in (out / name).read_bytes() for name in regular)
    return Result(products, executable, made.shipped, made.tools, read, str(root) if bound else "")


def keep(step_key: str, result: Result, out: Path) -> None:
    objects = cache.area("objects")
    for name, content in result.products.items():
        if not content.startswith(LINK) and not (objects / content).exists():
            _copy(out / name, objects / content, executable=False)
    files.save_state(cache.area("builds") / f"{step_key}.json", result)


def input_state(root: Path, name: str, digests: Digests) -> str:
    """The hash of a file that a step read, or of the names in a folder."""
    path = root / name
    if name.endswith("/") and path.is_dir():
        return key(sorted(entry.name for entry in path.iterdir()))
    return digests.of(path)


def stands(result: Result, root: Path, digests: Digests) -> bool:
    return result.only_at in ("", str(root)) and all(
        input_state(root, name, digests) == digest for name, digest in result.read.items()
    )


def in_place(result: Result, out: Path, digests: Digests) -> bool:
    return all(_state(out / name, digests) == item for name, item in result.products.items())


def restore(step_key: str, out: Path, root: Path, digests: Digests) -> Result | None:
    """Put an earlier result of this very step in `out`, if the cache holds all of it intact."""
    record, objects = cache.area("builds") / f"{step_key}.json", cache.area("objects")
    result = files.load_state(record, Result)
    if result is None or not stands(result, root, digests):
        return None
    for name, content in result.products.items():
        if _state(out / name, digests) == content:
            continue
        if content.startswith(LINK):
            _link(out / name, content)
            continue
        with suppress(FileNotFoundError):
            _copy(objects / content, out / name, name in result.executable)
            os.utime(objects / content)
        if digests.of(out / name) != content:
            files.remove(objects / content)
            return None
    record.touch()
    return result


def prune(out: Path, products: Mapping[str, str]) -> None:
    """Leave only `products` in `out`."""
    for top, folders, names in os.walk(out):
        for path in (Path(top, name) for name in names + folders):
            stale = str(path.relative_to(out)) not in products
            if stale and (path.is_symlink() or not path.is_dir()):
                path.unlink()
