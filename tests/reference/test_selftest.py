"""txe-selftest, built from the shipped sources, on sound and unsound blobs."""

import os
import random
import re
import shutil
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest

from tsipkg.build.kernels import write_blobs
from tsirt.device.blob import decode, encode, read_blobs
from tsirt.device.program import WORDS, Instruction, ProgramError, execute, verify


def failures(stack):
    done = stack.run("txe-selftest")
    assert done.returncode == 1, done.stderr
    assert "kernels passed" not in done.stdout
    return dict(re.findall(r"^FAILED (\w+): (.*)", done.stdout, re.MULTILINE))


@pytest.mark.parametrize("place", ["blobs", "bin/blobs"])
def test_every_kernel_passes(stack, tmp_path, place):
    stack.blobs.rename(tmp_path / place)
    done = stack.run("txe-selftest")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "defines: GGML_PERF=1 TRITON_ADD=0\ntl_tensor: 40 bytes\n" in done.stdout
    assert done.stdout.endswith("\n33 kernels passed\n")


@pytest.mark.parametrize(
    ("right", "wrong", "kernels", "reason"),
    [
        ("program: a b mul}", "program: a b add}", {"txe_mult", "txe_mult_16"}, "wrong result"),
        ("mean param add", "mean", {"txe_rms_norm", "txe_rms_norm_16"}, "wrong result"),
        (
            "64, program: a b dot c add",
            "64, program: a b dot",
            {"txe_mul_mat_tile_f32_k64"},
            "wrong",
        ),
        ("blob, program: a b add", "blob, program: a", {"txe_triton_add"}, "wrong result"),
        ("dup max sub ", "", {"txe_soft_max"}, "non-finite result"),
        ("program: a sqrt", "program: a neg sqrt", {"txe_sqrt", "txe_sqrt_16"}, "non-finite"),
    ],
)
def test_a_wrong_program_is_named(stack, tmp_path, right, wrong, kernels, reason):
    catalogue = tmp_path / "kernels.yaml"
    catalogue.write_text(stack.catalogue.read_text().replace(right, wrong))
    write_blobs(catalogue, "posix", stack.blobs)
    failed = failures(stack)
    assert set(failed) == kernels
    assert all(text.startswith(reason) for text in failed.values())


def test_every_bad_blob_is_named_in_one_run(stack, tmp_path):
    def rewrite(name, change):
        path = stack.blobs / f"{name}.blob"
        path.write_bytes(change(path.read_bytes()))

    def expect_infinity(data):
        blob = decode(data)
        check = replace(blob.checks[0], expected=blob.checks[0].expected * np.inf)
        return encode(replace(blob, checks=(check,)))

    rewrite("txe_abs", lambda data: data[:-9] + b"\x55" + data[-8:])
    rewrite("txe_add", lambda data: data[:-40])
    rewrite("txe_div", lambda data: data[:8] + b"\2\0" + data[10:])
    rewrite("txe_inv", lambda data: b"\x7fELF" + data)
    rewrite("txe_mult", expect_infinity)
    rewrite("txe_neg", lambda data: encode(replace(decode(data), target="fpga")))
    shutil.copy(stack.blobs / "txe_sin.blob", stack.blobs / "txe_silu.blob")
    os.truncate(stack.blobs / "txe_sub.blob", 2 << 20)
    shutil.rmtree(stack.blobs / "txe_triton_add")
    expected = {
        "txe_abs": "checksum",
        "txe_add": "cut short",
        "txe_div": "format version 2",
        "txe_inv": "not a simulated blob",
        "txe_mult": "non-finite",
        "txe_neg": "for fpga, not for posix",
        "txe_silu": "holds txe_sin",
        "txe_sub": "larger than the limit",
        "txe_triton_add": "missing",
    }
    failed = failures(stack)
    assert failed.keys() == expected.keys()
    assert all(reason in failed[kernel] for kernel, reason in expected.items()), failed


def test_nothing_to_run_is_no_pass(stack):
    shutil.rmtree(stack.blobs)
    absent = stack.run("txe-selftest")
    stack.blobs.mkdir()
    empty = stack.run("txe-selftest")
    assert (absent.returncode, empty.returncode) == (1, 1)
    assert "no blobs folder" in absent.stderr
    assert "no blobs in" in empty.stderr


def test_the_backend_beside_the_program_is_the_one_loaded(stack):
    (stack.bin / "libtensorlite-txe.so").write_text("damaged")
    done = stack.run("txe-selftest")
    assert done.returncode == 1
    assert str(stack.bin / "libtensorlite-txe.so") in done.stderr


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_cpp_and_python_agree_on_random_programs(stack):
    blobs, draw, written = read_blobs(stack.blobs), random.Random(0), 0
    # These amplify rounding beyond the tolerance. The catalogue's own programs cover them.
    words = ["a", "b", "a", "b", *(word for word in WORDS if word not in ("sin", "div"))]
    while written < 200:
        blob, file = draw.choice(blobs), f"random_{written}.blob"
        program = tuple(Instruction(draw.choice(words), 1.5) for _ in range(draw.randint(3, 7)))
        try:
            verify(program, blob.inputs, tiled=blob.tile > 0)
        except ProgramError:
            continue
        check = blob.checks[-1]
        expected = execute(program, check.inputs, check.parameter)
        if 0.01 < np.abs(expected).max() < 60_000:
            checks = (replace(check, expected=expected),)
            blob = replace(blob, file=file, roster=(file,), program=program, checks=checks)
            (stack.blobs / file).write_bytes(encode(blob))
            written += 1
    assert stack.run("txe-selftest").stdout.endswith("\n233 kernels passed\n")


def test_fuzzed_blobs_get_a_verdict_each(stack):
    blobs, draw = read_blobs(stack.blobs), random.Random(0)
    for number in range(1500):
        file = f"f{number}.blob"
        content = bytearray(encode(replace(draw.choice(blobs), file=file, roster=(file,)))[:-4])
        for _ in range(draw.randint(1, 3)):
            content[draw.randrange(8, 140)] = draw.randrange(draw.choice([20, 256]))
        (stack.blobs / file).write_bytes(content + struct.pack("<I", zlib.crc32(content)))
    failed = failures(stack)
    reasons = {reason.partition(":")[0] for reason in failed.values()}
    assert reasons >= {"damaged blob", "cannot run the program", "wrong result"}
    assert not any(kernel.startswith("txe_") for kernel in failed)


@pytest.mark.full
def test_gcc_8_builds_it_only_with_the_filesystem_library(build_stack):
    with pytest.raises(RuntimeError, match=r"undefined reference to .std::filesystem"):
        build_stack("gcc8", "")
    stack = build_stack("gcc8", "-O2 -DTMU_DEBUG", "-lstdc++fs")
    done = stack.run("txe-selftest")
    assert done.stdout.endswith("\n33 kernels passed\n")
    assert "TMU: m=2 n=3 k=128" in done.stderr
