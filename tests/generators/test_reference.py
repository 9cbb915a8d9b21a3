"""Our reference against ONNX's own node tests."""

import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper

from archdiff.generators.bounds import error_of
from archdiff.generators.dtypes import NAMES
from archdiff.generators.graph import Graph, Input, InvalidGraph, Node
from archdiff.generators.growth import drawable_ops
from archdiff.generators.model import Model

OPS = [op.name for op in drawable_ops("onnx")]

# The reference refuses these forms instead of guessing, and so no model has them.
NEVER_GENERATED = re.compile(
    r"(is|are|not) modelled|training is random|Dropout: unknown or missing attribute ratio|factors must be matrices"
    r"|size is out of reach|range is empty|logarithm of an empty sum|more is cropped|order of cropping"
)


@cache
def node_tests():
    from onnx.backend.test.case.node import collect_testcases

    by_op = defaultdict(list)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for case in collect_testcases(None):
            if len(case.model.graph.node) == 1:
                by_op[case.model.graph.node[0].op_type].append(case)
    return by_op


def as_array(data):
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def attribute_value(attribute):
    value = as_array(helper.get_attribute_value(attribute))
    return value.decode() if isinstance(value, bytes) else tuple(value) if isinstance(value, list) else value


def as_graph(case):
    """The case and its expected outputs, or None if it uses types that are not generated."""
    (node,) = case.model.graph.node
    inputs, outputs = ([as_array(data) for data in side] for side in case.data_sets[0])
    if not all(isinstance(x, np.ndarray | np.generic) and x.dtype in NAMES for x in inputs + outputs):
        return None
    attrs = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    fed = tuple(Input(info.name, np.asarray(data)) for info, data in zip(case.model.graph.input, inputs, strict=True))
    nodes = (Node(node.op_type, tuple(node.input), tuple(node.output), attrs),)
    wanted = tuple(info.name for info in case.model.graph.output)
    return Graph(fed, (), nodes, wanted, max(case.model.opset_import[0].version, 13)), outputs


def agrees(expected, stored, case):
    if expected.shape != stored.shape or expected.dtype != stored.dtype:
        return False
    error = error_of(expected)
    if expected.dtype.kind != "f":
        return bool(np.all((expected.value == stored) | (np.abs(expected.value * 1.0 - stored) <= error) & (error > 0)))
    # Some cases hold decimals typed in from a printout, so they get the tolerance that they state.
    with np.errstate(invalid="ignore"):
        near = np.abs(expected.value - stored) <= error + case.atol + case.rtol * np.abs(stored)
    return bool(
        np.all(near | np.isinf(error) | (expected.value == stored) | (np.isnan(expected.value) & np.isnan(stored)))
    )


@pytest.mark.parametrize("op", OPS)
def test_reference_agrees_with_the_node_tests(op):
    checked = 0
    for case in node_tests()[op]:
        converted = as_graph(case)
        if converted is None:
            continue
        graph, outputs = converted
        try:
            model = Model.of(graph)
        except InvalidGraph as refusal:
            assert NEVER_GENERATED.search(str(refusal)), case.name
            continue
        fits = [all(agrees(a, np.asarray(b), case) for a, b in zip(r, outputs, strict=True)) for r in model.readings]
        assert any(fits), case.name
        checked += all(np.isfinite(error_of(output)).any() for output in model.readings[0])
    assert checked
