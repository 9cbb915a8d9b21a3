"""The families that keep to a theme: their models are valid, storable, and right on onnxruntime."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest

from archdiff.generators import storage
from archdiff.generators.aim import op_names
from archdiff.generators.artifact import Inexpressible
from archdiff.generators.draw import Draw, can_draw
from archdiff.generators.dtypes import NAMES, NARROW
from archdiff.generators.families import AIMED, OPEN_FAMILIES
from archdiff.generators.focus import Focus
from archdiff.generators.formats import write
from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.growth import drawable_ops, grouped_ops
from archdiff.generators.model import Model
from archdiff.generators.probes import single_op_model
from archdiff.generators.schemas import CONTRIB
from archdiff.generators.steering import Steering
from archdiff.generators.variation import vary
from archdiff.harness.compare import compare
from archdiff.harness.guest.adapter import Job, Unsupported
from archdiff.harness.guest.runs import runs
from archdiff.harness.models.subject import GraphSubject, checked
from archdiff.harness.runtimes.onnxruntime import OnnxRuntime

THEMES = [family for family in OPEN_FAMILIES if family not in ("random", "fusion")]
FOCUS = Focus(max_opset=21)


@cache
def models(family, focus=FOCUS, count=24):
    draws = (Draw(family, focus, str(seed)) for seed in range(count // 3 if family in ("large", "blocks") else count))
    return list(filter(None, map(Draw.model, draws)))


def judged(model, scratch):
    pytest.importorskip("onnxruntime")
    artifact, runtime = write(model, "onnx"), OnnxRuntime()
    runtime.start()
    job = Job("onnx", artifact.files, artifact.inputs, artifact.outputs, (), False, scratch)
    try:
        *_, (_, layouts, outputs) = runs(runtime, job, artifact.before)
    except Unsupported:
        return "unsupported"
    assert layouts == artifact.layouts
    return compare(artifact.readings, outputs).verdict


@pytest.mark.parametrize("family", THEMES)
def test_models_pass_the_full_check_and_survive_storage(family):
    assert len(models(family)) >= 7
    for model in models(family):
        onnx.checker.check_model(write(model, "onnx-raw").main_file, full_check=True)
        again = Model.of(storage.loads(storage.dumps(model.graph)))
        assert write(again, "onnx").files == write(model, "onnx").files


@pytest.mark.parametrize("op", grouped_ops(), ids=lambda op: op.name)
def test_the_simplest_model_of_each_op_is_right_on_onnxruntime(op, tmp_path):
    dtype = (op.dtypes or ("float32",))[0]
    opset = next((n for n in range(13, Focus().max_opset + 1) if dtype in op.dtypes_at(n)), None)
    verdict = judged(single_op_model(op.name, dtype, Focus(max_opset=opset)), tmp_path) if opset else "unsupported"
    assert verdict == "pass"


@pytest.mark.parametrize("family", ["transformer", "quantized", "blocks", "containers"])
def test_onnxruntime_is_within_the_bounds_and_a_small_change_is_not(family, tmp_path):
    noticed = 0
    for model in models(family):
        assert judged(model, tmp_path) in ("pass", "unsupported")
        outputs = [x.rounded() for x in model.readings[0]]
        changed = [x * x.dtype.type(1.05) if x.dtype.kind == "f" else x if x.dtype == object else ~x for x in outputs]
        noticed += compare(model.readings, changed).verdict == "mismatch"
    assert noticed >= 0.7 * len(models(family))


@pytest.mark.parametrize("family", ["rare", "quantized", "transformer"])
def test_reduction_keeps_to_the_schemas_of_onnxruntimes_own_ops(family, tmp_path):
    """ONNX's checker does not know them, so their references must."""
    nodes = {
        (node.op, *(model.values[name].dtype for name in node.inputs if name)): (model, index)
        for model in models(family, count=400)
        for index, node in enumerate(model.graph.nodes)
        if node.op.startswith(CONTRIB)
    }
    subjects = filter(None, (GraphSubject("m", model).cut([index]) for model, index in nodes.values()))
    edited = [plainer.model for subject in subjects for plainer, _ in subject.edits()]
    assert edited and not [each for each in map(schema_objection, edited) if each]


