"""Whole blocks of real networks, spelled out in ONNX's ops as exporters write them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from hypothesis.strategies import SearchStrategy

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.families.steps import first_success, menu_of
from archdiff.generators.focus import OLDEST_OPSET, Focus
from archdiff.generators.growth import is_damped, require_expressible
from archdiff.generators.model import Model
from archdiff.generators.ops.attention import MILD
from archdiff.generators.ops.detection import suppressed
from archdiff.generators.ops.reductions import add_reduction

MASKED = -100
"""Real models have -10000, but that would multiply the error bound of the mask until nothing is checked."""


def block_models(focus: Focus) -> SearchStrategy[Model]:
    return built(_build, focus)


def _build(b: Builder) -> Model:
    model = b.finish(first_success(b, _block))
    if not b.old_opset:
        return model
    # Exports leave the batch and the length open, and with fixed ones another rewrite comes first.
    inputs = tuple(replace(x, dynamic_batch=False, dynamic_axes=(0, 1)) for x in model.graph.inputs)
    return Model.of(replace(model.graph, inputs=inputs))


def _block(b: Builder) -> Tensor:
    b.old_opset = 0
    y = b.choice(_BLOCKS)(b)
    require(not is_damped(b, 0), "a known fault")
    require_expressible(b)
    return y


def _number(b: Builder, value: float) -> Tensor:
    return b.constant(value, "float32")


def _trained(b: Builder, shape: tuple[int, ...], inputs: int) -> Tensor:
    """Weights that keep their layer's output about as large as its input."""
    return b.weights(shape, style=(-(inputs**-0.5), inputs**-0.5))


def _dense(b: Builder, x: Tensor, width: int, biased: bool = True) -> Tensor:
    y = b.add("MatMul", x, _trained(b, (x.shape[-1], width), x.shape[-1]))
    return b.add("Add", y, b.weights((width,), style=MILD)) if biased else y


def _normalized(b: Builder, x: Tensor, centered: bool = True) -> Tensor:
    scale = b.weights(x.shape[-1:], style=(0.5, 1.5))
    if centered and b.supports("LayerNormalization", "float32") and b.one_in(2):
        return b.add("LayerNormalization", x, scale, b.weights(x.shape[-1:], style=MILD))
    if centered:
        x = b.add("Sub", x, add_reduction(b, "ReduceMean", x, [-1]))
    variance = add_reduction(b, "ReduceMean", b.add("Pow", x, _number(b, 2)), [-1])
    y = b.add("Mul", b.add("Div", x, b.add("Sqrt", b.add("Add", variance, _number(b, 1e-5)))), scale)
    return b.add("Add", y, b.weights(x.shape[-1:], style=MILD)) if centered else y


def _swish(b: Builder, x: Tensor) -> Tensor:
    return b.add("Mul", x, b.add("Sigmoid", x))


def _tokens(b: Builder, width: int) -> Tensor:
    """Fed as they are, or embedded from their ids."""
    batch, length = b.choice((1, 2)), b.width((3, 1, 4, 9), 128)
    if not b.one_in(3):
        return b.input((batch, length, width), style=MILD)
    words = b.add("Gather", b.weights((11, width), style=MILD), b.input((batch, length), "int64", (0, 10)))
    return b.add("Add", words, b.weights((1, length, width), style=MILD))


def _self_attention(b: Builder) -> Tensor:
    heads, size = b.choice((2, 1, 4)), b.width((4, 8, 3), 32)
    x = _tokens(b, heads * size)
    y = _attended(b, _normalized(b, x) if b.one_in(2) else x, heads, masked=bool(b.integer(0, 2)))
    return _normalized(b, y) if b.one_in(2) else y


