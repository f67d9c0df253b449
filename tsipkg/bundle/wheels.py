"""The locked wheels that tsirt needs on a target."""

import os
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from tsipkg import cache, files, process, progress
from tsipkg.digests import key
from tsipkg.errors import TsipkgError
from tsipkg.shipped_data import TOOLCHAINS

PYTHON = "3.11"
LOCK = TOOLCHAINS / "tsirt-wheels.txt"
_ARCHES = ("x86_64", "aarch64")
_PLATFORMS = ("manylinux_2_28", "manylinux_2_27", "manylinux_2_17", "manylinux2014")
# Installed without their own requirements, of which gguf has several that tsirt never imports.
_NAMES = (
    *("gguf", "numpy", "pyyaml", "regex", "jinja2", "markupsafe"),
    *("starlette", "anyio", "idna", "typing-extensions", "uvicorn", "click", "h11"),
)
# Tests, stubs and what only serves to compile extensions: a third of the bytes.
_LEFT_OUT = (
    *("*/tests/*", "*.pyi", "*.pxd", "*.h", "*.a", "*.c", "*_tests.*.so", "*.dist-info/RECORD"),
    *("numpy/f2py/*", "numpy/distutils/*", "numpy/random/_examples/*", "gguf/scripts/*"),
    *("yaml/*.so", "_yaml/*"),
)


def _download(arch: str, folder: Path, *wanted: str | Path) -> list[Path]:
    """pip does it, so that the user's index, proxy and certificate settings apply."""
    argv = [sys.executable, "-m", "pip", "download", "--quiet", "--no-input", "--no-deps"]
    argv += ["--disable-pip-version-check", "--only-binary=:all:", "--implementation=cp"]
    argv += [f"--python-version={PYTHON}", *(f"--platform={tag}_{arch}" for tag in _PLATFORMS)]
    done = process.capture([*argv, "--dest", folder, *wanted], cwd=folder, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().splitlines()
        raise TsipkgError(
            "\n  ".join([f"pip could not fetch tsirt's libraries for {arch}:", *said[-6:]]),
            "Check the network and pip's index settings. After one download, none is needed.",
        )
    return sorted(folder.glob("*.whl"))


def unpacked_wheels(arch: str) -> Path:
    """A folder to import them from. They are downloaded once per user."""
    import zipfile

    def make(folder: Path) -> None:
        with progress.activity(f"fetch tsirt's libraries for {arch}") as work:
            wheels = _download(arch, folder, "--require-hashes", "-r", LOCK)
            for wheel in wheels:
                with zipfile.ZipFile(wheel) as members:
                    for name in members.namelist():
                        if not any(fnmatchcase(name, glob) for glob in (*_LEFT_OUT, "*/")):
                            Path(members.extract(name, folder / "site")).chmod(0o644)
                wheel.unlink()
            files.save_state(folder / "hashes", _hashes(folder / "site"))
            work.outcome = f"{len(wheels)} wheels"

    def intact(folder: Path) -> bool:
        return files.load_state(folder / "hashes", dict[str, str]) == _hashes(folder / "site")

    name = f"tsirt-{arch}-{key(files.sha256(LOCK), _LEFT_OUT)[:12]}"
    return cache.entry("downloads", name, make, intact) / "site"


def files_under(folder: Path) -> dict[str, Path]:
    """By path under `folder`, without bytecode."""
    return {
        path.relative_to(folder).as_posix(): path
        for top, _, names in sorted(os.walk(folder))
        if not top.endswith("__pycache__")
        for path in (Path(top, name) for name in sorted(names))
    }


def _hashes(folder: Path) -> dict[str, str]:
    return {name: files.sha256(path) for name, path in files_under(folder).items()}


def write_wheel_lock() -> bool:
    """Pin the newest wheels, with one hash for each target. True if that changed the lock."""
    import tempfile

    pins: dict[str, set[str]] = {}
    for arch in _ARCHES:
        with tempfile.TemporaryDirectory() as folder:
            for wheel in _download(arch, Path(folder), *(sorted(pins) or _NAMES)):
                pin = "==".join(wheel.name.lower().split("-")[:2])
                pins.setdefault(pin, set()).add(f"--hash=sha256:{files.sha256(wheel)}")
    lines = [f"# What tsirt imports on a board with Python {PYTHON}. Written by `tsipkg lock`."]
    lines += [" \\\n    ".join([pin, *sorted(hashes)]) for pin, hashes in sorted(pins.items())]
    text = "\n".join(lines) + "\n"
    changed = not LOCK.exists() or LOCK.read_text() != text
    files.write(LOCK, text)
    return changed
