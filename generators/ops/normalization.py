"""Normalization layers."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import error_of, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.graph import Node
from archdiff.generators.ops.activations import approximated
from archdiff.generators.ops.arithmetic import through_logarithm
from archdiff.generators.ops.padding import surround
from archdiff.generators.ops.reductions import Axes, norm
from archdiff.generators.registry import Call, normal_axes, op

EPSILONS = (1e-3, 1e-2, 1e-5, 0.5)


def _per_channel(parameter: Bounded, x: Bounded) -> Bounded:
    require(parameter.shape == x.shape[1:2], "one parameter per channel")
    return moved(lambda v: v.reshape(-1, *(1,) * (len(x.shape) - 2)), parameter)


def _deviation(variance: Bounded, epsilon: float) -> Bounded:
    total = bounds.plus(variance, bounds.number(epsilon, variance.dtype))
    # float64 kernels may hold epsilon as the decimal that it was written as.
    return approximated(np.sqrt, bounds.widened(total, epsilon * bounds.UNIT[bounds.FLOAT32]))


def _normalized(x: Bounded, mean: Bounded, deviation: Bounded, scale: Bounded | None, bias: Bounded | None) -> Bounded:
    """The subtraction is charged by its operands' sizes, so this also covers the form x * a + b."""
    centered = bounds.plus(x, bounds.widened(mean, 2 * bounds.UNIT[x.dtype] * np.abs(mean.value)), -1)
    result = bounds.over(centered, deviation)
    if scale is not None:
        result = bounds.times(result, scale)
    if bias is not None:
        result = bounds.plus(result, bias)
    require(result.shape == x.shape, "the parameters must broadcast to the input")
    return result


def _moments(x: Bounded, axes: Axes) -> tuple[Bounded, Bounded]:
    mean = bounds.averaged(x, axes)
    centered = np.abs(x.value - mean.value)
    drift = error_of(x) + (0 if x.error is None else x.error.mean(axes, keepdims=True))
    carried = ((2 * centered + drift) * drift).mean(axes, keepdims=True)
    # Many kernels compute E[x²] - E[x]², whose rounding goes by the squares' size, not by the variance.
    squares = (bounds.reach(x) ** 2).mean(axes, keepdims=True)
    steps = 3 * bounds.count(x, axes) + 4
    variance = (centered**2).mean(axes, keepdims=True)
    # The squares are summed before they are divided, in float32 at least, and that sum can overflow by itself.
    largest = max(bounds.LARGEST[x.dtype], bounds.LARGEST[bounds.FLOAT32])
    carried = np.where(squares * bounds.count(x, axes) < largest, carried, np.inf)
    return mean, bounds.rounded(variance, x.dtype, carried, steps=steps, scale=squares)


def _stashed(call: Call) -> Bounded:
    """The input in the type that stash_type asks the statistics to be computed in."""
    require(call.attr("stash_type", 1) == 1, "only the float32 stash is modelled")
    x = call[0]
    if x.dtype == bounds.FLOAT64:
        return bounds.rounded(x.value, bounds.FLOAT32, error_of(x))
    return Bounded(x.value, bounds.FLOAT32, x.error)


def _scaled(call: Call, y: Bounded, scale: Bounded, bias: Bounded | None) -> Bounded:
    y = bounds.times(bounds.rounded(y.value, call[0].dtype, error_of(y)), scale)
    y = y if bias is None else bounds.plus(y, bias)
    require(y.shape == call[0].shape, "the parameters must broadcast to the input")
    return y


def draw_batch_norm(b: Builder, op: str, x: Tensor) -> Tensor:
    scale, bias, mean = (b.weights(x.shape[1:2], x.dtype) for _ in range(3))
    variance = b.parameter(x.shape[1:2], x.dtype, b.choice(((0.2, 3), (0.001, 0.01))))
    return b.add(op, x, scale, bias, mean, variance, epsilon=b.maybe(*EPSILONS))


