import codecs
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
    prepare,
    recipe,
    run,
    text,
    unpatched,
    write,
)
from tsipkg.errors import TsipkgError
from tsipkg.source.recognise import recognise


def test_three_states(tmp_path):
    patched = unpatched(tmp_path)
    write(tmp_path, {"src/a.c": text("src/a.c", line3="mine")})
    before = on_disk(tmp_path)
    said = run(tmp_path, "apply-patch", 1)
    assert "diverged" in said and "src/a.c" in said
    assert on_disk(tmp_path) == before
    git(tmp_path, "checkout", "src/a.c")
    assert "applied it to 3 files" in run(tmp_path / "src", "apply-patch")
    assert on_disk(tmp_path) == patched
    assert "already applied" in run(tmp_path, "apply-patch")


def test_a_tree_inside_another_repository_is_patched(tmp_path):
    patched = unpatched(tmp_path / "origin")
    commit(tmp_path / "outer", {"other": ""})
    inner = tmp_path / "outer/third party"
    write(inner, on_disk(tmp_path / "origin"))
    run(inner, "apply-patch")
    assert on_disk(inner) == patched
    assert "already applied" in run(inner, "apply-patch")


def test_a_patch_that_could_apply_twice_is_applied_once(tmp_path):
    in_tree_fork(tmp_path, {"same": "x\n" * 21}, {"same": "x\n" * 20})
    shutil.rmtree(tmp_path / ".git")
    assert "already applied" in run(tmp_path, "apply-patch")
    write(tmp_path, {"same": "x\n" * 20})
    assert "applied it" in run(tmp_path, "apply-patch")


def test_a_patch_that_does_not_fit_stops_the_build(tmp_path):
    unpatched(tmp_path)
    commit(tmp_path, {"src/a.c": "rewritten upstream\n", **recipe()})
    with pytest.raises(TsipkgError, match="diverged"):
        prepare(tmp_path)


@pytest.mark.parametrize("depth", [[], ["--depth=1"]])
def test_later_commits_still_build(tmp_path, depth):
    in_tree_fork(tmp_path / "origin")
    commit(tmp_path / "origin", {"src/a.c": text("src/a.c", line3="later"), **recipe()})
    git(tmp_path, "clone", *depth, (tmp_path / "origin").as_uri(), "clone")
    record = prepare(tmp_path / "clone").record
    assert record == prepare(tmp_path / "origin").record and not record.dirty
    assert "later" in (tmp_path / "clone/src/a.c").read_text()
    assert "Changed in the patch:\n  src/a.c" in run(
        tmp_path / "clone", "regenerate-patch", 1, check=True
    )


def test_a_missing_base_says_how_to_get_it(tmp_path):
    in_tree_fork(tmp_path / "origin")
    git(tmp_path, "clone", "--depth=1", (tmp_path / "origin").as_uri(), "clone")
    shutil.rmtree(tmp_path / "origin")
    assert "already applied" in run(tmp_path / "clone", "apply-patch")
    assert "--unshallow" in run(tmp_path / "clone", "regenerate-patch", 1)


def test_a_partial_clone_gets_the_blobs_it_needs(tmp_path):
    in_tree_fork(tmp_path / "origin")
    git(tmp_path / "origin", "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", (tmp_path / "origin").as_uri(), "clone")
    assert "Up to date" in run(tmp_path / "clone", "regenerate-patch", check=True)


SAVED = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "no last newline": lambda data: data.rstrip(b"\n"),
    "blank lines": lambda data: b"\n" + data + b"\n\n",
}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_editors_save_them(tmp_path, how):
    patched = unpatched(tmp_path)
    pin = patched[BASE].upper().replace(b"\n", b" \t\n")
    saved = {PATCH: SAVED[how](patched[PATCH]), BASE: SAVED[how](pin)}
    write(tmp_path, saved)
    run(tmp_path, "apply-patch")
    assert on_disk(tmp_path) == patched | saved
    run(tmp_path, "regenerate-patch", check=True, uncommitted=True)


def test_converted_line_endings_that_lose_information_are_named(tmp_path):
    in_tree_fork(tmp_path, {"run.bat": "one\r\ntwo\r\n"})
    patch = (tmp_path / PATCH).read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
    write(tmp_path, {PATCH: patch, "run.bat": None})
    assert "CRLF" in run(tmp_path, "apply-patch", 1)


@pytest.mark.parametrize(
    ("contents", "status", "cause"),
    [
        ({BASE: "# nothing\n"}, 2, "found none"),
        ({BASE: "abc1234\ndef5678\n"}, 2, f"{BASE}:2"),
        ({BASE: "--upload-pack=x\n"}, 2, "one commit id"),
        ({PATCH: "diff".encode("utf-16")}, 2, "UTF-16"),
        ({PATCH: "<html>\n"}, 1, "not a patch"),
        ({PATCH: None}, 2, "cannot read"),
        ({PATCH: "--- /dev/null\n+++ b/../out\n@@ -0,0 +1 @@\n+x\n"}, 1, "outside"),
    ],
)
def test_bad_files_name_their_cause(tmp_path, contents, status, cause):
    write(tmp_path, {BASE: "abc1234\n", PATCH: ""})
    write(tmp_path, contents)
    assert cause in run(tmp_path, "apply-patch", status)


