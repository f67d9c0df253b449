"""Projects whose CMake files tell Ninja less than the whole truth."""

import os
import shutil

import pytest

from tests.projects import GREETER, append, built, checkout, edit, run_built, tsipkg, write_tree


@pytest.fixture
def project(tmp_path):
    # No other test, or earlier run, may have left this project's results in the cache.
    return checkout(tmp_path / "a checkout", GREETER | {"NOTES": os.urandom(8).hex()})


def greeting(project, *words):
    tsipkg(project, "build", "--target=posix", *words)
    return run_built(project, "greet")


def test_a_file_that_configuring_reads_is_an_input(project):
    edit(project / "CMakeLists.txt", "file(GLOB", "file(STRINGS WORD.txt WORD)\nfile(GLOB")
    write_tree(project, {"WORD.txt": "first\n"})
    assert greeting(project).startswith("first")
    write_tree(project, {"WORD.txt": "second\n"})
    assert greeting(project).startswith("second")


@pytest.mark.full
def test_a_script_that_a_command_does_not_declare_is_an_input(project):
    generated = """
        add_custom_command(OUTPUT extra.h COMMAND sh ${CMAKE_SOURCE_DIR}/extra.sh > extra.h)
        target_sources(greet PRIVATE extra.h)
        target_compile_options(greet PRIVATE -include extra.h)
    """
    append(project / "CMakeLists.txt", generated)
    write_tree(project, {"extra.sh": "echo '#define EXTRA 3'\n"})
    assert greeting(project).startswith("plain 1 3")
    edit(project / "extra.sh", "3", "4")
    assert greeting(project).startswith("plain 1 4")
    configured = project / ".tsipkg/build/greeter/posix/logs/native-configure.log"
    configured.unlink()
    edit(project / "include/words.h", "NUMBER 1", "NUMBER 2")
    assert greeting(project).startswith("plain 2 4")
    assert not configured.exists()


def test_ccache_sees_a_header_that_hides_another_from_an_existing_folder(project):
    write_tree(project, {"local/other.h": ""})
    assert greeting(project).startswith("plain 1")
    write_tree(project, {"local/words.h": "#define NUMBER 7\nconst char *word(void);\n"})
    assert greeting(project).startswith("plain 7")


@pytest.mark.full
def test_modes_that_link_into_the_source_folder_keep_their_own_programs(project):
    shared = "foreach(kind RUNTIME LIBRARY)\n"
    shared += "set(CMAKE_${kind}_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/bin)\nendforeach()\n"
    edit(project / "CMakeLists.txt", "file(GLOB", f"{shared}file(GLOB")
    append(project / "tsipkg.yaml", "modes: {a: {options: {WORD: a}}, b: {options: {WORD: b}}}\n")
    for note in ("first", "second"):
        append(project / "NOTES", note)
        assert greeting(project, "--mode=all").startswith("a 1")
        assert run_built(project, "greet", "posix-b").startswith("b 1")
    assert built(project, "lib/libwords.so.1").is_symlink()
    assert not list((project / "bin").iterdir())
    assert tsipkg(project, "build", "--target=posix", "--mode=all").count("current") == 2


@pytest.mark.parametrize("target", ["posix", "fpga"])
def test_a_generator_gets_what_it_needs_to_run_and_host_tools_do_not(project, target):
    commands = """
        add_executable(gen gen.c)
        add_custom_command(OUTPUT one.h COMMAND $<TARGET_FILE:gen> ONE > one.h)
        add_custom_command(OUTPUT two.h DEPENDS gen
          COMMAND ${CMAKE_COMMAND} -E env A=b $<TARGET_FILE:gen> TWO > two.h)
        add_custom_command(OUTPUT three.h COMMAND gen THREE > three.h)
        add_custom_command(OUTPUT host.txt COMMAND env > host.txt)
        target_sources(greet PRIVATE one.h two.h three.h host.txt)
    """
    gen = """
        #include <stdio.h>
        #include <stdlib.h>
        int main(int n, char **v) { return printf("%s %s", v[1], getenv("LD_LIBRARY_PATH")) < 0; }
    """
    append(project / "CMakeLists.txt", commands)
    write_tree(project, {"gen.c": gen})
    tsipkg(project, "build", f"--target={target}")
    folder = project / f".tsipkg/build/greeter/{target}/steps/native"
    for name in ("one", "two", "three"):
        assert (folder / f"{name}.h").read_text().startswith(f"{name.upper()} /")
    assert "LD_LIBRARY_PATH" not in (folder / "host.txt").read_text()


@pytest.mark.full
def test_sources_above_the_cmake_folder_give_the_same_bytes_anywhere(project, tmp_path):
    script = "cmake_minimum_required(VERSION 3.16)\nproject(greeter C)\n"
    script += "add_executable(greet ../main.c ../src/words.c)\n"
    script += "target_include_directories(greet PRIVATE ../include)\n"
    script += 'target_compile_definitions(greet PRIVATE WORD="x")\n'
    write_tree(project, {"cmake/CMakeLists.txt": script})
    edit(project / "tsipkg.yaml", "kind: cmake", "kind: cmake, folder: cmake, build_type: Debug")
    append(project / "tsipkg.yaml", "environment: {CCACHE_RECACHE: 1}\n")
    other = shutil.copytree(project, tmp_path / "deeper/elsewhere")
    append(other / "NOTES", "so that it is built, and not restored")
    assert greeting(project) == greeting(other) == "x 1 0 /usr/src/greeter/main.c"
    assert built(project, "bin/greet").read_bytes() == built(other, "bin/greet").read_bytes()
