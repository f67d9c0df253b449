"""Failures that reach the user as a message instead of a traceback."""


class TsirtError(Exception):
    """Its text names the cause and, where there is one, the remedy."""

    exit_code = 1
