"""What the strategies promise: valid models, their variety, and respect for the focus."""

import random
from functools import cache

import numpy as np
import onnx
import pytest
from hypothesis import given, settings

from archdiff.generators import registry
from archdiff.generators.draw import Draw
from archdiff.generators.dtypes import DTYPES
from archdiff.generators.growth import drawable_ops, extend, grouped_ops
from archdiff.generators.ops import all_ops
from archdiff.generators.patterns import PATTERNS, Sketch
from archdiff.generators.probes import probe_models
from archdiff.generators.steering import Steering
from archdiff.generators.strategies import (
    FAMILIES,
    Builder,
    Constant,
    Focus,
    Model,
    Node,
    bounds,
    built,
    grow,
    op,
    write,
)
from archdiff.harness.compare import compare

OPEN_FAMILIES = ("random", "fusion")


def models(family, focus, count):
    return [Draw(family, focus, str(index)).model() for index in range(count)]


@cache
def campaign():
    steering, drawn = Steering(0), []
    for index in range(1600):
        drawn.append(Draw(OPEN_FAMILIES[index % 2], steering.focus(index, Focus()), str(index)).model())
        steering.observe(drawn[-1])
    return drawn, steering.coverage()


def ops_of(model):
    return [node.op for node in model.graph.nodes]


def check(model, folder):
    for name, data in write(model, "onnx").files.items():
        (folder / name).write_bytes(data)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)


@pytest.mark.parametrize("dialect", ["onnx", "tensorflow", "caffe", "keras"])
@pytest.mark.parametrize("rank", range(7))
def test_an_op_takes_a_tensor_of_any_rank_or_leaves_the_model_as_it_was(dialect, rank):
    for each in drawable_ops(dialect):
        rng = random.Random(each.name)
        b = Builder(lambda high, rng=rng: rng.randint(0, high), Focus(dialect))
        result = extend(b, each.name, b.input(b.shape(rank)))
        assert bool(b.nodes) == (result is not None)


def test_models_pass_the_full_check(tmp_path):
    for model in campaign()[0]:
        check(model, tmp_path)


def test_the_builder_and_a_fresh_evaluation_agree():
    for model in campaign()[0][:400]:
        again = Model.of(model.graph)
        assert again.values.keys() == model.values.keys()
        for name, value in model.values.items():
            np.testing.assert_array_equal(again.values[name].value, value.value)
            np.testing.assert_array_equal(again.values[name].error, value.error)


def test_models_are_varied():
    drawn, coverage = campaign()
    assert len(coverage["ops"]) >= 140
    assert {key.split(":")[1] for key in coverage["dtypes"]} == set(DTYPES)
    assert {model.graph.opset for model in drawn} == set(range(13, Focus().max_opset + 1))
    assert len({constant.encoding for model in drawn for constant in model.graph.constants}) == 5
    inputs = [each for model in drawn for each in model.graph.inputs]
    assert any(each.data.size == 0 for each in inputs)
    assert any(each.data.ndim == 0 for each in inputs)
    assert any(each.dynamic_batch for each in inputs)
    assert any(each.data.dtype == np.int64 and each.data.max(initial=0) > 2**32 for each in inputs)
    assert any("" in node.inputs for model in drawn for node in model.graph.nodes)


def test_few_models_are_inconclusive():
    def verdict(model):
        return compare(model.readings, [output.value.astype(output.dtype) for output in model.readings[0]]).verdict

    verdicts = [verdict(model) for model in campaign()[0]]
    assert "mismatch" not in verdicts
    assert verdicts.count("inconclusive") <= 0.02 * len(verdicts)


@pytest.mark.parametrize("family", OPEN_FAMILIES)
def test_a_seed_always_gives_the_same_model(family):
    first, second = ([write(model, "onnx").files for model in models(family, Focus(), 30)] for _ in range(2))
    assert first == second


@pytest.mark.parametrize("family", OPEN_FAMILIES)
def test_the_strategies_work_under_plain_given(family, tmp_path):
    @settings(max_examples=60, derandomize=True, database=None, deadline=None)
    @given(FAMILIES[family](Focus()))
    def valid(model):
        check(model, tmp_path)

    valid()


@pytest.mark.parametrize("family", OPEN_FAMILIES)
def test_the_focus_limits_opsets_and_dtypes(family):
    avoid = frozenset((name, dtype) for name in ("Add", "Mul", "Conv", "Cast") for dtype in DTYPES[:2])
    for model in models(family, Focus(max_opset=15, avoid=avoid), 100):
        assert model.graph.opset <= 15
        assert not {(node.op, model.values[node.inputs[0]].dtype.name) for node in model.graph.nodes} & avoid


@pytest.mark.parametrize(
    ("dialect", "format", "least"),
    [("tensorflow", "graphdef", 50), ("caffe", "caffe", 15), ("keras", "keras-config", 15)],
)
def test_a_dialect_can_write_its_models(dialect, format, least):
    drawn = models("random", Focus(dialect), 70) + models("fusion", Focus(dialect), 20)
    assert all(write(model, format).files for model in drawn)
    assert len({name for model in drawn for name in ops_of(model)}) >= least


@pytest.mark.parametrize("name", PATTERNS)
def test_every_pattern_mostly_comes_out_whole(name):
    pattern, whole = PATTERNS[name], 0
    for seed in range(12):
        rng = random.Random(seed)
        b = Builder(lambda high, rng=rng: rng.randint(0, high), Focus())
        sketch = Sketch(b)
        x = b.input((2, 2, 3, 3)[: pattern.ranks[0]], pattern.dtypes[0], "plain")
        whole += b.attempt(pattern.draw, sketch, x) is not None
    assert whole >= 6


def test_probes_cover_every_op_with_one_node():
    probes = list(probe_models("onnx", Focus().max_opset, all_dtypes=False))
    assert [name for name, _, _ in probes] == [each.name for each in (*drawable_ops("onnx"), *grouped_ops())]
    assert all(name in ops_of(model) for name, _, model in probes)
    for name, dtype, model in probes[: len(drawable_ops("onnx"))]:
        (node,) = model.graph.nodes
        assert node.op == name
        assert model.values[node.inputs[all_ops()[name].main]].dtype == dtype


def test_a_project_can_add_an_op(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_OPS", dict(all_ops()))

    def lower(node, values, opset):
        factor = Constant(f"{node.outputs[0]}_factor", np.float32(node.attrs["factor"])[...])
        return [factor, Node("Mul", (node.inputs[0], factor.name), node.outputs)]

    @op("Amplify", draw=lambda b, name, x: b.add(name, x, factor=b.choice((2.0, 0.3))), lower=lower, weight=50)
    def amplify(call):
        return bounds.times(call[0], bounds.number(call.attr("factor"), call[0].dtype))

    with_it = [model for model in models("random", Focus(), 20) if "Amplify" in ops_of(model)]
    assert with_it
    check(with_it[0], tmp_path)

    @settings(max_examples=10, derandomize=True, database=None, deadline=None)
    @given(built(lambda b: b.finish(grow(b, b.apply("Amplify", b.input(b.shape(2))))), Focus()))
    def starts_with_it(model):
        assert write(model, "onnx").ops[0] == "Mul"

    starts_with_it()


def test_a_wrong_focus_is_named():
    with pytest.raises(ValueError, match="choose from onnx"):
        Focus("pytorch")
    with pytest.raises(ValueError, match="oldest opset"):
        Focus(max_opset=9)
