"""Other ways to store an ONNX model that may get it past a runtime's fault. Each is tried before it is offered."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from archdiff.generators.artifact import Artifact
from archdiff.harness.guest.values import Value
from archdiff.harness.models import limits
from archdiff.harness.models.kind import Files, Rewrite
from archdiff.harness.models.onnx.files import array_of, dense_array, dense_tensors, external_place, holders_of
from archdiff.harness.models.onnx.net import OnnxNet, packed

OLDEST_OPSET = 11
OLDEST_IR = 8
"""It has functions, optionals and sparse tensors. Later ones add types, which their opsets ask for, and overloads."""
STANDARD = ("", "ai.onnx")


def rewrites(artifact: Artifact, values: Callable[[], Mapping[str, Value]], loads: bool) -> Iterator[Rewrite]:
    """Each change alone, and then those to the constants together."""

    def changed(*changes: Callable[[onnx.ModelProto], bool]) -> Files | None:
        model = onnx.ModelProto.FromString(artifact.main_file)
        applies = [change(model) for change in changes]
        return packed(model, artifact.files) if sum(applies) >= min(2, len(changes)) else None

    files = artifact.files
    changes: dict[str, Callable[[onnx.ModelProto], bool]] = {
        "its sparse constants made dense": lambda model: _densify(model, files),
        "its external data moved into the file": lambda model: _store(model, files, typed=False),
        "its raw tensors moved into typed fields": lambda model: _store(model, files, typed=True),
        "its constant nodes folded on the host": lambda model: _fold(OnnxNet(model, files, artifact.inputs), values),
    }
    if not loads:
        yield from _older(artifact)
    if artifact.nbytes < limits.PROTOBUF_BYTES // 2:
        dense, _, typed, folded = changes.values()
        for change, steps in [*((text, [step]) for text, step in changes.items()), ("", [folded, dense, typed])]:
            if rewritten := changed(*steps):
                yield Rewrite(change or "its constants folded, dense and in typed fields", rewritten)


def restamped(artifact: Artifact) -> Rewrite | None:
    model = onnx.ModelProto.FromString(artifact.main_file)
    try:
        standard = [each for each in model.opset_import if each.domain in (*STANDARD, "ai.onnx.ml")]
        least = max(OLDEST_IR, helper.find_min_ir_version_for(standard))
    except ValueError:  # an opset that our onnx does not know
        return None
    if least >= model.ir_version or any(function.overload for function in model.functions):
        return None
    model.ir_version = least
    return Rewrite(f"IR version {least}", artifact.with_main_file(model.SerializeToString()))


def _older(artifact: Artifact) -> Iterator[Rewrite]:
    model = onnx.ModelProto.FromString(artifact.main_file)
    least = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    for version in range(model.ir_version - 1, least - 1, -1):
        model.ir_version = version
        yield Rewrite(f"IR version {version}", artifact.with_main_file(model.SerializeToString()))
    opset = next((each.version for each in model.opset_import if each.domain in STANDARD), 0)
    for older in range(opset - 1, OLDEST_OPSET - 1, -1):
        if (lower := _at_opset(model, opset, older)) is None:
            return
        lower.ir_version = min(model.ir_version, helper.find_min_ir_version_for(lower.opset_import, True))
        yield Rewrite(f"opset {older}", artifact.with_main_file(lower.SerializeToString()))


def _at_opset(model: onnx.ModelProto, opset: int, older: int) -> onnx.ModelProto | None:
    with contextlib.suppress(Exception):  # the converter lacks most steps down, and says so in many ways
        return version_converter.convert_version(model, older)
    ops = {node.op_type for graph in holders_of(model)[0] for node in graph.node if node.domain in STANDARD}
    if model.functions or any(_form(op, opset) != _form(op, older) for op in ops):
        return None
    lower = onnx.ModelProto.FromString(model.SerializeToString())
    next(each for each in lower.opset_import if each.domain in STANDARD).version = older
    return lower


def _form(op: str, opset: int) -> object:
    """Most new versions of an op only allow more types. Those have the same inputs and attributes."""
    with contextlib.suppress(onnx.defs.SchemaError):
        schema = onnx.defs.get_schema(op, opset)
        return [each.name for each in schema.inputs], {name: a.default_value for name, a in schema.attributes.items()}
    return opset


def _densify(model: onnx.ModelProto, files: Files) -> bool:
    graphs, attributes = holders_of(model)
    sparse = [each for each in attributes if each.name == "sparse_value"]
    found = bool(sparse) or any(graph.sparse_initializer for graph in graphs)
    for attribute in sparse:
        dense = numpy_helper.from_array(dense_array(attribute.sparse_tensor, files))
        attribute.CopyFrom(helper.make_attribute("value", dense))
    for graph in graphs:
        graph.initializer.extend(
            [numpy_helper.from_array(dense_array(each, files), each.values.name) for each in graph.sparse_initializer]
        )
        del graph.sparse_initializer[:]
    return found


def _store(model: onnx.ModelProto, files: Files, typed: bool) -> bool:
    chosen = [each for each in dense_tensors(model) if external_place(each) is not None or (typed and each.raw_data)]
    for tensor in chosen:
        data = array_of(tensor, files)
        if typed and data.itemsize > 1:  # single bytes have no order
            tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, data.shape, data.ravel()))
        else:
            tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))
    return bool(chosen)


def _fold(net: OnnxNet, values: Callable[[], Mapping[str, Value]]) -> bool:
    """Quantized weights stay as they are, since that is the point of them."""
    wiring, graph = net.wiring, net.model.graph
    spared = wiring.downstream({index for index, op in enumerate(net.ops) if op == "DequantizeLinear"})
    spared.update(wiring.outputs)
    folded = [node for node in net.nodes if wiring.fixed >= {*node.output} and not spared & {*node.output}]
    gone = {name for node in folded for name in node.output}
    cut = wiring.cut([index for index, node in enumerate(net.nodes) if node.output[0] not in gone])
    if not folded or not all(isinstance(values().get(name), np.ndarray) for name in cut.frozen):
        return False
    needed = {*cut.used, *wiring.outputs, *(value.name for value in graph.input)}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if node.output[0] in gone or (node.op_type == "Constant" and node.output[0] not in needed):
            del graph.node[index]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
    graph.initializer.extend(numpy_helper.from_array(values()[name], name) for name in cut.frozen)
    net.model.ir_version = max(net.model.ir_version, 4)
    return True
