"""ONNX files, their tensors and their external data."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from archdiff.harness.errors import UsageError
from archdiff.harness.models import limits
from archdiff.harness.models.reading import damaged, read_file


def graphs_of(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies of its If, Loop and Scan nodes at any depth."""
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from graphs_of(body)


def bodies_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def holders_of(model: onnx.ModelProto) -> tuple[list[onnx.GraphProto], list[onnx.AttributeProto]]:
    function_nodes = [node for function in model.functions for node in function.node]
    tops = [model.graph, *(body for node in function_nodes for body in bodies_of(node))]
    graphs = [graph for top in tops for graph in graphs_of(top)]
    nodes = [*function_nodes, *(node for graph in graphs for node in graph.node)]
    defaults = [attribute for function in model.functions for attribute in function.attribute_proto]
    return graphs, [*defaults, *(attribute for node in nodes for attribute in node.attribute)]


def dense_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs, attributes = holders_of(model)
    for graph in graphs:
        yield from graph.initializer
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def sparse_tensors(model: onnx.ModelProto) -> list[onnx.SparseTensorProto]:
    graphs, attributes = holders_of(model)
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    for attribute in attributes:
        sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
    return sparse


def tensors_of(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [*dense_tensors(model), *(part for each in sparse_tensors(model) for part in (each.values, each.indices))]


def external_place(tensor: onnx.TensorProto) -> dict[str, str] | None:
    is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
    return {entry.key: entry.value for entry in tensor.external_data} if is_external else None


def external_span(tensor: onnx.TensorProto) -> tuple[str, slice] | None:
    """The file that holds a tensor, and where."""
    if (place := external_place(tensor)) is None:
        return None
    size = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    size = -(-size // 2) if tensor.data_type in (tensor.INT4, tensor.UINT4, tensor.FLOAT4E2M1) else size
    start = int(place.get("offset", 0))
    return str(PurePosixPath(place["location"])), slice(start, start + int(place.get("length", size)))


def external_bytes(tensor: onnx.TensorProto, files: Mapping[str, bytes]) -> bytes | None:
    span = external_span(tensor)
    return span and files[span[0]][span[1]]


def array_of(tensor: onnx.TensorProto, files: Mapping[str, bytes]) -> np.ndarray:
    """numpy_helper alone would look for external data in the working folder."""
    if (data := external_bytes(tensor, files)) is not None:
        tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
    return numpy_helper.to_array(tensor)


def dense_array(sparse: onnx.SparseTensorProto, files: Mapping[str, bytes]) -> np.ndarray:
    values, indices = array_of(sparse.values, files), array_of(sparse.indices, files)
    dense = np.full(tuple(sparse.dims), "" if values.dtype.hasobject else 0, values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense


def read_onnx(path: Path) -> tuple[onnx.ModelProto, dict[str, bytes]]:
    data = read_file(path, limits.PROTOBUF_BYTES)
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise damaged(path, "ONNX model", error) from error
    if not (model.graph.output and model.opset_import):
        raise damaged(path, "ONNX model", "it has no outputs or no opset")
    limits.within(sum(len(graph.node) for graph in graphs_of(model.graph)), limits.NODES, str(path), "nodes")
    ends: dict[str, int] = {}
    for tensor in tensors_of(model):
        if (place := external_place(tensor)) is not None:
            name = _inside(path, place.get("location", ""))
            if not all(place.get(key, "0").isdecimal() for key in ("offset", "length")):
                raise damaged(path, "ONNX model", f"{tensor.name} has an impossible offset or length")
            ends[name] = max(ends.get(name, 0), int(place.get("offset", 0)) + int(place.get("length", 0)))
    for name in ends:
        if not (path.parent / name).exists():
            raise UsageError(f"{path} keeps its weights in {name}, which is missing. Put that file beside the model.")
    limits.within(len(data) + sum((path.parent / name).stat().st_size for name in ends), limits.MODEL_BYTES, str(path))
    files = {"model.onnx" if "model.onnx" not in ends else path.name: data}
    for name, end in ends.items():
        files[name] = read_file(path.parent / name)
        if len(files[name]) < end:
            raise damaged(path.parent / name, "weights file", f"it has {len(files[name])} bytes of {end}")
    return model, files


def _inside(model: Path, location: str) -> str:
    name = PurePosixPath(location)
    escapes = name.is_absolute() or ".." in name.parts or not name.parts or "\0" in location
    # A download cache makes both the model and its weights links into one folder.
    homes = (model.parent.resolve(), model.resolve().parent)
    if escapes or not any(Path(os.path.realpath(model.parent / name)).is_relative_to(home) for home in homes):
        raise UsageError(
            f"{model} names external data outside its folder: {location!r}. Put the weights beside the model, and "
            "save it again with a relative location."
        )
    return str(name)
