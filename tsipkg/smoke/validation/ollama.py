"""One generation by an Ollama server: one that a bundle ships, or one that is running already."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import requests
from msgspec.structs import replace

from tsipkg.errors import TsipkgError
from tsipkg.smoke.generation import CPU, Generation, Request
from tsipkg.smoke.logs import Run, Speed, read_run
from tsipkg.smoke.outcome import Outcome
from tsipkg.smoke.places import Place, Server
from tsipkg.smoke.service import _SETTINGS, _ask, _text, await_ready
from tsipkg.smoke.validation.attempts import Attempt

_READY_SECONDS = 120
_QUICK_SECONDS = 20


@dataclass(frozen=True)
class Served:
    """A model that the server has under `name` or else, by file name and sha256, one to upload."""

    name: str
    digests: Mapping[str, str]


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


@contextmanager
def _named(server: Server, model: Served, request: Request) -> Iterator[str]:
    if model.name:
        yield model.name
        return
    name = f"tsipkg-validate-{min(model.digests.values())[:12]}-{time.time_ns():x}"
    blobs = {file: f"sha256:{digest}" for file, digest in model.digests.items()}
    for file, blob in blobs.items():
        with request.model.with_name(file).open("rb") as content:
            _ask(server, "POST", f"/api/blobs/{blob}", request.seconds, data=content)
    try:
        creation = {"model": name, "files": blobs, "stream": False}
        _ask(server, "POST", "/api/create", request.seconds, json=creation)
        yield name
    finally:
        with suppress(TsipkgError):
            _ask(server, "DELETE", "/api/delete", _QUICK_SECONDS, json={"model": name})


def _generate(server: Server, model: Served, request: Request) -> tuple[Attempt, str]:
    options = _SETTINGS | {"num_predict": request.tokens}
    if request.device == CPU:
        options["num_gpu"] = 0
    # A model left loaded would answer the next run from its cache, and on this run's device.
    body = {"prompt": request.prompt, "raw": True, "stream": False, "keep_alive": 0}
    began = time.monotonic()
    try:
        with _named(server, model, request) as name:
            began = time.monotonic()
            asked = {"model": name, **body, "options": options}
            answer = _ask(server, "POST", "/api/generate", request.seconds, json=asked)
            seconds = round(time.monotonic() - began, 3)
        text = _text(answer, "response").rstrip("\n")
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
