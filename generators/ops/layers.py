"""The ops that ONNX lacks: Caffe's Scale and Interp, and TensorFlow's loop over a TensorList."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.graph import Constant, Node
from archdiff.generators.registry import Call, op

_ALIGNED_CORNERS = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
_LOOP_STEPS = ("Add", "Max", "Mul", "Sub", "Min")


def _draw_scale(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, *(b.weights(x.shape[1:2]) for _ in range(b.integer(0, 2))))


def _lower_scale(node: Node, values: Mapping[str, Bounded], opset: int) -> list[Node | Constant]:
    (x, *weights), (result,) = node.inputs, node.outputs
    shape = values[x].shape
    column = (shape[1], *(1,) * (len(shape) - 2))
    if not weights:
        ones = Constant(f"{result}_ones", np.ones(column, values[x].dtype))
        return [ones, Node("Mul", (x, ones.name), node.outputs)]
    sizes = Constant(f"{result}_column", np.array(column, np.int64))
    parts: list[Node | Constant] = [sizes]
    for index, (step, vector) in enumerate(zip(("Mul", "Add"), weights, strict=False), start=1):
        operand, made = f"{result}_operand{index}", result if index == len(weights) else f"{result}_scaled"
        parts += [Node("Reshape", (vector, sizes.name), (operand,)), Node(step, (x, operand), (made,))]
        x = made
    return parts


@op("Scale", draw=_draw_scale, lower=_lower_scale, ranks=(2, 4), empty=False, random=False)
def scale(call: Call) -> Bounded:
    """Scale(x, factors?, offsets?), per channel. Caffe fills factors that are not given with ones."""
    x, weights = call[0], [call[position] for position in range(1, len(call.inputs))]
    require(len(x.shape) > 1 and bounds.is_float(x) and len(weights) <= 2, "a batch of floats, factors and offsets")
    for step, vector in zip((bounds.times, bounds.plus), weights, strict=False):
        require((vector.shape, vector.dtype) == (x.shape[1:2], x.dtype), "one weight per channel")
        x = step(x, moved(lambda v: v.reshape(-1, *(1,) * (len(call[0].shape) - 2)), vector))
    return x if weights else bounds.times(x, bounds.number(1, x.dtype))


def _draw_interp(b: Builder, op: str, x: Tensor) -> Tensor:
    if b.one_in(3):
        return b.add(op, x, height=b.integer(1, 9), width=b.integer(1, 9))
    return b.add(op, x, **{b.choice(("zoom_factor", "shrink_factor")): b.integer(2, 4)})


def _lower_interp(node: Node, values: Mapping[str, Bounded], opset: int) -> list[Node | Constant]:
    sizes = Constant(f"{node.outputs[0]}_sizes", np.array(values[node.outputs[0]].shape, np.int64))
    return [sizes, Node("Resize", (node.inputs[0], "", "", sizes.name), node.outputs, _ALIGNED_CORNERS)]


@op("Interp", draw=_draw_interp, lower=_lower_interp, ranks=(4, 4), empty=False, random=False)
def interp(call: Call) -> Bounded:
    """DeepLab's bilinear resize, whose corners stay put. Its forks disagree on attributes that are given together."""
    x = call[0]
    require(len(x.shape) == 4 and all(value > 0 for value in call.attrs.values()), "an image, and positive attributes")
    if call.attrs.keys() == {"zoom_factor"}:
        sizes = [n + (n - 1) * (call.attr("zoom_factor") - 1) for n in x.shape[2:]]
    elif call.attrs.keys() == {"shrink_factor"}:
        sizes = [(n - 1) // call.attr("shrink_factor") + 1 for n in x.shape[2:]]
    else:
        require(call.attrs.keys() == {"height", "width"}, "give zoom_factor, shrink_factor, or height and width")
        sizes = [call.attr("height"), call.attr("width")]
    inputs = [x, None, None, bounds.exact(np.array([*x.shape[:2], *sizes], np.int64))]
    return call.using("Resize", *inputs, **_ALIGNED_CORNERS)


def _draw_loop(b: Builder, op: str, x: Tensor) -> Tensor:
    initial = b.input(x.shape[1:], style="plain") if b.one_in(3) else b.weights(x.shape[1:])
    return b.add(op, x, initial, step=b.choice(_LOOP_STEPS), reverse=b.maybe(1), stateless=b.maybe(1))


def _visits(count: int, reverse: object) -> range:
    return range(count)[:: -1 if reverse else 1]


def _lower_loop(node: Node, values: Mapping[str, Bounded], opset: int) -> list[Node | Constant]:
    """The loop is unrolled, over ONNX's own lists of tensors."""
    (x, state), (result,) = node.inputs, node.outputs
    states = [f"{result}_state{index}" for index in range(values[x].shape[0])]
    parts: list[Node | Constant] = [Node("SplitToSequence", (x,), (f"{result}_items",), {"keepdims": 0})]
    for index in _visits(len(states), node.attrs.get("reverse")):
        position, item = Constant(f"{result}_at{index}", np.array(index, np.int64)), f"{result}_item{index}"
        parts += [position, Node("SequenceAt", (f"{result}_items", position.name), (item,))]
        parts.append(Node(node.attrs["step"], (state, item), (states[index],)))
        state = states[index]
    parts.append(Node("SequenceConstruct", tuple(states), (f"{result}_states",)))
    return [*parts, Node("ConcatFromSequence", (f"{result}_states",), node.outputs, {"axis": 0, "new_axis": 1})]


@op("TensorListLoop", draw=_draw_loop, lower=_lower_loop, ranks=(2, 4), empty=False, random=False)
def tensor_list_loop(call: Call) -> Bounded:
    """TensorListLoop(x, state): for each item along x's first axis, state = step(state, item). Stacks the states."""
    x, state = call[0], call[1]
    require(x.value.size and (state.shape, state.dtype) == (x.shape[1:], x.dtype), "the state must be like an item")
    require(call.attr("step") in _LOOP_STEPS, "unknown step")
    states = {}
    for index in _visits(x.shape[0], call.attr("reverse")):
        item = Bounded(x.value[index], x.dtype, None if x.error is None else x.error[index])
        state = states[index] = call.using(call.attr("step"), state, item)
    return moved(lambda *items: np.stack(items), *(states[index] for index in sorted(states)))