def schema_objection(model):
    onnxruntime = pytest.importorskip("onnxruntime")
    try:
        # Its inference crashes on ExpandDims with a raw axis.
        onnxruntime.InferenceSession(write(model, "onnx-typed").main_file)
    except Exception as error:
        return str(error) if re.search("INVALID_GRAPH|Type Error", str(error)) else ""
    return ""


def test_narrow_types_come_as_constants_and_as_casts_of_constants():
    drawn = models("narrow", count=90)
    assert {NAMES[x.dtype] for model in drawn for x in model.values.values()} >= set(NARROW)
    assert any(NAMES[each.data.dtype] == "bfloat16" for model in drawn for each in model.graph.constants)
    assert any(not model.graph.inputs and model.graph.nodes[0].op == "Cast" for model in drawn)


def test_an_old_opset_has_no_clip_with_crossed_limits():
    limits = Constant("low", np.array(2, np.float32)), Constant("high", np.array(1, np.float32))
    clip = Node("Clip", ("x", "low", "high"), ("y",))
    with pytest.raises(Inexpressible, match="above the maximum"):
        write(Model.of(Graph((Input("x", np.ones(2, np.float32)),), limits, (clip,), ("y",), 9)), "onnx")


def test_most_dynamic_models_run_at_another_shape_first():
    artifacts = [write(model, "onnx") for model in models("dynamic")]
    other = [any(a.before[0][name].shape != x.shape for name, x in a.inputs.items()) for a in artifacts if a.before]
    assert sum(other) > len(artifacts) / 2
    with pytest.raises(Inexpressible):
        write(next(model for model in models("dynamic") if model.graph.runs_twice), "graphdef")


def test_a_forest_asks_for_threads_if_it_has_many_trees_or_rows():
    focus = replace(FOCUS, ops=("TreeEnsembleRegressor",))
    drawn = [Draw("random", Steering(0).focus(index, focus), str(index)).model() for index in range(12)]
    assert {model.threads > 1 for model in drawn if model and not model.is_large} == {False, True}


@pytest.mark.parametrize("op", ["LSTM", "GRU", "RNN"])
def test_sequence_lengths_and_other_activations_are_right_on_onnxruntime(op, tmp_path):
    drawn = [model for model in models("fast-paths", count=150) if op in {node.op for node in model.graph.nodes}]
    nodes = [node for model in drawn for node in model.graph.nodes if node.op == op]
    assert any("activations" in node.attrs for node in nodes) and any(node.inputs[4:] for node in nodes)
    assert {judged(model, tmp_path) for model in drawn} == {"pass"}


def test_large_models_ask_for_threads_and_random_ones_do_not():
    assert sum(write(model, "onnx").threads > 1 for model in models("large")) > len(models("large")) / 2
    assert all(write(model, "onnx").threads == 1 for model in models("random"))


@pytest.mark.parametrize(
    ("family", "dialect", "format", "op"),
    [
        ("text", "tensorflow", "graphdef", "GatherV2"),
        ("int8-layers", "tensorflow", "graphdef", "FakeQuantWithMinMaxArgs"),
        ("keras-layers", "keras", "keras-config", "Conv2DTranspose"),
        ("keras-layers", "keras", "keras-config", "LSTM"),
    ],
)
def test_other_formats_have_their_themes(family, dialect, format, op):
    assert any(op in write(model, format).ops for model in models(family, Focus(dialect)))


