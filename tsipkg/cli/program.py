"""The installed `tsipkg` command."""

from invoke.program import Program

from tsipkg import __version__
from tsipkg.cli import namespace


class _Tsipkg(Program):
    def print_help(self) -> None:
        """Without Invoke's options for shell commands, which no task here runs."""
        print("Usage: tsipkg TASK [--options] ...\n")
        self.list_tasks()
        self.print_columns(
            [
                ("TASK --help", "Show a task's options and an example."),
                ("--print-completion-script=SHELL", "Print completion for bash, zsh or fish."),
                ("--version", "Show tsipkg's version."),
            ]
        )


def main() -> None:
    _Tsipkg(version=__version__, namespace=namespace, name="tsipkg", binary="tsipkg").run()
