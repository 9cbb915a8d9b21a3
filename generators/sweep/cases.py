"""Derives each op's kernel cases from its entry in the registry: its dtypes, its ranks and its own strategy."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Literal

import numpy as np

from archdiff.generators import schemas
from archdiff.generators.bounds import require
from archdiff.generators.builder import Style, Tensor
from archdiff.generators.copying import SPECIAL_TYPES, TYPE_BLIND, takes
from archdiff.generators.dtypes import DTYPES, NAMES
from archdiff.generators.focus import NEWEST_OPSET, OLDEST_OPSET, Focus
from archdiff.generators.graph import Constant, Encoding, Graph, Node
from archdiff.generators.growth import drawable_ops, grouped_ops, ranks_of, require_expressible, usable_dtypes
from archdiff.generators.model import Model
from archdiff.generators.registry import Op
from archdiff.generators.steering import attribute_keys
from archdiff.generators.sweep.dealing import ALL_LENGTHS, LENGTHS, PLAINEST, Dealer
from archdiff.generators.values import STYLES

ATTEMPTS = 6
_SHORT_LADDER = (1, 3, 16, 35, 130)
"""Where kernels only copy the elements, or do not work on vectors."""
_WITH_VECTOR_KERNELS = ("", "transformer", "quantized")
"""Groups of ops."""
_COMPUTING = ("Cast", "Equal", "ReduceMax", "ReduceMin", "Where")
"""They take any type as the copying ops do, yet have a kernel for each."""
_FOLDED_IN_EACH_TYPE = ("Reshape", "Cast", "Add")
"""An optimizer stores the results of all ops alike."""
_VARIED_STYLES, _EXTREME_STYLES = tuple(dict.fromkeys(STYLES))[1:], ("ties", "wide", "special")
_UNALIGNED, _SERIES, _LONGEST, _LONGEST_IN_A_GROUP = 19, 6, 257, 33
_MOST_BITS, _STORED_A_BIT, _SERIES_A_BIT, _MINOR_SHARE = 18, 0.7, 0.3, 0.12
"""An op gets the more cases, the more bits its strategy has to choose."""
_MOST_FURTHER, _PATIENCE = 200, 4
"""In the end cases are dealt until so many in a row, for each attribute value that was met, bring no new one."""
Operands = Literal["fed", "stored", "folded"]
"""Which are constants: only the settings, all but the first, or all."""


@dataclass(frozen=True)
class Manner:
    """What a consumer can be given at all, so that a fault in that does not stand in the way of every kernel."""

    dialect: str = "onnx"
    max_opset: int = NEWEST_OPSET
    encodings: tuple[Encoding, ...] = ("raw", "raw", "typed")
    folds: bool = True
    """Whether it runs a node whose operands are all constant."""


@dataclass(frozen=True, eq=False)
class KernelCase:
    op: str
    dtype: str
    number: int
    model: Model

    @property
    def name(self) -> str:
        return f"{self.op}-{self.dtype}-{self.number}"

    @cached_property
    def form(self) -> Hashable:
        """Cases of one form differ only in what they are fed."""
        graph = self.model.graph
        if not graph.inputs or any(isinstance(v, Graph) for node in graph.nodes for v in node.attrs.values()):
            return self.name
        nodes = [(n.op, n.inputs, n.outputs, [(k, _whole(v)) for k, v in n.attrs.items()]) for n in graph.nodes]
        stored = [(each.name, each.encoding, _whole(each.data)) for each in graph.constants]
        ranks = [(name, NAMES[value.dtype], len(value.shape)) for name, value in self.model.values.items()]
        return hashlib.sha256(repr((graph.opset, nodes, stored, ranks, self.model.layouts)).encode()).digest()


def _whole(value: object) -> object:
    """The repr of an array leaves out digits and elements."""
    return (
        (value.shape, value.tolist() if value.dtype.hasobject else value.tobytes())
        if isinstance(value, np.ndarray)
        else value
    )


def swept_ops(dialect: str, only: Collection[str] = ()) -> list[Op]:
    ops = drawable_ops(dialect) + (grouped_ops() if dialect == "onnx" else [])
    return [op for op in ops if op.name in only or not only]


def swept_dtypes(op: Op, dialect: str) -> dict[str, list[int]]:
    """The commonest first, each with the opsets that have it."""
    opsets: dict[str, list[int]] = {}
    for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1):
        special = SPECIAL_TYPES.get(dialect, ()) if op.name in TYPE_BLIND else ()
        for dtype in (*usable_dtypes(op, Focus(dialect), opset), *(d for d in special if takes(op.name, d, opset))):
            opsets.setdefault(dtype, []).append(opset)
    return opsets


def unswept_dtypes(op: Op, dialect: str) -> list[str]:
    """Those that ONNX allows, and that the op's reference or the dialect lacks."""
    allowed = () if op.group else schemas.input_dtypes(op.name, NEWEST_OPSET, op.main, tuple(NAMES.values()))
    swept = swept_dtypes(op, dialect)
    return [dtype for dtype in allowed if dtype not in swept]