def test_an_int8_average_is_not_written_with_a_division_that_would_multiply_its_rounding():
    def pool(*pads):
        grids = dict.fromkeys(("input_grid", "output_grid"), (0.025, 128))
        node = Node(
            "Int8Layer", ("x",), ("y",), {"layer": "AveragePool", "kernel_shape": (3, 3), "pads": pads, **grids}
        )
        return Model.of(Graph((Input("x", np.ones((1, 1, 4, 4), np.float32)),), (), (node,), ("y",)))

    assert "RealDiv" not in write(pool(1, 1, 1, 1), "graphdef").ops
    with pytest.raises(Inexpressible, match="padding"):
        write(pool(1, 1, 1, 0), "graphdef")


def test_a_family_that_the_consumer_lacks_cannot_be_drawn():
    lacking = frozenset((op.name, dtype) for op in grouped_ops("ml") for dtype in NAMES.values())
    assert can_draw("ml", FOCUS)
    assert not can_draw("ml", replace(FOCUS, avoid=lacking))
    assert not can_draw("text", Focus("caffe"))


def test_a_rejected_draw_is_silent_however_much_the_consumer_lacks(recwarn):
    lacking = frozenset((op.name, dtype) for op in (*drawable_ops("onnx"), *grouped_ops()) for dtype in NAMES.values())
    assert not can_draw("narrow", replace(FOCUS, avoid=lacking))
    assert [str(each.message) for each in recwarn] == []


@pytest.mark.parametrize("family", AIMED)
def test_an_aimed_model_has_one_of_the_ops(family):
    focus, steering = replace(FOCUS, ops=op_names(["conv", "MatMulNBits"])), Steering(0)
    drawn = [Draw(family, steering.focus(index, focus), str(index)).model() for index in range(8)]
    assert all({node.op for node in model.graph.nodes} & set(focus.ops) for model in filter(None, drawn))
    assert sum(model is not None for model in drawn) >= 6


def test_the_scores_of_a_large_attention_fit_into_memory():
    for number in range(12):
        focus = Focus(ops=("com.microsoft.QAttention",), large=True)
        model = Draw("large", focus, f"attention/{number}").model()
        lengths = [model.values[node.inputs[0]].shape[1] for node in model.graph.nodes if node.op in focus.ops]
        assert lengths and max(lengths) <= 257


def test_op_names_are_checked():
    assert op_names(["attention", "com.microsoft.Attention"]) == ("Attention", "com.microsoft.Attention")
    with pytest.raises(ValueError, match="did you mean Conv"):
        op_names(["Konv"])


@pytest.mark.parametrize("family", ["random", "ml", "control-flow", "old-opsets"])
def test_a_varied_model_is_new_repeatable_and_mostly_related(family):
    related = 0
    for number, model in enumerate(models(family)[:10]):
        first, second = (vary(model, FOCUS, str(number)) for _ in range(2))
        assert storage.dumps(first.graph) == storage.dumps(second.graph) != storage.dumps(model.graph)
        for fresh, built in zip(Model.of(first.graph).readings[0], first.readings[0], strict=True):
            np.testing.assert_array_equal(fresh.value, built.value)
        related += not {node.op for node in first.graph.nodes}.isdisjoint(node.op for node in model.graph.nodes)
    assert related >= 7


def test_a_model_whose_types_onnx_cannot_infer_stops_neither_variation_nor_reduction():
    grid = (Constant("scale", np.array(0.5, np.float32)), Constant("zero", np.array(0, np.uint8)))
    add = Node("com.microsoft.QLinearAdd", ("x", "scale", "zero", "x", "scale", "zero", "scale", "zero"), ("sum",))
    nodes = (add, Node("Unique", ("sum",), ("y", "first")))
    graph = Graph((Input("x", np.arange(6, dtype=np.uint8)),), grid, nodes, ("y", "first"), 16)
    assert checked("untyped", graph) is None
    varied = list(filter(None, (vary(Model.of(graph), FOCUS, str(seed)) for seed in range(10))))
    assert varied
    assert all(checked("varied", model.graph) for model in varied)
