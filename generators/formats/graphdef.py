"""Writes a frozen TensorFlow GraphDef."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from archdiff.generators.artifact import Artifact
from archdiff.generators.formats import tf_int8, tf_layers, tf_loops, tf_math, tf_shapes  # noqa: F401  (they fill LOWERINGS)
from archdiff.generators.formats.tf_graph import LOWERINGS, TfGraph
from archdiff.generators.formats.translation import require

if TYPE_CHECKING:
    from archdiff.generators.model import Model

_SOURCES = ("Const", "Placeholder")


def write(model: Model) -> Artifact:
    """Inputs and outputs are named by their nodes, with no ":0"."""
    g = TfGraph(model)
    LOWERINGS.apply(g, "graphdef")
    tensors, readings = g.results()
    computed = {node.name for node in g.proto.node if node.op not in _SOURCES}
    outputs: list[str] = []
    for tensor in tensors:
        outputs.append(tensor if tensor in computed and tensor not in outputs else g.op("Identity", tensor))
    _prune(g.proto, outputs)
    inputs = {node.name: g.feeds[node.name] for node in g.proto.node if node.op == "Placeholder"}
    require(inputs, "graphdef cannot write a graph that reads no input")
    return Artifact(
        format="graphdef",
        files={"model.pb": g.proto.SerializeToString(deterministic=True)},
        inputs=inputs,
        outputs=tuple(outputs),
        readings=readings,
        ops=tuple(node.op for node in g.proto.node if node.op not in _SOURCES),
    )


def _prune(graph: Any, outputs: list[str]) -> None:
    """Drops what only fed a parameter that was written out, as freezing a graph does."""
    needed = set(outputs)
    for index in reversed(range(len(graph.node))):
        if graph.node[index].name in needed:
            needed.update(tensor.partition(":")[0] for tensor in graph.node[index].input)
        else:
            del graph.node[index]