def kernel_cases(op: Op, dtype: str, manner: Manner, seed: int) -> Iterator[KernelCase]:
    return _Cell(op, dtype, manner, seed).cases()


class _Cell:
    """A node costs a load and a case only a run, so the ladder is climbed by few forms with all their operands fed."""

    def __init__(self, op: Op, dtype: str, manner: Manner, seed: int) -> None:
        self._op, self._dtype, self._manner, self._seed = op, dtype, manner, seed
        dtypes = swept_dtypes(op, manner.dialect)
        self._opsets = _one_for_each_version(op, [n for n in dtypes[dtype] if n <= manner.max_opset], manner.dialect)
        is_usual = self._is_usual = (
            dtype == next(iter(dtypes)) if op.group or "float32" not in dtypes else dtype == "float32"
        )
        self._is_major = op.group in _WITH_VECTOR_KERNELS and (
            is_usual or (len(dtypes) == 2 and "int8" in dtypes and not op.group)
        )
        self._is_folded = manner.folds and (is_usual or op.name in _FOLDED_IN_EACH_TYPE)
        only_copies = ("bool" in dtypes and "float32" in dtypes and op.name not in _COMPUTING) or dtype not in DTYPES
        is_short = not self._is_major and (only_copies or bool(op.group))
        ladder = ALL_LENGTHS if self._is_major and not op.group else _SHORT_LADDER if is_short else LENGTHS
        self._ladder = _spread(ladder)
        styles = _VARIED_STYLES if self._is_major else () if is_short else _EXTREME_STYLES
        self._styles = (op.domain,) if op.domain else [s for s in styles if s != "special" or manner.dialect == "onnx"]
        self._numbers, self._forms, self._bits, self._met = count(), count(), list[float](), set[object]()

    def cases(self) -> Iterator[KernelCase]:
        if not self._opsets:
            return
        yield from self._all(self._stored(1 + self._is_major))
        bits = min(max(self._bits, default=0), _MOST_BITS)
        richness = bits * (self._op.weight / (1 + bool(self._op.group)) if self._is_major else _MINOR_SHARE)
        plain = [_Step(PLAINEST, length, "fed", has_any_rank=self._is_major) for length in self._ladder]
        styled = [_Step(PLAINEST, _UNALIGNED, "fed", style) for style in self._styles]
        yield from self._all([*styled, *plain], most_forms=(12 if self._is_major else 2))
        yield from self._all([_Step(next(self._forms), 5, "folded")] * self._is_folded)
        yield from self._all(self._stored(int(richness * _STORED_A_BIT)))
        for _ in range(round(richness * _SERIES_A_BIT)):
            yield from self._all(self._series(), most_forms=2)
        misses = 0  # a kind counts as met only once it has had a series of lengths
        for _ in range(_MOST_FURTHER if bits else 0):
            first, *rest = self._series()
            known, case = len(self._met), self._case(first)
            misses = 0 if len(self._met) > known else misses + 1
            values = sum("=" in str(kind) for kind in self._met)
            if misses >= (_PATIENCE * (len(self._met) + 1) if self._is_usual else 2 + _PATIENCE * values):
                return
            yield from (case, *self._all(rest, most_forms=1, form=case.form)) if case and not misses else ()

    def _stored(self, number: int) -> list[_Step]:
        return [_Step(next(self._forms), 0, "stored", None) for _ in range(number)]

    def _series(self) -> list[_Step]:
        """A form at a few lengths: on the last axis from all over the ladder, or on another."""
        form, count = next(self._forms), _SERIES if self._is_major else _SERIES // 2
        start = form * count
        lengths = [self._ladder[place % len(self._ladder)] for place in range(start, start + count)]
        style = "positive" if form % 5 == 1 else "plain"  # some attributes need that, as a cast to unsigned does
        return [_Step(form, length, "fed", style, is_last=form % 3 != 2) for length in lengths]

    def _all(self, steps: Iterable[_Step], most_forms: int = 0, form: Hashable = None) -> Iterator[KernelCase]:
        """It ends early where the cases turn out not to share their nodes, as when a shape is a constant."""
        forms = {form} - {None}
        for case in filter(None, map(self._case, steps)):
            if most_forms and len(forms := forms | {case.form}) > most_forms:
                return
            yield case

    def _case(self, step: _Step) -> KernelCase | None:
        number, manner = next(self._numbers), self._manner
        feeds = step.operands == "fed" and manner.dialect == "onnx"
        for attempt in range(ATTEMPTS):
            name, form = f"{self._op.name}/{self._dtype}/{attempt}", max(step.form, 0) if attempt else step.form
            b = Dealer(Focus(manner.dialect, manner.max_opset), name, form, number, self._seed, feeds)
            b.opset, encoding = self._opsets[-1] if feeds else b.choice(self._opsets), b.choice(manner.encodings)
            if b.attempt(step.take, b, self._op, self._dtype, attempt):
                model = _with(b.finish(), "fed" if b.plain else step.operands, encoding)
                self._bits.append(b.deck.bits)
                self._met.update(_kinds(model) if step.operands == "fed" else ())
                return KernelCase(self._op.name, self._dtype, number, model)
        return None


