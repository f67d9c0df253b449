"""The part of a recipe that describes a vendor's SDK."""

from tsipkg.recipe.document import Record
from tsipkg.recipe.schema.build import Macro, Name, Profile, check_command


class SdkOverride(Record, frozen=True, kw_only=True):
    """How to name and recognise a folder of the SDK."""

    variables: tuple[Macro, ...] = ()
    """Environment variables that give the folder. The first that is set wins."""
    holds: tuple[str, ...] = ()
    """Paths that must exist in it. They are checked before anything is built."""


class SdkFolder(SdkOverride, frozen=True, kw_only=True):
    """A folder of the SDK. Its key becomes a `${variable}`."""

    default: str
    """Its path if no variable gives it. It may use `${sdk_version}`, `${host_arch}` and folders."""
    targets: dict[Name, SdkOverride] = {}
    """More variables and paths that count for one target only."""


class Generator(Record, frozen=True, kw_only=True):
    """The SDK's blob generator."""

    folder: str
    """The kernels' sources, within the source. It runs again when a file there changes."""
    run_in: str = "."
    """Where it runs, within `folder`."""
    run: str
    """The command, split into words as a shell would."""
    requirements: tuple[str, ...] = ()
    """Requirements files for its virtual environment."""
    wheels: tuple[str, ...] = ()
    """Globs of wheels for that environment. The newest version that each matches is installed."""
    packages: tuple[str, ...] = ()
    """More for pip to install there, such as `torch==2.7.0`."""
    environment: dict[Macro, str] = {}
    """More environment variables, for the generator alone."""
    blobs: str
    """Where it leaves the blobs, within `folder`."""
    objects: str | None = None
    """Where it leaves the host objects that the link needs, within `folder`."""
    scratch: tuple[str, ...] = ()
    """Other folders that it writes, within `folder`."""

    def __post_init__(self) -> None:
        check_command(self.run)
        for name in filter(None, (self.blobs, self.objects, *self.scratch)):
            if name.startswith("/") or {"..", "."} & set(name.split("/")):
                raise ValueError(f"'{name}' must be a folder below '{self.folder}'.")


class Sdk(Profile, frozen=True, kw_only=True):
    """A vendor's SDK. Its defines, options and flags apply only when it is in use."""

    version_variable: Macro
    """The environment variable that gives `${sdk_version}`."""
    folders: dict[Macro, SdkFolder]
    """Its parts."""
    toolchain_files: dict[Name, str] = {}
    """By target, the CMake toolchain file that names the site's compiler."""
    libraries: tuple[str, ...] = ()
    """Folders of libraries that the target machine has, and that are never bundled."""
    generator: Generator | None = None
    """What `blobs: {kind: sdk}` runs."""