def _encoder(b: Builder) -> Tensor:
    """BERT's embeddings and first attention. Optimizers know them in opset 12, in which BERT was exported."""
    if not b.nodes and not b.plain and b.integer(0, 2):
        b.opset, b.old_opset = OLDEST_OPSET, 12
    heads, size, shape = b.choice((2, 4)), b.width((4, 8), 32), (b.choice((1, 2)), b.width((3, 4, 9), 128))
    words, segments = (
        b.add("Gather", b.weights((rows, heads * size), style=MILD), b.input(shape, "int64", (0, rows - 1)))
        for rows in (11, 2)
    )
    places = b.input(shape, "int64", (0, shape[1] - 1))
    positions = b.add("Gather", b.weights((shape[1], heads * size), style=MILD), places)
    x = _normalized(b, b.add("Add", b.add("Add", words, positions), segments))
    return _attended(b, x, heads, masked=True)


def _attended(b: Builder, x: Tensor, heads: int, masked: bool) -> Tensor:
    size = x.shape[-1] // heads
    q, k, v = (
        b.add("Transpose", b.add("Reshape", _dense(b, x, heads * size), b.ints([0, 0, heads, size])), perm=order)
        for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
    )
    scores = b.add("Div", b.add("MatMul", q, k), _number(b, math.sqrt(size)))
    if masked:
        lengths = b.data((x.shape[0], 1), "int64", (1, x.shape[1]))
        mask = b.feed((np.arange(x.shape[1]) < lengths).astype(np.int64))
        mask = b.cast(b.add("Unsqueeze", b.add("Unsqueeze", mask, b.ints([1])), b.ints([2])), "float32")
        scores = b.add("Add", scores, b.add("Mul", b.add("Sub", _number(b, 1), mask), _number(b, MASKED)))
    mixed = b.add("Transpose", b.add("MatMul", b.add("Softmax", scores, axis=3), v), perm=(0, 2, 1, 3))
    return b.add("Add", _dense(b, b.add("Reshape", mixed, b.ints([0, 0, heads * size])), heads * size), x)


def _feed_forward(b: Builder) -> Tensor:
    """BERT's, or the gated one of newer language models."""
    width = b.width((8, 4, 17), 96)
    x = _tokens(b, width)
    if b.one_in(2):
        normal = _normalized(b, x, centered=False)
        gated = b.add("Mul", _swish(b, _dense(b, normal, 2 * width, False)), _dense(b, normal, 2 * width, False))
        return b.add("Add", x, _dense(b, gated, width, False))
    wide = _dense(b, x, 2 * width)
    gate = b.add("Add", b.add("Erf", b.add("Div", wide, _number(b, math.sqrt(2)))), _number(b, 1))
    return _normalized(b, b.add("Add", _dense(b, b.add("Mul", b.add("Mul", wide, gate), _number(b, 0.5)), width), x))


