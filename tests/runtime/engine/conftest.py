import functools
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from tsipkg.build.kernels import write_blobs
from tsirt.device.settings import VARIABLE
from tsirt.header import read_header
from tsirt.tiny import write_tiny_model


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch, tmp_path):
    for name in (VARIABLE, "TSIRT_BLOBS", "TSIRT_VARIANT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(architecture)` is the path of its default model, which no test may change."""
    folder = tmp_path_factory.mktemp("tiny")
    return functools.cache(lambda name="llama": write_tiny_model(folder / f"{name}.gguf", name))


@pytest.fixture(params=["llama", "qwen2", "gemma3", "gemma4"])
def architecture(request):
    return request.param


@pytest.fixture(scope="session")
def blob_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle") / "blobs"
    write_blobs(Path(__file__).resolve().parents[3] / "recipes" / "kernels.yaml", "posix", folder)
    return folder


@pytest.fixture(scope="session")
def write_gguf():
    """Write any metadata and tensors. A tensor is an array, or raw bytes with their type."""

    def write(path, metadata, tensors=()):
        writer = gguf.GGUFWriter(path, metadata["general.architecture"])
        for key, value in metadata.items():
            if key != "general.architecture" and value is not None:
                value = value.tolist() if isinstance(value, np.ndarray) else value
                unsigned = type(value) is int and value >= 0
                kind = gguf.GGUFValueType.UINT32 if unsigned else gguf.GGUFValueType.get_type(value)
                writer.add_key_value(key, value, kind)
        for name, tensor in dict(tensors).items():
            if tensor is not None:
                data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
                writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path

    return write


@pytest.fixture(scope="session")
def tensors_of():
    """The tensors of an F32 model, by name."""

    def read(path):
        return {
            name: np.fromfile(path, np.float32, t.size, offset=t.offset).reshape(t.shape)
            for name, t in read_header(path).tensors.items()
        }

    return read


@pytest.fixture
def edited(write_gguf, tensors_of, tmp_path):
    """Copy an F32 model with some keys and tensors replaced or, by None, left out."""

    def copy(path, metadata=(), tensors=(), name="edited.gguf"):
        keys = dict(read_header(path).metadata) | dict(metadata)
        return write_gguf(tmp_path / name, keys, tensors_of(path) | dict(tensors))

    return copy


@pytest.fixture(scope="session")
def tsirt():
    """Run the real program, with stdin closed."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "tsirt", *map(str, arguments)]
        options = {"stdin": subprocess.DEVNULL, "timeout": 600} | options
        return subprocess.run(command, capture_output=True, encoding="utf-8", **options)

    return run
