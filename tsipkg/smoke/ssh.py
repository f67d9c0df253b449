"""Running and copying on another machine through the user's own `ssh`.

The other end needs a POSIX login shell and BusyBox's commands: no scp, sftp or Python.
"""

import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tsipkg import process
from tsipkg.errors import TsipkgError, UsageError

CONFIG_VARIABLE = "TSIPKG_SSH_CONFIG"
SSH_FAILED = 255
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    "LogLevel=ERROR",
    "RemoteCommand=none",
)


@dataclass(frozen=True)
class Remote:
    """`host` is anything that ssh takes: an alias, `user@name` or `ssh://user@name:port`.

    The file that TSIPKG_SSH_CONFIG names replaces `~/.ssh/config`.
    """

    host: str

    def __post_init__(self) -> None:
        if self.host.split() != [self.host] or self.host.startswith("-"):
            raise UsageError(
                f"'{self.host}' is no host", "Give an ssh alias, user@name or ssh://user@name:port."
            )

    def argv(self, script: str, forward: tuple[int, int] | None = None) -> list[str]:
        """What runs `script` in `sh` there. `forward` joins a loopback port here to one there."""
        config = os.environ.get(CONFIG_VARIABLE)
        words = ["ssh", "-T", *(["-F", config] if config else [])]
        words += [f"-o{option}" for option in _OPTIONS]
        if forward:
            # A shared connection would keep the port open after we are gone.
            words += ["-oControlPath=none", "-oExitOnForwardFailure=yes"]
            words += ["-L", "127.0.0.1:{}:127.0.0.1:{}".format(*forward)]
        return [*words, "--", self.host, f"exec sh -c {shlex.quote(script)}"]

    def unreachable(self, said: str) -> TsipkgError:
        return TsipkgError(
            f"ssh to {self.host} failed: {said.strip()[-2000:] or 'the connection was closed'}",
            f"`ssh {shlex.quote(self.host)} true` must work without a question: "
            "accept the host's key, and log in with a key or an agent.",
        )

    def shell(
        self,
        script: str,
        *,
        stdin: IO[bytes] | None = None,
        check: bool = True,
    ) -> "subprocess.CompletedProcess[bytes]":
        """Run a script of ours there. Quote users' text in it with `shlex.quote`."""
        with process.started(
            self.argv(script),
            stdin=stdin or subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as child:
            out, err = child.communicate()
        said = (err or out).decode(errors="replace").strip()
        if child.returncode == SSH_FAILED:
            raise self.unreachable(said)
        if check and child.returncode:
            ending = process.ending(child.returncode)
            raise TsipkgError(f"a command on {self.host} {ending}: {said[-2000:]}")
        return subprocess.CompletedProcess(script, child.returncode, out, err)

    def run(self, argv: process.Argv, check: bool = True) -> "subprocess.CompletedProcess[bytes]":
        """Run a command there. Each word arrives as it is."""
        return self.shell(process.quoted(argv), check=check)

    def put(self, file: Path, path: str) -> None:
        """Copy `file` to `path` there, where it appears whole or not at all."""
        whole, part = shlex.quote(path), shlex.quote(f"{path}.part")
        with file.open("rb") as content:
            size = os.fstat(content.fileno()).st_size
            self.shell(
                f'cat >{part} && [ "$(wc -c <{part})" -eq {size} ] && mv -f -- {part} {whole}'
                f" || {{ rm -f -- {part}; echo cannot write {whole} >&2; exit 1; }}",
                stdin=content,
            )

    def arch(self) -> str:
        """Its processor family, as a manifest names it."""
        if words := self.run(["uname", "-m"]).stdout.decode(errors="replace").split():
            return words[-1]
        raise TsipkgError(
            f"`uname -m` printed nothing on {self.host}",
            "Log in with an account that may run commands in a POSIX shell.",
        )
