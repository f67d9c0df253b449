"""An upgrade that is killed leaves the whole old version or the whole new one."""

import ast
import random
import shlex
import signal

import pytest

from tests.install.boards import LOOKUP, ask, free_port, installer_of, serving, snapshot
from tsipkg.bundle.scripts import DEVICE_SETTINGS
from tsipkg.tarball.unpack import unpack

# Counts the moments before and after each command that writes, and kills the installer's whole
# process group at the chosen one. Dying before tar means dying in the middle of it.
TRIPWIRE = """
moment() {{
    read -r count <"$BOARD/count"
    echo $((count + 1)) >"$BOARD/count"
    [ "$count" != "${{KILL_AT:-}}" ] || {{ "$@"; kill -"${{SIGNAL:-KILL}}" 0; }}
}}
half() {{ [ {name} != tar ] || dd bs=1200 count=1 | {real} "$@"; }}
[ "$1" != show ] || exec {real} "$@"
moment half "$@" 2>/dev/null
{real} "$@"
status=$?
moment :
exit $status
"""
MINE = "txe_count: 3 # mine\n"


class Upgrades:
    """Two versions with different files, each an upgrade from the other."""

    def __init__(self, board, tmp_path, port=None):
        self.board, self.port, self.installers, self.files = board, port, {}, {}
        for version, other in ("12", "21"):
            options = serving(port, version) if port else {"version": version, "more": {}}
            options["more"] |= {f"only-{version}": "#!/bin/sh\n", f"libonly{version}.so": other}
            installer = installer_of(tmp_path, kernels=("add", f"k{version}"), **options)
            root = unpack(installer.with_name(f"demo-{version}.tz"), tmp_path / version)
            self.installers[version], self.files[version] = installer, self.shipped(root)
        (board.folder / "count").write_text("0\n")
        (board.folder / "real").mkdir()
        for name in ("cp", "ln", "mkdir", "mv", "rm", "rmdir", "sync", "systemctl", "tar"):
            real = shlex.quote(str((board.bin / name).rename(board.folder / "real" / name)))
            board.stand_in(name, TRIPWIRE.format(name=name, real=real))
        board.install(self.installers["1"])
        (board.prefix / "etc/demo" / DEVICE_SETTINGS).write_text(MINE)
        self.to("2")
        self.to("1")
        self.moments = int((board.folder / "count").read_text())

    @staticmethod
    def shipped(root):
        own = (".install/", DEVICE_SETTINGS)
        return {path: data for path, data in snapshot(root).items() if not path.startswith(own)}

    def to(self, version, *options, **more):
        (self.board.folder / "count").write_text("0\n")
        self.board.install(self.installers[version], *options, **more)

    def whole_version(self):
        board = self.board
        version, library = board.run("demo-cli").split()
        current = (board.prefix / "lib/tsi-demo/current").resolve()
        assert library == version
        assert self.shipped(current) == self.files[version]
        assert (current / DEVICE_SETTINGS).read_text() == MINE
        programs = {path.name for path in (board.prefix / "bin").glob("only-*") if path.exists()}
        assert programs == {f"only-{version}"}
        blobs = {p.read_text() for p in (board.sysroot / LOOKUP).rglob("*.blob") if p.exists()}
        assert blobs == {f"add {version}", f"k{version} {version}"}
        return version

    def assert_finished(self, version):
        assert self.whole_version() == version
        home = self.board.prefix / "lib/tsi-demo"
        kept = {path.name for path in home.iterdir()} - {"has-unit"}
        assert kept == {"current", "format", "good", "releases"}
        assert len(list((home / "releases").iterdir())) <= 2
        assert all(path.exists() for path in (self.board.prefix / "bin").iterdir())
        assert not self.port or ast.literal_eval(ask(self.port))[0] == version


@pytest.mark.parametrize(
    ("shell", "service", "points"),
    [
        ("sh", False, 10),
        pytest.param("busybox", False, 50, marks=pytest.mark.full),
        pytest.param("sh", True, 50, marks=pytest.mark.full),
    ],
)
def test_killed_at_seeded_points(boards, tmp_path, shell, service, points):
    upgrades = Upgrades(boards(shell), tmp_path, free_port() if service else None)
    old, new, survivors = "1", "2", set()
    for moment in random.Random(6).sample(range(upgrades.moments), points):
        upgrades.to(new, status=-signal.SIGKILL, KILL_AT=str(moment))
        survivors.add("old" if upgrades.whole_version() == old else "new")
        upgrades.to(new)
        upgrades.assert_finished(new)
        old, new = new, old
    assert survivors == {"old", "new"}


def test_an_interrupt_cleans_up_after_itself(board, tmp_path):
    upgrades = Upgrades(board, tmp_path)
    for moment in range(8, upgrades.moments - 20, 9):
        upgrades.to("2", status=130, KILL_AT=str(moment), SIGNAL="TERM")
        upgrades.assert_finished("1")


def test_a_killed_rollback_is_finished_by_the_next(board, tmp_path):
    upgrades = Upgrades(board, tmp_path)
    upgrades.to("2")
    board.stand_in("mv", '"$BOARD/real/mv" "$@"; case $2 in */current) kill -KILL 0; esac')
    upgrades.to("2", "--rollback", status=-signal.SIGKILL)
    assert upgrades.whole_version() == "1"
    board.stand_in("mv", '"$BOARD/real/mv" "$@"')
    upgrades.to("2", "--rollback")
    upgrades.assert_finished("1")
