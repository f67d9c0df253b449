import functools
import http.server
import shutil
import threading

import pytest

from tests.source.forks import (
    PATCH,
    UPSTREAM,
    commit,
    git,
    in_tree_fork,
    on_disk,
    prepare,
    recipe,
    run,
    text,
    vendored_fork,
    write,
)
from tsipkg import files
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.project import open_project
from tsipkg.recipe.schema.source import Copy, Upstream
from tsipkg.source.filters import read_filter
from tsipkg.source.prepare import clean_source, planned_source
from tsipkg.source.recognise import recognise
from tsipkg.source.upstream import public_url


@pytest.fixture
def root(tmp_path):
    """A plain folder as upstream, and one diff."""
    in_tree_fork(tmp_path / "maker")
    own = {"p.patch": (tmp_path / "maker" / PATCH).read_bytes()}
    write(tmp_path / "fork/up", UPSTREAM)
    write(tmp_path / "fork", own | recipe("{upstream: {path: up}, patch: p.patch}"))
    return tmp_path / "fork"


def test_edit_regenerate_rebuild(root):
    project = open_project(start=root)
    assert "apply" in planned_source(project)[1] and not project.work.exists()
    tree = prepare(root)
    assert tree.files == ("docs/build.md", "src/a.c", "src/b.c", "src/txe.c")
    write(tree.folder, {"src/b.c": "edited\n", "src/more.c": "more\n"})
    assert prepare(root).record.dirty and "src/more.c" in prepare(root).files
    assert clean_source(project) == [tree.folder]
    run(root, "regenerate-patch", 1, check=True)
    edited, time = on_disk(tree.folder), (tree.folder / "src/b.c").stat().st_mtime_ns
    run(root, "regenerate-patch")
    assert not prepare(root).record.dirty
    assert (tree.folder / "src/b.c").stat().st_mtime_ns == time
    assert clean_source(project) == [] and not tree.folder.exists()
    assert on_disk(prepare(root).folder) == edited


def test_changes_are_followed_around_edits(root):
    folder = prepare(root).folder
    write(folder, {"src/b.c": "mine\n"})
    patch = (root / "p.patch").read_text()
    write(root, {"p.patch": patch.replace("+new", "+newer"), "up/docs/build.md": None})
    assert "docs/build.md" not in prepare(root).files
    assert [(folder / n).read_text() for n in ("src/b.c", "src/txe.c")] == ["mine\n", "newer\n"]
    write(folder, {"src/txe.c": "mine too\n"})
    write(root, {"p.patch": patch})
    assert "src/txe.c" in run(root, "regenerate-patch", 1)
    assert (folder / "src/txe.c").read_text() == "mine too\n"
    git(folder, "stash", "-u")
    assert "applied it" in run(root, "apply-patch")


def test_a_patch_that_does_not_apply_fails_every_time(root):
    before = on_disk(prepare(root).folder)
    write(root, {"up/src/a.c": "other\n"})
    for _ in range(2):
        assert "does not apply" in run(root, "apply-patch", 1)
    assert on_disk(root / ".tsipkg/source") == before


def test_the_modes_of_an_installed_upstream_do_not_matter(root):
    record = prepare(root).record
    shutil.rmtree(root / ".tsipkg")
    for name in UPSTREAM:
        (root / "up" / name).chmod(0o555)
    assert prepare(root).record == record
    write(root / ".tsipkg/source", {"src/b.c": "writable\n"})


def test_a_tarball_is_checked_and_kept(root, tmp_path):
    archive = tmp_path / shutil.make_archive(str(tmp_path / "up"), "gztar", root, "up")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/up.tar.gz"
        source = "{upstream: {tarball: '%s?token=secret', sha256: '%s'}, patch: p.patch}"
        write(root, recipe(source % (url, "0" * 64)))
        said = run(root, "apply-patch", 1)
        write(root, recipe(source % (url, files.sha256(archive))))
        record = prepare(root).record
        server.shutdown()
    assert "has sha256" in said and "secret" not in said.partition("error:")[2]
    assert (record.upstream, record.base) == (url, files.sha256(archive))
    shutil.rmtree(root / ".tsipkg")
    assert "src/txe.c" in prepare(root).files


def test_a_series_keeps_names_authors_and_messages(tmp_path):
    root, _ = vendored_fork(tmp_path)
    work, before = root / "engine/vendor", on_disk(root / "engine/patches")
    assert set(on_disk(root / "engine/core")) == {
        "a.c",
        "b.c",
        "c.c",
        "LICENSE",
        "core.go",
        ".rsync-filter",
    }
    assert prepare(root).folder == root and not prepare(root).record.dirty
    run(root, "regenerate-patch", check=True)
    write(work, {"src/a.c": text("src/a.c", line3="better")})
    assert "src/a.c" in run(root, "regenerate-patch", 1)
    git(work, "commit", "-a", "--fixup=HEAD~2")
    git(work, "-c", "sequence.editor=true", "rebase", "-i", "--autosquash", "HEAD~4")
    commit(work, {"src/d.c": "d\r\n", "src/c.c": None}, "Add d")
    run(root, "regenerate-patch")
    after = on_disk(root / "engine/patches")
    assert {n for n in after if after[n] != before.get(n)} == {
        "0001-own-name.patch",
        "0004-Add-d.patch",
    }
    shutil.rmtree(work)
    run(root, "regenerate-patch", check=True)
    assert (
        git(work, "log", "-1", "--format=%an: %B", "HEAD~3") == "Zoë Ö: Tune a\n\nThe reason for a."
    )
    assert (root / "engine/core/d.c").read_bytes() == b"d\r\n"
    assert not (root / "engine/core/c.c").exists()
    assert "`src/`" in run(root, "review-branch")


