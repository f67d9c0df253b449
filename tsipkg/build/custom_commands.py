"""A project's own commands in `build.ninja`: the generators they run and the files they name."""

import os
import re
import shlex
from collections.abc import Collection, Iterable
from pathlib import Path

from tsipkg import files
from tsipkg.build.file_api import Model
from tsipkg.build.setup import Setup

_COMMAND = re.compile(r"(?m)^(  (?:COMMAND|PRE_LINK|POST_BUILD) = )(.*)")
_COMMAND_OR_LINK = re.compile(r"(?m)^  (?:COMMAND|PRE_LINK|POST_BUILD|LINK_[A-Z]+) = (.*)")
_WORD = re.compile(r'(?:"(?:[^"\\]|\\.)*"|\\.|[^\s"\\])+')


def for_ninja(words: Iterable[str]) -> str:
    """Ninja expands `$`, and hands the rest to a shell."""
    return shlex.join(words).replace("$", "$$")


def _manifest(build: Path) -> str:
    return os.fsdecode((build / "build.ninja").read_bytes())


def _path(word: str, cwd: Path) -> Path:
    plain = re.sub(r'\\(.)|"', r"\1", word.replace("$$", "$"))
    return Path(os.path.normpath(cwd / re.sub(r"^[\w:-]+=", "", plain)))


def _emulated(command: str, build: Path, programs: Collection[Path], emulator: str) -> str:
    cwd, before, starts = build, ["&&"], True

    def rewrite(match: re.Match[str]) -> str:
        nonlocal cwd, starts
        word = match[0]
        if before[-1] == "cd":
            cwd = _path(word, cwd)
        before.append(word)
        is_setting = starts and bool(re.match(r'"?\w+=', word))
        runs = starts and not is_setting and _path(word, cwd) in programs
        starts = is_setting or word in ("&&", "||", "|") or before[-2:] == ["-E", "env"]
        return f"{emulator} {word}" if runs else word

    return _WORD.sub(rewrite, command)


def _uses_built_program(command: str, build: Path, programs: Collection[Path]) -> bool:
    cwd, previous = build, "&&"
    for word in _WORD.findall(command):
        path = _path(word, cwd)
        # An external project's program is no target, and is known only by its place.
        is_ours = previous == "&&" and "/" in word and path.is_relative_to(build)
        if is_ours or path in programs:
            return True
        cwd, previous = path if previous == "cd" else cwd, word
    return False


def let_generators_run(setup: Setup, model: Model, build: Path) -> None:
    """Give a program that the build compiles and then runs what it needs, and no other program.

    That is the emulator, which CMake adds only where a command names the bare target, or else
    its compiler's libstdc++, which may be too old for the host's own tools.
    """
    programs = {
        build / target.artifact
        for target in model.targets.values()
        if target.kind == "EXECUTABLE" and target.artifact
    }
    folders = [*map(str, setup.toolchain.runtime_folders), setup.environment.get("LD_LIBRARY_PATH")]
    export = for_ninja(["export", f"LD_LIBRARY_PATH={':'.join(filter(None, folders))}"])

    def rewrite(match: re.Match[str]) -> str:
        if setup.emulator:
            return match[1] + _emulated(match[2], build, programs, for_ninja(setup.emulator))
        if _uses_built_program(match[2], build, programs):
            return f"{match[1]}{export} && {match[2]}"
        return match[0]

    if setup.emulator or setup.needs_own_runtime:
        files.write(build / "build.ninja", _COMMAND.sub(rewrite, _manifest(build)))


def named_files(build: Path, names: Iterable[str]) -> list[str]:
    """Those of `names` whose last part a custom command or a link line spells out."""
    commands = "\n".join(set(_COMMAND_OR_LINK.findall(_manifest(build))))
    words = set(re.findall(r"[\w.+-]+", commands))
    return [name for name in names if re.split(r"[^\w.+-]", name)[-1] in words]
