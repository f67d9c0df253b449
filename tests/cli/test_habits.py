"""Help, mistakes and completion, under both names of the command."""

import copy
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from invoke.parser import Parser
from invoke.program import Program

from tests.projects import GREETER, write_tree
from tsipkg.adoption.files import TASKS
from tsipkg.cli import namespace

BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = write_tree(tmp_path_factory.mktemp("habits"), GREETER | {"tasks.py": TASKS})
    own = {"PATH": f"{BIN}:{os.environ['PATH']}", "GITHUB_ACTIONS": ""}

    def call(*argv, **env):
        environment = os.environ | own | env
        return subprocess.run(argv, cwd=project, env=environment, capture_output=True, text=True)

    return call


@pytest.mark.parametrize("name", sorted(namespace.task_names))
def test_help_explains_every_option_and_has_an_example_that_parses(name, capsys):
    # Invoke uses up a task's help when it first reads it.
    Program(namespace=copy.deepcopy(namespace)).run(["tsipkg", name, "--help"], exit=False)
    said = capsys.readouterr().out
    example = shlex.split(re.search(r"Example: tsipkg ([^>\n]+)", said)[1])
    [task] = Parser(contexts=copy.deepcopy(namespace).to_contexts()).parse_argv(example)
    assert task.name == name and "--verbose" in task.flags
    for flag, option in task.flags.items():
        value = r"\[?=STRING\]?" if option.takes_value else ""
        assert re.search(rf"(?m)^  {flag}{value}  +\w", said), flag


def test_invoke_and_tsipkg_are_one_collection(run):
    for words in (["package", "--help"], ["schema"]):
        ours, theirs = (run(name, *words).stdout for name in ("tsipkg", "invoke"))
        assert len(ours) > 500 and ours.replace("Usage: tsipkg", "Usage: inv[oke]") == theirs
    for argv in (["tsipkg"], ["invoke", "--list"]):
        assert set(re.findall(r"(?m)^  (\S+)", run(*argv).stdout)) >= set(namespace.task_names)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("tsipkg pakage", "Did you mean 'package'?"),
        ("invoke pakage", "Did you mean 'package'?"),
        ("tsipkg --help relase", "Did you mean 'release'?"),
        ("tsipkg package --targt=fpga", "Did you mean '--target'?"),
        ("invoke package --dryrun", "Did you mean '--dry-run'?"),
        ("tsipkg package --target fgpa", "Did you mean 'fpga'?"),
        ("invoke package --toolchain gcc31", "Did you mean 'gcc13'?"),
        ("tsipkg package --recipe referense", "Did you mean 'reference'?"),
        ("tsipkg package --jobs many", "whole number"),
        ("tsipkg package --jobs", "--jobs needs a value"),
        ("tsipkg package --target", "--target needs a value"),
        ("invoke package --target --dry-run", "--target needs a value"),
        ("tsipkg package fpga", "tsipkg package --help"),
        ("tsipkg --verbose package", "Name the task first"),
    ],
)
def test_a_mistake_exits_2_with_its_remedy(run, line, remedy):
    done = run(*line.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ") and remedy in done.stderr


@pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash")
@pytest.mark.parametrize(
    ("line", "expected"),
    [("tsipkg pa", "package"), ("tsipkg smoke --bu", "--bundle"), ("invoke build --j", "--jobs")],
)
def test_bash_completes_tasks_and_options(run, line, expected):
    name, *_, last = line.split()
    script = f"""
        source <({name} --print-completion-script bash)
        COMP_WORDS=({line}); _complete_{name} {name} {last}; echo "${{COMPREPLY[*]}}"
    """
    assert run("bash", "-c", script).stdout == f"{expected}\n"


def test_an_error_is_annotated_on_github_only(run, tmp_path):
    write_tree(tmp_path, {"a,b/tsipkg.yaml": "extends: linux\nname: x\nverison: 100%\n"})
    words = ("tsipkg", "package", "--recipe", tmp_path / "a,b")
    assert "::error" not in run(*words).stderr
    said = run(*words, GITHUB_ACTIONS="true", GITHUB_WORKSPACE=str(tmp_path)).stderr
    assert re.fullmatch(
        r"::error file=a%2Cb/tsipkg.yaml,line=3::.*%0A.*'version'\?", said.splitlines()[-1]
    )


def test_modules_that_a_task_imports_are_compiled_once(run, tmp_path):
    run("invoke", "schema", PYTHONPYCACHEPREFIX=str(tmp_path), PYTHONDONTWRITEBYTECODE="")
    assert list(tmp_path.glob("**/tsipkg/recipe/reference.*.pyc"))
