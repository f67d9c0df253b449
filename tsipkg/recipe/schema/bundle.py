"""The part of a recipe that says what the archive holds."""

from typing import Literal

from tsipkg.recipe.document import Record


class Bundle(Record, frozen=True, kw_only=True):
    """The archive."""

    layout: Literal["flat", "service"] = "flat"
    """`flat` puts everything in one folder; `service` has `bin/`, `lib/` and an installer."""
