import os
import re
import subprocess

import pytest

from tests.projects import GREETER, append, built, checkout, edit, run_built, tsipkg, write_tree

MIXED = GREETER | {
    "CMakeLists.txt": GREETER["CMakeLists.txt"].replace("greeter C", "greeter C CXX")
    + """
        add_executable(walk walk.cpp go/root.cpp)
        target_compile_features(walk PRIVATE cxx_std_17)
    """,
    "walk.cpp": 'extern "C" int has_root();\nint main() { return !has_root(); }\n',
    "go/go.mod": "module example.invalid/mixed\n\ngo 1.21\n",
    "go/root.cpp": '#include <filesystem>\nextern "C" int has_root() '
    '{ return std::filesystem::exists("/"); }\n',
    "go/main.go": """
        package main

        // #cgo CXXFLAGS: -std=c++17
        // #cgo LDFLAGS: -lwords
        // #include "../include/words.h"
        // int has_root(void);
        // #ifndef MINE
        // #define MINE 0
        // #endif
        import "C"

        var version string

        func main() {
            println(C.GoString(C.word()), C.NUMBER, C.SHARED, C.MINE, C.has_root(), version)
        }
    """,
    "tsipkg.yaml": """
        extends: linux
        name: mixed
        version: 1.0
        defines: {SHARED: 8}
        steps:
          native: {kind: cmake, ship: [greet, walk]}
          go: {kind: go, folder: go, program: mixed, variables: {main.version: "v ${version}"}}
        smoke:
          checks:
            cmake: {run: walk}
            cgo: {run: mixed, expect: plain 1 8 0 1 v 1.0}
    """,
}


def printed(project, tool):
    search = f"{built(project, 'lib')}:{tool('gcc13')}/lib"
    return subprocess.run(
        [built(project, "bin/mixed")],
        env={"LD_LIBRARY_PATH": search},
        capture_output=True,
        text=True,
    ).stderr.strip()


def compilers(path):
    return set(re.findall(rb"GCC: \([^)]*conda[^)]*\) ([\d.]+)", path.read_bytes()))


def test_cgo_shares_the_compiler_and_defines_and_follows_a_header(tmp_path, tool):
    project, old = checkout(tmp_path / "a checkout", MIXED), tmp_path / "old"
    old.mkdir()
    for name in ("gcc", "g++"):
        (old / name).symlink_to(tool("gcc8") / f"bin/x86_64-conda-linux-gnu-{name}")
    env = {"PATH": f"{old}:{os.environ['PATH']}", "GOARCH": "arm64", "CGO_CFLAGS": "-DMINE=6"}
    assert "ignoring GOARCH" in tsipkg(project, "build", "--target=posix", env=env)
    assert printed(project, tool) == "plain 1 8 6 1 v 1.0"
    for name in ("bin/mixed", "bin/walk", "bin/greet", "lib/libwords.so"):
        assert compilers(built(project, name)) == {b"13.3.0"}
    assert "stdc++fs" not in tsipkg(project, "build", "--dry-run", env=env)
    edit(project / "include/words.h", "NUMBER 1", "NUMBER 2")
    tsipkg(project, "build", "--target=posix", env=env)
    assert printed(project, tool).startswith("plain 2")
    assert run_built(project, "greet").startswith("plain 2")


@pytest.mark.full
def test_the_gcc8_failure_is_real_and_tsipkg_links_everywhere(tmp_path, tool):
    project = checkout(tmp_path / "project", MIXED)
    tsipkg(project, "release", "--toolchain=gcc8")
    assert (
        compilers(built(project, "bin/mixed"))
        == compilers(built(project, "bin/walk"))
        == {b"8.5.0"}
    )
    assert tsipkg(project, "build", "--toolchain=gcc8", "--dry-run").count("-lstdc++fs") == 2

    gcc8 = tool("gcc8") / "bin/x86_64-conda-linux-gnu"
    bare = os.environ | {"CC": f"{gcc8}-gcc", "CXX": f"{gcc8}-g++", "CGO_ENABLED": "1"}
    bare |= {"CGO_CFLAGS": "-DSHARED=8", "CGO_LDFLAGS": f"-L{built(project, 'lib')}"}
    bare["GOCACHE"] = str(tmp_path / "go-cache")
    failed = subprocess.run(
        [tool("go") / "bin/go", "build", "-o", tmp_path / "bare"],
        cwd=project / "go",
        env=bare,
        capture_output=True,
        text=True,
    )
    assert failed.returncode
    assert "undefined reference to `std::filesystem" in failed.stderr

    assert "passed under qemu" in tsipkg(project, "release")
    assert compilers(built(project, "bin/walk")) == {b"13.3.0"}
    assert compilers(built(project, "bin/mixed", "fpga")) == {b"14.3.0"}


def test_march_native_in_a_cgo_directive_is_refused(tmp_path):
    main = 'package main\n\n// #cgo CFLAGS: -march=native\nimport "C"\n\nfunc main() {}\n'
    recipe = "extends: linux\nname: x\nsteps: {go: {kind: go, program: x}}\n"
    write_tree(tmp_path, {"go.mod": MIXED["go/go.mod"], "main.go": main, "tsipkg.yaml": recipe})
    assert "-march=native" in tsipkg(tmp_path, "build", "--target=posix", status=2)
    edit(tmp_path / "main.go", "-march=native", "-O1")
    append(tmp_path / "main.go", "var broken int = missing\n")
    assert "undefined: missing" in tsipkg(tmp_path, "build", "--target=posix", status=1)


@pytest.mark.full
def test_go_sees_ignored_embedded_files_and_the_recipe_but_not_the_users_settings(tmp_path):
    main = """
        package main

        import "embed"

        //go:embed web
        var web embed.FS

        func main() {
            pages, _ := web.ReadDir("web")
            text, _ := web.ReadFile("web/a")
            println(len(pages), string(text), linking)
        }
    """
    recipe = "extends: linux\nname: x\nsteps: {go: {kind: go, program: x}}\n"
    tree = {"go.mod": MIXED["go/go.mod"], "main.go": main, ".gitignore": "web/\n", "web/a": "old"}
    tree |= {"pure.go": '//go:build !cgo\n\npackage main\n\nconst linking = "static"\n'}
    tree |= {"tsipkg.yaml": recipe + "environment: {CGO_ENABLED: 0}\n"}
    project = checkout(tmp_path / "project", tree)
    write_tree(tmp_path, {"go.work": "use ./absent\n", "config/go/env": "GOEXPERIMENT=absent\n"})

    def says():
        tsipkg(project, "build", "--target=posix", env={"XDG_CONFIG_HOME": tmp_path / "config"})
        return subprocess.getoutput(str(built(project, "bin/x")))

    assert says() == "1 old static"
    write_tree(project, {"web/a": "new"})
    assert says() == "1 new static"
    write_tree(project, {"web/b": ""})
    assert says() == "2 new static"
