"""Random trees survive regenerate and apply, whatever git's settings are."""

import os
import random
from pathlib import Path

import pytest

from tests.source.forks import BASE, PATCH, git, run, text, write

NAMES = [
    "a",
    "a/b",
    "with space.c",
    "дом/файл.txt",
    "模型 v2/é",
    'q"uote',
    "tab\t",
    "-dash",
    "x/y/z",
]
NAMES += ["new\nline", "back\\slash", "star*", os.fsdecode(b"latin\xe9"), "x/y"]
SETTINGS = [
    *("diff.noprefix=true", "diff.mnemonicPrefix=true", "diff.context=0", "diff.renames=copies"),
    *("diff.algorithm=patience", "diff.external=false", "diff.ignoreSubmodules=all"),
    *("diff.submodule=log", "diff.suppressBlankEmpty=true", "color.ui=always", "core.abbrev=4"),
    *("core.quotePath=false", "core.compression=0", "core.bigFileThreshold=10"),
    *("apply.whitespace=error", "apply.ignoreWhitespace=change", "status.showUntrackedFiles=no"),
    *("core.splitIndex=true", "index.version=4", "diff.orderFile=/dev/null", "core.autocrlf=input"),
]


def random_entry(rng):
    words = text(rng.choice("pq"), **{f"line{rng.randrange(30)}": rng.choice(["", "x \t", "-- "])})
    return rng.choice(
        [
            ("100644", words.encode()),
            ("100755", words.encode()),
            ("100644", words.replace("\n", "\r\n").encode()),
            ("100644", words.rstrip("\n").encode()),
            ("100644", b"\0" + rng.randbytes(rng.randrange(300))),
            ("100644", b""),
            ("120000", rng.choice([b"nowhere", b"../up there"])),
            ("160000", rng.randbytes(20).hex()),
        ]
    )


def mutated(rng, tree):
    tree = dict(tree)
    for name in rng.sample(NAMES, 7):
        moved = tree.pop(rng.choice(sorted(tree))) if tree and rng.random() < 0.3 else None
        tree = {n: e for n, e in tree.items() if not f"{n}/".startswith(f"{name}/")}
        if rng.random() < 0.85 and not any(name.startswith(f"{n}/") for n in tree):
            tree[name] = moved or random_entry(rng)
    return tree


def committed(folder, tree, *parent):
    lines = b""
    for name, (mode, content) in tree.items():
        if mode != "160000":
            content = git(folder, "hash-object", "-w", "--stdin", stdin=content)
        lines += os.fsencode(f"{mode} {content}\t{name}\0")
    git(folder, "read-tree", "--empty")
    git(folder, "update-index", "-z", "--index-info", stdin=lines)
    made = git(folder, "commit-tree", "-m", "Tree", *parent, git(folder, "write-tree"))
    git(folder, "read-tree", "--empty")
    return made


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.full) for n in range(8, 80))]
)
def test_round_trip(tmp_path, seed):
    rng = random.Random(seed)
    old = mutated(rng, mutated(rng, {}))
    git(tmp_path, "init", "-q")
    base = committed(tmp_path, old)
    fork = committed(tmp_path, mutated(rng, old), "-p", base)
    git(tmp_path, "reset", "-q", "--hard", fork)
    run(tmp_path, "regenerate-patch", base=base)
    plain = (tmp_path / PATCH).read_bytes()

    for setting in rng.sample(SETTINGS, 12):
        git(tmp_path, "config", rng.choice(["--global", "--local"]), *setting.split("="))
    write(Path.home(), {".config/git/attributes": "* -diff\n"})
    write(tmp_path, {".git/info/attributes": "*.c diff=cpp\n", PATCH: None})
    run(tmp_path, "regenerate-patch")
    assert (tmp_path / PATCH).read_bytes() == plain

    git(tmp_path, "reset", "-q", "--hard", base)
    assert "applied it" in run(tmp_path, "apply-patch")
    assert git(tmp_path, "write-tree") == git(tmp_path, "rev-parse", f"{fork}^{{tree}}")
    git(tmp_path, "-c", "core.autocrlf=false", "update-index", "--refresh")
    assert set(git(tmp_path, "ls-files", "-o", "--exclude-standard").split()) == {PATCH, BASE}
    assert "already applied" in run(tmp_path, "apply-patch")
