"""The matrix file: which models and prompts run on which devices, bundles and hosts."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from tsipkg.errors import UsageError, nearest
from tsipkg.recipe.document import Record, load
from tsipkg.recipe.schema.build import Line, Macro, Name
from tsipkg.recipe.schema.smoke import Kibibytes, Seconds
from tsipkg.smoke.generation import PROMPT, TOKENS

HERE = "here"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Linux passes no longer word to a program, and over ssh the whole command is one.
MAX_PROMPT_BYTES = 16 << 10

Count = Annotated[int, Meta(ge=1, le=4096, description="a whole number from 1 to 4096")]
Url = Annotated[
    str,
    Meta(
        pattern=r"^https?://[^\s@?#]+$(?!\n)",
        description="an address such as http://board:11434, with no password in it",
    ),
]


class KnownFailure(Record, frozen=True, kw_only=True):
    """A failure that is expected, and so does not fail the validation."""

    reason: Line
    """Why it fails."""
    message: Line = ""
    """Text that its log or its verdict holds."""
    status: Annotated[int, Meta(ge=1, le=255, description="a status from 1 to 255")] | None = None
    """Its exit status."""
    devices: tuple[Name, ...] = ()
    """The devices on which it fails. Default: all."""

    def __post_init__(self) -> None:
        if not self.message.strip() and self.status is None:
            raise ValueError("give 'message' or 'status', so that no other failure passes for it.")


class Model(Record, frozen=True, kw_only=True):
    """A model, and where each kind of run finds it."""

    file: Line = ""
    """A GGUF file or a Hugging Face folder on this machine, or a name on the hub."""
    board_file: Line = ""
    """The absolute path of a GGUF file that the boards have, to be used in place of a copy."""
    ollama: Line = ""
    """Its name on an Ollama server that has it, to be used in place of an upload."""
    arguments: tuple[str, ...] = ()
    """More flags for tsirt or llama.cpp, such as `[-c, 12288]`."""
    known_failure: KnownFailure | None = None
    """How it is expected to fail."""

    def __post_init__(self) -> None:
        if self.board_file and not self.board_file.startswith("/"):
            raise ValueError("'board_file' must be an absolute path.")


class Bundle(Record, frozen=True, kw_only=True):
    """An archive, and how it is run."""

    archive: Path | None = None
    """Default: `--bundle`, or else what the recipe packages now."""
    program: Line = ""
    """`tsirt`, `ollama` or one with llama.cpp's flags. Default: found by its name."""
    hosts: tuple[Line, ...] = ()
    """In place of the matrix's."""
    devices: tuple[Name, ...] = ()
    """In place of the matrix's."""
    environment: dict[Macro, Line] = {}
    """The program's environment variables."""
    libraries: tuple[Path, ...] = ()
    """Folders with the SDK's libraries, for a run off the board. A recipe's SDK is known."""


class Matrix(Record, frozen=True, kw_only=True):
    """Every model runs on every prompt, device, bundle and host."""

    models: dict[Name, Line | Model] = {}
    """By name. Text alone is a `file`. Default: SmolLM2-135M-Instruct."""
    prompts: tuple[str, ...] = (PROMPT,)
    """The texts to continue."""
    sweep: tuple[Count, ...] = (1,)
    """How many times over each prompt is given, as in `[1, 2, 3, 4, 5]`."""
    tokens: Count = TOKENS
    """How many to generate."""
    devices: tuple[Name, ...] = ()
    """As `--device` names them. The CPU, `none`, always runs. Default: the bundle's own."""
    hosts: tuple[Line, ...] = (HERE,)
    """Boards as ssh names them, and `here`."""
    bundles: dict[Name, Path | Bundle] = {}
    """By name. Text alone is an `archive`. Default, if there is no server: the current ones."""
    servers: dict[Name, Url] = {}
    """Running Ollama servers, by name."""
    baseline: Name | None = None
    """The bundle or server with whose text and speed the others are compared."""
    dropped: tuple[Line, ...] = ()
    """Globs of the baseline's programs that are no longer shipped, on purpose."""
    slowdown: Annotated[float, Meta(gt=1, le=1000, description="a ratio above 1, as 1.2")] = 1.2
    """A run is flagged if it takes more than this many times the baseline's time."""
    seconds: Seconds = 900
    """The time after which a run is stopped, and fails."""
    output_kib: Kibibytes = 65536
    """The amount of output after which a run is stopped, and fails."""

    def __post_init__(self) -> None:
        for name in ("prompts", "sweep", "hosts"):
            if not getattr(self, name):
                raise ValueError(f"'{name}' is empty; fill it, or leave it out.")
        if not all(prompt.strip() for prompt in self.prompts):
            raise ValueError("a prompt is empty; fill it, or leave it out.")
        if max(len(p.encode()) + 1 for p in self.prompts) * max(self.sweep) > MAX_PROMPT_BYTES:
            raise ValueError(f"a prompt, swept, is past the limit of {MAX_PROMPT_BYTES >> 10} KiB.")
        if both := self.bundles.keys() & self.servers.keys():
            raise ValueError(f"'{min(both)}' names a bundle and a server; rename one.")
        names = [*self.bundles, *self.servers]
        if self.baseline and self.baseline not in names:
            hint = nearest(self.baseline, names)
            raise ValueError(f"the baseline '{self.baseline}' is no bundle or server. {hint}")
        if self.baseline and len(names) == 1:
            raise ValueError("only the baseline would run. Add the current bundle as `new: {}`.")


def load_matrix(
    path: Path | None, models: Sequence[str] = (), hosts: Sequence[str] = (), bundle: bool = False
) -> Matrix:
    """The file, or the defaults, under the command line's choices. Each model is then a `Model`.

    One of `models` may be a name in the file. `bundle` says that an archive was named.
    """
    matrix = load(path, Matrix) if path else Matrix()
    folder = path.absolute().parent if path else Path.cwd()
    chosen = {name: _located(model, folder) for name, model in matrix.models.items()}
    if models or not chosen:
        stated, chosen = chosen, {}
        for given in dict.fromkeys(models or [DEFAULT_MODEL]):
            name = re.sub(r"(?i)\.gguf$", "", Path(given).name)
            model = stated.get(given) or _located(given, Path.cwd())
            chosen[given if name in chosen or not name else name] = model
    bundles = {
        name: each if isinstance(each, Bundle) else Bundle(archive=each)
        for name, each in matrix.bundles.items()
    }
    if not bundles and (bundle or not matrix.servers):
        bundles = {"new": Bundle()}
    if bundle and all(each.archive for each in bundles.values()):
        raise UsageError(
            "--bundle would not run, as each of the matrix's bundles has its own archive",
            "Add one without, as `new: {}`.",
        )
    if hosts:
        bundles = {name: replace(each, hosts=tuple(hosts)) for name, each in bundles.items()}
    return replace(matrix, models={**chosen}, bundles={**bundles})


def _located(stated: str | Model, folder: Path) -> Model:
    model = stated if isinstance(stated, Model) else Model(file=stated)
    local = folder / os.path.expanduser(model.file)  # noqa: PTH111 - Path's raises on ~nobody
    is_local = model.file and (local.exists() or local.suffix.lower() == ".gguf")
    return replace(model, file=str(local)) if is_local else model
