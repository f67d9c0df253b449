"""Locking and installing, against a channel that the test serves on loopback."""

import pytest

from tests.channel import PACKAGE, conda_package, serving
from tests.projects import ROOT, tsipkg, write_tree
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.toolchain.environments import install, locked
from tsipkg.toolchain.profiles import load_profile


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    with serving({"bin/hello": b"hello"}) as channel:
        monkeypatch.setenv("TSIPKG_CONDA_MIRROR", channel.address.replace("//", "//me:hunter2@"))
        monkeypatch.setenv("TSIPKG_CACHE_DIR", str(tmp_path / "cache"))
        write_tree(tmp_path, {"toolchains/mine.yaml": "packages: [hello]\n"})
        assert "mine.lock: written" in tsipkg(tmp_path, "lock")
        yield channel.files


def test_a_lock_installs_once_and_then_works_offline(mirror, tmp_path):
    assert "127.0.0.1" not in (tmp_path / "toolchains/mine.lock").read_text()
    assert "unchanged" in tsipkg(tmp_path, "lock")
    profile = load_profile("mine", tmp_path)
    prefix = install(profile)
    mirror.clear()
    assert (install(profile) / "bin/hello").read_bytes() == b"hello"
    assert prefix.is_relative_to(tmp_path / "cache")


@pytest.mark.parametrize("fault", ["cut", "swapped", "gone"])
def test_a_bad_download_never_passes_and_the_next_run_completes(mirror, tmp_path, fault):
    profile, path = load_profile("mine", tmp_path), PACKAGE
    good = mirror.pop(path)
    if fault != "gone":
        mirror[path] = good[:100] if fault == "cut" else conda_package({"bin/hello": b"other"})
    with pytest.raises(TsipkgError, match="TSIPKG_CONDA_MIRROR") as caught:
        install(profile)
    assert "hunter2" not in str(caught.value)
    mirror[path] = good
    assert (install(profile) / "bin/hello").read_bytes() == b"hello"


def test_a_stale_or_newer_lock_is_refused(mirror, tmp_path):
    lock = tmp_path / "toolchains/mine.lock"
    lock.write_bytes(b"\xef\xbb\xbf" + lock.read_bytes().replace(b"\n", b"\r\n"))
    assert locked(load_profile("mine", tmp_path))[0].name == "hello"
    write_tree(tmp_path, {"toolchains/mine.yaml": "packages: [hello=2]\n"})
    with pytest.raises(UsageError, match="older than its profile"):
        locked(load_profile("mine", tmp_path))
    lock.write_text('{"format": 2}')
    with pytest.raises(UsageError, match="newer tsipkg"):
        locked(load_profile("mine", tmp_path))


def test_every_committed_lock_fits_its_profile_and_holds_no_address():
    for lock in [*ROOT.glob("toolchains/*.lock"), *ROOT.glob("tests/peers/*.lock")]:
        assert "://" not in lock.read_text()
        if lock.with_suffix(".yaml").exists():
            profile = load_profile(str(lock.with_suffix(".yaml")))
            assert all(locked(profile, platform) for platform in profile.spec.platforms)
