"""Small real projects, and the command line that tests drive them with."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GIT_ENV = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "test"), ("EMAIL", "test@invalid"), ("DATE", "1700000000 +0000"))
} | {"GIT_CONFIG_GLOBAL": os.devnull}

# C compiles and configures in a fraction of the time that C++ takes.
GREETER = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.16)
        project(greeter C)
        set(WORD "plain" CACHE STRING "What to say")
        file(GLOB parts src/*.c)
        add_library(words SHARED ${parts})
        set_target_properties(words PROPERTIES VERSION 1.2.3 SOVERSION 1)
        target_include_directories(words PUBLIC local include)
        target_compile_definitions(words PRIVATE WORD="${WORD}")
        add_executable(greet main.c)
        target_link_libraries(greet words)
        add_executable(broken-test EXCLUDE_FROM_ALL tests/broken.c)
        install(TARGETS greet words)
    """,
    "include/words.h": "#define NUMBER 1\nconst char *word(void);\n",
    "src/words.c": '#include "words.h"\nconst char *word(void) { return WORD; }\n',
    "tests/broken.c": "this does not compile\n",
    "main.c": """
        #include <stdio.h>
        #include "words.h"
        #ifndef EXTRA
        #define EXTRA 0
        #endif
        int main(void) { return printf("%s %d %d %s\\n", word(), NUMBER, EXTRA, __FILE__) < 0; }
    """,
    "tsipkg.yaml": """
        extends: linux
        name: greeter
        version: 1.0
        steps:
          native: {kind: cmake, ship: [greet]}
    """,
}


def write_tree(folder, tree):
    for name, text in tree.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        if text.lstrip().startswith("#!"):
            path.chmod(0o755)
    return folder


def git(folder, *words):
    environment = os.environ | GIT_ENV
    return subprocess.check_output(["git", *words], cwd=folder, env=environment, text=True).strip()


def checkout(folder, tree):
    """A repository with `tree` committed, and the same commit id wherever it is made."""
    write_tree(folder, tree)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "Start")
    return folder


def append(path, text):
    path.write_text(path.read_text() + textwrap.dedent(text))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def command(*words):
    return [sys.executable, "-m", "tsipkg", *map(str, words)]


def tsipkg(folder, *words, status=0, env=None, **options):
    """Run the command line and return all that it printed."""
    environment = {name: value for name, value in os.environ.items() if name != "GITHUB_ACTIONS"}
    result = subprocess.run(
        command(*words),
        cwd=folder,
        env=environment | {name: str(value) for name, value in (env or {}).items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    assert result.returncode == status, result.stdout
    assert "Traceback" not in result.stdout, result.stdout
    return result.stdout


def cold_cache(folder):
    """The environment of a cache that has toolchains and probes, but nothing that was built."""
    from tsipkg import cache

    folder.mkdir(parents=True)
    for area in ("environments", "probes", "downloads", "go"):
        (folder / area).symlink_to(cache.area(area))
    return {"TSIPKG_CACHE_DIR": folder}


def unpacked(archive, folder):
    """Through the system's tar, as a user would."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return next(folder.iterdir())


def built(project, name, label="posix"):
    return next(project.glob(f".tsipkg/build/*/{label}/out")) / name


def run_built(project, name, label="posix"):
    """What a program of the build prints, before packaging."""
    libraries = [built(project, "lib", label)]
    environment = {"LD_LIBRARY_PATH": ":".join(map(str, libraries))}
    program = built(project, f"bin/{name}", label)
    return subprocess.check_output([program], env=environment, text=True).strip()
