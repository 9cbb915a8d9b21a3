"""What onnxruntime's quantizer makes of BERT's embeddings and attention, and of an LSTM."""

from __future__ import annotations

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import exact, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.attention import MILD, draw_padding, projected_attention
from archdiff.generators.ops.quantization import BYTES
from archdiff.generators.ops.quantized_layers import integer_sums, layer, scaled_product
from archdiff.generators.registry import Call
from archdiff.generators.schemas import CONTRIB

_STEPS = 60
"""How far stored numbers lie from their zero point. Sums of two products then saturate on no CPU."""


def _draw_stored(
    b: Builder, shape: tuple[int, ...], dtype: str, largest: float, each: tuple[int, ...] = ()
) -> list[Tensor]:
    """Bytes with their scale and zero point, for real numbers up to `largest`."""
    zero = 0 if dtype == "int8" else 128
    scale = b.weights(each, style=(largest / _STEPS / 2, largest / _STEPS))
    return [b.weights(shape, dtype, (zero - _STEPS, zero + _STEPS)), scale, b.constant(np.full(each, zero), dtype)]


def draw_attention(b: Builder, op: str, x: Tensor) -> Tensor:
    if b.large:  # the scores grow with the square of the length
        x = b.input(tuple(map(min, x.shape, (2, 257, 768))), x.dtype)
    (batch, length, width), heads = x.shape, b.choice((2, 1, 3))
    columns = 3 * heads * b.choice((4, 8, 3))
    each = (columns,) if b.one_in(2) else ()
    weights, scale, zero = _draw_stored(b, (width, columns), b.choice(BYTES), width**-0.5, each)
    bias, mask = b.weights((columns,), style=MILD), draw_padding(b, batch, length)
    inputs = (x, weights, bias, b.constant(1 / 128, "float32"), scale, mask, b.constant(128, "uint8"), zero)
    return b.add(op, *inputs, num_heads=heads, unidirectional=b.maybe(1))


@layer(f"{CONTRIB}QAttention", draw=draw_attention, dtypes=("uint8",), ranks=(3, 3), edges=("full",))
def attention(call: Call) -> Bounded:
    require(len(call.inputs) == 8, "a cache is not modelled")
    projected = scaled_product(integer_sums(call[0], call[6], call[1], call[7]), (call[3], call[4]), call[2])
    return projected_attention(call, projected, None, 5)


def draw_embedding(b: Builder, op: str, x: Tensor) -> Tensor:
    hidden, shape = b.width((4, 8, 17), 128), (min(x.shape[0], 4), min(x.shape[1], 128))
    rows = ((10,), (shape[1] + 2,), (2,), (), ())
    stored, scales, zeros = zip(*(_draw_stored(b, (*each, hidden), x.dtype, 1) for each in rows), strict=True)
    mask = b.feed((np.arange(shape[1]) < b.data((shape[0], 1), "int32", (1, shape[1]))).astype(np.int32))
    ids = (b.input(shape, "int32", (0, highest)) for highest in (9, 1))
    return b.add_many(op, 2, *ids, *stored, mask, *scales, *zeros, epsilon=1e-5)[0]


@layer(f"{CONTRIB}QEmbedLayerNormalization", draw=draw_embedding, ranks=(2, 2), main=2)
def embedding(call: Call) -> list[Bounded]:
    require(len({call[2 + i].dtype for i in range(5)}) == 1, "all tables have one type")
    require(call.outputs == 2, "both outputs are required")
    real = (call.using("DequantizeLinear", call[2 + i], call[8 + i], call[13 + i]) for i in range(5))
    y = call.using(f"{CONTRIB}EmbedLayerNormalization", call[0], call[1], *real, call[7], **call.attrs)
    return [y, exact(call.known(7).sum(1, np.int32))]


def draw_lstm(b: Builder, op: str, x: Tensor) -> Tensor:
    direction, hidden, dtype = b.maybe("reverse", "bidirectional"), b.choice((2, 3, 8)), b.choice(BYTES)
    passes, (_, batch, width) = 1 + (direction == "bidirectional"), x.shape
    each = (passes, 4 * hidden) if b.one_in(2) else (passes,)
    (weights, *grid), (recurrence, *other_grid) = (
        _draw_stored(b, (passes, rows, 4 * hidden), dtype, 1 / rows, each) for rows in (width, hidden)
    )
    bias = b.weights((passes, 8 * hidden), style=MILD)
    state = (b.input((passes, batch, hidden), style=MILD) for _ in range(2))
    inputs = (b.input((1, batch, width), style=MILD), weights, recurrence, bias, None, *state, None, *grid, *other_grid)
    return b.add(op, *inputs, hidden_size=hidden, direction=direction)


@layer(f"{CONTRIB}DynamicQuantizeLSTM", draw=draw_lstm, dtypes=("float32",), ranks=(3, 3))
def lstm(call: Call) -> Bounded:
    require(call[0].shape[0] == 1 and call.outputs == 1, "only one step is modelled, since each quantizes its state")

    def real(position: int, grid: int) -> Bounded:
        scale, zero = (moved(lambda v: v.reshape(len(v), 1, -1), call[grid + i]) for i in range(2))
        steps = exact(call.known(position).astype(np.float32) - zero.value.astype(np.float32))
        return moved(np.matrix_transpose, bounds.times(steps, scale))

    def on_some_grid(x: Bounded) -> Bounded:
        """Off by up to a step: half for its own rounding, and half for that of the zero point."""
        return bounds.widened(x, np.full(x.shape, 2 * bounds.reach(x).max() / 254))

    inputs = (on_some_grid(call[0]), real(1, 8), real(2, 10), call[3], None, on_some_grid(call[5]), call[6])
    return call.using("LSTM", *inputs, **call.attrs)
