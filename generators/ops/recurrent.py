"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import moved, plus, require, times
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.registry import Call, op

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
ACTIVATIONS = ("Tanh", "Sigmoid", "Relu", "Softsign", "Softplus")
"""Those without parameters, since the spec leaves open which activation gets which of those."""
State = tuple[Bounded, ...]


def draw_recurrent(b: Builder, op: str, x: Tensor) -> Tensor:
    if x.shape[0] > 3:
        x = b.input((b.integer(1, 3), *x.shape[1:]), x.dtype, "plain")
    direction, hidden = b.maybe("reverse", "bidirectional"), b.width((2, 1, 3, 5), 65)
    passes, rows = 1 + (direction == "bidirectional"), GATES[op] * hidden

    def weights(*shape: int, optional: bool = True) -> Tensor | None:
        return None if optional and not b.one_in(2) else b.weights((passes, *shape), x.dtype, (-1, 1))

    inputs = [x, weights(rows, x.shape[2], optional=False), weights(rows, hidden, optional=False), weights(2 * rows)]
    inputs += [None, weights(x.shape[1], hidden)]
    if op == "LSTM":
        inputs += [weights(x.shape[1], hidden), weights(3 * hidden)]
    reset = b.maybe(1) if op == "GRU" else None
    outputs = b.integer(1, 2 + (op == "LSTM"))
    return b.add_many(op, outputs, *inputs, hidden_size=hidden, direction=direction, linear_before_reset=reset)[0]


def _part(x: Bounded, index: Any) -> Bounded:
    return moved(lambda v: v[index], x)


def _affine(x: Bounded, weights: Bounded, bias: Bounded) -> Bounded:
    return plus(bounds.bilinear(lambda a, w: a @ w.T, x, weights, x.shape[-1]), bias)


def _cell(call: Call, direction: int, hidden: int) -> Callable[[Bounded, State], State]:
    """The step from an input, already multiplied with W, and a state to the next state."""
    dtype, rows = call[0].dtype, GATES[call.op] * hidden
    recurrence = _part(call[2], direction)
    bias = _part(_or_zeros(call, 3, 2 * rows), np.s_[direction, rows:])
    peepholes = _part(_or_zeros(call, 7, 3 * hidden), direction)
    usual = DEFAULT_ACTIVATIONS[call.op]
    names = call.attr("activations", usual * call[1].shape[0])
    require(len(names) == len(usual) * call[1].shape[0] and {*names} <= {*ACTIVATIONS}, "they are not modelled")
    activations = [partial(call.using, name) for name in names[direction * len(usual) :]]

    def gate(x: Bounded, index: int) -> Bounded:
        return _part(x, np.s_[..., index * hidden : (index + 1) * hidden])

    def rnn(fed: Bounded, state: State) -> State:
        return (activations[0](plus(fed, _affine(state[0], recurrence, bias))),)

    def gru(fed: Bounded, state: State) -> State:
        recurred = _affine(state[0], recurrence, bias)
        opened = activations[0](plus(fed, recurred))
        update, reset = gate(opened, 0), gate(opened, 1)
        if call.attr("linear_before_reset", 0):
            kept = times(reset, gate(recurred, 2))
        else:
            kept = _affine(times(reset, state[0]), _part(recurrence, np.s_[2 * hidden :]), gate(bias, 2))
        candidate = activations[1](plus(gate(fed, 2), kept))
        return (plus(times(plus(bounds.number(1, dtype), update, -1), candidate), times(update, state[0])),)

    def lstm(fed: Bounded, state: State) -> State:
        total = plus(fed, _affine(state[0], recurrence, bias))

        def opened(index: int, memory: Bounded) -> Bounded:
            return activations[0](plus(gate(total, index), times(gate(peepholes, index), memory)))

        written = times(opened(0, state[1]), activations[1](gate(total, 3)))
        memory = plus(times(opened(2, state[1]), state[1]), written)
        return times(opened(1, memory), activations[2](memory)), memory

    return {"RNN": rnn, "GRU": gru, "LSTM": lstm}[call.op]


