"""Frozen TensorFlow graphs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from archdiff.generators.artifact import Artifact
from archdiff.generators.formats.tf_messages import NUMPY_TYPES, GraphDef
from archdiff.harness.errors import UsageError
from archdiff.harness.models import limits
from archdiff.harness.models.inputs import InputSpec
from archdiff.harness.models.kind import Kind, ModelFiles, Swapped
from archdiff.harness.models.reading import damaged, read_file


class GraphDefKind(Kind):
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
        return ModelFiles("graphdef", {"model.pb": data}, specs, outputs, tuple(node.op for node in computing))

    def swapped(self, artifact: Artifact) -> Iterator[Swapped]:
        graph, samples = GraphDef.FromString(artifact.main_file), []
        for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
            for tensor in (attribute.tensor for attribute in node.attr.values()):
                if tensor.tensor_content and tensor.dtype in NUMPY_TYPES:
                    values = np.frombuffer(tensor.tensor_content, NUMPY_TYPES[tensor.dtype])
                    samples.append(values[:64].copy())
                    tensor.tensor_content = values.byteswap().tobytes()
        yield Swapped("raw", artifact.with_main_file(graph.SerializeToString()), samples)
