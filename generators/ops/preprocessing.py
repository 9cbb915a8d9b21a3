"""The scalers and encoders of ai.onnx.ml, and ZipMap."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, error_of, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.containers import holding
from archdiff.generators.dtypes import NAMES, STRING, dtype_of
from archdiff.generators.ops import predictions
from archdiff.generators.ops.predictions import FEATURE_TYPES, as_float32, distinct, features, numbers, stored
from archdiff.generators.ops.reductions import norm, peak
from archdiff.generators.registry import Call, op

step = partial(op, ranks=(2, 2), empty=False, group="ml")
_SUFFIXES = {"int64": "int64", "string": "string", "float32": "float"}
_DEFAULTS = {"int64": -1, "string": "_Unused", "float32": -0.0}
_TENSOR_KEYS_SINCE = 20
_TENSOR_GOALS = {
    "int64": (*_SUFFIXES, "float64"),
    "string": (*_SUFFIXES, "float64", "int16"),
    "float32": tuple(_SUFFIXES),
    "float64": ("int64", "string", "float64"),
}
"""What a LabelEncoder maps each type to, once its tables may be tensors. onnxruntime has no other pairs."""


def draw_scaler(b: Builder, op: str, x: Tensor) -> Tensor:
    count = b.choice((x.shape[1], x.shape[1], 1))
    return b.add(op, x, offset=numbers(b, count, "plain"), scale=numbers(b, count, (0.1, 2)))


@step("Scaler", draw=draw_scaler, dtypes=FEATURE_TYPES, weight=2)
def scaler(call: Call) -> Bounded:
    x, offset, scale = features(call), stored(call, "offset", -1), stored(call, "scale", -1)
    require(offset.shape == scale.shape and scale.shape[0] in (1, x.shape[1]), "one number, or one for each feature")
    return bounds.times(bounds.plus(x, offset, -1), scale)


@step(
    "Normalizer",
    draw=lambda b, op, x: b.add(op, x, norm=b.choice(("MAX", "L1", "L2"))),
    dtypes=FEATURE_TYPES,
    domain=(1, 99),
)
def normalizer(call: Call) -> Bounded:
    x, kind = features(call), call.attrs["norm"]
    require(np.all(x.value > error_of(x)), "the spec's formulas lose the sign, so only positive rows are modelled")
    return bounds.over(x, peak(x, (1,)) if kind == "MAX" else norm(x, int(kind[1]), (1,)))


@step(
    "Binarizer",
    draw=lambda b, op, x: b.add(op, x, threshold=b.maybe(0.5, -1.0, 1.3)),
    dtypes=FEATURE_TYPES[:2],
    edges=("ties",),
)
def binarizer(call: Call) -> Bounded:
    require(np.isfinite(error_of(call[0])).all(), "the spec does not say what becomes of NaN")
    above = call.using("Greater", call[0], bounds.exact(np.float32(call.attr("threshold", 0.0))))
    return Bounded(above.value, call[0].dtype, above.error)


def draw_imputer(b: Builder, op: str, x: Tensor) -> Tensor:
    fills = b.data((b.choice((x.shape[1], 1)),), x.dtype).tolist()
    if x.is_float:
        return b.add(op, x, imputed_value_floats=fills, replaced_value_float=b.choice((np.nan, 0.0, np.nan, 0.5)))
    return b.add(op, x, imputed_value_int64s=fills, replaced_value_int64=b.choice((0, -1, 1)))


@step("Imputer", draw=draw_imputer, dtypes=("float32", "int64"), specials="all", edges=("special", "sparse"))
def imputer(call: Call) -> Bounded:
    x, kind = call.known(0), _SUFFIXES[NAMES[call[0].dtype]]
    fills, replaced = (
        np.array(call.attrs[f"imputed_value_{kind}s"], call[0].dtype),
        call.attrs[f"replaced_value_{kind}"],
    )
    require(x.ndim == 2 and len(fills) in (1, x.shape[1]), "one value, or one for each feature")
    return Bounded(np.where(np.isnan(x) if np.isnan(replaced) else x == replaced, fills, x), call[0].dtype)


def draw_extractor(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, b.parameter((b.integer(1, 4),), "int64", (0, x.shape[1] - 1)))


@step("ArrayFeatureExtractor", draw=draw_extractor, dtypes=(*FEATURE_TYPES, "string"), specials="all")
def extractor(call: Call) -> Bounded:
    require(len(call[0].shape) > 1 and min(call.ints(1)) >= 0, "only columns counted from the front are modelled")
    return moved(lambda v: v[..., call.ints(1)], call[0])


def draw_vectorizer(b: Builder, op: str, x: Tensor) -> Tensor:
    parts = [x, *(b.operand((x.shape[0], b.integer(1, 4)), x.dtype) for _ in range(b.integer(0, 2)))]
    return b.add(op, *parts, inputdimensions=[part.shape[1] for part in parts])


@step("FeatureVectorizer", draw=draw_vectorizer, dtypes=FEATURE_TYPES)
def vectorizer(call: Call) -> Bounded:
    widths = tuple(x.shape[1:] for x in call.tensors)
    require(widths == tuple((n,) for n in call.attrs["inputdimensions"]), "only the inputs' own widths are modelled")
    return call.using("Concat", *map(as_float32, call.tensors), axis=1)


def _draw_keys(b: Builder, x: Tensor) -> list[Any]:
    """Some of x's values, and some others."""
    seen = [value for value in x.value.ravel()[: b.integer(1, 6)].tolist() if value == value]
    return list(dict.fromkeys([*distinct(b, 2, x.dtype), *seen]))


