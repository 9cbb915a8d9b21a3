"""Quantized layers in TensorFlow: float ops between FakeQuant nodes."""

from __future__ import annotations

from dataclasses import replace

from archdiff.generators.formats.tf_graph import LOWERINGS, TfGraph
from archdiff.generators.formats.translation import require
from archdiff.generators.graph import Node
from archdiff.generators.int8_grids import WEIGHT_SCALE, WEIGHTED, own_attributes

MARK = "archdiff_int8"
"""Nodes of this name ask our TFLite converter for int8 kernels. A user's FakeQuant nodes stay as they are."""


def _on_grid(g: TfGraph, tensor: str, scale: float, zero: float, narrow: bool = False) -> str:
    limits = {"min": float((narrow - zero) * scale), "max": float((255 - zero) * scale)}
    return g.node(
        "FakeQuantWithMinMaxArgs", [tensor], g.type_of(tensor), MARK, num_bits=8, narrow_range=narrow, **limits
    )


@LOWERINGS.of("Int8Layer")
def _int8_layer(g: TfGraph, node: Node) -> None:
    layer, result = node.attrs["layer"], node.outputs[0]
    computed = node.inputs[:1] if layer in WEIGHTED else node.inputs
    require(g.constants.keys().isdisjoint(computed), "a constant operand")
    if layer == "AveragePool":
        # Other padding is divided out after the pool, which would multiply the step that its int8 result is off.
        require(g.window(node, node.attrs["kernel_shape"]).padding_mode() is not None, "padding that TensorFlow lacks")
    layout, unsnapped = g.layout(*computed), {}
    for name in dict.fromkeys(computed):
        tensor = _on_grid(g, g.get(name, layout), *node.attrs["input_grid"])
        unsnapped[name], g.placed[name] = g.placed[name], {layout: tensor}
    if layer in WEIGHTED:
        require(node.inputs[1] in g.constants, "weights that are not constant")
        g.wrappers[node.inputs[1]] = lambda tensor: _on_grid(g, tensor, WEIGHT_SCALE, 128, narrow=True)
    LOWERINGS[layer](g, replace(node, op=layer, attrs=own_attributes(node.attrs)))
    g.placed |= unsnapped
    layout, tensor = next(iter(g.placed[result].items()))
    g.placed[result] = {layout: _on_grid(g, tensor, *node.attrs["output_grid"])}
