"""tsirt beside conda-forge's llama.cpp, and the simulated device beside the CPU."""

import json
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.lab import THREADS, TSIRT, Lab, peer_programs, require
from benchmarks.results import Row, compare, seconds
from tsipkg.build.kernels import write_blobs
from tsipkg.shipped_data import RECIPES
from tsipkg.smoke.model import find_model
from tsipkg.smoke.validation.matrix import DEFAULT_MODEL
from tsirt.tiny import write_tiny_model

# The flags with which releases are validated. Neither side sets up more context than it needs.
GREEDY = (
    *("--temp", 0, "--repeat-penalty", 1.5, "-b", 1024, "--top-k", 50, "--top-p", 0.9),
    *("--repeat-last-n", 5, "--no-warmup", "--no-conversation", "-c", 1024, "-t", THREADS),
)
FOUR_TOKENS = ("-p", "My cat's name is", "-n", 4)
_STORY = "My cat's name is Luna, and she sleeps in the warm sun near a small green tree. "


def device_options(lab: Lab) -> list[object]:
    folder = lab.folder("device") / "blobs"
    write_blobs(RECIPES / "kernels.yaml", "posix", folder)
    return ["--device", "tSavorite", "--blobs", folder]


def _model(lab: Lab) -> Path:
    if lab.tiny and not lab.model:
        # Q8_0 needs rows that are multiples of 32.
        widths = {"embedding_length": 64, "feed_forward_length": 128}
        return write_tiny_model(lab.folder("model") / "tiny.gguf", hyperparameters=widths)
    return find_model(lab.model or DEFAULT_MODEL).path


def _speeds(lab: Lab, *argv: object) -> list[float]:
    """Tokens a second in each test of one run of `tsirt bench` or `llama-bench`."""
    tests = json.loads(lab.timed(*argv, "-t", THREADS, "-r", 3).out)
    require(all(test["n_threads"] == THREADS for test in tests), "the thread counts differ")
    return [statistics.median(test["samples_ts"]) for test in tests]


def runtime(lab: Lab) -> Iterator[Row]:
    model, llama = _model(lab), peer_programs("llama-cpp")
    subject = f"Runtime: {model.stem}, {THREADS} threads"
    run = partial(lab.timed, TSIRT, "run", "-m", model, *GREEDY)
    completion = [llama / "llama-completion", "-m", model, *GREEDY, *FOUR_TOKENS, "--fit", "off"]
    ours, theirs = lab.in_turns(
        partial(run, *FOUR_TOKENS, "--device", "none"), partial(lab.timed, *completion), runs=5
    )
    texts = {sample.out.strip() for sample in ours + theirs}
    require(len(texts) == 1, f"tsirt and llama.cpp write different texts: {texts}")
    what = "tsirt run, start to fourth token"
    yield compare(subject, what, seconds(ours), "at most", 1.5, "llama-completion", seconds(theirs))

    quantised = lab.folder("model") / "q8_0.gguf"
    lab.timed(llama / "llama-quantize", model, quantised, "Q8_0")
    for path, prompt, targets in (
        (model, 256, {"Prompt speed, 256 tokens": 2, "Generation speed, F32": 1.0}),
        (quantised, 0, {"Generation speed, Q8_0": 0.8}),
    ):
        test = ("-m", path, "-p", prompt, "-n", 64)
        mine, peers = lab.in_turns(
            partial(_speeds, lab, TSIRT, "bench", *test, "--device", "none", "--json"),
            partial(_speeds, lab, llama / "llama-bench", *test, "-o", "json"),
            runs=3,
            warm_up=False,
        )
        for index, (what, target) in enumerate(targets.items()):
            own, peer = ([speeds[index] for speeds in side] for side in (mine, peers))
            yield compare(subject, what, own, "at least", target, "llama-bench", peer, "tokens/s")
    quantised.unlink()

    device = device_options(lab)
    # Start-up is most of the short run, and would hide a slow device.
    for what, job in (
        ("Simulated device, start to fourth token", FOUR_TOKENS),
        ("Simulated device, long prompt and 32 tokens", ("-p", (_STORY * 13).strip(), "-n", 32)),
    ):
        ours, cpu = lab.in_turns(
            partial(run, *job, *device), partial(run, *job, "--device", "none"), runs=3
        )
        require(ours[0].out == cpu[0].out, "the device and the CPU write different texts")
        require("OPU" in ours[0].err, "no op ran on the device")
        yield compare(subject, what, seconds(ours), "at most", 2, "our CPU backend", seconds(cpu))
