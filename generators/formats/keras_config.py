"""Writes a functional Keras model as its JSON config and its weights: the source of `.h5` and `.keras` files.

The config has the form that Keras 2 wrote, which Keras 3 and other importers read too. The archive's keys are
"layer/weight", in the order that each layer lists its weights.
"""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from archdiff.generators.artifact import Artifact, Inexpressible
from archdiff.generators.formats.layouts import Layout, LayoutTranslation, channels_last, plain
from archdiff.generators.formats.translation import Lowerings, Window, optional_input, require
from archdiff.generators.graph import Node

if TYPE_CHECKING:
    from archdiff.generators.model import Model

_ACTIVATIONS = {op: op.lower() for op in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Selu", "Mish")} | {
    "Identity": "linear",
    "Exp": "exponential",
    "HardSwish": "hard_silu",
}
_JOINS = {
    "Add": "Add",
    "Sum": "Add",
    "Sub": "Subtract",
    "Mul": "Multiply",
    "Mean": "Average",
    "Max": "Maximum",
    "Min": "Minimum",
}


class KerasModel(LayoutTranslation):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.layers: list[dict[str, Any]] = []
        self.arrays: dict[str, np.ndarray] = {}

    def layer(
        self, kind: str, inputs: Sequence[str], weights: Mapping[str, np.ndarray] | None = None, /, **config: Any
    ) -> str:
        name = self.fresh_name(config.pop("name", kind.lower()))
        calls = [[[source, 0, 0, {}] for source in inputs]] if inputs else []
        config = {"name": name, "dtype": "float32", **config}
        self.layers.append({"class_name": kind, "name": name, "config": config, "inbound_nodes": calls})
        for key, data in (weights or {}).items():
            self.arrays[f"{name}/{key}"] = np.ascontiguousarray(data, "<f4")
        return name

    def simple(
        self, node: Node, kind: str, layout: Layout, weights: Mapping[str, np.ndarray] | None = None, /, **config: Any
    ) -> None:
        """A layer from the node's first input to its output, both in one layout."""
        self.put(node.outputs[0], self.layer(kind, [self.get(node.inputs[0], layout)], weights, **config), layout)

    def pointwise(self, node: Node, kind: str, /, **config: Any) -> None:
        self.simple(node, kind, self.layout(node.inputs[0]), **config)

    def image_layout(self, node: Node) -> Layout:
        require(3 <= self.rank(node.inputs[0]) <= 5, "other than one to three spatial axes")
        return channels_last(self.rank(node.inputs[0]))

    def declare_input(self, name: str, data: np.ndarray) -> str:
        return self.layer("InputLayer", [], name=name, batch_input_shape=[None, *data.shape[1:]])

    def declare_constant(self, name: str, data: np.ndarray) -> str:
        raise Inexpressible("a constant that is no layer's weight")

    def transposed(self, tensor: str, order: Layout) -> str:
        require(order[0] == 0, "a transpose of the batch axis")
        return self.layer("Permute", [tensor], dims=order[1:])

    def reshaped(self, tensor: str, shape: tuple[int, ...], source: str = "") -> str:
        if len(shape) == 2:
            return self.layer("Flatten", [tensor])
        return self.layer("Reshape", [tensor], target_shape=shape[1:])


LOWERINGS: Lowerings[KerasModel] = Lowerings()
LOWERINGS.of("Reshape", "Flatten", "Squeeze", "Unsqueeze")(KerasModel.lower_reshape)
LOWERINGS.of("Transpose")(KerasModel.lower_transpose)


def write(model: Model) -> Artifact:
    k = KerasModel(model)
    _require_one_batch(k)
    LOWERINGS.apply(k, "keras-config")
    tensors, readings = k.results()
    outputs: list[str] = []
    for tensor in tensors:
        shared = tensor in outputs or tensor in k.feeds
        outputs.append(k.layer("Activation", [tensor], activation="linear") if shared else tensor)
    layers = _in_keras_order(k.layers, outputs)
    names = {layer["name"] for layer in layers}
    inputs = {name: data for name, data in k.feeds.items() if name in names}
    config = {
        "name": "archdiff",
        "layers": layers,
        "input_layers": [[name, 0, 0] for name in inputs],
        "output_layers": [[name, 0, 0] for name in outputs],
    }
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **{key: k.arrays[key] for key in k.arrays if key.split("/")[0] in names})
    return Artifact(
        format="keras-config",
        files={
            "model.json": json.dumps({"class_name": "Functional", "config": config}, indent=1).encode(),
            "weights.npz": archive.getvalue(),
        },
        inputs=inputs,
        outputs=tuple(outputs),
        readings=readings,
        ops=tuple(layer["class_name"] for layer in layers if layer["name"] not in inputs),
    )