def test_edited_copies_are_never_overwritten(tmp_path):
    root, _ = vendored_fork(tmp_path)
    commit(root, {"engine/core/a.c": "by hand\n"})
    git(tmp_path, "clone", root, "clone")
    for each in (root, tmp_path / "clone"):
        prepare(each)
        assert (each / "engine/core/a.c").read_text() == "by hand\n"
    assert "engine/core/a.c" in run(root, "regenerate-patch", 1, check=True)
    write(root, {"engine/vendor/src/a.c": "in the work folder\n"})
    with pytest.raises(TsipkgError, match="diverged"):
        prepare(root)
    assert (root / "engine/core/a.c").read_text() == "by hand\n"


@pytest.mark.parametrize("patched", [False, True])
def test_a_clone_made_by_hand_is_taken_over_and_never_cleaned(tmp_path, patched):
    root, up = vendored_fork(tmp_path)
    work, expected = root / "engine/vendor", on_disk(root)
    shutil.rmtree(work)
    git(root, "clone", up, work)
    if patched:
        git(work, "am", *sorted((root / "engine/patches").iterdir()))
    assert not prepare(root).record.dirty
    clean_source(open_project(start=root))
    assert on_disk(root) == expected


def test_a_diff_beside_a_series_replaces_it_or_follows_it(tmp_path):
    root, _ = vendored_fork(tmp_path)
    whole = git(root / "engine/vendor", "diff", "HEAD~3") + "\n"
    write(root, {"engine/patches/all.patch": whole})
    assert "series" not in recognise(root)
    write(root, {"engine/patches/all.patch": "--- /dev/null\n+++ b/src/n.c\n@@ -0,0 +1 @@\n+n\n"})
    write(root, recipe(str(recognise(root))))
    assert "engine/core/n.c" in prepare(root).files
    write(root, {"engine/vendor/src/n.c": "edited\n"})
    run(root, "regenerate-patch")
    assert "+edited" in (root / "engine/patches/all.patch").read_text()
    assert git(root, "diff", "--name-only", "engine/patches") == ""


def test_filter_rules(tmp_path):
    rules = (
        "\ufeffP *.go\r\n\r\n# why\r\n- /top.c \r\n+ /lib/***\r\ninclude src/\r\n+ *.[ch]\r\nH *"
    )
    write(tmp_path, {"rules": rules})
    sent, deletable = read_filter(Copy(to=tmp_path, filter=tmp_path / "rules"))
    names = ["top.c", "a.h", "a.go", "src/top.c", "src/deep/a.c", "lib/x/y", "other/a.c"]
    assert list(filter(sent, names)) == ["a.h", "src/top.c", "lib/x/y"]
    assert [name for name in names if not deletable(name)] == ["top.c", "a.go"]
    with pytest.raises(UsageError, match="dir-merge"):
        read_filter(Copy(to=tmp_path, rules=("dir-merge .rules",)))


def test_a_work_folder_put_back_to_upstream_is_patched_again(tmp_path):
    root, _ = vendored_fork(tmp_path)
    patched = on_disk(root)
    git(root / "engine/vendor", "checkout", "-f", "HEAD~3")
    assert "applied it" in run(root, "apply-patch")
    assert on_disk(root) == patched


def test_a_patch_without_a_number_is_not_passed_over_in_silence(tmp_path):
    root, _ = vendored_fork(tmp_path)
    assert "not applied with" not in run(root, "apply-patch")
    write(root, {"engine/patches/fix.patch": ""})
    assert "not applied with the series:\n  fix.patch" in run(root, "apply-patch")


@pytest.mark.parametrize(
    ("given", "public"),
    [
        ("https://token@example.org/r.git?key=1", "https://example.org/r.git"),
        ("ssh://git:p@ss@example.org/r.git", "ssh://example.org/r.git"),
        ("ssh://git@example.org/r.git", "ssh://git@example.org/r.git"),
    ],
)
def test_an_address_loses_its_secrets_but_not_its_ssh_user(given, public):
    assert public_url(Upstream(git=given, commit="abc1234")) == public


def test_committed_edits_to_copies_survive_in_a_new_clone(tmp_path):
    root, _ = vendored_fork(tmp_path)
    mine = {"engine/core/a.c": "edited\n", "engine/core/mine.c": "new\n"}
    commit(root, mine)
    git(tmp_path, "clone", root, "clone")
    assert "copies have diverged" in run(tmp_path / "clone", "apply-patch")
    assert {name: (tmp_path / "clone" / name).read_text() for name in mine} == mine
