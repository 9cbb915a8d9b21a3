"""Triage rewrites whichever model fails. A rewrite that raises would stop the whole run."""

from itertools import islice

import pytest

from archdiff.generators import simplify
from archdiff.generators.draw import Draw
from archdiff.generators.families import FAMILIES, ONLY_DIALECT
from archdiff.generators.features import features, ops_of
from archdiff.generators.focus import Focus
from archdiff.generators.variants import variants
from archdiff.harness.models.subject import GraphSubject, checked


@pytest.mark.parametrize("family", [each for each in FAMILIES if each != "large"])
def test_each_rewrite_of_a_drawn_model_is_taken_or_refused(family):
    focus, taken = Focus(ONLY_DIALECT.get(family, "onnx")), []
    for model in filter(None, (Draw(family, focus, str(seed)).model() for seed in range(3))):
        taken += filter(None, (checked("m", edit.graph) for edit in simplify.edits(model)))
        small = GraphSubject("m", model).cut([len(model.graph.nodes) - 1]) or GraphSubject("m", model)
        for variant in filter(None, (checked("m", each) for each in islice(variants(small.model, focus.dialect), 40))):
            assert {*ops_of(variant.graph)} == {*ops_of(small.graph)} and features(variant.model)
    assert taken
