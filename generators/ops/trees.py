"""Tree ensembles, in the two encodings that ai.onnx.ml has for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, error_of, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.graph import Node
from archdiff.generators.ops import predictions
from archdiff.generators.ops.predictions import FEATURE_TYPES, draw_labels, draw_transform, numbers, transformed
from archdiff.generators.registry import Call, op

_TESTS = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
    "BRANCH_MEMBER": np.equal,
}
"""In the order of TreeEnsemble's numbers, as are the next two."""
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_MODES = tuple(_TESTS)
_TENSOR_ATTRIBUTES_SINCE = 16
_MANY_TREES, _MANY_ROWS = 80, 50
"""Beyond these, onnxruntime shares the trees or the rows among its threads."""

Leaf = Mapping[int, float]
"""A weight for some of the targets."""


@dataclass(frozen=True, eq=False)
class Fork:
    feature: int
    mode: str
    limits: tuple[float, ...]
    """The threshold, or the members of a set."""
    missing_is_true: bool
    yes: Fork | Leaf
    no: Fork | Leaf


def _draw_batch(b: Builder, op: str, x: Tensor) -> Tensor:
    """x, or else one request or a large batch, since each has its own loops."""
    others = {node.op == "TreeEnsemble" for node in b.nodes if node.op.startswith("TreeEnsemble")}
    require(others <= {op == "TreeEnsemble"}, "one file cannot hold both encodings")
    rows = None if b.large else b.maybe(1, _MANY_ROWS + 3, 3 * _MANY_ROWS)
    return b.input((rows, min(x.shape[1], 4)), x.dtype) if rows else x


def _is_spread(node: Node, values: Mapping[str, Bounded]) -> bool:
    trees = len({*node.attrs.get("tree_roots", node.attrs.get("nodes_treeids"))})
    return trees > _MANY_TREES or values[node.inputs[0]].shape[0] > _MANY_ROWS


def _draw_forest(b: Builder, x: Tensor, modes: Sequence[str], targets: int, voted: int, low: float = -1) -> list[Fork]:
    """Each leaf votes for `voted` targets. Some thresholds are values of x, so that < and <= differ."""
    count, depth = b.choice((1, 2, 3, 7, 90, 90) if x.shape[0] == 1 else (1, 2, 3, 7, 7, 90)), b.choice((1, 2, 3, 6))
    modes = modes if b.one_in(2) else (b.choice(modes),)  # runtimes have a faster loop for a single mode
    tracks_missing, rng = b.one_in(3), np.random.default_rng(b.integer(0, 0xFFFF))

    def limit(feature: int) -> float:
        seen = float(np.float32(x.value[rng.integers(x.shape[0]), feature]))
        return (
            seen if np.isfinite(seen) and x.bounded.error is None and rng.random() < 0.6 else rng.integers(-20, 21) / 8
        )

    def child(levels: int, first_target: int) -> Fork | Leaf:
        if levels and rng.random() < 0.7:
            return fork(levels, first_target)
        return {(first_target + i) % targets: float(np.float32(rng.uniform(low, 1) / count)) for i in range(voted)}

    def fork(levels: int, first_target: int) -> Fork:
        feature, mode = int(rng.integers(x.shape[1])), modes[int(rng.integers(len(modes)))]
        limits = tuple({float(rng.integers(4)) for _ in range(3)} if mode == "BRANCH_MEMBER" else [limit(feature)])
        children = (child(levels - 1, first_target) for _ in range(2))
        return Fork(feature, mode, limits, tracks_missing and rng.random() < 0.5, *children)

    return [fork(depth if count < 10 else min(depth, 2), tree) for tree in range(count)]


def _walk(node: Fork | Leaf) -> Iterator[Fork | Leaf]:
    yield node
    if isinstance(node, Fork):
        yield from _walk(node.yes)
        yield from _walk(node.no)


