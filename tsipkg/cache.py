"""The user's cache folder: toolchains, models, wheels and finished builds, within a size limit."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from tsipkg import files, progress
from tsipkg.errors import TsipkgError, UsageError

# Only these folders are ever deleted, so TSIPKG_CACHE_DIR may name a folder with other things.
AREAS = ("builds", "ccache", "downloads", "environments", "go", "models", "objects", "probes")
DEFAULT_LIMIT_GB = 20.0
DAY = 24 * 3600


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


def has(area_name: str, name: str) -> bool:
    folder = cache_dir() / area_name / name
    return _mark(folder).exists() and folder.is_dir()


def discard(path: Path) -> None:
    _mark(path).unlink(missing_ok=True)
    files.remove(path)


def entry(area_name: str, name: str, make: Callable[[Path], object]) -> Path:
    """A cached folder that `make` fills once, in place, since such folders may hold their path.

    A mark beside it, written last, says that it is whole and when it was last used.
    """
    folder = area(area_name) / name
    if not has(area_name, name):
        with files.turn(folder.with_name(f"{name}.lock"), name):
            if not has(area_name, name):
                discard(folder)
                folder.mkdir()
                make(folder)
                _mark(folder).touch()
    _mark(folder).touch()
    return folder


def limit_bytes() -> int:
    text = os.environ.get("TSIPKG_CACHE_LIMIT_GB") or DEFAULT_LIMIT_GB
    try:
        return int(float(text) * 1e9)
    except (ValueError, OverflowError):
        raise UsageError(
            f"TSIPKG_CACHE_LIMIT_GB is '{text}'", "Give a number of gigabytes, such as 20."
        ) from None


def size(path: Path) -> int:
    """Bytes under `path`. A file with several names is shared out between them."""
    total = 0
    walked = [f"{top}/{name}" for top, _, names in os.walk(path) for name in names]
    for name in walked or [str(path)]:
        with suppress(FileNotFoundError):
            status = os.lstat(name)
            total += status.st_size // max(status.st_nlink, 1)
    return total


def trim() -> None:
    """Once an hour, drop the longest unused entries until the cache fits its limit.

    ccache keeps to a quarter of the limit by itself. What was used in the last day stays, as
    another run may be using it.
    """
    root, limit, now = cache_dir(), limit_bytes(), time.time()
    stamp = area("probes") / f"trimmed-to-{limit}"
    if stamp.exists() and now - stamp.stat().st_mtime < 3600:
        return
    stamp.touch()
    entries = []
    for name in set(AREAS) - {"ccache", "probes"}:
        for path in (root / name).glob("*"):
            if path.suffix not in (".whole", ".lock"):
                with suppress(FileNotFoundError):
                    used = (_mark(path) if _mark(path).exists() else path).lstat().st_mtime
                    entries.append((used, size(path), path))
    excess = sum(entry[1] for entry in entries) - limit * 3 // 4
    for used, weight, path in sorted(entries):
        if excess <= 0 or now - used < DAY:
            break
        progress.detail(f"dropping {path} from the cache")
        discard(path)
        excess -= weight


def empty() -> None:
    for name in AREAS:
        # Marks go first, so that a kill leaves no half folder that passes for whole.
        for mark in (cache_dir() / name).glob("*.whole"):
            mark.unlink()
        files.remove(cache_dir() / name)
