"""onnxruntime's ops over weights that are quantized in blocks, as language models have them."""

from __future__ import annotations

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.linear import draw_columns
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB

_SCALES = (0.002, 0.03)
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)
_CODE_BOOKS = ((*_FP4, *(-each for each in _FP4)), _NF4)
"""What the 16 codes of bitsandbytes stand for, by quant_type."""


def unpacked(data: np.ndarray, bits: int) -> np.ndarray:
    """Along the last axis, the first number from a byte's lowest bits."""
    require(data.dtype == np.uint8, "packed numbers are bytes")
    fields = data[..., None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return fields.reshape(*data.shape[:-1], -1)


def draw_matmul(b: Builder, op: str, x: Tensor) -> Tensor:
    if not b.nodes and not b.large and b.one_in(2):
        x = b.input((*x.shape[:-1], b.choice((32, 64, 48, 130))), x.dtype, "plain")
    inner, bits, block = x.shape[-1], b.choice((4, 4, 8)), b.choice((16, 32, 32, 64, 128))
    columns, blocks = draw_columns(b, x.shape), -(-inner // block)
    weights = b.weights((columns, blocks, block * bits // 8), "uint8", "full")
    scales = b.weights((columns, blocks), x.dtype, _SCALES)
    zeros = b.weights((columns, -(-blocks * bits // 8)), "uint8", "full") if b.one_in(2) else None
    bias = b.weights((columns,), x.dtype) if b.one_in(3) else None
    level = b.maybe(1, 4)
    return b.add(
        op, x, weights, scales, zeros, None, bias, K=inner, N=columns, bits=bits, block_size=block, accuracy_level=level
    )


@op(
    f"{CONTRIB}MatMulNBits",
    draw=draw_matmul,
    dtypes=("float32", "float16"),
    ranks=(2, 3),
    empty=False,
    group="transformer",
    weight=5,
)
def matmul(call: Call) -> Bounded:
    x, (inner, columns, bits, block) = call[0], (call.attrs[name] for name in ("K", "N", "bits", "block_size"))
    blocks, level = -(-inner // block), call.attr("accuracy_level", 0)
    require(call.optional(4) is None and level in (0, 1, 4) and x.shape[-1] == inner, "it is not modelled")
    steps = unpacked(call.known(1), bits).reshape(columns, blocks, block)
    zeros = unpacked(call.known(3), bits)[:, :blocks, None] if call.optional(3) else np.array(1 << bits - 1)
    scales = call.known(2).reshape(columns, blocks, 1)

    def matrix(each: np.ndarray) -> np.ndarray:
        return (each * scales).reshape(columns, -1)[:, :inner].T

    # The zero points' share may be summed apart from the weights'.
    rounding = (inner + 2) * bounds.working_unit(x.dtype) * matrix(steps + zeros)
    weights = bounds.rounded(matrix(steps - zeros), x.dtype, rounding)
    if level == 4:  # it may quantize each block of x to int8
        padded = np.pad(bounds.reach(x), [(0, 0)] * (len(x.shape) - 1) + [(0, -inner % block)])
        half_step = padded.reshape(*x.shape[:-1], blocks, block).max(-1) * 0.51 / 127
        x = bounds.widened(x, np.repeat(half_step, block, -1)[..., :inner])
    y = call.using("MatMul", x, weights)
    return bounds.plus(y, call[5]) if call.optional(5) else y


def draw_coded_matmul(b: Builder, op: str, x: Tensor) -> Tensor:
    inner, columns, block = x.shape[-1], draw_columns(b, x.shape), b.choice((16, 32, 64, 128, 256))
    codes = b.weights((-(-inner * columns // 2),), "uint8", "full")
    largest = b.weights((-(-inner * columns // block),), x.dtype, (0.1, 2))
    return b.add(op, x, codes, largest, K=inner, N=columns, block_size=block, quant_type=b.integer(0, 1))


@op(f"{CONTRIB}MatMulBnb4", draw=draw_coded_matmul, dtypes=("float32",), ranks=(2, 3), empty=False, group="transformer")
def coded_matmul(call: Call) -> Bounded:
    inner, columns, block, kind = (call.attrs[name] for name in ("K", "N", "block_size", "quant_type"))
    places, packed = np.arange(inner * columns), call.known(1)
    require(packed.shape == ((places.size + 1) // 2,) and call[0].shape[-1] == inner, "two codes in each byte")
    codes = unpacked(packed, 4)[places ^ 1]  # the first is in the high bits
    weights = np.array(_CODE_BOOKS[kind])[codes] * call.known(2)[places // block]
    return call.using("MatMul", call[0], bounds.rounded(weights.reshape(columns, inner).T, call[0].dtype, steps=2))


def draw_gather(b: Builder, op: str, x: Tensor) -> Tensor:
    rows, block, blocks = b.choice((3, 1, 10)), b.choice((16, 32)), b.choice((1, 2, 3))
    dtype = b.choice(("uint4", "int4", "uint8"))
    table, zeros = (b.weights((rows, width), dtype) for width in (block * blocks, blocks))
    ids = b.input(b.shape(2)[:1], b.choice(("int64", "int32")), (-rows, rows - 1))
    attrs = {"block_size": block, "gather_axis": 0, "quantize_axis": 1, "bits": 8 if dtype == "uint8" else None}
    return b.add(op, table, ids, b.weights((rows, blocks), x.dtype, _SCALES), zeros, **attrs)


@op(
    f"{CONTRIB}GatherBlockQuantized",
    draw=draw_gather,
    dtypes=("float32", "float16"),
    main=2,
    since=21,
    group="transformer",
)
def gather(call: Call) -> Bounded:
    whole = ("uint8",) if call.attr("bits") == 8 else ("int4", "uint4")
    require(call[0].dtype == call[3].dtype and call[0].dtype.name in whole, "packed bytes are not modelled")
    require((call.attrs["gather_axis"], call.attrs["quantize_axis"]) == (0, 1), "only rows are modelled")
    table = call.using("DequantizeLinear", call[0], call[2], call[3], axis=1, block_size=call.attrs["block_size"])
    return call.using("Gather", table, call[1])
