"""The unit, its user and the health check. The stand-in systemctl really starts the command."""

import ast
import shlex
import subprocess

import pytest

from tests.install.boards import ask, free_port, installer_of, on_path, pack, serving, snapshot
from tsipkg.bundle.scripts import service_name, write_installer
from tsipkg.errors import UsageError
from tsipkg.tarball.unpack import unpack

UNIT = "lib/systemd/system/demo.service"
ODD = 'it\'s "a" $HOME ${PATH} `id` $(id) 100%h \\n [x] ü*'
DIES = "raise SystemExit('cannot open the device')"


@pytest.fixture
def port():
    return free_port()


def running(port):
    return ast.literal_eval(ask(port))[0]


def test_install_upgrade_rollback_and_uninstall(any_board, tmp_path, port):
    board = any_board
    said = board.install(installer_of(tmp_path, **serving(port, "1")))
    assert f"answers at http://127.0.0.1:{port}/" in said
    assert running(port) == "1"
    unit = (board.prefix / UNIT).read_text().splitlines()
    assert {"User=demo", "Restart=on-failure"} <= set(unit)
    assert any(line.startswith("SupplementaryGroups=") and "video" in line for line in unit)
    assert (board.folder / "useradd").read_text().startswith("-r ")
    models = board.prefix / "var/lib/demo/models"
    assert str(models) in (board.folder / "chown").read_text().splitlines()
    (models / "m.gguf").write_text("weights")

    board.install(two := installer_of(tmp_path, **serving(port, "2")))
    assert running(port) == "2"
    board.install(two, "--rollback")
    assert running(port) == "1"
    board.install(two, "--uninstall")
    with pytest.raises(OSError, match="refused"):
        ask(port)
    assert snapshot(board.prefix) == {"var/lib/demo/models/m.gguf": b"weights"}
    assert (board.folder / "users").read_text() == "demo\n"


def test_an_upgrade_does_not_enable_the_service_again(board, tmp_path, port):
    real = (board.bin / "systemctl").read_text()
    board.stand_in("systemctl", f'echo "$*" >>"$BOARD/asked"\n{real}')
    for version in "12":
        board.install(installer_of(tmp_path, **serving(port, version)))
    assert running(port) == "2"
    assert (board.folder / "asked").read_text().count("-q enable ") == 1


def test_an_edited_unit_survives_even_if_it_moves_the_port(any_board, tmp_path, port):
    board, moved = any_board, free_port()
    board.install(installer_of(tmp_path, **serving(port, "1")))
    unit = board.prefix / UNIT
    edited = unit.read_text().replace("[Service]", f"[Service]\nEnvironment=PORT={moved}")
    unit.write_text(edited)
    two = installer_of(tmp_path, **serving(port, "2"))
    assert f"127.0.0.1:{moved}" in board.install(two)
    assert unit.read_text() == edited
    assert running(moved) == "2"
    board.install(two, "--uninstall")
    assert (board.prefix / "etc/demo/demo.service.saved").read_text() == edited


@pytest.mark.parametrize(
    ("code", "why"),
    [(DIES, "cannot open the device"), ("import time; time.sleep(99)", "did not answer")],
)
def test_a_failing_service_brings_back_the_old_version(board, tmp_path, port, code, why):
    for version in "01":
        board.install(installer_of(tmp_path, **serving(port, version)))
    before = snapshot(board.prefix)
    bad = installer_of(tmp_path, **serving(port, "2", code), settings="txe_count: 1\n")
    said = board.install(bad, "--timeout", "2", status=1)
    assert why in said
    assert "demo 1 is still installed" in said
    assert running(port) == "1"
    assert snapshot(board.prefix) == before


def test_a_failed_first_install_leaves_nothing(any_board, tmp_path, port):
    said = any_board.install(installer_of(tmp_path, **serving(port, code=DIES)), status=1)
    assert "died at start" in said
    assert "cannot open the device" in said
    assert snapshot(any_board.prefix) == snapshot(any_board.sysroot) == {}


def test_another_program_on_the_port_is_not_taken_for_health(boards, tmp_path, port):
    boards().install(installer_of(tmp_path, **serving(port, "1")))
    slow = "import time; time.sleep(0.5); raise SystemExit('address in use')"
    said = boards().install(installer_of(tmp_path, **serving(port, "2", slow)), status=1)
    assert f"Another program answers on port {port}" in said


