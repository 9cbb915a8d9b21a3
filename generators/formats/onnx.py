"""Writes a model as ONNX."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from archdiff.generators import schemas
from archdiff.generators.artifact import Artifact, Inexpressible
from archdiff.generators.dtypes import ORDINARY
from archdiff.generators.focus import OLDEST_OPSET
from archdiff.generators.formats.onnx_opsets import spelled_the_old_way
from archdiff.generators.formats.onnx_tensors import DATA_FILE, add_constant, declare, raw_tensor
from archdiff.generators.formats.translation import require
from archdiff.generators.graph import Constant, Encoding, Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.generators.registry import is_onnx, lookup

MODEL_FILE = "model.onnx"
FUNCTION_DOMAIN = "local"
_IR_WITH_CONSTANT_INITIALIZERS, _IR_WITH_FUNCTIONS = 4, 8

# Shape inference reads these inputs' values, which it can do only if they are dense and in the model file.
_READ_BY_SHAPE_INFERENCE = {
    "Resize": (1, 2, 3),
    "Upsample": (1,),
    "Range": (0, 1, 2),
    "OneHot": (0, 1),
    "DFT": (1, 2),
}


def write(model: Model, encoding: Encoding | None = None) -> Artifact:
    """None keeps each constant's own encoding; another is forced on all constants for which it is valid."""
    graph, writer = model.graph, _Writer(model.graph.opset, encoding)
    proto = writer.proto
    proto.graph.name = "model"
    writer.fill(proto.graph, model)
    for x in graph.inputs:
        declare(proto.graph.input.add(name=x.name), model.values[x.name], _declared_shape(x))
    dynamic = any(x.dynamic_batch or x.dynamic_axes for x in graph.inputs)
    for name in graph.outputs:
        result = model.values[name]
        declare(proto.graph.output.add(name=name), result, (None,) * len(result.shape) if dynamic else result.shape)
    writer.finish()

    files = {MODEL_FILE: proto.SerializeToString()} | ({DATA_FILE: bytes(writer.external)} if writer.external else {})
    inputs = {x.name: x.data for x in graph.inputs}
    before = ({x.name: x.earlier for x in graph.inputs},) if graph.runs_twice else ()
    ops = tuple(writer.ops)
    return Artifact(
        "onnx", files, inputs, graph.outputs, model.readings, ops, model.layouts, before, threads=model.threads
    )


def _declared_shape(x: Input) -> list[int | str]:
    """Two axes share a name only if they are equally long in every run."""
    shape: list[int | str] = list(x.data.shape)
    if x.dynamic_batch and shape:
        shape[0] = f"batch{shape[0]}"
    for place, axis in enumerate(x.dynamic_axes):
        shape[axis] = x.axis_names[place] if x.axis_names else f"length{x.earlier.shape[axis]}_{x.data.shape[axis]}"
    return shape


