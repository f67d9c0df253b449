import re
import subprocess
import sys

import pytest

from tests.projects import GREETER, ROOT, append, checkout, edit, tsipkg, unpacked, write_tree
from tsipkg.recipe.project import open_project

PLAIN = {name: text for name, text in GREETER.items() if name != "tsipkg.yaml"}


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "some checkout", PLAIN)


def test_the_recipe_works_unedited_and_the_library_comes_along(project, tmp_path):
    assert "ships greet" in tsipkg(project, "init", "--define", "WORD=no: [1]")
    invoke = [sys.executable, "-m", "invoke", "release", "--version", "2.0"]
    subprocess.run(invoke, cwd=project, check=True)
    assert (project / "dist/greeter-2.0-aarch64.tar.gz").exists()
    root = unpacked(project / "dist/greeter-2.0-x86_64.tar.gz", tmp_path / "unpacked")
    assert subprocess.check_output([root / "greet"], env={}).startswith(b"no: [1] 1 0")


def test_nothing_is_overwritten(project):
    write_tree(project, {"tasks.py": "mine = True\n"})
    assert "kept your tasks.py" in tsipkg(project, "init", "--name", "1.10")
    assert open_project(start=project).recipe.name == "1.10"
    before = (project / "tsipkg.yaml").read_bytes()
    assert "exists already" in tsipkg(project, "init", status=2)
    assert (project / "tsipkg.yaml").read_bytes() == before
    assert (project / "tasks.py").read_text() == "mine = True\n"


def test_what_cannot_work_in_a_release_is_turned_off_and_plugins_ship(project):
    awkward = """
        option(GREET_NATIVE "" ON)
        option(GREET_USE_CURL "" ON)
        option(GREET_BUILD_TESTS "" ON)
        option(GREET_COLOUR "" ON)
        if(GREET_USE_CURL)
          find_package(CURL REQUIRED)
        endif()
        if(GREET_BUILD_TESTS)
          add_subdirectory(absent-submodule)
        endif()
        install(TARGETS words RUNTIME_DEPENDENCIES)
        add_library(backend MODULE src/words.c)
        target_link_libraries(backend words)
        add_library(for-${CMAKE_SYSTEM_PROCESSOR} MODULE src/words.c)
        target_link_libraries(for-${CMAKE_SYSTEM_PROCESSOR} words)
    """
    append(project / "CMakeLists.txt", awkward)
    tsipkg(project, "init", "--ship", "greet")
    recipe = open_project(start=project).recipe
    assert recipe.options == dict.fromkeys(
        ["GREET_USE_CURL", "GREET_BUILD_TESTS", "GREET_NATIVE"], "OFF"
    )
    assert recipe.steps["cmake"].ship == ("greet", "backend")
    assert recipe.steps["cmake"].ship_on == {"posix": ("for-x86_64",), "fpga": ("for-aarch64",)}


def test_go_programs_are_found(tmp_path):
    main = "package main\n\nfunc main() {}\n"
    tree = {"go.mod": "\ufeffmodule example.invalid/tool/v2\r\n", "main.go": main}
    tree |= {"examples/demo/main.go": main, "cmd/other/main.go": main}
    tsipkg(checkout(tmp_path, tree), "init", "--layout", "service")
    recipe = open_project(start=tmp_path).recipe
    assert (recipe.name, recipe.bundle.layout) == ("tool", "service")
    assert [(step.program, step.package) for step in recipe.steps.values()] == [("tool", ".")]
    written = tmp_path / "tsipkg.yaml"
    written.write_text(re.sub(r"(?m)^  # (service:|  )", r"  \1", written.read_text()))
    assert open_project(start=tmp_path).recipe.bundle.service.command == "tool --port ${port}"


def test_tests_that_would_download_are_off_and_hints_name_the_file(project):
    fetching = """
        set_target_properties(greet PROPERTIES OUTPUT_NAME hello)
        option(GREET_SKIP_TESTS "" ON)
        option(GREET_BENCHMARKS "" ON)
        include(CTest)
        if(BUILD_TESTING)
          include(FetchContent)
          FetchContent_Declare(framework URL ${CMAKE_SOURCE_DIR}/framework.tar)
          file(TOUCH ${CMAKE_SOURCE_DIR}/fetched)
        endif()
    """
    append(project / "CMakeLists.txt", fetching)
    tsipkg(project, "init")
    assert not (project / "fetched").exists()
    assert set(open_project(start=project).recipe.options) == {"BUILD_TESTING", "GREET_BENCHMARKS"}
    assert "run: hello --version" in (project / "tsipkg.yaml").read_text()


