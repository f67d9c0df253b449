"""A small release that has every stage, and can be held in the middle of each."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.projects import command, tsipkg
from tsipkg import files

PATIENCE = 120
TRIPLE = "x86_64-conda-linux-gnu"

# Each `gate STAGE` waits for as long as the file $GATES/STAGE exists, with a temporary file open.
GATE = """#!/bin/sh
[ -e "{gates}/$1" ] || exit 0
[ ! -e "{gates}/stubborn" ] || trap '' TERM
mktemp >/dev/null
touch "{gates}/reached"
while [ -e "{gates}/$1" ]; do sleep 0.05; done
"""
GIT = """#!/bin/sh
case "$*" in *checkout-index*) {gates}/gate source ;; esac
exec {git} "$@"
"""
# These two stages start no program, so they wait just before they give their result its name.
SITECUSTOMIZE = """
import os, sys, time

def wait(event, arguments):
    if event == "os.rename":
        name = os.fspath(arguments[1])
        stage = "blobs" if name.endswith("/posix") else "package" if name.endswith("gz") else "-"
        while os.path.exists(f"{gates}/{{stage}}"):
            open("{gates}/reached", "w").close()
            time.sleep(0.05)

sys.addaudithook(wait)
"""


def tree(gates):
    return {
        ".gitignore": "dist/\n",
        "upstream/CMakeLists.txt": f"""
            cmake_minimum_required(VERSION 3.16)
            project(waiter C)
            execute_process(COMMAND {gates}/gate configure)
            add_executable(waiter main.c)
            add_custom_command(TARGET waiter PRE_LINK COMMAND {gates}/gate compile)
        """,
        "upstream/word.h": '#define WORD "upstream"\n',
        "upstream/main.c": """
            #include <stdio.h>
            #include <unistd.h>
            #include "word.h"
            int main(int count, char **words) {
              while (count == 3 && access(words[1], F_OK) == 0) {
                fclose(fopen(words[2], "w"));
                usleep(50000);
              }
              return puts(WORD) < 0;
            }
        """,
        "fork.patch": """
            diff --git a/word.h b/word.h
            --- a/word.h
            +++ b/word.h
            @@ -1 +1 @@
            -#define WORD "upstream"
            +#define WORD "patched"
        """,
        "kernels.yaml": "kernels: {add: {op: ADD, program: a b add}}\n",
        "toolchains/mine.yaml": "packages: [hello]\ncompiler: {arch: x86_64, triple: mine}\n",
        "tsipkg.yaml": f"""
            extends: linux
            name: waiter
            version: 1.0
            targets:
              posix: {{toolchain: mine, cpu: x86-64}}
            source: {{upstream: {{path: upstream}}, patch: fork.patch}}
            blobs: {{kind: simulated, catalogue: kernels.yaml}}
            steps:
              native: {{kind: cmake, ship: [waiter]}}
            smoke:
              checks:
                word: {{run: waiter {gates}/smoke {gates}/reached, expect: patched, seconds: 600}}
        """,
    }


def until(evidence):
    deadline = time.monotonic() + PATIENCE
    while not evidence():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def living():
    """The parent of each process, by its id and start time."""
    found = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            fields = (path / "stat").read_text().rpartition(")")[2].split()
            if fields[0] != "Z":
                found[int(path.name), fields[19]] = int(fields[1])
    return found


def descendants(pid):
    parents, found, level = living(), set(), {pid}
    while children := {process for process, parent in parents.items() if parent in level}:
        found |= children
        level = {child for child, _ in children}
    return found


def in_namespace(*options):
    """The start of a command line that runs in a user namespace of its own."""
    words = ["unshare", *options]
    if not shutil.which("unshare") or subprocess.run([*words, "true"]).returncode:
        pytest.skip("this user cannot make namespaces")
    return words


def not_root():
    return in_namespace("--map-user=1000", "--map-group=1000") if os.geteuid() == 0 else []


@dataclass
class Site:
    """One user's project, cache and temporary folder."""

    project: Path
    cache: Path
    tmp: Path
    gates: Path
    env: dict
    expected: dict | None = None

    def run(self, *words, status=0, env=None):
        words = words or ("release", "--target=posix")
        return tsipkg(self.project, *words, status=status, env=self.env | (env or {}))

    @contextmanager
    def started(self, *words, before=(), env=None):
        """A running command, whose `log` is a file of all that it prints."""
        log = self.tmp.with_name(f"log-{time.monotonic_ns()}")
        chosen = os.environ | self.env | {"GITHUB_ACTIONS": ""} | (env or {})
        with log.open("w") as sink:
            child = subprocess.Popen(
                [*before, *command(*(words or ("release", "--target=posix")))],
                cwd=self.project,
                env={name: str(value) for name, value in chosen.items() if value is not None},
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        child.log = log
        try:
            yield child
        finally:
            child.kill()
            child.wait()

    def finish(self, child, status=0):
        ended, said = child.wait(PATIENCE), child.log.read_text()
        assert ended == status and "Traceback" not in said, said
        return said

    def close_gate(self, stage):
        (self.gates / stage).touch()

    def reach_gate(self, child):
        until(lambda: (self.gates / "reached").exists() or child.poll() is not None)
        assert child.poll() is None, child.log.read_text()

    def open_gates(self):
        for path in self.gates.iterdir():
            if path.name != "gate":
                path.unlink()

    def released(self):
        """The hash of each file of dist/. A smoke result holds its time."""
        paths = (self.project / "dist").iterdir()
        return {p.name: "" if p.name.endswith(".smoke.json") else files.sha256(p) for p in paths}

    def litter(self):
        return [*self.tmp.iterdir(), *self.project.rglob("*.part"), *self.cache.rglob("*.part")]

    def completes(self):
        """The next run gives what an undisturbed one gave, and leaves nothing lying about."""
        said = self.run()
        assert self.released() == self.expected
        assert self.litter() == []
        return said
