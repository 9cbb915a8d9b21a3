"""Ops that see the bytes of their input, which they must take as little-endian on any machine."""

from __future__ import annotations

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.dtypes import FLOATS, INTEGERS, ORDINARY, STRING
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB

_NUMBERS = (*FLOATS, *INTEGERS)
_WORD = 0xFFFFFFFF


def _stored(call: Call) -> tuple[np.ndarray, np.ndarray | None]:
    """The input in its own type, and where its bits are open: a zero may have either sign, and NaN any payload."""
    x = call.known(0)
    require(call[0].dtype in ORDINARY or call[0].dtype == STRING, "narrow types are not modelled")
    return call[0].rounded(), (x == 0) | np.isnan(x) if bounds.is_float(call[0]) else None


def draw_bit_cast(b: Builder, op: str, x: Tensor) -> Tensor:
    dtype = b.choice([dtype for dtype in map(np.dtype, _NUMBERS) if dtype.itemsize == x.bounded.dtype.itemsize])
    return b.add(op, x, to=np_dtype_to_tensor_dtype(dtype))


@op("BitCast", draw=draw_bit_cast, dtypes=_NUMBERS, specials="all", group="rare", weight=2)
def bit_cast(call: Call) -> Bounded:
    (data, unsure), dtype = _stored(call), tensor_dtype_to_np_dtype(call.attr("to"))
    require(dtype in ORDINARY and dtype.kind != "b", "only numbers are modelled")
    require(dtype.itemsize == data.itemsize, "the widths differ")
    result = bounds.exact(data.view(dtype))
    return result if unsure is None else bounds.widened(result, np.where(unsure, np.inf, 0.0))


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) & _WORD


def murmur3(key: bytes, seed: int) -> int:
    """MurmurHash3_x86_32."""
    state = seed & _WORD
    for start in range(0, len(key), 4):
        block = key[start : start + 4]
        state ^= _rotated(int.from_bytes(block, "little") * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD
        if len(block) == 4:
            state = _rotated(state, 13) * 5 + 0xE6546B64 & _WORD
    state ^= len(key)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & _WORD
    return state


def draw_hash(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, seed=b.maybe(1, 42, 2**31 - 1), positive=b.choice((1, 0)))


_KEYS = ("string", "int32", "uint32", "int64", "uint64", "float32", "float64")


@op(f"{CONTRIB}MurmurHash3", draw=draw_hash, dtypes=_KEYS, ranks=(1, 3), specials="all", group="text", weight=2)
def hashed(call: Call) -> Bounded:
    data, unsure = _stored(call)
    if data.dtype == STRING:
        keys = [text.encode() for text in data.flat]
    else:
        keys = [row.tobytes() for row in data.astype(data.dtype.newbyteorder("<")).reshape(-1, 1)]
    hashes = np.array([murmur3(key, call.attr("seed", 0)) for key in keys], np.uint32).reshape(data.shape)
    return bounds.doubted(hashes if call.attrs["positive"] else hashes.view(np.int32), unsure)
