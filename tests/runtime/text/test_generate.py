import subprocess

import numpy as np
import pytest

from tests.runtime.text.vocabularies import vocabulary
from tsirt.engine import Context, load_model
from tsirt.errors import TsirtError
from tsirt.generate import generate
from tsirt.header import read_header
from tsirt.text import load_tokenizer
from tsirt.text.sampling import Sampling

GREEDY = Sampling(temp=0)


class Script:
    """A model that says the given tokens."""

    def __init__(self, tokens, n_ctx=100):
        self.tokens, self.n_ctx, self.fed = iter(tokens), n_ctx, []

    def decode(self, tokens):
        self.fed.append(list(tokens))
        logits = np.zeros(1000, np.float32)
        logits[next(self.tokens)] = 1
        return logits


@pytest.fixture(params=["llama", "gpt2", "gemma4"])
def tokenizer(request):
    return load_tokenizer(vocabulary(request.param, add_space_prefix=False))


def test_a_character_split_across_tokens_is_streamed_whole(tokenizer):
    tokens = tokenizer.encode("aሀ𐌰", add_bos=False)
    steps = generate(Script(tokens), tokenizer, [1], GREEDY, len(tokens))
    assert [step.text for step in steps] == ["a", "", "", "ሀ", "", "", "", "𐌰"]


def test_a_broken_character_is_marked_and_one_cut_off_at_the_end_is_dropped(tokenizer):
    first, second, _, a = tokenizer.encode("ሀa", add_bos=False)
    steps = generate(Script([first, a, first, second]), tokenizer, [1], GREEDY, 4)
    assert [step.text for step in steps] == ["", "\ufffda", "", ""]


def test_an_end_token_is_the_last_step(tokenizer):
    [a] = tokenizer.encode("a", add_bos=False)
    model = Script([a, 4, a])
    steps = list(generate(model, tokenizer, [1, a], GREEDY))
    assert [(token, text, logits.argmax()) for token, text, logits in steps] == [
        (a, "a", a),
        (4, "", 4),
    ]
    assert model.fed == [[1, a], [a]]


@pytest.mark.parametrize(("n_predict", "count"), [(0, 0), (3, 3), (-1, 6), (99, 6)])
def test_it_stops_at_the_count_or_a_full_context(tokenizer, n_predict, count):
    steps = generate(Script([300] * 99, n_ctx=8), tokenizer, [1, 300], GREEDY, n_predict)
    assert len(list(steps)) == count


@pytest.mark.parametrize(("prompt", "message"), [([], "empty"), ([1] * 8, "8 tokens.*of 8")])
def test_a_prompt_that_cannot_be_continued_is_refused(tokenizer, prompt, message):
    with pytest.raises(TsirtError, match=message):
        next(generate(Script([], n_ctx=8), tokenizer, prompt, GREEDY))


@pytest.mark.full
@pytest.mark.parametrize(
    "options",
    [
        {"temp": 0, "repeat_penalty": 1.5, "repeat_last_n": 5},
        {"seed": 1},
        {"seed": 2, "temp": 1.5, "top_k": 8, "top_p": 0.8, "min_p": 0.1, "repeat_penalty": 1.3},
        {"seed": 3, "top_p": 0.5, "frequency_penalty": 0.2, "presence_penalty": 0.3},
    ],
    ids=str,
)
def test_the_same_options_and_seed_give_llama_cpps_text(tool, tiny, options):
    prompt = "My cat is old and the dog is"
    flags = [f"{word}" for key, value in options.items() for word in (f"--{key}", value)]
    argv = [tool("llama-cpp") / "bin" / "llama-completion", "-m", tiny, "-p", prompt, "-n", "48"]
    argv += [
        "-no-cnv",
        "--no-display-prompt",
        "-ctk",
        "f32",
        "-ctv",
        "f32",
        "-fa",
        "off",
        "-t",
        "1",
    ]
    argv += [flag.replace("_", "-") for flag in flags]
    expected = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    tokenizer = load_tokenizer(read_header(tiny).metadata)
    context = Context(load_model(tiny), n_ctx=128)
    steps = generate(context, tokenizer, tokenizer.encode(prompt), Sampling(**options), 48)
    assert "".join(step.text for step in steps) == expected.stdout.decode().rstrip("\n")
