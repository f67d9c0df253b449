"""The check of a bundle's service: it starts, answers over HTTP and generates."""

import re
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests

from tsipkg import files
from tsipkg.errors import TsipkgError
from tsipkg.recipe.configuration import expand
from tsipkg.smoke.agreement import compare_text
from tsipkg.smoke.generation import PROMPT, SAMPLING, TOKENS
from tsipkg.smoke.model import Model
from tsipkg.smoke.places import Place, Server, shards

MODEL_NAME = "smoke"
_POLL_SECONDS = 0.1
_SETTINGS = {"temperature" if name == "temp" else name: value for name, value in SAMPLING.items()}


def direct_session() -> requests.Session:
    """One that no proxy setting diverts from loopback."""
    session = requests.Session()
    session.trust_env = False
    return session


def await_ready(server: Server, health: str, seconds: float) -> None:
    """Poll until `health` answers with success. What the server prints plays no part."""
    deadline, last = time.monotonic() + seconds, "did not answer"
    with direct_session() as session:
        while not server.finished.done():
            try:
                with session.get(
                    server.url + health, timeout=5, stream=True, allow_redirects=False
                ) as answer:
                    if answer.ok:
                        return
                    last = f"answered with HTTP {answer.status_code}"
            except requests.RequestException:
                pass
            if time.monotonic() > deadline:
                raise TsipkgError(f"it was not ready in {seconds:g} s: {health} {last}")
            time.sleep(_POLL_SECONDS)
    raise TsipkgError(f"it {server.finished.result().ending} before it was ready")


def _ask(server: Server, method: str, path: str, seconds: float, **options: Any) -> Any:
    try:
        with direct_session() as session:
            answer = session.request(
                method, server.url + path, timeout=seconds, allow_redirects=False, **options
            )
        if not answer.ok:
            raise TsipkgError(
                f"{path} answered with HTTP {answer.status_code}: {answer.text[:500]!r}"
            )
        return answer.json() if answer.content else {}
    except requests.RequestException as error:
        raise TsipkgError(f"{path} gave no usable answer: {error}") from error


def _text(answer: Any, field: str) -> str:
    if not (isinstance(answer, dict) and isinstance(answer.get(field), str)):
        raise TsipkgError(f"its answer has no '{field}': {str(answer)[:500]}")
    return str(answer[field])


def _ollama(server: Server, model: Path, seconds: float) -> str:
    if f"'{MODEL_NAME}:latest'" not in str(_ask(server, "GET", "/api/tags", seconds)):
        digests = {part: f"sha256:{files.sha256(part)}" for part in shards(model)}
        for part, digest in digests.items():
            with part.open("rb") as content:
                _ask(server, "POST", f"/api/blobs/{digest}", seconds, data=content)
        named = {part.name: digest for part, digest in digests.items()}
        creation = {"model": MODEL_NAME, "files": named, "stream": False}
        _ask(server, "POST", "/api/create", seconds, json=creation)
    options = _SETTINGS | {"num_predict": TOKENS}
    body = {"model": MODEL_NAME, "prompt": PROMPT, "raw": True, "stream": False, "options": options}
    return _text(_ask(server, "POST", "/api/generate", seconds, json=body), "response")


def _llama_server(server: Server, _model: Path, seconds: float) -> str:
    body = {"prompt": PROMPT, "n_predict": TOKENS, **_SETTINGS}
    return _text(_ask(server, "POST", "/completion", seconds, json=body), "content")


_CLIENTS = {"ollama": _ollama, "llama-server": _llama_server}


def service_check(place: Place, model: Model | None, variables: Mapping[str, str]) -> str:
    service, smoke = place.manifest.service, place.manifest.smoke
    assert service
    # The manifest has the port filled in. A server that is told none gets the one it knows.
    stated = re.compile(rf"(?<![\d.]){service.port}(?!\d)")
    texts = [service.command, *service.environment.values()]
    told = any(map(stated.search, texts)) or "${port}" in repr(smoke.service)
    port = place.free_port(None if told else service.port)
    variables = {**variables, "port": str(port)}
    argv = [stated.sub(str(port), word) for word in shlex.split(service.command)]
    argv += [expand(word, variables) for word in smoke.service.arguments]
    env = {name: stated.sub(str(port), text) for name, text in service.environment.items()}
    env |= {name: expand(text, variables) for name, text in smoke.service.environment.items()}

    failure, shown = None, f"{service.health} answers"
    with place.serve(argv, port, env) as server:
        try:
            await_ready(server, service.health, smoke.service.seconds)
            if smoke.service.api:
                assert model
                text = _CLIENTS[smoke.service.api](server, model.path, smoke.generation_seconds)
                shown = compare_text(model.reference(smoke.generation_seconds), text)
            if server.finished.done():
                raise TsipkgError(f"it {server.finished.result().ending} after it was ready")
        except TsipkgError as error:
            failure = error
    outcome = server.finished.result()
    if failure or outcome.library_faults:
        cause = failure.cause if failure else f"it {outcome.ending}"
        raise TsipkgError(f"`{service.command}`: {cause}{outcome.excerpt()}")
    return shown
