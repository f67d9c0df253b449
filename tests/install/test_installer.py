"""Installing, upgrading and removing files."""

import functools
import http.server
import shutil
import subprocess
import sys
import threading

import pytest

from tests.install.boards import ELSEWHERE, HERE, LOOKUP, SETTINGS, installer_of, pack, snapshot
from tsipkg.bundle.scripts import DEVICE_SETTINGS, write_installer


@pytest.fixture
def served(tmp_path):
    """The URL of tmp_path. Under /cut/, a file stops half-way."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return super().translate_path(path.removeprefix("/cut"))

        def copyfile(self, source, sink):
            data = source.read()
            sink.write(data[: len(data) // 2] if self.path.startswith("/cut") else data)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_upgrade_drops_old_files_and_keeps_settings_and_models(any_board, tmp_path):
    board = any_board
    old = {"libgone.so": "old", "gone-cli": "#!/bin/sh\n"}
    board.install(installer_of(tmp_path, "1", more=old, kernels=("add", "gone")))
    assert board.run("demo-cli") == "1 1"
    settings, model = board.prefix / "etc/demo" / DEVICE_SETTINGS, board.prefix / "var/lib/demo/m"
    settings.write_text(edited := "txe_count: 4\nmulti_thread_enable: false # mine\n")
    model.parent.mkdir(parents=True)
    model.write_text("weights")

    two = installer_of(tmp_path, "2")
    assert "Kept your" in board.install(two)
    current = board.prefix / "lib/tsi-demo/current"
    assert board.run("demo-cli") == "2 2"
    assert not (current / "libgone.so").exists()
    assert [path.name for path in (board.prefix / "bin").iterdir()] == ["demo-cli"]
    assert [p.read_text() for p in (board.sysroot / LOOKUP).glob("*/blobs/*")] == ["add 2"]
    assert (current / DEVICE_SETTINGS).read_text() == edited

    board.install(two, "--rollback")
    assert board.run("demo-cli") == "1 1"
    assert board.run("gone-cli") == ""
    assert "no earlier version" in board.install(two, "--rollback", status=1)

    board.install(two, "--uninstall")
    assert list(snapshot(board.prefix).values()) in (
        [edited.encode(), b"weights"],
        [b"weights", edited.encode()],
    )
    assert snapshot(board.sysroot) == {}
    assert "not installed" in board.install(two, "--uninstall")


def test_unedited_settings_follow_the_version_and_the_board(board, tmp_path):
    (board.sysroot / "etc/taos/taos.json").write_text('{"txe_count": 20}')
    board.install(installer_of(tmp_path, "1"))
    two = installer_of(tmp_path, "2", settings=SETTINGS.replace("8", "16"))
    board.install(two)
    settings = board.prefix / "etc/demo" / DEVICE_SETTINGS
    assert settings.read_text() == SETTINGS.replace("count: 1", "count: 20").replace("8", "16")
    board.install(two, "--rollback")
    assert settings.read_text() == SETTINGS.replace("count: 1", "count: 20")
    board.install(two, "--uninstall")
    assert snapshot(board.prefix) == {}


def test_installing_again_repairs_and_keeps_the_way_back(board, tmp_path):
    for version in "123":
        board.install(installer := installer_of(tmp_path, version))
    (board.prefix / "lib/tsi-demo/current/libdemo.so.1").unlink()
    board.install(installer)
    assert board.run("demo-cli") == "3 3"
    assert len(list((board.prefix / "lib/tsi-demo/releases").iterdir())) == 2
    board.install(installer, "--rollback")
    assert board.run("demo-cli") == "2 2"


def test_a_cut_download_leaves_the_old_install_running(any_board, tmp_path, served):
    board = any_board
    board.install(installer_of(tmp_path, "1"))
    before, two = snapshot(board.prefix), installer_of(tmp_path, "2")
    said = board.install(two, f"{served}/cut/dist-2/demo-2.tz?token=hush", status=1)
    assert "Nothing was changed" in said
    assert "hush" not in said
    archive = two.with_name("demo-2.tz")
    whole = archive.read_bytes()
    archive.write_bytes(whole[:-40])
    assert "cut short" in board.install(two, status=1)
    assert snapshot(board.prefix) == before
    assert board.run("demo-cli") == "1 1"

    archive.write_bytes(whole)
    board.install(two, f"{served}/dist-2/")
    assert board.run("demo-cli") == "2 2"


def test_a_cut_installer_does_nothing(board, tmp_path):
    installer = installer_of(tmp_path)
    text = installer.read_text()
    installer.write_text(text[: text.rindex('"$@"')])
    board.install(installer, status=2)
    assert not board.prefix.exists()


def test_a_full_disk_leaves_the_old_install(board, tmp_path):
    board.install(installer_of(tmp_path, "1"))
    before, two = snapshot(board.prefix), installer_of(tmp_path, "2", more={"big": "x" * 900_000})
    said = board.sh("-c", 'ulimit -f 200; sh "$@"', "-", two, "--prefix", board.prefix, status=1)
    assert "cannot unpack" in said
    assert snapshot(board.prefix) == before


def test_one_installer_serves_archives_packaged_apart(any_board, tmp_path, served):
    """The other job's installer is the one that survives when CI's downloads are merged."""
    ours = installer_of(tmp_path / "job1")
    theirs = installer_of(tmp_path / "job2", arch=ELSEWHERE)
    assert f"no archive of demo 1 for {HERE}" in any_board.install(theirs, status=1)
    other = theirs.with_name(f"demo-1-{ELSEWHERE}.tz")
    assert f"is for {ELSEWHERE}" in any_board.install(theirs, other, status=1)
    assert snapshot(any_board.prefix) == {}

    shutil.copy(ours.with_name("demo-1.tz"), theirs.parent)
    pack(theirs.parent, flavour="-debug", more={"libdemo.so.1": "debug"})
    assert "no checksum is known" in any_board.install(theirs, status=1)
    digest = ours.with_name("demo-1.tz.sha256").read_text()[:64]
    theirs.with_name("demo-1.tz.sha256").write_text(f"\ufeff{digest.upper()} *demo-1.tz\r\n")
    any_board.install(theirs)
    assert any_board.run("demo-cli") == "1 1"
    any_board.install(theirs, f"{served}/job2/dist-1/demo-1.tz")
    assert "not " + "0" * 64 in any_board.install(theirs, "--sha256", "0" * 64, status=1)


def test_the_installer_lists_earlier_runs_and_is_rewritten_only_when_stale(tmp_path):
    first, second = pack(tmp_path), pack(tmp_path, arch=ELSEWHERE)
    write_installer([pack(tmp_path, "0")], tmp_path)
    write_installer([first], tmp_path)
    installer = write_installer([second], tmp_path)
    text = installer.read_text()
    assert first.sha256 in text
    assert second.sha256 in text
    assert "demo-0" not in text
    again = f"""import sys, pathlib