def _require_one_batch(k: KerasModel) -> None:
    """Keras layers never see the first axis, so it is the same in every tensor."""
    batches = set()
    for node in k.model.graph.nodes:
        k.require_plain_floats(node)
        require(not any(node.outputs[1:]), f"keras-config cannot write a {node.op} with two outputs")
        batches |= {k.shape(name)[:1] for name in (*node.inputs, *node.outputs) if name and name not in k.constants}
        require(all(k.rank(name) > 1 for name in node.inputs if name in k.inputs), "an input with no batch axis")
    require(len(batches) == 1, "keras-config cannot change the batch axis")


def _in_keras_order(layers: list[dict[str, Any]], outputs: list[str]) -> list[dict[str, Any]]:
    """The layers that the outputs need, in the order of `model.layers`, by which an HDF5 file's weights are matched.

    That is by falling distance from the outputs, and then as a depth-first walk from the outputs meets them.
    """
    sources = {layer["name"]: [source[0] for call in layer["inbound_nodes"] for source in call] for layer in layers}
    met: dict[str, int] = {}
    pending = outputs[::-1]
    while pending:
        if (name := pending.pop()) not in met:
            met[name] = len(met)
            pending += sources[name][::-1]
    depth = dict.fromkeys(met, 0)
    for name in reversed(sources):
        for source in sources[name] if name in met else ():
            depth[source] = max(depth[source], depth[name] + 1)
    needed = [layer for layer in layers if layer["name"] in met]
    return sorted(needed, key=lambda layer: (-depth[layer["name"]], met[layer["name"]]))


@LOWERINGS.of(*_ACTIVATIONS)
def _activation(k: KerasModel, node: Node) -> None:
    require(not node.attrs, "attributes")
    k.pointwise(node, "Activation", activation=_ACTIVATIONS[node.op])


@LOWERINGS.of("LeakyRelu")
def _leaky_relu(k: KerasModel, node: Node) -> None:
    require(node.attrs.get("alpha", 0) >= 0, "a negative slope")
    k.pointwise(node, "ReLU", negative_slope=float(node.attrs.get("alpha", 0.01)))


@LOWERINGS.of("Elu")
def _elu(k: KerasModel, node: Node) -> None:
    k.pointwise(node, "ELU", alpha=float(node.attrs.get("alpha", 1.0)))


@LOWERINGS.of("Clip")
def _clip(k: KerasModel, node: Node) -> None:
    limits = [k.weights(name).item() for name in node.inputs[1:] if name]
    require(len(limits) == 2 and limits[0] == 0 < limits[1] < np.inf, "limits that are no ReLU's")
    k.pointwise(node, "ReLU", max_value=limits[1])


@LOWERINGS.of("PRelu")
def _prelu(k: KerasModel, node: Node) -> None:
    rank, slope = k.rank(node.inputs[0]), k.per_channel(node.inputs[1], k.shape(node.inputs[0]))
    weights = {"alpha": slope.reshape((1,) * (rank - 2) + slope.shape)}
    k.simple(node, "PReLU", channels_last(rank), weights, shared_axes=list(range(1, rank - 1)) or None)


@LOWERINGS.of("Softmax")
def _softmax(k: KerasModel, node: Node) -> None:
    require(k.axis(node, -1), "the batch axis")
    k.pointwise(node, "Softmax", axis=k.layout(node.inputs[0]).index(k.axis(node, -1)))


@LOWERINGS.of(*_JOINS)
def _join(k: KerasModel, node: Node) -> None:
    shape, computed = k.shape(node.outputs[0]), [name for name in node.inputs if name not in k.constants]
    if node.op in ("Add", "Mul") and len(computed) == 1:
        require(k.shape(computed[0]) == shape, "a constant that broadcasts outward")
        vector = k.per_channel(next(name for name in node.inputs if name in k.constants), shape)
        scale, bias = (vector, None) if node.op == "Mul" else (None, vector)
        _rescale(k, computed[0], node.outputs[0], scale, bias)
        return
    require(len(node.inputs) > 1 and {k.rank(name) for name in node.inputs} == {len(shape)}, "one input, or two ranks")
    layout = k.layout(*node.inputs)
    k.put(node.outputs[0], k.layer(_JOINS[node.op], [k.get(name, layout) for name in node.inputs]), layout)


