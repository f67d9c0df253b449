"""The stages of a release, in order. Each one skips itself, and says so, when it is current."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from tsipkg import cache, process
from tsipkg.build.blobs import make_blobs
from tsipkg.build.jobs import Jobs
from tsipkg.build.setup import set_up
from tsipkg.build.stage import build, hash_tree
from tsipkg.recipe.configuration import Configuration
from tsipkg.source.prepare import prepare_source

if TYPE_CHECKING:
    from tsipkg.build.setup import Setup
    from tsipkg.bundle.manifest import Packaged

Stage = Literal["blobs", "build", "package", "smoke"]
# Builds mostly wait for the job limit; this bounds the threads and the bundles held in memory.
MAX_AT_ONCE = 8


def run(
    configurations: Sequence[Configuration],
    until: Stage,
    toolchain: str | None = None,
    jobs: Jobs | None = None,
    model: str | None = None,
) -> "list[Packaged]":
    """Take builds of one project through the stages, side by side. Returns their archives."""
    project, limit = configurations[0].project, jobs or Jobs()
    with project.turn():
        source = prepare_source(project)
        # Every SDK and compiler is checked before anything long starts.
        setups = process.concurrently(
            lambda each: set_up(each, source.folder, limit, toolchain), configurations, MAX_AT_ONCE
        )

        def stages(setup: "Setup") -> "Packaged | None":
            tree = hash_tree(setup, source)
            blobs = make_blobs(setup, tree)
            if until == "blobs":
                return None
            built = build(setup, source, tree, blobs)
            if until == "build":
                return None
            from tsipkg.bundle.stage import package

            packaged = package(built)
            if until == "smoke":
                from tsipkg.smoke.stage import smoke

                smoke(packaged, model)
            return packaged

        archives = [each for each in process.concurrently(stages, setups, MAX_AT_ONCE) if each]
        if archives:
            from tsipkg.bundle.scripts import write_installer

            write_installer(archives, project.dist)
    cache.trim()
    return archives
