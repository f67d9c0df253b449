"""A machine that lacks something: room, a network, a home, root or git."""

import shlex
import shutil
import socket
import subprocess

import pytest

from tests.projects import command, tsipkg
from tests.release.faults.rig import in_namespace, not_root


@pytest.fixture
def offline():
    """Every address leads to a port of this machine on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        proxies = [f"{kind}_proxy" for kind in ("http", "https", "all")]
        names = [*proxies, *map(str.upper, proxies), "TSIPKG_CONDA_MIRROR", "PIP_INDEX_URL"]
        yield dict.fromkeys(names, address) | {"no_proxy": "", "NO_PROXY": "", "PIP_RETRIES": "0"}


def test_without_a_network_only_the_first_run_fails(site, offline):
    assert "Check the network" in site.run(status=1, env=offline)
    site.run("blobs", "--target=posix")
    site.run(env=offline)
    assert site.released() == site.expected


@pytest.mark.full
def test_the_whole_reference_release_works_offline_once_it_has_run(tmp_path, offline):
    for name, env in (("online", {}), ("offline", offline)):
        (tmp_path / name).mkdir()
        tsipkg(tmp_path / name, "release", "--recipe=reference", env=env)


@pytest.mark.full
def test_a_connection_that_drops_in_a_download(site, channel, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(channel, "halfway", lambda: False)
        assert "could not install mine" in site.run(status=1)
    assert not [path for path in site.cache.glob("environments/mine-*") if path.suffix != ".lock"]
    site.completes()


DISKS = [
    pytest.param(place, kib, marks=[pytest.mark.full] * ((place, kib) != ("project/dist", 8)))
    for place, sizes in {
        "project/dist": (4, 8, 16, 24),
        "project/.tsipkg": (4, 32, 64, 96, 128, 192, 256, 288),
        "cache/objects": (4, 24, 40),
        "cache/builds": (4,),
        "tmp": (4, 32, 48),
    }.items()
    for kib in sizes
]


@pytest.mark.parametrize(("place", "kib"), DISKS)
def test_a_full_disk_is_named_and_the_run_completes_once_there_is_room(site, place, kib):
    folder, saved = site.project.parent / place, site.tmp.with_name("saved")
    folder.mkdir(exist_ok=True)
    # The small disk ends with its namespace, so what it holds then is copied to a large one.
    script = f"""
        disk={shlex.quote(str(folder))}
        mount -t tmpfs -o size={kib + 4}k small "$disk" || exit 77
        head -c {8192 if kib == 4 else 4096} /dev/zero > "$disk/filler"
        "$@"; status=$?
        rm "$disk/filler"; cp -a "$disk" {shlex.quote(str(saved))}; exit $status
    """
    with site.started(before=[*in_namespace("-rm"), "sh", "-c", script, "sh"]) as run:
        if run.wait() == 77:
            pytest.skip("this user cannot mount a tmpfs")
        said = site.finish(run, run.returncode)
    folder.rmdir()
    saved.rename(folder)
    if run.returncode:
        assert run.returncode == 1 and "no space left" in said.lower(), said
    else:
        assert place == "tmp", "Python turns from a full TMPDIR to another; nothing else may fit"
    site.completes()


@pytest.mark.full
def test_a_limit_on_file_sizes(site):
    with site.started(before=["sh", "-c", 'ulimit -f 16; exec "$@"', "sh"]) as run:
        assert "error: " in site.finish(run, 1)
    site.completes()


def test_a_user_who_is_not_root_with_a_read_only_home(site, tmp_path):
    home = tmp_path / "home"
    home.mkdir(0o555)
    own = {"HOME": home, "XDG_CACHE_HOME": None}
    with site.started(before=not_root(), env=own | {"TSIPKG_CACHE_DIR": None}) as run:
        assert "Set TSIPKG_CACHE_DIR" in site.finish(run, 1)
    with site.started(before=not_root(), env=own) as run:
        site.finish(run)
    assert site.released() == site.expected
    with site.started("clean", "--all", before=not_root(), env=own) as run:
        site.finish(run)
    assert not list(site.cache.iterdir())


def test_a_read_only_project(site):
    site.project.chmod(0o555)
    with site.started(before=not_root()) as run:
        assert "a folder that you can write" in site.finish(run, 1)
    site.project.chmod(0o755)


@pytest.mark.full
def test_spaces_in_the_paths_of_cache_project_and_scratch(new_site):
    new_site("My Documents").completes()


@pytest.mark.full
def test_real_toolchains_from_an_empty_cache_for_a_user_with_no_home(tmp_path):
    (tmp_path / "home").mkdir(0o555)
    own = [f"TSIPKG_CACHE_DIR={tmp_path}/my cache", f"HOME={tmp_path}/home"]
    sums = []
    for name, before in (("usual", []), ("unusual", [*not_root(), "env", *own])):
        (tmp_path / name).mkdir()
        release = command("release", "--recipe=reference-service")
        subprocess.run([*before, *release], cwd=tmp_path / name, check=True)
        sums.append((tmp_path / name / "dist/SHA256SUMS").read_text())
    shutil.rmtree(tmp_path / "my cache")
    assert sums[0] == sums[1]


@pytest.mark.parametrize("words", ["package", "apply-patch"])
def test_git_missing_from_path(site, words):
    said = site.run(words, status=1, env={"PATH": site.tmp})
    assert "cannot run git" in said and "installed" in said
    assert site.litter() == []
