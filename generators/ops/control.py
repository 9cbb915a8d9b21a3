"""If, Loop, Scan, SequenceMap and calls of local functions.

The attribute `captured` is ours: it says how many of the node's last inputs its bodies read from the outer graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.generators.bodies import Body, sharing_inputs
from archdiff.generators.bounds import exact, is_exact, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.containers import Container, holding, items_of
from archdiff.generators.graph import Graph, Input
from archdiff.generators.model import evaluate
from archdiff.generators.ops.sequences import sequence_from
from archdiff.generators.registry import Call, normal_axes, op

control = partial(
    op, dtypes=("float32", "int64", "float64", "int32"), empty=False, specials="all", group="control-flow"
)
_MOST_TURNS = 16
_turns: ContextVar[list[Graph] | None] = ContextVar("turns", default=None)


def turns_of(graph: Graph) -> list[Graph]:
    """The body of each turn of a loop and of each call, with the inputs that it gets there."""
    turns: list[Graph] = []
    token = _turns.set(turns)
    try:
        evaluate(graph, [exact(x.data) for x in graph.inputs], frozenset(), set())
    finally:
        _turns.reset(token)
    return turns


def _run(call: Call, name: str, inputs: Sequence[Bounded]) -> list[Bounded]:
    body: Graph = call.attrs[name]
    for formal, x in zip(body.inputs, inputs, strict=True):
        fits = (formal.data.dtype, formal.data.shape) == (x.dtype, x.shape) and not isinstance(x, Container)
        require(fits and body.opset == call.opset, "the body was written for other tensors")
    if (turns := _turns.get()) is not None:
        fed = (Input(formal.name, x.rounded()) for formal, x in zip(body.inputs, inputs, strict=True))
        turns.append(replace(body, inputs=tuple(fed)))
    values = evaluate(body, inputs, call.second_readings, call.disputes)
    return [values[name] for name in body.outputs]


def _parted(call: Call) -> tuple[Sequence[Any], Sequence[Any]]:
    """The node's own inputs, and the captured ones."""
    own = len(call.inputs) - call.attrs["captured"]
    return call.inputs[:own], call.inputs[own:]


def _truth(x: Bounded) -> bool:
    require(is_exact(x) and x.dtype == bool, "a condition is a boolean that no rounding decides")
    return bool(x.value.item())


def _stacked(parts: Sequence[Bounded], axis: int = 0) -> Bounded:
    return moved(lambda *arrays: np.stack(arrays, axis), *parts)


def _draw_condition(b: Builder, x: Tensor) -> Tensor:
    """Runtimes inline the branch of a constant condition."""
    way, truth = b.choice(("fed", "constant", "computed")), np.array(b.choice((True, False)))
    if way == "computed":
        return b.add("Greater", b.add("ReduceMax", x, keepdims=0), b.constant(b.choice((0, 3)), x.dtype))
    return b.feed(truth) if way == "fed" else b.constant(truth)


def draw_if(b: Builder, op: str, x: Tensor) -> Tensor:
    condition, count, branches, captured = _draw_condition(b, x), b.choice((1, 1, 2)), [], []
    for _ in range(2):
        body = Body(b)
        inner = body.capture(x)
        graph, read = body.close(*(body.like(inner) for _ in range(count)))
        branches.append(graph)
        captured += read
    first, second = sharing_inputs(*branches)
    return b.add_many(op, count, condition, *captured, then_branch=first, else_branch=second, captured=len(captured))[0]


@control("If", draw=draw_if, weight=3)
def branch(call: Call) -> list[Bounded]:
    """Both branches must be defined, since an optimizer may evaluate parts of either."""
    (condition,), captured = _parted(call)
    then, otherwise = (_run(call, name, captured) for name in ("then_branch", "else_branch"))
    require([(x.dtype, x.shape) for x in then] == [(x.dtype, x.shape) for x in otherwise], "the branches differ")
    return then if _truth(condition) else otherwise


def draw_loop(b: Builder, op: str, x: Tensor) -> Tensor:
    turns, way = b.choice((2, 1, 3, 0, 4)), b.choice(("count", "condition", "both"))
    limit = (b.feed if b.one_in(3) else b.constant)(np.array(turns, np.int64))
    start, body = b.constant(way != "condition" or turns > 0), Body(b)
    turn, going, state, inner = body.own(limit), body.own(start), body.own(x), body.b
    if way == "count":
        going = inner.add("Identity", going)
    else:
        going = inner.add("Less", turn, inner.ints(turns - 1 if way == "condition" else b.integer(0, 3)))
    if inner.one_in(2):
        state = inner.add("Add", state, inner.cast(turn, x.dtype) if inner.one_in(2) else body.capture(x))
    outputs = [body.like(state), *([body.changed(state)] if turns and b.one_in(2) else [])]
    graph, captured = body.close(going, *outputs)
    inputs = (None if way == "condition" else limit, start, x, *captured)
    return b.add_many(op, len(outputs), *inputs, body=graph, captured=len(captured))[-1]


