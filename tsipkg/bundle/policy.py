"""The audit's policy, read from the file beside this one, and what a target machine provides."""

import fnmatch
import functools
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from tsipkg.bundle.manifest import Manifest
from tsipkg.recipe.document import Record, load


class Policy(Record, frozen=True, kw_only=True):
    loaders: dict[str, str]
    glibc_libraries: tuple[str, ...]
    glibc_aliases: dict[str, str]
    cxx_runtimes: dict[str, dict[str, str]]
    device_code: tuple[str, ...]
    wheel_files: tuple[str, ...]
    wheel_libraries: tuple[str, ...]
    foreign_build_path: str
    remedies: dict[str, str]


@functools.cache
def policy() -> Policy:
    return load(Path(__file__).with_name("policy.yaml"), Policy)


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, glob) for glob in globs)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"[0-9]{1,9}", version))


def split_version(name: str) -> tuple[str, str]:
    """`GLIBC_2.28` as its family and its number. A name such as `GLIBC_PRIVATE` has no number."""
    family, _, number = policy().glibc_aliases.get(name, name).partition("_")
    return family, number if re.fullmatch(r"[0-9.]+", number) else ""


class Platform(msgspec.Struct, frozen=True, kw_only=True):
    """The machine that a bundle must run on. What is None is not checked."""

    arch: str | None
    glibc: str | None
    libraries: tuple[str, ...]
    symbol_versions: dict[str, str] = {}

    @classmethod
    def of(cls, manifest: Manifest) -> "Platform":
        return cls(
            arch=manifest.arch,
            glibc=manifest.glibc,
            libraries=manifest.system_libraries + manifest.board_libraries,
            symbol_versions=manifest.symbol_versions,
        )

    def newest_versions(self) -> dict[str, str]:
        """The newest version in each family that its libraries are sure to have."""
        if self.glibc is None:
            return self.symbol_versions
        known = policy().cxx_runtimes
        older = [glibc for glibc in known if numbers(glibc) <= numbers(self.glibc)]
        runtime = known[max(older, key=numbers) if older else min(known, key=numbers)]
        return runtime | self.symbol_versions | {"GLIBC": self.glibc}
