import numpy as np
import pytest

from archdiff.generators.graph import Constant, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.generators.workarounds import with_forward_slices, with_functions_inlined, with_vectors_as_matrices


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
