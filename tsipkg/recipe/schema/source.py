"""The part of a recipe that says where sources and patches come from."""

from pathlib import Path

from tsipkg.recipe.document import Record


class Upstream(Record, frozen=True, kw_only=True):
    """A pinned upstream."""

    path: Path | None = None
    """A local folder or repository."""


class Source(Record, frozen=True, kw_only=True):
    """Without `upstream`, the checkout itself is the fork."""

    upstream: Upstream | None = None
    """What is checked out to a work folder and patched."""
    patch: Path | None = None
    """The fork's change, as one diff."""
    exclude: tuple[str, ...] = ()
    """Paths that are left out of the patch."""
