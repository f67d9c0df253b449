"""tsipkg's tasks at a given size. Each case sets itself up and names the runs that it timed."""

import importlib
import json
import os
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.clones import Clone, write_ballast
from benchmarks.cpp_project import (
    GIT_SETTINGS,
    RECIPE,
    Size,
    commit,
    git,
    other_files,
    prose,
    sources,
)
from benchmarks.lab import Lab, Sample, peer_programs, require
from benchmarks.logs import long_logs, report_on
from tsipkg.build.blobs import blobs_folder
from tsipkg.bundle.manifest import read_manifest
from tsipkg.smoke.ssh import CONFIG_VARIABLE
from tsirt.tiny import write_tiny_model

Timings = Iterator[tuple[str, Sample]]
_POSIX = ("--target", "posix")
_ENGINE = Size((0, 0, 0), 1, 0)


def _project(lab: Lab, tree: dict[str, str]) -> Clone:
    folder = lab.folder("project")
    commit(folder, tree)
    return Clone(lab, folder, lab.cold_cache(), "posix")


def _engine(lab: Lab, more_recipe: str = "") -> Clone:
    return _project(lab, sources(_ENGINE) | {"tsipkg.yaml": RECIPE + more_recipe})


def tree(lab: Lab, count: int) -> Timings:
    here = _project(lab, sources(_ENGINE) | dict(other_files(count)))
    # Probing the compilers is a fixed cost, which would hide growth.
    here.tsipkg("doctor")
    yield "init", here.tsipkg("init", "--ship", "engine-cli")
    commit(here.root, {"tsipkg.yaml": RECIPE})
    yield "doctor", here.tsipkg("doctor", *_POSIX)
    yield "build", here.tsipkg("build", *_POSIX)
    yield "release, built", here.tsipkg("release", *_POSIX)
    yield "package, current", here.package()[0]
    yield "package --dry-run", here.tsipkg("package", *_POSIX, "--dry-run")
    yield "clean", here.tsipkg("clean")
    require(not here.configuration.folder.exists(), "clean left the build")


def _bundle(lab: Lab, size: int, count: int) -> Timings:
    here, folder = _engine(lab), lab.folder("bundle")
    old = here.package()[1].rename(folder / "old.tz")
    ballast = write_ballast(folder / "ballast", here.setup.toolchain, size, count)
    recipe = here.recipe_with(ballast)
    commit(here.root, {})
    here.tsipkg("build", *_POSIX, "--recipe", recipe)
    sample, archive = here.package("--recipe", recipe)
    require(len(read_manifest(archive).files) > count, "the bundle lacks files")
    yield "package, built", sample
    yield "package, current", here.package("--recipe", recipe)[0]
    named = ("--bundle", archive)
    yield "inspect", here.tsipkg("inspect", *named)
    yield "inspect --against", here.tsipkg("inspect", *named, "--against", old)
    yield "smoke", here.tsipkg("smoke", *named)
    yield "publish", here.tsipkg("publish", *named, "--to", folder / "releases")

    ssh = peer_programs("openssh")
    # The tests' board: an sshd of our own on loopback. Tests have no types to import.
    running_sshd = importlib.import_module("tests.sshd").running_sshd
    (folder / "client").mkdir()
    (folder / "client" / "ssh").symlink_to(ssh / "ssh")
    with running_sshd(ssh.parent, lab.folder("board")) as board:
        reach = {CONFIG_VARIABLE: board.config, "PATH": f"{folder}/client:{os.environ['PATH']}"}
        where = ("--host", board.host, "--prefix", folder / "prefix", "--no-service")
        yield "deploy", here.tsipkg("deploy", *named, *where, **reach)
    require(any((folder / "prefix").rglob("part0.bin")), "deploy installed no bundle")


def bundle_bytes(lab: Lab, kilobytes: int) -> Timings:
    return _bundle(lab, kilobytes * 1000, 4)


def bundle_files(lab: Lab, count: int) -> Timings:
    return _bundle(lab, count * 2000, count)


def patch(lab: Lab, count: int) -> Timings:
    """The fork changes the end of `count` files, and then upstream the start of as many."""
    chance, upstream = random.Random(0), dict(other_files(count * 4))
    names = list(upstream)
    here = _project(lab, upstream | {".gitignore": ".tsipkg/\n"})
    base = git(here.root, "rev-parse", "HEAD")
    git(here.root, "switch", "-qc", "newer")
    newer = {name: prose(chance, 5) + upstream[name] for name in names[count // 2 :][:count]}
    target = commit(here.root, newer)
    git(here.root, "switch", "-q", "main")
    changed = {name: upstream[name] + prose(chance, 50) for name in names[:count]}
    commit(here.root, changed | {"UPSTREAM_BASE_COMMIT": f"{base}\n"})

    def task(*words: object) -> Sample:
        return here.tsipkg(*words, **GIT_SETTINGS)

    yield "regenerate-patch", task("regenerate-patch")
    commit(here.root, {})
    yield "regenerate-patch --check", task("regenerate-patch", "--check")
    yield "review-branch", task("review-branch")
    yield "sync", task("sync", "--to", target)
    own = ("UPSTREAM_BASE_COMMIT", "consolidated-patch.patch")
    kept = {name: (here.root / name).read_text() for name in own}
    git(here.root, "switch", "-qc", "unpatched", base)
    commit(here.root, kept)
    yield "apply-patch", task("apply-patch")
    applied = all((here.root / name).read_text() == text for name, text in changed.items())
    require(applied, "the patch is not applied")


def kernels(lab: Lab, count: int) -> Timings:
    here = _engine(lab, "blobs: {kind: simulated, catalogue: kernels.yaml}\n")
    kernel = {"op": "ADD", "program": "a b add"}
    catalogue = {"kernels": {f"add{number}": kernel for number in range(count)}}
    commit(here.root, {"kernels.yaml": json.dumps(catalogue)})
    here.tsipkg("doctor", *_POSIX)
    yield "blobs", here.tsipkg("blobs", *_POSIX)
    require(len(list(blobs_folder(here.configuration).iterdir())) == count, "blobs are missing")


def matrix(lab: Lab, prompts: int) -> Timings:
    here = _project(lab, {"tsipkg.yaml": "extends: reference\n"})
    _, archive = here.package()
    model: Path = write_tiny_model(here.root / "tiny.gguf")
    stated = {"models": {"tiny": str(model)}, "prompts": [f"My cat {n} is" for n in range(prompts)]}
    (here.root / "matrix.yaml").write_text(json.dumps(stated))
    yield "validate", here.tsipkg("validate", "--bundle", archive, "--matrix", "matrix.yaml")


def log(lab: Lab, lines: int) -> Timings:
    for kind, (path, count) in long_logs(lab, lines).items():
        yield f"report, of {kind}", report_on(lab, path, count)
