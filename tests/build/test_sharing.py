import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.projects import GREETER, checkout, cold_cache, tsipkg

MANY = GREETER | {f"src/part{n}.c": f"int part{n}(void) {{ return {n}; }}\n" for n in range(30)}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def serving(argv, port, **options):
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, **options) as server:
        try:
            for _ in range(200):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield
        finally:
            server.terminate()


def test_a_remote_that_is_down_is_named_once_without_its_password(tmp_path):
    project = checkout(tmp_path / "project", GREETER)
    remote = {"TSIPKG_CCACHE_REMOTE": f"redis://:hunter2@127.0.0.1:{free_port()}"}
    said = tsipkg(project, "build", "--verbose", env=cold_cache(tmp_path / "cache") | remote)
    assert said.count("is down") == 1
    assert said.count("native: built") == 2
    assert "hunter2" not in said
    assert not any(b"hunter2" in p.read_bytes() for p in project.rglob("*") if p.is_file())


@pytest.mark.full
def test_a_second_clone_gets_its_objects_from_redis(tmp_path, tool):
    port = free_port()
    redis = [tool("redis") / "bin/redis-server", "--bind", "127.0.0.1", "--port", str(port)]
    with serving([*redis, "--save", ""], port, cwd=tmp_path):
        for name in ("first", "second clone"):
            env = cold_cache(tmp_path / f"{name} cache")
            env["TSIPKG_CCACHE_REMOTE"] = f"redis://127.0.0.1:{port}"
            assert "native: built" in tsipkg(checkout(tmp_path / name, MANY), "build", env=env)
    ccache = [tool("build-tools") / "bin/ccache", "-d", tmp_path / "second clone cache/ccache"]
    printed = subprocess.check_output([*ccache, "--print-stats"], text=True)
    counts = {name: int(value) for name, value in map(str.split, printed.splitlines())}
    hits = counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]
    assert hits == counts["remote_storage_hit"] >= 64
    assert hits / (hits + counts["cache_miss"]) >= 0.95


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("distccd"), reason="distcc is not installed")
@pytest.mark.skipif(os.geteuid() == 0, reason="distccd gives up root, and so root's compilers")
def test_distccd_compiles_arm64_objects(tmp_path, tool):
    port, allowed, log = free_port(), tmp_path / "compilers", tmp_path / "distccd.log"
    allowed.write_text(f"{tool('arm-gcc14')}/bin/aarch64-conda-linux-gnu-gcc\n")
    distccd = ["distccd", "--daemon", "--no-detach", "--log-stderr", "--log-level=info"]
    distccd += ["--listen=127.0.0.1", "--allow=127.0.0.1", f"--port={port}"]
    hosts = {"TSIPKG_DISTCC_HOSTS": f"127.0.0.1:{port} 127.0.0.1:{free_port()}"}
    project = checkout(tmp_path / "project", MANY)
    server = {"env": os.environ | {"DISTCC_CMDLIST": str(allowed)}, "stderr": log.open("w")}
    with server["stderr"], serving(distccd, port, **server):
        said = tsipkg(project, "release", "--target=fpga", env=cold_cache(tmp_path / "c") | hosts)
    assert said.count("is down") == 1
    assert log.read_text().count("COMPILE_OK") >= 32
