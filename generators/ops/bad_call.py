"""A mark on an input: the model is valid, and its caller makes a mistake."""

from __future__ import annotations

from archdiff.generators.artifact import BAD_CALL, Bounded
from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.registry import Call, op

MISTAKES = ("unknown-name", "missing-input", "lower-rank", "higher-rank", "narrower-dtype", "wider-dtype")


def _draw(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, mistake=b.choice(MISTAKES))


@op(BAD_CALL, draw=_draw, ranks=(1, 6), empty=False, random=False)
def bad_call(call: Call) -> Bounded:
    """Files hold an Identity in its place. As a node, the mistake is stored, reduced and named like any other need."""
    require(call.attr("mistake") in MISTAKES, "unknown mistake")
    return call[0]
