import json
import subprocess
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.runtime.text.vocabularies import (
    CORPUS,
    mixed_text,
    shared_cases,
    vocabulary,
    write_vocabulary,
)
from tsirt.cli import main
from tsirt.errors import TsirtError
from tsirt.header import read_header
from tsirt.text import load_tokenizer
from tsirt.text.merging import merge
from tsirt.text.words import RULES, split_words

KINDS = ["llama", "gpt2", "gemma4"]


def texts_of(tokenizer, *args, **options):
    return [tokenizer.vocabulary.texts[token] for token in tokenizer.encode(*args, **options)]


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_every_case_of_llama_cpps_test_data(shared, name):
    metadata = read_header(shared / "tokenizers" / f"ggml-vocab-{name}.gguf").metadata
    tokenizer, cases = load_tokenizer(metadata), shared_cases(shared, name)
    assert len(cases) > 40
    assert [(text, tokenizer.encode(text, add_bos=False)) for text, _ in cases] == cases


@pytest.mark.parametrize("kind", KINDS)
@given(st.text(st.characters(codec="utf-8", exclude_characters="▁") | st.sampled_from(CORPUS)))
def test_the_pieces_of_any_text_spell_it(kind, text):
    tokenizer = load_tokenizer(vocabulary(kind, add_space_prefix=False))
    tokens = tokenizer.encode(text, parse_special=False)
    assert b"".join(map(tokenizer.piece, tokens)) == text.encode()


@given(st.text("ab", max_size=24), st.dictionaries(st.text("ab", max_size=4), st.integers(0, 3)))
def test_the_heap_merges_as_the_plain_definition_does(word, ranks):
    ranks = {"ab": 2, "aa": 2} | ranks
    symbols = list(word)
    while pairs := [
        (ranks[a + b], i) for i, (a, b) in enumerate(pairwise(symbols)) if a + b in ranks
    ]:
        _, i = min(pairs)
        symbols[i : i + 2] = [symbols[i] + symbols[i + 1]]
    assert merge(word, lambda a, b: ranks.get(a + b)) == symbols


@pytest.mark.parametrize("name", ["default", "smollm", "falcon", "llama3", "qwen2", "tekken"])
def test_the_shortcut_for_ascii_cuts_the_same_words(name):
    text = mixed_text(0).encode("ascii", "ignore").decode()
    text += "".join(f"a{c}A{c}1{c}.{c} {c}{c}" for c in map(chr, range(128))) + "\na"
    longer = split_words(text + " é", RULES[name])
    assert [*split_words(text, RULES[name]), " é"] == longer


def test_one_long_word_takes_at_most_three_lookups_a_character():
    lookups = []
    symbols = merge("a" * 4096, lambda a, b: lookups.append(1) or len(a + b))
    assert symbols == ["a" * 4096]
    assert len(lookups) <= 3 * 4096


def test_without_a_pre_key_punctuation_and_digits_are_cut_as_llama_cpps_default_does():
    merges = ["' s", "3 4", "4 5"]
    tokens = [*"'s12345", "'s", "34", "45"]

    def words(**keys):
        kinds = np.ones(len(tokens), np.int32)
        metadata = vocabulary("gpt2", tokens=tokens, token_type=kinds, merges=merges, **keys)
        return texts_of(load_tokenizer(metadata), "'s12345")

    assert words() == words(pre="") == ["'", "s", "1", "2", "3", "45"]
    assert words(pre="gpt-2") == ["'s", "1", "2", "34", "5"]


@pytest.mark.parametrize("kind", KINDS)
def test_special_tokens(kind):
    tokenizer = load_tokenizer(vocabulary(kind))
    text = "<|im_start|><note><|im_end|>"
    assert texts_of(tokenizer, text, add_bos=False) == ["<|im_start|>", "<note>", "<|im_end|>"]
    plain = texts_of(tokenizer, text, parse_special=False)
    assert "<note>" in plain
    assert "<|im_end|>" not in plain
    assert texts_of(tokenizer, "<note><long>")[-1] == "te><long>"
    assert [tokenizer.piece(token) for token in (4, 5)] == [b"", b"<note>"]
    assert tokenizer.piece(4, special=True) == b"<|im_end|>"
    assert [token for token in range(300) if tokenizer.is_end(token)] == [2, 4]


