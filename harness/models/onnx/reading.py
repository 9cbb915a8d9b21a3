"""What an ONNX model says of its inputs and outputs, and of how exactly it can be compared."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper

from archdiff.harness.errors import UsageError
from archdiff.harness.models.onnx.files import array_of, bodies_of, tensors_of
from archdiff.harness.models.onnx.net import RANDOM, OnnxNet
from archdiff.harness.models.spec import InputSpec
from archdiff.harness.models.tolerance import Tolerance

KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Expand")
KEEPS_STEPS = (*KEEPS_VALUES, "Concat", "MaxPool", "Relu", "Gather")
INDEXING = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
VOCABULARIES = ("pool_strings", "keys_strings", "cats_strings", "string_vocabulary", "int64_vocabulary")


def input_specs(model: onnx.ModelProto) -> list[InputSpec]:
    stored, specs = {tensor.name for tensor in model.graph.initializer}, []
    attributes = [each for node in model.graph.node for each in node.attribute if each.name in VOCABULARIES]
    words = tuple(dict.fromkeys(text.decode(errors="replace") for each in attributes for text in each.strings[:200]))
    for value in model.graph.input:
        kind, holders, keys = value.type, [], ()
        while (holder := kind.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
            holders.append(holder.removesuffix("_type"))
            if holder == "map_type":
                numbers = tuple(number for each in attributes for number in each.ints) or (0, 1, 2)
                keys = (words or ("one", "two")) if kind.map_type.key_type == onnx.TensorProto.STRING else numbers
            kind = kind.map_type.value_type if holder == "map_type" else getattr(kind, holder).elem_type
        if not (tensor := kind.tensor_type).elem_type:
            raise UsageError(f"The input {value.name!r} has no type that archdiff can feed. Make it a dense tensor.")
        dims = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        limit = _table_size(model.graph, value.name) if dtype.kind in "iu" and value.name not in stored else None
        shape = dims if tensor.HasField("shape") else None
        specs.append(InputSpec(value.name, dtype, shape, limit, value.name in stored, tuple(holders), keys or words))
    return specs


def _table_size(graph: onnx.GraphProto, name: str) -> int | None:
    """The rows of the smallest table that an input indexes, such as a vocabulary."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info):
        shapes.setdefault(value.name, [dim.dim_value for dim in value.type.tensor_type.shape.dim])
    carriers, sizes = {name}, list[int]()
    for node in graph.node:
        if node.op_type in KEEPS_VALUES and node.input[0] in carriers:
            carriers.update(node.output)
        elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
        elif node.op_type in INDEXING and {*node.input[1:2]} & carriers and (shape := shapes.get(node.input[0])):
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            sizes += shape if node.op_type.endswith("ND") else [shape[axis % len(shape)]]
    return min(filter(None, sizes), default=None)


def tolerance_of(net: OnnxNet, files: Mapping[str, bytes]) -> Tolerance:
    model = net.model
    types = {tensor.data_type for tensor in tensors_of(model)}
    types |= {value.type.tensor_type.elem_type for value in model.graph.input}
    types |= {each.i for node in model.graph.node for each in node.attribute if each.name == "to"}
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    only_doubles = onnx.TensorProto.DOUBLE in types and onnx.TensorProto.FLOAT not in types
    steps = _steps(net, files)
    passed_on = (*KEEPS_STEPS, "DequantizeLinear")
    roundings = frozenset(n.output[0] for n in net.nodes if n.output and n.op_type not in passed_on).intersection(steps)
    narrowest = 2 if types.intersection(halves) else 8 if only_doubles else 4
    return Tolerance(narrowest, steps, bool(steps), roundings=roundings)


def _steps(net: OnnxNet, files: Mapping[str, bytes]) -> dict[str, float]:
    """Rounding a given tensor has one right answer. Rounding a computed one may land on either neighbour."""
    graph, steps = net.model.graph, dict[str, float]()
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    computed = {name for node in net.nodes for name in node.output} - net.wiring.fixed
    for node in (node for node in net.nodes if node.input):
        op, source, result = node.op_type, node.input[0], node.output[0]
        rounds_inside = op.startswith("QLinear") or op in ("QGemm", "QAttention", "DynamicQuantizeMatMul")
        if rounds_inside or (op in ("QuantizeLinear", "DynamicQuantizeLinear") and source in computed):
            steps[result] = 0.0 if op in ("QAttention", "DynamicQuantizeMatMul") else 1.0
        elif op == "DequantizeLinear" and source in steps and (scale := stored.get(node.input[1])) and scale.data_type:
            steps[result] = float(np.abs(array_of(scale, files).astype(float)).max(initial=0))
        elif op in KEEPS_STEPS and source in steps:
            steps[result] = steps[source]
    return steps


def random_tensors(net: OnnxNet, files: Mapping[str, bytes]) -> tuple[set[str], set[str]]:
    """What depends on a random op with no seed, and what on one with a seed."""
    functions = {(function.domain, function.name): function.node for function in net.model.functions}
    graph = net.model.graph
    flags = [(each.name, each) for each in graph.initializer]
    flags += [(node.output[0], node.attribute[0].t) for node in graph.node if node.op_type == "Constant"]
    off = {name for name, each in flags if each.data_type == each.BOOL and not array_of(each, files).any()}

    in_function: dict[tuple[str, str], set[bool]] = {}

    def seeds(node: onnx.NodeProto) -> set[bool]:
        """Each body and each function is looked at once."""
        training = node.op_type == "Dropout" and len(node.input) > 2 and node.input[2] not in ("", *off)
        own = {any(each.name == "seed" for each in node.attribute)} if node.op_type in RANDOM or training else set()
        if (key := (node.domain, node.op_type)) in functions and key not in in_function:
            in_function[key] = set()  # it may call itself
            in_function[key] = set().union(*map(seeds, functions[key]))
        return own.union(in_function.get(key, ()), *(seeds(each) for body in bodies_of(node) for each in body.node))

    found = list(map(seeds, net.nodes))
    unseeded, seeded = ({index for index, each in enumerate(found) if flag in each} for flag in (False, True))
    return net.wiring.downstream(unseeded), net.wiring.downstream(seeded)
