"""How `publish` and `deploy` find a recipe's archives."""

import pytest

from tests.install.boards import ELSEWHERE, snapshot
from tests.projects import tsipkg, write_tree
from tests.publish.releases import RECIPE, downloaded


def test_publish_ships_what_lies_in_dist_and_builds_nothing(tmp_path):
    project, out = write_tree(tmp_path / "project", {"tsipkg.yaml": RECIPE}), tmp_path / "out"
    downloaded(project)
    assert f"no dist/demo-{ELSEWHERE}.tz" in tsipkg(project, "publish", "--to", out, status=1)
    downloaded(project, arch=ELSEWHERE)
    before = snapshot(project / "dist")
    assert "is version 1, not 2" in tsipkg(
        project, "publish", "--to", out, "--version", 2, status=1
    )
    plan = tsipkg(project, "publish", "--to", out, "--dry-run")
    assert not out.exists()
    done = tsipkg(project, "publish", "--to", out)
    assert done == plan.replace("Would send", "Sent").replace("would be", "is")
    assert {"demo-x86_64.tz", "demo-aarch64.tz"} < set(snapshot(out / "demo-1"))
    assert snapshot(project / "dist") == before
    assert not (project / ".tsipkg/build").exists()


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("publish", "needs --to"),
        ("publish --to GitHub:example/fork", "github:OWNER/REPO"),
        ("publish --to out --bundle a.tz --target fpga", "names the archive already"),
        ("deploy", "needs --host"),
    ],
)
def test_bad_options(tmp_path, words, why):
    assert why in tsipkg(tmp_path, *words.split(), status=2)
    assert snapshot(tmp_path) == {}
