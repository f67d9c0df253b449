"""`deploy` through a real sshd on loopback."""

import ast
import shlex

import pytest

from tests.install.boards import ELSEWHERE, HERE, Board, ask, free_port, pack, serving, snapshot
from tests.projects import tsipkg, write_tree
from tests.publish.releases import RECIPE, downloaded, passed
from tests.sshd import sshd  # noqa: F401
from tsipkg import files


@pytest.fixture
def board(sshd, tmp_path):  # noqa: F811
    """Behind the sshd, `sh` has only this board's tools and stand-ins."""
    board = Board(tmp_path / "board", prefix='it\'s "$a" prefix')
    variables = [f"{name}={value}" for name, value in board.env.items()]
    shell = shlex.join(["/usr/bin/env", *variables, str(board.bin / "sh")])
    (sshd.bin / "sh").unlink(missing_ok=True)
    files.write(sshd.bin / "sh", f'#!/bin/sh\nexec {shell} "$@"\n', 0o755)
    board.deploy = lambda packaged, *words, **options: tsipkg(
        tmp_path,
        *("deploy", "--host", sshd.host, "--prefix", board.prefix, "--bundle", packaged.archive),
        *words,
        **options,
    )
    yield board
    board.switch_off()
    assert list(sshd.tmp.iterdir()) == []


def test_a_service_is_installed_and_a_failing_one_rolled_back(board, tmp_path):
    port = free_port()
    one = passed(tmp_path, **serving(port, "1"))
    assert "Would install demo-1.tz" in board.deploy(one, "--dry-run")
    assert not board.prefix.exists()
    assert f"answers at http://127.0.0.1:{port}" in board.deploy(one)

    board.stand_in("sudo", 'echo "sudo $1" >&2; shift; exec "$@"')
    two = passed(tmp_path, **serving(port, "2", "raise SystemExit('no device')"))
    said = board.deploy(two, "--sudo", status=1)
    for part in ("sudo -n", "no device", "failed: the service of demo 2 died at start"):
        assert part in said
    assert ast.literal_eval(ask(port))[0] == "1"


def test_only_what_passed_and_fits_is_sent(board, tmp_path):
    assert "no smoke result" in board.deploy(pack(tmp_path), status=1)
    assert f"not {ELSEWHERE}" in board.deploy(passed(tmp_path, arch=ELSEWHERE), status=1)
    assert snapshot(board.prefix) == {}
    board.deploy(passed(tmp_path, **serving(free_port())), "--no-service")
    assert board.run("demo-cli") == "1 1"
    assert (board.folder / "users").read_text() == ""


def test_the_board_decides_which_of_the_recipes_archives_is_sent(board, sshd, tmp_path):  # noqa: F811
    project = write_tree(tmp_path / "project", {"tsipkg.yaml": RECIPE})
    downloaded(project)
    said = tsipkg(project, "deploy", "--host", sshd.host, "--prefix", board.prefix)
    assert f"Installed demo-{HERE}.tz on board" in said
    assert board.run("demo-cli") == "1 1"
