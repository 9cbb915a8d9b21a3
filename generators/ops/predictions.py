"""What the classifiers and regressors of ai.onnx.ml share: features in, scores and labels out."""

from __future__ import annotations

from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, error_of, require
from archdiff.generators.builder import Builder
from archdiff.generators.dtypes import STRING
from archdiff.generators.ops.activations import logistic
from archdiff.generators.ops.reductions import position_of_peak
from archdiff.generators.registry import Call
from archdiff.generators.values import WORDS

FEATURE_TYPES = ("float32", "float64", "int64", "int32")


def numbers(b: Builder, count: int, style: Any = (-1, 1)) -> list[float]:
    """For an attribute."""
    return b.data((count,), "float32", style).tolist()


def distinct(b: Builder, count: int, dtype: str) -> list[Any]:
    """Labels or categories, in no order."""
    pool = WORDS if dtype == "string" else (0, 1, 2, 3, -1, 7, 5, -4, 300, 70_000, 2**33 + 1, 9, 4)
    return [pool[i] for i in np.argsort(b.data((len(pool),)))[:count]]


def draw_labels(b: Builder, count: int, name_of_integers: str) -> dict[str, list[Any]]:
    if b.one_in(2):
        return {"classlabels_strings": distinct(b, count, "string")}
    return {name_of_integers: distinct(b, count, "int64") if b.one_in(2) else list(range(count))}


def draw_transform(b: Builder, columns: int) -> str | None:
    return b.maybe("NONE", "LOGISTIC", *("SOFTMAX",) * (columns > 1))


def as_float32(x: Bounded) -> Bounded:
    """These ops compute in float32, whatever they are given."""
    if x.dtype == FLOAT32:
        return x
    return bounds.rounded(x.value.astype(np.float64), FLOAT32, error_of(x), steps=1, exact_where=True)


def features(call: Call) -> Bounded:
    require(len(call[0].shape) == 2 and call[0].value.size, "only rows of features are modelled")
    return as_float32(call[0])


def stored(call: Call, name: str, *shape: int) -> Bounded:
    return bounds.exact(call.floats(name).reshape(shape))


def transformed(call: Call, scores: Bounded, how: str | None = None) -> Bounded:
    how = how or call.attr("post_transform", "NONE")
    require(how in ("NONE", "LOGISTIC", "SOFTMAX"), "the spec does not define this transform, so it is not modelled")
    return scores if how == "NONE" else logistic(scores) if how == "LOGISTIC" else call.using("Softmax", scores)


def labels_of(call: Call) -> np.ndarray:
    (name,) = (name for name in call.attrs if name.startswith("classlabels_"))
    return np.array(call.attrs[name], STRING if name.endswith("strings") else np.int64)


def labelled(call: Call, winners: Bounded) -> Bounded:
    labels = labels_of(call)
    require(labels.dtype != STRING or bounds.is_exact(winners), "rounding decides a text label")
    return bounds.doubted(labels[winners.value], winners.error)


def classified(call: Call, scores: Bounded) -> list[Bounded]:
    """The best label, and a score for each. A lead that the transform may round away does not count."""
    require(scores.shape[1] == len(labels_of(call)), "only one score for each class is modelled")
    shown = transformed(call, scores)
    best = position_of_peak(bounds.widened(shown, bounds.TINY[FLOAT32]), 1)
    return [labelled(call, bounds.moved(np.ravel, best)), shown]
