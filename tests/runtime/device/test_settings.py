from dataclasses import replace

import pytest

from tsirt.device import Settings, open_device
from tsirt.device.settings import FILE_NAME, VARIABLE, SettingsError, find_settings, read_settings

CLEAN = "txe_count: 20\nmulti_thread_enable: false\nuser_dram_size_gb: 30\n"


def read(tmp_path, content):
    path = tmp_path / FILE_NAME
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return replace(read_settings(path), path=None)


def test_the_shipped_file_states_every_default(recipes):
    path = recipes / FILE_NAME
    assert read_settings(path) == Settings(path=path)
    assert all(f"\n{key}: " in path.read_text() for key in vars(Settings()) if key != "path")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", " \t\n\n"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace(": ", " :\u00a0"),
        CLEAN.upper(),
        CLEAN.replace("false", "No"),
        CLEAN.replace("20", '"20"').replace("false", "'false'"),
        "---\n# настройки\n" + CLEAN.replace("\n", "  # note: 1\n  "),
        ("# réglages\n" + CLEAN).encode("cp1252"),
    ],
)
def test_files_as_people_save_them(tmp_path, capsys, saved):
    assert read(tmp_path, saved) == Settings(20, False, 30)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\ntxe_count: 0", ":2: txe_count must be a whole number from 1 to 1024, not '0'"),
        ("txe_count: 2.5", "whole number"),
        ("txe_count: " + "9" * 5000, "whole number"),
        ("txe_count:", "expected 'key: value'"),
        ("txe_count = 4", "expected 'key: value'"),
        ("txe_count: 2\nTXE_COUNT: 4", ":2: txe_count is set twice"),
        ("txe_cuont: 4", "Did you mean txe_count"),
        ("multi_thread_enable: maybe", "true or false"),
        ("user_dram_size_gb: 16GB", "without a unit"),
        ("user_dram_size_gb: nan", "above 0"),
        ("user_dram_size_gb: 0", "above 0"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("#" * 70_000, "larger than the limit"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_faulty_file_is_explained(tmp_path, content, message):
    with pytest.raises(SettingsError, match=message):
        read(tmp_path, content)


def test_a_key_of_a_newer_backend_is_announced_and_ignored(tmp_path, capsys):
    assert read(tmp_path, "profiler: on\ntxe_count: 2") == Settings(txe_count=2)
    assert ":1: the simulator does not model profiler" in capsys.readouterr().err


def test_the_variable_beats_the_bundle_which_beats_the_working_folder(
    blob_folder, tmp_path, monkeypatch
):
    blobs = tmp_path / "bundle" / "blobs"
    blobs.parent.mkdir()
    blobs.symlink_to(blob_folder)
    monkeypatch.setenv(VARIABLE, "")
    assert open_device(blobs).settings == Settings()
    (tmp_path / FILE_NAME).write_text("txe_count: 2")
    assert open_device(blobs).settings.txe_count == 2
    (blobs.parent / FILE_NAME).write_text("txe_count: 3")
    assert open_device(blobs).settings.txe_count == 3
    (tmp_path / "mine.yaml").write_text("txe_count: 4")
    monkeypatch.setenv(VARIABLE, "mine.yaml")
    assert open_device(blobs).settings.txe_count == 4


def test_a_named_file_must_exist(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, "absent.yaml")
    with pytest.raises(SettingsError, match=f"{VARIABLE} names absent"):
        find_settings(tmp_path)


def test_the_banner_is_the_real_backends(shared):
    log = (shared / "logs" / "tsavorite-tsisim.log").read_text()
    assert Settings(txe_count=4, path=FILE_NAME).banner() in log
