"""The sweep's cases, as they follow from the ops' own entries."""

import random
from functools import cache, partial

import numpy as np
import onnx
import pytest

from archdiff.generators import formats, registry
from archdiff.generators.builder import Builder
from archdiff.generators.focus import Focus
from archdiff.generators.growth import extend
from archdiff.generators.model import Model
from archdiff.generators.registry import lookup
from archdiff.generators.steering import attribute_keys
from archdiff.generators.sweep.batch import feeds_of, side_by_side, with_free_axes
from archdiff.generators.sweep.cases import Manner, kernel_cases, swept_dtypes, swept_ops
from archdiff.generators.validity import onnx_accepts


@cache
def cases_of(op, dtype="float32", seed=0):
    return list(kernel_cases(lookup(op), dtype, Manner(max_opset=21), seed))


def shapes(case):
    return [case.model.values[name].shape for name in case.model.graph.nodes[-1].inputs if name]


@pytest.mark.parametrize("op", ["Tanh", "Softmax", "MatMul", "LayerNormalization", "Conv"])
def test_the_last_axis_has_every_tail_with_and_without_a_whole_vector(op):
    lengths = {shapes(case)[0][-1] for case in cases_of(op)}
    assert lengths >= {*range(1, 34), 63, 64, 65, 127, 128, 129, 255, 256, 257}


def test_a_matrix_comes_stored_and_fed_on_both_sides_of_a_block():
    met = {(bool(case.model.graph.constants), shapes(case)[1][-1] > 64) for case in cases_of("MatMul")}
    assert len(met) == 4 and any(not case.model.graph.inputs for case in cases_of("MatMul"))


@pytest.mark.parametrize("op", ["Resize", "Pad", "Cast", "AveragePool", "GRU", "ScatterND", "GridSample", "Gemm"])
def test_each_attribute_value_of_an_ops_strategy_is_swept(op):
    drawn = set()
    for seed in range(150):
        b = Builder(partial(random.Random(seed).randint, 0), Focus(max_opset=21), 21)
        drawn.update(attribute_keys(b.nodes[-1]) if extend(b, op, dtype="float32") else ())
    assert drawn and drawn <= {key for case in cases_of(op) for key in attribute_keys(case.model.graph.nodes[-1])}


def test_only_the_data_follow_the_seed():
    one, again, other = cases_of("Gemm"), cases_of.__wrapped__("Gemm"), cases_of("Gemm", seed=1)
    dealt_again = [a.name for a, b in zip(one, other, strict=True) if (a.name, shapes(a)) != (b.name, shapes(b))]
    assert len(dealt_again) < len(one) / 20  # these have extreme data, of which rounding can leave too little to check
    same, changed = ([each.model.readings[0][0].value.tolist() for each in cases] for cases in (again, other))
    results = [each.model.readings[0][0].value.tolist() for each in one]
    assert results == same and sum(a == b for a, b in zip(results, changed, strict=True)) < len(one) / 10


def test_a_new_op_is_swept_with_no_further_code(monkeypatch):
    monkeypatch.setattr(registry, "_OPS", dict(registry.all_ops()))
    registry.op("Twice", dtypes=("float32", "int8"), lower=lambda *_: [])(
        lambda call: call.using("Add", call[0], call[0])
    )
    (op,) = swept_ops("onnx", ["Twice"])
    assert list(swept_dtypes(op, "onnx")) == ["float32", "int8"]
    assert 129 in {shapes(case)[0][-1] for case in kernel_cases(op, "int8", Manner(), 0)}


@pytest.mark.parametrize(("op", "dtype"), [("Conv", "float32"), ("Gather", "string"), ("Loop", "float32")])
def test_cases_side_by_side_are_a_valid_model_with_their_outputs(op, dtype):
    cases = cases_of(op, dtype)
    models = [case.model for case in cases if case.model.graph.opset == cases[0].model.graph.opset][:12]
    whole = side_by_side(models)
    assert onnx_accepts(whole)
    for anew, joined in zip(Model.of(whole.graph).readings[0], whole.readings[0], strict=True):
        np.testing.assert_array_equal(anew.value, joined.value)


def test_two_free_axes_share_a_name_only_if_they_are_always_equal():
    form = max((case.form for case in cases_of("MatMul")), key=[case.form for case in cases_of("MatMul")].count)
    series = [case.model for case in cases_of("MatMul") if case.form == form]
    model = with_free_axes(side_by_side(series[-1:]), [feeds_of([each]) for each in series])
    inputs = onnx.load_from_string(formats.write(model, "onnx").main_file).graph.input
    (rows, inner), (inner_again, columns) = ([dim.dim_param for dim in x.type.tensor_type.shape.dim] for x in inputs)
    assert len(series) > 8 and inner == inner_again and len({rows, inner, columns} - {""}) == 3
