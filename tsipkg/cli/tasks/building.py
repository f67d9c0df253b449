"""Tasks that run the pipeline up to one of its stages."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tsipkg.cli.command import command

if TYPE_CHECKING:
    from invoke.tasks import Task

    from tsipkg.pipeline import Stage


def _pipeline_task(name: str, until: "Stage", doc: str) -> "Task[Any]":
    def task(
        recipe: str | None = None,
        target: Sequence[str] = (),
        mode: Sequence[str] = (),
        variant: Sequence[str] = (),
        switch: Sequence[str] = (),
        toolchain: str | None = None,
        version: str | None = None,
        jobs: str | None = None,
        dry_run: bool = False,
        model: str | None = None,
    ) -> None:
        import os

        from tsipkg import pipeline
        from tsipkg.build.jobs import Jobs
        from tsipkg.recipe.configuration import select
        from tsipkg.recipe.project import open_project
        from tsipkg.toolchain.resolve import served_by

        limit = Jobs(jobs)
        chosen = select(open_project(recipe), target, mode, variant, switch, version)
        if toolchain and not target:
            chosen = served_by(toolchain, chosen)
        if dry_run:
            from tsipkg.forecast import forecast

            print(*forecast(chosen, until, toolchain, limit), sep="\n")
            return
        for packaged in pipeline.run(chosen, until, toolchain, limit, model):
            print(os.path.relpath(packaged.archive))

    task.__name__, task.__doc__ = name, doc
    return command(without=() if until == "smoke" else ("model",))(task)


blobs = _pipeline_task(
    "blobs",
    "blobs",
    """Make the device's kernels: simulated ones, or the SDK's.

    Example: tsipkg blobs --target fpga
    """,
)
build = _pipeline_task(
    "build",
    "build",
    """Compile what the recipe ships, and nothing that is current.

    Example: tsipkg build --target fpga --mode release,debug
    """,
)
package = _pipeline_task(
    "package",
    "package",
    """Build, audit and pack an archive for each target into dist/.

    Example: tsipkg package --target fpga --version 1.2.0
    """,
)
release = _pipeline_task(
    "release",
    "smoke",
    """Package, then smoke-test each archive.

    Example: tsipkg release --model HuggingFaceTB/SmolLM2-135M-Instruct
    """,
)
