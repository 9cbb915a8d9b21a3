import numpy as np
import pytest

from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.generators.workarounds import (
    with_forward_slices,
    with_functions_inlined,
    with_sorted_axes,
    with_vectors_as_matrices,
    without_idle_nodes,
)


@pytest.mark.parametrize(
    ("data", "last"),
    [(np.array(["a", "b"], object), "Identity"), (np.array([1, 2], np.float32), "SequenceConstruct")],
)
def test_a_vector_is_read_as_a_matrix_whatever_the_model_gives(data, last):
    nodes = Node("Identity", ("x",), ("t",)), Node(last, ("t",), ("y",))
    model = Model.of(Graph((Input("x", data),), (), nodes, ("y",)))
    row, column = (Model.of(graph).readings[0][0].value for graph in with_vectors_as_matrices(model))
    assert row.tolist() == column.T.tolist() == [data.tolist()]


@pytest.mark.parametrize(("steps", "forms"), [([-2, 1], 1), ([2, 1], 0)])
def test_a_backward_slice_becomes_a_forward_one_of_the_same_shape(steps, forms):
    bounds = {
        "starts": [4 * (steps[0] < 0), 1],
        "ends": [-9 if steps[0] < 0 else 9, 3],
        "axes": [-1, 0],
        "steps": steps,
    }
    constants = tuple(Constant(name, np.array(value)) for name, value in bounds.items())
    data = np.arange(20, dtype=np.float32).reshape(4, 5)
    model = Model.of(Graph((Input("x", data),), constants, (Node("Slice", ("x", *bounds), ("y",)),), ("y",)))
    results = [Model.of(graph).readings[0][0].value.tolist() for graph in with_forward_slices(model)]
    assert results == [data[:2, :3].tolist()] * forms


def test_an_inlined_function_keeps_its_names_apart_from_the_graphs():
    data, steps = np.array([1, -2], np.float32), (Node("Mul", ("x", "c"), ("t",)), Node("Neg", ("t",), ("y",)))
    body = Graph((Input("x", data),), (Constant("c", np.float32([3])),), steps, ("y",))
    nodes = (
        Node("Abs", ("x",), ("t",)),
        Node("Function", ("t",), ("u",), {"body": body}),
        Node("Add", ("u", "t"), ("y",)),
    )
    (graph,) = with_functions_inlined(Model.of(Graph((Input("x", data),), (), nodes, ("y",))))
    assert [node.op for node in graph.nodes] == ["Abs", "Mul", "Neg", "Add"]
    assert Model.of(graph).readings[0][0].value.tolist() == [-2, -4]


@pytest.mark.parametrize(("axes", "forms"), [([-1, 0, 2], [[0, 2, -1]]), ([0, -1], [])])
@pytest.mark.parametrize("op", ["Squeeze", "ReduceSum"])
def test_axes_are_sorted_by_their_place_and_the_result_stays(op, axes, forms):
    x = Input("x", np.arange(3, dtype=np.float32).reshape(1, 3, 1, 1))
    model = Model.of(Graph((x,), (Constant("axes", np.array(axes)),), (Node(op, ("x", "axes"), ("y",)),), ("y",)))
    graphs = list(with_sorted_axes(model))
    assert [graph.constants[0].data.tolist() for graph in graphs] == forms
    for graph in graphs:
        assert Model.of(graph).readings[0][0].value.tolist() == model.readings[0][0].value.tolist()


@pytest.mark.parametrize(("data", "to"), [(np.array(["1", "2"], object), 1), (np.array([1, 2], np.int32), 8)])
def test_a_cast_between_text_and_numbers_is_not_idle(data, to):
    nodes = Node("Cast", ("x",), ("t",), {"to": to}), Node("Identity", ("t",), ("y",))
    forms = without_idle_nodes(Model.of(Graph((Input("x", data),), (), nodes, ("y",))))
    assert list(forms) == []
