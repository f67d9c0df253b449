"""The stages of a release, in order. Each one skips itself, and says so, when it is current."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from tsipkg import cache, process
from tsipkg.build.blobs import make_blobs
from tsipkg.build.jobs import Jobs
from tsipkg.build.setup import Setup, set_up
from tsipkg.build.stage import build
from tsipkg.bundle.manifest import Packaged
from tsipkg.bundle.scripts import write_installer
from tsipkg.bundle.stage import archive_path, package
from tsipkg.recipe.configuration import Configuration
from tsipkg.source.prepare import prepare_source
from tsipkg.toolchain.environments import mending

Stage = Literal["blobs", "build", "package", "smoke"]
# Builds mostly wait for the job limit; this bounds the threads and the bundles held in memory.
MAX_AT_ONCE = 8


def run(
    configurations: Sequence[Configuration],
    until: Stage,
    toolchain: str | None = None,
    jobs: Jobs | None = None,
    model: str | None = None,
) -> list[Packaged]:
    """Take builds of one project through the stages, side by side. Returns their archives."""
    archives = mending(partial(_run, configurations, until, toolchain, jobs or Jobs(), model))
    cache.trim()
    return archives


def _run(
    configurations: Sequence[Configuration],
    until: Stage,
    toolchain: str | None,
    limit: Jobs,
    model: str | None,
) -> list[Packaged]:
    project = configurations[0].project

    def check(configuration: Configuration) -> Setup:
        archive_path(configuration)
        return set_up(configuration, source.folder, limit, toolchain)

    def stages(setup: Setup) -> Packaged | None:
        blobs = make_blobs(setup)
        if until == "blobs":
            return None
        built = build(setup, source, blobs)
        if until == "build":
            return None
        packaged = package(built)
        if until == "smoke":
            smoke(packaged, model, site=site_for(setup.configuration, toolchain))
        return packaged

    with project.turn():
        source = prepare_source(project)
        # Every name, SDK and compiler is checked before anything long starts.
        setups = process.concurrently(check, configurations, MAX_AT_ONCE)
        work: list[Callable[[], Packaged | None]] = [partial(stages, setup) for setup in setups]
        if until == "smoke":
            from tsipkg.smoke.machine import site_for
            from tsipkg.smoke.stage import prefetch, smoke

            by_target = {each.target_name: each for each in configurations}
            work += [partial(prefetch, each, model) for each in by_target.values()]
        archives = list(filter(None, process.concurrently(lambda job: job(), work, MAX_AT_ONCE)))
        if archives:
            write_installer(archives, project.dist)
    return archives