@op("BatchNormalization", draw=draw_batch_norm, ranks=(2, 5), empty=False, weight=2)
def batch_norm(call: Call) -> Bounded:
    require(not call.attr("training_mode", 0), "training is not modelled")
    x = call[0]
    scale, bias, mean, variance = (_per_channel(call[i], x) for i in range(1, 5))
    return _normalized(x, mean, _deviation(variance, call.attr("epsilon", 1e-5)), scale, bias)


def draw_training(b: Builder, op: str, x: Tensor) -> Tensor:
    parameters = (b.weights(x.shape[1:2], x.dtype, style) for style in ("plain", "plain", "plain", "positive"))
    return b.add_many(op, 3, x, *parameters, epsilon=b.maybe(*EPSILONS), momentum=b.maybe(0.5))[0]


def _lower_training(node: Node, values: Mapping[str, Bounded], opset: int) -> list[Node]:
    return [Node("BatchNormalization", node.inputs, node.outputs, {**node.attrs, "training_mode": 1})]


@op(
    "TrainingBatchNormalization",
    draw=draw_training,
    lower=_lower_training,
    ranks=(2, 4),
    empty=False,
    since=15,
    group="rare",
)
def training_batch_norm(call: Call) -> list[Bounded]:
    """ONNX's BatchNormalization with training_mode: it uses the batch's statistics, and updates the running ones."""
    x, momentum = call[0], bounds.number(call.attr("momentum", 0.9), call[0].dtype)
    require(call.outputs == 3 and call.opset >= 15 and x.dtype == bounds.FLOAT32, "three outputs of float32")
    mean, variance = _moments(x, (0, *range(2, len(x.shape))))
    scale, bias, *running = (_per_channel(call[i], x) for i in range(1, 5))
    y = _normalized(x, mean, _deviation(variance, call.attr("epsilon", 1e-5)), scale, bias)
    rest = bounds.plus(bounds.number(1, x.dtype), momentum, -1)
    pairs = zip(running, (mean, variance), strict=True)
    return [
        y,
        *(moved(np.ravel, bounds.plus(bounds.times(old, momentum), bounds.times(new, rest))) for old, new in pairs),
    ]


def draw_instance_norm(b: Builder, op: str, x: Tensor) -> Tensor:
    channels = x.shape[1]
    groups = b.choice([n for n in range(1, channels + 1) if channels % n == 0]) if op == "GroupNormalization" else None
    scale, bias = b.parameter((channels,), x.dtype), b.parameter((channels,), x.dtype)
    return b.add(op, x, scale, bias, epsilon=b.maybe(*EPSILONS), num_groups=groups)


@op("InstanceNormalization", draw=draw_instance_norm, ranks=(3, 5), empty=False, edges=("tiny",), weight=2)
def instance_norm(call: Call) -> Bounded:
    x = call[0]
    require(len(x.shape) > 2, "there is no image")
    mean, variance = _moments(x, tuple(range(2, len(x.shape))))
    deviation = _deviation(variance, call.attr("epsilon", 1e-5))
    return _normalized(x, mean, deviation, _per_channel(call[1], x), _per_channel(call[2], x))


@op("GroupNormalization", draw=draw_instance_norm, ranks=(3, 5), empty=False, edges=("tiny",), since=21)
def group_norm(call: Call) -> Bounded:
    x, groups = call[0], call.attr("num_groups")
    require(call.opset >= 21 and x.shape[1] % groups == 0, "deprecated before opset 21, or the groups are uneven")
    grouped = moved(lambda v: v.reshape(x.shape[0], groups, -1), _stashed(call))
    mean, variance = _moments(grouped, (2,))
    y = _normalized(grouped, mean, _deviation(variance, call.attr("epsilon", 1e-5)), None, None)
    return _scaled(call, moved(lambda v: v.reshape(x.shape), y), _per_channel(call[1], x), _per_channel(call[2], x))


