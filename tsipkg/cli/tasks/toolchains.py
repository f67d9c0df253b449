"""Tasks on toolchains."""

from collections.abc import Sequence
from pathlib import Path

from tsipkg.cli.command import command


@command(profile="A profile's name or file. May be repeated. Default: all beside the recipe.")
def lock(recipe: str | None = None, profile: Sequence[str] = ()) -> None:
    """Solve toolchain profiles again and write their locks.

    Example: tsipkg lock --profile gcc13
    """
    from tsipkg.errors import UsageError
    from tsipkg.recipe.project import find_recipe, open_project
    from tsipkg.toolchain.environments import write_lock
    from tsipkg.toolchain.profiles import load_profile, profile_files

    here = Path.cwd()
    root = open_project(recipe).root if recipe else (find_recipe(here) or here / "_").parent
    own = [name for name, path in profile_files(root).items() if path.parent.parent == root]
    if not (profile or own):
        raise UsageError(
            f"there is no profile in {root / 'toolchains'}",
            "The shipped locks change with tsipkg's version. To keep your own, put a profile there.",
        )
    for name in profile or own:
        found = load_profile(name, root)
        if found.spec.packages:
            print(f"{found.lock_file}: {'written' if write_lock(found) else 'unchanged'}")
