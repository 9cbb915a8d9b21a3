"""Fusions around convolutions and matrix products."""

from __future__ import annotations

from archdiff.generators.builder import Tensor
from archdiff.generators.dtypes import FLOATS
from archdiff.generators.ops.convolution import draw_filter
from archdiff.generators.ops.linear import right_factor
from archdiff.generators.patterns.sketch import Sketch, pattern

IMAGES = (4, 4, 4, 4, 3, 5)
MATRIX_DTYPES = (*FLOATS, "int32", "int64")
ACTIVATIONS = ("Relu", "Clip", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid")
RARE_ACTIVATIONS = ("Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu", "PRelu", "Abs")


def activated(p: Sketch, x: Tensor) -> Tensor:
    return p.drawn(p.b.choice(RARE_ACTIVATIONS if p.b.one_in(4) else ACTIVATIONS), x)


def epilogue(p: Sketch, x: Tensor) -> Tensor:
    """What gets folded into a layer's weights or its kernel, in any order."""
    for _ in range(p.b.choice((1, 2, 2, 3))):
        step = p.b.choice(("activation", "BatchNormalization", "Add", "Mul", "residual", "activation", "Sub", "Div"))
        if step == "activation":
            x = activated(p, x)
        elif step == "BatchNormalization":
            x = p.drawn(step, x)
        elif step == "residual":
            shape = p.b.broadcastable(x.shape) if p.b.one_in(3) else x.shape
            x = p.either_way(p.b.choice(("Add", "Add", "Sum", "Mul", "Max")), x, p.b.input(shape, x.dtype, "plain"))
        else:
            x = p.either_way(step, x, p.per_channel(x, "positive" if step == "Div" else "plain"))
    return x


@pattern(IMAGES, weight=4)
def conv_epilogue(p: Sketch, x: Tensor) -> Tensor:
    return epilogue(p, p.drawn(p.b.choice(("Conv", "Conv", "Conv", "ConvTranspose")), x))


@pattern(IMAGES)
def affine_then_conv(p: Sketch, x: Tensor) -> Tensor:
    x = p.drawn("BatchNormalization", x) if p.b.one_in(3) else p(p.b.choice(("Mul", "Add")), x, p.per_channel(x))
    return p.drawn(p.b.choice(("Conv", "ConvTranspose")), x)


@pattern((4, 2, 3))
def batch_norm_epilogue(p: Sketch, x: Tensor) -> Tensor:
    return epilogue(p, p.drawn("BatchNormalization", x))


@pattern(IMAGES, (*FLOATS, "int8", "uint8"), weight=4)
def pad_then_window(p: Sketch, x: Tensor) -> Tensor:
    b, rank = p.b, x.rank - 2
    if b.one_in(4):
        x = p.drawn("Pad", x)
    else:
        amounts = (b.choice((1, 2)),) * 2 * rank if b.one_in(2) else b.each((1, 0, 2), 2 * rank)
        x = p(
            "Pad",
            x,
            b.ints([0, 0, *amounts[:rank], 0, 0, *amounts[rank:]]),
            b.constant(0, x.dtype) if b.one_in(3) else None,
        )
    if b.one_in(6):
        x = p.drawn("Cast", x)
    op = b.choice(("Conv", "AveragePool", "MaxPool", "AveragePool")) if x.is_float else "MaxPool"
    if op == "Conv" or b.one_in(2):
        return p.drawn(op, x)
    # A pool as networks have it, with a window wider than the padding that is folded into it.
    window = {"kernel_shape": (3,) * rank, "strides": (b.choice((2, 1, 3)),) * rank, "ceil_mode": b.maybe(1)}
    return p(op, x, count_include_pad=b.maybe(1) if op == "AveragePool" else None, **window)


@pattern((4,), ("float32",), weight=3)
def blocked_layout(p: Sketch, x: Tensor) -> Tensor:
    """Channel counts that fill vector registers make runtimes switch whole chains to a blocked layout."""
    b = p.b
    x = b.input((1, b.choice((8, 16, 3, 4, 32)), *b.each((3, 4, 5, 1), 2)), x.dtype, "plain")

    def conv(x: Tensor, pointwise: bool = False) -> Tensor:
        shape, attrs = ((0, x.shape[1], 1, 1), {}) if pointwise else draw_filter(b, x)
        filters = shape[0] if attrs.get("group") else b.choice((16, 8, 16, 5))
        bias = p.like(x, (filters,)) if b.one_in(2) else None
        return p("Conv", x, p.like(x, (filters, *shape[1:]), (-0.5, 0.5)), bias, **attrs)

    x = conv(x, b.one_in(2))
    for _ in range(b.integer(1, 2)):
        step = b.choice(("join", "join", "MaxPool", "AveragePool", "Resize", "Resize", "other", "epilogue"))
        if step == "join":
            other = conv(p("GlobalAveragePool", x) if b.one_in(3) else x, pointwise=True)
            same = other.shape[1] == x.shape[1]
            x = p.either_way(b.choice(("Add", "Mul", "Sum")), x, other) if same else p("Concat", x, other, axis=1)
        elif step == "other":
            x = p.drawn(b.choice(("GlobalMaxPool", "GlobalAveragePool", "Transpose", "Conv", "Concat")), x)
        else:
            x = epilogue(p, x) if step == "epilogue" else p.drawn(step, x)
    return x


def _product(p: Sketch, x: Tensor) -> Tensor:
    shape = right_factor(p.b, x.shape) if p.b.one_in(3) else (x.shape[-1], p.b.choice((2, 3, 1, x.shape[-1])))
    return p("MatMul", x, p.like(x, shape))


@pattern((2, 3, 2, 1, 4), MATRIX_DTYPES, weight=3)
def matmul_bias(p: Sketch, x: Tensor) -> Tensor:
    y = _product(p, x)
    y = p.either_way("Add", y, p.like(y, None if p.b.one_in(2) else y.shape[-1:]))
    return activated(p, y) if y.is_float and p.b.one_in(2) else y


@pattern((2, 2, 3))
def matmul_batch_norm(p: Sketch, x: Tensor) -> Tensor:
    y = _product(p, x)
    for _ in range(p.b.integer(0, 2)):
        y = p.drawn(p.b.choice(("Reshape", "Transpose")), y)
    return p.drawn("BatchNormalization", y)


def _scaled(p: Sketch, x: Tensor) -> Tensor:
    factor = p.b.choice((2, 3, 0.125, -1.7) if x.is_float else (2, 3))
    return p("Div", x, factor) if p.b.one_in(2) else p.either_way("Mul", x, factor)


def _transposed(p: Sketch, x: Tensor) -> Tensor:
    axes = list(range(x.rank))
    swapped, rotated = axes[:-2] + axes[-2:][::-1], axes[1:] + axes[:1]
    batch_first = axes[1:-1] + axes[:1] + axes[-1:] if x.rank > 1 else axes
    return p("Transpose", x, perm=p.b.choice((swapped, swapped, None, axes, rotated, batch_first)))


def _factor(p: Sketch, x: Tensor) -> Tensor:
    for step in p.b.choice(("T", "S", "", "TS", "ST", "TC")):
        x = _transposed(p, x) if step == "T" else _scaled(p, x) if step == "S" else p.b.cast(x, "float32")
    return x


@pattern((2, 3, 2, 4, 1), MATRIX_DTYPES, weight=4)
def scaled_transposed_matmul(p: Sketch, x: Tensor) -> Tensor:
    b = p.b
    left = _factor(p, x)
    inner = left.shape[-1]
    shapes = ((inner, inner), (inner,), (inner,) * left.rank, (*left.shape[:-2], inner, inner))
    right = _factor(p, b.input(b.choice(shapes if inner < 9 else shapes[:2]), left.dtype, "plain"))
    y = p("MatMul", left, right)
    return _scaled(p, y) if b.one_in(2) else y


@pattern((2,), weight=4)
def gemm_neighbours(p: Sketch, x: Tensor) -> Tensor:
    b = p.b
    x = _transposed(p, x) if b.one_in(2) else x
    if b.one_in(2):
        y = p.drawn("Gemm", x)
    else:
        right = b.input((x.shape[1], x.shape[1]), x.dtype, "plain")
        y = p(
            "Gemm",
            x,
            _transposed(p, right) if b.one_in(2) else right,
            alpha=b.maybe(0.5),
            beta=b.maybe(2.0),
            transB=b.maybe(1),
        )
    for _ in range(b.integer(0, 2)):
        step = b.choice(("Sum", "Transpose", "activation", "Add"))
        if step == "Transpose":
            y = _transposed(p, y)
        else:
            y = (
                activated(p, y)
                if step == "activation"
                else p.either_way(step, y, b.operand(b.broadcastable(y.shape), y.dtype))
            )
    return y


@pattern((3, 4))
def attention(p: Sketch, x: Tensor) -> Tensor:
    keys, values = (p.b.input(x.shape, x.dtype, (-1, 1)) for _ in range(2))
    swapped = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    scores = _scaled(p, p("MatMul", x, p("Transpose", keys, perm=swapped)))
    if p.b.one_in(2):
        scores = p("Add", scores, p.like(scores))
    return p("MatMul", p("Softmax", scores, axis=-1), values)