def draw_layer_norm(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = b.axis(x.rank) if b.one_in(2) and not b.plain else None
    shape = x.shape[-1 if axis is None else axis :]
    scale = b.parameter(shape, x.dtype)
    if op == "RMSNormalization":
        return b.add(op, x, scale, axis=axis, epsilon=b.maybe(*EPSILONS))
    bias = b.parameter(shape, x.dtype) if b.one_in(2) else None
    outputs = 3 if not b.plain and b.one_in(6) else 1
    return b.add_many(op, outputs, x, scale, bias, axis=axis, epsilon=b.maybe(*EPSILONS))[0]


@op("LayerNormalization", draw=draw_layer_norm, ranks=(1, 5), empty=False, edges=("tiny",), weight=3)
def layer_norm(call: Call) -> list[Bounded]:
    x = _stashed(call)
    mean, variance = _moments(x, tuple(range(call.axis(-1), len(x.shape))))
    deviation = _deviation(variance, call.attr("epsilon", 1e-5))
    y = _scaled(call, _normalized(x, mean, deviation, None, None), call[1], call.optional(2))
    # The statistics are float32, but promise no more digits than the input has.
    statistics = (mean, bounds.over(bounds.number(1, x.dtype), deviation))
    coarse = (bounds.rounded(each.value, call[0].dtype, error_of(each)).error for each in statistics)
    return [y, *(Bounded(each.value, x.dtype, error) for each, error in zip(statistics, coarse, strict=True))]


@op("RMSNormalization", draw=draw_layer_norm, ranks=(1, 5), empty=False, edges=("tiny",))
def rms_norm(call: Call) -> Bounded:
    x = _stashed(call)
    squares = bounds.averaged(bounds.times(x, x), tuple(range(call.axis(-1), len(x.shape))))
    return _scaled(call, bounds.over(x, _deviation(squares, call.attr("epsilon", 1e-5))), call[1], None)


def draw_mean_variance(b: Builder, op: str, x: Tensor) -> Tensor:
    # The default axes are never used: onnx's shape inference fails on them.
    return b.add(op, x, axes=sorted(axis % x.rank for axis in b.axes(x.rank)))


@op("MeanVarianceNormalization", draw=draw_mean_variance, ranks=(2, 5), empty=False, dtypes=("float32",))
def mean_variance(call: Call) -> Bounded:
    x = call[0]
    mean, variance = _moments(x, normal_axes(call.attr("axes", (0, 2, 3)), len(x.shape)))
    # The op's function adds 1e-9 to the deviation; runtimes add it to the variance, or not at all.
    deviation = approximated(np.sqrt, bounds.widened(variance, 1e-9))
    return _normalized(x, mean, bounds.widened(deviation, call.attr("epsilon", 1e-9)), None, None)


def draw_lp_norm(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, axis=b.axis(x.rank) if b.one_in(2) else None, p=b.maybe(1, 2))


@op("LpNormalization", draw=draw_lp_norm, ranks=(1, 5), empty=False)
def lp_norm(call: Call) -> Bounded:
    return bounds.over(call[0], norm(call[0], call.attr("p", 2), (call.axis(-1),)))


def draw_lrn(b: Builder, op: str, x: Tensor) -> Tensor:
    attrs = {"alpha": b.maybe(0.5, 0.01), "beta": b.maybe(0.5, 1.0), "bias": b.maybe(2.0, 0.5)}
    return b.add(op, x, size=b.choice((3, 1, 5)), **attrs)


@op("LRN", draw=draw_lrn, ranks=(4, 4), empty=False)
def lrn(call: Call) -> Bounded:
    x, size = call[0], call.attr("size")
    squares = bounds.times(x, x)
    widths = [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (len(x.shape) - 2)
    near = moved(lambda v: np.lib.stride_tricks.sliding_window_view(surround(v, widths), size, 1), squares)
    # A running sum over the channels keeps the rounding of the squares that have left the window.
    residue = 2 * x.shape[1] * bounds.UNIT[x.dtype] * bounds.reach(squares).sum(1, keepdims=True)
    total = bounds.widened(bounds.summed(near, (-1,), keepdims=False), residue)
    weight = bounds.rounded(np.array(call.attr("alpha", 1e-4) / size), x.dtype)
    base = bounds.plus(bounds.times(total, weight), bounds.number(call.attr("bias", 1.0), x.dtype))
    beta = call.attr("beta", 0.75)
    divisor = approximated(lambda v: v**beta, base, steps=4)
    return bounds.over(x, bounds.widened(divisor, through_logarithm(base, beta, divisor.value)))
