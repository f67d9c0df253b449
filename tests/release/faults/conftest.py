import shutil
from dataclasses import replace

import pytest

from tests.channel import serving
from tests.projects import checkout, git, write_tree
from tests.release.faults.rig import GATE, GIT, SITECUSTOMIZE, TRIPLE, Site, tree


@pytest.fixture(scope="session")
def channel(tool):
    """Serves a compiler that installs in a moment: scripts that call the locked one."""
    real = tool("gcc13") / "bin" / TRIPLE
    names = ("gcc", "g++", "ar", "ranlib", "strip", "objcopy")
    scripts = {f"bin/mine-{n}": f'#!/bin/sh\nexec "{real}-{n}" "$@"\n'.encode() for n in names}
    with serving(scripts) as served:
        yield served


def new_cache(folder, tools):
    (folder / "environments").mkdir(parents=True)
    (folder / "environments" / tools.name).symlink_to(tools)
    (folder / "environments" / f"{tools.name}.whole").touch()
    return folder


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, channel, tool):
    top = tmp_path_factory.mktemp("faults")
    gates = top / "gates"
    helpers = {"gates/gate": GATE, "bin/git": GIT, "python/sitecustomize.py": SITECUSTOMIZE}
    real_git = shutil.which("git")
    write_tree(top, {n: text.format(gates=gates, git=real_git) for n, text in helpers.items()})
    (top / "tmp").mkdir()
    cache = new_cache(top / "cache", tool("build-tools"))
    env = {
        "TSIPKG_CONDA_MIRROR": channel.address,
        "TSIPKG_CACHE_DIR": cache,
        "TMPDIR": top / "tmp",
        "PATH": f"{top}/bin:/usr/bin:/bin",
        "PYTHONPATH": top / "python",
    }
    site = Site(write_tree(top / "project", tree(gates)), cache, top / "tmp", gates, env)
    site.run("lock")
    checkout(site.project, {})
    site.run()
    return replace(site, expected=site.released())


@pytest.fixture
def new_site(undisturbed, tmp_path, tool):
    """Makes a fresh clone, with a cache that has CMake and Ninja but no compiler and no build."""

    def make(name="site", cache=None):
        top = tmp_path / name
        (top / "tmp").mkdir(parents=True)
        git(top, "clone", "-q", undisturbed.project, "project")
        cache = cache or top / "cache"
        if not cache.exists():
            new_cache(cache, tool("build-tools"))
        env = undisturbed.env | {"TSIPKG_CACHE_DIR": cache, "TMPDIR": top / "tmp"}
        return replace(undisturbed, project=top / "project", cache=cache, tmp=top / "tmp", env=env)

    yield make
    undisturbed.open_gates()


@pytest.fixture
def site(new_site):
    return new_site()
