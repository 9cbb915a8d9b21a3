"""Frozen TensorFlow graphs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from archdiff.generators.artifact import Artifact
from archdiff.generators.formats.tf_messages import DATA_TYPES, NUMPY_TYPES, GraphDef, shape_attr, tensor_attr, to_attr
from archdiff.generators.wiring import Wires, Wiring
from archdiff.harness.errors import UsageError
from archdiff.harness.guest.values import Value
from archdiff.harness.models import limits
from archdiff.harness.models.kind import Kind, ModelFiles, Rewrite, Swapped
from archdiff.harness.models.net import Net, Part
from archdiff.harness.models.reading import damaged, read_file
from archdiff.harness.models.spec import InputSpec
from archdiff.reports.results import SketchNode

SOURCES = ("Const", "Placeholder")
TYPED_FIELDS = ("float_val", "double_val", "int_val", "int64_val", "bool_val", "uint32_val", "uint64_val")
RANDOM = re.compile(r"Random(Uniform|StandardNormal|Shuffle|Gamma|Poisson)|TruncatedNormal|Multinomial")


class GraphDefKind(Kind):
    defined_by = "tensorflow"

    def read(self, path: Path) -> ModelFiles:
        data = read_file(path, limits.PROTOBUF_BYTES)
        try:
            nodes = GraphDef.FromString(data).node
        except DecodeError as error:
            raise damaged(path, "frozen GraphDef", error) from error
        if not nodes or not all(node.op for node in nodes):
            raise damaged(path, "frozen GraphDef", "it has no nodes")
        limits.within(len(nodes), limits.NODES, str(path), "nodes")
        if any(node.op in ("VariableV2", "Variable", "VarHandleOp") for node in nodes):
            raise UsageError(f"{path} has variables, so its weights are missing. Freeze it, or check its SavedModel.")
        specs = []
        for node in (node for node in nodes if node.op == "Placeholder"):
            shape = node.attr["shape"].shape if "shape" in node.attr else None
            dims = None if shape is None or shape.unknown_rank else tuple(dim.size for dim in shape.dim)
            specs.append(InputSpec(node.name, NUMPY_TYPES.get(node.attr["dtype"].type, np.dtype(object)), dims))
        used = {name.lstrip("^").partition(":")[0] for node in nodes for name in node.input}
        computing = [node for node in nodes if node.op not in ("Const", "Placeholder", "NoOp", "Assert")]
        outputs = tuple(node.name for node in computing if node.name not in used)
        net = self.net(Artifact(self.format, {"model.pb": data}, {}, outputs, ()))
        drawing = {index: node for index, node in enumerate(net.nodes if net else ()) if RANDOM.match(node.op)}
        unseeded = {index for index, node in drawing.items() if not (node.attr["seed"].i or node.attr["seed2"].i)}
        random = tuple(name for name in outputs if net and name in net.wiring.downstream(unseeded))
        ops, stateful = tuple(node.op for node in computing), len(drawing) > len(unseeded)
        return ModelFiles(
            self.format, {"model.pb": data}, specs, outputs, ops, random=random, stateful=stateful, seeded=stateful
        )

    def flaw(self, artifact: Artifact) -> str:
        nodes = GraphDef.FromString(artifact.main_file).node
        lost = {_node_of(name) for node in nodes for name in node.input} - {node.name for node in nodes}
        return f"it reads the node {min(lost)}, which it does not hold" if lost else ""

    def net(self, artifact: Artifact) -> GraphDefNet | None:
        try:
            return GraphDefNet(artifact)
        except (CycleError, KeyError):  # TensorFlow 1 made its loops of cycles
            return None

    def rewrites(self, artifact: Artifact, values: Callable[[], Mapping[str, Value]], loads: bool) -> Iterator[Rewrite]:
        graph = GraphDef.FromString(artifact.main_file)
        if raw := list(_raw_tensors(graph)):
            for tensor, data in raw:
                tensor.CopyFrom(
                    tensor_attr(data.reshape([dim.size for dim in tensor.tensor_shape.dim]), raw=False).tensor
                )
            yield Rewrite("its raw tensors moved into typed fields", artifact.with_main_file(graph.SerializeToString()))

    def swapped(self, artifact: Artifact) -> Iterator[Swapped]:
        graph, samples = GraphDef.FromString(artifact.main_file), []
        for tensor, values in _raw_tensors(graph):
            samples.append(values[:64].copy())
            tensor.tensor_content = values.byteswap().tobytes()
        yield Swapped("raw", artifact.with_main_file(graph.SerializeToString()), samples)


def _raw_tensors(graph: Any) -> Iterator[tuple[Any, np.ndarray]]:
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        for tensor in (attribute.tensor for attribute in node.attr.values()):
            if tensor.tensor_content and tensor.dtype in NUMPY_TYPES:
                yield tensor, np.frombuffer(tensor.tensor_content, NUMPY_TYPES[tensor.dtype])


def _node_of(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def _data_inputs(node: Any) -> list[str]:
    return [name.removesuffix(":0") for name in node.input if not name.startswith("^")]


class GraphDefNet(Net):
    def __init__(self, artifact: Artifact) -> None:
        self._graph = GraphDef.FromString(artifact.main_file)
        self._by_name = {node.name: node for node in self._graph.node}
        order = TopologicalSorter({node.name: list(map(_node_of, node.input)) for node in self._graph.node})
        self._sources = {name for name, node in self._by_name.items() if node.op in SOURCES}
        self.nodes = [self._by_name[name] for name in order.static_order() if name not in self._sources]
        self.nodes = [node for node in self.nodes if node.op not in ("NoOp", "Assert")]
        self.ops = [node.op for node in self.nodes]
        made: dict[str, dict[str, None]] = {node.name: {} for node in self.nodes}
        for name in [*(name for node in self.nodes for name in _data_inputs(node)), *artifact.outputs]:
            made.get(_node_of(name), {})[name] = None
        wires = [Wires(_data_inputs(node), list(made[node.name]), not RANDOM.match(node.op)) for node in self.nodes]
        constants = [name for name in self._sources if self._by_name[name].op == "Const"]
        self.wiring = Wiring(wires, constants, artifact.outputs)

    def write(self, part: Part) -> Mapping[str, bytes] | None:
        given = {**part.inputs, **part.frozen}
        if any(":" in name or getattr(data, "dtype", None) not in DATA_TYPES for name, data in given.items()):
            return None
        graph = GraphDef(library=self._graph.library, versions=self._graph.versions)
        for name, data in part.inputs.items():
            shape = shape_attr((-1,) * data.ndim if part.varies else data.shape)
            graph.node.add(name=name, op="Placeholder", attr={"dtype": to_attr(data.dtype), "shape": shape})
        for name, data in part.frozen.items():
            graph.node.add(name=name, op="Const", attr={"dtype": to_attr(data.dtype), "value": tensor_attr(data, True)})
        used = dict.fromkeys(name for index in part.kept for name in self.wiring.nodes[index].inputs)
        graph.node.extend(self._by_name[name] for name in used if name in self._sources and name not in given)
        graph.node.extend(self.nodes[index] for index in part.kept)
        for node in graph.node:
            node.input[:] = [name for name in node.input if not name.startswith("^")]
            node.attr.pop("_class", None)  # it names nodes that may be gone
        return {"model.pb": graph.SerializeToString(deterministic=True)}

    def label(self, index: int) -> str:
        return str(self.nodes[index].name)

    def detail(self, index: int) -> str:
        attrs = sorted(self.nodes[index].attr.items())
        plain = (
            (name, each.s.decode(errors="replace") or list(each.list.i) or each.i or each.b) for name, each in attrs
        )
        return ", ".join(f"{name}={value}" for name, value in plain if value and not name.startswith("_"))

    def constants(self) -> list[SketchNode]:
        tensors = ((name, self._by_name[name].attr["value"].tensor) for name in sorted(self.wiring.constants))
        return [SketchNode("constant", (), (name,), _tensor_text(tensor)) for name, tensor in tensors]


def _tensor_text(tensor: Any) -> str:
    shape = ",".join(str(dim.size) for dim in tensor.tensor_shape.dim)
    dtype, encoding = NUMPY_TYPES.get(tensor.dtype), "raw" if tensor.tensor_content else "typed"
    values = [each for field, value in tensor.ListFields() if field.name in TYPED_FIELDS for each in value[:9]]
    if dtype and tensor.tensor_content and not len(tensor.tensor_content) % dtype.itemsize:
        values = list(np.frombuffer(tensor.tensor_content, dtype)[:9])
    shown = f" = {', '.join(f'{each:.7g}' if isinstance(each, float) else str(each) for each in values)}"
    return f"{dtype or 'tensor'}[{shape}]{shown if 0 < len(values) <= 8 else ''}, {encoding}"
