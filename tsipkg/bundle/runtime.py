"""tsirt as a bundle carries it: its sources, its libraries for the target, and a launcher."""

import posixpath
from pathlib import Path

import tsirt
from tsipkg import files
from tsipkg.bundle import wheels
from tsipkg.digests import key
from tsipkg.recipe.configuration import Configuration
from tsipkg.shipped_data import TEMPLATES, code_key, render

LAUNCHER = "tsirt"
RUNTIME_FOLDER = "python"

_SOURCES = Path(tsirt.__file__).parent
_LAUNCHER_TEMPLATE, _MAIN_TEMPLATE = "tsirt.sh.j2", "tsirt-main.py.j2"


def runtime_key(configuration: Configuration) -> str:
    """Changes whenever `runtime_files` would. Nothing is downloaded."""
    digests = configuration.project.digests
    templates = (TEMPLATES / name for name in (_LAUNCHER_TEMPLATE, _MAIN_TEMPLATE))
    own = [
        digests.of(path)
        for path in (wheels.LOCK, Path(wheels.__file__), Path(__file__), *templates)
    ]
    return key(own, code_key(digests, _SOURCES), configuration.target.arch, configuration.variant)


def runtime_files(configuration: Configuration, bin_folder: str) -> dict[str, Path]:
    """By path under the bundle's root. Only the launcher is executable; none may be changed."""
    flat = bin_folder in ("", ".")
    made = configuration.folder / "runtime"
    launcher = render(
        _LAUNCHER_TEMPLATE,
        python=wheels.PYTHON,
        up="" if flat else "/" + posixpath.relpath(".", bin_folder),
        libraries="" if flat else "/lib",
        runtime=RUNTIME_FOLDER,
        variant=configuration.variant,
    )
    files.write(made / LAUNCHER, launcher, 0o755)
    files.write(made / "__main__.py", render(_MAIN_TEMPLATE, python=wheels.PYTHON), 0o644)
    inside = wheels.files_under(wheels.unpacked_wheels(configuration.target.arch))
    inside |= {
        f"tsirt/{name}": path
        for name, path in wheels.files_under(_SOURCES).items()
        if name.endswith(".py")
    }
    inside["__main__.py"] = made / "__main__.py"
    return {posixpath.normpath(posixpath.join(bin_folder, LAUNCHER)): made / LAUNCHER} | {
        f"{RUNTIME_FOLDER}/{name}": path for name, path in inside.items()
    }
