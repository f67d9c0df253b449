"""The three places behave alike: this host, qemu, and a board behind a real sshd."""

import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.projects import command
from tests.smoke.bundles import GLIBC, PLUGIN, PROBE, alive, eventually, pack
from tsipkg.errors import TsipkgError
from tsipkg.smoke.unpacking import open_place

AWKWARD = ["a b", "$(echo x) `y` $HOME", 'it\'s "so"', "", "two\nlines", "-n", "*", "é\\"]


@dataclass
class Site:
    where: str
    arch: str
    host: str | None
    tmp: Path


@pytest.fixture(params=["host", "emulated", pytest.param("hardware", marks=pytest.mark.full)])
def site(request, tmp_path, monkeypatch):
    tmp = tmp_path / "it's a $dir"
    tmp.mkdir()
    board = request.getfixturevalue("sshd") if request.param == "hardware" else None
    monkeypatch.setenv("TSIPKG_BOARD_TMPDIR" if board else "TMPDIR", str(tmp))
    arch = "aarch64" if request.param == "emulated" else "x86_64"
    return Site(request.param, arch, board and board.host, tmp)


@pytest.fixture
def opened(site, compiled, tmp_path):
    def open_with(more=(), folders=(), **facts):
        content = {"probe": compiled(PROBE, arch=site.arch), **dict(more)}
        return open_place(pack(tmp_path, content, arch=site.arch, **facts), site.host, folders)

    return open_with


def test_a_program_runs_as_itself_with_its_words_intact(opened, site, monkeypatch):
    monkeypatch.setenv("BUILDER_SECRET", "1")
    with opened() as place:
        assert place.where == site.where
        assert place.run(["probe", "self"]).stdout == f"{place.root}/probe\n"
        assert place.run(["probe", "echo", *AWKWARD]).stdout == "".join(f"[{w}]" for w in AWKWARD)
        assert place.run(["probe", "env", "A"], {"A": AWKWARD[1]}).stdout == f"[{AWKWARD[1]}]"
        assert place.run(["probe", "env", "BUILDER_SECRET"]).stdout == "[unset]"
        assert place.run(["./probe", "stdin"]).stdout == "-1"
        assert place.run(["probe", "again"]).stdout == "[child]"
        assert list(site.tmp.iterdir())
    assert not list(site.tmp.iterdir())


def test_statuses_are_a_shells(opened):
    with opened() as place:
        like_ssh = place.run(["probe", "exit", "255"])
        assert (like_ssh.status, like_ssh.stderr) == (255, "leaving")
        aborted = place.run(["probe", "abort"])
        assert (aborted.status, aborted.signal) == (134, signal.SIGABRT)


def test_only_shipped_programs_run(opened):
    with opened() as place, pytest.raises(TsipkgError, match=r"no program 'prob'\nDid you mean"):
        place.run(["prob"])


def test_files_go_there_and_back_with_their_shards(opened, tmp_path):
    for number in (1, 2):
        (tmp_path / f"a 'b'-0000{number}-of-00002.gguf").write_text(f"shard {number}")
    with opened() as place:
        first, copy = place.put(tmp_path / "a 'b'-00001-of-00002.gguf"), place.new_path("copy")
        assert place.get(copy) is None
        place.run(["probe", "copy", first.replace("00001-of", "00002-of"), copy])
        assert place.get(copy) == b"shard 2"


@pytest.mark.parametrize(("word", "cap"), [("spin", "output"), ("hang", "time"), ("leave", None)])
def test_a_program_is_stopped_with_its_children(opened, tmp_path, word, cap):
    with opened() as place:
        seconds = 2 if cap == "time" else 60
        outcome = place.run(["probe", word, str(tmp_path / "ids")], None, seconds, 10_000)
        assert (outcome.stopped, outcome.status) == (cap, 137 if cap else 0)
        assert len(outcome.stdout) == (10_000 if cap == "output" else 0)
        eventually(lambda: not alive(tmp_path / "ids"), 5)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_test_leaves_no_child_folder_or_result(site, compiled, tmp_path, number):
    ids = tmp_path / "ids"
    smoke = {
        "checks": {
            name: {"run": f"probe {run}"} for name, run in (("a", f"hang {ids}"), ("b", "self"))
        }
    }
    packaged = pack(tmp_path, {"probe": compiled(PROBE, arch=site.arch)}, smoke, site.arch)
    words = ["smoke", "--bundle", packaged.archive, *(["--host", site.host] if site.host else [])]
    with subprocess.Popen(command(*words), stderr=subprocess.DEVNULL) as run:
        eventually(lambda: ids.exists() and len(ids.read_text().split()) == 3, 60)
        os.kill(run.pid, number)
    assert run.returncode == (130 if number == signal.SIGINT else -number)
    eventually(lambda: not alive(ids) and not list(site.tmp.iterdir()))
    assert not list(tmp_path.glob("*.json"))


