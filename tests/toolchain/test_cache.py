"""The cache's size limit, in every area."""

import os
import time

import pytest

from tests.projects import tsipkg, write_tree
from tsipkg import cache, files
from tsipkg.errors import UsageError

# For each kind of entry, the file that takes the room and the one whose time says its last use.
KINDS = {
    "toolchain": ("environments/gcc-{12}/bin/gcc", "environments/gcc-{12}.whole"),
    "wheels": ("downloads/tsirt-{12}/site/a.py", "downloads/tsirt-{12}.whole"),
    "upstream": ("downloads/upstream-{64}",) * 2,
    "step": ("builds/{64}.json",) * 2,
    "product": ("objects/{64}",) * 2,
    "piece": ("objects/{64}.deflate",) * 2,
    "probe": ("probes/{64}.json",) * 2,
    "go": ("go/build/0f/{64}-d",) * 2,
    "hub model": ("models/owner--{12}/lock", "models/owner--{12}"),
    "converted folder": ("models/smol-{12}/state-v1/smol.gguf", "models/smol-{12}"),
}


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TSIPKG_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TSIPKG_CACHE_LIMIT_GB", "0.000003")
    return tmp_path


def put(root, names, hours, digit=0):
    data, clock = (root / name.format(*(str(digit) * n for n in range(65))) for name in names)
    files.write(data, bytes(1000))
    clock.touch()
    os.utime(clock, (0, time.time() - hours * cache.HOUR))
    return data


@pytest.mark.parametrize("kind", KINDS)
def test_the_longest_unused_go_first_and_nothing_of_the_users(root, kind):
    mine = [put(root, [f"{area}/mine"] * 2, 9000) for area in cache.AREAS]
    entries = [put(root, KINDS[kind], days * 24, days) for days in (9, 5, 3, 0)]
    cache.trim()
    assert [path.exists() for path in entries] == [False, False, True, True]
    (root / "go/build/00").mkdir(parents=True)
    assert "emptied" in tsipkg(root, "clean", "--all")
    assert sorted(path for path in root.rglob("*") if path.is_file()) == sorted(mine)


def test_what_a_run_may_be_using_stays_over_the_limit(root, monkeypatch):
    monkeypatch.setenv("TSIPKG_CACHE_LIMIT_GB", "0")
    toolchain = put(root, KINDS["toolchain"], 20)
    recent, earlier = (put(root, KINDS["product"], hours, hours) for hours in (1, 3))
    cache.trim()
    assert toolchain.exists() and recent.exists() and not earlier.exists()


def test_what_a_kill_left_goes_even_under_the_limit(root, monkeypatch):
    monkeypatch.setenv("TSIPKG_CACHE_LIMIT_GB", "1")
    live, dead = (put(root, ["objects/.{64}.77.part"] * 2, hours, hours) for hours in (0, 3))
    put(root, ("environments/gcc-{12}/bin/gcc", "environments/gcc-{12}"), 30)
    write_tree(root, {f"environments/gcc-{'0' * 12}.lock": ""})
    cache.trim()
    assert live.exists() and not dead.exists() and not list(root.glob("environments/*"))


@pytest.mark.parametrize("limit", ["much", "-1", "nan", "inf"])
def test_a_wrong_limit_is_refused(root, monkeypatch, limit):
    monkeypatch.setenv("TSIPKG_CACHE_LIMIT_GB", limit)
    with pytest.raises(UsageError, match="TSIPKG_CACHE_LIMIT_GB"):
        cache.trim()


def test_no_flipped_bit_passes_for_a_state(tmp_path):
    path, state = tmp_path / "state.json", {"flags": ["-pthread"], "cc": ["/opt/gcc/bin/gcc"]}
    files.save_state(path, state)
    assert files.load_state(path, dict[str, list[str]]) == state
    whole = path.read_bytes()
    for bit in range(8 * len(whole)):
        path.write_bytes((int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)))
        assert files.load_state(path, dict[str, list[str]]) is None
