import numpy as np
import pytest
from framework_models import RISKY_FAMILIES, seeded_models, small_model, written

from archdiff.generators import formats
from archdiff.generators.draw import Draw
from archdiff.generators.focus import Focus
from archdiff.generators.graph import InvalidGraph, Node

NAMED_FAMILIES = (*RISKY_FAMILIES, "tensor-list")


def readers(model, node):
    return [other.op for other in model.graph.nodes if node.outputs[0] in other.inputs]


def test_batchnorm_first_starts_with_it():
    assert {model.graph.nodes[0].op for model in seeded_models("batchnorm-first", 40)} == {"BatchNormalization"}


def test_empty_scale_has_a_scale_without_weights():
    for model in seeded_models("empty-scale", 40):
        assert any(node.op == "Scale" and len(node.inputs) == 1 for node in model.graph.nodes)


def test_zoomed_interp_always_zooms_and_often_feeds_a_join():
    joined = 0
    for model in seeded_models("zoomed-interp", 40):
        (zoom,) = (node for node in model.graph.nodes if "zoom_factor" in node.attrs)
        joined += bool({"Add", "Concat"} & set(readers(model, zoom)))
    assert 15 < joined < 40


def test_reshape_pad_pads_what_it_reshaped():
    for artifact in written(seeded_models("reshape-pad", 40), "graphdef"):
        assert ("Reshape", "Pad") in zip(artifact.ops, artifact.ops[1:], strict=False)


def test_tensor_list_is_a_loop_in_a_frozen_graph():
    for model in seeded_models("tensor-list", 20):
        ops = set(formats.write(model, "graphdef").ops)
        assert {"TensorListFromTensor", "TensorListStack"} <= ops
        assert {"While", "StatelessWhile"} & ops


@pytest.mark.parametrize(
    ("family", "always"),
    [
        ("batchnorm-first", ("onnx", "graphdef", "caffe", "keras-config")),
        ("empty-scale", ("onnx", "graphdef", "caffe", "keras-config")),
        ("zoomed-interp", ("onnx", "graphdef", "caffe")),
        ("reshape-pad", ("onnx", "graphdef", "keras-config")),
        ("tensor-list", ("onnx", "graphdef")),
    ],
)
def test_a_family_is_varied_and_fits_its_formats(family, always):
    models = seeded_models(family, 40)
    assert len({tuple(node.op for node in model.graph.nodes) for model in models}) >= 12
    for format in always:
        assert len(written(models, format)) == len(models), format


@pytest.mark.parametrize("family", NAMED_FAMILIES)
def test_a_family_does_not_depend_on_the_dialect(family):
    assert repr(seeded_models(family, 5, "caffe")) == repr(seeded_models(family, 5, "onnx"))


@pytest.mark.parametrize("family", NAMED_FAMILIES)
def test_a_family_shrinks_to_its_risky_layer(family):
    draws = [Draw(family, Focus(), str(seed)) for seed in range(10)]
    largest = max(draws, key=lambda draw: len(draw.model().graph.nodes))
    assert len(largest.shrink(lambda model: True, tries=5000).graph.nodes) <= 2 < len(largest.model().graph.nodes)


def test_a_shrink_tries_the_same_models_each_time(monkeypatch):
    """Or a run would be known on one day and new on the next."""

    def tried():
        models = []
        for draw in (Draw("random", Focus(), str(seed)) for seed in range(3)):
            ops = {node.op for node in draw.model().graph.nodes}
            draw.shrink(lambda m, ops=ops: models.append(repr(m.graph)) or ops <= {n.op for n in m.graph.nodes}, 60)
        return models

    monkeypatch.setattr("hypothesis.internal.conjecture.providers._get_local_constants", None)
    assert len(first := tried()) > 30 and first == tried()


def test_interp_zooms_4_to_7_and_keeps_the_given_pixels():
    model = small_model((1, 2, 4, 4), Node("Interp", ("x",), ("y",), {"zoom_factor": 2}))
    x, y = model.values["x"].value, model.values["y"].value
    assert y.shape == (1, 2, 7, 7)
    np.testing.assert_allclose(y[..., ::2, ::2], x)
    np.testing.assert_allclose(y[..., ::2, 1::2], (x[..., 1:] + x[..., :-1]) / 2)


def test_interp_with_two_ways_to_a_size_is_invalid():
    with pytest.raises(InvalidGraph, match="zoom_factor"):
        small_model((1, 1, 4, 4), Node("Interp", ("x",), ("y",), {"zoom_factor": 2, "shrink_factor": 2}))


def test_scale_without_weights_changes_nothing():
    model = small_model((1, 2, 3, 3), Node("Scale", ("x",), ("y",)))
    np.testing.assert_array_equal(model.values["y"].value, model.values["x"].value)


def test_a_reversed_loop_of_sums_is_a_cumulative_sum_from_the_back():
    loop = Node("TensorListLoop", ("x", "start"), ("y",), {"step": "Add", "reverse": 1})
    model = small_model((3, 2), loop, start=[1.0, 2.0])
    np.testing.assert_allclose(
        model.values["y"].value, model.values["x"].value[::-1].cumsum(0)[::-1] + np.array([1, 2])
    )