@pytest.mark.parametrize(
    ("kind", "keys", "expected"),
    [
        ("llama", {}, [1]),
        ("llama", {"add_bos_token": False}, []),
        ("llama", {"add_eos_token": True}, [1, 2]),
        ("gpt2", {"pre": "qwen2"}, []),
        ("gpt2", {"pre": "llama-bpe"}, [1]),
        ("gemma4", {"add_bos_token": False}, [1]),
    ],
)
def test_the_model_decides_on_bos(kind, keys, expected):
    tokenizer = load_tokenizer(vocabulary(kind, **keys))
    assert tokenizer.encode("") == expected
    assert tokenizer.encode("", add_bos=False) == []


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        ("bert", {}, "unsupported tokenizer 'bert'"),
        ("gpt2", {"pre": "chameleon"}, "pre-tokenizer 'chameleon'"),
        ("gpt2", {"merges": None}, "merges is missing"),
        ("llama", {"tokens": np.arange(3)}, "tokens is missing or is not a list of strings"),
        ("llama", {"add_bos_token": np.ones(2)}, "add_bos_token is neither"),
        ("llama", {"scores": np.zeros(3)}, "scores does not hold one number"),
        ("llama", {"token_type": "normal"}, "token_type does not hold one number"),
    ],
)
def test_a_vocabulary_that_cannot_be_used_is_named(kind, keys, message):
    with pytest.raises(TsirtError, match=message):
        load_tokenizer(vocabulary(kind, **keys))


def test_text_that_is_not_unicode_is_refused():
    with pytest.raises(TsirtError, match="not valid UTF-8 at character 1"):
        load_tokenizer(vocabulary("gpt2")).encode("a\udcff")


def test_the_command_takes_a_file_as_it_is_but_for_a_bom(tmp_path, capfd):
    metadata, text = vocabulary("llama"), "C:\\new\r\n<s>ሀ \n"
    argv = ["tokenize", "-m", str(write_vocabulary(tmp_path / "v.gguf", metadata))]
    (file := tmp_path / "text").write_bytes(text.encode("utf-8-sig"))
    assert main([*argv, "-f", str(file), "--ids", "--no-bos"]) == 0
    assert json.loads(capfd.readouterr().out) == load_tokenizer(metadata).encode(text, False)
    assert main([*argv, "-p", "ሀ"]) == 0
    shown = [line.partition(" -> ")[2] for line in capfd.readouterr().out.splitlines()]
    assert shown == ["'<s>'", "' '", r"b'\xe1'", r"b'\x88'", r"b'\x80'"]
    file.write_bytes(text.encode("utf-16"))
    assert main([*argv, "-f", str(file)]) == 2
    assert "is not UTF-8 at byte 0" in capfd.readouterr().err


def agrees_with_llama_cpp(tool, model, tmp_path):
    tokenizer = load_tokenizer(read_header(model).metadata)
    for seed, flags in enumerate([[], ["--no-parse-special", "--no-bos"]]):
        text = mixed_text(seed)
        (file := tmp_path / "text").write_bytes(text.encode())
        program = tool("llama-cpp") / "bin" / "llama-tokenize"
        argv = [program, "-m", model, "-f", file, "--ids", "--no-escape", "--log-disable", *flags]
        expected = json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)
        assert tokenizer.encode(text, False if flags else None, not flags) == expected


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        *((kind, {}) for kind in KINDS),
        ("llama", {"add_space_prefix": False, "add_eos_token": True}),
        ("gemma4", {"add_bos_token": False}),
        *(("gpt2", {"pre": name}) for name in RULES),
    ],
    ids=str,
)
def test_each_kind_agrees_with_llama_tokenize(tool, tmp_path, kind, keys):
    model = write_vocabulary(tmp_path / "vocabulary.gguf", vocabulary(kind, **keys))
    agrees_with_llama_cpp(tool, model, tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_real_vocabularies_agree_with_llama_tokenize(tool, shared, tmp_path, name):
    agrees_with_llama_cpp(tool, shared / "tokenizers" / f"ggml-vocab-{name}.gguf", tmp_path)


@pytest.mark.full
def test_smollm2_agrees_with_llama_tokenize(tool, smollm2, tmp_path):
    agrees_with_llama_cpp(tool, smollm2, tmp_path)