def test_regenerate_reports_changes_and_exclusions(tmp_path):
    base = in_tree_fork(tmp_path)
    pin = f"# exclude: docs/evidence/\n# exclude: typo\n{base}\n"
    changes = {"src/txe.c": None, "docs/build.md": "more\n", "docs/evidence/log": "1\n"}
    commit(tmp_path, {**changes, BASE: pin, "src/a.c": "other\n"})
    assert run(tmp_path, "regenerate-patch").startswith(
        "Added to the patch:\n  docs/build.md\nDropped from the patch:\n  src/txe.c\n"
        "Changed in the patch:\n  src/a.c\nExcluded by 'docs/evidence/':\n  docs/evidence/log\n"
        "Excluded by 'typo': nothing\n"
    )
    run(tmp_path, "regenerate-patch", check=True)
    assert recognise(tmp_path) == {"base_file": BASE, "patch": PATCH}


def test_uncommitted_work_is_never_silently_left_out(tmp_path):
    in_tree_fork(tmp_path)
    write(tmp_path, {"fresh.c": "fresh\n"})
    assert "fresh.c" in run(tmp_path, "regenerate-patch")
    write(tmp_path, {"src/b.c": "edited\n"})
    assert "src/b.c" in run(tmp_path, "regenerate-patch", 1)
    run(tmp_path, "regenerate-patch", uncommitted=True)
    assert all(line in (tmp_path / PATCH).read_text() for line in ("+fresh\n", "+edited\n"))


def test_an_unapplied_patch_is_not_emptied(tmp_path):
    patched = unpatched(tmp_path)
    assert "apply-patch" in run(tmp_path, "regenerate-patch", 1)
    assert (tmp_path / PATCH).read_bytes() == patched[PATCH]


def test_review_branches_show_only_the_forks_change(tmp_path):
    base = in_tree_fork(tmp_path, {"src/a|b.c": "one\n", "top.bin": b"\0"})
    said = run(tmp_path, "review-branch")
    assert "| `src/` | 1 | 1 | 0 | `a\\|b.c` |" in said
    baseline, review = (f"upstream-{base[:8]}-{kind}" for kind in ("baseline", "review"))
    assert git(tmp_path, "rev-parse", baseline, f"{review}^").split() == [base, base]
    assert git(tmp_path, "diff", "--name-only", baseline, review) == "src/a|b.c\ntop.bin"
    commit(tmp_path, {"more": ""})
    assert "3 files" in run(tmp_path, "review-branch")
    git(tmp_path, "branch", "-f", review, "main")
    assert "Rename it" in run(tmp_path, "review-branch", 1)


def test_a_plain_checkout_and_its_submodules(tmp_path, monkeypatch):
    git(tmp_path, "config", "--global", "protocol.file.allow", "always")
    commit(tmp_path / "kernels", {"k.c": ""})
    commit(tmp_path / "origin", {**UPSTREAM, ".gitignore": "*.o\n"})
    git(tmp_path / "origin", "submodule", "add", tmp_path / "kernels", "kernels")
    commit(tmp_path / "origin", recipe("{submodules: [kernels]}"))
    git(tmp_path, "clone", "origin", "clone")
    root = tmp_path / "clone"
    write(root, {"x.o": "", "dist/x.tz": ""})
    tree = prepare(root)
    assert set(tree.files) == {*UPSTREAM, ".gitignore", ".gitmodules", "kernels/k.c", "tsipkg.yaml"}
    assert not tree.record.dirty and tree.record.patch_sha256 is None
    write(root, {"kernels/new.c": "", "src/b.c": None})
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "7")
    edited = prepare(root)
    assert set(edited.files) ^ set(tree.files) == {"kernels/new.c", "src/b.c"}
    assert edited.record.dirty and edited.record.epoch == 7


def test_a_folder_that_an_enclosing_repository_ignores(tmp_path):
    commit(tmp_path, {".gitignore": "scratch\n"})
    write(tmp_path / "scratch/p", {"a.c": "", "a.o": "", ".gitignore": "*.o\n", **recipe()})
    tree = prepare(tmp_path / "scratch/p")
    assert tree.files == (".gitignore", "a.c", "tsipkg.yaml") and tree.record.commit is None


@pytest.mark.parametrize("depth", [(), ("--depth=1",)])
def test_a_committed_patch_that_never_applied_stops_the_build(tmp_path, depth):
    unpatched(tmp_path / "origin")
    # Upstream's own deletion of a file that the patch deletes is no sign of the patch.
    commit(tmp_path / "origin", {"src/a.c": "rewritten\n", "src/c.c": None, **recipe()})
    git(tmp_path, "clone", *depth, (tmp_path / "origin").as_uri(), "clone")
    with pytest.raises(TsipkgError, match="not applied and does not apply"):
        prepare(tmp_path / "clone")


def test_tracked_files_in_dist_are_sources(tmp_path):
    commit(tmp_path, {"dist/config.h": "1", "dist/demo.tz": "committed by mistake", **recipe()})
    write(tmp_path, {"dist/demo.tz": "", "dist/unpacked/demo": ""})
    tree = prepare(tmp_path)
    assert tree.files == ("dist/config.h", "tsipkg.yaml") and not tree.record.dirty
    write(tmp_path, {"dist/config.h": "2"})
    assert prepare(tmp_path).record.dirty


def test_sources_in_no_repository_are_uncommitted(tmp_path):
    write(tmp_path, {"a.c": "", **recipe()})
    assert prepare(tmp_path).record.dirty
