import os
import shutil

import pytest

from tests.source.forks import (
    BASE,
    PATCH,
    UPSTREAM,
    commit,
    git,
    in_tree_fork,
    on_disk,
    recipe,
    run,
    text,
    unpatched,
    vendored_fork,
    write,
)
from tsipkg import files
from tsipkg.recipe.project import open_project
from tsipkg.source.prepare import clean_source


def lines(said):
    return {" ".join(line.split()) for line in said.splitlines()}


def advance(root, contents, message="Upstream moves"):
    git(root, "checkout", "-q", "upstream")
    made = commit(root, contents, message)
    git(root, "checkout", "-q", "main")
    return made


def worktree(root):
    return next((root / ".tsipkg/sync").iterdir())


def test_every_fate_then_resume(tmp_path):
    names = ["clean", "taken", "old/moved", "clash", "deleted"]
    fork = {name: text(name, line3="fork") for name in names}
    in_tree_fork(
        tmp_path, fork | {"old/added": "new\n", "build.sh": "x\n"}, {n: text(n) for n in names}
    )
    commit(tmp_path, {BASE: "# exclude: build.sh\r\n" + (tmp_path / BASE).read_text()})
    culprit = advance(tmp_path, {"clash": text("clash", line3="up")}, "Rework clash")
    moves = {"old/moved": None, "new/moved": text("old/moved"), "deleted": None}
    target = advance(
        tmp_path, {"clean": text("clean", line20="up"), "taken": fork["taken"], **moves}
    )
    write(tmp_path, {"clean": "work in progress\n"})
    before = on_disk(tmp_path), git(tmp_path, "for-each-ref"), git(tmp_path, "count-objects")
    expected = {
        *("clean clean", "dropped taken (now upstream)", "moved old/moved -> new/moved"),
        *("moved old/added -> new/added", "conflict clash", f"{culprit[:8]} Rework clash"),
        *("conflict deleted", "2 clean, 1 dropped, 2 moved, 2 conflict"),
    }
    assert expected <= lines(run(tmp_path, "sync", to="upstream", dry_run=True))
    assert (
        on_disk(tmp_path),
        git(tmp_path, "for-each-ref"),
        git(tmp_path, "count-objects"),
    ) == before

    assert expected <= lines(run(tmp_path, "sync", 1, to="upstream"))
    there = worktree(tmp_path)
    assert "--resume" in run(tmp_path, "sync", 1, to="upstream")
    git(there, "add", "clash")
    assert "clash\n  deleted" in run(there, "sync", 1, resume=True)
    write(there, {"clash": text("clash", line3="both")})
    git(there, "rm", "deleted")
    assert "resolved clash" in lines(run(there, "sync", resume=True))
    assert on_disk(tmp_path) == before[0] and git(there, "status", "--porcelain") == ""
    assert git(there, "rev-parse", "HEAD^@").split() == [git(tmp_path, "rev-parse", "main"), target]
    assert (there / "clean").read_text() == text("clean", line3="fork", line20="up")
    assert (there / "build.sh").exists() and "build.sh" not in (there / PATCH).read_text()
    assert target in (there / BASE).read_text()
    run(there, "regenerate-patch", check=True)

    git(tmp_path, "checkout", "clean")
    advance(tmp_path, {"clash": text("clash", line3="up", line25="more")})
    assert {"remembered clash", "remembered deleted"} <= lines(run(tmp_path, "sync", to="upstream"))


def test_abort_restores_everything(tmp_path):
    in_tree_fork(tmp_path)
    advance(tmp_path, {"src/a.c": "rewritten\n"})
    commit(tmp_path, recipe())

    def everything():
        return on_disk(tmp_path), git(tmp_path, "for-each-ref"), git(tmp_path, "worktree", "list")

    before = everything()
    run(tmp_path, "sync", 1, to="upstream")
    assert tmp_path / ".tsipkg/sync" in clean_source(open_project(start=tmp_path))
    run(tmp_path, "sync", abort=True)
    assert everything() == before
    assert "no sync" in run(tmp_path, "sync", 2, resume=True)


