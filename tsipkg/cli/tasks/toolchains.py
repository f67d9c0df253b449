"""Tasks on toolchains."""

from collections.abc import Sequence
from pathlib import Path

from tsipkg.cli.command import command


@command(profile="A profile's name or file. May be repeated. Default: all beside the recipe.")
def lock(recipe: str | None = None, profile: Sequence[str] = ()) -> None:
    """Solve toolchain profiles again and write their locks.

    Example: tsipkg lock --profile gcc13
    """
    from tsipkg.bundle import wheels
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
            "Shipped locks change with tsipkg's version. To keep your own, put a profile there.",
        )
    for name in profile or own:
        found = load_profile(name, root)
        if found.spec.packages:
            print(f"{found.lock_file}: {'written' if write_lock(found) else 'unchanged'}")
    if not profile and wheels.LOCK.parent == root / "toolchains":
        print(f"{wheels.LOCK}: {'written' if wheels.write_wheel_lock() else 'unchanged'}")


@command()
def doctor(
    recipe: str | None = None, target: Sequence[str] = (), toolchain: str | None = None
) -> None:
    """Probe each toolchain, the SDK, the emulator and the cache, with a remedy for each failure.

    Example: tsipkg doctor --target fpga
    """
    from tsipkg.cli.terminal import print_table
    from tsipkg.doctor import examine
    from tsipkg.errors import TsipkgError
    from tsipkg.recipe.configuration import select
    from tsipkg.recipe.project import find_recipe, open_project
    from tsipkg.toolchain.resolve import served_by

    project = open_project(recipe or (None if find_recipe(Path.cwd()) else "reference"))
    chosen = select(project, target)
    findings = examine(
        served_by(toolchain, chosen) if toolchain and not target else chosen, toolchain
    )
    print_table(
        ("Part", "State", "Origin", "Version", "Details"),
        ((f.part, f.state, f.origin, f.version, f.details) for f in findings),
    )
    if failed := [finding.part for finding in findings if finding.state == "FAILED"]:
        raise TsipkgError(f"not ready: {', '.join(failed)}", "The table gives each remedy.")
