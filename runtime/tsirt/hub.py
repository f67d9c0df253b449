"""From what a user names as a model to a GGUF file on this machine."""

import fcntl
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tsirt.errors import TsirtError

# Part of every cached name: raise it when `convert` starts to write something else.
FORMAT = 1

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_REMEDY = (
    "name a GGUF file, a Hugging Face folder or a hub model "
    "such as HuggingFaceTB/SmolLM2-135M-Instruct"
)
_SOURCES = ("*.json", "*.jinja", "*.safetensors")
# Repositories keep further copies of the weights in subfolders and as `consolidated`.
_COPIES = ("*/*", "consolidated*")


def resolve_model(name_or_path: str, cache: Path | None = None) -> Path:
    """The GGUF file for a GGUF file, a Hugging Face folder or a hub name such as `owner/model`.

    The last two are converted to F32 once and kept in `cache`. A folder is converted again when
    its files change; a hub name never is, so it needs no network after the first time.
    """
    path = _expand(name_or_path)
    if path.is_file():
        return path
    _check_source(name_or_path, path)
    cache = cache or default_cache()
    name = path.resolve().name
    if path.is_dir():
        home, state = cache / f"{name}-{_digest(path.resolve())}", _folder_state(path)
    else:
        home, state = cache / name_or_path.replace("/", "--"), "hub"
    target = home / f"{state}-v{FORMAT}" / f"{name}.gguf"
    try:
        if _is_whole(target):
            # tsipkg drops the longest unused entries when the cache is full.
            with suppress(OSError):
                os.utime(home)
            return target
        with _turn(home):
            if not _is_whole(target):
                # Older conversions of this model, and whatever a killed run left.
                for stale in filter(Path.is_dir, list(home.iterdir())):
                    shutil.rmtree(stale)
                print(f"tsirt: converting {name_or_path} to {target}", file=sys.stderr)
                convert_model(name_or_path, target)
                _receipt(target).touch()
    except OSError as error:
        raise TsirtError(
            f"cannot keep the model in {cache}: {error.strerror}; "
            "set TSIPKG_CACHE_DIR to a writable folder with room"
        ) from None
    return target


def convert_model(name_or_folder: str, output: Path, outtype: str = "f32") -> None:
    """Write a Hugging Face folder, or a model of the hub, to `output` as GGUF."""
    from tsirt.convert import check_config, convert

    path = _expand(name_or_folder)
    _check_source(name_or_folder, path)
    folder = path
    if not path.is_dir():
        # A model that cannot be converted is refused before gigabytes of it are fetched.
        check_config(_download(name_or_folder, ("config.json",)))
        folder = _download(name_or_folder, _SOURCES)
    convert(folder, output, name=path.resolve().name, outtype=outtype)


def default_cache() -> Path:
    """The folder that tsipkg uses too, so that a model is converted once for both."""
    if own := os.environ.get("TSIPKG_CACHE_DIR"):
        return _expand(own) / "models"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tsipkg" / "models"


def _expand(given: str) -> Path:
    if not given:
        raise TsirtError(f"no model at an empty name; {_REMEDY}")
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for an unknown user)


def _receipt(model: Path) -> Path:
    """An empty file named for the model's size, by which one that was cut short shows."""
    return model.with_name(f"{model.stat().st_size}.bytes")


def _is_whole(model: Path) -> bool:
    return model.is_file() and _receipt(model).exists()


def _check_source(given: str, path: Path) -> None:
    if path.is_file():
        raise TsirtError(f"{given} is a file; name a Hugging Face folder or a hub model")
    if not path.is_dir() and (not _HUB_NAME.fullmatch(given) or path.suffix.lower() == ".gguf"):
        raise TsirtError(f"no model at {given}; {_REMEDY}")


def _download(name: str, patterns: tuple[str, ...]) -> Path:
    try:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars
    except ImportError:
        raise TsirtError(
            f"no model at {name}, and fetching it from the hub needs the huggingface_hub "
            "package; install that, or run `tsirt convert` elsewhere and copy the file here"
        ) from None
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        return Path(
            snapshot_download(name, allow_patterns=list(patterns), ignore_patterns=list(_COPIES))
        )
    except Exception as error:  # The client lets the errors of its HTTP library through.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise TsirtError(
            f"{name} is no file or folder, and the hub did not give it: {cause}\n"
            "Check the name and the network; a gated model needs HF_TOKEN."
        ) from None


def _folder_state(folder: Path) -> str:
    files = sorted(path for pattern in _SOURCES for path in folder.glob(pattern) if path.is_file())
    # The change time moves even where an editor or `cp -p` keeps the modification time.
    return _digest([(p.name, (s := p.stat()).st_size, s.st_ctime_ns, s.st_ino) for p in files])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Wait until no other process converts into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
