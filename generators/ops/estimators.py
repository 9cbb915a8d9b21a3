"""The linear models and support vector machines of ai.onnx.ml."""

from __future__ import annotations

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, error_of, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops import predictions
from archdiff.generators.ops.activations import exponential, hyperbolic_tangent
from archdiff.generators.ops.predictions import FEATURE_TYPES, draw_labels, draw_transform, features, numbers, stored
from archdiff.generators.registry import Call, op

estimator = partial(op, ranks=(2, 2), empty=False, group="ml", weight=2)


def _affine(call: Call, x: Bounded, rows: int, offsets: str) -> Bounded:
    weights = stored(call, "coefficients", rows, x.shape[1])
    return call.using("Gemm", x, weights, stored(call, offsets, -1) if offsets in call.attrs else None, transB=1)


def draw_linear(b: Builder, op: str, x: Tensor) -> Tensor:
    rows = b.choice((1, 2, 3, 9) if op == "LinearRegressor" else (2, 3, 5))
    attrs: dict[str, Any] = {"coefficients": numbers(b, rows * x.shape[1]), "intercepts": numbers(b, rows)}
    if op == "LinearRegressor":
        return b.add(op, x, targets=rows, post_transform=draw_transform(b, rows) if b.one_in(3) else None, **attrs)
    attrs |= draw_labels(b, rows, "classlabels_ints")
    return b.add_many(op, 2, x, multi_class=b.maybe(1), post_transform=draw_transform(b, rows), **attrs)[1]


@estimator("LinearRegressor", draw=draw_linear, dtypes=("float32",))
def linear_regressor(call: Call) -> Bounded:
    return predictions.transformed(call, _affine(call, features(call), call.attr("targets", 1), "intercepts"))


@estimator("LinearClassifier", draw=draw_linear, dtypes=FEATURE_TYPES)
def linear_classifier(call: Call) -> list[Bounded]:
    require("intercepts" in call.attrs, "a classifier without intercepts is not modelled")
    return predictions.classified(call, _affine(call, features(call), len(predictions.labels_of(call)), "intercepts"))


def _draw_kernel(b: Builder, x: Tensor, vectors: int) -> dict[str, Any]:
    gamma = b.choice((0.5, 0.1)) / x.shape[1]
    return {
        "kernel_type": b.choice(("LINEAR", "RBF", "POLY", "SIGMOID")),
        "kernel_params": [gamma, b.choice((0.0, 1.0, -0.5)), b.choice((2.0, 3.0, 1.0, 4.0))],
        "support_vectors": numbers(b, vectors * x.shape[1], "plain"),
    }


def squared_distances(a: Bounded, b: Bounded) -> Bounded:
    """Between the rows of two matrices. They may be computed as a² - 2ab + b², which rounds by the squares' size."""
    lengths = [bounds.summed(bounds.times(x, x), (1,)) for x in (a, b)]
    product = bounds.bilinear(lambda u, v: 2 * u @ v.T, a, b, a.shape[1])
    return bounds.plus(bounds.plus(lengths[0], moved(np.transpose, lengths[1])), product, -1)


def _kernel(call: Call, x: Bounded, count: int) -> Bounded:
    """Of each row with each support vector."""
    vectors, kind = stored(call, "support_vectors", count, x.shape[1]), call.attr("kernel_type", "LINEAR")
    gamma, offset, degree = (bounds.exact(each) for each in call.floats("kernel_params"))
    if kind == "RBF":
        return exponential(bounds.times(squared_distances(x, vectors), Bounded(-gamma.value, FLOAT32)))
    product = call.using("Gemm", x, vectors, transB=1)
    line = bounds.plus(bounds.times(product, gamma), offset)
    return {"LINEAR": product, "SIGMOID": hyperbolic_tangent(line), "POLY": call.using("Pow", line, degree)}[kind]


def draw_svm_regressor(b: Builder, op: str, x: Tensor) -> Tensor:
    vectors = b.choice((2, 1, 5, 0, 17))
    attrs = _draw_kernel(b, x, vectors) if vectors else {"kernel_params": [0.0, 0.0, 0.0]}
    attrs |= {"coefficients": numbers(b, vectors or x.shape[1]), "rho": numbers(b, 1)}
    return b.add(op, x, n_supports=vectors, one_class=1 if b.one_in(5) else None, **attrs)


@estimator("SVMRegressor", draw=draw_svm_regressor, dtypes=("float32",))
def svm_regressor(call: Call) -> Bounded:
    x, vectors = features(call), call.attrs["n_supports"]
    require({"rho", "kernel_params"} <= call.attrs.keys() and "post_transform" not in call.attrs, "it is not modelled")
    score = _affine(call, _kernel(call, x, vectors) if vectors else x, 1, "rho")
    if not call.attr("one_class", 0):
        return score
    return Bounded(np.sign(score.value), FLOAT32, np.where(np.abs(score.value) > error_of(score), 0, np.inf))


def draw_svm_classifier(b: Builder, op: str, x: Tensor) -> Tensor:
    counts = b.each((1, 2, 4), 3)
    attrs = _draw_kernel(b, x, sum(counts)) | draw_labels(b, 3, "classlabels_ints")
    attrs |= {"coefficients": numbers(b, 2 * sum(counts)), "rho": numbers(b, 3)}
    return b.add_many(op, 2, x, vectors_per_class=counts, **attrs)[1]


@estimator("SVMClassifier", draw=draw_svm_classifier, dtypes=FEATURE_TYPES)
def svm_classifier(call: Call) -> list[Bounded]:
    """As in libsvm, each pair of classes has a score, which is a vote. Three classes have as many pairs as labels."""
    counts = call.attrs["vectors_per_class"]
    plain = "prob_a" not in call.attrs and "post_transform" not in call.attrs
    require(plain and len(counts) == len(predictions.labels_of(call)) == 3, "only three raw scores are modelled")
    owners, pairs = np.repeat(range(3), counts), list(combinations(range(3), 2))
    duals = call.floats("coefficients").reshape(2, len(owners))
    weights = np.array([duals[j - 1] * (owners == i) + duals[i] * (owners == j) for i, j in pairs])
    kernel = _kernel(call, features(call), len(owners))
    scores = call.using("Gemm", kernel, bounds.exact(weights), stored(call, "rho", 3), transB=1)
    votes = (np.where(scores.value > 0, *np.transpose(pairs))[..., None] == np.arange(3)).sum(1)
    unsure = (np.abs(scores.value) <= error_of(scores)).any(1)
    # With a vote each, libsvm takes the first class.
    return [predictions.labelled(call, bounds.doubted(votes.argmax(1), unsure)), scores]
