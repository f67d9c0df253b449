"""The task that tests archives."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tsipkg.cli.command import command
from tsipkg.errors import UsageError


@command(
    host="A board to run on, as ssh names it. Default: this machine, under qemu if need be.",
    bundle="An archive. May be repeated. Default: the recipe's, packaged first if need be.",
    libraries="A folder with the SDK's libraries, for a test off the board. May be repeated.",
    again="Run the checks even if these bytes have passed them here before.",
)
def smoke(
    bundle: Sequence[str] = (),
    model: str | None = None,
    host: str | None = None,
    recipe: str | None = None,
    target: Sequence[str] = (),
    mode: Sequence[str] = (),
    variant: Sequence[str] = (),
    switch: Sequence[str] = (),
    toolchain: str | None = None,
    version: str | None = None,
    libraries: Sequence[str] = (),
    again: bool = False,
) -> None:
    """Unpack each archive somewhere new, run it, and record the result beside it.

    Example: tsipkg smoke --bundle dist/tsi-ggml-0.1.0.tz --host root@board
    """
    from tsipkg import cache, pipeline, process
    from tsipkg.bundle.manifest import open_bundle
    from tsipkg.recipe.configuration import select
    from tsipkg.recipe.project import open_project
    from tsipkg.smoke import stage
    from tsipkg.smoke.machine import Site, site_for
    from tsipkg.smoke.ssh import Remote
    from tsipkg.toolchain.environments import mending
    from tsipkg.toolchain.resolve import served_by

    folders = tuple(Path(folder).expanduser() for folder in libraries)
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise UsageError(f"--libraries: {missing[0]} is no folder", "Name the SDK's lib folder.")
    board = None if host is None else Remote(host)
    if bundle:
        if any((target, mode, variant, switch, toolchain, version)):
            raise UsageError(
                "--bundle names the archive already", "Leave out the options that choose a build."
            )
        archives = [open_bundle(Path(each).expanduser()) for each in bundle]
        sites = [Site() for _ in archives]
    else:
        chosen = select(open_project(recipe), target, mode, variant, switch, version)
        if toolchain and not target:
            chosen = served_by(toolchain, chosen)
        if board and not target:
            arch = board.arch()
            chosen = [each for each in chosen if each.target.arch == arch]
            if not chosen:
                raise UsageError(f"the recipe has no target for {host}, which is {arch}")
        archives = pipeline.run(chosen, "package", toolchain)
        sites = [site_for(each, toolchain) for each in chosen]
    tests = [
        partial(
            stage.smoke,
            packaged,
            model,
            host,
            site=Site(folders + site.library_folders, site.sysroot),
            again=again,
        )
        for packaged, site in zip(archives, sites, strict=True)
    ]
    at_once = 1 if board else pipeline.MAX_AT_ONCE
    results = mending(lambda: process.concurrently(lambda test: test(), tests, at_once))
    if model:
        cache.trim()
    for packaged, result in zip(archives, results, strict=True):
        print(f"{packaged.archive.name}: passed ({result.where}), sha256 {result.sha256}")
