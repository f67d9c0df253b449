"""Finding a vendor's SDK for one target, as the recipe describes it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.configuration import Configuration, expand
from tsipkg.recipe.schema.sdk import Sdk, SdkOverride
from tsipkg.toolchain.environments import host_arch


@dataclass(frozen=True)
class FoundSdk:
    version: str | None
    folders: dict[str, str]
    """By their names in the recipe; empty text for one that nothing locates or needs."""
    checked: tuple[Path, ...]
    toolchain_file: Path | None
    library_folders: tuple[Path, ...]

    @property
    def libraries(self) -> list[Path]:
        return [path for folder in self.library_folders for path in sorted(folder.glob("*.so*"))]


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


class _Folders(Mapping[str, str]):
    """Resolves each folder when it is first asked for, so overrides can replace a version."""

    def __init__(self, sdk: Sdk, configuration: Configuration) -> None:
        self._sdk, self._target = sdk, configuration.target_name
        self._known = configuration.variables | {"host_arch": host_arch()}
        self._open: set[str] = set()

    def override(self, name: str) -> SdkOverride:
        folder = self._sdk.folders[name]
        own = folder.targets.get(self._target, SdkOverride())
        return SdkOverride(
            variables=own.variables + folder.variables, holds=folder.holds + own.holds
        )

    def __iter__(self) -> Iterator[str]:
        return iter({*self._known, *self._sdk.folders, "sdk_version"})

    def __len__(self) -> int:
        return len(set(self))

    def __getitem__(self, name: str) -> str:
        if name == "sdk_version":
            if version := _variable(self._sdk.version_variable):
                return version
            raise _Unlocated
        if name in self._known:
            return self._known[name]
        if name in self._open:
            raise UsageError(f"the SDK folder '{name}' is defined by itself", "Mend its default.")
        self._open.add(name)
        try:
            given = next(filter(None, map(_variable, self.override(name).variables)), None)
            path = Path(given or expand(self._sdk.folders[name].default, self)).expanduser()
        finally:
            self._open.discard(name)
        return self._known.setdefault(name, os.path.normpath(path.absolute()))


class _Unlocated(Exception):
    """A folder depends on the SDK's version, which is not set."""


def is_requested(configuration: Configuration) -> bool:
    """Whether the caller's environment names any part of the SDK that this target needs."""
    sdk = configuration.recipe.sdk
    if sdk is None:
        return False
    folders = _Folders(sdk, configuration)
    try:
        return all(folders[name] for name in sdk.folders if folders.override(name).holds)
    except _Unlocated:
        return False


def find_sdk(configuration: Configuration) -> FoundSdk | None:
    """The checked SDK, or None if this build does without one."""
    sdk, blobs = configuration.recipe.sdk, configuration.recipe.blobs
    if sdk is None or not (is_requested(configuration) or (blobs and blobs.kind == "sdk")):
        return None
    folders, target = _Folders(sdk, configuration), configuration.target_name
    located: dict[str, str] = {}
    checked = []
    for name in sdk.folders:
        override = folders.override(name)
        ways = [sdk.version_variable, *(v for n in located for v in folders.override(n).variables)]
        remedy = f"Set {' or '.join(override.variables)} to it, or check {', '.join(ways)}."
        try:
            located[name] = folders[name]
        except _Unlocated:
            if override.holds:
                cause = f"{target} needs the SDK's {name}, but {sdk.version_variable} is not set"
                raise TsipkgError(cause, remedy) from None
            located[name] = ""
        for part in override.holds:
            folder = Path(located[name])
            if not (folder / part).exists():
                lacks = f"has no {part}" if folder.is_dir() else "does not exist"
                raise TsipkgError(f"the SDK's {name} for {target}, {folder}, {lacks}", remedy)
        if override.holds:
            checked.append(Path(located[name]))

    def paths(texts: tuple[str, ...]) -> Iterator[Path]:
        for text in texts:
            try:
                yield Path(expand(text, folders))
            except _Unlocated:
                continue

    files = tuple(filter(None, [sdk.toolchain_files.get(target)]))
    return FoundSdk(
        version=_variable(sdk.version_variable) or None,
        folders=located,
        checked=tuple(checked),
        toolchain_file=next(paths(files), None),
        library_folders=tuple(folder for folder in paths(sdk.libraries) if folder.is_dir()),
    )