def test_someone_elses_unit_is_left_alone(board, tmp_path, port):
    (board.folder / "systemd/demo.service").write_text("[Service]\n")
    said = board.install(installer_of(tmp_path, **serving(port)), status=1)
    assert "did not put it there" in said
    assert (board.folder / "systemd/demo.service").exists()
    assert snapshot(board.prefix) == {}


def test_files_only(board, tmp_path, port):
    installer = installer_of(tmp_path, **serving(port))
    board.stand_in("useradd", "exit 1")
    assert "Run this as root, or give --no-service" in board.install(installer, status=1)
    board.install(installer, "--no-service")
    (board.bin / "systemctl").unlink()
    assert "no systemctl here" in board.install(installer)
    assert board.run("demo-cli") == "1 1"
    assert not (board.prefix / UNIT).exists()


def test_busybox_user_tools_serve_where_useradd_is_absent(board, tmp_path, port):
    (board.bin / "useradd").rename(board.bin / "adduser")
    board.stand_in("addgroup", ":")
    board.install(installer_of(tmp_path, **serving(port)))
    assert (board.folder / "useradd").read_text().startswith("-S -D -H ")


def test_a_version_without_a_service_removes_the_unit(board, tmp_path, port):
    board.install(installer_of(tmp_path, **serving(port)))
    board.install(two := installer_of(tmp_path, "2"))
    assert not (board.prefix / UNIT).exists()
    board.install(two, "--rollback")
    assert running(port) == "1"


def odd_bundle(dist, port):
    options = serving(port, command=shlex.join(["demo-server", ODD]), GREETING=ODD)
    options["more"][ODD] = "#!/bin/sh\necho odd"
    packaged = pack(dist, kernels=("add", ODD), **options)
    archive = packaged.archive.rename(dist / f"a {ODD.replace(chr(92), '')}.tz")
    return archive, write_installer(
        [type(packaged)(archive, packaged.sha256, packaged.manifest)], dist
    )


@pytest.mark.parametrize("shell", ["dash", "busybox"])
def test_quotes_dollars_and_spaces_stay_text(boards, tmp_path, port, shell):
    board = boards(shell, prefix=ODD)
    _, installer = odd_bundle(tmp_path / ODD, port)
    for _ in "12":
        board.install(installer)
    assert ast.literal_eval(ask(port)) == ("1", [ODD], ODD, str(board.prefix / "var/lib/demo"))
    assert board.run(ODD) == "odd"
    assert len([path for path in board.sysroot.rglob("*.blob") if path.exists()]) == 2
    board.install(installer, "--uninstall")
    assert snapshot(board.prefix) == snapshot(board.sysroot) == {}


@pytest.mark.parametrize("prefix", ["plain", ODD])
def test_systemd_accepts_the_unit(boards, tmp_path, port, prefix):
    analyze, board = on_path("systemd-analyze"), boards(prefix=prefix)
    board.install(installer_of(tmp_path, **serving(port)))
    unit = tmp_path / "demo.service"
    unit.write_text((board.prefix / UNIT).read_text())
    done = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "demo.service" not in done.stderr
    as_read = subprocess.check_output(
        [analyze, "verify", unit], env={"SYSTEMD_LOG_LEVEL": "debug"}, stderr=subprocess.STDOUT
    )
    assert f"Environment: HOME={board.prefix}/var/lib/demo\n".encode() in as_read


def test_shellcheck_has_no_complaint(tool, tmp_path, port):
    odd, installer = odd_bundle(tmp_path, port)
    bare = pack(tmp_path / "bare", kernels=(), **serving(port))
    scripts = [installer]
    for number, archive in enumerate((odd, bare.archive)):
        root = unpack(archive, tmp_path / str(number))
        scripts += [root / "ggml.sh", root / ".install/start", root / ".install/facts"]
    done = subprocess.run([tool("shellcheck") / "bin/shellcheck", *scripts], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_a_command_that_is_not_shipped_is_refused(tmp_path):
    with pytest.raises(UsageError, match="'python', which is no program"):
        pack(tmp_path, **serving(1, command="python -m http.server"))


def test_service_names_suit_useradd():
    assert [service_name(n) for n in ("ollama", "Llama.cpp", "7z")] == [
        "ollama",
        "llama-cpp",
        "tsi-7z",
    ]
