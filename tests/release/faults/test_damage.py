"""Damaged files in the cache and under .tsipkg/ cost time, and never change the release."""

import shutil

import pytest

from tests.projects import append, git

HARM = {
    "cut": lambda data: data[: len(data) // 2],
    "flipped": lambda data: bytes(byte ^ (n == len(data) // 2) for n, byte in enumerate(data)),
    "zeroed": lambda data: bytes(len(data)),
}
CACHE = ("builds/*", "objects/**/*", "probes/*", "ccache/?/**/*", "environments/mine-*/bin/*")
STEP = ".tsipkg/build/*/*"
STATE = (
    ".tsipkg/digests",
    ".tsipkg/.gitignore",
    ".tsipkg/source/.git/tsipkg-applied.json",
    ".tsipkg/blobs/*/*.json",
    ".tsipkg/blobs/*/*/*",
    f"{STEP}/package.json",
    f"{STEP}/results/*",
    f"{STEP}/steps/*.*",
    f"{STEP}/out/**/*",
    "dist/*",
)


def damage(folder, globs, harm):
    for glob in globs:
        paths = [path for path in folder.glob(glob) if path.is_file()]
        assert paths, glob
        for path in paths:
            path.write_bytes(HARM[harm](path.read_bytes()))


def cases(globs):
    """All at once by default; under --full, also each harm to each alone."""
    alone = [
        pytest.param([glob], harm, id=f"{glob}-{harm}", marks=pytest.mark.full)
        for glob in globs
        for harm in HARM
    ]
    return [pytest.param(globs, "cut", id="all"), *alone]


@pytest.mark.parametrize(("globs", "harm"), cases(CACHE))
def test_a_damaged_cache(new_site, globs, harm):
    first = new_site("first")
    first.run("package", "--target=posix")
    damage(first.cache, globs, harm)
    new_site("second", cache=first.cache).completes()


@pytest.mark.parametrize(("globs", "harm"), cases(STATE))
def test_damaged_state(site, globs, harm):
    site.run()
    damage(site.project, globs, harm)
    site.completes()


@pytest.mark.full
@pytest.mark.parametrize(
    "name", ["build.ninja", "CMakeFiles/rules.ninja", ".ninja_deps", ".ninja_log", "CMakeCache.txt"]
)
def test_a_damaged_build_folder_still_takes_an_edit(site, name):
    site.run("build", "--target=posix")
    damage(site.project, [f"{STEP}/steps/native/{name}"], "cut")
    append(site.project / ".tsipkg/source/main.c", "int added = 1;\n")
    assert "built, as the sources" in site.run("build", "--target=posix")


@pytest.mark.full
def test_a_damaged_repository_is_named_and_its_edits_stay(site):
    site.run("apply-patch")
    tree = site.project / ".tsipkg/source"
    append(tree / "main.c", "// not exported\n")
    damage(tree, [".git/HEAD"], "cut")
    for task in ("build", "regenerate-patch", "clean"):
        assert f"Move {tree} away" in site.run(task, status=1)
    assert "not exported" in (tree.rename(site.tmp.with_name("kept")) / "main.c").read_text()
    site.completes()


def test_a_damaged_tool_that_no_probe_sees_is_installed_again(site):
    site.run("blobs", "--target=posix")
    damage(site.cache, ["environments/mine-*/bin/mine-objcopy"], "zeroed")
    assert "is damaged, and is installed again" in site.completes()


@pytest.mark.full
def test_a_compile_error_is_no_reason_to_install_again(site):
    site.run("apply-patch")
    append(site.project / ".tsipkg/source/main.c", "this does not compile\n")
    said = site.run(status=1)
    assert "main.c" in said and "damaged" not in said and said.count("install mine") == 1


@pytest.mark.full
def test_damaged_wheels_and_models_are_made_again(site):
    append(site.project / "tsipkg.yaml", "bundle: {runtime: true}\n")
    git(site.project, "commit", "-qam", "Ship the runtime")
    site.run()
    expected = site.released()
    damage(site.cache, ["downloads/*/site/gguf/*.py", "models/*/*.gguf"], "flipped")
    for name in (".tsipkg", "dist"):
        shutil.rmtree(site.project / name)
    site.run()
    assert site.released() == expected