@control("Loop", draw=draw_loop, main=2, ranks=(0, 4), weight=3)
def loop(call: Call) -> list[Bounded]:
    (limit, going, *states), captured = _parted(call)
    turns = call.known(0).item() if limit else _MOST_TURNS + 1
    require(going and (not limit or limit.dtype == np.int64), "only a loop with a condition is modelled")
    scanned: list[list[Bounded]] = []
    while len(scanned) < turns and _truth(going):
        require(len(scanned) < _MOST_TURNS, "a longer loop is not modelled")
        going, *made = _run(call, "body", [exact(np.int64(len(scanned))), going, *states, *captured])
        require(all((x.dtype, x.shape) == (y.dtype, y.shape) for x, y in zip(states, made, strict=False)), "it changes")
        states = made[: len(states)]
        scanned.append(made[len(states) :])
    require(call.outputs == len(call.attrs["body"].outputs) - 1, "one output for each of the body's")
    return [*states, *map(_stacked, zip(*scanned, strict=True))]


def draw_scan(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = b.axis(x.rank) if b.one_in(2) else 0
    require(x.shape[axis] <= _MOST_TURNS, "too many turns")
    start, body = b.operand(np.delete(x.shape, axis).tolist(), x.dtype), Body(b)
    state, item = body.own(start), body.own(start)
    state = body.like(body.b.add(b.choice(("Add", "Max", "Sub")), state, item))
    result = body.changed(state)
    graph, captured = body.close(state, result)
    attrs: dict[str, Any] = {"scan_input_axes": [axis] if axis else None}
    attrs |= {"scan_input_directions": b.maybe([1]), "scan_output_directions": b.maybe([1])}
    attrs["scan_output_axes"] = [b.axis(result.rank + 1)] if b.one_in(3) else None
    return b.add_many(op, 2, start, x, *captured, body=graph, num_scan_inputs=1, captured=len(captured), **attrs)[1]


@control("Scan", draw=draw_scan, ranks=(1, 4), weight=3)
def scan(call: Call) -> list[Bounded]:
    own, captured = _parted(call)
    require(len(own) == call.outputs == 2, "only one state and one scanned input and output are modelled")
    state, x = own
    ways = ("input_axes", "input_directions", "output_axes", "output_directions")
    (axis,), (backward,), (result_axis,), (prepending,) = (call.attr(f"scan_{name}", (0,)) for name in ways)
    (axis,), results = normal_axes([axis], len(x.shape)), []
    require(x.shape[axis] <= _MOST_TURNS, "a longer scan is not modelled")
    for turn in range(x.shape[axis])[:: -1 if backward else 1]:
        state, result = _run(call, "body", [state, moved(partial(np.take, indices=turn, axis=axis), x), *captured])
        results.append(result)
    require((state.dtype, state.shape) == (own[0].dtype, own[0].shape), "the state changes its type or shape")
    return [state, _stacked(results[:: -1 if prepending else 1], result_axis)]


def draw_map(b: Builder, op: str, x: Tensor) -> Tensor:
    sequence, body = sequence_from(b, x), Body(b)
    items = items_of(sequence.bounded)
    require(items, "an empty sequence")
    graph, captured = body.close(body.changed(body.own(Tensor("", items[0]))))
    return b.add(op, sequence, *captured, body=graph, captured=len(captured))


@control("SequenceMap", draw=draw_map, ranks=(1, 4))
def sequence_map(call: Call) -> Bounded:
    (sequence,), captured = _parted(call)
    results = [_run(call, "body", [item, *captured])[0] for item in items_of(sequence)]
    return holding("sequence", results[0].dtype, results)


def draw_function(b: Builder, op: str, x: Tensor) -> Tensor:
    body = Body(b)
    inner = body.capture(x)
    graph, arguments = body.close(*(body.changed(inner) for _ in range(b.choice((1, 1, 2)))))
    return b.add_many(op, len(graph.outputs), *arguments, body=graph)[0]


@control("Function", draw=draw_function, weight=2)
def function(call: Call) -> list[Bounded]:
    """Function(*arguments, body): the ONNX writer makes a local function of the body."""
    require(call.outputs == len(call.attrs["body"].outputs), "one output for each of the body's")
    return _run(call, "body", call.tensors)
