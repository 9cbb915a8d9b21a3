"""ONNX files with their external data, and what a model says of its inputs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from archdiff.harness.errors import UsageError
from archdiff.harness.models import limits
from archdiff.harness.models.inputs import InputSpec
from archdiff.harness.models.reading import damaged, read_file

KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand")


def graphs_of(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and the bodies of its If, Loop and Scan nodes at any depth."""
    yield graph
    for node in graph.node:
        for body in bodies_of(node):
            yield from graphs_of(body)


def bodies_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _holders(model: onnx.ModelProto) -> tuple[list[onnx.GraphProto], list[onnx.AttributeProto]]:
    function_nodes = [node for function in model.functions for node in function.node]
    tops = [model.graph, *(body for node in function_nodes for body in bodies_of(node))]
    graphs = [graph for top in tops for graph in graphs_of(top)]
    nodes = [*function_nodes, *(node for graph in graphs for node in graph.node)]
    return graphs, [attribute for node in nodes for attribute in node.attribute]


def dense_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs, attributes = _holders(model)
    for graph in graphs:
        yield from graph.initializer
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def sparse_tensors(model: onnx.ModelProto) -> list[onnx.SparseTensorProto]:
    graphs, attributes = _holders(model)
    sparse = [each for graph in graphs for each in graph.sparse_initializer]
    for attribute in attributes:
        sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
    return sparse


def tensors_of(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [*dense_tensors(model), *(part for each in sparse_tensors(model) for part in (each.values, each.indices))]


def external_place(tensor: onnx.TensorProto) -> dict[str, str] | None:
    is_external = tensor.data_location == onnx.TensorProto.EXTERNAL
    return {entry.key: entry.value for entry in tensor.external_data} if is_external else None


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


def input_specs(model: onnx.ModelProto, path: Path) -> list[InputSpec]:
    stored = {tensor.name for tensor in model.graph.initializer}
    specs = []
    for value in model.graph.input:
        if not value.type.HasField("tensor_type") or not value.type.tensor_type.elem_type:
            raise UsageError(f"{path}: the input {value.name!r} is no tensor, and archdiff can only feed tensors.")
        kind = value.type.tensor_type
        dims = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in kind.shape.dim)
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        limit = _table_size(model.graph, value.name) if dtype.kind in "iu" else None
        specs.append(
            InputSpec(value.name, dtype, dims if kind.HasField("shape") else None, limit, value.name in stored)
        )
    return specs


def _table_size(graph: onnx.GraphProto, name: str) -> int | None:
    """The rows of the smallest table that an input indexes, such as a vocabulary."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    carriers, sizes = {name}, []
    for node in graph.node:
        if node.op_type in KEEPS_VALUES and node.input[0] in carriers:
            carriers.update(node.output)
        elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
        elif node.op_type == "Gather" and node.input[-1] in carriers and (shape := shapes.get(node.input[0])):
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            sizes.append(shape[axis % len(shape)])
    return min(sizes, default=None)
