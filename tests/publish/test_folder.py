import os
import shutil
import subprocess

import pytest

from tests.install.boards import ELSEWHERE, Board, snapshot
from tests.publish.releases import passed, smoked, to_folder
from tsipkg.errors import TsipkgError
from tsipkg.publish.folder import publish_to_folder
from tsipkg.publish.release import gathered
from tsipkg.source.tree import SourceRecord


@pytest.fixture
def out(tmp_path):
    return tmp_path / "it's $out"


def test_a_release_installs_from_latest_and_a_backport_does_not_move_it(tmp_path, out):
    for version, latest in [
        ("1.9+12.g1", "1.9+12.g1"),
        ("1.9+3.g99", "1.9+12.g1"),
        ("1.10", "1.10"),
        ("1.9.1", "1.10"),
        ("1.10-rc1", "1.10"),
    ]:
        to_folder(out, passed(tmp_path, version))
        assert (out / "demo-latest.tz").resolve() == out / f"demo-{latest}/demo-{latest}.tz"
    sidecars = ("", ".cdx.json", ".manifest.json", ".sha256", ".smoke.json")
    expected = {"tsi-demo-install.sh", *(f"demo-1.10.tz{suffix}" for suffix in sidecars)}
    assert set(snapshot((out / "demo-latest").resolve())) == expected
    subprocess.run(["sha256sum", "-c", "demo-1.10.tz.sha256"], cwd=out / "demo-latest", check=True)
    board = Board(tmp_path / "board")
    board.install(out / "demo-latest/tsi-demo-install.sh", out / "demo-latest.tz")
    assert board.run("demo-cli") == "1.10 1.10"


def test_a_released_version_is_never_replaced(tmp_path, out):
    packaged = passed(tmp_path)
    assert len(to_folder(out, packaged, dry_run=True).sent) == 6
    assert not out.exists()
    to_folder(out, packaged)
    before = snapshot(out)
    assert not to_folder(out, smoked(packaged, finished="later")).sent
    for dry_run in (True, False):
        with pytest.raises(TsipkgError, match="never replaced"):
            to_folder(out, passed(tmp_path, more={"new": "file"}), dry_run=dry_run)
    with pytest.raises(TsipkgError, match="from commit c0ffee"):
        to_folder(out, passed(tmp_path, arch=ELSEWHERE, source=SourceRecord(commit="f" * 40)))
    assert snapshot(out) == before


def test_another_architecture_can_follow_and_the_first_installer_serves_it(tmp_path, out):
    to_folder(out, passed(tmp_path, arch=ELSEWHERE))
    before = snapshot(out)
    (out / "demo-1/demo-1.tz.sig").write_text("left by a run that was killed")
    to_folder(out, passed(tmp_path))
    assert snapshot(out).items() > before.items()
    assert not (out / "demo-1/demo-1.tz.sig").exists()
    board = Board(tmp_path / "board")
    board.install(out / "demo-1/tsi-demo-install.sh")
    assert board.run("demo-cli") == "1 1"


def test_a_run_that_dies_shows_nothing_and_the_next_finishes(tmp_path, out):
    to_folder(out, passed(tmp_path, "1"))
    two, copy = passed(tmp_path, "2"), shutil.copyfile
    if not (child := os.fork()):
        shutil.copyfile = lambda a, b: os._exit(9) if a == two.archive else copy(a, b)
        try:
            to_folder(out, two)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
    assert not (out / "demo-2").exists()
    assert (out / "demo-latest").resolve().name == "demo-1"
    to_folder(out, two)
    (out / "demo-latest.tz").unlink()
    to_folder(out, two)
    assert (out / "demo-latest.tz").read_bytes() == two.archive.read_bytes()
    assert not list(out.glob("*.part"))


def test_an_archive_swapped_after_the_gate_is_not_published(tmp_path, out):
    packaged = passed(tmp_path)
    with gathered([packaged]) as release, pytest.raises(TsipkgError, match="changed while"):
        packaged.archive.write_text("other")
        publish_to_folder(release, out)
    assert not (out / "demo-1").exists()


@pytest.mark.parametrize(
    ("name", "why"), [("demo-latest.tz", "not a link"), ("demo-1.tz", "never")]
)
def test_a_folder_kept_by_hand_is_respected(tmp_path, out, name, why):
    out.mkdir()
    (out / name).write_text("theirs")
    with pytest.raises(TsipkgError, match=why):
        to_folder(out, passed(tmp_path))
    assert [path.read_text() for path in out.glob("demo*")] == ["theirs"]


def test_signatures_are_checked_by_the_installer(tmp_path, out, tool, monkeypatch):
    keygen, board = tool("openssh") / "bin/ssh-keygen", Board(tmp_path / "board")
    (board.bin / "ssh-keygen").symlink_to(keygen)
    monkeypatch.setenv("PATH", str(board.bin))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    for who in ("ours", "theirs"):
        subprocess.run([keygen, "-qt", "ed25519", "-N", "", "-f", tmp_path / who], check=True)
        (tmp_path / f"{who}.signers").write_text(f"{who} {(tmp_path / f'{who}.pub').read_text()}")
    packaged, installer = passed(tmp_path / "dist"), out / "demo-1/tsi-demo-install.sh"
    with pytest.raises(TsipkgError, match="cannot sign"):
        to_folder(out, packaged, key=tmp_path / "absent")
    to_folder(out, packaged)
    ours, theirs = (("--signers", tmp_path / f"{who}.signers") for who in ("ours", "theirs"))
    assert "has no signature" in board.install(installer, *ours, status=1)

    added = to_folder(out, packaged, key=tmp_path / "ours").sent
    assert {asset.name for asset in added} == {"demo-1.tz.sig", "tsi-demo-install.sh.sig"}
    assert "not signed by a key in" in board.install(installer, *theirs, status=1)
    assert 'Good "tsipkg" signature for ours' in board.install(installer, *ours)
    shutil.copy(f"{installer}.sig", out / "demo-1/demo-1.tz.sig")
    assert "not signed by a key in" in board.install(installer, *ours, status=1)
