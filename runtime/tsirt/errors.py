"""Failures that reach the user as a message instead of a traceback."""


class TsirtError(Exception):
    """Its text names the cause and, where there is one, the remedy."""

    exit_code = 1


class UsageError(TsirtError):
    """An option has a value that cannot be used."""

    exit_code = 2
