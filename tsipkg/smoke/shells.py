"""A POSIX shell on this machine or, given a `Remote`, on a board."""

import os
import random
import re
import shlex
import socket
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from tsipkg import process
from tsipkg.errors import TsipkgError
from tsipkg.smoke.ssh import SSH_FAILED, Remote

BOARD_FOLDER_VARIABLE = "TSIPKG_BOARD_TMPDIR"
# Here, nothing of the builder's environment may help a program. A board keeps its own.
_ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
_UNDO_SECONDS = 30
_SCRATCH = """
folder=$(mktemp -d {parent}/tsipkg-smoke.XXXXXX) && cd "$folder" || exit
folder=$(pwd -P)
cd /
printf '\\nready=%s\\n' "$folder"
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
    remote: Remote | None,
    script: str,
    forward: tuple[int, int] | None = None,
    patience: float = process.GRACE_SECONDS,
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
                child.wait(patience)


@contextmanager
def holding(remote: Remote | None, script: str, purpose: str, remedy: str) -> Iterator[str]:
    """A script that sets something up, prints `ready=TEXT`, and undoes it when its stdin ends.

    That happens however tsipkg ends. This gives the text.
    """
    with piped(remote, f"trap '' HUP TERM PIPE\n{script}", patience=_UNDO_SECONDS) as child:
        assert child.stdout and child.stderr
        # A login script may print lines of its own first.
        line = next((line for line in child.stdout if line.startswith(b"ready=")), None)
        if line is None:
            said = child.stderr.read().decode(errors="replace").strip()
            if remote and child.wait() == SSH_FAILED:
                raise remote.unreachable(said)
            raise TsipkgError(f"cannot {purpose}: {said}", remedy)
        yield os.fsdecode(line.removeprefix(b"ready=").removesuffix(b"\n"))


def scratch_folder(remote: Remote | None) -> AbstractContextManager[str]:
    """A new folder that only this user can enter, by a path that has no link in it."""
    variable = BOARD_FOLDER_VARIABLE if remote else "TMPDIR"
    chosen = os.environ.get(variable)
    script = _SCRATCH.format(parent=shlex.quote(chosen) if chosen else '"${TMPDIR:-/tmp}"')
    remedy = f"Set {variable} to a folder there that can be written, and can hold programs."
    return holding(remote, script, "make a folder to unpack in", remedy)


def free_port(remote: Remote | None, wanted: int | None = None) -> int:
    if remote is None and wanted is None:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            return int(probe.getsockname()[1])
    table = shell(remote, "cat /proc/net/tcp /proc/net/tcp6 2>/dev/null; true")
    listening = {int(port, 16) for port in re.findall(r":(\w{4}) \w+:0000 0A ", table)}
    if wanted in listening:
        # Its answers would pass for those of the program under test.
        raise TsipkgError(
            f"another program listens on port {wanted}",
            "Stop it, or use ${port} in the service's command or environment.",
        )
    # Below the range from which Linux numbers outgoing connections.
    return wanted or random.choice(sorted(set(range(20000, 32000)) - listening))
