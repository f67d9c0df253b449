"""The README's commands, run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.projects import GREETER, ROOT, checkout, git


def commands(heading):
    section = (ROOT / "README.md").read_text().partition(f"# {heading}\n")[2]
    return re.search(r"(?s)```sh\n(.*?)```", section)[1]


def run(script, folder):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, check=True)


def test_adopting_a_fork(tmp_path):
    fork = {name: text for name, text in GREETER.items() if name != "tsipkg.yaml"}
    run(commands("Adopt a fork").replace("llama-cli", "greet"), checkout(tmp_path, fork))
    assert list(tmp_path.glob("dist/*-aarch64.tar.gz.smoke.json"))


@pytest.mark.full
def test_the_main_job_and_the_patch_loop(repository):
    release, test = commands("tsipkg").splitlines()
    assert test in (ROOT / ".ci/run").read_text()
    run(release, repository)
    assert len(list(repository.glob("dist/*.tz.smoke.json"))) == 2
    run(commands("Change a patched tree"), repository)
    assert "++// my change" in git(repository, "diff")


def test_links_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / file if file else page).read_text()
            headings = re.findall(r"(?m)^#+ (.*)", text.lower())
            anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
            assert anchor in ("", *anchors), f"{page.name}: {file}#{anchor}"