def _places(call: Call, keys: Sequence[Any]) -> np.ndarray:
    """Where each element is among the keys, or -1."""
    table, x = {key: place for place, key in enumerate(keys)}, call.known(0)
    require(len(table) == len(keys), "repeated keys are not modelled")
    return np.array([table.get(value, -1) for value in x.ravel().tolist()], int).reshape(x.shape)


def _mapped(call: Call, keys: Sequence[Any], values: Sequence[Any], default: Any, dtype: np.dtype) -> Bounded:
    require(len(keys) == len(values), "one value for each key")
    return bounds.exact(np.asarray(np.array([*values, default], dtype)[_places(call, keys)], dtype))


def draw_one_hot(b: Builder, op: str, x: Tensor) -> Tensor:
    keys = _draw_keys(b, x)
    return b.add(op, x, zeros=b.maybe(1), **{f"cats_{x.dtype}s": keys})


@step("OneHotEncoder", draw=draw_one_hot, dtypes=("int64", "string"), ranks=(1, 2))
def one_hot(call: Call) -> Bounded:
    keys = call.attrs[f"cats_{NAMES[call[0].dtype]}s"]
    places = _places(call, keys)
    require(call.attr("zeros", 1) or places.min() >= 0, "an unknown category")
    return bounds.exact((places[..., None] == np.arange(len(keys))).astype(FLOAT32))


def draw_category_mapper(b: Builder, op: str, x: Tensor) -> Tensor:
    keys, other = _draw_keys(b, x), "string" if x.dtype == "int64" else "int64"
    tables = {f"cats_{x.dtype}s": keys, f"cats_{other}s": distinct(b, len(keys), other)}
    return b.add(op, x, default_string=b.choice(("none", "")), default_int64=b.choice((-1, 99)), **tables)


@step("CategoryMapper", draw=draw_category_mapper, dtypes=("int64", "string"), ranks=(1, 3))
def category_mapper(call: Call) -> Bounded:
    source, goal = ("string", "int64") if call[0].dtype == STRING else ("int64", "string")
    keys, values = call.attrs[f"cats_{source}s"], call.attrs[f"cats_{goal}s"]
    return _mapped(call, keys, values, call.attr(f"default_{goal}", _DEFAULTS[goal]), dtype_of(goal))


def draw_label_encoder(b: Builder, op: str, x: Tensor) -> Tensor:
    """Optimizers fuse two in a row."""
    y = _encoded(b, op, x)
    return _encoded(b, op, y) if y.dtype in _SUFFIXES and b.one_in(2) else y


def _encoded(b: Builder, op: str, x: Tensor) -> Tensor:
    keys, has_tensors = np.array(_draw_keys(b, x), x.bounded.dtype), b.opset >= _TENSOR_KEYS_SINCE
    goal = b.choice(_TENSOR_GOALS[x.dtype] if has_tensors else tuple(_SUFFIXES))
    values, default = b.data(keys.shape, goal, "wide"), b.data((1,), goal)
    if {x.dtype, goal} - _SUFFIXES.keys() or (has_tensors and b.one_in(3)):
        return b.add(op, x, keys_tensor=keys, values_tensor=values, default_tensor=default)
    attrs = {f"keys_{_SUFFIXES[x.dtype]}s": keys.tolist(), f"values_{_SUFFIXES[goal]}s": values.tolist()}
    return b.add(op, x, **attrs, **{f"default_{_SUFFIXES[goal]}": b.maybe(default.item())})


@step("LabelEncoder", draw=draw_label_encoder, dtypes=tuple(_TENSOR_GOALS), ranks=(1, 3), specials="all", weight=4)
def label_encoder(call: Call) -> Bounded:
    def table(role: str) -> np.ndarray:
        (name,) = (name for name in call.attrs if name.startswith(role))
        dtype = next((dtype for dtype, suffix in _SUFFIXES.items() if suffix in name), None)
        return np.asarray(call.attrs[name], dtype and dtype_of(dtype))

    keys, values = table("keys"), table("values")
    require(keys.dtype == call[0].dtype and np.all(keys == keys), "only keys of x's type, and no NaN, are modelled")
    has_default = any(name.startswith("default") for name in call.attrs)
    require(has_default or "values_tensor" not in call.attrs, "a tensor without its default is not modelled")
    default = table("default").item() if has_default else _DEFAULTS[NAMES[values.dtype]]
    return _mapped(call, keys.tolist(), values.tolist(), default, values.dtype)


def draw_zip_map(b: Builder, op: str, x: Tensor) -> Tensor:
    labels = predictions.draw_labels(b, x.shape[1], "classlabels_int64s")
    return b.add(op, x, **labels)


@step("ZipMap", draw=draw_zip_map, specials="all")
def zip_map(call: Call) -> Bounded:
    labels = predictions.labels_of(call).tolist()
    require(
        call[0].shape[1:] == (len({*labels}),) == (len(labels),) and call[0].value.size, "one label for each column"
    )
    order = sorted(range(len(labels)), key=labels.__getitem__)
    return holding("maps", FLOAT32, [moved(lambda v: v[:, order], call[0])], sorted(labels))
