"""`clean` removes all that tsipkg made and nothing else; `--dry-run` makes nothing."""

import os

from tests.projects import append, git, write_tree
from tsipkg import files


def listing(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def snapshot(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path: path.stat().st_ctime_ns for path in paths}


def test_dry_runs_change_nothing_and_clean_gives_back_the_clone(site):
    clone, untouched = listing(site.project), snapshot(site.project)
    assert "would run" in site.run("release", "--target=posix", "--dry-run")
    assert "would run" in site.run("--dry", "package", "--target=posix")
    assert snapshot(site.project) == untouched and listing(site.project) == clone
    site.run()
    # Files that git's index no longer vouches for, which `git status` would write it again for.
    for name in ("tsipkg.yaml", ".tsipkg/source/word.h"):
        os.utime(site.project / name, (1e9, 1e9))
    built = snapshot(site.project)
    assert "build native: current" in site.run("release", "--target=posix", "--dry-run")
    site.run("publish", "--target=posix", "--to", site.tmp / "out", "--dry-run")
    site.run("--dry", "clean", status=2)
    assert snapshot(site.project) == built and site.litter() == []
    write_tree(site.project, {".tsipkg/validation/lock": "", "dist/.SHA256SUMS.77.part": ""})
    for _ in range(2):
        assert site.run("clean") == ""
        assert listing(site.project) == clone


def test_clean_keeps_what_is_not_ours(site, tmp_path):
    project, disk = site.project, tmp_path / "other disk"
    mine = ("dist/old.tar.gz", "dist/.film.1080p.part", "dist/a/b", ".tsipkg/notes.txt")
    write_tree(project, dict.fromkeys(mine, "mine"))
    write_tree(disk, {"notes": "mine"})
    own_sum = f"{files.sha256(project / mine[0])}  old.tar.gz\n"
    (project / "dist/SHA256SUMS").write_text(own_sum)
    for link in (".tsipkg/blobs", "dist/link"):
        (project / link).symlink_to(disk)
    site.run()
    (project / ".tsipkg/build/waiter/posix/link").symlink_to(disk)
    append(project / ".tsipkg/source/word.h", "// not exported\n")
    write_tree(site.cache, dict.fromkeys(("go/src/a.go", "models/a.gguf", "builds/a/b"), "mine"))

    assert "kept" in site.run("clean", "--all")
    assert all((project / name).read_text() == "mine" for name in mine)
    assert (project / "dist/SHA256SUMS").read_text() == own_sum
    assert "not exported" in (project / ".tsipkg/source/word.h").read_text()
    assert listing(disk) == {"notes"}
    assert not list(project.glob("dist/*waiter*")) and not (project / ".tsipkg/build").exists()
    assert (project / ".tsipkg/blobs").is_symlink() and (project / "dist/link").is_symlink()
    assert git(project, "status", "--short") == ""
    left = [name for name in listing(site.cache) if (site.cache / name).is_file()]
    assert sorted(left) == ["builds/a/b", "go/src/a.go", "models/a.gguf"]