def _or_zeros(call: Call, position: int, *shape: int) -> Bounded:
    full = (call[1].shape[0], *shape)
    given = call.optional(position) or Bounded(np.zeros(full), call[0].dtype)
    require(given.shape == full, f"input {position} has the wrong shape")
    return given


def _stacked(parts: list[Bounded], axis: int = 0) -> Bounded:
    return moved(lambda *arrays: np.stack(arrays, axis), *parts)


@op(*GATES, draw=draw_recurrent, ranks=(3, 3), empty=False, dtypes=("float32", "float16"))
def recurrent(call: Call) -> list[Bounded]:
    modelled = {"hidden_size", "direction", "linear_before_reset", "activations"}
    require(set(call.attrs) <= modelled, "such gates are not modelled")
    x, hidden, direction = call[0], call.attr("hidden_size"), call.attr("direction", "forward")
    (steps, batch, _), rows = x.shape, GATES[call.op] * hidden
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    require(call[2].shape == (len(backwards), rows, hidden), "R has the wrong shape")
    lengths = np.array(call.ints(4, [steps] * batch))
    require(lengths.shape == (batch,) and np.all((lengths > 0) & (lengths <= steps)), "a length for each sequence")
    sequences, finals = [], []
    for index, backward in enumerate(backwards):
        of_pass = partial(_part, index=index)
        fed = _affine(x, of_pass(call[1]), _part(_or_zeros(call, 3, 2 * rows), np.s_[index, :rows]))
        state: State = tuple(of_pass(_or_zeros(call, i, batch, hidden)) for i in (5, 6)[: 1 + (call.op == "LSTM")])
        cell, outputs = _cell(call, index, hidden), []
        for step in range(steps)[:: -1 if backward else 1]:
            is_within = (step < lengths)[:, None]
            pairs = zip(cell(_part(fed, step), state), state, strict=True)
            state = tuple(moved(partial(np.where, is_within), new, old) for new, old in pairs)
            # The spec does not say what follows the end of a sequence.
            outputs.append(bounds.widened(state[0], np.where(is_within, 0, np.inf)))
        sequences.append(_stacked(outputs[:: -1 if backward else 1]))
        finals.append(state)
    return [_stacked(sequences, 1), *(_stacked(list(parts)) for parts in zip(*finals, strict=True))]


def _draw_layer(b: Builder, op: str, x: Tensor) -> Tensor:
    cell, hidden = b.choice(tuple(GATES)), b.choice((2, 1, 3, 5))
    rows, biases = GATES[cell] * hidden, 1 + (cell == "GRU" and b.one_in(2))
    weights = [b.weights(shape, style=(-1, 1)) for shape in ((rows, x.shape[2]), (rows, hidden), (biases, rows))]
    return b.add(op, x, *weights, cell=cell, gives=b.choice(("last", "all", "last backwards")))


@op("Recurrent", draw=_draw_layer, ranks=(3, 3), empty=False, random=False, group="keras")
def recurrent_layer(call: Call) -> Bounded:
    """Recurrent(x, W, R, B, cell, gives): Keras's layer over [batch, steps, features], with ONNX's order of gates.

    A second row of B is the bias of a GRU that resets after its product.
    """
    (x, weights, recurrence, bias), gives = call.tensors, call.attrs["gives"]
    resets_after = bias.shape[0] == 2
    require(call.attrs["cell"] == "GRU" or not resets_after, "only a GRU has two biases")
    both = moved(lambda v: np.pad(v, ((0, 2 - len(v)), (0, 0))).reshape(1, -1), bias)
    inputs = (moved(lambda v: v.swapaxes(0, 1), x), _part(weights, None), _part(recurrence, None), both)
    attrs = {"direction": "reverse" if gives == "last backwards" else None, "linear_before_reset": int(resets_after)}
    y = call.using(call.attrs["cell"], *inputs, hidden_size=recurrence.shape[1], **attrs)
    return moved(lambda v: {"all": v[:, 0].swapaxes(0, 1), "last": v[-1, 0], "last backwards": v[0, 0]}[gives], y)
