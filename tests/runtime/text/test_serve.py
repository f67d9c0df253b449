import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import ollama
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tsipkg.build.kernels import write_blobs
from tsirt.cli import main
from tsirt.errors import UsageError
from tsirt.serve.address import choose_address
from tsirt.serve.requests import MAX_BODY_BYTES
from tsirt.serve.runner import MAX_ACTIVE
from tsirt.serve.stops import StopFilter
from tsirt.tiny import write_tiny_model

GREEDY = {"temperature": 0, "num_predict": 12}
# Far more than any test waits for.
ENDLESS = {"model": "long", "prompt": "My cat", "options": {"num_ctx": 100_000}}


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    models: Path

    @property
    def client(self):
        return ollama.Client(f"127.0.0.1:{self.port}", timeout=120, trust_env=False)

    def send(self, path, body=None, method="POST", headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, data, headers or {})
        return connection

    def ask(self, *args, **options):
        with closing(self.send(*args, **options)) as connection:
            response = connection.getresponse()
            return response.status, json.loads(response.read())


@contextmanager
def serving(models, *flags):
    argv = [sys.executable, "-m", "tsirt", "serve", "-t", "1", *flags]
    environment = os.environ | {"OLLAMA_HOST": ":0", "TSIRT_MODELS": str(models)}
    with subprocess.Popen(argv, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if address := re.search(r"listening on http://127\.0\.0\.1:(\d+)", line):
                    break
            assert address, line
            yield Server(process, int(address[1]), models)
        finally:
            process.terminate()
            log = process.communicate(timeout=60)[1]
    assert process.returncode == 0
    assert "Traceback" not in log


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "long.gguf"
    return write_tiny_model(path, hyperparameters={"context_length": 100_000})


@pytest.fixture(scope="module")
def server(tiny, long_model):
    with serving(long_model.parent, "--model", f"tiny={tiny}") as server:
        yield server


def test_generate_streams_what_run_prints(server, tiny, capfd):
    flags = ["--temp", "0", "-n", "12", "--repeat-penalty", "1.1", "--no-conversation"]
    assert main(["run", "-m", str(tiny), "-p", "My cat", *flags]) == 0
    parts = list(server.client.generate("tiny", "My cat", raw=True, stream=True, options=GREEDY))
    whole = server.client.generate("TINY:latest", "My cat", raw=True, options=GREEDY)
    assert "".join(part.response for part in parts) == whole.response
    assert capfd.readouterr().out.strip().removeprefix("My cat") == whole.response
    assert [part.done for part in parts] == [False] * 12 + [True]
    assert (whole.done_reason, whole.prompt_eval_count, whole.eval_count) == ("length", 3, 12)
    assert whole.total_duration > whole.prompt_eval_duration + whole.eval_duration > 0


def test_chat_and_generate_apply_the_models_template(server):
    prompt = "<|im_start|>system\nsun<|im_end|>\n<|im_start|>user\ncat<|im_end|>\n"
    raw = server.client.generate(
        "tiny", f"{prompt}<|im_start|>assistant\n", raw=True, options=GREEDY
    )
    messages = [{"role": "system", "content": "sun"}, {"role": "user", "content": "cat"}]
    chat = server.client.chat("tiny", messages, options=GREEDY)
    generated = server.client.generate("tiny", "cat", system="sun", options=GREEDY)
    assert chat.message.role == "assistant"
    assert chat.message.content == generated.response == raw.response
    assert chat.prompt_eval_count == raw.prompt_eval_count


def test_a_returned_context_continues_the_conversation(server):
    first = server.client.generate("tiny", "cat", options=GREEDY)
    second = server.client.generate("tiny", "dog", context=first.context, options=GREEDY)
    assert len(first.context) == first.prompt_eval_count + 12
    assert second.context[: len(first.context)] == first.context
    assert second.context.count(1) == 1


def test_a_long_chat_keeps_its_system_message_and_newest_turns(server):
    system, last = {"role": "system", "content": "sun"}, {"role": "user", "content": "cat"}
    turn = [{"role": "user", "content": "dog is old"}, {"role": "assistant", "content": "it is"}]
    short = server.client.chat("tiny", [system, *turn, last], options=GREEDY)
    options = GREEDY | {"num_ctx": short.prompt_eval_count + 12}
    long = server.client.chat("tiny", [system, *turn * 200, last], options=options)
    assert (long.message, long.prompt_eval_count) == (short.message, short.prompt_eval_count)


def test_a_prompt_read_in_parts_gives_what_run_prints(server, tiny, capfd):
    prompt = "My cat is old and the dog runs " * 70 + "home"
    flags = ["--temp", "0", "-n", "12", "--repeat-penalty", "1.1", "--no-conversation"]
    assert main(["run", "-m", str(tiny), "-p", prompt, *flags]) == 0
    answer = server.client.generate("tiny", prompt, raw=True, options=GREEDY)
    assert answer.prompt_eval_count > 512
    assert capfd.readouterr().out.strip().removeprefix(prompt) == answer.response


def test_a_stop_sequence_ends_the_answer_and_is_left_out(server):
    text = server.client.generate("tiny", "cat", options=GREEDY).response
    stop = text[15:25]
    answer = server.client.generate("tiny", "cat", options=GREEDY | {"stop": [stop]})
    assert (answer.response, answer.done_reason) == (text.partition(stop)[0], "stop")


@given(st.lists(st.text("abc", max_size=3)), st.text("abc", min_size=1, max_size=4))
def test_a_stop_is_found_however_the_text_is_cut(pieces, stop):
    stops = StopFilter((stop,))
    passed = "".join(stops.feed(piece) for piece in pieces if not stops.stopped)
    assert passed + stops.held == "".join(pieces).partition(stop)[0]


def test_an_empty_request_loads_or_unloads(server):
    assert server.client.generate("tiny").done_reason == "load"
    assert [model.model for model in server.client.ps().models] == ["tiny:latest"]
    assert server.client.chat("tiny", keep_alive=0).done_reason == "unload"
    assert server.client.ps().models == []


def test_tags_and_show(server, tiny):
    listed = {model.model: model for model in server.client.list().models}
    assert set(listed) == {"tiny:latest", "long:latest"}
    assert listed["tiny:latest"].size == tiny.stat().st_size
    shown = server.client.show("tiny")
    assert (shown.details.family, shown.details.quantization_level) == ("llama", "F32")
    assert shown.modelinfo["llama.block_count"] == 2
    assert shown.modelinfo["tokenizer.ggml.tokens"] is None
    _, verbose = server.ask("/api/show", {"name": "tiny", "verbose": True})
    assert verbose["model_info"]["tokenizer.ggml.tokens"][1] == "<s>"


def test_clients_at_once_each_get_their_own_answer(server):
    def answer(prompt):
        options = {"seed": 5, "num_predict": 40}
        return server.client.generate("tiny", prompt, raw=True, options=options).response

    prompts = ["cat", "the dog", "My moon", "a red star", "he runs", "old rain"]
    alone = list(map(answer, prompts))
    with closing(server.send("/api/generate", ENDLESS)) as other, ThreadPoolExecutor(6) as pool:
        assert json.loads(other.getresponse().readline())["done"] is False
        assert list(pool.map(answer, prompts)) == alone
    assert len(set(alone)) == 6


@pytest.mark.parametrize("stream", [True, False])
def test_clients_that_hang_up_give_their_places_back(server, stream):
    for _ in range(MAX_ACTIVE + 1):
        with closing(server.send("/api/generate", ENDLESS | {"stream": stream})) as connection:
            if stream:
                with connection.getresponse() as response:
                    assert json.loads(response.readline())["response"]
            else:
                assert server.client.generate("long", "cat", options=GREEDY).done
    assert server.client.generate("tiny", "cat", options=GREEDY).eval_count == 12


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"", 400, "missing request body"),
        (b"{", 400, "not valid JSON"),
        (b"\xff\xff", 400, "not valid JSON"),
        (b"[" * 100_000, 400, "not valid JSON"),
        (b"[]", 400, "must be an object"),
        ({"model": ""}, 400, "model is required"),
        ({"model": "../tiny"}, 404, "model '../tiny' not found"),
        ({"prompt": 7}, 400, "prompt must be a string"),
        ({"prompt": "\ud800"}, 400, "not valid UTF-8"),
        ({"prompt": "cat " * 2000}, 400, "does not fit a context of 1024"),
        ({"prompt": "x" * 4_000_000}, 400, "does not fit"),
        ({"context": [10**6]}, 400, "context holds a token"),
        ({"raw": True, "system": "s"}, 400, "raw mode"),
        ({"images": ["aGk="]}, 400, "does not support images"),
        ({"format": "json"}, 400, "does not support format"),
        ({"options": {"top_k": 1.5}}, 400, "top_k must be a whole number"),
        ({"options": {"temperature": float("nan")}}, 400, "NaN is no number"),
        ({"options": {"temperature": 10**400}}, 400, "out of range"),
        ({"options": {"repeat_penalty": 0}}, 400, "repeat_penalty must be above 0"),
        ({"options": {"stop": ["a"] * 65}}, 400, "the limit is 64"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_bad_requests_are_explained(server, body, status, message):
    if isinstance(body, dict):
        body = {"model": "tiny", "prompt": "cat"} | body
    answered, reply = server.ask("/api/generate", body)
    assert answered == status
    assert message in reply["error"]


def test_a_large_body_is_refused_whether_or_not_its_size_is_declared(server):
    declared = {"Content-Length": str(MAX_BODY_BYTES + 1)}
    assert server.ask("/api/chat", headers=declared)[0] == 413
    assert server.ask("/api/chat", iter([b" " * MAX_BODY_BYTES, b" "]))[0] == 413


def test_other_routes_answer_in_json(server):
    assert server.ask("/api/embed", {}) == (404, {"error": "not found"})
    assert server.ask("/api/chat", method="GET")[0] == 405
    assert "tiny:latest" in server.ask("/api/pull", {"model": "other"})[1]["error"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:11434", "Origin": "http://localhost:3000"}, 200),
        ({"Host": "[::1]:11434", "Origin": "app://editor"}, 200),
        ({"Host": "site.example"}, 403),
        ({"Origin": "https://site.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
    ids=str,
)
def test_other_sites_pages_are_refused(server, headers, status):
    assert server.ask("/api/version", method="GET", headers=headers)[0] == status


def test_models_come_and_go_without_a_restart(tmp_path, tiny):
    with serving(tmp_path / "not yet") as server:
        with closing(server.send("/", method="GET")) as connection:
            assert connection.getresponse().read() == b"Ollama is running"
        assert server.client.list().models == []
        server.models.mkdir()
        (file := server.models / "New.GGUF").write_bytes(tiny.read_bytes()[:-100])
        assert server.client.list().models == []
        with pytest.raises(ollama.ResponseError, match="truncated"):
            server.client.generate("new", "cat")
        shutil.copy(tiny, file)
        write_tiny_model(server.models / "parts.gguf", shard_tensors=9)
        assert {m.model for m in server.client.list().models} == {"New:latest", "parts:latest"}
        first = server.client.generate("new", "cat", options=GREEDY).response
        write_tiny_model(file, seed=1)
        assert server.client.generate("new", "cat", options=GREEDY).response != first
        assert server.client.generate("parts", "cat", options=GREEDY).response == first
        file.unlink()
        assert server.ask("/api/show", {"model": "new"})[0] == 404


def test_the_device_does_the_work_unless_a_request_asks_for_the_cpu(tmp_path, tiny, server):
    write_blobs(Path(__file__).parents[3] / "recipes" / "kernels.yaml", "posix", tmp_path / "blobs")
    expected = server.client.generate("tiny", "cat", options=GREEDY).response
    with serving(tiny.parent, "--device", "tSavorite", "--blobs", tmp_path / "blobs") as device:
        for options, offloads in [(GREEDY, True), (GREEDY | {"num_gpu": 0}, False)]:
            assert device.client.generate("tiny", "cat", options=options).response == expected
            line = next(line for line in device.process.stderr if "ops on the device" in line)
            assert ("with 0 ops" not in line) == offloads
            assert (device.client.ps().models[0].size_vram > 0) == offloads


def test_sigterm_ends_an_answer_with_an_error_and_exits_cleanly(long_model):
    with serving(long_model.parent) as server, closing(server.send("/api/generate", ENDLESS)) as c:
        response = c.getresponse()
        server.process.send_signal(signal.SIGTERM)
        assert json.loads(response.readlines()[-1]) == {"error": "the server is shutting down"}
        assert server.process.wait(60) == 0


def test_a_port_in_use_or_a_bad_model_stops_the_start(server, tiny, capsys):
    serve = ["serve", "--host", "127.0.0.1", "--port", str(server.port)]
    for flags, status, message in [
        ([], 1, "Address already in use"),
        (["--model", "a=missing.gguf"], 1, "no model at missing.gguf"),
        (["--model", f"a={__file__}"], 1, "not a GGUF file"),
        (["--model", f"a={tiny}", "--model", f"A:latest={tiny}"], 2, "twice"),
        (["--models", str(tiny)], 2, "is not a folder"),
    ]:
        assert main([*serve, *flags]) == status
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("", ("127.0.0.1", 11434)),
        (":8080", ("127.0.0.1", 8080)),
        (' "0.0.0.0"\r', ("0.0.0.0", 11434)),
        ("http://localhost:1/", ("localhost", 1)),
        ("http://localhost", ("localhost", 80)),
        ("::1", ("::1", 11434)),
        ("[::1]:2", ("::1", 2)),
    ],
)
def test_ollama_host(text, address):
    assert choose_address(None, None, text) == address


def test_flags_come_before_ollama_host():
    assert choose_address("::1", None, "localhost:5") == ("::1", 5)
    assert choose_address(None, 0, "localhost:5") == ("localhost", 0)
    assert choose_address("localhost:6", None, "https://a") == ("localhost", 6)


@pytest.mark.parametrize("text", ["a:port", "a:70000", "https://a", "[::1"])
def test_an_unusable_ollama_host(text):
    with pytest.raises(UsageError, match="OLLAMA_HOST"):
        choose_address(None, None, text)


@pytest.mark.full
def test_the_real_ollama_command_gets_answers(tool, smollm2, tmp_path):
    with serving(tmp_path, "--model", f"smol={smollm2}", "-c", "128") as server:

        def run(*args):
            return subprocess.run(
                [tool("ollama") / "bin" / "ollama", *args],
                env={"HOME": str(tmp_path), "OLLAMA_HOST": f"127.0.0.1:{server.port}"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=600,
            )

        question = [{"role": "user", "content": "Where is Amazon river?"}]
        abandoned = server.client.chat("smol", question, stream=True)
        next(abandoned)
        abandoned.close()
        with ThreadPoolExecutor() as pool:
            command = pool.submit(run, "run", "smol", "Where is Amazon river?")
            answer = server.client.chat("smol", question, options=GREEDY | {"num_predict": 24})
        assert "Amazon" in answer.message.content
        # The command has no flag for a seed, so its words vary.
        assert command.result().returncode == 0
        assert command.result().stdout.strip()
        assert "smol:latest" in run("list").stdout
        assert "134.52M" in run("show", "smol").stdout
        assert "It serves: smol:latest" in run("run", "other", "Hello").stderr
        assert "100% CPU" in run("ps").stdout
        assert run("stop", "smol").returncode == 0
