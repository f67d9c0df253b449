"""`smoke --host`, against a real sshd on loopback."""

import hashlib

import pytest

from tests.projects import tsipkg
from tests.smoke.bundles import PROBE, pack
from tsipkg.bundle.manifest import Kernel
from tsipkg.bundle.scripts import bundle_scripts
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.smoke.result import read_result
from tsipkg.smoke.ssh import Remote
from tsipkg.smoke.stage import smoke


@pytest.mark.parametrize("host", ["", "-V", "two words", "line\n"])
def test_what_is_no_host_is_refused(host):
    with pytest.raises(UsageError, match="is no host"):
        Remote(host)


@pytest.mark.full
def test_the_result_says_that_it_ran_on_the_board(sshd, compiled, tmp_path):
    archive = pack(tmp_path, {"probe": compiled(PROBE)}).archive
    tsipkg(tmp_path, "smoke", "--bundle", archive)
    assert read_result(archive).where == "host"
    assert "passed on board" in tsipkg(tmp_path, "smoke", "--bundle", archive, "--host", sshd.host)
    result = read_result(archive)
    assert (result.where, result.machine, result.executed) == ("hardware", "board", ("probe",))
    assert result.sha256 == hashlib.sha256(archive.read_bytes()).hexdigest()
    assert not [*sshd.tmp.iterdir(), *sshd.home.iterdir()]


@pytest.mark.full
def test_a_board_that_cannot_serve_is_named_and_nothing_is_recorded(sshd, tmp_path, monkeypatch):
    with pytest.raises(TsipkgError, match="is for aarch64, and board is x86_64"):
        smoke(pack(tmp_path, {"app": ""}, arch="aarch64"), host=sshd.host)
    packaged = pack(tmp_path, {"app": ""})
    monkeypatch.setenv("TSIPKG_BOARD_TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(TsipkgError, match=r"(?s)cannot make a folder.*TSIPKG_BOARD_TMPDIR"):
        smoke(packaged, host=sshd.host)
    sshd.config.with_name("user_key").unlink()
    with pytest.raises(TsipkgError, match=r"(?s)ssh to board failed.*Permission denied"):
        smoke(packaged, host=sshd.host)
    assert read_result(packaged.archive) is None


@pytest.mark.full
def test_files_and_words_arrive_as_they_are(sshd, tmp_path):
    remote, name = Remote(sshd.host), "-a 'b' $(c);\"d\""
    (tmp_path / "sent").write_bytes(bytes(range(256)) * 999)
    remote.put(tmp_path / "sent", name)
    assert [path.name for path in sshd.home.iterdir()] == [name]
    assert (sshd.home / name).read_bytes() == (tmp_path / "sent").read_bytes()
    assert remote.run(["printf", "%s", name]).stdout.decode() == name
    with pytest.raises(TsipkgError, match="cannot write"):
        remote.put(tmp_path / "sent", "absent/file")


@pytest.mark.full
def test_the_backend_finds_the_new_blobs_and_then_its_old_ones_again(sshd, tmp_path):
    lookup = tmp_path / "lookup"
    lookup.mkdir()
    (tmp_path / "installed").write_text("old")
    (lookup / "a.blob").symlink_to(tmp_path / "installed")
    blobs = {"blobs/a.blob": "new a,", "blobs/b.blob": "new b"}
    content = {"app": f"#!/bin/sh\ncat {lookup}/a.blob {lookup}/b.blob\n", **blobs}
    kernels = (Kernel(name="k", blobs=tuple(blobs), lookup=str(lookup)),)
    facts = {"kernels": kernels, "blob_kind": "sdk", "setup_script": "ggml.sh"}
    manifest = pack(tmp_path, content, **facts).manifest
    checks = {"checks": {"blobs": {"run": "app", "expect": "new a,new b"}}}
    packaged = pack(tmp_path, content | bundle_scripts(manifest), checks, **facts)
    assert smoke(packaged, host=sshd.host).passed
    assert {path.name: path.read_text() for path in lookup.iterdir()} == {"a.blob": "old"}


def test_a_login_that_runs_no_command_is_named(tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text("#!/bin/sh\n")
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(TsipkgError, match="printed nothing on board"):
        Remote("board").arch()
