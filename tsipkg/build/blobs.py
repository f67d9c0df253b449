"""The blobs stage: simulated kernels from the catalogue, or real ones from the SDK."""

from pathlib import Path

import msgspec

from tsipkg import files, progress
from tsipkg.build import generator
from tsipkg.build.setup import Setup
from tsipkg.digests import key
from tsipkg.errors import TsipkgError
from tsipkg.recipe.configuration import Configuration
from tsipkg.shipped_data import PACKAGE, code_key
from tsipkg.source.tree import list_files, tracking


class BlobSet(msgspec.Struct, frozen=True):
    key: str
    blobs: dict[str, str]
    objects: dict[str, str]
    """The generator's host objects, by their paths within the source."""


def blobs_folder(configuration: Configuration) -> Path:
    """One for all modes and variants of a target."""
    name, target = configuration.recipe.name, configuration.target_name
    return configuration.project.work / "blobs" / name / target


def _listing(setup: Setup, folder: Path, top: Path, pattern: str) -> dict[str, str]:
    found = (str(path.relative_to(top)) for path in folder.rglob(pattern) if path.is_file())
    return setup.digests.under(top, sorted(found))


def _wanted(setup: Setup) -> str:
    import tsirt

    recipe, digests = setup.configuration.recipe, setup.digests
    assert recipe.blobs
    common = (
        recipe.blobs.kind,
        setup.configuration.target_name,
        digests.of(recipe.blobs.catalogue),
    )
    if recipe.blobs.kind == "simulated":
        code = code_key(digests, Path(tsirt.__file__).with_name("device"))
        return key(common, code, digests.of(PACKAGE / "build" / "kernels.py"))
    assert recipe.sdk and recipe.sdk.generator and setup.sdk
    spec = recipe.sdk.generator
    folder = setup.source / spec.folder
    written = tuple(f"{out}/" for out in generator.written_folders(setup, spec))
    names = list_files(folder, tracking(folder)) if folder.is_dir() else []
    kernels = digests.under(folder, (n for n in names if not f"{folder}/{n}".startswith(written)))
    requirements, wheels = generator.python_inputs(setup, spec)
    tools = [path for folder in setup.sdk.checked for path in sorted(folder.glob("bin/*"))]
    sdk = [digests.of(path) for path in (*requirements, *wheels, *tools, *setup.sdk.libraries)]
    return key(common, spec, kernels, sdk, setup.sdk.folders, setup.toolchain.identity)


def _found(setup: Setup, wanted: str) -> BlobSet:
    recipe, folder = setup.configuration.recipe, blobs_folder(setup.configuration)
    objects: dict[str, str] = {}
    if recipe.blobs and recipe.blobs.kind == "sdk" and recipe.sdk and recipe.sdk.generator:
        for written in generator.written_folders(setup, recipe.sdk.generator):
            objects |= _listing(setup, written, setup.source, "*.o")
    return BlobSet(wanted, _listing(setup, folder, folder, "*"), objects)


def current_blobs(setup: Setup) -> BlobSet | None:
    found = _found(setup, _wanted(setup))
    record = Path(f"{blobs_folder(setup.configuration)}.json")
    return found if files.load_state(record, BlobSet) == found else None


def make_blobs(setup: Setup) -> BlobSet | None:
    configuration, recipe = setup.configuration, setup.configuration.recipe
    if recipe.blobs is None:
        return None
    folder, title = blobs_folder(configuration), f"{configuration.target_name} blobs"
    with files.turn(Path(f"{folder}.lock"), title):
        if current := current_blobs(setup):
            progress.note(f"{title}: current")
            return current
        from tsipkg.build import kernels

        with progress.activity(title) as work:
            with files.replacing(folder) as aside:
                if recipe.blobs.kind == "simulated":
                    kernels.write_blobs(recipe.blobs.catalogue, configuration.target_name, aside)
                else:
                    assert recipe.sdk and recipe.sdk.generator
                    generator.run_generator(setup, recipe.sdk.generator, aside)
                    _require(setup, aside, kernels.blob_files(recipe.blobs.catalogue))
            made = _found(setup, _wanted(setup))
            files.save_state(Path(f"{folder}.json"), made)
            work.outcome = f"{len(made.blobs)} {recipe.blobs.kind}"
        return made


def _require(setup: Setup, folder: Path, names: list[str]) -> None:
    missing = [n for n in names if not ((folder / n).is_file() and (folder / n).stat().st_size)]
    if missing:
        raise TsipkgError(
            f"the SDK's generator did not make {', '.join(missing)}",
            "If the fork has other kernels, list them in a catalogue: `blobs.catalogue`.",
            log=setup.log("blobs"),
        )
