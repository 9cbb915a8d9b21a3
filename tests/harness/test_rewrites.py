"""Triage rewrites whichever model fails. A rewrite that raises would stop the whole run."""

from itertools import permutations

import numpy as np
import pytest

from archdiff.generators import simplify, workarounds
from archdiff.generators.draw import Draw
from archdiff.generators.dtypes import dtype_of
from archdiff.generators.families import FAMILIES, ONLY_DIALECT
from archdiff.generators.focus import Focus
from archdiff.generators.graph import Graph, Input, Node
from archdiff.generators.kin import kindred_forms
from archdiff.harness.models.subject import checked
from archdiff.harness.triage.kin import KINDRED_DTYPES

SAME_RESULTS = (*workarounds.WORKAROUNDS.values(), workarounds.with_functions_inlined, workarounds.without_idle_nodes)


def test_a_model_goes_over_to_each_kindred_dtype():
    for old, new in (map(dtype_of, pair) for kind in KINDRED_DTYPES for pair in permutations(kind, 2)):
        graph = Graph((Input("x", np.array([1, 3], old)),), (), (Node("Identity", ("x",), ("y",)),), ("y",))
        data = simplify.retyped(graph, old, new, ()).inputs[0].data
        assert (data.dtype, data.tolist()) == (new, [1, 3])


@pytest.mark.parametrize("family", [each for each in FAMILIES if each != "large"])
def test_each_rewrite_of_a_drawn_model_is_taken_or_refused(family):
    focus = Focus(ONLY_DIALECT.get(family, "onnx"))
    models = list(filter(None, (Draw(family, focus, str(seed)).model() for seed in range(3))))
    graphs = [graph for model in models for rewrite in SAME_RESULTS for graph in rewrite(model)]
    graphs += [graph for model in models for node in model.graph.nodes for _, graph in kindred_forms(model, node.op)]
    graphs += [edit.graph for model in models for edit in simplify.edits(model)]
    taken = [graph for graph in graphs if checked("m", graph)]
    assert taken
