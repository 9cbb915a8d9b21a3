"""Convolution, pooling, normalization and resizing in TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from archdiff.generators.formats.layouts import Layout, arranged, channels_last, plain
from archdiff.generators.formats.tf_graph import INT32, LOWERINGS, TfGraph
from archdiff.generators.formats.translation import Window, optional_input, require
from archdiff.generators.graph import Node

NHWC = channels_last(4)
_RESIZE_FLAGS = {
    "asymmetric": {"align_corners": False, "half_pixel_centers": False},
    "align_corners": {"align_corners": True, "half_pixel_centers": False},
    "half_pixel": {"align_corners": False, "half_pixel_centers": True},
}


def _per_axis(spatial: Sequence[int]) -> list[int]:
    """An attribute for every axis of an image. One spatial axis becomes a row of a 2-D image."""
    return [1] * (2 if len(spatial) == 1 else 1) + [*spatial, 1]


def _image(g: TfGraph, name: str) -> str:
    require(g.rank(name) in (3, 4, 5), "more than three spatial axes")
    layout = channels_last(g.rank(name))
    x, shape = g.get(name, layout), arranged(g.shape(name), layout)
    return g.reshaped(x, (shape[0], 1, *shape[1:])) if len(shape) == 3 else x


def _put_image(g: TfGraph, name: str, y: str, bias: str = "") -> None:
    layout = channels_last(g.rank(name))
    if bias:
        y = g.op("BiasAdd", y, g.get(bias), data_format="NHWC")
    g.put(name, g.reshaped(y, arranged(g.shape(name), layout)) if len(layout) == 3 else y, layout)


def _image_pads(window: Window) -> list[tuple[int, int]]:
    return [(0, 0)] * (2 if len(window.kernel) == 1 else 1) + [*window.reach, (0, 0)]


def _zero_padded(g: TfGraph, x: str, window: Window) -> str:
    return g.op("Pad", x, g.const(_image_pads(window)), Tpaddings=INT32)


def _filter(g: TfGraph, name: str, shape: tuple[int, ...] | None = None) -> str:
    """Weights with their spatial axes first and their first two axes swapped, in another shape if one is given."""
    order = (*range(2, g.rank(name)), 1, 0)
    shape = shape or arranged(g.shape(name), order)
    shape = (1, *shape) if len(shape) == 3 else shape
    if name in g.constants:
        return g.declare_constant(name, g.weights(name).transpose(order).reshape(shape))
    return g.get(name, order) if shape == arranged(g.shape(name), order) else g.reshaped(g.get(name, order), shape)


@LOWERINGS.of("Conv")
def _conv(g: TfGraph, node: Node) -> None:
    source, weights = node.inputs[:2]
    window, groups = g.window(node, g.shape(weights)[2:]), node.attrs.get("group", 1)
    require(not window.dilated or max(window.strides) == 1, "strides together with dilations")
    x, padding = _image(g, source), window.padding_mode()
    if padding is None:
        x, padding = _zero_padded(g, x, window), "VALID"
    strides = _per_axis(window.strides)
    attrs = {"strides": strides, "dilations": _per_axis(window.dilations), "padding": padding}
    if len(window.kernel) == 3:
        require(groups == 1 and not window.dilated, "groups or dilations in three dimensions")
        y = g.op("Conv3D", x, _filter(g, weights), data_format="NDHWC", **attrs)
    elif 1 < groups == g.shape(source)[1] and not window.dilated and strides[1] == strides[2]:
        kernel = _filter(g, weights, (*window.kernel, groups, g.shape(weights)[0] // groups))
        y = g.op("DepthwiseConv2dNative", x, kernel, data_format="NHWC", **attrs)
    else:
        y = g.op("Conv2D", x, _filter(g, weights), data_format="NHWC", **attrs)
    _put_image(g, node.outputs[0], y, optional_input(node, 2))


@LOWERINGS.of("ConvTranspose")
def _conv_transpose(g: TfGraph, node: Node) -> None:
    (source, weights), result = node.inputs[:2], node.outputs[0]
    require(g.rank(source) == 4 and node.attrs.get("group", 1) == 1, "groups, or other than two spatial axes")
    require("output_shape" not in node.attrs and not node.attrs.get("auto_pad", "").startswith("SAME"), "implied pads")
    window, shape = g.window(node, g.shape(weights)[2:]), arranged(g.shape(result), NHWC)
    extra = node.attrs.get("output_padding", (0, 0))
    require(not window.dilated and np.less(extra, window.strides).all(), "dilations")
    uncropped = (shape[0], shape[1] + sum(window.pads[0]), shape[2] + sum(window.pads[1]), shape[3])
    operands = g.const(uncropped), _filter(g, weights), g.get(source, NHWC)
    strides = _per_axis(window.strides)
    y = g.op("Conv2DBackpropInput", *operands, T=g.dtype(source), strides=strides, padding="VALID", data_format="NHWC")
    if uncropped != shape:
        y = g.sliced(y, (0, window.pads[0][0], window.pads[1][0], 0), shape)
    _put_image(g, result, y, optional_input(node, 2))


@LOWERINGS.of("MaxPool", "AveragePool")
def _pool(g: TfGraph, node: Node) -> None:
    window = g.window(node, node.attrs["kernel_shape"])
    require(not window.dilated and not any(node.outputs[1:]), "dilations or indices")
    x, padding = _image(g, node.inputs[0]), window.padding_mode()
    counted, share = node.attrs.get("count_include_pad") and np.any(window.pads), None
    if node.op == "MaxPool" and padding is None:
        require(g.type_of(x).kind == "f", "uneven pads on integers")
        x, padding = g.op("PadV2", x, g.const(_image_pads(window)), g.scalar(-np.inf, x), Tpaddings=INT32), "VALID"
    elif counted or padding is None:
        x, padding, share = _zero_padded(g, x, window), "VALID", _counted_share(window, bool(counted))
    op = "MaxPool" if node.op == "MaxPool" else "AvgPool"
    op, data_format = (f"{op}3D", "NDHWC") if len(window.kernel) == 3 else (op, "NHWC")
    ksize, strides = _per_axis(window.kernel), _per_axis(window.strides)
    y = g.op(op, x, ksize=ksize, strides=strides, padding=padding, data_format=data_format)
    if share is not None and (share < 1).any():
        y = g.op("RealDiv", y, g.const(share[..., None], g.type_of(y)))
    _put_image(g, node.outputs[0], y)


def _counted_share(window: Window, count_pads: bool) -> np.ndarray:
    """For each window, the part of it that an average counts."""
    counted = np.pad(
        np.pad(np.ones(window.sizes), window.pads, constant_values=count_pads), [(0, n) for n in window.overhang]
    )
    windows = np.lib.stride_tricks.sliding_window_view(counted, window.kernel)
    return windows[tuple(slice(None, None, n) for n in window.strides)].mean(tuple(range(-len(window.kernel), 0)))


@LOWERINGS.of("BatchNormalization")
def _batch_norm(g: TfGraph, node: Node) -> None:
    source, layout = node.inputs[0], channels_last(g.rank(node.inputs[0]))
    require(not node.attrs.get("training_mode") and len(set(map(g.dtype, node.inputs))) == 1, "training, or two types")
    require(0 not in g.shape(source), "an empty tensor")
    x, epsilon = g.get(source, layout), float(node.attrs.get("epsilon", 1e-5))
    if len(layout) == 4 and g.dtype(source) == np.float32:
        attrs = {"U": g.dtype(source), "epsilon": epsilon, "is_training": False, "data_format": "NHWC"}
        y = g.op("FusedBatchNormV3", x, *map(g.get, node.inputs[1:]), **attrs)
    elif g.constants.keys() >= set(node.inputs[1:]) and g.dtype(source) == np.float32:
        # Freezing folds the statistics into one product and one sum.
        gamma, beta, mean, variance = (g.weights(name).astype(np.float64) for name in node.inputs[1:])
        factor = gamma / np.sqrt(variance + np.float32(epsilon))
        y = g.op("Mul", x, g.const(factor, g.dtype(source), node.inputs[1]))
        y = g.op("BiasAdd", y, g.const(beta - mean * factor, g.dtype(source), node.inputs[2]))
    else:
        scale, offset, centre, spread = map(g.get, node.inputs[1:])
        y = _normalized(g, g.op("Sub", x, centre), spread, epsilon, scale, offset)
    g.put(node.outputs[0], y, layout)


def _normalized(g: TfGraph, centred: str, variance: str, epsilon: float, scale: str, offset: str) -> str:
    require(g.type_of(centred) != np.float16, "float16, which would be rounded after every step")
    factor = g.op("Mul", g.op("Rsqrt", g.op("AddV2", variance, g.scalar(epsilon, variance))), scale)
    y = g.op("Mul", centred, factor)
    return g.op("AddV2", y, offset) if offset else y


def _standardize(g: TfGraph, node: Node, layout: Layout, axes: Sequence[int]) -> None:
    require(0 not in g.shape(node.inputs[0]) and not any(node.outputs[1:]), "an empty tensor, or statistics")
    x, indices, offset = g.get(node.inputs[0], layout), g.const(axes), optional_input(node, 2)
    centred = g.op("Sub", x, g.op("Mean", x, indices, Tidx=INT32, keep_dims=True))
    variance = g.op("Mean", g.op("Square", centred), indices, Tidx=INT32, keep_dims=True)
    epsilon = node.attrs.get("epsilon", 1e-5)
    y = _normalized(g, centred, variance, epsilon, g.get(node.inputs[1]), offset and g.get(offset))
    g.put(node.outputs[0], y, layout)


@LOWERINGS.of("InstanceNormalization")
def _instance_norm(g: TfGraph, node: Node) -> None:
    rank = g.rank(node.inputs[0])
    _standardize(g, node, channels_last(rank), range(1, rank - 1))


@LOWERINGS.of("LayerNormalization")
def _layer_norm(g: TfGraph, node: Node) -> None:
    rank = g.rank(node.inputs[0])
    _standardize(g, node, plain(rank), range(g.axis(node, -1), rank))


@LOWERINGS.of("LRN")
def _lrn(g: TfGraph, node: Node) -> None:
    size = node.attrs["size"]
    require(size % 2 and g.rank(node.inputs[0]) == 4, "an even size, or other than two spatial axes")
    alpha, beta, bias = node.attrs.get("alpha", 1e-4) / size, node.attrs.get("beta", 0.75), node.attrs.get("bias", 1)
    x = g.get(node.inputs[0], NHWC)
    g.put(
        node.outputs[0], g.op("LRN", x, depth_radius=size // 2, alpha=alpha, beta=float(beta), bias=float(bias)), NHWC
    )


@LOWERINGS.of("Scale")
def _scale(g: TfGraph, node: Node) -> None:
    layout = channels_last(g.rank(node.inputs[0]))
    x, scale, bias = g.get(node.inputs[0], layout), optional_input(node, 1), optional_input(node, 2)
    y = g.op("Mul", x, g.get(scale) if scale else g.const(np.ones(g.shape(node.inputs[0])[1]), g.type_of(x)))
    g.put(node.outputs[0], g.op("BiasAdd", y, g.get(bias), data_format="NHWC") if bias else y, layout)


def _resized(g: TfGraph, node: Node, op: str, coordinates: str) -> None:
    (source, *_), (result,) = node.inputs, node.outputs
    size = g.const(g.shape(result)[-2:])
    if g.rank(source) == 4:
        g.put(result, g.op(op, g.get(source, NHWC), size, **_RESIZE_FLAGS[coordinates]), NHWC)
        return
    planes = g.reshaped(g.get(source), (-1, *g.shape(source)[-2:], 1))
    g.put(result, g.reshaped(g.op(op, planes, size, **_RESIZE_FLAGS[coordinates]), g.shape(result)))


@LOWERINGS.of("Interp")
def _interp(g: TfGraph, node: Node) -> None:
    _resized(g, node, "ResizeBilinear", "align_corners")


@LOWERINGS.of("Resize")
def _resize(g: TfGraph, node: Node) -> None:
    g.plane_resize(node)
    mode, coordinates = (
        node.attrs.get("mode", "nearest"),
        node.attrs.get("coordinate_transformation_mode", "half_pixel"),
    )
    require(mode != "cubic" and coordinates in _RESIZE_FLAGS, f"{mode} with {coordinates}")
    if mode == "nearest":
        rounding = node.attrs.get("nearest_mode", "round_prefer_floor")
        require(rounding == ("floor" if coordinates == "asymmetric" else "round_prefer_ceil"), rounding)
    _resized(g, node, "ResizeBilinear" if mode == "linear" else "ResizeNearestNeighbor", coordinates)