class _Writer:
    """Gathers what the main graph and the bodies share: opsets, functions and external data."""

    def __init__(self, opset: int, encoding: Encoding | None) -> None:
        self.proto = onnx.ModelProto(ir_version=_ir_version(opset), producer_name="archdiff")
        self.external = bytearray()
        self.ops: list[str] = []
        self._opset, self._encoding = opset, encoding
        self._versions = {"": opset}

    def fill(self, proto: onnx.GraphProto, model: Model, scope: str = "", rename: Callable[[str], str] = str) -> None:
        """Adds the constants and nodes. Names must differ throughout a file, so a body's are renamed."""
        parts = list(_lowered(model))
        nodes = [part for part in parts if isinstance(part, Node)]
        steering, used = _steering_inputs(nodes), {name for node in nodes for name in node.inputs}
        for constant in (*model.graph.constants, *(part for part in parts if isinstance(part, Constant))):
            if constant.name in used or self._opset >= OLDEST_OPSET:
                encoding = self._valid_encoding(constant, steering)
                add_constant(proto, replace(constant, name=rename(constant.name)), encoding, self.external)
        for index, node in enumerate(nodes):
            inputs, outputs = ([name and rename(name) for name in side] for side in (node.inputs, node.outputs))
            self._add_node(proto.node.add(name=f"{scope}n{index}", input=inputs, output=outputs), node)

    def finish(self) -> None:
        ops = set(self.ops)
        old_trees = {"TreeEnsembleRegressor", "TreeEnsembleClassifier"}
        require(not ("TreeEnsemble" in ops and ops & old_trees), f"no {schemas.ML_DOMAIN} has both kinds of trees")
        for owner in (self.proto, *self.proto.functions):
            owner.opset_import.extend(helper.make_opsetid(*pair) for pair in self._versions.items())

    def _add_node(self, written: onnx.NodeProto, node: Node) -> None:
        written.op_type = node.op.removeprefix(schemas.CONTRIB)
        self.ops.append(written.op_type)
        if node.op == "Function":
            self._call(written, node.attrs["body"])
            return
        schema = schemas.schema(node.op, self._opset)
        if node.op.startswith(schemas.CONTRIB):
            self._in_domain(written, schemas.CONTRIB_DOMAIN, 1)
        elif schema and schema.domain:
            self._in_domain(written, schema.domain, schemas.ml_version(node.op, self._opset))
        own = len(written.input) - node.attrs.get("captured", 0)
        for name, value in node.attrs.items():
            if isinstance(value, Graph):
                body = self._body(value, f"{written.name}_{name}_", written.input[own:])
                written.attribute.append(helper.make_attribute(name, body))
            elif name != "captured":
                written.attribute.append(_attribute(node.op, self._opset, name, value))
        del written.input[own:]

    def _in_domain(self, written: onnx.NodeProto, domain: str, version: int) -> None:
        written.domain, self._versions[domain] = domain, max(version, self._versions.get(domain, 0))

    def _body(self, body: Graph, scope: str, captured: Sequence[str]) -> onnx.GraphProto:
        """The body's last inputs are not declared: it reads the captured tensors by their outer names."""
        model, proto, own = Model.of(body), onnx.GraphProto(name=scope), len(body.inputs) - len(captured)
        outer: Mapping[str, str] = {x.name: name for x, name in zip(body.inputs[own:], captured, strict=True)}
        self.fill(proto, model, scope, lambda name: outer.get(name, scope + name))
        for infos, names in ((proto.input, [x.name for x in body.inputs[:own]]), (proto.output, body.outputs)):
            for name in names:
                declare(infos.add(name=scope + name), model.values[name], (None,) * len(model.values[name].shape))
        return proto

    def _call(self, written: onnx.NodeProto, body: Graph) -> None:
        """A function has no initializers, so its constants are nodes."""
        forced, self._encoding = self._encoding, "attribute"
        graph = self._body(body, f"{written.name}_", ())
        self._encoding = forced
        self._in_domain(written, FUNCTION_DOMAIN, 1)
        written.op_type = f"Function{len(self.proto.functions)}"
        inputs, outputs = ([info.name for info in side] for side in (graph.input, graph.output))
        self.proto.functions.add(
            name=written.op_type, domain=written.domain, input=inputs, output=outputs, node=graph.node
        )
        self.proto.ir_version = max(self.proto.ir_version, _IR_WITH_FUNCTIONS)

    def _valid_encoding(self, constant: Constant, steering: set[str]) -> Encoding:
        encoding, data = self._encoding or constant.encoding, constant.data
        if encoding in ("attribute", "sparse") and self._opset < OLDEST_OPSET - 1:
            return "raw"  # Constant had few types and attributes then
        if encoding not in ("external", "sparse"):
            return encoding
        may_be_shape = data.dtype.kind == "i" and data.dtype.itemsize >= 4 and data.ndim <= 1
        not_sparse = encoding == "sparse" and (data.ndim == 0 or data.dtype not in ORDINARY)
        return "raw" if may_be_shape or constant.name in steering or data.size == 0 or not_sparse else encoding


def _lowered(model: Model) -> Iterator[Node | Constant]:
    for node in model.graph.nodes:
        spec = lookup(node.op)
        if model.graph.opset < OLDEST_OPSET:
            yield from spelled_the_old_way(node, model)
        elif spec.lower is not None:
            yield from spec.lower(node, model.values, model.graph.opset)
        elif is_onnx(node.op) or node.op == "Function" or node.op.startswith(schemas.CONTRIB):
            yield node
        else:
            raise Inexpressible(f"ONNX has no {node.op}")


@cache
def _ir_version(opset: int) -> int:
    return max(min(row[1] for row in helper.VERSION_TABLE if row[2] >= opset), _IR_WITH_CONSTANT_INITIALIZERS)


def _steering_inputs(nodes: list[Node]) -> set[str]:
    return {
        name
        for node in nodes
        for position, name in enumerate(node.inputs)
        if position in _READ_BY_SHAPE_INFERENCE.get(node.op, ())
    }


def _attribute(op: str, opset: int, name: str, value: Any) -> AttributeProto:
    if isinstance(value, np.ndarray):
        return helper.make_attribute(name, raw_tensor(value))
    kind = "" if op.startswith(schemas.CONTRIB) else _attribute_type(op, opset, name)
    if kind == "INT":
        return AttributeProto(name=name, type=AttributeProto.INT, i=int(value))
    if kind == "INTS":
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
    if kind == "FLOATS":
        return AttributeProto(name=name, type=AttributeProto.FLOATS, floats=value)
    if kind == "TYPE_PROTO":  # which we hold as the number of a tensor's dtype
        return helper.make_attribute(name, helper.make_tensor_type_proto(value, None))
    return helper.make_attribute(name, float(value) if kind == "FLOAT" else value)


@cache
def _attribute_type(op: str, opset: int, name: str) -> str:
    schema = schemas.schema(op, opset)
    if schema is None or name not in schema.attributes:
        raise Inexpressible(f"opset {opset} has no {op} with {name}")
    return str(schema.attributes[name].type).rpartition(".")[2]
