"""A command step: any program, with the compiler and flags of every other step."""

import re
import shlex
from collections.abc import Mapping

from tsipkg import process
from tsipkg.build.diagnosis import from_root
from tsipkg.build.products import Made
from tsipkg.build.setup import Setup
from tsipkg.errors import TsipkgError, UsageError
from tsipkg.recipe.schema.build import CommandStep

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def inputs(step: CommandStep, tree: Mapping[str, str]) -> dict[str, str]:
    """The source files that the step declares. A folder stands for everything in it."""
    found: dict[str, str] = {}
    for glob in step.inputs:
        parts = re.split(r"(\*\*/|\*\*|\*|\?)", glob.removeprefix("./").rstrip("/"))
        pattern = re.compile("".join(_WILDCARDS.get(p) or re.escape(p) for p in parts) + "(/.*)?")
        matched = {name: digest for name, digest in tree.items() if pattern.fullmatch(name)}
        if not matched:
            raise UsageError(
                f"the input '{glob}' matches no source file",
                "Give a glob from the top of the source, of files that git does not ignore.",
            )
        found |= matched
    return found


def compiler_variables(setup: Setup) -> dict[str, str]:
    toolchain, flags = setup.toolchain, shlex.join(["-O2", *setup.compile_flags()])
    return {
        "CC": str(toolchain.cc),
        "CXX": str(toolchain.cxx),
        **{name.upper(): str(path) for name, path in toolchain.binutils.items()},
        "CFLAGS": flags,
        "CXXFLAGS": flags,
        "LDFLAGS": shlex.join([*toolchain.flags, f"-L{setup.out / 'lib'}", *setup.link_flags]),
        "LDLIBS": shlex.join(toolchain.link_libraries),
    }


def command_line(setup: Setup, step: CommandStep) -> list[str]:
    """Split first, so that a variable's value stays one word."""
    return [setup.expand(word) for word in shlex.split(step.run)]


def build_command(setup: Setup, name: str, step: CommandStep) -> Made:
    outputs = {output: setup.out / output for output in map(setup.expand, step.outputs)}
    for path in outputs.values():
        path.parent.mkdir(parents=True, exist_ok=True)
    with setup.jobs.all() as jobs:
        process.run_logged(
            command_line(setup, step),
            setup.log(name),
            what=f"the step '{name}' for {setup.configuration.label}",
            cwd=setup.source / step.folder,
            env=compiler_variables(setup) | {"JOBS": str(jobs)} | setup.environment,
            excerpt=from_root(setup.source / step.folder, setup.root),
        )
    for output, path in outputs.items():
        if not path.is_file():
            raise TsipkgError(
                f"the step '{name}' did not write its output {output}",
                f"Have it write ${{out}}/{output}, or correct `outputs`.",
                log=setup.log(name),
            )
    return Made(outputs, tuple(name for name in outputs if name.startswith(("bin/", "lib/"))))
