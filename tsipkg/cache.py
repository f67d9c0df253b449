"""The user's cache folder: toolchains, models, wheels and finished builds, within a size limit."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import platformdirs

from tsipkg import files, progress
from tsipkg.errors import TsipkgError, UsageError

AREAS = ("builds", "ccache", "downloads", "environments", "go", "models", "objects", "probes")
DEFAULT_LIMIT_GB = 20.0
HOUR = 3600
DAY = 24 * HOUR
# A run may use these from its start to its end. It needs the others for moments, but Go notes a
# use only once an hour.
_LONG_IN_USE = ("downloads", "environments", "models")
# TSIPKG_CACHE_DIR may name a folder with a `go` or `models` of the user's: we delete only what is
# named as we name it, by a hash.
_OURS = re.compile(r"(.+-[0-9a-f]{12}|(upstream-)?[0-9a-f]{64}(\.json|\.deflate)?|trimmed-to-\d+)")


def cache_dir() -> Path:
    chosen = os.environ.get("TSIPKG_CACHE_DIR")
    return (
        Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("tsipkg")
    ).resolve()


def area(name: str) -> Path:
    """One of AREAS, made if need be."""
    assert name in AREAS, name
    folder = cache_dir() / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise TsipkgError(
            f"the cache folder {folder.parent} cannot be written",
            "Set TSIPKG_CACHE_DIR to a folder that can.",
        )
    return folder


def _mark(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.whole")


def _lock(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.lock")


def has(area_name: str, name: str) -> bool:
    folder = cache_dir() / area_name / name
    return _mark(folder).exists() and folder.is_dir()


def discard(path: Path) -> None:
    _mark(path).unlink(missing_ok=True)
    files.remove(path)


def holding(folder: Path) -> AbstractContextManager[None]:
    """While this lasts, nobody else makes or mends the entry."""
    return files.turn(_lock(folder), folder.name)


def entry(
    area_name: str,
    name: str,
    make: Callable[[Path], object],
    intact: Callable[[Path], bool] = lambda _: True,
) -> Path:
    """A cached folder that `make` fills once, in place, since such folders may hold their path.

    A mark beside it, written last, says that it is whole and when it was last used. One that is
    not `intact` is made again.
    """
    folder = area(area_name) / name

    def usable() -> bool:
        with suppress(FileNotFoundError):
            return has(area_name, name) and intact(folder)
        return False

    if not usable():
        with holding(folder):
            if not usable():
                if has(area_name, name):
                    progress.warn(f"{folder} is damaged, and is made again")
                discard(folder)
                folder.mkdir()
                try:
                    make(folder)
                except BaseException:
                    files.remove(folder)
                    raise
                _mark(folder).touch()
    _mark(folder).touch()
    return folder


def limit_bytes() -> int:
    text = os.environ.get("TSIPKG_CACHE_LIMIT_GB") or DEFAULT_LIMIT_GB
    with suppress(ValueError, OverflowError):
        if (limit := int(float(text) * 1e9)) >= 0:
            return limit
    raise UsageError(
        f"TSIPKG_CACHE_LIMIT_GB is '{text}'", "Give a number of gigabytes, such as 20."
    )


def size(path: Path) -> int:
    """Bytes under `path`. A file with several names is shared out between them."""
    total = 0
    walked = [f"{top}/{name}" for top, _, names in os.walk(path) for name in names]
    for name in walked or [str(path)]:
        with suppress(FileNotFoundError):
            status = os.lstat(name)
            total += status.st_size // max(status.st_nlink, 1)
    return total


def _entries(area_name: str) -> Iterator[Path]:
    """What is ours in an area, whole or not. An entry's mark and lock go with it."""
    folder = cache_dir() / area_name
    if area_name == "go":
        yield from folder.glob("build/[0-9a-f][0-9a-f]/*-[ad]")
        return
    for name in {re.sub(r"\.(whole|lock)$", "", path.name) for path in folder.glob("*")}:
        hub_model = area_name == "models" and "--" in name and (folder / name / "lock").exists()
        if hub_model or _OURS.fullmatch(name) or files.ASIDE.fullmatch(name):
            yield folder / name


def _drop(path: Path) -> None:
    if not _lock(path).exists():
        discard(path)
        return
    with holding(path):
        discard(path)
        _lock(path).unlink()


def trim() -> None:
    """Once an hour, drop what kills left, then the longest unused entries until the cache fits.

    ccache keeps to a quarter of the limit by itself. What another run may be using stays.
    """
    limit, now = limit_bytes(), time.time()
    stamp = area("probes") / f"trimmed-to-{limit}"
    if stamp.exists() and now - stamp.stat().st_mtime < HOUR:
        return
    stamp.touch()
    excess, idle = -(limit * 3 // 4), []
    for name in set(AREAS) - {"ccache"}:
        for path in _entries(name):
            # Another run may be trimming too, and a shared cache holds other users' entries.
            with suppress(OSError):
                whole = _mark(path).exists()
                used, weight = (_mark(path) if whole else path).lstat().st_mtime, size(path)
                if now - used > (DAY if name in _LONG_IN_USE else 2 * HOUR):
                    if files.ASIDE.fullmatch(path.name) or (not whole and _lock(path).exists()):
                        _drop(path)
                        continue
                    idle.append((used, weight, path))
                excess += weight
    for _, weight, path in sorted(idle):
        if excess <= 0:
            break
        progress.detail(f"dropping {path} from the cache")
        with suppress(OSError):
            _drop(path)
            excess -= weight


def empty() -> None:
    root = cache_dir()
    for name in set(AREAS) - {"ccache", "go"}:
        for path in _entries(name):
            _drop(path)
    for path in root.glob("ccache/*"):
        if re.fullmatch(r"[0-9a-f]|lock|tmp|distcc", path.name):
            files.remove(path)
    if (root / "go/build/00").is_dir():
        files.remove(root / "go/build")
    for name in AREAS:
        with suppress(OSError):
            (root / name).rmdir()
