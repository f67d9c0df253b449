import functools
import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.projects import ROOT
from tests.smoke.bundles import pack
from tsipkg.build.kernels import write_blobs
from tsipkg.smoke.validation import stage
from tsipkg.smoke.validation.matrix import load_matrix
from tsipkg.smoke.validation.plan import plan
from tsipkg.toolchain.environments import host_arch
from tsirt.tiny import write_tiny_model


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return functools.cache(lambda name="llama": write_tiny_model(folder / f"{name}.gguf", name))


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """`bundle(fault)` is an archive whose programs are `faulty.py`."""
    blobs = tmp_path_factory.mktemp("kernels") / "blobs"
    write_blobs(ROOT / "recipes/kernels.yaml", "posix", blobs)
    launcher = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "${{0%/*}}/faulty.py" "$0" "$@"\n'

    @functools.cache
    def make(fault="", programs=("llama-completion", "tsirt"), arch=None):
        content = {f"blobs/{path.relative_to(blobs)}": path for path in blobs.rglob("*.blob")}
        content |= {"fault.txt": fault, "faulty.py": Path(__file__).with_name("faulty.py")}
        content |= dict.fromkeys(programs, launcher)
        folder = tmp_path_factory.mktemp("bundle")
        return pack(folder, content, {"devices": ["tSavorite"]}, arch or host_arch()).archive

    return make


@pytest.fixture
def matrix_file(tmp_path, tiny):
    def write(**matrix):
        path = tmp_path / "matrix.yaml"
        path.write_text(json.dumps({"models": {"tiny": tiny()}} | matrix, default=str))
        return path

    return write


@pytest.fixture
def validate(matrix_file, tmp_path):
    """Validate the matrix that the keywords state, and return the results."""

    def run(old=None, **matrix):
        stated = load_matrix(matrix_file(**matrix))
        return stage.validate(stated, plan(stated, list, old), tmp_path / "work").results

    return run
