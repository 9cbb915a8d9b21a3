"""Spells a node of opset 13 for an older one, and refuses what that opset lacks or leaves open."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from archdiff.generators import schemas
from archdiff.generators.bounds import exact
from archdiff.generators.formats.translation import Translation, optional_input, require
from archdiff.generators.graph import Constant, Node
from archdiff.generators.model import Model

_NEGATIVE_AXES_SINCE = 11
_ONCE_ATTRIBUTES = {
    "Squeeze": (13, "axes"),
    "Unsqueeze": (13, "axes"),
    "ReduceSum": (13, "axes"),
    "Split": (13, "split"),
    "Dropout": (12, "ratio"),
    "Clip": (11, "min", "max"),
    "Pad": (11, "pads", "value"),
    "Slice": (10, "starts", "ends", "axes"),
    "TopK": (10, "k"),
    "Upsample": (9, "scales"),
}
"""The opset in which an op's further inputs became inputs, and their names as attributes."""
_SINGLE_NUMBERS = ("ratio", "min", "max", "value", "k")
_INDICES = {"Gather": 1, "Scatter": 1, "OneHot": 0, "Slice": 3}


def spelled_the_old_way(node: Node, model: Model) -> list[Node | Constant]:
    t, opset = Translation(model), model.graph.opset
    require(node.inputs and not node.bodies, f"{node.op} is not written for opset {opset}")
    added: list[Constant] = []
    if node.op == "Resize":
        node, added = _old_resize(node, t, opset)
    elif node.op == "ScatterElements" and opset < 11:
        node = replace(node, op="Scatter")
    elif node.op in ("Softmax", "LogSoftmax", "Hardmax"):
        axis = t.axis(node, -1)
        require(np.prod(t.shape(node.inputs[0])[axis + 1 :]) == 1, "it used to flatten the axes that follow")
        node = replace(node, attrs={"axis": axis})
    elif node.op == "Clip" and all(limits := [optional_input(node, position) for position in (1, 2)]):
        low, high = (model.values[name].value for name in limits)
        require(np.all(low <= high), "a minimum above the maximum was unspecified")
    node = _with_attributes(node, t, opset)
    _require_same_meaning(node, t, opset)
    values = {**model.values, **{each.name: exact(each.data) for each in added}}
    types = tuple(schemas.type_of(values[name]) if name else None for name in node.inputs)
    problem = schemas.misuse(node.op, opset, types, tuple(node.attrs), len(node.outputs))
    require(not problem, f"{node.op}: {problem}")
    require(schemas.gives(node.op, opset, schemas.type_of(values[node.outputs[0]])), "a newer type of result")
    return [*added, node]


def _with_attributes(node: Node, t: Translation, opset: int) -> Node:
    since, *names = _ONCE_ATTRIBUTES.get(node.op, (0,))
    if opset >= int(since):
        return node
    require(len(node.inputs) <= 1 + len(names), f"{node.op} had fewer parameters")
    attrs = dict(node.attrs)
    for name, source in zip(map(str, names), node.inputs[1:], strict=False):
        if source:
            data = t.weights(source)
            require(data.size and (data.dtype.kind != "f" or np.all(data.astype(np.float32) == data)), "no attribute")
            attrs[name] = data.item() if name in _SINGLE_NUMBERS else tuple(data.tolist())
    return replace(node, inputs=node.inputs[:1], attrs=attrs)


def _old_resize(node: Node, t: Translation, opset: int) -> tuple[Node, list[Constant]]:
    if opset >= 11:  # roi and scales could be empty, but not left out
        empty = Constant(f"{node.outputs[0]}_empty", np.zeros(0, np.float32))
        middle = [optional_input(node, position) or empty.name for position in (1, 2)]
        return replace(node, inputs=(node.inputs[0], *middle, *node.inputs[3:])), [empty]
    scales, mode = t.weights(optional_input(node, 2)), node.attrs.get("mode", "nearest")
    # The old ops name no coordinate rule, so only whole repeats of each element have one meaning.
    plain = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    require(mode == "nearest" and plain.items() <= node.attrs.items(), "a newer way to resize")
    require(scales.size and np.all(scales % 1 == 0), "scales that are not whole")
    return Node("Resize" if opset == 10 else "Upsample", (node.inputs[0], node.inputs[2]), node.outputs), []


def _require_same_meaning(node: Node, t: Translation, opset: int) -> None:
    if node.op in ("QuantizeLinear", "DequantizeLinear"):
        require(t.rank(node.inputs[1]) == 0, "a scale for each slice")
    if node.op == "Dropout":
        require(len(node.outputs) == 1 or opset >= 12, "the mask was unspecified outside training")
    if node.op in ("Max", "Min", "Sum", "Mean") and opset < 8:
        require(len(set(map(t.shape, node.inputs))) == 1, "broadcasting")
    if opset >= _NEGATIVE_AXES_SINCE:
        return
    indices = optional_input(node, _INDICES.get(node.op, len(node.inputs)))
    numbers = [node.attrs.get("axis", 0), node.attrs.get("axes", 0), t.static(indices) if indices else 0]
    require(not any(np.any(np.less(each, 0)) for each in numbers), "a negative axis or index")
    if str(node.attrs.get("auto_pad")).startswith("SAME") or "output_shape" in node.attrs:
        unstrided = max(node.attrs.get("strides", (1,))) == 1
        require(unstrided and node.op != "ConvTranspose", "automatic padding was specified differently")
