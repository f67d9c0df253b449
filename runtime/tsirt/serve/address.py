"""Where the server listens, and which requests count as this machine's own."""

import ipaddress
import os
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from tsirt.errors import TsirtError, UsageError

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 11434


def choose_address(host: str | None, port: int | None, ollama_host: str) -> tuple[str, int]:
    """The flags come first, then OLLAMA_HOST, then Ollama's port on loopback."""
    flag_host, flag_port = _parse(host or "")
    if port is None:
        port = flag_port
    if flag_host and port is not None:
        return flag_host, port
    env_host, env_port = _parse(ollama_host)
    chosen = next(number for number in (port, env_port, DEFAULT_PORT) if number is not None)
    return flag_host or env_host or DEFAULT_HOST, chosen


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UsageError(f"--port must be from 0 to 65535, not {port}")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        raise TsirtError(
            f"cannot listen on {host}:{port}: {os.strerror(number) if number > 0 else error}; "
            "choose another address with --host and --port, or OLLAMA_HOST"
        ) from None


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback if _is_ip(host) else host == "localhost"


def is_local_host(header: str) -> bool:
    """Whether a Host header is no public name, such as a web page could point at this machine."""
    host = _hostname(f"//{header}")
    return (
        _is_ip(host)
        or host in ("", "localhost", socket.gethostname().lower())
        or host.endswith((".localhost", ".local", ".internal"))
    )


def is_local_origin(header: str) -> bool:
    """Whether an Origin header is a desktop program's, or that of a page served from here."""
    scheme, separator, _ = header.lower().partition("://")
    return is_loopback(_hostname(header)) if scheme in ("http", "https") else bool(separator)


def _parse(text: str) -> tuple[str | None, int | None]:
    """Read `[http://][HOST][:PORT]`."""
    text = text.strip().strip("\"'")
    if _is_ip(text):
        return text, None
    with suppress(ValueError):
        url = urlsplit(text if "://" in text else f"//{text}")
        if url.scheme in ("", "http"):
            return url.hostname, 80 if url.scheme and url.port is None else url.port
    raise UsageError(f"cannot listen on {text!r}; write --host or OLLAMA_HOST as HOST or HOST:PORT")


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return url


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
