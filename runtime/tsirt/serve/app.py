"""The HTTP side: routes, limits, errors and streaming."""

import json
import logging
from collections.abc import AsyncIterator
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tsirt.errors import TsirtError
from tsirt.serve.address import is_local_host, is_local_origin
from tsirt.serve.catalog import Catalog, description, summary
from tsirt.serve.requests import (
    MAX_BODY_BYTES,
    Job,
    Json,
    RequestError,
    field,
    model_name,
    parse_body,
    parse_job,
)
from tsirt.serve.runner import Piece, Runner

log = logging.getLogger(__name__)

# Clients read this as Ollama's version, where 0.0.0 marks a build that is no release.
VERSION = "0.0.0+tsirt"
_NEVER = "2200-01-01T00:00:00Z"


def make_app(catalog: Catalog, runner: Runner, loopback: bool) -> Starlette:
    def tags(request: Request) -> Response:
        entries = sorted(catalog.entries().values(), key=lambda entry: -entry.modified_ns)
        return _json({"models": [row for row in map(summary, entries) if row]})

    def ps(request: Request) -> Response:
        resident = runner.resident
        if not resident or not (row := summary(resident[0])):
            return _json({"models": []})
        return _json({"models": [row | resident[1] | {"expires_at": _NEVER}]})

    async def show(request: Request) -> Response:
        body = await _body(request)
        entry, verbose = catalog.find(model_name(body)), field(body, "verbose", False)
        return await run_in_threadpool(lambda: _json(description(entry, verbose)))

    async def complete(request: Request) -> ASGIApp:
        job = parse_job(await _body(request), chat=request.url.path == "/api/chat")
        entry = catalog.find(job.model)

        async def reply(scope: Scope, receive: Receive, send: Send) -> None:
            async with aclosing(runner.answer(entry, job, request.is_disconnected)) as pieces:
                if job.stream and job.messages:
                    await _stream(job, pieces, send)
                else:
                    parts = [piece async for piece in pieces]
                    whole = Piece("".join(part.text for part in parts), parts[-1].ending)
                    await _json(_record(job, whole))(scope, receive, send)

        return reply

    def pull(request: Request) -> Response:
        # `ollama run` asks for this when a name is unknown, and shows the answer.
        names = ", ".join(entry.name for entry in catalog.entries().values()) or "none yet"
        raise RequestError(
            f"tsirt does not pull models. It serves: {names}. To add one, copy a GGUF file "
            "into its --models folder, or start it with --model NAME=FILE",
            501,
        )

    return Starlette(
        routes=[
            # Clients look for Ollama's own words here.
            Route("/", lambda request: PlainTextResponse("Ollama is running")),
            Route("/api/version", lambda request: _json({"version": VERSION})),
            Route("/api/tags", tags),
            Route("/api/ps", ps),
            Route("/api/show", show, methods=["POST"]),
            Route("/api/generate", complete, methods=["POST"]),
            Route("/api/chat", complete, methods=["POST"]),
            Route("/api/pull", pull, methods=["POST"]),
        ],
        middleware=[Middleware(_refuse_web_pages, loopback=loopback)],
        exception_handlers=dict.fromkeys(
            (TsirtError, MemoryError, HTTPException, ClientDisconnect, Exception), _error
        ),
    )


def _refuse_web_pages(app: ASGIApp, loopback: bool) -> ASGIApp:
    """Loopback alone does not keep out a site that is open in the user's browser."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        handler = app
        if loopback and not is_local_host(headers.get("host", "")):
            handler = _json({"error": "this server answers only to local host names"}, 403)
        if "origin" in headers and not is_local_origin(headers["origin"]):
            handler = _json({"error": "this server does not answer other sites' pages"}, 403)
        await handler(scope, receive, send)

    return guarded


async def _body(request: Request) -> Json:
    too_large = RequestError(f"the request body is larger than {MAX_BODY_BYTES} bytes", 413)
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_BODY_BYTES:
            raise too_large
    return parse_body(bytes(data))


async def _stream(job: Job, pieces: AsyncIterator[Piece], send: Send) -> None:
    async def line(record: Json) -> None:
        data = _encode(record) + b"\n"
        await send({"type": "http.response.body", "body": data, "more_body": True})

    # The status waits for the first piece, so that an early failure can still set it.
    first = await anext(pieces)
    headers = [(b"content-type", b"application/x-ndjson")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await line(_record(job, first))
    try:
        async for piece in pieces:
            await line(_record(job, piece))
    except (TsirtError, MemoryError) as error:
        await line({"error": _explain(error)[0]})
    await send({"type": "http.response.body"})


def _record(job: Job, piece: Piece) -> Json:
    message = {"role": "assistant", "content": piece.text}
    return {
        "model": job.model,
        "created_at": datetime.now(UTC).isoformat().replace("+00:00", "Z"),
        **({"message": message} if job.chat else {"response": piece.text}),
        "done": piece.ending is not None,
        **(piece.ending or {}),
    }


def _error(request: Request, error: Exception) -> Response:
    message, status = _explain(error)
    return _json({"error": message}, status)


def _explain(error: Exception) -> tuple[str, int]:
    if isinstance(error, RequestError):
        return str(error), error.status
    if isinstance(error, HTTPException):
        return error.detail.lower(), error.status_code
    if isinstance(error, ClientDisconnect):
        return "the request was cut short", 400
    message = "out of memory; lower num_ctx" if isinstance(error, MemoryError) else str(error)
    log.error("error: %s", message)
    return message, 500


def _json(value: Json, status: int = 200) -> Response:
    return Response(_encode(value), status, media_type="application/json; charset=utf-8")


def _encode(value: Any) -> bytes:
    # A model's metadata and a file's name need not be valid Unicode.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
