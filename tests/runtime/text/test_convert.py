import json
import os
import subprocess

import numpy as np
import pytest

from tests.runtime.text.checkpoints import (
    BYTE_LEVEL,
    CONFIG,
    reference_logits,
    tokenizer_json,
    write_checkpoint,
    write_json,
    write_safetensors,
)
from tests.runtime.text.vocabularies import mixed_text, shared_cases, vocabulary
from tsirt.cli import main
from tsirt.convert import convert
from tsirt.engine import Context, load_model
from tsirt.errors import TsirtError
from tsirt.header import read_header
from tsirt.text import load_tokenizer

TOKENS = list(range(20, 620, 25))
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
# The four wavelengths are 6.3, 29.7, 140 and 664: under 64 / 4, between, and over 64 / 1.
BLEND = (64 / (2 * np.pi * 500**0.25) - 1) / 3
LLAMA3_DIVISORS = [1, 1 / (BLEND + (1 - BLEND) / 8), 8, 8]


@pytest.fixture
def folder(tmp_path):
    write_checkpoint(tmp_path / "model")
    return tmp_path / "model"


def converted(folder, outtype="f32"):
    convert(folder, folder.parent / "out.gguf", "test", outtype)
    return folder.parent / "out.gguf"


def error_of(model, expected):

    logits = Context(load_model(model), n_ctx=64).decode(TOKENS)
    return np.abs(logits - expected).max() / np.abs(expected).max()