def _rescale(k: KerasModel, source: str, result: str, scale: np.ndarray | None, bias: np.ndarray | None) -> None:
    """A product and a sum per channel. With neither it is a layer without weights."""
    layout, channels = channels_last(k.rank(source)), k.shape(source)[1]
    x = k.get(source, layout)
    if scale is None and bias is None:
        k.put(result, k.layer("Rescaling", [x], scale=1.0, offset=0.0), layout)
        return
    require(len(layout) in (3, 4), "weights per channel on other than an image")
    kernel = (np.ones(channels) if scale is None else scale).reshape((1,) * (len(layout) - 2) + (channels, 1))
    weights = {"kernel": kernel} if bias is None else {"kernel": kernel, "bias": bias}
    kind = f"DepthwiseConv{len(layout) - 2}D"
    k.put(result, k.layer(kind, [x], weights, kernel_size=1, use_bias=bias is not None), layout)


@LOWERINGS.of("Scale")
def _scale(k: KerasModel, node: Node) -> None:
    scale, bias = (k.weights(name) if name else None for name in (optional_input(node, 1), optional_input(node, 2)))
    _rescale(k, node.inputs[0], node.outputs[0], scale, bias)


@LOWERINGS.of("Concat")
def _concat(k: KerasModel, node: Node) -> None:
    layout, axis = k.layout(*node.inputs), k.axis(node, 0)
    require(axis and len(node.inputs) > 1, "the batch axis, or one input")
    parts = [k.get(name, layout) for name in node.inputs]
    k.put(node.outputs[0], k.layer("Concatenate", parts, axis=layout.index(axis)), layout)


def _spatial(k: KerasModel, kind: str, x: str, key: str, pairs: Sequence[Sequence[int]]) -> str:
    return k.layer(f"{kind}{len(pairs)}D", [x], **{key: pairs if len(pairs) > 1 else pairs[0]})


@LOWERINGS.of("Pad")
def _pad(k: KerasModel, node: Node) -> None:
    pads, layout = k.zero_pads(node), k.image_layout(node)
    if pads[1].any():
        layout = plain(len(layout))  # the tensor has its channels last already
    require(not pads[0].any() and not pads[layout[-1]].any(), "pads on the batch or the channels")
    pads, x = pads[list(layout[1:-1])], k.get(node.inputs[0], layout)
    if (pads >= 0).all() or (pads > 0).any():
        x = _spatial(k, "ZeroPadding", x, "padding", np.maximum(pads, 0).tolist())
    if (pads < 0).any():
        x = _spatial(k, "Cropping", x, "cropping", np.maximum(-pads, 0).tolist())
    k.put(node.outputs[0], x, layout)


def _padded(k: KerasModel, x: str, window: Window, explicit: bool) -> tuple[str, str]:
    """The input and the `padding` of a layer with this window."""
    mode = window.padding_mode()
    if mode and not explicit:
        return x, mode.lower()
    return _spatial(k, "ZeroPadding", x, "padding", window.reach), "valid"


