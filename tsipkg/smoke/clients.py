"""Talking to a server under test over HTTP: its health path, Ollama's API and llama-server's."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import requests

from tsipkg.errors import TsipkgError
from tsipkg.smoke.generation import SAMPLING, Request
from tsipkg.smoke.places import Server

_POLL_SECONDS = 0.1
_QUICK_SECONDS = 20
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


def ask(server: Server, method: str, path: str, seconds: float, **options: Any) -> Any:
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


def text_of(answer: Any, field: str) -> str:
    if not (isinstance(answer, dict) and isinstance(answer.get(field), str)):
        raise TsipkgError(f"its answer has no '{field}': {str(answer)[:500]}")
    return str(answer[field])


@contextmanager
def uploaded(server: Server, digests: Mapping[Path, str], seconds: float) -> Iterator[str]:
    """The name under which Ollama has, for a while, the model with these files and sha256s."""
    name = f"tsipkg-{min(digests.values())[:12]}-{time.time_ns():x}"
    for file, digest in digests.items():
        with file.open("rb") as content:
            ask(server, "POST", f"/api/blobs/sha256:{digest}", seconds, data=content)
    blobs = {file.name: f"sha256:{digest}" for file, digest in digests.items()}
    try:
        creation = {"model": name, "files": blobs, "stream": False}
        ask(server, "POST", "/api/create", seconds, json=creation)
        yield name
    finally:
        with suppress(TsipkgError):
            ask(server, "DELETE", "/api/delete", _QUICK_SECONDS, json={"model": name})


def ask_ollama(server: Server, name: str, request: Request, **options: object) -> Any:
    """The whole answer of /api/generate. `options` are more of Ollama's."""
    settings = _SETTINGS | {"num_predict": request.tokens} | options
    # A model left loaded would answer the next run from its cache, and on this run's device.
    body = {"model": name, "prompt": request.prompt, "raw": True, "stream": False, "keep_alive": 0}
    return ask(server, "POST", "/api/generate", request.seconds, json=body | {"options": settings})


def ask_llama_server(server: Server, request: Request) -> str:
    body = {"prompt": request.prompt, "n_predict": request.tokens, **_SETTINGS}
    return text_of(ask(server, "POST", "/completion", request.seconds, json=body), "content")
