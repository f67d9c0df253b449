"""A conda channel on loopback, with one package named hello."""

import hashlib
import http.server
import io
import json
import tarfile
import threading
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass

INDEX = {"name": "hello", "version": "1.0", "build": "0", "build_number": 0, "subdir": "linux-64"}
FILE = "hello-1.0-0.tar.bz2"
PACKAGE = f"/mirror/linux-64/{FILE}"


def conda_package(programs):
    paths = [
        {
            "_path": name,
            "path_type": "hardlink",
            "size_in_bytes": len(data),
            "sha256": hashlib.sha256(data).hexdigest(),
        }
        for name, data in programs.items()
    ]
    members = {
        "info/index.json": json.dumps(INDEX).encode(),
        "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}).encode(),
        **programs,
    }
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:bz2") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mode = len(data), 0o755
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


@dataclass
class Channel:
    files: dict[str, bytes]
    address: str = ""
    halfway: Callable[[], bool] = lambda: True
    """Called in the middle of each download of the package. False hangs up there."""


@contextmanager
def serving(programs):
    package = conda_package(programs)
    record = INDEX | {"sha256": hashlib.sha256(package).hexdigest(), "depends": []}
    channel = Channel(
        {
            PACKAGE: package,
            "/mirror/linux-64/repodata.json": json.dumps({"packages": {FILE: record}}).encode(),
            "/mirror/noarch/repodata.json": b'{"packages": {}}',
        }
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path in channel.files else 404)
            self.send_header("Content-Length", str(len(channel.files.get(self.path, b""))))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            data = channel.files.get(self.path, b"")
            with suppress(ConnectionError):
                self.wfile.write(data[: len(data) // 2])
                if self.path != PACKAGE or channel.halfway():
                    self.wfile.write(data[len(data) // 2 :])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        channel.address = f"http://127.0.0.1:{server.server_port}/mirror"
        try:
            yield channel
        finally:
            server.shutdown()
