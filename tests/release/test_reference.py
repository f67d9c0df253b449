"""The main job, on the reference stack, through the command line."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.projects import ROOT, append, checkout, cold_cache, edit, git, tsipkg, write_tree

ARCHIVES = ("tsi-ggml-0.1.0.tz", "tsi-ggml-0.1.0-posix.tz")


def own_reference(folder):
    """A repository with its own copy of the reference sources, and no runtime, which is slow."""
    shutil.copytree(ROOT / "recipes/reference", folder / "stack")
    shutil.copy(ROOT / "recipes/kernels.yaml", folder)
    recipe = """
        extends: reference
        source: {upstream: {path: stack/upstream}, patch: stack/consolidated-patch.patch}
        blobs: {catalogue: kernels.yaml}
        bundle: {runtime: false}
    """
    return checkout(folder, {"tsipkg.yaml": recipe, ".gitignore": "dist/\n"})


def test_a_wrong_program_in_one_blob_fails_the_smoke_test(tmp_path):
    project = own_reference(tmp_path)
    edit(project / "kernels.yaml", "program: a a mul", "program: a a add")
    said = tsipkg(project, "release", "--target=fpga", status=1)
    assert "txe_sqr" in said
    assert "txe_add" not in said


def test_edit_the_patched_tree_regenerate_and_rebuild(tmp_path):
    project = own_reference(tmp_path)
    tsipkg(project, "apply-patch")
    selftest = next(project.glob(".tsipkg/source/txe/*selftest*.cpp"))
    append(selftest, '[[gnu::used]] static const char edited[] = "an edit of mine";\n')
    tsipkg(project, "regenerate-patch", "--check", status=1)
    assert "kept" in tsipkg(project, "clean")
    tsipkg(project, "regenerate-patch")
    assert "an edit of mine" in (project / "stack/consolidated-patch.patch").read_text()
    tsipkg(project, "clean")
    assert not selftest.exists()
    tsipkg(project, "build", "--target=posix")
    program = next(project.glob(".tsipkg/build/*/posix/out/bin/txe-selftest"))
    assert b"an edit of mine" in program.read_bytes()


@pytest.mark.full
def test_every_mode_variant_and_switch_packs_and_runs(tmp_path):
    project = own_reference(tmp_path)
    tsipkg(project, "release", "--target=posix", "--mode=all", "--variant=tmu-only")
    tsipkg(project, "release", "--variant=tmu-disable", "--switch=all")
    names = {path.name for path in project.glob("dist/*.tz")}
    assert len(names) == 6
    assert "tsi-ggml-0.1.0-posix-debug-tmu-tmu-only.tz" in names


@pytest.mark.full
def test_two_clones_give_the_same_bytes(repository, tmp_path):
    made = []
    for name, umask, zone in (("one", 0o022, "UTC"), ("an other clone", 0o077, "Asia/Kolkata")):
        clone = tmp_path / name
        own = {"TSIPKG_CACHE_DIR": str(tmp_path / f"{name}-cache".replace(" ", "-")), "TZ": zone}
        subprocess.run(["git", "clone", "-q", repository, clone], umask=umask, check=True)
        for recipe in ("./tsipkg.yaml", "reference-service"):
            inv = [clone / "inv", "package", "--recipe", recipe]
            subprocess.run(inv, cwd=clone, env=os.environ | own, umask=umask, check=True)
        made.append((clone / "dist/SHA256SUMS").read_text())
        assert not git(clone, "status", "--short")
        shutil.rmtree(own["TSIPKG_CACHE_DIR"])
    assert all(name in made[0] for name in (*ARCHIVES, "reference-service-arm64-release.tar.gz"))
    assert made[0] == made[1]


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(repository, tmp_path, source):
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
        subprocess.run(build, cwd=repository, check=True)
        requirement = next(tmp_path.glob("*.whl"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "venv/bin/python"]
    subprocess.run([*pip, "install", "-qq", "--no-compile", requirement], check=True)
    shutil.rmtree(repository)
    elsewhere = write_tree(tmp_path / "elsewhere", {"notes": ""})
    release = [tmp_path / "venv/bin/tsipkg", "release", "--recipe", "reference"]
    subprocess.run(release, cwd=elsewhere, env=os.environ | cold_cache(tmp_path / "c"), check=True)
    assert all((elsewhere / "dist" / f"{name}.smoke.json").exists() for name in ARCHIVES)
