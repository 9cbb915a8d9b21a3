"""Models of the themed families shrink to the part that a fault needs, and name it as a trait."""

import pytest

from archdiff.generators.draw import Draw
from archdiff.generators.dtypes import NAMES
from archdiff.generators.focus import Focus
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.triage.reduce import reduce


def shrunk(family, fails, aim=()):
    """Of the first few models that fail."""
    drawn = filter(None, (Draw(family, Focus(max_opset=21, ops=aim), str(seed)).model() for seed in range(200)))
    failing = (model for model in drawn if fails(model))
    return [reduce(GraphSubject("m", next(failing)), lambda subject: fails(subject.model)) for _ in range(3)]


def ops(model):
    return [node.op for node in model.graph.all_nodes()]


def has(model, dtype):
    return any(NAMES[x.dtype] == dtype for x in model.values.values())


@pytest.mark.parametrize(
    ("family", "op", "needs", "trait"),
    [
        ("dynamic", "Conv", lambda model: model.graph.runs_twice, "an earlier run"),
        ("old-opsets", "Add", lambda model: model.graph.opset < 13, "an old opset"),
        ("text", "Gather", lambda model: has(model, "string"), "strings"),
        ("narrow", "Gather", lambda model: has(model, "bfloat16"), "bfloat16"),
    ],
)
def test_a_fault_keeps_its_op_and_its_trait(family, op, needs, trait):
    for small in shrunk(family, lambda model: op in ops(model) and needs(model)):
        assert (ops(small.subject.model), small.traits) == ([op], (trait,))


def test_a_fault_in_a_body_loses_the_node_around_it():
    for small in shrunk("control-flow", lambda model: "Add" in ops(model)):
        assert ops(small.subject.model) == ["Add"]


def test_a_fault_in_control_flow_loses_what_its_bodies_compute():
    for small in shrunk("control-flow", lambda model: ops(model)[0] == "If"):
        assert set(ops(small.subject.model)) == {"If", "Identity"}


def test_a_fault_that_needs_no_large_tensor_loses_it():
    for small in shrunk("large", lambda model: ops(model) == ["Relu"], aim=("Relu",)):
        assert small.subject.model.threads == 1
