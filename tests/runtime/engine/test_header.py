import random
import struct
import tracemalloc

import gguf
import numpy as np
import pytest

from tsirt import header as limits
from tsirt.engine import Context, load_model
from tsirt.engine.architecture import read_architecture
from tsirt.engine.memory import Footprint, Workload
from tsirt.errors import TsirtError
from tsirt.header import ModelError, read_header, tensor_type
from tsirt.tiny import write_tiny_model

U32, STRING, ARRAY = 4, 8, 9


def text(value):
    return struct.pack("<Q", len(value)) + value


def key(name, kind, payload):
    return text(name) + struct.pack("<I", kind) + payload


def array(name, kind, count, payload=b""):
    return key(name, ARRAY, struct.pack("<IQ", kind, count) + payload)


def tensor(name, dimensions, kind=0, offset=0):
    rank = len(dimensions)
    return text(name) + struct.pack(f"<I{rank}QIQ", rank, *dimensions, kind, offset)


def raw(keys=(), tensors=()):
    return b"".join([b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys)), *keys, *tensors])


def test_agrees_with_the_gguf_package(tiny, architecture):
    header, reader = read_header(tiny(architecture)), gguf.GGUFReader(tiny(architecture))
    ours = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in header.metadata.items()}
    assert ours == {k: f.contents() for k, f in reader.fields.items() if not k.startswith("GGUF.")}
    assert [(t.name, t.shape, t.offset, t.nbytes) for t in header.tensors.values()] == [
        (t.name, t.data.shape, t.data_offset, t.n_bytes) for t in reader.tensors
    ]


def test_storage_types_are_those_of_the_gguf_package():
    for kind, sizes in gguf.GGML_QUANT_SIZES.items():
        ours = tensor_type(kind.value)
        assert (ours.name, ours.block, ours.block_bytes) == (kind.name, *sizes)


