"""SIGKILL before each process, rename and removal: nothing is lost, and the next run goes on."""

import itertools
import shutil

import pytest

from tests.source.forks import (
    commit,
    git,
    in_tree_fork,
    killed,
    on_disk,
    run,
    text,
    unpatched,
    vendored_fork,
    write,
)

pytestmark = [
    pytest.mark.parametrize("stride", [31, pytest.param(1, marks=pytest.mark.full)]),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


def after_each_kill(root, stride, task, **options):
    saved = shutil.copytree(root, root.with_name("saved"), symlinks=True)
    for step in itertools.count(stride // 2, stride):
        if not killed(step, root, task, **options):
            assert step > stride
            return
        yield
        shutil.rmtree(root)
        shutil.copytree(saved, root, symlinks=True)


def test_apply_in_tree(tmp_path, stride):
    root = tmp_path / "fork"
    patched = unpatched(root)
    for _ in after_each_kill(root, stride // 6 or 1, "apply-patch"):
        run(root, "apply-patch")
        assert on_disk(root) == patched


def test_apply_vendored(tmp_path, stride):
    root, _ = vendored_fork(tmp_path)
    patched = on_disk(root)
    shutil.rmtree(root / "engine/vendor")
    write(root, {"engine/core/a.c": None})
    for _ in after_each_kill(root, stride, "apply-patch"):
        assert "diverged" not in run(root, "apply-patch")
        assert on_disk(root) == patched


def test_regenerate_a_series(tmp_path, stride):
    root, _ = vendored_fork(tmp_path)
    work = root / "engine/vendor"
    git(work, "rebase", "--onto", "HEAD~2", "HEAD~1")
    commit(work, {"src/d.c": "d\n"}, "Add d")
    for _ in after_each_kill(root, stride * 2 - 1, "regenerate-patch"):
        run(root, "regenerate-patch")
        assert sorted(name[:4] for name in on_disk(root / "engine/patches")) == [
            "0001",
            "0003",
            "0004",
        ]
        assert (root / "engine/core/d.c").exists()


def conflicting(tmp_path, style):
    """The fork, the revision to sync to, and where `src/a.c` lies in the sync's work tree."""
    clash = {"src/a.c": text("src/a.c", line3="up")}
    if style == "vendored":
        root, up = vendored_fork(tmp_path)
        return root, commit(up, clash), "engine/vendor/src/a.c"
    root = tmp_path / "fork"
    in_tree_fork(root)
    git(root, "checkout", "-q", "upstream")
    target = commit(root, clash)
    git(root, "checkout", "-q", "main")
    return root, target, "src/a.c"


@pytest.mark.parametrize("style", ["in-tree", pytest.param("vendored", marks=pytest.mark.full)])
def test_sync_to(tmp_path, stride, style):
    root, target, name = conflicting(tmp_path, style)
    before = on_disk(root)
    for _ in after_each_kill(root, stride, "sync", to=target):
        assert "--resume" in run(root, "sync", 1, to=target)
        assert "src/a.c" in run(root, "sync", 1, resume=True)
        assert "<<<<<<< fork" in (root / f".tsipkg/sync/sync-{target[:8]}" / name).read_text()
        run(root, "sync", abort=True)
        assert on_disk(root) == before and "sync" not in git(root, "branch")


@pytest.mark.parametrize("style", ["in-tree", pytest.param("vendored", marks=pytest.mark.full)])
def test_sync_resume(tmp_path, stride, style):
    root, target, name = conflicting(tmp_path, style)
    run(root, "sync", 1, to=target)
    there = root / f".tsipkg/sync/sync-{target[:8]}"
    write(there, {name: "resolved by hand\n"})
    for _ in after_each_kill(root, stride + 2 * (style == "vendored"), "sync", resume=True):
        run(root, "sync", resume=True)
        assert (there / name).read_text() == "resolved by hand\n"
        assert git(there, "status", "--porcelain") == ""
        assert target in git(there, "show", "--first-parent", "--format=")
