"""ONNX's backend-test layout: input_N.pb and output_N.pb, each a tensor, a sequence, a map or an optional."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from archdiff.harness.guest.values import Value, is_narrow
from archdiff.harness.models.reading import damaged, read_file, read_tensors

_MESSAGES: dict[str, tuple[Any, Any]] = {
    "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
    "map_type": (onnx.MapProto, numpy_helper.to_dict),
    "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
}


def read_value(path: Path, declared: onnx.TypeProto) -> tuple[str, Value]:
    """Its own name, which may be empty, and the value. The bytes alone do not say which message they are."""
    if declared.WhichOneof("value") not in _MESSAGES:
        ((name, data),) = read_tensors(path).items()
        wanted = declared.tensor_type.elem_type and helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
        # Before numpy had the narrow types, onnx stored their bits as unsigned integers.
        is_bits = wanted and is_narrow(wanted) and data.dtype == f"u{wanted.itemsize}"
        return name, data.view(wanted) if is_bits else data
    message, convert = _MESSAGES[declared.WhichOneof("value")]
    try:
        parsed = message.FromString(read_file(path))
        return parsed.name, _tidy(convert(parsed))
    except (DecodeError, TypeError, ValueError, IndexError) as error:
        raise damaged(path, message.__name__, error) from error


def _tidy(value: Value) -> Value:
    if isinstance(value, dict):
        return {k.decode() if isinstance(k, bytes) else k: np.asarray(v).reshape(())[()] for k, v in value.items()}
    return list(map(_tidy, value)) if isinstance(value, list) else value


def value_bytes(name: str, value: Value, declared: onnx.TypeProto) -> bytes:
    if declared.HasField("optional_type"):
        return numpy_helper.from_optional(value, name).SerializeToString()
    writers: dict[type, Any] = {list: numpy_helper.from_list, dict: numpy_helper.from_dict}
    return writers.get(type(value), numpy_helper.from_array)(value, name).SerializeToString()
