"""Checks that run one program: the recipe's own, and those that every bundle gets.

Each returns what it showed, or raises a TsipkgError with the cause.
"""

import posixpath
import re
import shlex
import signal
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from tsipkg import progress
from tsipkg.bundle.manifest import Manifest
from tsipkg.bundle.policy import matches
from tsipkg.bundle.runtime import RUNTIME_FOLDER
from tsipkg.errors import TsipkgError
from tsipkg.recipe.configuration import expand
from tsipkg.recipe.schema.smoke import Check
from tsipkg.smoke.logs import ALIGNMENT_WARNING
from tsipkg.smoke.machine import SYSROOT_VARIABLE
from tsipkg.smoke.outcome import NOT_STARTED, Outcome, printable
from tsipkg.smoke.places import Place
from tsipkg.tarball.contents import follow

START_SECONDS = 5
START_OUTPUT = 1 << 20
_STARTS = (("--version",), ("--help",), ())


def libraries(manifest: Manifest) -> set[str]:
    """The shipped libraries, each by the path of its file. tsirt's are not among them."""
    return {
        follow(manifest.files, path) or path
        for path in manifest.files
        if re.search(r"\.so(\.\d+)*$", path)
        and path not in manifest.programs
        and not (manifest.runtime and path.startswith(f"{RUNTIME_FOLDER}/"))
    }


def run_check(place: Place, check: Check, variables: Mapping[str, str]) -> str:
    argv = [expand(word, variables) for word in shlex.split(check.run)]
    env = {name: expand(text, variables) for name, text in check.environment.items()}
    outcome = place.run(argv, env, check.seconds, check.output_kib << 10)
    said = f"{outcome.stdout}\n{outcome.stderr}".replace("\r\n", "\n")

    def failed(cause: str, remedy: str = "") -> TsipkgError:
        return TsipkgError(f"`{check.run}` {cause}{outcome.excerpt()}", remedy)

    if outcome.stopped:
        cap = "seconds" if outcome.stopped == "time" else "output_kib"
        raise failed(outcome.ending, f"If it is right to go on that long, raise `{cap}`.")
    if outcome.library_faults or outcome.status != check.status:
        wanted = f", where {check.status} passes" if check.status else ""
        raise failed(outcome.ending + wanted, _remedy(outcome, place.manifest))
    if ALIGNMENT_WARNING in said:
        raise failed("warned of unaligned memory access")
    if (expected := expand(check.expect, variables)) not in said:
        raise failed(f"did not print '{expected}'")
    if not re.search(check.matches, said, re.MULTILINE):
        raise failed(f"printed nothing that matches '{check.matches}'")
    for glob in check.loads:
        names = {path for path in place.manifest.files if _is_named(path, [glob])}
        if not names:
            raise TsipkgError(f"no shipped file matches '{glob}' of `loads`", "Ship that library.")
        if not any(_is_loaded(path, outcome.loaded, place.manifest) for path in names):
            raise failed(f"never loaded {glob}")
    return printable(outcome.stdout.strip().rpartition("\n")[2][:100])


def _is_named(path: str, globs: Sequence[str]) -> bool:
    return matches(path, globs) or matches(posixpath.basename(path), globs)


def _is_loaded(path: str, loaded: Collection[str], manifest: Manifest) -> bool:
    """The service layout gives one file several names."""
    entry = manifest.files.get(follow(manifest.files, path) or path)
    return any(manifest.files[other] == entry for other in loaded)


def _remedy(outcome: Outcome, manifest: Manifest) -> str:
    if outcome.signal == signal.SIGILL:
        return f"The target's CPU is {manifest.cpu}. Build for no more, and test on no less."
    if "version `GLIBC_" in outcome.stderr:
        return f"Its glibc is too old. Under qemu, set {SYSROOT_VARIABLE} to the target's root."
    if any(name in outcome.stderr + outcome.ending for name in manifest.board_libraries):
        return "That is a library of the SDK. Give its folder with --libraries, or use --host."
    if outcome.library_faults or "shared libraries" in outcome.stderr:
        return "Ship the library with `bundle.files`, or add it to the target's `system_libraries`."
    return ""


def must_start(manifest: Manifest) -> list[str]:
    return [path for path in manifest.programs if _is_named(path, manifest.smoke.starts)]


def start_check(place: Place, program: str) -> str:
    """That it loads, with every symbol bound, and gets to run its own code.

    Nothing is known of its arguments, so a usage error proves that as well as an answer does.
    """
    refusals: list[tuple[str, Outcome]] = []
    for arguments in _STARTS:
        outcome = place.run(
            [program, *arguments], {"LD_BIND_NOW": "1"}, START_SECONDS, START_OUTPUT
        )
        command = f"`{shlex.join([posixpath.basename(program), *arguments])}`"
        unsound = outcome.status in NOT_STARTED or outcome.signal == signal.SIGILL
        if unsound or _is_spinning(outcome):
            raise TsipkgError(
                f"{command} {outcome.ending}{outcome.excerpt()}", _remedy(outcome, place.manifest)
            )
        if outcome.status == 0:
            return f"{command} {outcome.ending}"
        refusals.append((command, outcome))
        if outcome.stopped:
            break
    remedy = "Say how to run it, under `smoke.checks`."
    command, outcome = min(refusals, key=lambda refusal: bool(refusal[1].signal))
    if wanted := [
        name for _, refusal in refusals if not refusal.stopped for name in refusal.not_found
    ]:
        raise TsipkgError(
            f"{command} {outcome.ending}, having looked for {wanted[-1]}{outcome.excerpt()}",
            "Ship that library, or say how to run the program under `smoke.checks`.",
        )
    if outcome.signal:
        raise TsipkgError(f"{command} {outcome.ending}{outcome.excerpt()}", remedy)
    progress.warn(f"{program} starts, but {command} {outcome.ending}. {remedy}")
    return f"it starts, but {command} {outcome.ending}"


def _is_spinning(outcome: Outcome) -> bool:
    """A server that has started waits quietly. This went on printing, or repeated itself."""
    words = outcome.stdout.split()
    repeats = outcome.stopped == "time" and len(words) > 8 * len(set(words))
    return repeats or outcome.stopped == "output"


def unloaded_libraries(place: Place) -> list[str]:
    loaded = place.loaded()
    by_content = {
        place.manifest.files.get(path): path for path in sorted(libraries(place.manifest))
    }
    return [path for path in by_content.values() if not _is_loaded(path, loaded, place.manifest)]


def preload_check(place: Place, library: str) -> str:
    """That a library which no check had a program open can be loaded into one.

    Each is tried in turn, since a plugin may need the symbols of the program that it is for.
    """
    # The loader splits LD_PRELOAD at spaces, which the path of the scratch folder may have.
    beside = posixpath.relpath(f"{place.root}/{library}", f"{place.scratch}/run/work")
    failures = []
    for program in must_start(place.manifest):
        run = partial(place.run, [program, "--help"], seconds=START_SECONDS)
        outcome = run({"LD_PRELOAD": beside})
        if outcome.status and outcome.status != run().status:
            failures.append(f"with it preloaded, {program} {outcome.ending}{outcome.excerpt()}")
        elif library in outcome.loaded:
            return f"no check has a program open it, so it was preloaded into {program}"
    if failures:
        raise TsipkgError(failures[0], "Add a check in which its own program loads it.")
    progress.warn(f"{library} is shipped, but no check loads it")
    return "not loaded: no program could be given it"
