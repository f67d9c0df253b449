"""The recipes, toolchain profiles and templates that come with tsipkg."""

import functools
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from tsipkg.digests import Digests, key

if TYPE_CHECKING:
    import jinja2

PACKAGE = Path(__file__).resolve().parent
# A wheel holds them inside the package; a checkout, beside it.
_ROOT = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parent
RECIPES = _ROOT / "recipes"
TEMPLATES = _ROOT / "templates"
TOOLCHAINS = _ROOT / "toolchains"


def code_key(digests: Digests, *folders: Path) -> str:
    """A hash of our own code in `folders`, so that an upgrade redoes the stages that it changes."""
    names = [
        f"{top}/{name}"
        for folder in folders
        for top, _, found in os.walk(folder)
        for name in found
        if not name.endswith(".pyc")
    ]
    return key([digests.of(name) for name in sorted(names)])


def _cmake_text(value: object) -> str:
    return '"' + "".join(f"\\{c}" if c in '\\"$' else c for c in str(value)) + '"'


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=jinja2.select_autoescape(["html.j2", "xml.j2"]),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["sh"] = lambda value: shlex.quote(str(value))
    environment.filters["cmake"] = _cmake_text
    return environment


def render(template: str, **values: object) -> str:
    """Fill a file of `templates/`. The filters `sh` and `cmake` keep a value text there."""
    return _environment().get_template(template).render(values)
