import numpy as np
import pytest

from archdiff.generators.draw import Draw
from archdiff.generators.focus import Focus
from archdiff.generators.graph import Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.generators.respelling import respellings

IMAGE = Input("x", np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4))


@pytest.mark.parametrize(
    "op", ["Conv", "MaxPool", "QLinearConv", "ReduceSum", "ReduceMax", "Unsqueeze", "OneHot", "Slice", "Pad", "Resize"]
)
def test_axes_and_pads_are_respelt_with_the_same_result(op):
    compared = 0
    for model in filter(None, (Draw("random", Focus(chain=(op,)), str(seed)).model() for seed in range(40))):
        for graph, trait in respellings(model):
            if trait != "an optional output":
                for before, after in zip(model.readings[0], Model.of(graph).readings[0], strict=True):
                    np.testing.assert_array_equal(after.value, before.value, strict=True)
                compared += 1
    assert compared


def test_two_faults_of_one_op_can_have_different_traits():
    node = Node("MaxPool", ("x",), ("y", "indices"), {"kernel_shape": (2, 2), "auto_pad": "SAME_LOWER"})
    plainer = {trait: graph for graph, trait in respellings(Model.of(Graph((IMAGE,), (), (node,), ("indices",))))}
    assert plainer["auto_pad"].nodes[0].attrs == {"kernel_shape": (2, 2), "pads": (1, 1, 0, 0)}
    assert plainer["an optional output"].outputs == plainer["an optional output"].nodes[0].outputs == ("y",)
