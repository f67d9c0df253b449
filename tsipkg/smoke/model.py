"""The model of a smoke test, and what tsirt on this machine makes of it."""

import functools
import threading
from dataclasses import dataclass
from pathlib import Path

import tsirt
from tsipkg import cache, files
from tsipkg.digests import key
from tsipkg.errors import UsageError
from tsipkg.smoke.generation import Generation, Request, generate_reference
from tsirt.errors import TsirtError

_TINY_SOURCES = ("tiny.py", "engine/architecture.py")
_one_reference = threading.Lock()


@dataclass(frozen=True)
class Model:
    name: str
    """As the user gave it, less any folder."""
    path: Path
    state: str
    """Changes with its content."""

    def reference(self, seconds: float) -> Generation:
        """tsirt's generation on this machine's CPU. Several targets share one run."""
        with _one_reference:
            generation = _reference(self, seconds)
        if faults := generation.faults():
            raise UsageError(
                f"tsirt, which is the reference, {faults[0]}", "Choose another --model."
            )
        return generation


@functools.lru_cache(maxsize=4)
def _reference(model: Model, seconds: float) -> Generation:
    return generate_reference(Request(model.path, seconds=seconds))


def _write_tiny(folder: Path) -> None:
    from tsirt.tiny import write_tiny_model

    write_tiny_model(folder / "tiny.gguf")
    files.write(folder / "sha256", files.sha256(folder / "tiny.gguf"))


def _tiny() -> Model:
    version = key([files.sha256(Path(tsirt.__file__).parent / name) for name in _TINY_SOURCES])

    def intact(folder: Path) -> bool:
        return files.sha256(folder / "tiny.gguf").encode() == (folder / "sha256").read_bytes()

    folder = cache.entry("models", f"tiny-{version[:12]}", _write_tiny, intact)
    return Model("tiny", folder / "tiny.gguf", version)


def find_model(chosen: str | None) -> Model:
    """A GGUF file, a Hugging Face folder or hub name; by default, a tiny one made from a seed."""
    from tsirt.header import read_header
    from tsirt.hub import resolve_model

    if chosen is None:
        return _tiny()
    try:
        path = resolve_model(chosen, cache.area("models")).absolute()
        parts = read_header(path).paths
    except TsirtError as error:
        raise UsageError(f"--model: {error}") from error
    states = [(part, (now := part.stat()).st_ino, now.st_size, now.st_ctime_ns) for part in parts]
    return Model(Path(chosen).name if Path(chosen).exists() else chosen, path, key(states))