def _as_lists(forest: list[Fork], votes: str) -> dict[str, Any]:
    """The older encoding, in which leaves are nodes too. `votes` starts the names of their attributes."""
    lists: dict[str, list[Any]] = defaultdict(list)

    def append(prefix: str, **fields: Any) -> None:
        for name, value in fields.items():
            lists[f"{prefix}_{name}"].append(value)

    for tree, root in enumerate(forest):
        ids = {id(node): number for number, node in enumerate(_walk(root))}
        for number, node in enumerate(_walk(root)):
            append("nodes", treeids=tree, nodeids=number)
            if isinstance(node, Fork):
                append("nodes", featureids=node.feature, modes=node.mode, values=float(node.limits[0]))
                append("nodes", truenodeids=ids[id(node.yes)], falsenodeids=ids[id(node.no)])
            else:
                append("nodes", featureids=0, modes="LEAF", values=0.0, truenodeids=0, falsenodeids=0)
                for target, weight in node.items():
                    append(votes, treeids=tree, nodeids=number, ids=target, weights=weight)
            append("nodes", missing_value_tracks_true=int(isinstance(node, Fork) and node.missing_is_true))
    if not any(lists["nodes_missing_value_tracks_true"]):
        del lists["nodes_missing_value_tracks_true"]
    return dict(lists)


def _floats(call: Call, name: str) -> np.ndarray:
    return call.attrs[f"{name}_as_tensor"] if f"{name}_as_tensor" in call.attrs else call.floats(name)


def _from_lists(call: Call, votes: str) -> list[Fork | Leaf]:
    attrs, limits = call.attrs, _floats(call, "nodes_values")
    places = {key: i for i, key in enumerate(zip(attrs["nodes_treeids"], attrs["nodes_nodeids"], strict=True))}
    missing = attrs.get("nodes_missing_value_tracks_true", (0,) * len(places))
    leaves: dict[tuple[int, int], dict[int, float]] = defaultdict(dict)
    columns = (attrs[f"{votes}_{name}"] for name in ("treeids", "nodeids", "ids"))
    for tree, number, target, weight in zip(*columns, _floats(call, f"{votes}_weights"), strict=True):
        leaves[tree, number][target] = float(weight)

    def node(tree: int, number: int) -> Fork | Leaf:
        i = places[tree, number]
        if attrs["nodes_modes"][i] == "LEAF":
            return leaves[tree, number]
        yes, no = (node(tree, attrs[f"nodes_{side}nodeids"][i]) for side in ("true", "false"))
        return Fork(attrs["nodes_featureids"][i], attrs["nodes_modes"][i], (limits[i],), bool(missing[i]), yes, no)

    return [node(tree, 0) for tree in dict.fromkeys(attrs["nodes_treeids"])]


def _scores(x: Bounded, forest: Sequence[Fork | Leaf], targets: int, aggregate: str, dtype: np.dtype) -> Bounded:
    """A row is left out if rounding decides its way through a tree."""
    require(len(x.shape) == 2 and x.value.size, "only rows of features are modelled")
    data = x.value.astype(np.float64)
    # Integers may be compared as float32.
    doubt = error_of(x) if bounds.is_float(x) else error_of(predictions.as_float32(x))
    votes, unsure = np.full((len(forest), len(data), targets), np.nan), np.zeros(len(data), bool)

    def descend(node: Fork | Leaf, rows: np.ndarray, ballot: np.ndarray) -> None:
        if not isinstance(node, Fork):
            ballot[rows[:, None], list(node)] = list(node.values())
        elif rows.size:
            value, error = data[rows, node.feature, None], doubt[rows, node.feature, None]
            missing = np.isnan(value[:, 0])
            unsure[rows] |= ((error > 0) & ~(np.abs(value - node.limits) > error)).any(1)
            # NaN differs from every threshold, yet the spec sends it the way of the missing values.
            unsure[rows] |= missing & (node.mode == "BRANCH_NEQ" and not node.missing_is_true)
            yes = np.where(missing, node.missing_is_true, _TESTS[node.mode](value, node.limits).any(1))
            descend(node.yes, rows[yes], ballot)
            descend(node.no, rows[~yes], ballot)

    for root, ballot in zip(forest, votes, strict=True):
        descend(root, np.arange(len(data)), ballot)
    if aggregate in ("MIN", "MAX"):
        value = (np.fmin if aggregate == "MIN" else np.fmax).reduce(votes)
        require(not np.isnan(value).any(), "a target without a vote is not modelled")
        result = bounds.rounded(value, dtype, exact_where=True)
    else:
        result = {"SUM": bounds.summed, "AVERAGE": bounds.averaged}[aggregate](
            Bounded(np.nan_to_num(votes), dtype), (0,), False
        )
    return bounds.widened(result, np.where(unsure[:, None], np.inf, 0.0))


