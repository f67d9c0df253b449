"""The part of a recipe that says where sources and patches come from."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from tsipkg.recipe.document import Record

Revision = Annotated[str, Meta(pattern=r"^\w[\w./+-]*$(?!\n)", description="a commit id or a tag")]
Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}$", description="64 hexadecimal digits")]


class Upstream(Record, frozen=True, kw_only=True):
    """A pinned upstream: one of `git`, `path` and `tarball`."""

    git: str | None = None
    """A repository's URL."""
    path: Path | None = None
    """A local repository if a commit is pinned, an archive if `sha256` is, or else a folder."""
    tarball: str | None = None
    """An archive's URL. If it holds one folder and nothing else, that folder is the source."""
    sha256: Sha256 | None = None
    """The archive's checksum."""
    commit: Revision | None = None
    """The pinned commit. `sync` rewrites it."""
    pin_file: Path | None = None
    """A file that holds the pinned commit, in place of `commit`. `sync` rewrites it."""
    pin_variable: Annotated[str, Meta(pattern=r"^\w+$", description="a name")] | None = None
    """The pin is the value of this `NAME=value` line of `pin_file`, not its only line."""

    def __post_init__(self) -> None:
        pins = [pin for pin in (self.commit, self.pin_file, self.sha256) if pin]
        if [bool(self.git), bool(self.path), bool(self.tarball)].count(True) != 1:
            raise ValueError("give exactly one of 'git', 'path' and 'tarball'.")
        if len(pins) > 1:
            raise ValueError("give only one of 'commit', 'pin_file' and 'sha256'.")
        if self.git and not (self.commit or self.pin_file):
            raise ValueError("'git' needs a pin. Add 'commit' or 'pin_file'.")
        if self.tarball and not self.sha256:
            raise ValueError("'tarball' needs a pin. Add 'sha256'.")
        if self.pin_variable and not self.pin_file:
            raise ValueError("'pin_variable' needs 'pin_file'.")


class Copy(Record, frozen=True, kw_only=True):
    """A part of the patched upstream that is mirrored into the tracked tree."""

    folder: str = "."
    """The folder to copy, within the patched upstream."""
    to: Path
    """Where it goes. Files there that upstream lacks are deleted, unless a rule protects them."""
    filter: Path | None = None
    """A file of rsync's filter rules. The first rule that matches decides."""
    rules: tuple[str, ...] = ()
    """More rules, such as `include *.h` or `protect *.go`, read before those of `filter`."""
    also: tuple[str, ...] = ()
    """Single files of the patched upstream, such as LICENSE, that are put directly in `to`."""


class Source(Record, frozen=True, kw_only=True):
    """Without `upstream`, the checkout itself is the fork."""

    upstream: Upstream | None = None
    """What is checked out to a work folder and patched."""
    base_file: Path | None = None
    """Without `upstream`: the file naming the base commit. Default: `UPSTREAM_BASE_COMMIT`."""
    patch: Path | None = None
    """The fork's change, as one diff. Default beside a base file: `consolidated-patch.patch`."""
    series: Path | None = None
    """A folder of numbered mails, as `git format-patch` writes them. Applied before `patch`."""
    exclude: tuple[str, ...] = ()
    """Files, folders or globs, from the top of the source, that are left out of `patch`."""
    folder: Path | None = None
    """The work folder. Default: `.tsipkg/source`."""
    copy: tuple[Copy, ...] = ()
    """What is copied out of the work folder. If any is, the recipe's own folder is built."""
    submodules: tuple[str, ...] = ()
    """Submodules to initialise, by path; `.` is all of them."""

    def __post_init__(self) -> None:
        if self.upstream and self.base_file:
            raise ValueError("'base_file' is for a fork with no 'upstream'. Use 'pin_file'.")
        for name in ("series", "folder", "copy"):
            if getattr(self, name) and not self.upstream:
                raise ValueError(f"'{name}' needs 'upstream'.")
        if self.exclude and self.series and not self.patch:
            raise ValueError("'exclude' applies to 'patch'; a series holds whole commits.")
