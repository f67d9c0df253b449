"""Locking and installing, against a channel that the test serves on loopback."""

import hashlib
import http.server
import io
import json
import os
import tarfile
import threading
import time

import pytest

from tests.projects import ROOT, tsipkg, write_tree
from tsipkg import cache
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.toolchain.environments import install, locked
from tsipkg.toolchain.profiles import load_profile

INDEX = {"name": "hello", "version": "1.0", "build": "0", "build_number": 0, "subdir": "linux-64"}
FILE = "hello-1.0-0.tar.bz2"


def conda_package(payload):
    entry = {"_path": "bin/hello", "path_type": "hardlink", "size_in_bytes": len(payload)}
    entry["sha256"] = hashlib.sha256(payload).hexdigest()
    members = {
        "info/index.json": json.dumps(INDEX).encode(),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": [entry]}).encode(),
        "bin/hello": payload,
    }
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:bz2") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    package = conda_package(b"hello")
    record = INDEX | {"sha256": hashlib.sha256(package).hexdigest(), "depends": []}
    served = {
        f"/mirror/linux-64/{FILE}": package,
        "/mirror/linux-64/repodata.json": json.dumps({"packages": {FILE: record}}).encode(),
        "/mirror/noarch/repodata.json": b'{"packages": {}}',
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path in served else 404)
            self.send_header("Content-Length", str(len(served.get(self.path, b""))))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(served.get(self.path, b""))

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        address = f"http://me:hunter2@127.0.0.1:{server.server_port}/mirror"
        monkeypatch.setenv("TSIPKG_CONDA_MIRROR", address)
        monkeypatch.setenv("TSIPKG_CACHE_DIR", str(tmp_path / "cache"))
        write_tree(tmp_path, {"toolchains/mine.yaml": "packages: [hello]\n"})
        try:
            assert "mine.lock: written" in tsipkg(tmp_path, "lock")
            yield served
        finally:
            server.shutdown()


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
    profile, path = load_profile("mine", tmp_path), f"/mirror/linux-64/{FILE}"
    good = mirror.pop(path)
    if fault != "gone":
        mirror[path] = good[:100] if fault == "cut" else conda_package(b"other")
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


def test_the_cache_drops_its_oldest_entries_and_nothing_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("TSIPKG_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TSIPKG_CACHE_LIMIT_GB", "0.000003")
    write_tree(tmp_path, {"mine/notes": "x" * 9000})
    for days in (9, 5, 3, 0):
        cache.entry("environments", f"aged{days}", lambda f: (f / "data").write_bytes(bytes(1000)))
        os.utime(tmp_path / f"environments/aged{days}.whole", (0, time.time() - days * cache.DAY))
    cache.trim()
    assert [days for days in (9, 5, 3, 0) if cache.has("environments", f"aged{days}")] == [3, 0]
    cache.empty()
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
