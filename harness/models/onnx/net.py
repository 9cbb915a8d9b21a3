"""An ONNX model's nodes, and its parts as files."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from archdiff.generators.wiring import Wires, Wiring
from archdiff.harness.guest.values import Value
from archdiff.harness.models.net import Net, Part
from archdiff.harness.models.onnx.files import bodies_of, external_bytes, graphs_of, tensors_of
from archdiff.harness.models.subject import attrs_text
from archdiff.reports.results import SketchNode

DATA_FILE = "model.data"
RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")


class OnnxNet(Net):
    def __init__(self, model: onnx.ModelProto, files: Mapping[str, bytes], fed: Mapping[str, Value]) -> None:
        self.model, self._files, graph = model, files, model.graph
        self.nodes = [node for node in graph.node if node.op_type != "Constant"]
        self.ops = [node.op_type for node in self.nodes]
        constants = {tensor.name for tensor in graph.initializer} - fed.keys()
        constants.update(node.output[0] for node in graph.node if node.op_type == "Constant")
        constants.update(each.values.name for each in graph.sparse_initializer)
        wires = [Wires(_uses(node), list(node.output), node.op_type not in RANDOM) for node in self.nodes]
        self.wiring = Wiring(wires, constants, [value.name for value in graph.output])

    def write(self, part: Part) -> Mapping[str, bytes] | None:
        graph = self.model.graph
        used = {name for index in part.kept for name in self.wiring.nodes[index].inputs} - part.inputs.keys()
        declared = {value.name: value for value in graph.input}
        if not all(isinstance(data, np.ndarray) or name in declared for name, data in part.inputs.items()):
            return None
        if not all(isinstance(data, np.ndarray) for data in part.frozen.values()):
            return None
        nodes = [node for node in graph.node if node.op_type == "Constant" and node.output[0] in used]
        stored = [each for each in graph.initializer if each.name in used]
        stored += [numpy_helper.from_array(data, name) for name, data in part.frozen.items()]
        takes = [_declared(name, data, part.varies) or declared[name] for name, data in part.inputs.items()]
        gives = [_declared(n, data, part.varies) or onnx.ValueInfoProto(name=n) for n, data in part.outputs.items()]
        model = onnx.ModelProto(
            ir_version=max(self.model.ir_version, 4),
            opset_import=self.model.opset_import,
            functions=self.model.functions,
        )
        model.graph.name = graph.name or "cut"
        model.graph.node.extend([*nodes, *(self.nodes[index] for index in part.kept)])
        model.graph.input.extend(takes)
        model.graph.output.extend(gives)
        model.graph.initializer.extend(stored)
        model.graph.sparse_initializer.extend(each for each in graph.sparse_initializer if each.values.name in used)
        return packed(model, self._files)

    def label(self, index: int) -> str:
        return self.nodes[index].name

    def detail(self, index: int) -> str:
        listed = self.nodes[index].attribute
        plain = [each for each in listed if each.type in (each.INT, each.INTS, each.FLOAT, each.FLOATS)]
        attrs = {each.name: helper.get_attribute_value(each) for each in plain}
        return attrs_text(attrs | {e.name: e.s.decode(errors="replace") for e in listed if e.type == e.STRING})

    def constants(self) -> list[SketchNode]:
        tensors = [(tensor.name, tensor) for tensor in self.model.graph.initializer]
        tensors += [(n.output[0], n.attribute[0].t) for n in self.model.graph.node if n.op_type == "Constant"]
        return [
            SketchNode("constant", (), (name,), f"{helper.tensor_dtype_to_np_dtype(each.data_type)}{list(each.dims)}")
            for name, each in tensors
            if each.data_type
        ]


def _uses(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the outer tensors that its bodies read."""
    graphs = [graph for body in bodies_of(node) for graph in graphs_of(body)]
    inner = {each.name for graph in graphs for each in (*graph.input, *graph.initializer)}
    inner.update(name for graph in graphs for each in graph.node for name in each.output)
    read = [name for graph in graphs for each in graph.node for name in each.input if name not in inner]
    return [name for name in (*node.input, *read) if name]


def _declared(name: str, value: Value, varies: bool) -> onnx.ValueInfoProto | None:
    if not isinstance(value, np.ndarray):
        return None
    shape = [f"{name}_{axis}" for axis in range(value.ndim)] if varies else value.shape
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def packed(model: onnx.ModelProto, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The model, and only that part of the external data which it still uses."""
    external = bytearray()
    for tensor in tensors_of(model) if len(files) > 1 else ():
        if (data := external_bytes(tensor, files)) is not None:
            external += bytes(-len(external) % 64)
            del tensor.external_data[:]
            for key, value in (("location", DATA_FILE), ("offset", len(external)), ("length", len(data))):
                tensor.external_data.add(key=key, value=str(value))
            external += data
    return {"model.onnx": model.SerializeToString()} | ({DATA_FILE: bytes(external)} if external else {})
