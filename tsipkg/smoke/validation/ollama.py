"""One generation by an Ollama server: one that a bundle ships, or one that is running already."""

import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
from msgspec.structs import replace

from tsipkg.errors import TsipkgError
from tsipkg.smoke.clients import ask_ollama, await_ready, text_of, uploaded
from tsipkg.smoke.generation import CPU, Generation, Request
from tsipkg.smoke.logs import Run, Speed, read_run
from tsipkg.smoke.outcome import Outcome
from tsipkg.smoke.places import Place, Server
from tsipkg.smoke.validation.attempts import Attempt

_READY_SECONDS = 120


@dataclass(frozen=True)
class Served:
    """A model that the server has under `name` or else, by file and sha256, one to upload."""

    name: str
    digests: Mapping[Path, str]


def ask_running(url: str, model: Served, request: Request) -> tuple[Attempt, str]:
    """The attempt and, in place of a log, what the server answered."""
    attempt, said = _generate(Server(url, Future()), model, request)
    return replace(attempt, logged=False), said


def ask_shipped(place: Place, program: str, model: Served, request: Request) -> tuple[Attempt, str]:
    """The attempt and its log. Each run has a server to itself, so the whole log is its own."""
    port = place.free_port()
    settings = {
        "OLLAMA_MODELS": f"{place.scratch}/ollama-models",
        "OLLAMA_NO_CLOUD": "1",
        # Otherwise each start would delete stray files of a store that may not be ours.
        "OLLAMA_NOPRUNE": "1",
        **place.environment,
        "OLLAMA_HOST": f"127.0.0.1:{port}",
    }
    with place.serve(
        [program, "serve"], port, settings, output_limit=request.output_limit
    ) as server:
        try:
            await_ready(server, "/api/version", _READY_SECONDS)
            attempt, _ = _generate(server, model, request)
        except TsipkgError as error:
            attempt = Attempt(faults=(f"the server did not start: {error.cause}",))
        ended = server.finished.done()
    outcome = server.finished.result()
    log = read_run(outcome.stderr, outcome.stdout)
    log = replace(
        log, program="Ollama", prompt=attempt.run.prompt, generation=attempt.run.generation
    )
    # Being stopped by us, at the end, is no fault of the server's.
    own_end = (
        outcome if ended or outcome.stopped or outcome.library_faults else Outcome(0, "", "", 0)
    )
    faults = Generation(request, own_end, attempt.text, log).faults()
    if attempt.faults and log.failure and not own_end.status:
        faults.append(f"the server's log says: {log.failure}")
    attempt = replace(attempt, run=log, faults=(*attempt.faults, *faults))
    return attempt, f"{outcome.stderr}\n{outcome.stdout}"


def _generate(server: Server, model: Served, request: Request) -> tuple[Attempt, str]:
    options = {"num_gpu": 0} if request.device == CPU else {}
    upload = uploaded(server, model.digests, request.seconds)
    began = time.monotonic()
    try:
        with nullcontext(model.name) if model.name else upload as name:
            began = time.monotonic()
            answer = ask_ollama(server, name, request, **options)
            seconds = round(time.monotonic() - began, 3)
        text = text_of(answer, "response").rstrip("\n")
    except TsipkgError as error:
        seconds = round(time.monotonic() - began, 3)
        late = isinstance(error.__cause__, requests.ReadTimeout)
        fault = f"was stopped by the time cap after {seconds:.1f} s" if late else error.cause
        return Attempt(seconds=seconds, faults=(fault,)), fault
    speeds = {"prompt": _speed(answer, "prompt_eval"), "generation": _speed(answer, "eval")}
    run = replace(Run(program="Ollama"), **speeds)
    faults = () if answer.get("done") else ("the server broke off its answer",)
    return Attempt(text=text, seconds=seconds, run=run, faults=faults), str(answer)


def _speed(answer: dict[str, Any], stage: str) -> Speed | None:
    tokens, nanoseconds = answer.get(f"{stage}_count"), answer.get(f"{stage}_duration")
    if not (isinstance(tokens, int) and isinstance(nanoseconds, int) and nanoseconds > 0):
        return None
    return Speed(tokens, nanoseconds / 1e9, round(tokens * 1e9 / nanoseconds, 2))
