"""Tasks that ship archives which passed their smoke test. Neither builds anything."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tsipkg.cli.command import command
from tsipkg.errors import UsageError

if TYPE_CHECKING:
    from tsipkg.recipe.configuration import Configuration


@contextmanager
def _builds(
    by_path: bool, recipe: str | None, version: str | None, *chosen: Sequence[str]
) -> Iterator[list["Configuration"]]:
    """The builds that the options choose, with dist/ held still. None if --bundle names files."""
    from tsipkg.recipe.configuration import select
    from tsipkg.recipe.project import open_project

    if not by_path:
        project = open_project(recipe)
        targets, modes, variants, switches = chosen
        with project.turn():
            yield select(project, targets, modes, variants, switches, version)
    elif version or any(chosen):
        raise UsageError(
            "--bundle names the archive already",
            "Leave out --version, --target, --mode, --variant and --switch.",
        )
    else:
        yield []


@command(
    to="A folder, or github:OWNER/REPO with a token in GITHUB_TOKEN.",
    bundle="An archive, in place of the recipe's in dist/. May be repeated.",
    waiver="Why SDK blobs ship without a pass on a board. It is recorded with the release.",
    sign="An ssh key with which to sign the archives and the installer.",
)
def publish(
    to: str | None = None,
    recipe: str | None = None,
    target: Sequence[str] = (),
    mode: Sequence[str] = (),
    variant: Sequence[str] = (),
    switch: Sequence[str] = (),
    version: str | None = None,
    bundle: Sequence[str] = (),
    waiver: str | None = None,
    sign: str | None = None,
    dry_run: bool = False,
) -> None:
    """Ship the archives that passed `smoke`, with their installer and evidence.

    Example: tsipkg publish --to github:example/llama.cpp
    """
    from tsipkg.bundle.manifest import open_bundle
    from tsipkg.publish.release import gathered, packaged_for

    if not to or "://" in to or (":" in to.split("/")[0] and not to.startswith("github:")):
        raise UsageError(
            f"--to cannot be '{to}'" if to else "publish needs --to",
            "Give a folder, or github:OWNER/REPO. A folder with a colon in its name starts with ./",
        )
    with _builds(bool(bundle), recipe, version, target, mode, variant, switch) as builds:
        packaged = packaged_for(builds) + [open_bundle(Path(each)) for each in bundle]
        key = None if sign is None else Path(sign).expanduser().absolute()
        with gathered(packaged, waiver, key) as release:
            if to.startswith("github:"):
                from tsipkg.publish.github import publish_to_github

                shipment = publish_to_github(release, to.removeprefix("github:"), dry_run)
            else:
                from tsipkg.publish.folder import publish_to_folder

                shipment = publish_to_folder(release, Path(to).expanduser().absolute(), dry_run)
    for asset in shipment.sent:
        print("Would send" if dry_run else "Sent", asset.name)
    print(f"{release.name} {release.version} {'would be' if dry_run else 'is'} at {shipment.place}")


@command(
    host="The board: an ssh alias, user@name or ssh://user@name:port.",
    bundle="An archive. Default: the one in dist/ for the board's processor.",
    prefix="Where to install on the board. Default: /usr/local.",
    no_service="Install files only: no user, no unit, no restart.",
    timeout="Seconds that the service may take to answer. Default: 60.",
    sudo="Run the installer through `sudo -n`.",
)
def deploy(
    host: str | None = None,
    recipe: str | None = None,
    target: Sequence[str] = (),
    mode: Sequence[str] = (),
    variant: Sequence[str] = (),
    switch: Sequence[str] = (),
    version: str | None = None,
    bundle: str | None = None,
    prefix: str | None = None,
    no_service: bool = False,
    timeout: str | None = None,
    sudo: bool = False,
    dry_run: bool = False,
) -> None:
    """Install an archive that passed `smoke` on a board, over ssh.

    Example: tsipkg deploy --host root@board
    """
    from tsipkg.bundle.manifest import open_bundle
    from tsipkg.publish import deploy as boards
    from tsipkg.publish.release import packaged_for
    from tsipkg.smoke.ssh import Remote

    if not host:
        raise UsageError("deploy needs --host", "Name the board as you would to ssh.")
    remote = Remote(host)
    valued = {"--prefix": prefix, "--timeout": timeout}
    options = [f"{name}={value}" for name, value in valued.items() if value is not None]
    options += ["--no-service"] * no_service
    with _builds(bool(bundle), recipe, version, target, mode, variant, switch) as builds:
        if bundle:
            packaged = open_bundle(Path(bundle))
            boards.require_arch(remote, [packaged.manifest.arch])
        else:
            [packaged] = packaged_for([boards.build_for(remote, builds)])
        boards.deploy(packaged, remote, options, sudo, dry_run)
    print("Would install" if dry_run else "Installed", packaged.archive.name, "on", host)