@LOWERINGS.of("Conv")
def _conv(k: KerasModel, node: Node) -> None:
    layout, kernel, bias = k.image_layout(node), k.weights(node.inputs[1]), optional_input(node, 2)
    window, groups, filters = k.window(node, kernel.shape[2:]), node.attrs.get("group", 1), len(kernel)
    require(not window.dilated or max(window.strides) == 1, "strides together with dilations")
    x, padding = _padded(k, k.get(node.inputs[0], layout), window, explicit=False)
    kernel = kernel.transpose(*range(2, kernel.ndim), 1, 0)
    config = {"kernel_size": window.kernel, "strides": window.strides, "dilation_rate": window.dilations}
    if 1 < groups == k.shape(node.inputs[0])[1] and len(layout) < 5 and len(set(window.strides)) == 1:
        kind, own = "DepthwiseConv", {"depth_multiplier": filters // groups}
        kernel = kernel.reshape(*window.kernel, groups, -1)
    else:
        kind, own = "Conv", {"filters": filters, "groups": groups}
    weights = {"kernel": kernel, "bias": k.weights(bias)} if bias else {"kernel": kernel}
    y = k.layer(f"{kind}{len(layout) - 2}D", [x], weights, padding=padding, use_bias=bool(bias), **config, **own)
    k.put(node.outputs[0], y, layout)


@LOWERINGS.of("MaxPool", "AveragePool")
def _pool(k: KerasModel, node: Node) -> None:
    layout, window = k.image_layout(node), k.window(node, node.attrs["kernel_shape"])
    counted = bool(node.attrs.get("count_include_pad") and np.any(window.pads))
    require(not window.dilated and (not any(window.overhang) if counted else window.padding_mode()), "this window")
    x, padding = _padded(k, k.get(node.inputs[0], layout), window, explicit=counted)
    kind = f"{node.op}ing{len(layout) - 2}D"
    k.put(node.outputs[0], k.layer(kind, [x], pool_size=window.kernel, strides=window.strides, padding=padding), layout)


@LOWERINGS.of("GlobalMaxPool", "GlobalAveragePool")
def _global_pool(k: KerasModel, node: Node) -> None:
    layout = k.image_layout(node)
    k.simple(node, f"{node.op}ing{len(layout) - 2}D", layout, keepdims=True)


@LOWERINGS.of("BatchNormalization")
def _batch_norm(k: KerasModel, node: Node) -> None:
    require(not node.attrs.get("training_mode"), "training")
    names = ("gamma", "beta", "moving_mean", "moving_variance")
    weights = dict(zip(names, map(k.weights, node.inputs[1:]), strict=True))
    layout = channels_last(k.rank(node.inputs[0]))
    k.simple(node, "BatchNormalization", layout, weights, axis=-1, epsilon=float(node.attrs.get("epsilon", 1e-5)))


@LOWERINGS.of("Gemm", "MatMul")
def _dense(k: KerasModel, node: Node) -> None:
    kernel, bias = k.dense(node)
    weights = {"kernel": kernel} if bias is None else {"kernel": kernel, "bias": bias}
    k.simple(node, "Dense", plain(k.rank(node.inputs[0])), weights, units=kernel.shape[1], use_bias=bias is not None)


@LOWERINGS.of("Resize")
def _resize(k: KerasModel, node: Node) -> None:
    before, after = k.plane_resize(node)
    require(k.rank(node.inputs[0]) == 4, "other than an image")
    mode, coordinates = (
        node.attrs.get("mode", "nearest"),
        node.attrs.get("coordinate_transformation_mode", "half_pixel"),
    )
    require(mode != "cubic" and coordinates == "half_pixel", f"{mode} with {coordinates}")
    if np.mod(after, before).any():
        require(mode == "linear", "nearest, other than for upsampling")
        k.simple(node, "Resizing", channels_last(4), height=after[0], width=after[1], interpolation="bilinear")
        return
    require(mode == "linear" or node.attrs.get("nearest_mode", "round").startswith("round"), "this rounding")
    size, interpolation = np.floor_divide(after, before).tolist(), "bilinear" if mode == "linear" else "nearest"
    k.simple(node, "UpSampling2D", channels_last(4), size=size, interpolation=interpolation)


@LOWERINGS.of("ConvTranspose")
def _conv_transpose(k: KerasModel, node: Node) -> None:
    layout, kernel, bias = k.image_layout(node), k.weights(node.inputs[1]), optional_input(node, 2)
    size, rank = kernel.shape[2:], kernel.ndim - 2
    strides, pads = node.attrs.get("strides", (1,) * rank), node.attrs.get("pads", ())
    require(node.attrs.keys() <= {"strides", "pads", "kernel_shape", "auto_pad"}, "groups, dilations or a given size")
    require(np.all(np.less_equal(strides, size)), "strides longer than the kernel")
    padding = {"NOTSET": "valid", "VALID": "valid", "SAME_UPPER": "same"}.get(node.attrs.get("auto_pad", "NOTSET"))
    require(padding, "SAME_LOWER")
    weights = {"kernel": kernel.transpose(*range(2, kernel.ndim), 1, 0)} | ({"bias": k.weights(bias)} if bias else {})
    config = {"filters": kernel.shape[1], "kernel_size": size, "strides": strides, "use_bias": bool(bias)}
    y = k.layer(f"Conv{rank}DTranspose", [k.get(node.inputs[0], layout)], weights, padding=padding, **config)
    if any(pads):
        y = _spatial(k, "Cropping", y, "cropping", np.reshape(pads, (2, rank)).T.tolist())
    k.put(node.outputs[0], y, layout)


@LOWERINGS.of("Recurrent")
def _recurrent(k: KerasModel, node: Node) -> None:
    cell, gives = node.attrs["cell"], node.attrs["gives"]
    kernel, recurrence, bias = map(k.weights, node.inputs[1:])
    units = recurrence.shape[1]
    # Keras has an LSTM's output gate last, and ONNX second.
    rows = np.arange(len(kernel)).reshape(-1, units)[[0, 2, 3, 1] if cell == "LSTM" else slice(None)].ravel()
    weights = {"kernel": kernel[rows].T, "recurrent_kernel": recurrence[rows].T}
    weights["bias"] = bias if len(bias) == 2 else bias[0, rows]
    config = {"units": units, "return_sequences": gives == "all", "go_backwards": gives == "last backwards"}
    config |= {"reset_after": len(bias) == 2} if cell == "GRU" else {}
    y = k.layer("SimpleRNN" if cell == "RNN" else cell, [k.get(node.inputs[0])], weights, **config)
    k.put(node.outputs[0], y)
