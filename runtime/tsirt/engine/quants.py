"""Stored blocks to F32. gguf knows every type; the commonest are done here, with fewer passes."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tsirt.engine.kernels import Floats
from tsirt.header import TensorType

Bytes = NDArray[np.uint8]


def dequantise(data: Bytes, kind: TensorType, out: Floats) -> None:
    """Write the values of the rows in `data` to `out`. Both are contiguous."""
    # A damaged scale is reported later, as non-finite logits.
    with np.errstate(all="ignore"):
        if kind.name == "BF16":
            np.left_shift(data.view(np.uint16), 16, out=out.view(np.uint32), dtype=np.uint32)
        elif kind.name in ("F32", "F16"):
            out[...] = data.view(f"f{kind.block_bytes}")
        elif decode := _DECODERS.get(kind.name):
            decode(data.reshape(-1, kind.block_bytes), out.reshape(-1, kind.block))
        else:
            from gguf import GGMLQuantizationType, dequantize

            out[...] = dequantize(data, GGMLQuantizationType(kind.code))


def _half(blocks: Bytes, offset: int) -> Floats:
    return blocks[:, offset : offset + 2].view(np.float16).astype(np.float32)


def _fields(packed: Bytes, run: int, bits: int) -> Bytes:
    """Each `run` bytes give a run of their lowest `bits` bits, then of the next, and so on."""
    runs = np.ascontiguousarray(packed).reshape(-1, run)
    fields = np.empty((len(runs), 8 // bits), f"V{run}")
    for index in range(8 // bits):
        # As one wide element a run is copied at once, where numpy would loop over its bytes.
        fields[:, index] = ((runs >> (bits * index)) & (2**bits - 1)).view(fields.dtype)[:, 0]
    return fields.view(np.uint8).reshape(len(packed), -1)


def _q8_0(blocks: Bytes, out: Floats) -> None:
    out[...] = blocks[:, 2:].view(np.int8)
    out *= _half(blocks, 0)


def _q4_k(blocks: Bytes, out: Floats) -> None:
    """Eight groups of 32, each with a 6-bit scale and a 6-bit minimum, packed into 12 bytes."""
    first = blocks[:, 4:12].reshape(-1, 2, 4)
    last = _fields(blocks[:, 12:16], 4, 4).reshape(-1, 2, 4) | (first >> 6 << 4)
    factors = np.concatenate([first & 63, last], axis=2)
    out[...] = _fields(blocks[:, 16:], 32, 4)
    groups = out.reshape(-1, 8, 32)
    groups *= (_half(blocks, 0) * factors[:, 0])[..., None]
    groups -= (_half(blocks, 2) * factors[:, 1])[..., None]


def _q6_k(blocks: Bytes, out: Floats) -> None:
    """Sixteen groups of 16, each with a signed scale; four low bits and two high lie apart."""
    levels = _fields(blocks[:, :128], 64, 4) | (_fields(blocks[:, 128:192], 32, 2) * 16)
    out[...] = levels.view(np.int8) - 32
    groups = out.reshape(-1, 16, 16)
    groups *= (_half(blocks, 208) * blocks[:, 192:208].view(np.int8))[..., None]


_DECODERS: dict[str, Callable[[Bytes, Floats], None]] = {
    "Q8_0": _q8_0,
    "Q4_K": _q4_k,
    "Q6_K": _q6_k,
}
