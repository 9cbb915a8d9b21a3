"""Elementwise ops, reductions and matrix products in TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from archdiff.generators.formats.tf_graph import BOOL, INT32, LOWERINGS, TfGraph
from archdiff.generators.formats.translation import optional_input, require
from archdiff.generators.graph import Node

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Identity Log Neg Reciprocal Relu Round Sigmoid "
    "Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh"
)
_UNARY = {op: op for op in _SAME_NAME.split()} | {"BitwiseNot": "Invert"}
ARITHMETIC = {"Add": "AddV2", "Sum": "AddV2", "Sub": "Sub", "Mul": "Mul", "Max": "Maximum", "Min": "Minimum"}
_BINARY = ARITHMETIC | {op: op for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")}
_COMPARISONS = {op: op for op in ("Equal", "Greater", "Less")} | {
    "GreaterOrEqual": "GreaterEqual",
    "LessOrEqual": "LessEqual",
    "Xor": "NotEqual",
}
_REDUCTIONS = {
    "ReduceSum": ("", "Sum", ""),
    "ReduceMean": ("", "Mean", ""),
    "ReduceMax": ("", "Max", ""),
    "ReduceMin": ("", "Min", ""),
    "ReduceProd": ("", "Prod", ""),
    "ReduceL1": ("Abs", "Sum", ""),
    "ReduceL2": ("Square", "Sum", "Sqrt"),
    "ReduceSumSquare": ("Square", "Sum", ""),
    "ReduceLogSum": ("", "Sum", "Log"),
}
"""The op before, the reduction, and the op after."""


def _elementwise(*ops: str) -> Callable[[Callable[..., str]], None]:
    """Registers a function of the graph, the node and its operands, which works in any layout."""

    def register(compute: Callable[..., str]) -> None:
        @LOWERINGS.of(*ops)
        def lower(g: TfGraph, node: Node) -> None:
            layout = g.layout(*filter(None, node.inputs))
            operands = [name and g.operand(name, layout) for name in node.inputs]
            g.put(node.outputs[0], compute(g, node, *operands), layout)

    return register


@_elementwise(*_UNARY)
def _unary(g: TfGraph, node: Node, x: str) -> str:
    return g.op(_UNARY[node.op], x)


@_elementwise(*_BINARY)
def _binary(g: TfGraph, node: Node, *operands: str) -> str:
    if len(operands) == 1:
        return g.op("Identity", *operands)
    if node.op == "Sum" and len({g.shape(name) for name in node.inputs}) == 1 and not g.constants.keys() & node.inputs:
        return g.op("AddN", *operands, N=len(operands))
    return reduce(lambda a, b: g.op(_BINARY[node.op], a, b), operands)


@_elementwise("Mean")
def _mean(g: TfGraph, node: Node, *operands: str) -> str:
    total = reduce(lambda a, b: g.op("AddV2", a, b), operands)
    return g.op("RealDiv", total, g.scalar(len(operands), total))


@_elementwise("Div")
def _div(g: TfGraph, node: Node, a: str, b: str) -> str:
    return g.op("RealDiv" if g.type_of(a).kind == "f" else "TruncateDiv", a, b)


@_elementwise("Mod")
def _mod(g: TfGraph, node: Node, a: str, b: str) -> str:
    return g.op("TruncateMod" if node.attrs.get("fmod") else "FloorMod", a, b)


@_elementwise("Pow")
def _pow(g: TfGraph, node: Node, base: str, exponent: str) -> str:
    require(g.type_of(base) == g.type_of(exponent), "operands of two types")
    return g.op("Pow", base, exponent)


@_elementwise("BitShift")
def _shift(g: TfGraph, node: Node, x: str, count: str) -> str:
    require((g.static(node.inputs[1]) < 8 * g.type_of(x).itemsize).all(), "a shift by the whole width")
    return g.op(f"{node.attrs['direction'].title()}Shift", x, count)


@_elementwise(*_COMPARISONS)
def _compare(g: TfGraph, node: Node, a: str, b: str) -> str:
    return g.predicate(_COMPARISONS[node.op], a, b)


@_elementwise("And", "Or", "Not")
def _logical(g: TfGraph, node: Node, *operands: str) -> str:
    return g.node(f"Logical{node.op}", list(operands), BOOL)


@_elementwise("IsNaN", "IsInf")
def _classify(g: TfGraph, node: Node, x: str) -> str:
    require(node.attrs.get("detect_negative", 1) and node.attrs.get("detect_positive", 1), "one sign only")
    return g.predicate("IsNan" if node.op == "IsNaN" else "IsInf", x)


@_elementwise("Where")
def _where(g: TfGraph, node: Node, *operands: str) -> str:
    return g.select(*operands)


@LOWERINGS.of("Cast", "CastLike")
def _cast(g: TfGraph, node: Node) -> None:
    layout = g.layout(node.inputs[0])
    g.put(node.outputs[0], g.cast(g.get(node.inputs[0], layout), g.dtype(node.outputs[0])), layout)


@_elementwise("Clip")
def _clip(g: TfGraph, node: Node, x: str, low: str = "", high: str = "") -> str:
    limits = [g.constants[name].data.item() for name in node.inputs[1:] if name in g.constants]
    if limits == [0, 6] and g.type_of(x).kind == "f":
        return g.op("Relu6", x)
    if not low and not high:
        return g.op("Identity", x)
    x = g.op("Maximum", x, low) if low else x
    return g.op("Minimum", x, high) if high else x


@_elementwise("LeakyRelu")
def _leaky_relu(g: TfGraph, node: Node, x: str) -> str:
    return g.op("LeakyRelu", x, alpha=float(node.attrs.get("alpha", 0.01)))


@_elementwise("PRelu")
def _prelu(g: TfGraph, node: Node, x: str, slope: str) -> str:
    return g.select(g.predicate("Less", x, g.scalar(0, x)), g.op("Mul", x, slope), x)


@_elementwise("ThresholdedRelu")
def _thresholded_relu(g: TfGraph, node: Node, x: str) -> str:
    alpha = np.float32(node.attrs.get("alpha", 1.0))
    require(alpha.astype(g.type_of(x)) == alpha, "a threshold that the type cannot hold")
    return g.select(g.predicate("Greater", x, g.scalar(float(alpha), x)), x, g.scalar(0, x))


def _scaled_elu(g: TfGraph, x: str, alpha: float) -> str:
    unit = g.op("Elu", x)
    if alpha == 1:
        return unit
    return g.select(g.predicate("Less", x, g.scalar(0, x)), g.op("Mul", unit, g.scalar(alpha, x)), x)


@_elementwise("Elu")
def _elu(g: TfGraph, node: Node, x: str) -> str:
    return _scaled_elu(g, x, node.attrs.get("alpha", 1.0))


@_elementwise("Selu")
def _selu(g: TfGraph, node: Node, x: str) -> str:
    if not node.attrs:
        return g.op("Selu", x)
    return g.op(
        "Mul", _scaled_elu(g, x, node.attrs.get("alpha", 1.6732632)), g.scalar(node.attrs.get("gamma", 1.050701), x)
    )


@_elementwise("HardSigmoid", "HardSwish")
def _hard_sigmoid(g: TfGraph, node: Node, x: str) -> str:
    alpha = node.attrs.get("alpha", 0.2) if node.op == "HardSigmoid" else 1 / 6
    line = g.op("AddV2", g.op("Mul", x, g.scalar(alpha, x)), g.scalar(node.attrs.get("beta", 0.5), x))
    gate = g.op("Maximum", g.op("Minimum", line, g.scalar(1, x)), g.scalar(0, x))
    return gate if node.op == "HardSigmoid" else g.op("Mul", x, gate)


@_elementwise("Mish")
def _mish(g: TfGraph, node: Node, x: str) -> str:
    return g.op("Mul", x, g.op("Tanh", g.op("Softplus", x)))


@LOWERINGS.of(*_REDUCTIONS, "GlobalAveragePool", "GlobalMaxPool")
def _reduce(g: TfGraph, node: Node) -> None:
    source, rank = node.inputs[0], g.rank(node.inputs[0])
    if node.op in _REDUCTIONS:
        before, reduction, after = _REDUCTIONS[node.op]
        axes = g.ints(node, "axes", 1) or ([] if node.attrs.get("noop_with_empty_axes") else list(range(rank)))
    else:
        before, reduction, after = "", "Max" if node.op == "GlobalMaxPool" else "Mean", ""
        axes = list(range(2, rank))
    require(0 not in g.shape(source) or reduction in ("Sum", "Prod"), "no elements to reduce")
    axes = [axis % rank for axis in axes]
    keep, layout = bool(node.attrs.get("keepdims", 1)), g.layout(source)
    x = g.get(source, layout)
    indices = g.const(sorted(layout.index(axis) for axis in axes), source=optional_input(node, 1))
    if g.type_of(x) == BOOL:
        y = g.node("Any" if reduction == "Max" else "All", [x, indices], BOOL, Tidx=INT32, keep_dims=keep)
    else:
        y = g.op(reduction, g.op(before, x) if before else x, indices, Tidx=INT32, keep_dims=keep)
    left = [axis for axis in layout if keep or axis not in axes]
    g.put(node.outputs[0], g.op(after, y) if after else y, tuple(sorted(left).index(axis) for axis in left))


@LOWERINGS.of("ArgMax", "ArgMin")
def _arg_extreme(g: TfGraph, node: Node) -> None:
    require(not node.attrs.get("select_last_index"), "select_last_index")
    result, int64 = node.outputs[0], np.dtype("int64")
    y = g.op(node.op, g.get(node.inputs[0]), g.const(g.axis(node, 0)), Tidx=INT32, output_type=int64)
    g.put(result, g.reshaped(y, g.shape(result)) if node.attrs.get("keepdims", 1) else y)


@LOWERINGS.of("CumSum")
def _cumsum(g: TfGraph, node: Node) -> None:
    layout = g.layout(node.inputs[0])
    axis = g.const(layout.index(g.static(node.inputs[1]).item() % len(layout)))
    flags = {flag: bool(node.attrs.get(flag, 0)) for flag in ("exclusive", "reverse")}
    g.put(node.outputs[0], g.op("Cumsum", g.get(node.inputs[0], layout), axis, Tidx=INT32, **flags), layout)


@LOWERINGS.of("Softmax", "LogSoftmax")
def _softmax(g: TfGraph, node: Node) -> None:
    axis, layout = g.axis(node, -1), g.layout(node.inputs[0])
    layout = (*(other for other in layout if other != axis), axis)  # TensorFlow's works on the last axis
    g.put(node.outputs[0], g.op(node.op, g.get(node.inputs[0], layout)), layout)


@LOWERINGS.of("MatMul")
def _matmul(g: TfGraph, node: Node) -> None:
    left, right = node.inputs
    a = g.get(left) if g.rank(left) > 1 else g.reshaped(g.get(left), (1, *g.shape(left)))
    b = g.get(right) if g.rank(right) > 1 else g.reshaped(g.get(right), (*g.shape(right), 1))
    ranks = g.rank(left), g.rank(right)
    if max(ranks) > 2:
        y = g.op("BatchMatMulV2", a, b, adj_x=False, adj_y=False)
    else:
        y = g.op("MatMul", a, b, transpose_a=False, transpose_b=False)
    g.put(node.outputs[0], y if min(ranks) > 1 else g.reshaped(y, g.shape(node.outputs[0])))


@LOWERINGS.of("Gemm")
def _gemm(g: TfGraph, node: Node) -> None:
    alpha, beta, bias = node.attrs.get("alpha", 1.0), node.attrs.get("beta", 1.0), optional_input(node, 2)
    require(g.dtype(node.inputs[0]).kind == "f" or alpha == beta == 1, "alpha or beta on integers")
    (left, right), flipped = node.inputs[:2], bool(node.attrs.get("transB"))
    folded = flipped and right in g.constants
    flips = {"transpose_a": bool(node.attrs.get("transA")), "transpose_b": flipped and not folded}
    y = g.op("MatMul", g.get(left), g.get(right, (1, 0) if folded else (0, 1)), **flips)
    if alpha != 1:
        y = g.op("Mul", y, g.scalar(alpha, y))
    if bias:
        addend = g.get(bias) if beta == 1 else g.op("Mul", g.get(bias), g.scalar(beta, y))
        y = g.op("BiasAdd" if g.shape(bias) == g.shape(node.outputs[0])[1:] else "AddV2", y, addend)
    g.put(node.outputs[0], y)
