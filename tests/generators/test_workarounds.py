import numpy as np
import pytest

from archdiff.generators.graph import Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.generators.workarounds import with_vectors_as_matrices


@pytest.mark.parametrize(
    ("data", "last"),
    [(np.array(["a", "b"], object), "Identity"), (np.array([1, 2], np.float32), "SequenceConstruct")],
)
def test_a_vector_is_read_as_a_matrix_whatever_the_model_gives(data, last):
    nodes = Node("Identity", ("x",), ("t",)), Node(last, ("t",), ("y",))
    model = Model.of(Graph((Input("x", data),), (), nodes, ("y",)))
    row, column = (Model.of(graph).readings[0][0].value for graph in with_vectors_as_matrices(model))
    assert row.tolist() == column.T.tolist() == [data.tolist()]
