"""A Go step, whose cgo gets the compiler and flags of every other step."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from tsipkg import cache, process
from tsipkg.build.diagnosis import from_root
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
    "{{.Dir}}{{range .EmbedFiles}}\t{{.}}{{end}}{{end}}"
)
# What `go env -w` may have stored that only says where modules come from.
_FETCHING = re.compile(
    r"(?m)^(GO(?:(?:NO)?(?:PROXY|SUMDB)|PRIVATE|INSECURE|AUTH|PATH|MODCACHE))=(.*)"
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
    recipe, caller = setup.settings.environment, user_flags()
    theirs = {name: f"{recipe.get(name, '')} {caller.get(name, '')}".strip() for name in ours}
    refuse_native(" ".join(theirs.values()).split(), "a CGO_ variable", "Remove it from there.")
    variables = {name: f"{value} {theirs[name]}".strip() for name, value in ours.items()}
    variables["CGO_LDFLAGS"] = " ".join([variables["CGO_LDFLAGS"], *toolchain.link_libraries])
    return {
        "CC": _join([toolchain.cc]),
        "CXX": _join([toolchain.cxx]),
        "GOARCH": "arm64" if toolchain.arch == "aarch64" else "amd64",
        **variables,
    }


def _stored_settings() -> dict[str, str]:
    """Go's own file of settings is not read, since it could change a program behind the key."""
    home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    stored = Path(os.environ.get("GOENV") or f"{home}/go/env")
    return dict(_FETCHING.findall(stored.read_text(errors="replace"))) if stored.is_file() else {}


def _workspace(module: Path, source: Path) -> str:
    """Go would also take a `go.work` from above the checkout, and its modules with it."""
    found = (folder / "go.work" for folder in (module, *module.parents))
    return next((str(p) for p in found if p.is_relative_to(source) and p.is_file()), "off")


def _package_inputs(
    folder: Path, embedded: list[str], source: Path, tree: Mapping[str, str]
) -> set[str]:
    """Its files, and the folders in which one that git ignores would be compiled or embedded."""
    own = [path.name for path in folder.iterdir() if path.is_file()]
    folders = {parent for name in embedded for parent in Path(name).parents[:-1]}
    used = [name for name in own if name.endswith(".go") or name in embedded]
    if any(f"{folder}/{name}".removeprefix(f"{source}/") not in tree for name in used):
        folders.add(Path())
    return {f"{folder}/{name}" for name in own + embedded} | {f"{folder / f}/" for f in folders}


def build_go(setup: Setup, name: str, step: GoStep, tree: Mapping[str, str], basis: str) -> Made:
    module, program = setup.source / step.folder, setup.step_folder(name) / step.program
    if not module.is_dir():
        raise UsageError(f"{module} does not exist", f"Check `folder` of the step '{name}'.")
    go = setup.tool("go")
    native = key(basis, {path: digest for path, digest in tree.items() if path.endswith(_NATIVE)})
    recipe = setup.settings.environment
    environment = _stored_settings() | setup.environment | cgo_variables(setup, f"x{native[:16]}")
    environment |= {
        "GOENV": "off",
        "GOWORK": recipe.get("GOWORK") or _workspace(module.resolve(), setup.source.resolve()),
        "CGO_ENABLED": recipe.get("CGO_ENABLED", "1"),
        "GOOS": "linux",
        "GOAMD64": "v1",
        "GOARM64": "v8.0",
        "GOFLAGS": f"-buildvcs=false -trimpath {recipe.get('GOFLAGS', '')}",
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
            excerpt=from_root(module, setup.root),
        )

    listed: list[str] = []
    run("list", "-deps", *tags, "-f", _LISTING, step.package, log=f"{name}-list", lines=listed)
    read: set[str] = set()
    for package, flags, folder, *embedded in (s.split("\t") for s in listed if s.count("\t") > 1):
        refuse_native(flags.split(), f"the Go package {package}", "Remove it from its #cgo.")
        # go.sum pins a downloaded module, whose folder has its version after an @.
        if not re.search(r"@v\d", folder.removeprefix(str(setup.source))):
            read |= _package_inputs(Path(folder), embedded, setup.source, tree)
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
    return Made({product: program}, (product,), sorted(read), {"go": version})