def test_a_library_is_sent_to_package_and_a_missing_submodule_is_named(project):
    assert "Next: tsipkg package" in tsipkg(project, "init", "--ship", "words")
    (project / "tsipkg.yaml").unlink()
    append(project / "CMakeLists.txt", "add_subdirectory(include)\n")
    said = tsipkg(project, "init", status=1)
    assert "git submodule update" in said
    assert "host's libraries" not in said


@pytest.mark.full
def test_a_project_that_wants_host_generators_builds_its_own(tmp_path):
    script = """
        cmake_minimum_required(VERSION 3.16)
        project(tables C)
        include(CheckCSourceRuns)
        set(CMAKE_REQUIRED_INCLUDES ${CMAKE_SOURCE_DIR}/none ${CMAKE_SOURCE_DIR}/include)
        check_c_source_runs("#include <zero.h>\\nint main(void) { return ZERO; }" RUNS)
        try_run(STATUS BUILT ${CMAKE_BINARY_DIR} ${CMAKE_SOURCE_DIR}/gen.c RUN_OUTPUT_VARIABLE SAID)
        if(NOT (RUNS AND STATUS EQUAL 0 AND SAID MATCHES "main"))
          message(FATAL_ERROR "a probe gave the wrong answer")
        endif()
        if(CMAKE_CROSSCOMPILING)
          find_program(GEN gen-for-the-host REQUIRED)
        else()
          add_executable(gen gen.c)
          set(GEN gen)
        endif()
        add_custom_command(OUTPUT main.c COMMAND ${GEN} > main.c)
        add_executable(tables main.c)
        install(TARGETS tables)
    """
    gen = '#include <stdio.h>\nint main(void) { return puts("int main(void) { return 0; }") < 0; }'
    checkout(tmp_path, {"CMakeLists.txt": script, "gen.c": gen, "include/zero.h": "#define ZERO 0"})
    tsipkg(tmp_path, "init")
    assert "passed" in tsipkg(tmp_path, "release", "--target=fpga")
    edit(tmp_path / "tsipkg.yaml", "as_native: true", "as_native: false")
    assert "set `as_native: true`" in tsipkg(tmp_path, "build", "--target=fpga", status=1)


def test_a_go_library_lists_its_examples(tmp_path):
    checkout(tmp_path, {"go.mod": "module x\n", "examples/demo/main.go": "package main\n"})
    assert "--ship, from: demo." in tsipkg(tmp_path, "init", status=2)


def test_a_forks_files_are_read_once(tmp_path):
    sync = "UPSTREAM=up\nWORKDIR=vendor\nFETCH_HEAD=1234567\nx: y\n\trsync a b\n"
    checkout(tmp_path, {"go.mod": "module x\n", "main.go": "package main\n", "Makefile.sync": sync})
    assert tsipkg(tmp_path, "init", "--workflow").count("in an unusual way") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--ship", "gret"], "Did you mean 'greet'"),
        (["--define", "WORD"], "NAME=VALUE"),
        (["--layout", "servise"], "Did you mean 'service'"),
        (["--name", "My Fork"], "Try 'my-fork'"),
    ],
)
def test_a_wrong_option_writes_nothing(project, words, message):
    assert message in tsipkg(project, "init", *words, status=2)
    assert not (project / "tsipkg.yaml").exists()


def test_actionlint_accepts_our_workflows_and_the_one_that_init_writes(tmp_path, tool):
    actionlint = [tool("actionlint") / "bin/actionlint", "-shellcheck=", "-pyflakes="]
    subprocess.run([*actionlint, *ROOT.glob(".github/workflows/*.yml")], cwd=ROOT, check=True)
    for name, recipe in (("plain", "linux\nname: x"), ("patched", "reference")):
        fork = checkout(tmp_path / name, {"tsipkg.yaml": f"extends: {recipe}\n"})
        tsipkg(fork, "init", "--workflow")
        subprocess.run(actionlint, cwd=fork, check=True)
        written = (fork / ".github/workflows/tsipkg.yml").read_text()
        assert ("regenerate-patch --check" in written) == (name == "patched")
