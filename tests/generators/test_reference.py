"""Our reference against ONNX's own node tests."""

import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper

from archdiff.generators.bounds import error_of, is_float
from archdiff.generators.dtypes import NAMES, ORDINARY, STRING
from archdiff.generators.graph import Graph, Input, InvalidGraph, Node
from archdiff.generators.growth import drawable_ops, grouped_ops
from archdiff.generators.model import Model
from archdiff.generators.registry import is_onnx

OPS = [op.name for op in drawable_ops("onnx")]
GROUPED = [op.name for op in grouped_ops() if is_onnx(op.name)]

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
    if isinstance(value, list):
        return tuple(each.decode() if isinstance(each, bytes) else each for each in value)
    return value.decode() if isinstance(value, bytes) else value


def as_graph(case, dtypes=ORDINARY):
    """The case and its expected outputs, or None if it uses types that are not generated."""
    (node,) = case.model.graph.node
    inputs, outputs = ([as_array(data) for data in side] for side in case.data_sets[0])
    if not all(isinstance(x, np.ndarray | np.generic) and x.dtype in dtypes for x in inputs + outputs):
        return None
    attrs = {attribute.name: attribute_value(attribute) for attribute in node.attribute}
    fed = tuple(Input(info.name, np.asarray(data)) for info, data in zip(case.model.graph.input, inputs, strict=True))
    nodes = (Node(node.op_type, tuple(node.input), tuple(node.output), attrs),)
    wanted = tuple(info.name for info in case.model.graph.output)
    opset = next((each.version for each in case.model.opset_import if not each.domain), 21)
    return Graph(fed, (), nodes, wanted, max(opset, 13)), outputs


def agrees(expected, stored, case):
    if expected.shape != stored.shape or expected.dtype != stored.dtype:
        return False
    error = error_of(expected)
    if expected.dtype == STRING:
        return np.array_equal(expected.value, stored)
    stored = stored.astype(expected.value.dtype)
    if not is_float(expected):
        return bool(np.all((expected.value == stored) | (np.abs(expected.value * 1.0 - stored) <= error) & (error > 0)))
    # Some cases hold decimals typed in from a printout, so they get the tolerance that they state.
    with np.errstate(invalid="ignore"):
        near = np.abs(expected.value - stored) <= error + case.atol + case.rtol * np.abs(stored)
    return bool(
        np.all(near | np.isinf(error) | (expected.value == stored) | (np.isnan(expected.value) & np.isnan(stored)))
    )


def agreeing_cases(op, dtypes):
    """How many node tests the reference accepts. It must agree with each."""
    checked = 0
    for case in node_tests()[op]:
        converted = as_graph(case, dtypes)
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
    return checked


@pytest.mark.parametrize("op", OPS)
def test_reference_agrees_with_the_node_tests(op):
    assert agreeing_cases(op, ORDINARY)


@pytest.mark.parametrize("op", ["Cast", "CastLike", "QuantizeLinear", "DequantizeLinear", "Equal"])
def test_narrow_types_and_strings_agree_with_the_node_tests(op):
    assert agreeing_cases(op, NAMES) > agreeing_cases(op, ORDINARY)


def test_the_groups_ops_agree_with_the_node_tests():
    with_bodies = ("If", "Loop", "Scan")
    assert sum(agreeing_cases(op, NAMES) > 0 for op in GROUPED if op not in with_bodies) >= 20
