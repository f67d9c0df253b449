"""Real ELF files from the locked compilers, and small projects that ship them."""

import functools
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.projects import unpacked
from tsipkg import cache, pipeline, progress
from tsipkg.recipe.configuration import select
from tsipkg.recipe.project import open_project

SOURCES = {
    "core.c": "int core(void) { return 40; }\nint old_api(void) { return 1; }\n",
    "mid.c": "int core(void);\nint mid(void) { return core() + 2; }\n",
    "main.c": '#include <stdio.h>\nint mid(void);\nint main(void) { printf("%d\\n", mid()); }\n',
}


@pytest.fixture(scope="session")
def cc(tool):
    """`cc(path, text, *flags)` compiles one C text; `arch`, `profile` and `driver` choose how."""

    @functools.cache
    def compiler(profile, driver):
        return next(tool(profile).glob(f"bin/*-linux-gnu-{driver}"))

    def compile_text(path, text, *flags, arch="x86_64", driver="gcc"):
        path.parent.mkdir(parents=True, exist_ok=True)
        program = compiler("gcc13" if arch == "x86_64" else "arm-gcc14", driver)
        language = "c" if driver == "gcc" else "c++"
        shared = ["-shared", "-fPIC"] if ".so" in path.name else []
        argv = [program, *shared, "-x", language, "-", "-x", "none", "-o", path, *flags]
        subprocess.run(argv, input=text.encode(), check=True)
        return path

    return compile_text


@pytest.fixture(scope="session")
def vendor(cc, tmp_path_factory):
    """An install tree: bin/app needs lib/libmid.so, which needs the chain of lib/libcore.so."""
    top = tmp_path_factory.mktemp("vendor")
    lib = top / "lib"
    cc(lib / "libcore.so.1.2.3", SOURCES["core.c"], "-Wl,-soname,libcore.so.1")
    (lib / "libcore.so.1").symlink_to("libcore.so.1.2.3")
    (lib / "libcore.so").symlink_to("libcore.so.1")
    cc(lib / "libmid.so", SOURCES["mid.c"], f"-L{lib}", "-lcore", "-Wl,-rpath,$ORIGIN")
    link = [f"-L{lib}", "-lmid", f"-Wl,-rpath-link,{lib}", "-Wl,-rpath,$ORIGIN/../lib"]
    cc(top / "bin" / "app", SOURCES["main.c"], *link)
    return top


@pytest.fixture
def new_objects(tool, tmp_path_factory, monkeypatch):
    """Each call empties the cache of stripped and deflated files. Toolchains stay installed."""
    tool("build-tools")
    area, has = cache.area, cache.has

    def renew():
        folder = tmp_path_factory.mktemp("objects")
        monkeypatch.setattr(cache, "area", lambda name: folder if name == "objects" else area(name))
        monkeypatch.setattr(
            cache,
            "has",
            lambda name, entry: (
                (folder / f"{entry}.whole").exists() if name == "objects" else has(name, entry)
            ),
        )
        return folder

    return renew


@pytest.fixture(autouse=True)
def objects(new_objects):
    return new_objects()


class Said:
    """A listener that keeps what a terminal would print."""

    def __init__(self):
        self.lines = []

    def said(self, level, text):
        if level != "detail":
            self.lines.append(text)

    def ended(self, activity):
        self.lines.append(f"{activity.title}: {activity.outcome}")

    def began(self, activity):
        pass

    advanced = began


class Checkout:
    def __init__(self, root, vendor):
        self.root, self.said = root, ""
        shutil.copytree(vendor, root / "vendor", symlinks=True)
        self.recipe("bundle: {files: [vendor/bin/app]}")

    def recipe(self, text, base="linux", name="app"):
        head = f"extends: {base}\nname: {name}\nversion: 1.0\n"
        self.write("tsipkg.yaml", head + textwrap.dedent(text))

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    def compiled(self, bundle="{}", flags=""):
        """Build the same three files here, with debug symbols and a run path into the build."""
        for name, text in SOURCES.items():
            self.write(name, text)
        self.write(
            "build.sh",
            f"""set -e
            cc() {{ eval "\\"$CC\\" -g $CFLAGS $LDFLAGS \\"\\$@\\" {flags}"; }}
            cc -shared -fPIC core.c -Wl,-soname,libcore.so -o "$1/lib/libcore.so"
            cc -shared -fPIC mid.c -lcore -o "$1/lib/libmid.so"
            cc main.c -lmid -Wl,-rpath-link,"$1/lib" -o "$1/bin/app"
            """,
        )
        self.recipe(f"""
            bundle: {bundle}
            steps:
              make:
                kind: command
                run: sh build.sh ${{out}}
                inputs: ["*.c", build.sh]
                outputs: [bin/app, lib/libmid.so, lib/libcore.so]
            """)

    def select(self, target="posix", **choices):
        return select(open_project(start=self.root), [target], **choices)

    def package(self, target="posix", toolchain=None, **choices):
        listener = Said()
        with progress.listening(listener):
            packaged = pipeline.run(self.select(target, **choices), "package", toolchain)
        self.said = "\n".join(listener.lines)
        return packaged[0]

    def unpacked(self, packaged):
        """Under another name, as a user might."""
        folder = self.root.parent / f"unpacked {len(list(self.root.parent.iterdir()))}"
        return unpacked(packaged.archive, folder).rename(folder / "renamed")


@pytest.fixture
def checkouts(tmp_path, vendor):
    return lambda name: Checkout(tmp_path / name, vendor)


@pytest.fixture
def checkout(checkouts):
    return checkouts("check out [1]")


@pytest.fixture(scope="session")
def run():
    def output(program, *arguments):
        argv = [Path(program), *arguments]
        return subprocess.run(argv, env={}, check=True, text=True, capture_output=True).stdout

    return output
