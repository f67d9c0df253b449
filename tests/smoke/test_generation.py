"""Driving llama.cpp-style programs, and judging their text against tsirt's."""

import shlex
from dataclasses import replace

import numpy as np
import pytest

from tests.projects import tsipkg, write_tree
from tests.smoke.bundles import pack
from tsipkg.errors import TsipkgError
from tsipkg.smoke.divergence import judge, logit_deviation
from tsipkg.smoke.generation import PROMPT, continuation
from tsipkg.smoke.logs import ALIGNMENT_WARNING
from tsipkg.smoke.model import find_model
from tsipkg.smoke.result import read_result
from tsipkg.smoke.stage import smoke
from tsirt.header import read_header
from tsirt.text import load_tokenizer


@pytest.fixture(scope="module")
def reference():
    return find_model(None).reference(120)


@pytest.fixture(scope="module")
def token(reference):
    tokenizer = load_tokenizer(read_header(reference.request.model).metadata)
    return lambda word: tokenizer.vocabulary.texts.index(word.replace(" ", "▁"))


def saying(reference, token, words, rival, gap):
    """A generation of `words`, with `rival` as (step, word) behind by `gap` of the best logit."""
    tokens = [token(word) for word in words]
    logits = np.zeros_like(reference.steps.logits)
    logits[range(len(tokens)), tokens] = 10
    logits[rival[0], token(rival[1])] = 10 * (1 - gap)
    steps = replace(reference.steps, tokens=tokens, logits=logits)
    return replace(reference, text="".join(words), steps=steps)


WORDS = [" red", " a", " dog", " runs"]


@pytest.mark.parametrize(
    ("text", "rival", "gap", "index", "near_tie"),
    [
        (" red a fish sleeps", (2, " fish"), 0.001, 2, True),
        (" red a fish sleeps", (2, " fish"), 0.1, 2, False),
        (" red a fish sleeps", (2, " bird"), 0.001, 2, False),
        (" red and dog runs", (1, " and"), 0.001, 1, True),
        (" red a fish runs", (0, " r"), 0.001, 2, False),
        (" red a dog", (3, "</s>"), 0.001, 3, True),
        (" red a dog", (3, " fish"), 0.001, 3, False),
        (" red a dog runs home", (3, " fish"), 0.001, 3, False),
        ("", (3, " fish"), 0.001, 0, False),
        # The penalty for repeating ` red` is what keeps it well behind.
        (" red a red runs", (2, " red"), 0.001, 2, False),
    ],
)
def test_a_text_is_judged_by_the_margin(reference, token, text, rival, gap, index, near_tie):
    divergence = judge(saying(reference, token, WORDS, rival, gap), text)
    assert (divergence.index, divergence.near_tie) == (index, near_tie)


def test_two_runs_of_tsirt_are_compared_up_to_where_they_part(reference, token):
    first = saying(reference, token, WORDS, (2, " fish"), 0.0002)
    second = saying(reference, token, [" red", " a", " fish", " sleeps"], (2, " dog"), 0.0002)
    assert judge(first, first) is None and judge(first, first.text + "\n") is None
    assert "token 3 is ' fish', not ' dog', at a margin of 0.02%" in str(judge(first, second))
    assert logit_deviation(first.steps, second.steps) == pytest.approx(0.0002, rel=0.01)
    second.steps.logits[1, 0] = np.nan
    assert logit_deviation(first.steps, second.steps) == np.inf


@pytest.mark.parametrize("name", ["tsavorite-detail-table.log", "tsavorite-release-table.log"])
def test_the_text_is_found_in_real_output(shared, name):
    output = (shared / "logs" / name).read_text()
    assert continuation(output, PROMPT) == " Tim. He has"


def old_llama(text, before=""):
    """A program of the time before --device and --no-conversation, which refuses them."""
    return f"""#!/bin/sh
        [ "$1" != --help ] || {{ echo '-m FILE -p TEXT -n, --n-predict N --temp N'; exit; }}
        [ "$1 $3 $5 $6 $7 $8 $#" = '-m -p --n-predict 4 --temp 0.0 8' ] || exit 9
        {before}
        printf 'A banner\\n %s%s\\n\\n' "$4" {shlex.quote(text)}
    """


def test_an_old_program_gets_only_the_flags_it_has(reference, tmp_path):
    result = smoke(pack(tmp_path, {"llama-cli": old_llama(reference.text)}))
    assert [(check.name, check.detail) for check in result.checks] == [
        ("llama-cli on the CPU", f"{reference.text!r}, as the reference")
    ]
    named = pack(tmp_path, {"main": old_llama(" wrong")}, {"generator": "main"})
    with pytest.raises(TsipkgError, match=r"main on the CPU: it generated ' wrong' where"):
        smoke(named)
    assert smoke(pack(tmp_path, {"llama-cli": old_llama(" wrong")}, {"generator": "none"})).passed


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (f"echo '{ALIGNMENT_WARNING} at 4' >&2", "1 warnings of unaligned"),
        ("echo 'Failed to allocate 99 in DRAM...' >&2; exit 134", "Failed to allocate 99 in DRAM"),
        ("yes '> '", "output cap"),
    ],
)
def test_the_right_text_does_not_excuse_a_fault(reference, tmp_path, before, cause):
    with pytest.raises(TsipkgError, match=cause):
        smoke(pack(tmp_path, {"llama-cli": old_llama(reference.text, before)}))


def test_a_device_that_does_no_work_fails(reference, tmp_path):
    table = "=== GGML Perf Summary ===\n Op Target Runs TSI_KERNEL-RUN Total us Avg us\n"
    script = old_llama(reference.text).replace("|| exit 9", "|| true")

    def ran_on(target):
        program = script + f"echo '{table}  ADD  {target}  4  4  8  2.0' >&2\n"
        return smoke(pack(tmp_path, {"llama-cli": program}, {"devices": ["tSavorite"]}))

    assert [check.name for check in ran_on("OPU").checks][1] == "llama-cli on tSavorite"
    with pytest.raises(TsipkgError, match="gave the device tSavorite no work"):
        ran_on("CPU")


@pytest.mark.full
@pytest.mark.parametrize("program", ["llama-completion", "llama-cli", "llama-server"])
def test_real_llama_cpp_agrees_with_tsirt(tool, reference, tmp_path, program):
    recipe = f"""
        extends: linux
        name: llama
        version: 1
        targets: {{fpga: , posix: {{glibc: 2.34}}}}
        bundle:
          files: [{tool("llama-cpp")}/bin/{program}]
          may_hold_paths: ["lib*"]
    """
    if program == "llama-server":
        recipe += """
          service: {command: "llama-server --port ${port}", port: 8080, health: /health}
        smoke:
          service: {api: llama-server, arguments: [-m, "${model}"]}
        """
    tsipkg(write_tree(tmp_path, {"tsipkg.yaml": recipe}), "release")
    result = read_result(next(tmp_path.glob("dist/*.tar.gz")))
    assert result.checks[0].detail == f"{reference.text!r}, as the reference"
    assert result.executed == (program,)
