"""ccache's settings, with its remote storage and distcc while those answer."""

import functools
import os
import re
import shutil
from pathlib import Path

from tsipkg import cache, progress
from tsipkg.errors import UsageError

REMOTE = "TSIPKG_CCACHE_REMOTE"
DISTCC = "TSIPKG_DISTCC_HOSTS"
_PORTS = {"redis": 6379, "http": 80, "https": 443}
_DISTCC_PORT = 3632


def ccache_environment(root: Path, namespace: str) -> dict[str, str]:
    """`namespace` stands for what ccache does not hash: the compiler and the prefix maps."""
    environment = {
        "CCACHE_DIR": str(cache.area("ccache")),
        "CCACHE_CONFIGPATH": os.devnull,
        "CCACHE_MAXSIZE": f"{max(cache.limit_bytes() // 4_000_000, 1)}MB",
        "CCACHE_BASEDIR": str(root),
        "CCACHE_NOHASHDIR": "1",
        # A miss takes its headers from the compiler's own list, with no second preprocessing.
        "CCACHE_DEPEND": "1",
        "CCACHE_COMPILERCHECK": f"string:{namespace}",
        # Go derives the seed from its flags, which hold the checkout's path.
        "CCACHE_SLOPPINESS": "random_seed",
    }
    if (remote := os.environ.get(REMOTE, "").strip()) and _remote_answers(remote):
        environment["CCACHE_REMOTE_STORAGE"] = remote
    if hosts := _distcc_hosts(os.environ.get(DISTCC, "")):
        (state := cache.area("ccache") / "distcc").mkdir(exist_ok=True)
        environment |= {"CCACHE_PREFIX": "distcc", "DISTCC_HOSTS": hosts, "DISTCC_DIR": str(state)}
    return environment


@functools.cache
def _answers(host: str, port: int) -> bool:
    import socket

    try:
        socket.create_connection((host, port), timeout=2).close()
    except (OSError, UnicodeError, OverflowError):
        return False
    return True


def _remote_answers(remote: str) -> bool:
    from urllib.parse import urlsplit

    # The address may hold a password, so no message repeats it.
    try:
        url = urlsplit(re.split(r"[|\s]", remote)[0])
        port = url.port or _PORTS.get(url.scheme)
    except ValueError:
        url, port = urlsplit(""), None
    if not url.scheme or (port and not url.hostname):
        raise UsageError(
            f"{REMOTE} is no URL", "Give one such as redis://host:6379 or file:/folder."
        )
    if url.hostname and port and not _answers(url.hostname, port):
        progress.warn(f"the remote cache at {url.hostname}:{port} is down; building without it")
        return False
    return True


def _distcc_hosts(hosts: str) -> str:
    """Those of distcc's host specifications that answer. Options and ssh hosts pass unchecked."""
    if hosts.strip() and not shutil.which("distcc"):
        progress.warn(f"{DISTCC} is set, but distcc is not installed; compiling here")
        return ""
    kept, down = [], []
    for word in hosts.split():
        tcp = re.fullmatch(r"(?!-|localhost(?:[/,]|$))([\w.-]+)(?::(\d+))?(?:[/,].*)?", word)
        if tcp and not _answers(tcp[1], int(tcp[2] or _DISTCC_PORT)):
            down.append(word)
        else:
            kept.append(word)
    if down:
        progress.warn(f"distcc at {', '.join(down)} is down; building without it")
    return " ".join(kept) if any(not word.startswith("-") for word in kept) else ""
