"""The part of a recipe that describes a vendor's SDK."""

from tsipkg.recipe.document import Record


class Sdk(Record, frozen=True, kw_only=True):
    """Where an SDK's parts lie, and how its blob generator runs."""