def _with_base(call: Call, scores: Bounded, trees: int) -> Bounded:
    if not {"base_values", "base_values_as_tensor"} & call.attrs.keys():
        return scores
    base = _floats(call, "base_values").astype(np.float64).reshape(scores.shape[1])
    # The sum may start from the base, and then rounds it with every tree.
    return bounds.plus(scores, Bounded(base, FLOAT32, trees * bounds.UNIT[FLOAT32] * np.abs(base)))


def _listed(b: Builder, x: Tensor, attrs: dict[str, Any]) -> dict[str, Any]:
    """A model over float64 may keep its numbers in tensors of that type."""
    if x.dtype != "float64" or b.opset < _TENSOR_ATTRIBUTES_SINCE or not b.one_in(2):
        return attrs
    wide = [name for name, value in attrs.items() if name.endswith(("_values", "_weights")) and value]
    return attrs | dict.fromkeys(wide) | {f"{name}_as_tensor": np.array(attrs[name], np.float64) for name in wide}


def draw_regressor(b: Builder, op: str, x: Tensor) -> Tensor:
    x, targets, aggregate = _draw_batch(b, op, x), b.choice((1, 2, 1, 3)), b.maybe(*_AGGREGATES)
    voted = targets if aggregate in ("MIN", "MAX") else b.choice((targets, 1))
    attrs = _as_lists(_draw_forest(b, x, _MODES[:-1], targets, voted), "target")
    attrs["base_values"] = numbers(b, targets) if b.one_in(2) else None
    transform = draw_transform(b, targets) if b.one_in(3) else None
    return b.add(
        op, x, n_targets=targets, aggregate_function=aggregate, post_transform=transform, **_listed(b, x, attrs)
    )


_OF_TREES: dict[str, Any] = {"ranks": (2, 2), "empty": False, "specials": "all", "group": "ml", "weight": 4}
_OF_TREES["is_spread"] = _is_spread


@op("TreeEnsembleRegressor", draw=draw_regressor, dtypes=FEATURE_TYPES, **_OF_TREES)
def tree_regressor(call: Call) -> Bounded:
    forest = _from_lists(call, "target")
    scores = _scores(call[0], forest, call.attrs["n_targets"], call.attr("aggregate_function", "SUM"), FLOAT32)
    return transformed(call, _with_base(call, scores, len(forest)))


def draw_classifier(b: Builder, op: str, x: Tensor) -> Tensor:
    x, classes = _draw_batch(b, op, x), b.choice((3, 2, 2, 5))
    if classes == 2:
        transform: str | None = b.choice(("LOGISTIC", "NONE"))
        attrs = _as_lists(_draw_forest(b, x, _MODES[:-1], 1, 1, low=0 if transform == "NONE" else -1), "class")
        labels = {"classlabels_int64s": [0, 1]} if b.one_in(2) else {"classlabels_strings": ["fair", "fraud"]}
    else:
        transform, labels = draw_transform(b, classes), draw_labels(b, classes, "classlabels_int64s")
        attrs = _as_lists(_draw_forest(b, x, _MODES[:-1], classes, classes), "class")
        attrs["base_values"] = numbers(b, classes) if b.one_in(2) else None
    return b.add_many(op, 2, x, post_transform=transform, **labels, **_listed(b, x, attrs))[1]