def _kinds(model: Model) -> Iterator[object]:
    """What may choose another kernel: an attribute's value, and the operands' types."""
    node = model.graph.nodes[-1]
    if not node.bodies:
        yield from attribute_keys(node)
        yield from ((place, model.values[name].dtype) for place, name in enumerate(node.inputs) if name)


def folded_model() -> Model:
    """The least that shows whether a consumer runs a model with no input."""
    data = Constant("c", np.array([[-1.5, 2.25]], np.float32), "typed")
    return Model.of(Graph((), (data,), (Node("Relu", ("c",), ("y",)),), ("y",)))


@dataclass(frozen=True)
class _Step:
    form: int
    length: int
    """With 0, it is dealt, and so is the axis that has it."""
    operands: Operands
    style: Style = "plain"
    is_last: bool = True
    """Whether the last axis has the length."""
    has_any_rank: bool = False
    """Whether the rank is dealt with the sizes, and not with the form."""

    def take(self, b: Dealer, op: Op, dtype: str, attempt: int) -> Tensor:
        x = b.input(self._shape(b, op, attempt), dtype, self._style(b, op))
        b.deck.bits = 0
        result = op.draw(b, op.name, x)
        require(all(each.size for each in b.tensors[:2]), "an empty tensor takes no kernel's path")
        require_expressible(b)
        return result

    def _shape(self, b: Dealer, op: Op, attempt: int) -> tuple[int, ...]:
        low, high = ranks_of(b, op)
        ranks = [rank for rank in ((4, 2) if b.layered else (2, 4, 3, 2, 4, 1, 3, 4, 2, 5)) if low <= rank <= high]
        rank = (b.sizes if self.has_any_rank else b).choice(ranks or [low])
        if not rank or attempt == ATTEMPTS - 1:
            return b.shape(rank)
        is_last = self.is_last and (self.length or b.one_in(2))
        axis = -1 if is_last else b.integer(int(rank > 2), max(rank - 2, 0))
        longest = _LONGEST_IN_A_GROUP if op.group else _LONGEST
        is_kept = self.length and (is_last or self.length <= longest)
        return b.shape_around(rank, axis, self.length if is_kept else b.length(longest))

    def _style(self, b: Dealer, op: Op) -> Style:
        if op.domain and not isinstance(self.style, tuple):
            return max(op.domain[0], -4), min(op.domain[1], 4)
        return self.style or b.choice((*op.edges, *op.edges, "plain", "plain", None))


def _spread(lengths: tuple[int, ...]) -> list[int]:
    """In an order in which the first few are unlike, and none is trivial."""
    return sorted(lengths, key=lambda length: (length < 3, lengths.index(length) % 7))


def _one_for_each_version(op: Op, opsets: list[int], dialect: str) -> list[int]:
    """The last of each, which most ops have in common."""
    versions = {getattr(schemas.schema(op.name, opset), "since_version", 0): opset for opset in opsets}
    return sorted(versions.values()) if dialect == "onnx" else opsets[-1:]


def _with(model: Model, operands: Operands, encoding: Encoding) -> Model:
    """Runtimes pack, fold and byte-swap only what is stored."""
    graph, kept = model.graph, {"fed": None, "stored": 1, "folded": 0}[operands]
    inputs = graph.inputs[:kept]
    stored = [Constant(each.name, each.data, encoding) for each in graph.inputs[len(inputs) :]]
    constants = (*(Constant(each.name, each.data, encoding) for each in graph.constants), *stored)
    return replace(model, graph=replace(graph, inputs=inputs, constants=constants))
