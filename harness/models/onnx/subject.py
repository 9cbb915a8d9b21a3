"""A user's ONNX model with any ops, which can be cut down to a subgraph that is fed its real intermediate values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper

from archdiff.generators.artifact import Artifact
from archdiff.generators.wiring import Wires, Wiring
from archdiff.harness.compare import compare
from archdiff.harness.models import tolerance
from archdiff.harness.models.onnx.files import bodies_of, graphs_of, tensors_of
from archdiff.harness.models.onnx.graph import as_model, external_bytes
from archdiff.harness.models.subject import GraphSubject, Subject, attrs_text, type_text
from archdiff.reports.results import SketchNode

Evaluate = Callable[[Artifact], Sequence[np.ndarray] | None]
Values = Callable[[], Mapping[str, np.ndarray]]
DATA_FILE = "model.data"
MAX_SKETCHED = 200


class OnnxSubject(Subject):
    def __init__(self, name: str, artifact: Artifact, values: Values) -> None:
        """`values` gives the right value of every tensor, or none if they cannot be had."""
        super().__init__(name, artifact)
        self._values = values

    @classmethod
    def trusting(cls, name: str, artifact: Artifact, evaluators: Sequence[Evaluate]) -> OnnxSubject:
        """The intermediate values come from the first evaluator that gets the whole model right."""
        return cls(name, artifact, cache(lambda: _all_values(artifact, evaluators)))

    @cached_property
    def _model(self) -> onnx.ModelProto:
        return _parsed(self._artifact)

    @cached_property
    def _nodes(self) -> list[onnx.NodeProto]:
        return [node for node in self._model.graph.node if node.op_type != "Constant"]

    @property
    def size(self) -> int:
        return len(self._nodes)

    def cut(self, kept: Collection[int], keep_uses: bool = False) -> Subject | None:
        graph, values = self._model.graph, {**self._values(), **self._artifact.inputs}
        cut, nodes = self._wiring.cut(kept, keep_uses), [self._nodes[index] for index in sorted(kept)]
        used, outputs = {*cut.used}, cut.outputs
        if not outputs or not all(name in values for name in (*cut.fed, *cut.frozen, *outputs)):
            return None
        constants = [node for node in graph.node if node.op_type == "Constant" and node.output[0] in used]
        stored = [each for each in graph.initializer if each.name in used and each.name not in self._artifact.inputs]
        sparse = [each for each in graph.sparse_initializer if each.values.name in used]
        stored += [numpy_helper.from_array(values[name], name) for name in cut.frozen]
        inputs = {name: values[name] for name in cut.used if name in self._artifact.inputs or name in cut.fed}
        takes, gives = ([_declared(name, values[name]) for name in names] for names in (inputs, outputs))
        model = helper.make_model(
            helper.make_graph(
                [*constants, *nodes], graph.name or "cut", takes, gives, stored, sparse_initializer=sparse
            ),
            opset_imports=self._model.opset_import,
            ir_version=max(self._model.ir_version, 4),
            functions=self._model.functions,
        )
        reading = tolerance.bounded([values[name] for name in outputs], narrowest_float(self._model))
        ops = tuple(node.op_type for node in nodes)
        artifact = Artifact("onnx", _packed(model, self._artifact.files), inputs, tuple(outputs), (reading,), ops)
        return OnnxSubject(self.name, artifact, self._values)

    @cached_property
    def _wiring(self) -> Wiring:
        graph = self._model.graph
        constants = {tensor.name for tensor in graph.initializer} - self._artifact.inputs.keys()
        constants.update(node.output[0] for node in graph.node if node.op_type == "Constant")
        return Wiring([Wires(_uses(node), node.output) for node in self._nodes], constants, self._artifact.outputs)

    def edits(self) -> Iterator[tuple[Subject, str]]:
        """As a graph that our reference evaluates, it can be made plainer in many more ways."""
        if model := as_model(self._artifact):
            yield GraphSubject(self.name, model), ""

    def sketch(self) -> list[SketchNode]:
        graph = self._model.graph
        nodes = [SketchNode("input", (), (name,), type_text(data)) for name, data in self._artifact.inputs.items()]
        for tensor in graph.initializer[:MAX_SKETCHED]:
            detail = f"{helper.tensor_dtype_to_np_dtype(tensor.data_type)}[{','.join(map(str, tensor.dims))}]"
            nodes.append(SketchNode("constant", (), (tensor.name,), detail))
        for node in graph.node[:MAX_SKETCHED]:
            plain = [each for each in node.attribute if each.type in (each.INT, each.INTS, each.FLOAT, each.FLOATS)]
            attrs = {each.name: helper.get_attribute_value(each) for each in plain}
            attrs |= {each.name: each.s.decode(errors="replace") for each in node.attribute if each.type == each.STRING}
            nodes.append(SketchNode(node.op_type, tuple(node.input), tuple(node.output), attrs_text(attrs)))
        return nodes

    def maker_of(self, output: int) -> str:
        name = self._artifact.outputs[min(output, len(self._artifact.outputs) - 1)]
        makers = (node for node in self._model.graph.node if name in node.output)
        return next((f"{node.op_type} {node.name}".strip() + f", which makes {name}" for node in makers), "")


def narrowest_float(model: onnx.ModelProto) -> int:
    types = {tensor.data_type for tensor in tensors_of(model)}
    types |= {value.type.tensor_type.elem_type for value in model.graph.input}
    types |= {each.i for node in model.graph.node for each in node.attribute if each.name == "to"}
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    return 2 if types.intersection(halves) else 4 if onnx.TensorProto.FLOAT in types else 8


def by_onnx_reference(artifact: Artifact) -> Sequence[np.ndarray] | None:
    from onnx.reference import ReferenceEvaluator

    model = _parsed(artifact)
    for tensor in tensors_of(model):
        if (data := external_bytes(tensor, artifact.files)) is not None:
            tensor.raw_data, tensor.data_location = data, onnx.TensorProto.DEFAULT
    try:
        with np.errstate(all="ignore"):
            return [np.asarray(each) for each in ReferenceEvaluator(model).run(None, dict(artifact.inputs))]
    except Exception:  # it lacks many ops, and says so in many ways
        return None


def _all_values(artifact: Artifact, evaluators: Sequence[Evaluate]) -> dict[str, np.ndarray]:
    """Exposing every tensor stops fusion, so it is only ever done on the side that is trusted."""
    model = _parsed(artifact)
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    no_tensors = {value.name for value in inferred if not value.type.HasField("tensor_type")}
    made = (name for node in model.graph.node if node.op_type != "Constant" for name in node.output)
    hidden = [name for name in made if name and name not in no_tensors and name not in artifact.outputs]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in hidden)
    files = {**artifact.files, next(iter(artifact.files)): model.SerializeToString()}
    exposed = replace(artifact, files=files, outputs=(*artifact.outputs, *hidden), readings=())
    for evaluate in evaluators:
        values = evaluate(exposed) or ()
        whole = values[: len(artifact.outputs)]
        if len(values) == len(exposed.outputs) and compare(artifact.readings, whole).verdict != "mismatch":
            return dict(zip(exposed.outputs, values, strict=True))
    return {}


def _parsed(artifact: Artifact) -> onnx.ModelProto:
    return onnx.ModelProto.FromString(next(iter(artifact.files.values())))


def _uses(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the outer tensors that its bodies read."""
    graphs = [graph for body in bodies_of(node) for graph in graphs_of(body)]
    inner = {each.name for graph in graphs for each in (*graph.input, *graph.initializer)}
    inner.update(name for graph in graphs for each in graph.node for name in each.output)
    read = [name for graph in graphs for each in graph.node for name in each.input if name not in inner]
    return [name for name in (*node.input, *read) if name]


def _declared(name: str, value: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def _packed(model: onnx.ModelProto, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The model, and only that part of the external data which it still uses."""
    external = bytearray()
    for tensor in tensors_of(model):
        if (data := external_bytes(tensor, files)) is not None:
            external += bytes(-len(external) % 64)
            del tensor.external_data[:]
            for key, value in (("location", DATA_FILE), ("offset", len(external)), ("length", len(data))):
                tensor.external_data.add(key=key, value=str(value))
            external += data
    return {"model.onnx": model.SerializeToString()} | ({DATA_FILE: bytes(external)} if external else {})
