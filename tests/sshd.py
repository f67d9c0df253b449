"""A real sshd on loopback, as the board of a test. `from tests.sshd import sshd` gives the fixture.

It lets in the user who runs the tests, with a key made for the occasion, and reads nothing of
that user's own ssh settings. Where BusyBox is installed, its commands are all that the board has.
"""

import os
import pwd
import re
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tsipkg import process
from tsipkg.smoke.shells import free_port
from tsipkg.smoke.ssh import CONFIG_VARIABLE


@dataclass(frozen=True)
class Board:
    host: str
    """The alias to give to --host."""
    config: Path
    """The client's settings. The fixture names it in TSIPKG_SSH_CONFIG."""
    home: Path
    """HOME and the working folder of a login."""
    tmp: Path
    """Its TMPDIR."""
    bin: Path
    """First on its PATH. A test may put stand-ins there."""


def _own_account():
    try:
        account = pwd.getpwuid(os.getuid())
    except KeyError:
        pytest.skip(f"ssh needs an account, and uid {os.getuid()} has none")
    # sshd runs every command through the login shell, which for a system account runs none.
    shell = account.pw_shell or "/bin/sh"
    if not shutil.which(shell) or process.capture([shell, "-c", "true"], check=False).returncode:
        pytest.skip(f"sshd cannot log in {account.pw_name}, whose shell is {shell}")
    return account.pw_name


def _require_login(prefix, board, log):
    login = [prefix / "bin/ssh", "-F", board.config, "-oBatchMode=yes", board.host, "true"]
    done = process.capture(login, check=False)
    if refusal := re.search(r"not allowed because .*|Account .* has expired", log.read_text()):
        pytest.skip(f"sshd refuses this account: {refusal[0].strip()}")
    assert not done.returncode, done.stderr.decode() + log.read_text()


def _account(folder):
    """The name to log in with, and what goes before sshd's command so that it is not root.

    Root's sshd needs a system account and folder. Rather than add them to the machine, root runs
    it as an ordinary user of a private namespace.
    """
    if os.getuid():
        return _own_account(), []
    (folder / "passwd").write_text(f"tester:x:4242:4242::{folder}/home:/bin/sh\n")
    script = 'mount --bind "$0" /etc/passwd && exec unshare --map-user=4242 --map-group=4242 "$@"'
    before = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder / "passwd"]
    if not shutil.which("unshare") or process.capture([*before, "true"], check=False).returncode:
        pytest.skip("root needs user namespaces to run sshd; run the tests as another user")
    return "tester", before


@contextmanager
def running_sshd(prefix, folder):
    board = Board("board", folder / "ssh_config", folder / "home", folder / "tmp", folder / "bin")
    for each in (board.home, board.tmp, board.bin):
        each.mkdir()
    user, before = _account(folder)
    for key in ("host_key", "user_key"):
        process.capture([prefix / "bin/ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key])
    path, shell = f"{board.bin}:/usr/bin:/bin", "/bin/sh"
    if busybox := shutil.which("busybox"):
        for name in process.output([busybox, "--list"]).split():
            (board.bin / name).symlink_to(busybox)
        path, shell = str(board.bin), str(board.bin / "sh")
    login = ["env", "-i", f"PATH={path}", f"HOME={board.home}", f"TMPDIR={board.tmp}", shell, "-c"]
    (folder / "login").write_text(
        f'cd {shlex.quote(str(board.home))} && exec {shlex.join(login)} "$SSH_ORIGINAL_COMMAND"\n'
    )
    port = free_port(None)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\n"
        f'HostKey "{folder}/host_key"\n'
        f'AuthorizedKeysFile "{folder}/user_key.pub"\n'
        f"ForceCommand exec /bin/sh {shlex.quote(str(folder / 'login'))}\n"
        f'SetEnv "HOME={board.home}"\n'
        "PidFile none\nStrictModes no\nPermitUserRC no\nAuthenticationMethods publickey\n"
        "PerSourcePenalties no\nAllowTcpForwarding local\nPermitOpen 127.0.0.1:*\n"
    )
    host_key = (folder / "host_key.pub").read_text()
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {host_key}")
    board.config.write_text(
        f"Host *\nHostName 127.0.0.1\nPort {port}\nUser {user}\n"
        f'IdentityFile "{folder}/user_key"\nIdentitiesOnly yes\nIdentityAgent none\n'
        f'UserKnownHostsFile "{folder}/known_hosts"\nGlobalKnownHostsFile none\n'
    )
    argv = [*before, prefix / "bin/sshd", "-De", "-f", folder / "sshd_config"]
    with (
        (folder / "sshd.log").open("wb") as log,
        process.started(argv, stdout=log, stderr=subprocess.STDOUT) as server,
    ):
        while server.poll() is None:
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.02)
        assert server.poll() is None, (folder / "sshd.log").read_text()
        _require_login(prefix, board, folder / "sshd.log")
        yield board


@pytest.fixture
def sshd(tool, tmp_path_factory, monkeypatch):
    prefix = tool("openssh")
    folder = tmp_path_factory.mktemp("sshd")
    (folder / "client").mkdir()
    (folder / "client/ssh").symlink_to(prefix / "bin/ssh")
    with running_sshd(prefix, folder) as board:
        monkeypatch.setenv(CONFIG_VARIABLE, str(board.config))
        monkeypatch.setenv("PATH", f"{folder / 'client'}{os.pathsep}{os.environ['PATH']}")
        yield board