def _convolved(b: Builder, x: Tensor, filters: int, side: int = 1, group: int = 1, stride: int = 1) -> Tensor:
    """With its batch normalization, folded or not."""
    shape, folded = (filters, x.shape[1] // group, side, side), b.one_in(2)
    bias = b.weights((filters,), style=MILD) if folded else None
    attrs = {"kernel_shape": (side, side), "pads": (side // 2,) * 4, "strides": (stride, stride), "group": group}
    y = b.add("Conv", x, _trained(b, shape, math.prod(shape[1:])), bias, **attrs)
    styles = ((0.5, 1.5), MILD, MILD, (0.5, 2))
    return y if folded else b.add("BatchNormalization", y, *(b.weights((filters,), style=style) for style in styles))


def _image(b: Builder) -> Tensor:
    side = b.width((4, 7, 6), 33)
    return b.input((b.choice((1, 1, 2)), b.width((8, 3, 4, 16), 33), side, side), style=MILD)


def _inverted_residual(b: Builder) -> Tensor:
    """MobileNet's: expand, filter each channel, perhaps squeeze and excite, and project."""
    x, stride, smooth = _image(b), b.choice((1, 1, 2)), b.one_in(2)

    def activated(y: Tensor) -> Tensor:
        return _swish(b, y) if smooth else b.add("Clip", y, _number(b, 0), _number(b, 6))

    wide = 2 * x.shape[1]
    y = activated(_convolved(b, activated(_convolved(b, x, wide)), wide, b.choice((3, 5)), wide, stride))
    if b.one_in(2):
        squeezed = b.add("Relu", _convolved(b, b.add("GlobalAveragePool", y), 4))
        y = b.add("Mul", y, b.add(b.choice(("Sigmoid", "HardSigmoid")), _convolved(b, squeezed, wide)))
    y = _convolved(b, y, x.shape[1])
    return b.add("Add", x, y) if stride == 1 else y


def _residual(b: Builder) -> Tensor:
    """ResNet's, and then a classifier's head or a decoder's step up."""
    x = _image(b)
    y = _convolved(b, b.add("Relu", _convolved(b, x, x.shape[1], 3)), x.shape[1], b.choice((1, 3)))
    y = b.add("Relu", b.add("Add", y, x))
    pooled = b.add("MaxPool", y, kernel_shape=(2, 2), strides=(2, 2))
    if b.one_in(2) and y.shape[2] % 2 == 0:
        return b.add("Concat", b.add("Resize", pooled, None, b.constant((1, 1, 2, 2), "float32")), y, axis=1)
    return b.add("Softmax", _dense(b, b.add("Flatten", b.add("GlobalAveragePool", pooled)), 5), axis=1)


def _recurrent_cell(b: Builder) -> Tensor:
    """An LSTM's, unrolled."""
    batch, size = b.width((1, 2, 3), 64), b.width((4, 3, 8), 96)
    hidden, memory = (b.input((batch, size), style=MILD) for _ in range(2))
    for _ in range(b.choice((1, 2))):
        gates = _dense(b, b.add("Concat", b.input((batch, 5), style=MILD), hidden, axis=1), 4 * size)
        write, keep, new, show = b.add_many("Split", 4, gates, b.ints([size] * 4), axis=1)
        written = b.add("Mul", b.add("Sigmoid", write), b.add("Tanh", new))
        memory = b.add("Add", b.add("Mul", b.add("Sigmoid", keep), memory), written)
        hidden = b.add("Mul", b.add("Sigmoid", show), b.add("Tanh", memory))
    return hidden


def _detections(b: Builder) -> Tensor:
    """Decodes boxes from their anchors, suppresses those that overlap, and gathers the rest."""
    count, classes = b.choice((6, 20, 50)), b.integer(1, 3)
    raw = b.input((1, count, 4 + classes), style=MILD)
    shifts, sizes, logits = b.add_many("Split", 3, raw, b.ints([2, 2, classes]), axis=2)
    centers = b.add("Add", b.add("Sigmoid", shifts), b.weights((count, 2), style=(0, 3)))
    boxes = b.add("Concat", centers, b.add("Mul", b.add("Exp", sizes), b.weights((count, 2), style=(1, 2))), axis=2)
    kept = suppressed(b, boxes, b.add("Transpose", b.add("Sigmoid", logits), perm=(0, 2, 1)), 1)
    return b.add("Gather", boxes, b.add("Gather", kept, b.ints(2), axis=1), axis=1)


def _pipeline(b: Builder) -> Tensor:
    """scikit-learn's: fills the gaps, scales, classifies, and names each score."""
    classifiers = [name for name in menu_of(b, ("ml",)) if name.endswith("Classifier")]
    require(classifiers, "the consumer has no classifier")
    data = b.data((b.width((1, 4, 9)), b.width((4, 2, 13), 64)))
    x = b.feed(np.where(b.data(data.shape, "bool", "sparse"), np.nan, data))
    x = b.add("Imputer", x, imputed_value_floats=data[0].tolist(), replaced_value_float=math.nan)
    return b.apply("ZipMap", b.apply(b.choice(classifiers), b.apply("Scaler", x)))


_BLOCKS: tuple[Callable[[Builder], Tensor], ...] = (
    *(_feed_forward, _self_attention, _encoder, _inverted_residual, _inverted_residual, _residual),
    *(_recurrent_cell, _detections, _pipeline),
)
