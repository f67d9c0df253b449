"""The SDK's blob generator, in a cached virtual environment."""

import glob
import re
import shlex
import shutil
import sys
from pathlib import Path

from tsipkg import cache, files, process, progress
from tsipkg.build.diagnosis import first_error
from tsipkg.build.setup import Setup
from tsipkg.digests import key
from tsipkg.errors import TsipkgError
from tsipkg.recipe.schema.sdk import Generator


def written_folders(setup: Setup, generator: Generator) -> list[Path]:
    names = filter(None, (generator.blobs, generator.objects, *generator.scratch))
    return [setup.source / generator.folder / setup.expand(name) for name in names]


def _newest_wheel(setup: Setup, pattern: str) -> Path:
    from packaging.utils import InvalidWheelFilename, parse_wheel_filename

    escaped = {name: glob.escape(value) for name, value in setup.variables.items()}
    filled = re.sub(r"\$\{(\w+)\}", lambda match: escaped.get(match[1], match[0]), pattern)
    found = [Path(name) for name in glob.glob(filled)]  # noqa: PTH207 - the pattern is absolute
    if not found:
        raise TsipkgError(f"the SDK has no {setup.expand(pattern)}", "Check the SDK's install.")
    try:
        return max(found, key=lambda path: parse_wheel_filename(path.name)[1:3])
    except InvalidWheelFilename as error:
        raise TsipkgError(str(error), "Remove that file from the SDK.") from error


def python_inputs(setup: Setup, generator: Generator) -> tuple[list[Path], list[Path]]:
    """The requirements files and wheels of the generator's environment."""
    requirements = [Path(setup.expand(name)) for name in generator.requirements]
    for path in requirements:
        if not path.is_file():
            raise TsipkgError(f"the SDK has no {path}", "Check the SDK's install.")
    return requirements, [_newest_wheel(setup, pattern) for pattern in generator.wheels]


def _with_local_includes(requirements: Path, scratch: Path) -> Path:
    """Some SDKs include `/python/NAME`, the place that the file beside them had when packed."""
    folder, text = requirements.parent, requirements.read_text(encoding="utf-8-sig")
    include = rf"(?m)^\s*-r\s+(?:/{re.escape(folder.name)}/)?([^/\s]\S*)"
    if not re.search(r"(?m)^\s*-r\s+/", text):
        return requirements
    text = re.sub(include, lambda match: f"-r {shlex.quote(str(folder / match[1]))}", text)
    files.write(scratch / requirements.name, text)
    return scratch / requirements.name


def _environment(setup: Setup, generator: Generator) -> Path:
    requirements, wheels = python_inputs(setup, generator)

    def make(prefix: Path) -> None:
        with progress.activity("install the SDK's Python packages") as work:
            process.capture([sys.executable, "-m", "venv", "--without-pip", prefix])
            pip: list[str | Path] = [sys.executable, "-m", "pip", "--python", prefix / "bin/python"]
            listed = [*generator.packages]
            for path in requirements:
                listed += ["-r", str(_with_local_includes(path, prefix))]
            if listed or wheels:
                process.run_logged(
                    [*pip, "install", *listed, *wheels],
                    setup.log("blobs-environment"),
                    what="installing the SDK's Python packages",
                )
            work.outcome = ", ".join(wheel.name for wheel in wheels) or "done"

    hashes = [setup.digests.of(path) for path in requirements + wheels]
    return cache.entry(
        "environments",
        f"sdk-{key(hashes, generator.packages, sys.version, sys.base_prefix)[:12]}",
        make,
    )


def run_generator(setup: Setup, generator: Generator, destination: Path) -> None:
    """Run it where its scripts expect to be, and copy the blobs to `destination`."""
    folder = setup.source / generator.folder
    cwd = folder / setup.expand(generator.run_in)
    if not cwd.is_dir():
        raise TsipkgError(
            f"the kernels' sources are missing: there is no {cwd}",
            f"Run `git submodule update --init {generator.folder}`.",
        )
    prefix, written = _environment(setup, generator), written_folders(setup, generator)
    environment = setup.environment | {
        "PATH": f"{prefix / 'bin'}:{setup.environment['PATH']}",
        "VIRTUAL_ENV": str(prefix),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    for name, value in generator.environment.items():
        # A search path that the site's compiler needs stays, behind the recipe's.
        behind = [environment[name]] if name.endswith("PATH") and name in environment else []
        environment[name] = ":".join([setup.expand(value), *behind])
    # An old blob or object must not pass for one that this run failed to make.
    for old in (
        path for out in written for kind in ("blob", "o") for path in out.rglob(f"*.{kind}")
    ):
        old.unlink()
    try:
        with setup.jobs.all():
            process.run_logged(
                [setup.expand(word) for word in shlex.split(generator.run)],
                setup.log("blobs"),
                what=f"the blob generator for {setup.configuration.target_name}",
                cwd=cwd,
                env=environment,
                excerpt=first_error,
            )
    finally:
        # What it writes is no source, and must not make the checkout look changed.
        for out in written:
            if out.is_dir() and not (out / ".gitignore").exists():
                files.write(out / ".gitignore", "*\n")
    if generator.objects and not any(written[1].rglob("*.o")):
        cause = f"the blob generator left no host object in {written[1]}"
        raise TsipkgError(cause, "Check `sdk.generator.objects`.", log=setup.log("blobs"))
    destination.mkdir()
    if written[0].is_dir():
        skip = shutil.ignore_patterns(".gitignore")
        shutil.copytree(written[0], destination, ignore=skip, dirs_exist_ok=True)
