"""The build stage: each step runs, is restored or is skipped, by the content of its inputs."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from tsipkg import files, progress
from tsipkg.build import command, generator, go, products
from tsipkg.build.blobs import BlobSet, blobs_folder
from tsipkg.build.products import Made, Result
from tsipkg.build.record import Built
from tsipkg.build.setup import Setup
from tsipkg.digests import key
from tsipkg.recipe.schema.build import CMakeStep, CommandStep, GoStep, Step
from tsipkg.shipped_data import PACKAGE, TEMPLATES, code_key
from tsipkg.source.tree import SourceTree
from tsipkg.toolchain.environments import locked
from tsipkg.toolchain.tools import source_of

_TOOLS = {CMakeStep: ("cmake", "ninja"), GoStep: ("go",), CommandStep: ()}


class _Last(msgspec.Struct):
    parts: dict[str, str]
    result: Result


def _hash_tree(setup: Setup, source: SourceTree) -> dict[str, str]:
    """Every source file's hash. What the SDK's generator writes among them is no source."""
    sdk, written = setup.configuration.recipe.sdk, []
    if setup.sdk and sdk and sdk.generator:
        folders = generator.written_folders(setup, sdk.generator)
        written = [f"{folder.relative_to(setup.source)}/" for folder in folders]
    names = (name for name in source.files if not name.startswith(tuple(written)))
    return setup.digests.under(source.folder, names)


def _parts(
    setup: Setup, step: Step, source: SourceTree, tree: Mapping[str, str], earlier: object
) -> dict[str, str]:
    """A hash for each kind of input, so that a run can say which one changed."""
    digests, toolchain, configuration = setup.digests, setup.toolchain, setup.configuration
    tools = [source_of(name, toolchain) for name in _TOOLS[type(step)]]
    settings = files.to_json([step, setup.settings, setup.variables["source_prefix"]]).decode()
    used = {name: value for name, value in configuration.variables.items() if name in settings}
    sdk = setup.sdk and (setup.sdk.folders, [digests.of(path) for path in setup.sdk.libraries])
    inputs = {
        "the sources": command.inputs(step, tree) if isinstance(step, CommandStep) else tree,
        "the settings": (
            setup.portable(settings),
            used | {"root": ""},
            configuration.target.cpu,
            setup.epoch,
            setup.portable(str(source.folder)),
            isinstance(step, GoStep) and go.user_flags(),
        ),
        "the toolchain": (
            toolchain.identity,
            toolchain.site_file and digests.of(toolchain.site_file),
            [
                digests.of(tool) if isinstance(tool, Path) else tool and locked(tool)
                for tool in tools
            ],
        ),
        "the SDK": sdk,
        "an earlier step": earlier,
        # CMake projects often ask git for their version.
        "the revision": isinstance(step, CMakeStep)
        and (source.record.commit, source.record.dirty, configuration.version),
        "tsipkg": (
            code_key(digests, PACKAGE / "build"),
            digests.of(TEMPLATES / "toolchain.cmake.j2"),
        ),
    }
    return {name: key(value) for name, value in inputs.items()}


def _why(setup: Setup, last: _Last | None, parts: dict[str, str]) -> str | None:
    """Why a step cannot be skipped; None if it can."""
    if last is None:
        return "first build here"
    if changed := [name for name in parts if parts[name] != last.parts.get(name)]:
        return f"{' and '.join(changed)} changed"
    if not products.stands(last.result, setup.root, setup.digests):
        return "a file that it read changed"
    return (
        None if products.in_place(last.result, setup.out, setup.digests) else "its output changed"
    )


def _run(
    setup: Setup,
    name: str,
    tree: Mapping[str, str],
    parts: dict[str, str],
    work: progress.Activity,
) -> Made:
    step = setup.configuration.steps[name]
    basis = key(
        [item for part, item in parts.items() if part not in ("the sources", "the revision")]
    )
    if isinstance(step, CMakeStep):
        from tsipkg.build.ninja import build_cmake

        return build_cmake(setup, name, step, tree, basis, parts["the revision"], work)
    if isinstance(step, GoStep):
        return go.build_go(setup, name, step, tree, basis)
    return command.build_command(setup, name, step)


def _record(setup: Setup, name: str) -> Path:
    return setup.configuration.folder / "results" / f"{name}.json"


def _step(
    setup: Setup,
    name: str,
    source: SourceTree,
    tree: Mapping[str, str],
    earlier: dict[str, str],
    objects: object,
) -> Result:
    step, digests = setup.configuration.steps[name], setup.digests
    title = f"{setup.configuration.label} build {name}"
    parts = _parts(setup, step, source, tree, (earlier, objects))
    last = files.load_state(_record(setup, name), _Last)
    why = _why(setup, last, parts)
    if last and why is None:
        progress.note(f"{title}: current")
        return last.result
    with progress.activity(title) as work:
        _record(setup, name).unlink(missing_ok=True)
        if result := products.restore(key(parts), setup.out, setup.root, digests):
            work.outcome = "restored from the cache"
        else:
            if not isinstance(step, CMakeStep):
                products.prune(setup.out, earlier)
            made = _run(setup, name, tree, parts, work)
            read = {
                (path.removeprefix(f"{setup.root}/") or "./"): products.input_state(
                    setup.root, path, digests
                )
                for path in made.read
                if path.removeprefix(f"{source.folder}/") not in tree
            }
            result = products.collect(made, setup.out, setup.root, read, digests)
            work.outcome = f"built, as {why}" if last else "built"
            if _hash_tree(setup, source) != tree:
                progress.warn(f"sources changed during {title}, so it will run again next time")
                return result
            products.keep(key(parts), result, setup.out)
        files.save_state(_record(setup, name), _Last(parts, result))
    return result


def plan_steps(setup: Setup, source: SourceTree, blobs: BlobSet | None) -> dict[str, str | None]:
    """For each step, why it would run; None if it is current."""
    tree = _hash_tree(setup, source)
    reasons: dict[str, str | None] = {}
    earlier: dict[str, str] = {}
    for name, step in setup.configuration.steps.items():
        last = files.load_state(_record(setup, name), _Last)
        parts = _parts(setup, step, source, tree, (earlier, blobs and blobs.objects))
        reasons[name] = _why(setup, last, parts) or (
            "an earlier step may change" if any(reasons.values()) else None
        )
        earlier = earlier | (last.result.products if last else {})
    return reasons


def build(setup: Setup, source: SourceTree, blobs: BlobSet | None) -> Built:
    configuration, recipe, settings = (
        setup.configuration,
        setup.configuration.recipe,
        setup.settings,
    )
    tree = _hash_tree(setup, source)
    made: dict[str, str] = {}
    results = []
    for name in configuration.steps:
        results.append(_step(setup, name, source, tree, dict(made), blobs and blobs.objects))
        made |= results[-1].products
    products.prune(setup.out, made)
    options = dict(settings.options)
    for step in configuration.steps.values():
        if isinstance(step, CMakeStep):
            own = {name: setup.expand(value) for name, value in step.options.items()}
            options = {"CMAKE_BUILD_TYPE": step.build_type} | options | own
    flags = [*setup.chosen_flags, *settings.link_flags, *setup.toolchain.link_libraries]
    return Built(
        configuration=configuration,
        source=source,
        toolchain=setup.toolchain,
        out=setup.out,
        products=made,
        shipped=tuple(name for result in results for name in result.shipped),
        variables=setup.variables,
        defines={name: setup.portable(value) for name, value in settings.defines.items()},
        options={name: setup.portable(value) for name, value in options.items()},
        flags=tuple(map(setup.portable, flags)),
        tools={tool: version for result in results for tool, version in result.tools.items()},
        blob_kind=recipe.blobs.kind if recipe.blobs else None,
        blobs=blobs_folder(configuration) if blobs else None,
        board_libraries=tuple(path.name for path in setup.sdk.libraries) if setup.sdk else (),
        board_library_folders=setup.sdk.library_folders if setup.sdk else (),
        sdk_version=setup.sdk.version if setup.sdk else None,
    )
