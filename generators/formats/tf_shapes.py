"""Ops that move elements about, in TensorFlow."""

from __future__ import annotations

import numpy as np

from archdiff.generators.formats.layouts import arranged, channels_last, plain
from archdiff.generators.formats.tf_graph import BOOL, INT32, LOWERINGS, TfGraph
from archdiff.generators.formats.translation import optional_input, require
from archdiff.generators.graph import Node

LOWERINGS.of("Reshape", "Flatten", "Squeeze", "Unsqueeze")(TfGraph.lower_reshape)
LOWERINGS.of("Transpose")(TfGraph.lower_transpose)


@LOWERINGS.of("Concat")
def _concat(g: TfGraph, node: Node) -> None:
    layout = g.layout(*node.inputs)
    parts = [g.get(name, layout) for name in node.inputs]
    if len(parts) == 1:
        y = g.op("Identity", *parts)
    else:
        y = g.op("ConcatV2", *parts, g.const(layout.index(g.axis(node, 0))), N=len(parts), Tidx=INT32)
    g.put(node.outputs[0], y, layout)


@LOWERINGS.of("Split")
def _split(g: TfGraph, node: Node) -> None:
    axis, layout = g.axis(node, 0), g.layout(node.inputs[0])
    x, dimension = g.get(node.inputs[0], layout), g.const(layout.index(axis))
    sizes = [g.shape(name)[axis] for name in node.outputs]
    if len(set(sizes)) == 1:
        split = g.op("Split", dimension, x, T=g.type_of(x), num_split=len(sizes))
    else:
        lengths = g.const(sizes, source=optional_input(node, 1))
        split = g.op("SplitV", x, lengths, dimension, Tlen=INT32, num_split=len(sizes))
    for index, name in enumerate(node.outputs):
        g.put(name, f"{split}:{index}", layout)


@LOWERINGS.of("Slice")
def _slice(g: TfGraph, node: Node) -> None:
    source, result = node.inputs[0], node.outputs[0]
    shape, sizes, layout = g.shape(source), g.shape(result), g.layout(source)
    starts = g.static(node.inputs[1]).tolist()
    axes = g.ints(node, "axes", 3) or range(len(starts))
    begin, strides = [0] * len(shape), [1] * len(shape)
    for axis, start, step in zip(axes, starts, g.ints(node, "steps", 4) or [1] * len(starts), strict=True):
        if sizes[axis]:
            begin[axis] = min(max(start + shape[axis] if start < 0 else start, 0), shape[axis] - 1)
            strides[axis] = step if sizes[axis] > 1 else 1
    x = g.get(source, layout)
    if set(strides) <= {1}:
        g.put(result, g.sliced(x, arranged(begin, layout), arranged(sizes, layout)), layout)
        return
    end = [b + (n - 1) * step + (1 if step > 0 else -1) for b, n, step in zip(begin, sizes, strides, strict=True)]
    # An end of -1 would count from the back, so a slice that runs down to element 0 has no end.
    open_ends = sum(1 << position for position, axis in enumerate(layout) if end[axis] < 0)
    masks = dict.fromkeys(("begin_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"), 0)
    bounds = [g.const(arranged(values, layout), source=node.inputs[1]) for values in (begin, end, strides)]
    g.put(result, g.op("StridedSlice", x, *bounds, Index=INT32, end_mask=open_ends, **masks), layout)


@LOWERINGS.of("Pad")
def _pad(g: TfGraph, node: Node) -> None:
    source, mode, fill = node.inputs[0], node.attrs.get("mode", "constant"), optional_input(node, 2)
    layout = g.layout(source)
    require(layout, "a scalar")
    pads, shape = g.pads(node)[list(layout)], np.array(arranged(g.shape(source), layout))
    x = g.get(source, layout)
    if (pads < 0).any():
        crops = np.maximum(-pads, 0)
        pads, shape = np.maximum(pads, 0), shape - crops.sum(axis=1)
        require(mode == "constant" and (shape >= 0).all(), "this negative pad")
        x = g.sliced(x, crops[:, 0], shape)
    paddings = g.const(pads, source=node.inputs[1])
    if mode != "constant":
        # Repeating the edge once is the same as mirroring it.
        widest = {"reflect": shape - 1, "edge": np.minimum(shape, 1)}.get(mode)
        require(widest is not None and shape.all() and (pads.max(axis=1) <= widest).all(), f"this {mode} pad")
        y = g.op("MirrorPad", x, paddings, Tpaddings=INT32, mode="REFLECT" if mode == "reflect" else "SYMMETRIC")
    elif fill and (fill not in g.constants or g.weights(fill).any()):
        value = g.reshaped(g.get(fill), ()) if g.rank(fill) else g.get(fill)
        y = g.op("PadV2", x, paddings, value, Tpaddings=INT32)
    else:
        y = g.op("Pad", x, paddings, Tpaddings=INT32)
    g.put(node.outputs[0], y, layout)