def test_strings_that_are_not_utf8_keep_their_bytes(tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(raw([array(b"tokens", STRING, 3, text(b"\xff\0") + text(b"") + text(b"a"))]))
    tokens = read_header(path).metadata["tokens"]
    assert [token.encode(errors="surrogateescape") for token in tokens] == [b"\xff\0", b"", b"a"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html>", "not a GGUF file"),
        (b"version https://git-lfs", "git lfs pull"),
        (b"GGUF" + struct.pack("<IQQ", 4, 0, 0), "version 4"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "tensors, and the limit is 65536"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60), "keys, and the limit is 65536"),
        (raw([struct.pack("<Q", 2**63)]), "bytes in a string"),
        (raw([key(b"k", 99, b"")]), "unknown type 99"),
        (raw([key(b"k", U32, bytes(4))] * 2), "'k' appears twice"),
        (raw([array(b"k", ARRAY, 1)]), "unsupported type 9"),
        (raw([array(b"k", U32, 2**62)]), "truncated"),
        (raw([array(b"k", STRING, 2**40)]), "strings in arrays"),
        (raw([array(b"k", STRING, 2, struct.pack("<Q", 2**64 - 1))]), "truncated"),
        (raw([key(b"general.alignment", U32, bytes(4))]), "not a power of two"),
        (raw([array(b"general.alignment", U32, 0)]), "not a power of two"),
        (raw([key(b"split.count", U32, b"\xff" * 4)]), "split.count"),
        (raw([key(b"split.count", U32, b"\2\0\0\0")]), "NAME-00001-of-00002.gguf"),
        (raw(tensors=[tensor(b"t", [1] * 5)]), "dimensions in 't'"),
        (raw(tensors=[tensor(b"t", [0, 2**63])]), "elements in 't'"),
        (raw(tensors=[tensor(b"t", [32], kind=999)]), "unknown storage type 999"),
        (raw(tensors=[tensor(b"t", [33], kind=8)]), "whole Q8_0 blocks"),
        (raw(tensors=[tensor(b"t", [32], offset=4)]), "not aligned"),
        (raw(tensors=[tensor(b"t", [32])] * 2), "'t' appears twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_is_refused_by_name_and_cheaply(data, message, tmp_path):
    path = tmp_path / "bad.gguf"
    path.write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=message) as caught:
            read_header(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    assert str(path) in str(caught.value)


def test_a_header_past_the_size_limit_is_refused(tmp_path):
    path = tmp_path / "sparse.gguf"
    with path.open("wb") as file:
        file.write(raw([array(b"k", 0, limits.MAX_HEADER_BYTES)]))
        file.truncate(2 * limits.MAX_HEADER_BYTES)
    with pytest.raises(ModelError, match=f"bytes, and the limit is {limits.MAX_HEADER_BYTES}"):
        read_header(path)


def test_a_folder_or_an_absent_file_is_named(tmp_path):
    with pytest.raises(ModelError, match="is not a file"):
        read_header(tmp_path)
    with pytest.raises(ModelError, match=r"cannot read .*absent\.gguf"):
        read_header(tmp_path / "absent.gguf")


def test_a_file_cut_anywhere_is_said_to_be_truncated(tiny, tmp_path):
    data, path = tiny().read_bytes(), tmp_path / "cut.gguf"
    for size in [*range(120), *range(120, 16000, 97), len(data) // 2, len(data) - 1]:
        path.write_bytes(data[:size])
        with pytest.raises(ModelError, match="is truncated"):
            load_model(path)


def test_shards_give_the_logits_of_one_file(tiny, tmp_path):
    first = write_tiny_model(tmp_path / "model.gguf", shard_tensors=12)
    second = tmp_path / "model-00002-of-00002.gguf"
    assert read_header(first).tensors["output.weight"].path == second
    expected = Context(load_model(tiny())).decode([1, 300, 400])
    for shard in (first, second):
        logits = Context(load_model(shard)).decode([1, 300, 400])
        np.testing.assert_allclose(logits, expected, atol=1e-5)


def test_a_missing_or_wrong_shard_is_named(tmp_path):
    first = write_tiny_model(tmp_path / "model.gguf", shard_tensors=12)
    second = tmp_path / "model-00002-of-00002.gguf"
    second.write_bytes(first.read_bytes())
    with pytest.raises(ModelError, match=f"{second.name} is not shard 2 of 2"):
        read_header(first)
    second.unlink()
    with pytest.raises(ModelError, match=f"{second.name} is missing"):
        read_header(first)


def fuzz(source, path, seed, rounds):
    """Damage a header at random. Gives how many of the files were refused, and how many ran."""
    data = source.read_bytes()
    header = read_header(source)
    end = min(tensor.offset for tensor in header.tensors.values())
    # The numbers that follow the names matter most, and are a small share of the bytes.
    names = [text(name.encode()) for name in (*header.metadata, *header.tensors)]
    fields = [data.index(name) + len(name) for name in names]
    path.write_bytes(data)
    chance = random.Random(seed)
    refused = 0
    for _ in range(rounds):
        damaged = bytearray(data[: end + 64])
        for _ in range(chance.randint(1, 2)):
            at = chance.choice([chance.randrange(end), *[chance.choice(fields)] * 4])
            at += chance.choice([0, 4, 4, 4, 7, 8, 12, 20, 24])
            patch = chance.choice([bytes([chance.randrange(13)]), chance.randbytes(4), bytes(4)])
            damaged[at : at + len(patch)] = patch
        with path.open("r+b") as file:
            file.write(damaged)
        try:
            header = read_header(path)
            dict(header.metadata)
            Footprint(header, read_architecture(header.metadata), Workload(64)).layers_within(0)
            assert np.isfinite(Context(load_model(header), 16).decode([1, 300])).all()
        except TsirtError:
            refused += 1
    return refused, rounds - refused


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rounds", [200, pytest.param(3000, marks=pytest.mark.full)])
def test_a_damaged_header_runs_or_gets_a_message(tiny, architecture, rounds, tmp_path):
    refused, ran = fuzz(tiny(architecture), tmp_path / "fuzzed.gguf", rounds, rounds)
    assert refused > rounds / 2
    assert ran > 0
