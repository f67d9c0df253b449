"""A POSIX shell on this machine or, given a `Remote`, on a board."""

import os
import random
import re
import shlex
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tsipkg import process
from tsipkg.errors import TsipkgError
from tsipkg.smoke.ssh import SSH_FAILED, Remote

BOARD_FOLDER_VARIABLE = "TSIPKG_BOARD_TMPDIR"
# Here, nothing of the builder's environment may help a program. A board keeps its own.
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
_REMOVAL_SECONDS = 30
# It holds the folder for as long as our end of its stdin is open, so a kill leaves nothing.
_KEEPER = """
trap '' HUP TERM PIPE
folder=$(mktemp -d {parent}/tsipkg-smoke.XXXXXX) && cd "$folder" || exit
folder=$(pwd -P)
cd /
printf '\\nfolder=%s\\n' "$folder"
read -r _
rm -rf "$folder" || {{ chmod -R u+rwx "$folder"; rm -rf "$folder"; }}
"""


def shell(remote: Remote | None, script: str) -> str:
    """What a script of ours prints."""
    here = ["/bin/sh", "-c", script]
    done = remote.shell(script) if remote else process.capture(here, env=_ENVIRONMENT)
    return done.stdout.decode(errors="replace")


@contextmanager
def piped(
    remote: Remote | None, script: str, forward: tuple[int, int] | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """A running script that takes the end of its stdin as the order to clean up and finish."""
    argv = remote.argv(script, forward) if remote else ["/bin/sh", "-c", script]
    pipe, env = subprocess.PIPE, None if remote else _ENVIRONMENT
    with process.started(argv, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as child:
        assert child.stdin
        try:
            yield child
        finally:
            child.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                child.wait(process.GRACE_SECONDS)


@contextmanager
def scratch_folder(remote: Remote | None) -> Iterator[str]:
    """A new folder that only this user can enter, by a path that has no link in it."""
    variable = BOARD_FOLDER_VARIABLE if remote else "TMPDIR"
    chosen = os.environ.get(variable)
    parent = shlex.quote(chosen) if chosen else '"${TMPDIR:-/tmp}"'
    with piped(remote, _KEEPER.format(parent=parent)) as keeper:
        assert keeper.stdin and keeper.stdout and keeper.stderr
        # A login script may print lines of its own first.
        line = next((line for line in keeper.stdout if line.startswith(b"folder=")), None)
        if line is None:
            said = keeper.stderr.read().decode(errors="replace").strip()
            if remote and keeper.wait() == SSH_FAILED:
                raise remote.unreachable(said)
            raise TsipkgError(
                f"cannot make a folder to unpack in: {said}",
                f"Set {variable} to a folder there that can be written, and can hold programs.",
            )
        try:
            yield os.fsdecode(line.removeprefix(b"folder=").removesuffix(b"\n"))
        finally:
            keeper.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                keeper.wait(_REMOVAL_SECONDS)


def free_port(remote: Remote | None) -> int:
    if remote is None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return int(probe.getsockname()[1])
    table = shell(remote, "cat /proc/net/tcp /proc/net/tcp6 2>/dev/null; true")
    taken = {int(port, 16) for port in re.findall(r":([0-9A-F]{4}) ", table)}
    # Below the range from which Linux numbers outgoing connections.
    return random.choice(sorted(set(range(20000, 32000)) - taken))
