"""Turns the op names that a user gives into those of `Focus.ops`."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from archdiff.generators.growth import drawable_ops, grouped_ops
from archdiff.generators.schemas import CONTRIB


def op_names(given: Iterable[str]) -> tuple[str, ...]:
    """Case does not matter, nor a domain that tells nothing apart. Raises ValueError for an unknown op."""
    names = [op.name for op in (*drawable_ops("onnx"), *grouped_ops())]
    known = {name.removeprefix(CONTRIB).lower(): name for name in names} | {name.lower(): name for name in names}
    found = []
    for name in given:
        key = name.lower().removeprefix("ai.onnx.ml.").removeprefix("ai.onnx.")
        if key not in known:
            near = dict.fromkeys(known[each] for each in difflib.get_close_matches(key, known))
            raise ValueError(f"no op {name!r} is generated" + (f"; did you mean {' or '.join(near)}?" if near else ""))
        found.append(known[key])
    return tuple(dict.fromkeys(found))
