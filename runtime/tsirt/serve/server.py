"""Runs the application on a socket that is already listening."""

import logging
import socket

import uvicorn

from tsirt.serve.address import is_loopback
from tsirt.serve.app import make_app
from tsirt.serve.catalog import Catalog
from tsirt.serve.runner import Backend, Runner

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 256


def serve(listener: socket.socket, catalog: Catalog, backend: Backend) -> None:
    """Answer requests until SIGTERM or SIGINT."""
    host, port = listener.getsockname()[:2]
    loopback = is_loopback(host)
    runner = Runner(backend, stopping=lambda: server.should_exit)
    config = uvicorn.Config(
        make_app(catalog, runner, loopback),
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=10,
    )
    server: uvicorn.Server = uvicorn.Server(config)
    if not loopback:
        log.warning("this is not a loopback address: whoever can reach it can use the models")
    log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    server.run([listener])
