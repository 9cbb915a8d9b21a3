"""The element types: numpy's own, the narrow ones of ml_dtypes, and strings."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

FLOATS = ("float32", "float16", "float64")
INTEGERS = ("int32", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64")
DTYPES = (*FLOATS, *INTEGERS, "bool")
"""Those that every op's reference can compute in."""
FLOAT8S = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
NIBBLES = ("int4", "uint4")
NARROW = ("bfloat16", *FLOAT8S, *NIBBLES)
STRING = np.dtype(object)

_BY_NAME = {name: np.dtype(getattr(ml_dtypes, name, name)) for name in (*DTYPES, *NARROW)} | {"string": STRING}
NAMES: dict[np.dtype, str] = {dtype: name for name, dtype in _BY_NAME.items()}
"""`dtype.name` is computed anew on each use, which shows in a profile."""
ORDINARY = frozenset(_BY_NAME[name] for name in DTYPES)
FLOATING = frozenset(dtype for dtype, name in NAMES.items() if "float" in name)
_CARRIERS = dict.fromkeys(FLOATING, np.dtype("float64")) | {_BY_NAME[name]: np.dtype("int8") for name in NIBBLES}


def dtype_of(name: Any) -> np.dtype:
    """Takes our names, and all that numpy takes."""
    return _BY_NAME[name] if name in _BY_NAME else np.dtype(name)


def carrier(dtype: np.dtype) -> np.dtype:
    """The type that the reference holds such elements in."""
    return _CARRIERS.get(dtype, dtype)


def limits(dtype: np.dtype) -> tuple[Any, Any]:
    """The lowest and the highest finite number."""
    if dtype in FLOATING:
        return -float(ml_dtypes.finfo(dtype).max), float(ml_dtypes.finfo(dtype).max)
    return ml_dtypes.iinfo(dtype).min, ml_dtypes.iinfo(dtype).max
