import os
import re
import shutil

import pytest

from tests.projects import (
    GREETER,
    append,
    built,
    checkout,
    cold_cache,
    edit,
    git,
    run_built,
    tsipkg,
    write_tree,
)


@pytest.fixture
def project(tmp_path):
    return checkout(tmp_path / "a checkout", GREETER)


@pytest.fixture
def build(project, tmp_path):
    cache = cold_cache(tmp_path / "cache")

    def run(*words, folder=project, env=None, **options):
        return tsipkg(folder, "build", "--target=posix", *words, env=cache | (env or {}), **options)

    return run


def test_only_what_ships_is_built_once_with_its_soname_chain(project, build):
    assert "would run" in build("--dry-run")
    assert not (project / ".tsipkg/build").exists()
    assert "native: built" in build()
    assert run_built(project, "greet") == "plain 1 0 /usr/src/greeter/main.c"
    assert built(project, "lib/libwords.so.1").readlink().name == "libwords.so.1.2.3"
    assert "native: current" in build()
    assert "native: current" in build("--dry-run")


def test_an_edit_that_keeps_size_and_mtime_is_built(project, build):
    build()
    header = project / "include/words.h"
    before = header.stat()
    edit(header, "NUMBER 1", "NUMBER 2")
    os.utime(header, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "built, as the sources" in build()
    assert run_built(project, "greet").startswith("plain 2")


def test_a_changed_default_and_a_shadowing_header_are_seen(project, build):
    build()
    edit(project / "CMakeLists.txt", '"plain"', '"fancy"')
    build()
    assert run_built(project, "greet").startswith("fancy 1")
    write_tree(project, {"local/words.h": "#define NUMBER 7\nconst char *word(void);\n"})
    build()
    assert run_built(project, "greet").startswith("fancy 7")


def test_what_the_project_asks_git_is_never_stale(project, build):
    asking = """
        execute_process(COMMAND git describe --always --dirty WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}
                        OUTPUT_VARIABLE said OUTPUT_STRIP_TRAILING_WHITESPACE)
        set(WORD "${said}" CACHE"""
    edit(project / "CMakeLists.txt", 'set(WORD "plain" CACHE', asking)
    for step in (["commit", "-am", "Ask"], ["commit", "--allow-empty", "-m", "Again"], None):
        git(project, *step) if step else append(project / "main.c", "\n")
        build()
        assert run_built(project, "greet").split()[0] == git(
            project, "describe", "--always", "--dirty"
        )


def test_a_header_that_git_ignores_is_an_input_too(project, build):
    header = "#define NUMBER 3\nconst char *word(void);\n"
    write_tree(project, {".gitignore": "local/\n", "local/words.h": header})
    build()
    edit(project / "local/words.h", "3", "4")
    assert "a file that it read changed" in build()
    assert run_built(project, "greet").startswith("plain 4")


def test_a_second_clone_is_restored_and_a_damaged_entry_is_not(project, build, tmp_path):
    build()
    second = checkout(tmp_path / "second", GREETER)
    assert "restored from the cache" in build(folder=second)
    assert built(second, "bin/greet").read_bytes() == built(project, "bin/greet").read_bytes()
    shutil.rmtree(second / ".tsipkg")
    for stored in (tmp_path / "cache/objects").iterdir():
        stored.write_bytes(b"damaged")
    assert "native: built" in build(folder=second)
    assert built(second, "bin/greet").read_bytes() == built(project, "bin/greet").read_bytes()


def test_a_failure_shows_the_first_error_and_the_log(project, build):
    append(project / "main.c", "int first = missing_name;\nint second = another_name;\n")
    said = build(status=1)
    assert "\nmain.c:7:13: error: 'missing_name' undeclared" in said
    assert "another_name" not in said
    log = said.rpartition("Log: ")[2].strip()
    assert "another_name" in (project / log).read_text()


def test_the_build_type_is_release_whatever_the_project_defaults_to(project, build):
    default = (
        'if(NOT CMAKE_BUILD_TYPE)\nset(CMAKE_BUILD_TYPE Debug CACHE STRING "" FORCE)\nendif()\n'
    )
    append(project / "CMakeLists.txt", default)
    append(project / "main.c", "#ifndef __OPTIMIZE__\n#error not optimised\n#endif\n")
    build()
    edit(project / "tsipkg.yaml", "kind: cmake", "kind: cmake, build_type: Debug")
    assert "#error not optimised" in build(status=1)


def test_march_native_is_refused_with_its_option(project, build):
    native = 'option(GREET_NATIVE "" ON)\nif(GREET_NATIVE)\n'
    native += "target_compile_options(words PRIVATE -march=native)\nendif()\n"
    append(project / "CMakeLists.txt", native)
    said = build(status=2)
    assert "words compiles with -march=native" in said
    assert "GREET_NATIVE: OFF" in said
    append(project / "tsipkg.yaml", "options: {GREET_NATIVE: OFF}\n")
    build()


def test_a_project_that_swaps_the_compiler_is_refused(project, build, tool):
    other = tool("gcc8") / "bin/x86_64-conda-linux-gnu-gcc"
    edit(project / "CMakeLists.txt", "set(WORD", f'set(CMAKE_C_COMPILER "{other}")\nset(WORD')
    assert f"choose their own compiler, {other}" in build(status=1)


def test_a_static_library_holds_no_time(project, build):
    edit(project / "CMakeLists.txt", "SHARED", "STATIC")
    edit(project / "tsipkg.yaml", "[greet]", "[words]")
    build()
    archive = built(project, "lib/libwords.a").read_bytes()
    assert re.findall(rb"(?:words\.c\.o|\n)/ +(\d+) +(\d+) ", archive) == [(b"0", b"0")] * 2


def test_a_project_may_put_ccache_in_front_by_itself(project, build):
    append(project / "CMakeLists.txt", "set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE ccache)\n")
    build()
    assert run_built(project, "greet") == "plain 1 0 /usr/src/greeter/main.c"


def test_a_program_that_dropped_out_is_an_error(project, build):
    edit(project / "tsipkg.yaml", "[greet]", "[gret]")
    assert "Did you mean 'greet'" in build(status=2)


def test_a_define_stays_text(project, build):
    edit(project / "main.c", "word(), ", "TEXT, ")
    text = "it's $HOME; `id` $(id) #1 & {x}"
    append(project / "tsipkg.yaml", f'defines:\n  TEXT: >-\n    "{text}"\n')
    build()
    assert run_built(project, "greet").startswith(text)


def test_the_hosts_libraries_and_stray_variables_are_not_seen(project, build, tmp_path):
    write_tree(tmp_path / "stray", {"lib/libstray.so": "", "bin/cc": "#!/bin/sh\nexit 1\n"})
    check = "find_library(STRAY stray)\nif(STRAY)\nmessage(FATAL_ERROR found)\nendif()\n"
    append(project / "CMakeLists.txt", check)
    stray = {"CC": tmp_path / "stray/bin/cc", "CFLAGS": "-DEXTRA=9"}
    stray["PATH"] = f"{tmp_path}/stray/bin:{os.environ['PATH']}"
    stray["CMAKE_PREFIX_PATH"] = tmp_path / "stray"
    assert "ignoring CC, CFLAGS, CMAKE_PREFIX_PATH" in build(env=stray)
    assert run_built(project, "greet").startswith("plain 1 0")


def test_a_command_step_runs_again_only_for_its_inputs(project, build):
    step = """\
          extra:
            kind: command
            run: sh extra/make.sh ${out}/bin/extra
            inputs: [extra]
            outputs: [bin/extra]
        defines: {EXTRA: 5}
    """
    append(project / "tsipkg.yaml", step)
    script = 'eval "\\"$CC\\" $CFLAGS -Iinclude extra/extra.c $LDFLAGS -lwords -o \\"$1\\""\n'
    write_tree(project, {"extra/make.sh": script, "extra/extra.c": GREETER["main.c"]})
    build()
    assert run_built(project, "extra").startswith("plain 1 5")
    write_tree(project, {"NOTES": "unrelated"})
    assert "extra: current" in build()
    write_tree(project, {"extra/make.sh": "true\n"})
    assert "did not write its output bin/extra" in build(status=1)


def test_several_combinations_share_one_job_limit(project, build, tmp_path):
    busy = tmp_path / "busy"
    recipe = f"""
        extends: tsavorite
        name: matrix
        steps:
          only:
            kind: command
            run: sh -c 'mkdir "$0" && sleep 0.1 && echo "$JOBS $CFLAGS" >"$1" && rmdir "$0"'
              {busy} ${{out}}/flags
            outputs: [flags]
    """
    write_tree(project, {"tsipkg.yaml": recipe})
    build("--mode=release,debug", "--variant=both,tmu-only", "--jobs=3")
    flags = built(project, "flags", "posix-debug-tmu-only").read_text().split()
    assert flags[0] == "3"
    assert {"-DGGML_PERF_DETAIL=1", "-DTMU_SUPPORTED=1"} <= set(flags)
    assert "-DTVU_SUPPORTED=1" not in flags
    assert len(list(project.glob(".tsipkg/build/matrix/*/out/flags"))) == 4