@pytest.mark.parametrize("tracked", [True, False])
def test_the_build_runs_in_the_work_tree(tmp_path, monkeypatch, tracked):
    built = []
    monkeypatch.setattr("tsipkg.pipeline.run", lambda all, until: built.append(all[0].project.root))
    in_tree_fork(tmp_path)
    advance(tmp_path, {"docs/build.md": "newer\n"})
    steps = f"{{patch: {PATCH}}}\nsteps: {{native: {{kind: cmake, ship: [demo]}}}}"
    (commit if tracked else write)(tmp_path, recipe(steps))
    run(tmp_path, "sync", to="upstream")
    assert built == [worktree(tmp_path)]
    assert clean_source(open_project(start=tmp_path)) == []
    assert "sync-" in git(tmp_path, "branch") and not list((tmp_path / ".tsipkg/sync").iterdir())


@pytest.mark.full
def test_a_clean_merge_that_defines_a_function_twice_fails_its_build(tmp_path, monkeypatch):
    monkeypatch.delenv("TSIPKG_CACHE_DIR")
    body, extra = "int main(void) { return 0; }\n" + "//\n" * 9, "int twice(void) { return 1; }\n"
    cmake = "cmake_minimum_required(VERSION 3.20)\nproject(d C)\nadd_executable(demo main.c)\n"
    steps = "{}\ntargets: {fpga: null}\nsteps: {native: {kind: cmake, ship: [demo]}}"
    in_tree_fork(
        tmp_path,
        {"main.c": body + extra, **recipe(steps)},
        {"main.c": body, "CMakeLists.txt": cmake},
    )
    advance(tmp_path, {"main.c": extra + body})
    said = run(tmp_path, "sync", 1, to="upstream")
    assert "redefinition" in said and "--resume" in said
    commit(worktree(tmp_path), {"main.c": extra + body})
    assert "git merge --ff-only" in run(tmp_path, "sync", resume=True)


def test_a_series_is_carried_patch_by_patch(tmp_path):
    root, up = vendored_fork(tmp_path)
    changes = {"src/a.c": text("src/a.c", line3="up"), "src/b.c": text("src/b.c", line3="fork")}
    target = commit(up, changes | {"src/e.c": "e\n"}, "Rework a")
    before = on_disk(root)
    fates = {"conflict 0001-own-name.patch", f"{target[:8]} Rework a"}
    later = {"dropped 0002-Tune-b.patch", "clean 0003-Tune-c.patch"}
    assert fates | later <= lines(run(root, "sync", to="main", dry_run=True))
    assert fates <= lines(run(root, "sync", 1, to="main"))
    there = worktree(root)
    for task in ("regenerate-patch", "apply-patch"):
        assert "not finished" in run(there, task, 1)
    write(there, {"engine/vendor/src/a.c": text("src/a.c", line3="both")})
    assert later <= lines(run(there / "engine/vendor", "sync", resume=True))
    assert on_disk(root) == before
    git(root, "merge", "--ff-only", there.name)
    assert set(on_disk(root / "engine/patches")) == {"0001-own-name.patch", "0003-Tune-c.patch"}
    assert f"FETCH_HEAD={target}\n" in (root / "Makefile.sync").read_text()
    assert "both" in (root / "engine/core/a.c").read_text() and (root / "engine/core/e.c").exists()
    run(root, "regenerate-patch", check=True)
    assert git(root / "engine/vendor", "log", "--format=%an", f"{target}..") == "C\nZoë Ö"
    assert clean_source(open_project(start=root)) == []


def test_a_pin_in_the_recipe_is_rewritten(tmp_path):
    up, root = tmp_path / "up", tmp_path / "fork"
    pin = commit(up, UPSTREAM)
    source = "{upstream: {path: ../up, commit: %s}, patch: p.patch}  # kept"
    commit(root, recipe(source % pin[:10]) | {"p.patch": ""})
    run(root, "apply-patch")
    write(root, {".tsipkg/source/src/a.c": text("src/a.c", line3="fork")})
    run(root, "regenerate-patch")
    assert "p.patch" in run(root, "sync", 1, to="main")
    commit(root, {})
    target = commit(up, {"src/a.c": None, "lib/a.c": UPSTREAM["src/a.c"]})
    assert "moved src/a.c -> lib/a.c" in lines(run(root, "sync", to="main"))
    assert (worktree(root) / "tsipkg.yaml").read_text() == recipe(source % target)["tsipkg.yaml"]
    assert "+++ b/lib/a.c" in (worktree(root) / "p.patch").read_text()