@op("TreeEnsembleClassifier", draw=draw_classifier, dtypes=FEATURE_TYPES, **_OF_TREES)
def tree_classifier(call: Call) -> list[Bounded]:
    forest, classes = _from_lists(call, "class"), len(predictions.labels_of(call))
    if classes > 2:
        scores = _scores(call[0], forest, classes, "SUM", FLOAT32)
        return predictions.classified(call, _with_base(call, scores, len(forest)))
    # The spec is silent on two classes. Exporters store one score for the second: a probability, or its logit.
    is_logit = bool((_floats(call, "class_weights") < 0).any())
    conventional = call.attr("post_transform", "NONE") == ("LOGISTIC" if is_logit else "NONE")
    based = any(name.startswith("base_values") for name in call.attrs)
    require(conventional and not based, "only the two usual forms of a binary classifier are modelled")
    second = _scores(call[0], forest, 1, "SUM", FLOAT32)
    first = bounds.plus(bounds.number(0 if is_logit else 1, FLOAT32), second, -1)
    return predictions.classified(call, moved(lambda *columns: np.hstack(columns), first, second))


def draw_ensemble(b: Builder, op: str, x: Tensor) -> Tensor:
    x, targets = _draw_batch(b, op, x), b.choice((1, 2, 1, 3))
    forest = _draw_forest(b, x, _MODES, targets, 1)
    nodes = [node for root in forest for node in _walk(root)]
    forks, leaves = [n for n in nodes if isinstance(n, Fork)], [n for n in nodes if not isinstance(n, Fork)]
    ids = {id(node): number for kind in (forks, leaves) for number, node in enumerate(kind)}
    members = [limit for each in forks if each.mode == "BRANCH_MEMBER" for limit in (*each.limits, np.nan)]
    attrs: dict[str, Any] = {
        "tree_roots": [ids[id(root)] for root in forest],
        "nodes_featureids": [each.feature for each in forks],
        "nodes_modes": np.array([_MODES.index(each.mode) for each in forks], np.uint8),
        "nodes_splits": np.array([each.limits[0] for each in forks], x.dtype),
        "nodes_missing_value_tracks_true": [int(each.missing_is_true) for each in forks],
        "membership_values": np.array(members, x.dtype) if members else None,
        "leaf_targetids": [target for leaf in leaves for target in leaf],
        "leaf_weights": np.array([weight for leaf in leaves for weight in leaf.values()], x.dtype),
    }
    for side, children in (("true", [each.yes for each in forks]), ("false", [each.no for each in forks])):
        attrs[f"nodes_{side}nodeids"] = [ids[id(child)] for child in children]
        attrs[f"nodes_{side}leafs"] = [int(not isinstance(child, Fork)) for child in children]
    transform = _TRANSFORMS.index(draw_transform(b, targets) or "NONE") if b.one_in(3) else None
    return b.add(op, x, n_targets=targets, aggregate_function=b.maybe(0, 1, 2, 3), post_transform=transform, **attrs)


@op("TreeEnsemble", draw=draw_ensemble, dtypes=("float32", "float64"), **_OF_TREES)
def tree_ensemble(call: Call) -> Bounded:
    attrs, modes = call.attrs, [_MODES[number] for number in call.attrs["nodes_modes"]]
    require(attrs["nodes_splits"].dtype == attrs["leaf_weights"].dtype == call[0].dtype, "the numbers have x's type")
    members = attrs.get("membership_values", np.zeros(0))
    sets = iter(np.split(members, np.flatnonzero(np.isnan(members)) + 1)[:-1])
    limits = [next(sets, [])[:-1] if m == "BRANCH_MEMBER" else [attrs["nodes_splits"][i]] for i, m in enumerate(modes)]
    require(all(map(len, limits)), "a set has no members")
    missing = attrs.get("nodes_missing_value_tracks_true", (0,) * len(modes))

    def node(i: int, is_leaf: int = 0) -> Fork | Leaf:
        if is_leaf:
            return {attrs["leaf_targetids"][i]: float(attrs["leaf_weights"][i])}
        yes, no = (node(attrs[f"nodes_{side}nodeids"][i], attrs[f"nodes_{side}leafs"][i]) for side in ("true", "false"))
        return Fork(attrs["nodes_featureids"][i], modes[i], tuple(limits[i]), bool(missing[i]), yes, no)

    forest, aggregate = list(map(node, attrs["tree_roots"])), _AGGREGATES[call.attr("aggregate_function", 1)]
    scores = _scores(call[0], forest, attrs["n_targets"], aggregate, call[0].dtype)
    return transformed(call, scores, _TRANSFORMS[call.attr("post_transform", 0)])
