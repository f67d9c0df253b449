"""Tasks that start and tidy a project."""

from collections.abc import Sequence
from pathlib import Path

from tsipkg.cli.command import command


@command(
    name="The release's name. Default: the project's own.",
    ship="A CMake target or Go program to ship. May be repeated. Default: the project's programs.",
    define="A CMake option, as NAME=VALUE. May be repeated.",
    layout="flat or service.",
    workflow="Also write a GitHub Actions workflow.",
)
def init(
    name: str | None = None,
    ship: Sequence[str] = (),
    define: Sequence[str] = (),
    layout: str = "flat",
    workflow: bool = False,
) -> None:
    """Read this checkout and write its tsipkg.yaml and tasks.py. Nothing is overwritten.

    Example: tsipkg init --ship llama-cli --define LLAMA_CURL=OFF
    """
    from tsipkg.adoption.files import adopt

    for line in adopt(Path.cwd().resolve(), name, ship, define, layout, workflow):
        print(line)


@command(all="Also empty the user's cache: toolchains, compiled objects and models.")
def clean(recipe: str | None = None, all: bool = False) -> None:
    """Remove what tsipkg made here. Unexported edits to a patched tree stay.

    Example: tsipkg clean --all
    """
    from tsipkg import cache
    from tsipkg.cleaning import clean_project
    from tsipkg.recipe.project import find_recipe, open_project

    project = open_project(recipe) if not all or recipe or find_recipe(Path.cwd()) else None
    # The cache goes first, as taking the project's turn needs a little room.
    if all:
        cache.empty()
        print(f"emptied {cache.cache_dir()}")
    for kept in clean_project(project) if project else ():
        print(f"kept {kept}: it holds work of yours")


@command()
def schema() -> None:
    """Print the JSON Schema of recipes, which gives editors completion.

    Example: tsipkg schema > tsipkg.schema.json
    """
    from tsipkg.recipe.reference import json_schema

    print(json_schema(), end="")
