import os
import shutil

import pytest

from tests.projects import GREETER, append, built, checkout, run_built, tsipkg, write_tree
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.configuration import select
from tsipkg.recipe.project import open_project
from tsipkg.toolchain.resolve import resolve_toolchain


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "project", GREETER)


@pytest.fixture
def resolve(project):
    def run(target="posix", name=None):
        return resolve_toolchain(select(open_project(start=project), [target])[0], name)

    return run


def links(folder, **targets):
    folder.mkdir(parents=True)
    for name, target in targets.items():
        (folder / name.replace("gxx", "g++")).symlink_to(target)
    return folder


def compiler_on_path(tmp_path, tool, name="gcc13"):
    stem = tool(name) / "bin/x86_64-conda-linux-gnu"
    return links(tmp_path / name / "bin", gcc=f"{stem}-gcc", gxx=f"{stem}-g++")


def test_probes_find_what_each_locked_compiler_needs(resolve):
    gcc13, gcc8, arm = resolve(), resolve(name="gcc8"), resolve("fpga")
    assert [each.version for each in (gcc13, gcc8, arm)] == ["13.3.0", "8.5.0", "14.3.0"]
    assert (gcc13.link_libraries, gcc8.link_libraries) == ((), ("-lstdc++fs",))
    assert arm.probes["OpenMP"] == "needs -rpath-link"
    assert "-pthread" in arm.link_flags


def test_a_site_compiler_serves_if_its_version_is_accepted(resolve, tool, monkeypatch):
    monkeypatch.setenv("HOST_GCC_DIR", str(tool("gcc13")))
    assert resolve().origin == "site"
    assert resolve(name="gcc8").origin == resolve("fpga").origin == "locked"
    monkeypatch.setenv("HOST_GCC_DIR", str(tool("gcc8")))
    with pytest.raises(
        TsipkgError, match=r"version 8\.5\.0, but the profile gcc13 accepts 13\.3\.0"
    ):
        resolve()


def test_where_site_tools_serve_nothing_is_downloaded(project, tool, tmp_path):
    env = {"TSIPKG_CACHE_DIR": tmp_path / "cache", "HOST_GCC_DIR": tool("gcc13")}
    env["PATH"] = f"{tool('build-tools')}/bin:{os.environ['PATH']}"
    tsipkg(project, "release", "--target=posix", env=env)
    assert not list((tmp_path / "cache").glob("environments/*"))


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("#!/bin/sh\necho 'cannot load libmpfr' >&2; exit 127\n", "cannot load libmpfr"),
        ("#!/bin/sh\nkill -SEGV $$\n", "signal 11"),
        ("#!/bin/sh\necho aarch64-linux-gnu\n", "builds for aarch64-linux-gnu, not x86_64"),
        ("#!/bin/sh\n", "builds for nothing"),
        ("#!/absent/interpreter\n", "cannot run"),
    ],
)
def test_a_broken_compiler_is_reported_before_anything_is_built(project, tmp_path, script, words):
    write_tree(tmp_path / "site", {"bin/gcc": script, "bin/g++": script})
    said = tsipkg(project, "package", env={"HOST_GCC_DIR": tmp_path / "site"}, status=1)
    assert words in said and "HOST_GCC_DIR" in said
    assert not list(project.glob(".tsipkg/build/*/*/steps"))


def test_a_toolchain_for_another_machine_is_refused(resolve):
    with pytest.raises(UsageError, match="gcc8 builds for x86_64, but fpga is aarch64"):
        resolve("fpga", "gcc8")


def test_the_compiler_behind_a_link_to_ccache_is_identified(resolve, tool, tmp_path, monkeypatch):
    ccache = tool("build-tools") / "bin/ccache"
    front, found = links(tmp_path / "ccache", gcc=ccache, gxx=ccache), []
    for name in ("gcc13", "gcc8"):
        behind = compiler_on_path(tmp_path, tool, name)
        monkeypatch.setenv("PATH", f"{front}:{behind}:{os.defpath}")
        found.append(resolve(name="system"))
        assert (found[-1].cxx, found[-1].fallback) == (behind / "g++", False)
    assert found[0].identity != found[1].identity


def test_the_system_compiler_is_an_announced_fallback(project, tool, tmp_path):
    profile = "packages: [gxx]\nplatforms: [linux-ppc64le]\ncompiler: {arch: x86_64}\n"
    write_tree(project, {"toolchains/gcc13.yaml": profile})
    path = {"PATH": f"{compiler_on_path(tmp_path, tool)}:{os.environ['PATH']}"}
    said = tsipkg(project, "doctor", "--target=posix", env=path)
    assert "no lock or site install of gcc13 fits this host" in said
    assert "system (fallback)" in said


def test_a_changed_compiler_gets_a_fresh_configure_with_every_option(project):
    append(project / "tsipkg.yaml", "options: {WORD: chosen}\n")
    tsipkg(project, "build", "--target=posix")
    assert "leaving out fpga" in tsipkg(project, "build", "--toolchain=gcc8")
    assert b"8.5.0" in built(project, "bin/greet").read_bytes()
    assert run_built(project, "greet").startswith("chosen")


def test_doctor_gives_a_remedy_for_each_failure(project, tmp_path):
    said = tsipkg(project, "doctor")
    assert all(word in said for word in ("13.3.0", "14.3.0", "gcc8", "qemu-aarch64", "GB used"))
    append(project / "tsipkg.yaml", "blobs: {kind: sdk}\n")
    (project / "tsipkg.yaml").write_text(
        (project / "tsipkg.yaml").read_text().replace("linux", "tsavorite")
    )
    said = tsipkg(project, "doctor", env={"HOST_GCC_DIR": tmp_path}, status=1)
    assert "not ready: posix SDK, posix toolchain gcc13, fpga SDK" in said
    assert "unset it to use the locked compiler" in said and "MLIR_COMPILER_DIR" in said


@pytest.mark.full
def test_a_damaged_toolchain_is_installed_again(project, tmp_path):
    env = {"TSIPKG_CACHE_DIR": tmp_path / "cache"}
    tsipkg(project, "build", "--target=posix", env=env)
    cc1 = next((tmp_path / "cache").glob("environments/gcc13-*/libexec/gcc/*/*/cc1"))
    cc1.write_bytes(cc1.read_bytes()[:1000])
    assert "is damaged, and is installed again" in tsipkg(
        project, "build", "--target=posix", env=env
    )
    assert cc1.stat().st_size > 1000
    shutil.rmtree(tmp_path / "cache")
