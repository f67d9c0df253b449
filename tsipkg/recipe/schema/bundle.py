"""The part of a recipe that says what the archive holds."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from tsipkg.recipe.document import Record
from tsipkg.recipe.schema.build import Line, Macro, Name, check_command

Layout = Literal["flat", "service"]
Dotted = Annotated[
    str, Meta(pattern=r"^\d+(\.\d+)*$(?!\n)", description="a version such as 3.4.30")
]


class File(Record, frozen=True, kw_only=True):
    """A file to ship, and its place."""

    source: Path = field(name="from")
    """A file, a folder or a glob. It may start with `${source}`, `${out}` or an SDK folder."""
    to: Line = ""
    """Its path under the root, or a folder if it ends in `/`. Default: where its kind belongs."""
    targets: tuple[Name, ...] = ()
    """The targets that get it. Default: all."""


class Service(Record, frozen=True, kw_only=True):
    """The server that the installer runs under systemd."""

    command: Line
    """A shipped program and its arguments, split into words as a shell would."""
    port: Annotated[int, Meta(ge=1, le=65535, description="a port from 1 to 65535")]
    """Its port on 127.0.0.1, which `command` and `environment` may use as `${port}`."""
    health: Annotated[str, Meta(pattern=r"^/\S*$(?!\n)", description="a path such as /health")] = (
        "/"
    )
    """The HTTP path that answers with success once it is ready."""
    environment: dict[Macro, Line] = {}
    """Its environment variables."""
    groups: tuple[Name, ...] = ("render", "video")
    """Groups that its user joins, where the machine has them."""

    def __post_init__(self) -> None:
        check_command(self.command)


class Bundle(Record, frozen=True, kw_only=True):
    """The archive."""

    layout: Layout = "flat"
    """`flat` puts everything in one folder; `service` has `bin/`, `lib/` and a README."""
    names: dict[Layout, Line | dict[Name, Line]] = {}
    """The archive's file name under a layout, for all targets or by target."""
    root: Line | None = None
    """The folder in the archive. Default: `${name}`; for a service, `${name}-ARCH-release`."""
    files: tuple[Path | File, ...] = ()
    """Prebuilt programs and libraries, and any other files. Libraries they need come along."""
    settings: tuple[Path, ...] = ()
    """Files that users edit. They lie beside the programs, and an upgrade keeps the edits."""
    setup_script: Name | None = None
    """The name of the generated script that prepares a board, such as `ggml.sh`."""
    device_folder: Name | None = None
    """In the service layout, the folder of that script, where the blobs have a second name."""
    blob_lookup: Line | None = None
    """The folder in which the backend looks for the blob of `${kernel}` on the board."""
    runtime: bool = False
    """Whether tsirt is inside, with its libraries for the target."""
    service: Service | None = None
    """The server to run after installing."""
    symbol_versions: dict[Macro, Dotted] = {}
    """The newest versions that the target's system libraries have, as `GLIBCXX: 3.4.30`."""
    may_hold_paths: tuple[str, ...] = ()
    """Globs of shipped files in which text that equals a build folder's path is no leak."""
