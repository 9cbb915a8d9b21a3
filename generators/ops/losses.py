"""Classification losses."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.reductions import softmax
from archdiff.generators.registry import Call, op


def draw_loss(b: Builder, op: str, x: Tensor) -> Tensor:
    classes = x.shape[1]
    labels = b.parameter((x.shape[0], *x.shape[2:]), "int64", (0, classes - 1))
    weights = b.weights((classes,), x.dtype, "positive") if b.one_in(2) else None
    return b.add(op, x, labels, weights, reduction=b.maybe("none", "sum"), ignore_index=b.maybe(1, -1))


@op("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", draw=draw_loss, ranks=(2, 4), empty=False)
def loss(call: Call) -> list[Bounded]:
    x, labels = call[0], call.known(1)
    if call.op == "SoftmaxCrossEntropyLoss":
        x = softmax(replace(call, op="LogSoftmax", attrs={"axis": 1}))
    counted = labels != call.attr("ignore_index")
    labels = np.where(counted, labels, 0)
    require(labels.shape == (x.shape[0], *x.shape[2:]), "one label per position")
    require(np.all((labels >= 0) & (labels < x.shape[1])), "a label is out of range")
    weights = call.optional(2) or Bounded(np.ones(x.shape[1]), x.dtype)
    weights = moved(lambda v: np.where(counted, v[labels], 0), weights)
    picked = moved(lambda v: np.take_along_axis(v, labels[:, None], 1)[:, 0], x)
    result = bounds.times(Bounded(-picked.value, x.dtype, picked.error), weights)
    reduction, axes = call.attr("reduction", "mean"), tuple(range(labels.ndim))
    if reduction != "none":
        result = bounds.summed(result, axes, keepdims=False)
    if reduction == "mean":
        result = bounds.over(result, bounds.summed(weights, axes, keepdims=False))
    return [result, x]
