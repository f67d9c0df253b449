"""One greedy generation, by tsirt or by a program with llama.cpp's flags."""

import io
import posixpath
import re
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tsipkg import process
from tsipkg.bundle.manifest import Manifest
from tsipkg.bundle.runtime import LAUNCHER
from tsipkg.errors import TsipkgError
from tsipkg.smoke.logs import Run, read_run
from tsipkg.smoke.outcome import NOT_STARTED, Outcome
from tsipkg.smoke.places import OUTPUT_LIMIT, Place

if TYPE_CHECKING:
    from tsirt.text.sampling import Logits

PROMPT = "My cat's name is"
TOKENS = 4
CPU = "none"
SAMPLING = {"temp": 0.0, "repeat_penalty": 1.5, "top_k": 50, "top_p": 0.9, "repeat_last_n": 5}
"""The settings of a validation run, under the names of llama.cpp's flags."""
GENERATORS = ("llama-completion", "llama-cli")

_SWITCHES = ("--no-warmup", "--no-escape")
# Since llama-completion took over plain prompts, llama-cli only chats. A template that is the
# message alone makes its one turn a plain continuation again.
_CHAT_ONLY = "--show-timings"
_ONE_TURN = ("--single-turn", "--simple-io", "--no-show-timings", "--jinja", "--chat-template")
_BARE_TEMPLATE = "{{ messages[-1].content }}"
_AFTER_TEXT = re.compile(
    r" \[end of text\]|^(?:=== GGML Perf|OPU Profiling|\w+_perf_\w+:|Exiting\.\.\.$)", re.MULTILINE
)


@dataclass(frozen=True)
class Request:
    model: Path
    """A GGUF file on this machine."""
    device: str = CPU
    prompt: str = PROMPT
    tokens: int = TOKENS
    seconds: float = 900
    output_limit: int = OUTPUT_LIMIT
    arguments: tuple[str, ...] = ()
    """More flags, passed as they are."""


@dataclass(frozen=True)
class Steps:
    """What tsirt chose, and from what: one row of `logits` a token, before any penalty."""

    prompt_tokens: list[int]
    tokens: list[int]
    logits: "Logits"


@dataclass(frozen=True)
class Generation:
    request: Request
    outcome: Outcome
    text: str
    """The continuation, without the prompt or the newlines at its end."""
    log: Run
    steps: Steps | None = None

    def faults(self) -> list[str]:
        """What is wrong with this run, whatever its text."""
        found, log, device = [], self.log, self.request.device
        if self.outcome.status:
            cause = f": {log.failure}" if log.failure else self.outcome.excerpt()
            found.append(self.outcome.ending + ("" if self.outcome.library_faults else cause))
        if log.alignment_warnings:
            found.append(f"printed {log.alignment_warnings:,} warnings of unaligned memory access")
        if log.non_finite:
            found.append(f"computed non-finite numbers: {log.non_finite}")
        if device.lower() != CPU and log.device_registered is False:
            found.append(f"never registered the device {device}")
        elif device.lower() != CPU and log.device_worked is False and not self.outcome.status:
            found.append(f"gave the device {device} no work")
        return found


def find_generator(manifest: Manifest) -> str | None:
    """The shipped program that the recipe names as its generator, or that is named like one."""
    if named := manifest.smoke.generator:
        return None if named.lower() == "none" else named
    shipped = {posixpath.basename(path) for path in manifest.programs}
    return next((name for name in GENERATORS if name in shipped), None)


def flags_of(place: Place, program: str) -> frozenset[str]:
    """The flags that its `--help` lists. It is asked once in a place."""
    if program not in place.flags:
        asked = place.run([program, "--help"], output_limit=1 << 20)
        if asked.stopped or asked.signal or asked.status in NOT_STARTED:
            raise TsipkgError(f"`{program} --help` {asked.ending}{asked.excerpt()}")
        listed = re.findall(r"(?<![\w-])--?[a-z][\w-]*", asked.stdout + "\n" + asked.stderr)
        place.flags[program] = frozenset(listed)
    return place.flags[program]


