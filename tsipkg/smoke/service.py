"""The check of a bundle's service: it starts, answers over HTTP and generates."""

import re
import shlex
from collections.abc import Mapping

from tsipkg import files
from tsipkg.errors import TsipkgError
from tsipkg.recipe.configuration import expand
from tsipkg.smoke.agreement import compare_text, device_doubts
from tsipkg.smoke.clients import ask, ask_llama_server, ask_ollama, await_ready, text_of, uploaded
from tsipkg.smoke.generation import Generation, Request
from tsipkg.smoke.logs import read_run
from tsipkg.smoke.model import Model
from tsipkg.smoke.outcome import Outcome
from tsipkg.smoke.places import Place, Server, shards

MODEL_NAME = "smoke"


def _ollama(server: Server, request: Request) -> str:
    if f"'{MODEL_NAME}:latest'" in str(ask(server, "GET", "/api/tags", request.seconds)):
        return text_of(ask_ollama(server, MODEL_NAME, request), "response")
    digests = {part: files.sha256(part) for part in shards(request.model)}
    with uploaded(server, digests, request.seconds) as name:
        return text_of(ask_ollama(server, name, request), "response")


_CLIENTS = {"ollama": _ollama, "llama-server": ask_llama_server}


def service_check(
    place: Place, model: Model | None, variables: Mapping[str, str], device: str
) -> str:
    """If it generates, its log is judged as that of a run on `device`."""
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

    request = Request(model.path, device, seconds=smoke.generation_seconds) if model else None
    failure, shown = None, f"{service.health} answers"
    with place.serve(argv, port, env) as server:
        try:
            await_ready(server, service.health, smoke.service.seconds)
            if smoke.service.api:
                assert model and request
                text = _CLIENTS[smoke.service.api](server, request)
                shown = compare_text(model.reference(smoke.generation_seconds), text)
            if server.finished.done():
                raise TsipkgError(f"it {server.finished.result().ending} after it was ready")
        except TsipkgError as error:
            failure = error
    outcome = server.finished.result()
    if failure or outcome.library_faults:
        cause = failure.cause if failure else f"it {outcome.ending}"
        raise TsipkgError(f"`{service.command}`: {cause}{outcome.excerpt()}")
    if not (smoke.service.api and request):
        return shown
    # Being stopped by us, at the end, is no fault of the server's.
    served = Generation(
        request, Outcome(0, "", "", 0), "", read_run(outcome.stderr, outcome.stdout)
    )
    if faults := served.faults():
        raise TsipkgError(f"`{service.command}` " + "; and ".join(faults))
    return "; ".join([shown, *device_doubts("the service", served)])