from tsipkg.bundle.manifest import open_bundle
from tsipkg.bundle.scripts import write_installer
archive = pathlib.Path({str(first.archive)!r})
write_installer([open_bundle(archive)], archive.parent)
assert "jinja2" not in sys.modules"""
    subprocess.run([sys.executable, "-c", again], check=True)
    installer.write_text(text.replace("umask 022", "umask 000"))
    assert write_installer([first], tmp_path).read_text() == text


@pytest.mark.parametrize("theirs", ["bin/demo-cli", "lib/tsi-demo/notes"])
def test_no_file_of_anyone_else_is_overwritten(board, tmp_path, theirs):
    (board.prefix / theirs).parent.mkdir(parents=True)
    (board.prefix / theirs).write_text("theirs")
    installer = installer_of(tmp_path)
    assert "this installer did not put" in board.install(installer, status=1)
    board.install(installer, "--uninstall")
    assert snapshot(board.prefix) == {theirs: b"theirs"}


def test_what_does_not_fit_is_refused(board, tmp_path):
    installer = installer_of(tmp_path)
    other = installer_of(tmp_path / "other", name="other").with_name("other-1.tz")
    assert "holds other, not demo" in board.install(installer, other, status=1)
    board.stand_in("getconf", "echo glibc 2.9")
    assert "needs glibc 2.17" in board.install(installer, status=1)
    board.stand_in("getconf", "exit 1")
    board.install(installer)
    (board.prefix / "lib/tsi-demo/format").write_text("2\n")
    assert "newer installer" in board.install(installer, "--uninstall", status=1)


@pytest.mark.parametrize(
    "options",
    ["--prefix", "--force", "a b", "--timeout=soon", "--rollback --uninstall", "--prefix a:b"],
)
def test_bad_options_exit_2(board, tmp_path, options):
    assert "Try --help" in board.install(installer_of(tmp_path), *options.split(), status=2)
    assert not board.prefix.exists()


def test_two_at_once_take_turns(board, tmp_path):
    installers = [installer_of(tmp_path, version) for version in "12"]
    board.stand_in("sync", 'mkdir "$BOARD/inside" && sleep 0.4 && rmdir "$BOARD/inside"')
    runs = [board.start(each, "--prefix", board.prefix) for each in installers]
    said = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], said
    assert "Waiting for another installer" in "".join(said)
    assert board.run("demo-cli") in ("1 1", "2 2")


def test_a_relative_prefix_outlives_the_working_folder(board, tmp_path):
    (cwd := board.folder / "downloads").mkdir()
    board.sh(installer_of(tmp_path), "--prefix=../prefix/", cwd=cwd)
    cwd.rmdir()
    assert (board.prefix / "lib/tsi-demo/current" / DEVICE_SETTINGS).read_text() == SETTINGS


def test_a_setup_script_of_the_recipes_own_is_named_and_not_run(board, tmp_path):
    said = board.install(installer_of(tmp_path, more={"ggml.sh": "exit 9"}))
    assert "script of its own" in said


def test_settings_saved_over_their_link_survive_an_upgrade(any_board, tmp_path):
    board = any_board
    board.install(installer_of(tmp_path, "1"))
    shared = board.prefix / "etc/demo" / DEVICE_SETTINGS
    linked = board.prefix / "lib/tsi-demo/current" / DEVICE_SETTINGS
    shared.write_text(earlier := SETTINGS + "# mine\n")
    board.sh("-c", 'sed -i s/8/30/ "$0"', linked)
    board.install(installer_of(tmp_path, "2"))
    assert linked.is_symlink() and linked.read_text() == earlier.replace("8", "30")
    assert shared.with_name(f"{DEVICE_SETTINGS}.saved").read_text() == earlier