def _options(request: Request) -> dict[str, object]:
    sampling = {"--" + name.replace("_", "-"): value for name, value in SAMPLING.items()}
    return {"--n-predict": request.tokens, "-b": 1024, **sampling, "--device": request.device}


def _words(options: dict[str, object]) -> list[str]:
    return [str(word) for pair in options.items() for word in pair]


def _tsirt_arguments(request: Request, model: str, saved: str) -> list[str]:
    start = ["run", "-m", model, f"--prompt={request.prompt}", *_words(_options(request))]
    return [*start, *_SWITCHES, "--no-conversation", "--save-result", saved, *request.arguments]


def _llama_arguments(request: Request, model: str, flags: frozenset[str]) -> list[str]:
    # By default it would allocate the model's whole context, which a board may not hold.
    context = (len(request.prompt.encode()) + request.tokens + 8) // 512 * 512 + 512
    options = _options(request) | {"-c": context}
    # Without these two it would not do what was asked, so it is left to refuse them.
    needed = {"--n-predict", *(["--device"] if request.device.lower() != CPU else [])}
    words = _words({flag: value for flag, value in options.items() if flag in flags | needed})
    words += [flag for flag in _SWITCHES if flag in flags]
    if _CHAT_ONLY in flags:
        words += [*_ONE_TURN, _BARE_TEMPLATE]
    elif "--no-conversation" in flags:
        words.append("--no-conversation")
    return ["-m", model, "-p", request.prompt, *words, *request.arguments]


def continuation(stdout: str, prompt: str, chat: bool = False) -> str:
    """The generated text among all that a llama.cpp-style program printed."""
    # A chat echoes a long prompt only in part.
    echo = rf"^> {re.escape(prompt[:100])}.*?\n\n" if chat else re.escape(prompt)
    found = re.search(echo, stdout, re.MULTILINE | re.DOTALL)
    rest = stdout[found.end() :] if found else stdout
    return _AFTER_TEXT.split(rest, maxsplit=1)[0].rstrip("\n")


def _of_tsirt(request: Request, outcome: Outcome, saved: bytes | None) -> Generation:
    import numpy as np

    log = read_run(outcome.stdout, outcome.stderr)
    if saved is None:
        return Generation(request, outcome, continuation(outcome.stdout, request.prompt), log)
    with np.load(io.BytesIO(saved)) as arrays:
        steps = Steps(arrays["prompt_tokens"].tolist(), arrays["tokens"].tolist(), arrays["logits"])
        return Generation(request, outcome, str(arrays["text"]).rstrip("\n"), log, steps)


def generate(
    place: Place, program: str, request: Request, env: dict[str, str] | None = None
) -> Generation:
    """Run the bundle's `program`: `tsirt`, or one with llama.cpp's flags. See `faults`."""
    model, caps = place.put(request.model), (request.seconds, request.output_limit)
    if program == LAUNCHER:
        saved = place.new_path("result.npz")
        outcome = place.run([program, *_tsirt_arguments(request, model, saved)], env, *caps)
        return _of_tsirt(request, outcome, place.get(saved))
    flags = flags_of(place, program)
    outcome = place.run([program, *_llama_arguments(request, model, flags)], env, *caps)
    text = continuation(outcome.stdout, request.prompt, chat=_CHAT_ONLY in flags)
    return Generation(request, outcome, text, read_run(outcome.stdout, outcome.stderr))


def generate_reference(request: Request) -> Generation:
    """Run tsipkg's own tsirt on this machine, which owes nothing to any bundle."""
    with tempfile.TemporaryDirectory(prefix="tsipkg-reference.") as folder:
        saved = Path(folder, "result.npz")
        arguments = _tsirt_arguments(request, str(request.model), str(saved))
        argv = [sys.executable, "-P", "-m", "tsirt", *arguments]
        began = time.monotonic()
        done = process.capture(argv, timeout=request.seconds, check=False)
        out, err = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        status = done.returncode if done.returncode >= 0 else 128 - done.returncode
        outcome = Outcome(status, out, err, time.monotonic() - began)
        return _of_tsirt(request, outcome, saved.read_bytes() if saved.exists() else None)