def test_a_library_of_the_machine_must_be_declared(opened, site, compiled):
    # Part of every glibc, so it is there to be found.
    linked = {"linked": compiled(PROBE, "-Wl,--no-as-needed", "-lanl", arch=site.arch)}
    runs = (["probe", "open", "libanl.so.1"], ["linked", "self"])
    with opened(linked) as place:
        for argv in runs:
            outcome = place.run(argv)
            assert outcome.status == 127
            assert "libanl.so.1 is neither in the bundle nor" in outcome.ending
    with opened(linked, system_libraries=(*GLIBC, "libanl.so.*")) as place:
        assert [place.run(argv).status for argv in runs] == [0, 0]


def test_a_plugin_left_in_the_build_tree_is_noticed(opened, site, compiled):
    with opened() as place:
        left = compiled(PLUGIN, "-shared", arch=site.arch)
        assert f"loaded {left} for probe" in place.run(["probe", "open", str(left)]).ending
        assert place.run(["probe", "open", "libabsent.so"]).status == 0


def test_a_shipped_plugin_is_seen_to_load_or_to_fail(opened, site, compiled):
    def library(text, *flags):
        return compiled(text, "-shared", *flags, arch=site.arch)

    needs = "int plugin(void); int user(void) { return plugin(); }"
    shipped = {
        "libgood.so": library(PLUGIN),
        "libsymbol.so": library(needs),
        "libneeds.so": library(needs, library(PLUGIN, "-Wl,-soname,libgone.so")),
        "libcut.so": "not a library" * 100,
    }
    with opened(shipped) as place:
        good, symbol, needs, cut = (place.run(["probe", "open", name]) for name in shipped)
    assert (good.status, good.loaded) == (0, {"libgood.so"})
    assert "libsymbol.so" in symbol.ending and "undefined symbol: plugin" in symbol.ending
    assert "libneeds.so: it needs libgone.so" in needs.ending
    assert "could not load libcut.so" in cut.ending
    assert not symbol.loaded | needs.loaded | cut.loaded


def test_the_sdk_gives_only_its_declared_libraries(opened, site, compiled, tmp_path):
    (tmp_path / "sdk").mkdir()
    for name in ("libboard.so", "libother.so"):
        (tmp_path / "sdk" / name).write_bytes(
            compiled(PLUGIN, "-shared", arch=site.arch).read_bytes()
        )
    with opened(folders=(tmp_path / "sdk",), board_libraries=("libboard.so",)) as place:
        board, other = (place.run(["probe", "open", f"lib{n}.so"]) for n in ("board", "other"))
    assert (board.status, board.stdout == "opened\n") == (0, site.where != "hardware")
    assert other.stdout != "opened\n"


def test_the_emulated_cpu_is_the_baseline(compiled, tmp_path):
    packaged = pack(tmp_path, {"probe": compiled(PROBE, arch="aarch64")}, arch="aarch64")
    with open_place(packaged) as place:
        assert "instruction that the CPU lacks" in place.run(["probe", "newer"]).ending


@pytest.mark.full
def test_under_qemu_a_declared_compiler_library_is_supplied(compiled, tmp_path):
    content = {"probe": compiled(PROBE, arch="aarch64")}
    packaged = pack(tmp_path, content, arch="aarch64", system_libraries=(*GLIBC, "libgomp.so.*"))
    with open_place(packaged) as place:
        outcome = place.run(["probe", "open", "libgomp.so.1"])
    assert (outcome.status, outcome.stdout) == (0, "opened\n")


def test_other_bytes_than_the_digest_names_are_refused(site, compiled, tmp_path):
    packaged = pack(tmp_path, {"probe": "one"}, arch=site.arch)
    pack(tmp_path, {"probe": "two"}, arch=site.arch)
    with pytest.raises(TsipkgError, match="changed while"), open_place(packaged, site.host):
        pass
