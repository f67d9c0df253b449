"""The catalogue, the blobs made from it, and reading them back."""

import hashlib
import os
import shutil
import struct
import zlib
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsipkg.build.kernels import blob_files, write_blobs
from tsipkg.errors import UsageError
from tsirt.device import open_device
from tsirt.device.blob import MAX_BLOB_BYTES, BlobError, decode, encode
from tsirt.device.program import WORDS, Instruction, ProgramError, execute, verify
from tsirt.device.tolerance import within_tolerance

# Mutated programs overflow and divide by zero.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def passes(blob, program):
    return all(
        within_tolerance(execute(program, check.inputs, check.parameter), check.expected, 1e-5)
        for check in blob.checks
    )


def sealed(content):
    return bytes(content) + struct.pack("<I", zlib.crc32(content))


def test_the_catalogue_names_the_blobs_of_a_real_release(recipes, shared):
    prefix = "ollama-arm64-release/blobs/"
    listing = (shared / "ollama-release-listing.txt").read_text().split()
    real = [n.removeprefix(prefix) for n in listing if n.startswith(prefix) and n.endswith(".blob")]
    assert sorted(blob_files(recipes / "kernels.yaml")) == sorted(real)


def test_blobs_have_the_same_bytes_on_every_machine(recipes, tmp_path):
    paths = write_blobs(recipes / "kernels.yaml", "fpga", tmp_path)
    assert len(paths) == 33
    # A change to the catalogue changes this. One to the layout also needs a new FORMAT_VERSION.
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    assert digest[:16] == "ae52a3b5657c2aad"


def test_decoding_loses_nothing(blob_folder, blobs):
    for blob in blobs:
        assert encode(blob) == (blob_folder / blob.file).read_bytes()


def test_checks_pass_each_program_and_no_change_of_one_word(blobs):
    for blob in blobs:
        assert passes(blob, blob.program), blob.file
        survivors = []
        for index, (original, _) in enumerate(blob.program):
            for word in set(WORDS) - {original}:
                changed = (*blob.program[:index], Instruction(word, 2), *blob.program[index + 1 :])
                try:
                    verify(changed, blob.inputs, tiled=blob.tile > 0)
                except ProgramError:
                    continue
                # After `a`, `dup` is another way to write `a`.
                if passes(blob, changed) and (original, word) != ("a", "dup"):
                    survivors.append((index, word))
        assert not survivors, blob.file


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("{op: ADDD, program: a b add}", r"kernels.yaml:2.*Did you mean 'ADD'"),
        ("{op: ADD, program: a b plus}", r"kernels.yaml:2.*'plus' is neither"),
        ("{op: ADD, program: a nan add}", "'nan' is neither"),
        ("{op: ADD, program: a 1e99 add}", "'1e99' is neither"),
        ("{op: ADD, program: a add}", "too few values"),
        ("{op: ADD, program: a b}", "must leave one value"),
        ("{op: ADD, program: a sum}", "shape of the result"),
        ("{op: NEG, program: b neg}", "reads 'b'"),
        ("{op: ADD, program: a b dot}", "do not fit"),
        ("{op: NEG, program: a a a a a a a a a}", "more than 8"),
        (f"{{op: NEG, program: a{' neg' * 64}}}", "longer than 64"),
        ("{op: MUL_MAT, program: a b dot c add}", "needs a tile"),
        ("{op: MUL_MAT, tile: 32, program: b b dot}", "do not fit"),
        ("{op: MUL_MAT, tile: 32, f16: true, program: a b dot}", "F32 MUL_MAT"),
        ("{op: NEG, program: a neg, file: ../out.blob}", "not of the form"),
        ("{op: NEG, program: a neg, f16: true, file: txe_k_16.blob}", "two kernels"),
    ],
)
def test_a_faulty_catalogue_is_explained_and_nothing_is_written(tmp_path, kernel, message):
    catalogue = tmp_path / "kernels.yaml"
    catalogue.write_text(f"kernels:\n  k: {kernel}\n")
    with pytest.raises(UsageError, match=message):
        write_blobs(catalogue, "posix", tmp_path / "blobs")
    assert list(tmp_path.iterdir()) == [catalogue]


def rewrite(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize("kernel", ["txe_abs", "txe_silu"], ids=["first", "other"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.unlink, "it is missing"),
        (rewrite(lambda data: b""), "not a simulated blob"),
        (rewrite(lambda data: b"\x7fELF" + data), "not a simulated blob"),
        (rewrite(lambda data: data[:-20]), "checksum"),
        (rewrite(lambda data: data[:-9] + b"\x55" + data[-8:]), "checksum"),
        (rewrite(lambda data: sealed(data[:-20])), "cut short"),
        (rewrite(lambda data: sealed(data)), "after its last check"),
        (rewrite(lambda data: data[:8] + b"\2\0" + data[10:]), "format version 2"),
        (lambda path: os.truncate(path, 64 * MAX_BLOB_BYTES), "larger than the limit"),
        (lambda path: shutil.copy(path.with_name("txe_neg.blob"), path), "it holds txe_neg"),
    ],
)
def test_a_bad_blob_is_named(blob_folder, tmp_path, kernel, damage, message):
    folder = shutil.copytree(blob_folder, tmp_path / "blobs")
    damage(folder / f"{kernel}.blob")
    with pytest.raises(BlobError, match=f"kernel {kernel} from .*{message}"):
        open_device(folder)


def test_a_folder_without_blobs_is_no_device(tmp_path):
    with pytest.raises(BlobError, match="No blobs in"):
        open_device(tmp_path / "absent")


def test_a_blob_without_checks_is_refused(blobs):
    with pytest.raises(BlobError, match="no check vectors"):
        encode(replace(blobs[0], checks=()))


@settings(max_examples=600)
@given(
    st.integers(0, 32),
    st.dictionaries(st.integers(8, 140), st.integers(0, 20) | st.integers(0, 255), max_size=3),
)
def test_fuzzed_blobs_are_refused_or_run(blobs, index, edits):
    # A short roster keeps the edits on the fields that decide what the reader does next.
    blob = replace(blobs[index], roster=(blobs[index].file,))
    content = bytearray(encode(blob)[:-4])
    for position, value in edits.items():
        content[position] = value
    try:
        fuzzed = decode(sealed(content))
    except BlobError:
        assert edits
    else:
        check = blob.checks[-1]
        assert execute(fuzzed.program, check.inputs).shape == check.expected.shape
