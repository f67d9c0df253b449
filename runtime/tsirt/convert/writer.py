"""Writes the GGUF file, holding one tensor in memory at a time."""

import glob
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from tsirt.convert.checkpoint import read_json, read_weights
from tsirt.convert.network import Tensor, network_metadata, network_tensors, read_network
from tsirt.convert.vocabulary import tokenizer_metadata
from tsirt.errors import TsirtError

Type = gguf.GGMLQuantizationType


def check_config(folder: Path) -> None:
    """Refuse, from config.json alone, a kind of model that `convert` does not know."""
    with _reading(folder):
        read_network(read_json(folder / "config.json"))


def convert(folder: Path, output: Path, name: str, outtype: str = "f32") -> None:
    """Write the model in `folder` to `output`, with matrices in f32, f16, bf16 or q8_0."""
    with _reading(folder):
        config = read_json(folder / "config.json")
        network = read_network(config)
        tensors = network_tensors(network, read_weights(folder))
        metadata = {
            "general.name": name,
            "general.file_type": int(_file_type(outtype)),
            "general.quantization_version": gguf.GGML_QUANT_VERSION,
            **network_metadata(network),
            **tokenizer_metadata(folder, config, network.vocabulary),
        }
    aside = output.parent / f".{output.name}.{os.getpid()}.part"
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(output)
        try:
            _write(
                aside,
                network.architecture,
                metadata,
                tensors,
                gguf.GGMLQuantizationType[outtype.upper()],
            )
            aside.replace(output)
        finally:
            aside.unlink(missing_ok=True)
    except OSError as error:
        raise TsirtError(f"cannot write {output}: {error.strerror or error}") from None


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TsirtError(f"cannot read {error.filename}: {error.strerror}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise TsirtError(
            f"the files in {folder} are not laid out as a Hugging Face model's "
            f"({type(error).__name__}: {error}); download them again"
        ) from None


def _remove_abandoned(output: Path) -> None:
    """A conversion that was killed leaves a file as large as the model."""
    for part in output.parent.glob(f".{glob.escape(output.name)}.*.part"):
        writer = part.suffixes[-2].lstrip(".")
        if writer.isdigit() and not Path("/proc", writer).exists():
            part.unlink(missing_ok=True)


def _file_type(outtype: str) -> gguf.LlamaFileType:
    return gguf.LlamaFileType["ALL_F32" if outtype == "f32" else f"MOSTLY_{outtype.upper()}"]


def _write(
    path: Path, architecture: str, metadata: dict[str, Any], tensors: list[Tensor], wanted: Type
) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        # llama.cpp wants counts unsigned, and the library would make them signed.
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else None
        writer.add_key_value(key, value, kind or gguf.GGUFValueType.get_type(value))
    types = [_stored_type(tensor, wanted) for tensor in tensors]
    for tensor, stored in zip(tensors, types, strict=True):
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, stored)
        writer.add_tensor_info(tensor.name, shape, np.dtype(np.uint8), math.prod(shape), stored)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor, stored in zip(tensors, types, strict=True):
            writer.write_tensor_data(gguf.quantize(tensor.read(), stored))
    finally:
        writer.close()
    with path.open("rb") as written:
        os.fsync(written.fileno())


def _stored_type(tensor: Tensor, wanted: Type) -> Type:
    if len(tensor.shape) == 1:
        return Type.F32
    block, _ = gguf.GGML_QUANT_SIZES[wanted]
    return Type.F16 if tensor.shape[-1] % block else wanted
