"""Installing on a board over ssh, with the same installer that users run by hand."""

import os
import shlex
import subprocess
import tempfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from tsipkg import process, progress
from tsipkg.bundle.manifest import Packaged
from tsipkg.bundle.scripts import write_installer
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.publish.gate import passed_smoke
from tsipkg.recipe.configuration import Configuration
from tsipkg.smoke.ssh import SSH_FAILED, Remote

# One connection does it all, so that the board removes the copies even if we are killed. Its
# /tmp is often memory, which the model needs. The installer's bytes come first on stdin.
_SCRIPT = """
set -e
folder=$(mktemp -d "${{TMPDIR:-$HOME}}/tsipkg-deploy.XXXXXX")
trap 'rm -rf "$folder"' EXIT
trap 'exit 130' HUP INT TERM PIPE
dd bs=1 count={size} of="$folder/install.sh" 2>/dev/null
cat >"$folder/"{archive}
{sudo}sh "$folder/install.sh" {options} "$folder/"{archive}
"""


def require_arch(remote: Remote, offered: Sequence[str]) -> str:
    """The board's architecture, which must be one of `offered`."""
    arch = remote.arch()
    if arch not in offered:
        raise TsipkgError(
            f"{remote.host} is {arch}, not {' or '.join(sorted(set(offered)))}",
            f"Choose a target or an archive for {arch}, or name another --host.",
        )
    return arch


def build_for(remote: Remote, builds: Sequence[Configuration]) -> Configuration:
    arch = require_arch(remote, [build.target.arch for build in builds])
    suited = [build for build in builds if build.target.arch == arch]
    if len(suited) > 1:
        raise UsageError(
            f"several builds suit {remote.host}: {', '.join(build.label for build in suited)}",
            "Choose one with --target, --mode and --variant.",
        )
    return suited[0]


def deploy(
    packaged: Packaged,
    remote: Remote,
    options: Sequence[str] = (),
    sudo: bool = False,
    dry_run: bool = False,
) -> None:
    """`options` are the installer's."""
    passed_smoke(packaged)
    if dry_run:
        return
    with tempfile.TemporaryDirectory(prefix="tsipkg-deploy-") as folder:
        installer = write_installer([packaged], Path(folder))
        script = _SCRIPT.format(
            size=installer.stat().st_size,
            archive=shlex.quote(packaged.archive.name),
            sudo="sudo -n " if sudo else "",
            options=shlex.join(options),
        )
        said: deque[str] = deque(maxlen=40)
        with (
            progress.activity(f"Installing {packaged.archive.name} on {remote.host}"),
            process.started(["cat", installer, packaged.archive], stdout=subprocess.PIPE) as cat,
            process.started(
                remote.argv(script),
                stdin=cat.stdout,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            ) as ssh,
        ):
            assert ssh.stdout
            for raw in ssh.stdout:
                said.append(os.fsdecode(raw).rstrip())
                progress.note(f"{remote.host}: {said[-1]}")
            status = ssh.wait()
    if status == SSH_FAILED:
        raise remote.unreachable("\n".join(said))
    if status:
        cause = next((line for line in reversed(said) if line.startswith("error: ")), "")
        raise TsipkgError(
            f"the install on {remote.host} failed: "
            + (cause.removeprefix("error: ") or (said[-1] if said else process.ending(status))),
            "Mend that and deploy again."
            + ("" if sudo else " Where it takes root and you log in as another user, give --sudo."),
        )
