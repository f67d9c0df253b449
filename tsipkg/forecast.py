"""`--dry-run`: what the pipeline would do, asked of the same code that decides it."""

from collections.abc import Iterator, Sequence

from tsipkg import process
from tsipkg.build import cmake, command, go
from tsipkg.build.blobs import current_blobs
from tsipkg.build.jobs import Jobs
from tsipkg.build.setup import Setup, set_up
from tsipkg.build.stage import plan_steps
from tsipkg.bundle.stage import archive_path
from tsipkg.pipeline import Stage
from tsipkg.recipe.configuration import Configuration
from tsipkg.recipe.schema.build import CMakeStep, GoStep, Step
from tsipkg.source.prepare import planned_source, present_source
from tsipkg.source.tree import SourceTree


def forecast(
    configurations: Sequence[Configuration], until: Stage, toolchain: str | None, jobs: Jobs
) -> Iterator[str]:
    """Lines for people. Toolchains are installed and probed, but the project is left alone."""
    project = configurations[0].project
    folder, doing = planned_source(project)
    yield f"source: {doing}"
    source = present_source(project)
    for configuration in configurations:
        setup = set_up(configuration, folder, jobs, toolchain)
        yield f"{configuration.label}:"
        yield from (f"  {line}" for line in _stages(setup, source, until))


def _stages(setup: Setup, source: SourceTree | None, until: Stage) -> Iterator[str]:
    configuration, chosen = setup.configuration, setup.toolchain
    recipe, blobs, reasons = configuration.recipe, None, {}
    if source:
        blobs = current_blobs(setup) if recipe.blobs else None
        reasons = plan_steps(setup, source, blobs)
    if setup.sdk:
        yield f"SDK: {', '.join(map(str, setup.sdk.checked))}"
    yield f"toolchain: {chosen.profile} {chosen.version}, {chosen.origin}"
    if recipe.blobs:
        yield f"blobs: {'current' if blobs else 'would be made'} ({recipe.blobs.kind})"
    if until == "blobs":
        return
    for name, step in configuration.steps.items():
        reason = reasons.get(name, "first build here")
        yield f"build {name}: {f'would run ({reason})' if reason else 'current'}"
        yield from (f"  {key}={value}" for key, value in _details(setup, step).items())
    if until != "build":
        yield f"package: {archive_path(configuration)}"
    if until == "smoke":
        yield f"smoke: {', '.join(recipe.smoke.checks) or 'each shipped program starts'}"


def _details(setup: Setup, step: Step) -> dict[str, str]:
    toolchain = setup.toolchain
    if isinstance(step, CMakeStep):
        return {
            "CMAKE_C_COMPILER": str(toolchain.cc),
            "CMAKE_CXX_COMPILER": str(toolchain.cxx),
            **cmake.options(setup, step),
            "compile flags": process.quoted(setup.compile_flags()),
            "link flags": process.quoted([*setup.link_flags, *toolchain.link_libraries]),
            "targets": " ".join(step.ship),
        }
    if isinstance(step, GoStep):
        return go.cgo_variables(setup) | {"package": step.package}
    run = process.quoted(command.command_line(setup, step))
    return command.compiler_variables(setup) | {"run": run}
