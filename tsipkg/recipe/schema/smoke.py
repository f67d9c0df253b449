"""The part of a recipe that says what is run from the unpacked archive."""

from tsipkg.recipe.document import Record


class Check(Record, frozen=True, kw_only=True):
    """One run of a shipped program."""

    run: str
    """The program and its arguments, split into words as a shell would."""


class Smoke(Record, frozen=True, kw_only=True):
    """The smoke test."""

    checks: dict[str, Check] = {}
    """Checks by name."""
