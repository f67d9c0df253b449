"""tsirt's commands at a given size. Each case sets itself up and names the runs that it timed."""

import json
import random
import re
import string
import subprocess
import time
from pathlib import Path

import requests

from benchmarks.checkpoints import write_checkpoint
from benchmarks.inference import device_options
from benchmarks.lab import TSIRT, Lab, Sample, environment, require
from benchmarks.task_sizes import Timings
from tsipkg import process

_VOCABULARY, _LAYERS, _PROMPT = 1000, 2, 8


def _convert(lab: Lab, vocabulary: int = _VOCABULARY, layers: int = _LAYERS) -> tuple[Sample, Path]:
    folder = write_checkpoint(lab.folder("checkpoint"), vocabulary, layers)
    model = folder / "model.gguf"
    return lab.timed(TSIRT, "convert", folder, "-o", model), model


def _serve(lab: Lab, model: Path, prompt: str, context: int) -> Sample:
    """From starting a server on loopback to the end of its first answer."""
    argv = [str(TSIRT), "serve", "-m", f"m={model}", "--host", "127.0.0.1", "--port", "0"]
    options = {"num_predict": 4, "num_ctx": context}
    request = {"model": "m", "prompt": prompt, "raw": True, "stream": False, "options": options}
    began = time.perf_counter()
    with (
        process.started(argv, cwd=lab.scratch, env=environment(), stderr=subprocess.PIPE) as server,
        requests.Session() as session,
    ):
        assert server.stderr
        said = (re.search(rb"listening on (\S+)", line) for line in server.stderr)
        address = next((found[1].decode() for found in said if found), "")
        require(address, "the server did not start")
        session.trust_env = False
        answer = session.post(f"{address}/api/generate", data=json.dumps(request), timeout=600)
        seconds = time.perf_counter() - began
        require(answer.ok and answer.json()["eval_count"], f"the server said {answer.text[:200]}")
        status = Path(f"/proc/{server.pid}/status").read_text()
    return Sample(seconds, int(status.partition("VmHWM:")[2].split()[0]) * 1024)


def _generating(lab: Lab, model: Path, tokens: int = _PROMPT) -> Timings:
    context = tokens + 16
    prompt = "".join(f" {c}" for c in random.Random(0).choices(string.ascii_lowercase, k=tokens))
    sized = ("-m", model, "-c", context)
    run = (TSIRT, "run", *sized, "-p", prompt, "-n", 4, "--temp", 0)
    yield "tsirt plan", lab.timed(TSIRT, "plan", *sized)
    yield "tsirt run", lab.timed(*run)
    yield "tsirt run, on the device", lab.timed(*run, *device_options(lab))
    yield "tsirt bench", lab.timed(TSIRT, "bench", *sized, "-p", tokens, "-n", 4, "-r", 1)
    yield "tsirt serve", _serve(lab, model, prompt, context)


def vocabulary(lab: Lab, tokens: int) -> Timings:
    sample, model = _convert(lab, vocabulary=256 + tokens)
    yield "tsirt convert", sample
    yield "tsirt tokenize", lab.timed(TSIRT, "tokenize", "-m", model, "-p", "My cat", "--ids")
    yield from _generating(lab, model)


def layers(lab: Lab, count: int) -> Timings:
    sample, model = _convert(lab, layers=count)
    yield "tsirt convert", sample
    yield from _generating(lab, model)


def context(lab: Lab, tokens: int) -> Timings:
    return _generating(lab, _convert(lab)[1], tokens)


def text(lab: Lab, kilobytes: int) -> Timings:
    _, model = _convert(lab, vocabulary=20_000)
    letters = random.Random(0).choices(string.ascii_lowercase + " " * 5, k=kilobytes * 1000)
    (file := model.with_name("text")).write_text("".join(letters))
    yield "tsirt tokenize", lab.timed(TSIRT, "tokenize", "-m", model, "-f", file, "--ids")
