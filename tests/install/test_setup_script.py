"""ggml.sh, sourced and run."""

import pytest

from tests.install.boards import LOOKUP, SETTINGS, installer_of, pack, snapshot
from tsipkg.bundle.scripts import DEVICE_SETTINGS
from tsipkg.tarball.unpack import unpack


def unpacked(tmp_path, folder='it\'s "$HOME" [1]', **options):
    return unpack(pack(tmp_path / "dist", **options).archive, tmp_path / folder)


def engines(board, text):
    (board.sysroot / "etc/taos/taos.json").write_bytes(text.encode())


@pytest.mark.parametrize("shell", ["dash", "busybox", "bash"])
def test_sourcing_twice_from_anywhere_leaves_the_shell_as_it_was(boards, tmp_path, shell):
    board, root = boards(shell), unpacked(tmp_path, kernels=("add", "mul_16"))
    engines(board, '{"txe_count": 20}')
    script = """set -eu; root=mine count=mine before=$-
        . "$1/ggml.sh"; . "$1/ggml.sh"
        printf '%s\\n' "$LD_LIBRARY_PATH" "$TSAVORITE_MODEL_DEPLOYMENT_YAML" "$PWD"
        [ "$root $count $# $-" = "mine mine 1 $before" ]"""
    said = board.sh("-c", script, "-", root, LD_LIBRARY_PATH="/theirs").splitlines()
    assert said == [f"{root}:/theirs", str(root / DEVICE_SETTINGS), str(board.folder)]
    assert (root / DEVICE_SETTINGS).read_text() == SETTINGS.replace("count: 1", "count: 20")
    links = {p.name: p.read_text() for p in (board.sysroot / LOOKUP).glob("*/blobs/*")}
    assert links == {"txe_add.blob": "add 1", "txe_mul_16.blob": "mul_16 1"}
    before = snapshot(tmp_path)
    board.sh("ggml.sh", cwd=root)
    assert snapshot(tmp_path) == before


def test_only_txe_count_changes_however_the_files_were_saved(any_board, tmp_path):
    root = unpacked(tmp_path)
    engines(any_board, '\ufeff{\r\n\t"max_txe_count": 64,\r\n\t"txe_count" :\r\n 20\r\n}')
    for before, after in [
        ("#txe_count: 2\ntxe_count: 1 # ü\nx: no\n", "#txe_count: 2\ntxe_count: 20 # ü\nx: no\n"),
        (
            "\ufeffTXE_COUNT:\t4\r\n\r\nmy_txe_count: 3\r\n",
            "\ufeffTXE_COUNT: 20\r\n\r\nmy_txe_count: 3\r\n",
        ),
        ("multi_thread_enable: false", "multi_thread_enable: false\ntxe_count: 20\n"),
        ("txe_count: # none\n", "txe_count: 20 # none\n"),
    ]:
        (root / DEVICE_SETTINGS).write_bytes(before.encode())
        any_board.sh(root / "ggml.sh")
        assert (root / DEVICE_SETTINGS).read_bytes().decode() == after


def test_one_engine_without_taos(board, tmp_path):
    root = unpacked(tmp_path, settings="txe_count: 7\n")
    board.sh(root / "ggml.sh")
    assert (root / DEVICE_SETTINGS).read_text() == "txe_count: 1\n"


@pytest.mark.parametrize("taos", ["", "{}", '{"txe_count": 0}', '{"txe_count": 2.5}'])
def test_a_bad_count_is_named_and_does_not_end_the_shell(board, tmp_path, taos):
    root = unpacked(tmp_path)
    engines(board, taos)
    said = board.sh("-c", '. "$1/ggml.sh"; echo "alive $?"', "-", root)
    assert "taos.json gives no txe_count" in said
    assert said.endswith("alive 1\n")
    assert (root / DEVICE_SETTINGS).read_text() == SETTINGS


def test_the_second_bundle_sourced_takes_over_but_not_from_the_user(board, tmp_path):
    one, two = unpacked(tmp_path, "one"), unpacked(tmp_path, "two", version="2")
    script = 'cd "$1"; . ./ggml.sh; . "$2/ggml.sh"; echo "$TSAVORITE_MODEL_DEPLOYMENT_YAML"'
    assert board.sh("-c", script, "-", one, two) == f"{two / DEVICE_SETTINGS}\n"
    assert (board.sysroot / LOOKUP / "txe_add/blobs/txe_add.blob").read_text() == "add 2"
    assert board.sh("-c", script, "-", one, two, TSAVORITE_MODEL_DEPLOYMENT_YAML="/a") == "/a\n"


def test_a_real_blob_in_the_way_is_kept(board, tmp_path):
    theirs = board.sysroot / LOOKUP / "txe_add/blobs/txe_add.blob"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    assert str(theirs) in board.sh(unpacked(tmp_path) / "ggml.sh", status=1)
    assert theirs.read_text() == "theirs"


def test_simulated_blobs_are_not_offered_to_the_real_backend(board, tmp_path):
    board.sh(unpacked(tmp_path, blob_kind="simulated") / "ggml.sh")
    assert not (board.sysroot / "usr").exists()


def test_a_sourced_script_tells_its_bundle_from_a_copy(any_board, tmp_path):
    any_board.install(installer_of(tmp_path))
    current = any_board.prefix / "lib/tsi-demo/current"
    script = '. "$1/ggml.sh"; echo "$LD_LIBRARY_PATH"'
    assert any_board.sh("-c", script, "-", current, cwd=unpacked(tmp_path)) == f"{current}\n"
