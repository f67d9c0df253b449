"""What a run shows while it works: on a terminal, in a pipe, and with --verbose."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
from contextlib import suppress

import pytest

from tests.projects import command
from tests.release.faults.rig import PATIENCE

COLOUR = re.compile(r"\x1b\[(?:\d+;)*(?:[349]\d)(?:;\d+)*m")
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


@pytest.mark.parametrize("no_color", ["", "1"])
def test_progress_is_live_on_a_terminal_which_ctrl_c_leaves_in_order(site, no_color):
    site.close_gate("configure")
    own = site.env | {"TERM": "xterm-256color", "NO_COLOR": no_color, "CFLAGS": "-g"}
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    argv, env = command("package", "--target=posix"), os.environ | own
    shown = b""
    with (
        subprocess.Popen(argv, cwd=site.project, env=env, stdout=theirs, stderr=theirs) as run,
        os.fdopen(ours, "rb", buffering=0) as screen,
    ):
        os.close(theirs)
        try:
            while b"configuring" not in shown:
                assert select.select([screen], [], [], PATIENCE)[0], shown
                shown += screen.read(4096)
        finally:
            run.send_signal(signal.SIGINT)
            with suppress(OSError):  # how a terminal says that nobody writes to it any more
                while more := screen.read(4096):
                    shown += more
    text = shown.decode()
    assert run.returncode == 130 and "Interrupted" in text and "warning: " in text
    assert text.rindex(SHOW_CURSOR) > text.rindex(HIDE_CURSOR)
    assert bool(COLOUR.search(text)) != bool(no_color)


def test_a_pipe_gets_plain_lines_and_verbose_adds_each_command(site):
    said = site.run("build", "--target=posix", "--verbose", env={"TERM": "xterm-256color"})
    assert "/bin/ninja -j" in said and "Linking C executable waiter" in said
    argv = command("package", "--target=posix")
    done = subprocess.run(argv, cwd=site.project, env=os.environ | site.env, capture_output=True)
    assert re.fullmatch(rb"dist/\S+\.tar\.gz\n", done.stdout)
    assert b"package posix: " in done.stderr and b"$ " not in done.stderr
    assert not re.search(rb"[\x1b\r]", done.stderr) and "\x1b" not in said
