"""tsipkg's own tasks, and those for working on this repository."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tsipkg.cli import namespace
from tsipkg.cli.command import command

ROOT = Path(__file__).resolve().parent
TOOLS = Path(sys.executable).parent


def _run(*commands: Sequence[str]) -> None:
    """Run every command, and fail if any did."""
    statuses = [subprocess.call([TOOLS / name, *rest], cwd=ROOT) for name, *rest in commands]
    if any(statuses):
        sys.exit(1)


@command(full="Also use real models, peers and servers.", match="Only tests that match this.")
def test(full: bool = False, match: str = "") -> None:
    """Run the tests.

    Example: ./inv test --full
    """
    _run(["pytest", "-q", "-n", "auto", "--dist", "worksteal", "-k", match, *["--full"] * full])


@command()
def lint() -> None:
    """Check style, formatting, types and the direction of imports.

    Example: ./inv lint
    """
    _run(["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])


@command()
def docs() -> None:
    """Write the reference tables of docs/recipes.md from the schema.

    Example: ./inv docs
    """
    from tsipkg import files
    from tsipkg.recipe.reference import markdown

    page = ROOT / "docs" / "recipes.md"
    prose, heading, _ = page.read_text().partition("## Reference\n\n")
    files.write(page, prose + heading + markdown())


@command(
    checkout="A checkout with a recipe, which is copied. Default: a generated C++ project.",
    target="The target to build. Default: the recipe's first.",
    only="cold, script, clone, current, archive, edit, runtime, report, scaling or scaling:CASE. "
    "May be repeated.",
    size="Of the generated project: small or large; tiny only tries the harness. Default: both.",
    runs="Timed runs of each side. Default: 1 for cold builds and scaling, else 3 to 11.",
    model="An F32 model for the runtime rows. Default: SmolLM2-135M-Instruct.",
)
def bench(
    checkout: str | None = None,
    target: str | None = None,
    only: Sequence[str] = (),
    size: Sequence[str] = (),
    runs: str | None = None,
    model: str | None = None,
    json: bool = False,
) -> None:
    """Time the release loop and the runtime beside their peers, and compare with the targets.

    Example: ./inv bench --only current --only edit --size large
    """
    from benchmarks import suite

    suite.bench(checkout, target, only, size, runs, model, json)


for _task in (test, lint, bench, docs):
    namespace.add_task(_task)