def edit(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


@pytest.mark.parametrize(
    ("changes", "divisors"),
    [
        ({}, [1] * 4),
        ({"dtype": "BF16", "tie_word_embeddings": True}, [1] * 4),
        ({"dtype": "F16", "model_type": "mistral", "head_dim": 16}, [1] * 8),
        ({"model_type": "qwen2"}, [1] * 4),
        ({"rope_scaling": {"type": "linear", "factor": 4}}, [4] * 4),
        ({"rope_scaling": LLAMA3}, LLAMA3_DIVISORS),
        ({"rope_theta": None, "rope_parameters": LLAMA3 | {"rope_theta": 500}}, LLAMA3_DIVISORS),
    ],
    ids=["llama", "tied bf16", "mistral f16", "qwen2", "linear", "llama3", "rope_parameters"],
)
def test_the_gguf_computes_what_the_checkpoint_does(tmp_path, changes, divisors):
    weights = write_checkpoint(tmp_path / "model", **changes)
    assert (
        error_of(converted(tmp_path / "model"), reference_logits(weights, TOKENS, divisors)) < 1e-3
    )


@pytest.mark.parametrize("outtype", ["f16", "bf16", "q8_0"])
def test_smaller_storage_types(tmp_path, outtype):
    weights = write_checkpoint(tmp_path / "model")
    model = converted(tmp_path / "model", outtype)
    tensors = read_header(model).tensors
    assert tensors["blk.0.attn_q.weight"].type.name == outtype.upper()
    assert tensors["output_norm.weight"].type.name == "F32"
    assert error_of(model, reference_logits(weights, TOKENS, [1] * 4)) < 0.05


def test_shards_and_files_saved_on_windows_give_the_same_bytes(tmp_path):
    weights = write_checkpoint(folder := tmp_path / "model")
    expected = converted(folder).read_bytes()
    (folder / "model.safetensors").unlink()
    places = {name: f"part-{number % 2}.safetensors" for number, name in enumerate(weights)}
    for file in set(places.values()):
        write_safetensors(folder / file, {n: w for n, w in weights.items() if places[n] == file})
    write_json(folder / "model.safetensors.index.json", {"weight_map": places})
    (folder / "config.json").write_text(json.dumps(CONFIG, indent=1), "utf-8-sig", newline="\r\n")
    assert converted(folder).read_bytes() == expected
    (folder / "part-1.safetensors").unlink()
    with pytest.raises(TsirtError, match=r"has no part-1\.safetensors"):
        converted(folder)


def test_the_tokenizer_and_template_are_carried_over(folder):
    settings = {
        "bos_token": {"content": "<s>"},
        "chat_template": [{"name": "default", "template": "T"}],
    }
    write_json(folder / "tokenizer_config.json", settings)
    single = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
    edit(
        folder / "tokenizer.json",
        pre_tokenizer={"type": "Sequence", "pretokenizers": [{"type": "Digits"}, BYTE_LEVEL]},
        post_processor={"type": "TemplateProcessing", "single": single},
    )
    metadata = read_header(converted(folder)).metadata
    expected = load_tokenizer(vocabulary("gpt2", pre="smollm", add_bos_token=True))
    assert load_tokenizer(metadata).encode(mixed_text(0)) == expected.encode(mixed_text(0))
    assert len(metadata["tokenizer.ggml.tokens"]) == CONFIG["vocab_size"]
    assert metadata["tokenizer.ggml.eos_token_id"] == 2
    assert metadata["tokenizer.chat_template"] == "T"
    (folder / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfa\r\nb")
    assert read_header(converted(folder)).metadata["tokenizer.chat_template"] == "a\nb"


@pytest.mark.parametrize(("digits", "name"), [(r"\p{N}{1,3}", "llama-bpe"), (r"\p{N}", "qwen2")])
def test_a_split_pattern_gets_its_name(folder, digits, name):
    pattern = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}"
    pattern += r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    steps = [{"type": "Split", "pattern": {"Regex": pattern}}, BYTE_LEVEL | {"use_regex": False}]
    edit(folder / "tokenizer.json", pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
    assert read_header(converted(folder)).metadata["tokenizer.ggml.pre"] == name


def test_sentencepiece_scores_follow_the_order_of_merges(tmp_path):
    write_checkpoint(folder := tmp_path / "model")
    kinds = [2, 1, 1, 1, 1, 1, 1]
    metadata = vocabulary("llama", tokens=["<unk>", *"▁abc", "ab", "bc"], token_type=kinds)
    write_json(folder / "tokenizer.json", tokenizer_json(metadata, ["b c", "a b"]))
    assert load_tokenizer(read_header(converted(folder)).metadata).encode("abc") == [2, 6]


def test_llamas_own_vocabulary_survives_the_way_through_tokenizer_json(tmp_path, shared):
    metadata = read_header(shared / "tokenizers" / "ggml-vocab-llama-spm.gguf").metadata
    scores = dict(
        zip(*(metadata[f"tokenizer.ggml.{k}"] for k in ("tokens", "scores")), strict=True)
    )
    merges = [
        [text[:cut], text[cut:]]
        for text in sorted(scores, key=lambda text: -scores[text])
        for cut in range(1, len(text))
        if text[:cut] in scores and text[cut:] in scores
    ]
    write_checkpoint(folder := tmp_path / "model", vocab_size=32000)
    normalizer = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}]}
    write_json(folder / "tokenizer.json", tokenizer_json(metadata, merges, normalizer=normalizer))
    tokenizer = load_tokenizer(read_header(converted(folder)).metadata)
    cases = shared_cases(shared, "llama-spm")
    assert [(text, tokenizer.encode(text, add_bos=False)) for text, _ in cases] == cases


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", b"{", "config.json is not valid JSON"),
        ("config.json", b"[" * 100_000, "config.json is not valid JSON"),
        ("config.json", {"model_type": "gpt2"}, "model of type 'gpt2'"),
        ("config.json", {"hidden_size": "wide"}, "whole number for hidden_size"),
        ("config.json", {"rope_scaling": {"type": "yarn"}}, "rope scaling 'yarn'"),
        ("config.json", {"num_hidden_layers": 10**9}, "layers.2.input_layernorm.weight is missing"),
        ("config.json", {"num_hidden_layers": 1}, "cannot convert the tensor model.layers.1"),
        ("config.json", {"intermediate_size": 8}, r"has the shape \(48, 32\)"),
        ("model.safetensors", None, "only safetensors"),
        ("model.safetensors", b"version https://git-lfs", "Git LFS pointer"),
        ("model.safetensors", slice(-1), "cut short"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", b"{}", "not laid out as a Hugging Face model's"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Whitespace"}}, "pre-tokenizer.*Whitespace"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_folder_that_cannot_be_converted_leaves_the_old_output(folder, file, change, message):
    output = converted(folder)
    before, path = output.read_bytes(), folder / file
    if change is None:
        path.unlink()
    elif isinstance(change, dict):
        edit(path, **change)
    else:
        path.write_bytes(path.read_bytes()[change] if isinstance(change, slice) else change)
    with pytest.raises(TsirtError, match=message):
        converted(folder)
    assert output.read_bytes() == before
    assert sorted(path.name for path in output.parent.iterdir()) == ["model", "out.gguf"]


def test_what_a_killed_conversion_left_is_removed(folder):
    dead, live = (folder.parent / f".out.gguf.{pid}.part" for pid in (2**23, os.getppid()))
    dead.touch()
    live.touch()
    converted(folder)
    assert (dead.exists(), live.exists()) == (False, True)


def test_the_command_replaces_only_a_gguf_file(folder, capsys):
    argv = ["convert", str(folder), "-o"]
    output = folder.parent / "new" / "out.gguf"
    assert [main([*argv, str(output)]), main([*argv, str(output), "--outtype", "F16"])] == [0, 0]
    assert read_header(output).tensors["token_embd.weight"].type.name == "F16"
    assert main([*argv, str(folder / "model.safetensors")]) == 2
    assert "is no GGUF file" in capsys.readouterr().err


@pytest.mark.full
def test_llama_cpp_runs_the_converted_smollm2(tool, smollm2):
    argv = [tool("llama-cpp") / "bin" / "llama-completion", "-m", smollm2, "-no-cnv"]
    argv += ["-p", "My cat's name is", "--temp", "0", "-n", "4", "-c", "256"]
    result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    assert result.stdout.strip() == b"My cat's name is Luna. She's"