def test_an_unapplied_patch_is_not_synced_away(tmp_path):
    unpatched(tmp_path)
    commit(tmp_path, recipe())
    assert "apply-patch" in run(tmp_path, "sync", 1, to="main")
    assert "--to cannot be" in run(tmp_path, "sync", 2, to="main:other")


def test_the_forks_own_branch_is_not_taken_for_upstream(tmp_path):
    in_tree_fork(tmp_path)
    assert "a commit of the fork" in run(tmp_path, "sync", 2, to="main")
    assert "sync-" not in git(tmp_path, "branch")


def test_a_conflict_in_a_name_that_is_not_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9.c")
    in_tree_fork(tmp_path, {name: "fork\n"}, {name: "base\n"})
    advance(tmp_path, {name: "up\n"})
    run(tmp_path, "sync", 1, to="upstream")
    write(worktree(tmp_path), {name: "both\n"})
    run(tmp_path, "sync", resume=True)
    assert "+both" in (worktree(tmp_path) / PATCH).read_text(errors="replace")


def test_a_submodule_that_both_sides_moved(tmp_path):
    def point(folder, digit):
        git(folder, "update-index", "--add", "--cacheinfo", f"160000,{digit * 40},kernels")

    commit(tmp_path, UPSTREAM)
    (tmp_path / "kernels").mkdir()
    point(tmp_path, "1")
    base = commit(tmp_path, {})
    git(tmp_path, "checkout", "-qb", "upstream")
    point(tmp_path, "3")
    commit(tmp_path, {})
    git(tmp_path, "checkout", "-q", "main")
    point(tmp_path, "2")
    commit(tmp_path, {})
    run(tmp_path, "regenerate-patch", base=base)
    commit(tmp_path, {})
    run(tmp_path, "sync", 1, to="upstream")
    said = run(tmp_path, "sync", 1, resume=True)
    assert f"the fork has {'2' * 40}, upstream has {'3' * 40}" in said
    point(worktree(tmp_path), "4")
    run(tmp_path, "sync", resume=True)
    assert "4" * 40 in git(worktree(tmp_path), "ls-tree", "HEAD", "kernels")


def test_a_sync_is_not_ended_from_a_copy_or_another_branch(tmp_path):
    root = tmp_path / "fork"
    in_tree_fork(root)
    advance(root, {"src/a.c": "rewritten\n"})
    run(root, "sync", 1, to="upstream")
    shutil.copytree(root, tmp_path / "copy")
    assert f"began in {root}," in run(tmp_path / "copy", "sync", 1, abort=True)
    assert (worktree(root) / "src/a.c").exists()
    git(root, "checkout", "-q", "upstream")
    assert "the branch on which it began" in run(root, "sync", 2, resume=True)


def test_a_series_that_upstream_took_whole_still_applies(tmp_path):
    root, up = vendored_fork(tmp_path)
    commit(up, {f"src/{name}.c": text(f"src/{name}.c", line3="fork") for name in "abc"})
    assert "0 clean, 3 dropped" in run(root, "sync", to="main")
    git(root, "merge", "--ff-only", worktree(root).name)
    run(root, "apply-patch")
    run(root, "regenerate-patch", check=True)


@pytest.mark.parametrize(("version", "status"), [("2.34.1", 0), ("2.25.1", 1)])
def test_an_old_git_is_named_before_anything_starts(tmp_path, monkeypatch, version, status):
    root, old = tmp_path / "fork", tmp_path / "bin/git"
    in_tree_fork(root)
    advance(root, {"docs/build.md": "newer\n"})
    script = f'[ "$1" != --version ] || exec echo git version {version}'
    files.write(old, f'#!/bin/sh\n{script}\nexec "{shutil.which("git")}" "$@"\n', 0o755)
    monkeypatch.setenv("PATH", f"{old.parent}{os.pathsep}{os.environ['PATH']}")
    assert ("needs git 2.34" in run(root, "apply-patch", status)) == bool(status)
    assert f"git on PATH is {version[:4]}" in run(root, "sync", 1, to="upstream")
    assert "sync-" not in git(root, "branch") and not (root / ".tsipkg/sync.json").exists()
