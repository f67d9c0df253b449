"""A service is started on a free port, polled over HTTP and asked for text."""

import json
import socket
import sys

import pytest

from tests.smoke.bundles import pack
from tsipkg.errors import TsipkgError
from tsipkg.recipe.schema.bundle import Service
from tsipkg.smoke.logs import ALIGNMENT_WARNING
from tsipkg.smoke.model import find_model
from tsipkg.smoke.stage import smoke

# It announces itself long before it is ready, and in words that no one could expect.
SERVER = f"""#!{sys.executable}
import http.server, sys
print("Listening on everything, honestly", flush=True)
if sys.argv[2] == "dies":
    sys.exit("cannot open the device")
asked = 0
class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self, code, body=b"{{}}"):
        self.send_response(code); self.end_headers(); self.wfile.write(body)
    def do_GET(self):
        global asked
        asked += 1
        self.answer(200 if asked > int(sys.argv[2]) and self.path == "/health" else 503)
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, b'{{"content": " gibberish"}}')
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""


@pytest.fixture
def taken():
    """The service's own port, on which something else is listening."""
    with socket.create_server(("127.0.0.1", 0)) as other:
        yield other.getsockname()[1]


def served(folder, port, behaviour, **check):
    service = Service(command=f"server {port} {behaviour}", port=port, health="/health")
    return pack(folder, {"server": SERVER}, {"service": check}, service=service)


@pytest.mark.parametrize("there", [False, pytest.param(True, marks=pytest.mark.full)])
def test_readiness_is_polled(request, tmp_path, taken, monkeypatch, there):
    host = request.getfixturevalue("sshd").host if there else None
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{taken}")
    result = smoke(served(tmp_path, taken, 3), host=host)
    assert [(c.name, c.detail) for c in result.checks] == [("the service", "/health answers")]
    assert result.executed == ("server",)


@pytest.mark.parametrize(
    ("behaviour", "check", "cause"),
    [
        ("dies", {}, "(?s)status 1 before it was ready.*cannot open the device"),
        (10**6, {"seconds": 1}, "not ready in 1 s"),
        (0, {"api": "llama-server"}, "it generated ' gibberish'"),
        (0, {"api": "ollama"}, "/api/tags answered with HTTP 503"),
    ],
)
def test_a_failure_says_why(tmp_path, taken, behaviour, check, cause):
    with pytest.raises(TsipkgError, match=cause):
        smoke(served(tmp_path, taken, behaviour, **check))


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (f"{ALIGNMENT_WARNING} at 0x10", "unaligned memory access"),
        ("load_tensors:   CPU_Mapped model buffer size =   1.00 MiB", "never registered"),
        ("", ""),
    ],
)
def test_the_right_text_does_not_excuse_its_log(tmp_path, taken, log, cause):
    right = json.dumps({"content": find_model(None).reference(600).text}).encode()
    server = SERVER.replace("""b'{"content": " gibberish"}'""", repr(right))
    server = server.replace("Listening on everything, honestly", log)
    service = Service(command=f"server {taken} 0", port=taken, health="/health")
    asked = {"service": {"api": "llama-server"}, "devices": ["tSavorite"]}
    packaged = pack(tmp_path, {"server": server}, asked, service=service)
    if cause:
        with pytest.raises(TsipkgError, match=cause):
            smoke(packaged)
    else:
        assert smoke(packaged).checks[0].detail.endswith("the device's work is unverified")


def test_another_listener_is_not_mistaken_for_the_service(tmp_path, taken):
    packaged = pack(tmp_path, {"server": SERVER}, service=Service(command="server", port=taken))
    with pytest.raises(TsipkgError, match=f"another program listens on port {taken}"):
        smoke(packaged)
