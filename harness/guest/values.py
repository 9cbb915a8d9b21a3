"""What goes into a model and comes out: a tensor of any ONNX type, or a sequence, map or optional of them.

A sequence is a list, a map a dict and an empty optional None. To be sent, stored or compared, a value is taken apart
into its tensors and a layout in plain JSON.
"""

from __future__ import annotations

import importlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Value = Any
Layout = Any
TENSOR, NONE = "tensor", "none"
NARROW_PREFIXES = ("bfloat16", "float8_", "float6_", "float4_", "int4", "uint4", "int2", "uint2")


def flatten(values: Iterable[Value]) -> tuple[list[Layout] | None, list[np.ndarray]]:
    """The layouts are None if every value is a tensor."""
    tensors: list[np.ndarray] = []

    def layout_of(value: Value) -> Layout:
        if value is None:
            return NONE
        if isinstance(value, dict):
            tensors.append(np.array([value[key] for key in sorted(value)]))
            return {"map": sorted(value)}
        if not isinstance(value, list):
            tensors.append(np.asarray(value))
            return TENSOR
        if value and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value):
            tensors.append(np.array([[row[key] for key in sorted(row)] for row in value]))  # a classifier's scores
            return {"maps": sorted(value[0])}
        return {"sequence": [layout_of(each) for each in value]}

    layouts = [layout_of(value) for value in values]
    return None if all(each == TENSOR for each in layouts) else layouts, tensors


def rebuild(layouts: Sequence[Layout] | None, tensors: Iterable[np.ndarray]) -> list[Value]:
    """Takes from `tensors` only as many as the layouts hold."""
    rest = iter(tensors)

    def value_of(layout: Layout) -> Value:
        if layout in (TENSOR, NONE):
            return next(rest) if layout == TENSOR else None
        if "sequence" in layout:
            return [value_of(each) for each in layout["sequence"]]
        if "map" in layout:
            return dict(zip(layout["map"], next(rest), strict=True))
        return [dict(zip(layout["maps"], row, strict=True)) for row in next(rest)]

    return list(rest) if layouts is None else [value_of(layout) for layout in layouts]


def owners(names: Sequence[str], layouts: Sequence[Layout] | None) -> Iterator[str]:
    """For each tensor, the name of the value that it belongs to."""
    for name, layout in zip(names, layouts or [TENSOR] * len(names), strict=False):
        if isinstance(layout, dict) and "sequence" in layout:
            yield from owners([name] * len(layout["sequence"]), layout["sequence"])
        elif layout != NONE:
            yield name


def dtype_named(name: str) -> np.dtype:
    if name.startswith(NARROW_PREFIXES):
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return np.dtype(name)


def is_narrow(dtype: np.dtype) -> bool:
    """Whether it is one of ml_dtypes': bfloat16, or a type of 8 bits or fewer that numpy lacks."""
    return dtype.isbuiltin == 2


def _shifts(dtype: np.dtype) -> np.ndarray:
    """Where in a byte its elements lie. ONNX puts the first into the lowest bits."""
    found = re.search(r"(?:int|float)([24])(?!\d)", dtype.name)
    return np.arange(0, 8, int(found[1]) if found else 8, dtype=np.uint8)


def packed(data: np.ndarray) -> bytes:
    shifts, plain = _shifts(data.dtype), np.frombuffer(data.tobytes(), np.uint8)
    rows = np.pad(plain & (255 >> shifts[-1]), (0, -plain.size % shifts.size)).reshape(-1, shifts.size)
    return (rows << shifts).sum(axis=1, dtype=np.uint8).tobytes()


def unpacked(read: Callable[[int], bytes], dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    """`read` gives that many of the tensor's bytes."""
    shifts, size = _shifts(dtype), math.prod(shape) * dtype.itemsize
    stored = np.frombuffer(read(-(-size // shifts.size)) if size else b"", np.uint8)
    return ((stored[:, None] >> shifts) & (255 >> shifts[-1])).ravel()[:size].view(dtype).reshape(shape)


def widened(data: np.ndarray) -> np.ndarray:
    """The same numbers in a type of numpy's own."""
    if not is_narrow(data.dtype):
        return data
    return data.astype(np.float32 if "float" in data.dtype.name else np.int8)


def stored_inputs(inputs: Mapping[str, Value], prefix: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """For a case folder: a description for its manifest, and arrays that an .npz file can hold without pickle."""
    layouts, tensors = flatten(inputs.values())
    arrays = {f"{prefix}_{index}": storable(data) for index, data in enumerate(tensors)}
    dtypes = [data.dtype.name if is_narrow(data.dtype) else "" for data in tensors]
    return {"names": list(inputs), "prefix": prefix, "layouts": layouts, "dtypes": dtypes}, arrays


def storable(data: np.ndarray) -> np.ndarray:
    return (
        data.astype(str) if data.dtype.hasobject else data.view(f"u{data.itemsize}") if is_narrow(data.dtype) else data
    )


def restored_inputs(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Value]:
    tensors = []
    for index, dtype in enumerate(description["dtypes"]):
        data = arrays[f"{description['prefix']}_{index}"]
        tensors.append(
            data.view(dtype_named(dtype)) if dtype else data.astype(object) if data.dtype.kind == "U" else data
        )
    return dict(zip(description["names"], rebuild(description["layouts"], tensors), strict=True))
