"""A Go step, whose cgo gets the compiler and flags of every other step."""

import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from tsipkg import cache, process
from tsipkg.build.diagnosis import first_error
from tsipkg.build.products import Made
from tsipkg.build.setup import Setup, refuse_native
from tsipkg.digests import key
from tsipkg.errors import UsageError
from tsipkg.recipe.schema.build import GoStep

_USER_FLAGS = ("CGO_CPPFLAGS", "CGO_CFLAGS", "CGO_CXXFLAGS", "CGO_LDFLAGS")
_NATIVE = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".def", ".c", ".cc", ".cpp", ".cxx", ".a")
_LISTING = (
    '{{if not .Standard}}{{.ImportPath}}\t{{join .CgoCPPFLAGS " "}} {{join .CgoCFLAGS " "}} '
    '{{join .CgoCXXFLAGS " "}}\t'
    "{{if not .Module}}{{.Dir}}{{else if or .Module.Main .Module.Replace}}{{.Dir}}{{end}}{{end}}"
)


def user_flags() -> dict[str, str]:
    """The caller's own additions, which are kept."""
    return {name: value for name, value in sorted(os.environ.items()) if name in _USER_FLAGS}


def _join(words: Iterable[str | Path]) -> str:
    """Go splits on spaces and knows quotes around a whole word, but no escapes."""

    def quote(word: str) -> str:
        if not (word.startswith(("'", '"')) or any(c.isspace() for c in word)):
            return word
        if '"' in word and "'" in word:
            raise UsageError(f"Go cannot take the flag {word}", "Use one kind of quote in it.")
        return f'"{word}"' if "'" in word else f"'{word}'"

    return " ".join(quote(str(word)) for word in words)


def cgo_variables(setup: Setup, native: str = "") -> dict[str, str]:
    toolchain, libraries = setup.toolchain, setup.out / "lib"
    # Go's cache sees only a package's own folder. This define makes it see the rest.
    flags = [*setup.compile_flags(), *([f"-DTSIPKG_NATIVE_INPUTS={native}"] if native else [])]
    link = [f"-L{libraries}", f"-Wl,-rpath-link,{libraries}", *toolchain.flags, *setup.link_flags]
    ours = {
        "CGO_CPPFLAGS": _join(flags),
        "CGO_CFLAGS": "-O2",
        "CGO_CXXFLAGS": "-O2",
        "CGO_LDFLAGS": _join(link),
    }
    theirs = user_flags()
    refuse_native(" ".join(theirs.values()).split(), "a CGO_ variable", "Remove it from there.")
    variables = {name: f"{value} {theirs.get(name, '')}".strip() for name, value in ours.items()}
    variables["CGO_LDFLAGS"] = " ".join([variables["CGO_LDFLAGS"], *toolchain.link_libraries])
    return {
        "CC": _join([toolchain.cc]),
        "CXX": _join([toolchain.cxx]),
        "GOARCH": "arm64" if toolchain.arch == "aarch64" else "amd64",
        **variables,
    }


def build_go(setup: Setup, name: str, step: GoStep, tree: Mapping[str, str], basis: str) -> Made:
    module, program = setup.source / step.folder, setup.step_folder(name) / step.program
    if not module.is_dir():
        raise UsageError(f"{module} does not exist", f"Check `folder` of the step '{name}'.")
    go = setup.tool("go")
    native = key(basis, {path: digest for path, digest in tree.items() if path.endswith(_NATIVE)})
    environment = setup.environment | cgo_variables(setup, f"x{native[:16]}")
    environment |= {
        "CGO_ENABLED": "1",
        "GOOS": "linux",
        "GOAMD64": "v1",
        "GOARM64": "v8.0",
        "GOFLAGS": "-buildvcs=false -trimpath",
        "GOTOOLCHAIN": "local",
        "GOCACHE": str(cache.area("go") / "build"),
        "AR": str(setup.toolchain.binutils["ar"]),
        # A base folder would make paths relative to each package, where no prefix map fits them.
        "CCACHE_BASEDIR": "",
    }
    if setup.ccache:
        environment |= {v: f"{_join([setup.ccache])} {environment[v]}" for v in ("CC", "CXX")}
    tags, label = ["-tags", ",".join(step.tags)], setup.configuration.label

    def run(*words: str | Path, log: str, lines: list[str] | None = None) -> None:
        process.run_logged(
            [go, *words],
            setup.log(log),
            what=f"go {words[0]} for {label}",
            cwd=module,
            env=environment,
            on_line=None if lines is None else lines.append,
            excerpt=first_error,
        )

    listed: list[str] = []
    run("list", "-deps", *tags, "-f", _LISTING, step.package, log=f"{name}-list", lines=listed)
    read = []
    for package, flags, folder in (
        (f"{line}\t".split("\t")[:3]) for line in listed if "\t" in line
    ):
        refuse_native(shlex.split(flags), f"the Go package {package}", "Remove it from its #cgo.")
        read += [str(path) for path in Path(folder).iterdir() if path.is_file()] if folder else []
    # Go's build id hashes the flags, which hold this checkout's path.
    linker = ["-buildid="]
    for variable, value in step.variables.items():
        linker += ["-X", f"{variable}={setup.expand(value)}"]
    program.unlink(missing_ok=True)
    with setup.jobs.all() as jobs:
        options = ["-p", str(jobs), *tags, "-ldflags", _join(linker), "-o", str(program)]
        run("build", *options, step.package, log=name)
    version = process.output([go, "env", "GOVERSION"], env=environment).removeprefix("go")
    product = f"bin/{step.program}"
    return Made({product: program}, (product,), read, {"go": version})
