"""A finished build, as the bundle stage sees it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tsipkg.recipe.configuration import Configuration
from tsipkg.source.tree import SourceTree
from tsipkg.toolchain.record import Toolchain


@dataclass(frozen=True)
class Built:
    configuration: Configuration
    source: SourceTree
    toolchain: Toolchain
    out: Path
    """What the steps made: programs in `bin/`; libraries, with their SONAME links, in `lib/`."""
    products: dict[str, str]
    """Every path under `out`, with its sha256 or, for a link, `link:TARGET`."""
    shipped: tuple[str, ...]
    """The products that the recipe names. The others ship only if one of these needs them."""
    variables: dict[str, str]
    """The configuration's, with `source`, `source_prefix`, `out` and the SDK's folders."""
    defines: dict[str, str]
    options: dict[str, str]
    flags: tuple[str, ...]
    """Defines, CMake options and flags for the manifest: free of this machine's paths."""
    tools: dict[str, str]
    """Versions of the other tools that took part, such as cmake and go."""
    blob_kind: Literal["simulated", "sdk"] | None = None
    blobs: Path | None = None
    """The folder of blobs, laid out as it ships."""
    board_libraries: tuple[str, ...] = ()
    """File names of the SDK's libraries: the board has them, beside the target's system list."""
    board_library_folders: tuple[Path, ...] = ()
    sdk_version: str | None = None
