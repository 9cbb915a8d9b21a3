"""Values that hold tensors: sequences, optionals, and a classifier's sequence of maps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import require

Kind = Literal["sequence", "optional", "maps"]


@dataclass(frozen=True, eq=False)
class Container(Bounded):
    """It has its tensors' dtype, and no elements of its own. Maps hold one matrix, with a column for each key."""

    kind: Kind = "sequence"
    items: tuple[Bounded, ...] = ()
    keys: tuple[int | str, ...] = ()


def holding(kind: Kind, dtype: np.dtype, items: Iterable[Bounded], keys: Iterable[int | str] = ()) -> Container:
    held = tuple(items)
    require(all(x.dtype == dtype and not isinstance(x, Container) for x in held), "it holds tensors of one dtype")
    return Container(np.zeros(0), dtype, None, kind, held, tuple(keys))


def items_of(x: Bounded, kind: Kind = "sequence") -> list[Bounded]:
    require(isinstance(x, Container) and x.kind == kind, f"it is no {kind}")
    return list(tensors_in([x]))


def tensors_in(values: Iterable[Bounded]) -> Iterator[Bounded]:
    for x in values:
        yield from x.items if isinstance(x, Container) else (x,)


def layouts_of(values: Iterable[Bounded]) -> list[Any] | None:
    """As `Artifact.layouts`. A runtime gives an optional that is not empty as its tensor."""

    def layout(x: Bounded) -> Any:
        if not isinstance(x, Container):
            return "tensor"
        if x.kind == "optional":
            return "tensor" if x.items else "none"
        return {"maps": list(x.keys)} if x.kind == "maps" else {"sequence": ["tensor"] * len(x.items)}

    layouts = [layout(x) for x in values]
    return None if all(each == "tensor" for each in layouts) else layouts
