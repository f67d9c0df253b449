"""Small real repositories, and the tasks run on them."""

import contextlib
import io
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import yaml
from invoke import Context

from tsipkg import process
from tsipkg.cli.tasks import patches
from tsipkg.recipe.project import open_project
from tsipkg.source.prepare import prepare_source
from tsipkg.source.recognise import recognise

PATCH, BASE = "consolidated-patch.patch", "UPSTREAM_BASE_COMMIT"


def git(folder, *arguments, stdin=None, check=True):
    named = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    argv = ["git", *named, *map(str, arguments)]
    done = subprocess.run(argv, cwd=folder, input=stdin, capture_output=True)
    assert not (check and done.returncode), done.stderr
    return os.fsdecode(done.stdout).strip()


def text(name, **changed):
    """Thirty lines that no other file has, with `line7="..."` in place of the seventh."""
    return "".join(changed.get(f"line{n}", f"{name} {n}") + "\n" for n in range(30))


def write(folder, contents):
    for name, content in contents.items():
        path = folder / name
        if content is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)


def commit(folder, contents, message="Change", *options):
    if not (folder / ".git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "-q", "-b", "main")
    write(folder, contents)
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", message, *options)
    return git(folder, "rev-parse", "HEAD")


def on_disk(folder):
    skipped = {".git", ".tsipkg"}
    names = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(n): (folder / n).read_bytes() for n in names if not skipped & {*n.parts}}


def run(folder, task, status=0, **options):
    """What a task prints, on both streams. `status=None` accepts any."""
    said, ended = io.StringIO(), 0
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
    ):
        try:
            getattr(patches, task.replace("-", "_"))(Context(), **options)
        except SystemExit as stop:
            ended = stop.code
    for number, handler in handlers.items():
        signal.signal(number, handler)
    assert status in (None, ended), said.getvalue()
    return said.getvalue()


def killed(step, folder, task, **options):
    """Run a task, with SIGKILL before its `step`th process or rename. False if it had fewer."""
    if child := os.fork():
        return os.WIFSIGNALED(os.waitpid(child, 0)[1])

    def counted(function):
        def call(*arguments, **keywords):
            nonlocal step
            if (step := step - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **keywords)

        return call

    try:
        tempfile.tempdir, process._reaper = os.environ["HOME"], None
        process.capture = counted(process.capture)
        for name in ("replace", "rename", "unlink"):
            setattr(Path, name, counted(getattr(Path, name)))
        run(folder, task, None, **options)
    finally:
        os._exit(0)


def prepare(folder):
    project = open_project(start=folder)
    with project.turn():
        return prepare_source(project)


def recipe(source="{}"):
    return {"tsipkg.yaml": f"extends: linux\nname: demo\nsource: {source}\n"}


UPSTREAM = {name: text(name) for name in ("src/a.c", "src/b.c", "src/c.c", "docs/build.md")}
CHANGE = {"src/a.c": text("src/a.c", line3="fork"), "src/txe.c": "new\n", "src/c.c": None}


def in_tree_fork(folder, change=CHANGE, upstream=UPSTREAM):
    """Returns the base, at which the branch `upstream` is left."""
    base = commit(folder, upstream, "Upstream")
    git(folder, "branch", "upstream")
    commit(folder, change, "The fork")
    run(folder, "regenerate-patch", base=base)
    commit(folder, {}, "Save the patch")
    return base


def unpatched(folder):
    """An in-tree fork taken back to its base, with the patch and base file untracked."""
    in_tree_fork(folder)
    patched = on_disk(folder)
    git(folder, "checkout", "-q", "upstream")
    write(folder, {name: patched[name] for name in (PATCH, BASE)})
    return patched


MAKEFILE = """\
UPSTREAM={url}
WORKDIR=engine/vendor
FETCH_HEAD={pin}

engine/core: engine/vendor
\trsync -a --delete -f "include LICENSE" -f "merge $@/.rsync-filter" \\
		$(addprefix $<,/LICENSE /src/) $@

PATCHES=$(wildcard engine/patches/*.patch)
"""


def vendored_fork(tmp_path):
    """Ollama's style, with a series of three. Returns the fork's folder and upstream's."""
    up, root, work = tmp_path / "up", tmp_path / "fork", tmp_path / "author"
    pin = commit(up, UPSTREAM | {"LICENSE": "terms\n", "src/notes.txt": "n\n"}, "Upstream")
    git(tmp_path, "clone", "-q", up, work)
    for name, author in (
        ("a", "Zoë Ö <z@example.org>"),
        ("b", "B <b@example.org>"),
        ("c", "C <c@x>"),
    ):
        change = {f"src/{name}.c": text(f"src/{name}.c", line3="fork")}
        commit(work, change, f"Tune {name}\n\nThe reason for {name}.", f"--author={author}")
    git(work, "format-patch", "--zero-commit", "-o", root / "engine/patches", pin)
    (root / "engine/patches/0001-Tune-a.patch").rename(root / "engine/patches/0001-own-name.patch")
    own = {
        "Makefile.sync": MAKEFILE.format(url=up.as_uri(), pin=pin),
        "engine/core/.rsync-filter": "protect *.go\ninclude *.c\nhide *\n",
        "engine/core/core.go": "package core\n",
        ".gitignore": "engine/vendor\n",
    }
    write(root, own)
    commit(root, recipe(yaml.safe_dump(recognise(root), default_flow_style=True, width=9999)))
    run(root, "apply-patch")
    commit(root, {}, "Vendor the engine")
    return root, up
