"""The installed `tsipkg` command."""

from invoke.program import Program

from tsipkg import __version__
from tsipkg.cli import namespace


def main() -> None:
    Program(version=__version__, namespace=namespace, name="tsipkg", binary="tsipkg").run()