@LOWERINGS.of("Tile")
def _tile(g: TfGraph, node: Node) -> None:
    layout = g.layout(node.inputs[0])
    repeats = g.const(arranged(g.static(node.inputs[1]).tolist(), layout), source=node.inputs[1])
    g.put(node.outputs[0], g.op("Tile", g.get(node.inputs[0], layout), repeats, Tmultiples=INT32), layout)


@LOWERINGS.of("Expand")
def _expand(g: TfGraph, node: Node) -> None:
    source, result = node.inputs[0], node.outputs[0]
    layout = g.layout(source) if g.rank(source) == g.rank(result) else plain(g.rank(result))
    shape = g.const(arranged(g.shape(result), layout), source=node.inputs[1])
    x = g.get(source, layout) if g.rank(source) == g.rank(result) else g.get(source)
    g.put(result, g.op("BroadcastTo", x, shape, Tidx=INT32), layout)


def _from_the_front(g: TfGraph, indices: str, sizes: tuple[int, ...] | int) -> str:
    """TensorFlow's gathers take no negative indices."""
    values = g.static(indices)
    if not (values < 0).any():
        return g.get(indices)
    if indices in g.constants:
        return g.const(values % sizes, values.dtype, indices)
    return g.op("FloorMod", g.get(indices), g.const(sizes, values.dtype))


def _gathered(g: TfGraph, x: str, indices: str, axis: int) -> str:
    types = {"Tparams": g.type_of(x), "Tindices": g.type_of(indices), "Taxis": INT32}
    return g.node("GatherV2", [x, indices, g.const(axis)], g.type_of(x), "", batch_dims=0, **types)


@LOWERINGS.of("Gather")
def _gather(g: TfGraph, node: Node) -> None:
    (source, indices), axis = node.inputs, g.axis(node, 0)
    g.put(node.outputs[0], _gathered(g, g.get(source), _from_the_front(g, indices, g.shape(source)[axis]), axis))


@LOWERINGS.of("GatherND")
def _gather_nd(g: TfGraph, node: Node) -> None:
    source, indices = node.inputs
    require(not node.attrs.get("batch_dims") and 0 not in g.shape(source), "batch_dims, or an empty tensor")
    operands = [g.get(source), _from_the_front(g, indices, g.shape(source)[: g.shape(indices)[-1]])]
    y = g.node("GatherNd", operands, g.dtype(source), Tparams=g.dtype(source), Tindices=g.dtype(indices))
    g.put(node.outputs[0], y)


@LOWERINGS.of("SpaceToDepth", "DepthToSpace")
def _blocks(g: TfGraph, node: Node) -> None:
    source, size = node.inputs[0], node.attrs["blocksize"]
    x = g.get(source, channels_last(4))
    if node.attrs.get("mode", "DCR") == "CRD":
        channels = np.arange(g.shape(source)[1]).reshape(-1, size * size).T.ravel()
        x = _gathered(g, x, g.const(channels), axis=3)
    y = g.op(node.op, x, block_size=size, data_format="NHWC") if size > 1 else g.op("Identity", x)
    g.put(node.outputs[0], y, channels_last(4))


@LOWERINGS.of("Trilu")
def _trilu(g: TfGraph, node: Node) -> None:
    x, diagonal = g.get(node.inputs[0]), (g.ints(node, "k", 1) or [0])[0]
    rows, columns = np.indices(g.shape(node.inputs[0])[-2:])
    kept = columns - rows >= diagonal if node.attrs.get("upper", 1) else columns - rows <= diagonal
    g.put(node.outputs[0], g.select(g.const(kept, BOOL), x, g.scalar(0, x)))


@LOWERINGS.of("Shape", "Size")
def _measure(g: TfGraph, node: Node) -> None:
    require(not node.attrs, "start or end")
    int64 = np.dtype("int64")
    g.put(node.outputs[0], g.op(node.op, g.get(node.inputs[0]), out_type=int64))


@LOWERINGS.of("Dropout")
def _dropout(g: TfGraph, node: Node) -> None:
    training = optional_input(node, 2)
    require(not any(node.outputs[1:]) and not (training and g.static(training)), "a mask, or training")
    layout = g.layout(node.inputs[0])
    g.put(node.outputs[0], g.op("Identity", g.get(node.inputs[0], layout)), layout)
