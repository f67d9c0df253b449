"""The part of a recipe that says what to build, and for which machines."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from tsipkg.recipe.document import Record
from tsipkg.shipped_data import RECIPES

Arch = Literal["x86_64", "aarch64"]
Name = Annotated[
    str,
    Meta(
        pattern=r"^\w[\w.+-]{0,99}$(?!\n)",
        description="a name of letters, digits and . _ + - that starts with a letter or digit",
    ),
]
Version = Annotated[
    str,
    Meta(
        pattern=r"^\w[\w.+~-]{0,99}$(?!\n)",
        description="a version of letters, digits and . _ + ~ - that starts with a letter or digit",
    ),
]
Macro = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$(?!\n)", description="a C identifier")]
Line = Annotated[str, Meta(pattern=r"^[^\n\r]*$(?!\n)", description="one line of text")]


def check_command(text: str) -> None:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ValueError(f"the command cannot be split into words: {error}.") from error
    if not words:
        raise ValueError("the command is empty.")


class Settings(Record, frozen=True, kw_only=True):
    """What a recipe, target, mode, variant or switch adds to a build; later ones win."""

    defines: dict[Macro, Line] = {}
    """Preprocessor macros for C, C++ and cgo alike, as `NAME: 1`."""
    options: dict[Name, Line] = {}
    """CMake cache variables."""
    flags: tuple[Line, ...] = ()
    """More compiler flags."""
    link_flags: tuple[Line, ...] = ()
    """More linker flags, as given to the compiler."""
    environment: dict[Macro, Line] = {}
    """Environment variables for every step. Steps see almost none of the caller's."""


class Profile(Settings, frozen=True, kw_only=True):
    """A mode, variant or switch."""

    targets: dict[Name, Settings] = {}
    """What it adds on one target only."""


class Target(Settings, frozen=True, kw_only=True):
    """A kind of machine that the release runs on."""

    arch: Arch
    """Its processor family."""
    toolchain: str
    """A profile shipped with tsipkg, or in `toolchains/` beside the recipe."""
    cpu: Name
    """The oldest processor to run on, as `-march` names it."""
    emulated_cpu: Name = "max"
    """The qemu CPU model with those features and no more."""
    glibc: Annotated[str, Meta(pattern=r"^\d+\.\d+$", description="a version such as 2.28")]
    """The oldest glibc to run on."""
    system_libraries: tuple[str, ...] = ()
    """Libraries, as globs, that the machine provides. Any other that is needed is bundled."""


class CMakeStep(Record, frozen=True, kw_only=True, tag="cmake", tag_field="kind"):
    """Configures a CMake project and builds it with Ninja."""

    folder: str = "."
    """The project's folder, within the source."""
    ship: tuple[str, ...] = ()
    """The CMake targets to build and ship. Shared libraries that they need come along."""
    ship_on: dict[Name, tuple[str, ...]] = {}
    """More of them for one of the recipe's targets only, as `fpga: [probe]`."""
    build_type: Name = "Release"
    """`CMAKE_BUILD_TYPE`."""
    options: dict[Name, Line] = {}
    """Cache variables for this step only."""
    as_native: bool = False
    """Turn `CMAKE_CROSSCOMPILING` off, so that the project uses its own generators, emulated."""

    def __post_init__(self) -> None:
        if not (self.ship or any(self.ship_on.values())):
            raise ValueError("'ship' names no target.")


class GoStep(Record, frozen=True, kw_only=True, tag="go", tag_field="kind"):
    """Builds a Go program. cgo gets the compiler, defines and libraries of the other steps."""

    folder: str = "."
    """The module's folder, within the source."""
    package: str = "."
    """The main package, as `go build` takes it."""
    program: Name
    """The name of the program to write."""
    tags: tuple[Name, ...] = ()
    """Build tags."""
    variables: dict[str, Line] = {}
    """String variables to set at link time, as `import/path.Name: ${version}`."""


class CommandStep(Record, frozen=True, kw_only=True, tag="command", tag_field="kind"):
    """Runs a command with the same compiler and flags in `CC`, `CXX`, `CFLAGS` and so on."""

    folder: str = "."
    """Where it runs, within the source."""
    run: str
    """The command, split into words as a shell would, but run without one."""
    inputs: tuple[str, ...] = ("**",)
    """Globs of the source files that it reads. It runs again when one changes."""
    outputs: tuple[str, ...]
    """The files that it writes under `${out}`. Those in `bin/` and `lib/` are shipped."""

    def __post_init__(self) -> None:
        check_command(self.run)
        for name in self.outputs:
            if name.startswith("/") or ".." in name.split("/"):
                raise ValueError(f"the output '{name}' must be a path within ${{out}}.")


Step = CMakeStep | GoStep | CommandStep


class Blobs(Record, frozen=True, kw_only=True):
    """The device's kernels. One kind never stands in for the other."""

    kind: Literal["simulated", "sdk"]
    """`simulated` blobs are tsipkg's own, which no board can load; `sdk` runs the generator."""
    catalogue: Path = RECIPES / "kernels.yaml"
    """The kernel list: what is generated, or what the SDK's generator must leave."""
