"""Writes a Caffe prototxt and caffemodel, with the layers of BVLC Caffe and DeepLab's Interp."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
from google.protobuf import text_format

from archdiff.generators.artifact import Artifact
from archdiff.generators.formats.caffe_messages import NetParameter
from archdiff.generators.formats.translation import Lowerings, Translation, Window, optional_input, require
from archdiff.generators.graph import Node

if TYPE_CHECKING:
    from archdiff.generators.model import Model

_PLAIN_LAYERS = {
    "Relu": "ReLU",
    "Sigmoid": "Sigmoid",
    "Tanh": "TanH",
    "Abs": "AbsVal",
    "Exp": "Exp",
    "Log": "Log",
    "Softplus": "BNLL",
}
_POWERS = {"Identity": {}, "Neg": {"scale": -1.0}, "Sqrt": {"power": 0.5}, "Reciprocal": {"power": -1.0}}
_ELTWISE = {"Add": "SUM", "Sum": "SUM", "Sub": "SUM", "Mean": "SUM", "Mul": "PROD", "Max": "MAX"}


class CaffeNet(Translation):
    """A layer is named like its first top, so that every reader finds an output by that name."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.net = NetParameter(name="archdiff")
        self.trained = NetParameter(name="archdiff")
        self.blob_names: dict[str, str] = {}
        self.feeds: dict[str, np.ndarray] = {}

    def blob(self, name: str) -> str:
        require(name not in self.constants, "a constant in place of a blob")
        require(self.dtype(name) == np.float32 and self.rank(name) > 1, "a blob that is no float32 batch")
        if name not in self.blob_names:
            blob = self.blob_names[name] = self.fresh_name(name)
            if name in self.inputs:
                self.feeds[blob] = self.inputs[name].data
                self.net.input.append(blob)
                self.net.input_shape.add(dim=self.shape(name))
        return self.blob_names[name]

    def layer(
        self, kind: str, bottoms: Sequence[str], tops: Sequence[str], weights: Sequence[np.ndarray] = (), **params: Any
    ) -> None:
        self.net.layer.add(name=tops[0], type=kind, bottom=bottoms, top=tops, **params)
        if kind == "Scale" and not weights:
            return  # Caffe fills in ones for a layer that the caffemodel lacks, but rejects one with too few blobs
        # Like Caffe's own snapshots this lists also the layers that never have weights.
        blobs = [{"shape": {"dim": data.shape}, "data": data.ravel().tolist()} for data in weights]
        self.trained.layer.add(name=tops[0], type=kind, blobs=blobs)

    def simple(self, node: Node, kind: str, weights: Sequence[np.ndarray] = (), **params: Any) -> None:
        """A layer from the node's first input to its only output."""
        require(not any(node.outputs[1:]), "a second output")
        self.layer(kind, [self.blob(node.inputs[0])], [self.blob(node.outputs[0])], weights, **params)

    def learned(self, node: Node) -> list[np.ndarray]:
        return [self.weights(name) for name in node.inputs[1:] if name]


LOWERINGS: Lowerings[CaffeNet] = Lowerings()


def write(model: Model) -> Artifact:
    net = CaffeNet(model)
    LOWERINGS.apply(net, "caffe")
    for node in model.graph.nodes:
        net.require_plain_floats(node)
    outputs = tuple(map(net.blob, model.graph.outputs))
    read = {bottom for layer in net.net.layer for bottom in layer.bottom}
    named = {layer.name for layer in net.net.layer}
    outputs = tuple(blob if blob in named and blob not in read else _copy(net, blob) for blob in outputs)
    if not net.trained.layer:  # Model Optimizer wants one, and Caffe's snapshots start with this
        net.trained.layer.add(name=net.fresh_name("input"), type="Input")
    return Artifact(
        format="caffe",
        files={
            "model.prototxt": text_format.MessageToString(net.net).encode(),
            "model.caffemodel": net.trained.SerializeToString(),
        },
        inputs=net.feeds,
        outputs=outputs,
        readings=tuple(model.readings),
        ops=tuple(layer.type for layer in net.net.layer),
    )


def _copy(net: CaffeNet, blob: str) -> str:
    """A net's outputs are the blobs that no layer reads."""
    copy = net.fresh_name(f"{blob}_out")
    net.layer("Power", [blob], [copy], power_param={"power": 1.0})
    return copy


@LOWERINGS.of(*_PLAIN_LAYERS)
def _activation(net: CaffeNet, node: Node) -> None:
    net.simple(node, _PLAIN_LAYERS[node.op])


@LOWERINGS.of(*_POWERS)
def _power(net: CaffeNet, node: Node) -> None:
    net.simple(node, "Power", power_param={"power": 1.0} | _POWERS[node.op])


@LOWERINGS.of("LeakyRelu")
def _leaky_relu(net: CaffeNet, node: Node) -> None:
    net.simple(node, "ReLU", relu_param={"negative_slope": node.attrs.get("alpha", 0.01)})


@LOWERINGS.of("Elu")
def _elu(net: CaffeNet, node: Node) -> None:
    net.simple(node, "ELU", elu_param={"alpha": node.attrs.get("alpha", 1.0)})


@LOWERINGS.of("PRelu")
def _prelu(net: CaffeNet, node: Node) -> None:
    net.simple(node, "PReLU", [net.per_channel(node.inputs[1], net.shape(node.inputs[0]))])


@LOWERINGS.of("Softmax")
def _softmax(net: CaffeNet, node: Node) -> None:
    net.simple(node, "Softmax", softmax_param={"axis": net.axis(node, -1)})


@LOWERINGS.of(*_ELTWISE)
def _eltwise(net: CaffeNet, node: Node) -> None:
    result, computed = node.outputs[0], [name for name in node.inputs if name not in net.constants]
    require(all(net.shape(name) == net.shape(result) for name in computed), "broadcasting")
    bottoms = list(map(net.blob, computed))
    if node.op in ("Add", "Mul") and len(computed) == 1:
        vector = net.per_channel(next(name for name in node.inputs if name in net.constants), net.shape(result))
        weights = [vector] if node.op == "Mul" else [np.ones_like(vector), vector]
        net.layer("Scale", bottoms, [net.blob(result)], weights, scale_param={"bias_term": node.op == "Add"})
        return
    require(len(computed) == len(node.inputs) > 1, "a constant operand, or only one")
    coefficients = {"Sub": [1, -1], "Mean": [1 / len(bottoms)] * len(bottoms)}.get(node.op, [])
    params = {"operation": _ELTWISE[node.op], "coeff": coefficients}
    net.layer("Eltwise", bottoms, [net.blob(result)], eltwise_param=params)


@LOWERINGS.of("Concat")
def _concat(net: CaffeNet, node: Node) -> None:
    bottoms = list(map(net.blob, node.inputs))
    net.layer("Concat", bottoms, [net.blob(node.outputs[0])], concat_param={"axis": net.axis(node, 1)})


@LOWERINGS.of("Split")
def _split(net: CaffeNet, node: Node) -> None:
    axis = net.axis(node, 0)
    if len(node.outputs) == 1:
        net.simple(node, "Power", power_param={"power": 1.0})
        return
    points = list(accumulate(net.shape(name)[axis] for name in node.outputs[:-1]))
    bottom, tops = net.blob(node.inputs[0]), list(map(net.blob, node.outputs))
    net.layer("Slice", [bottom], tops, slice_param={"axis": axis, "slice_point": points})


@LOWERINGS.of("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(net: CaffeNet, node: Node) -> None:
    if node.op == "Flatten" and node.attrs.get("axis", 1) == 1:
        net.simple(node, "Flatten", flatten_param={"axis": 1})
    else:
        net.simple(node, "Reshape", reshape_param={"shape": {"dim": net.shape(node.outputs[0])}})


@LOWERINGS.of("Gemm", "MatMul")
def _inner_product(net: CaffeNet, node: Node) -> None:
    weights, bias = net.dense(node)
    params = {"num_output": weights.shape[1], "bias_term": bias is not None, "axis": net.rank(node.inputs[0]) - 1}
    net.simple(node, "InnerProduct", [weights.T] if bias is None else [weights.T, bias], inner_product_param=params)


def _geometry(window: Window) -> dict[str, Any]:
    require(len(window.kernel) == 2, "other than two spatial axes")
    require(all(begin == end for begin, end in window.pads), "pads that differ at the two ends")
    values = {"kernel": window.kernel, "stride": window.strides, "pad": [begin for begin, _ in window.pads]}
    return {f"{key}_{axis}": size for key, pair in values.items() for axis, size in zip("hw", pair, strict=True)}


@LOWERINGS.of("Conv", "ConvTranspose")
def _convolution(net: CaffeNet, node: Node) -> None:
    weights = net.learned(node)
    window = net.window(node, weights[0].shape[2:])
    if node.op == "ConvTranspose":
        implied = "output_shape" in node.attrs or node.attrs.get("auto_pad", "").startswith("SAME")
        require(not implied and not any(node.attrs.get("output_padding", ())), "implied pads or output_padding")
    params = _geometry(window) | {
        "num_output": net.shape(node.outputs[0])[1],
        "bias_term": len(weights) > 1,
        "group": node.attrs.get("group", 1),
        "dilation": window.dilations if window.dilated else (),
    }
    net.simple(node, "Convolution" if node.op == "Conv" else "Deconvolution", weights, convolution_param=params)


@LOWERINGS.of("Pad")
def _pad(net: CaffeNet, node: Node) -> None:
    """Caffe pads only inside other layers, so this is a convolution that copies each channel."""
    pads, channels = net.zero_pads(node), net.shape(node.inputs[0])[1:2]
    require(not pads[:2].any() and (pads >= 0).all() and channels, "other than pads around an image")
    ones = (1,) * (len(pads) - 2)
    window = Window(ones, ones, ones, ones, tuple(map(tuple, pads[2:].tolist())), ())
    params = _geometry(window) | {"num_output": channels[0], "group": channels[0], "bias_term": False}
    net.simple(node, "Convolution", [np.ones((*channels, 1, 1, 1))], convolution_param=params)


@LOWERINGS.of("MaxPool", "AveragePool")
def _pool(net: CaffeNet, node: Node) -> None:
    window = net.window(node, node.attrs["kernel_shape"])
    params, padded = _geometry(window), np.any(window.pads)
    require(not window.dilated, "dilations")
    require(node.op == "MaxPool" or node.attrs.get("count_include_pad") or not padded, "pads that are not counted")
    for axis, (pad, _) in enumerate(window.pads):
        size, kernel, stride = window.sizes[axis], window.kernel[axis], window.strides[axis]
        # Caffe rounds the size up. Only when it pads does it drop a last window that starts beyond the image.
        count = -(-(size + 2 * pad - kernel) // stride) + 1
        require(pad < kernel <= size + 2 * pad and (count - 1) * stride < size + pad, "a window outside the image")
        require(count == net.shape(node.outputs[0])[2 + axis], "a size that is rounded down")
    net.simple(node, "Pooling", pooling_param=params | {"pool": "MAX" if node.op == "MaxPool" else "AVE"})


@LOWERINGS.of("GlobalMaxPool", "GlobalAveragePool")
def _global_pool(net: CaffeNet, node: Node) -> None:
    require(net.rank(node.inputs[0]) == 4, "other than two spatial axes")
    method = "MAX" if node.op == "GlobalMaxPool" else "AVE"
    net.simple(node, "Pooling", pooling_param={"pool": method, "global_pooling": True})


@LOWERINGS.of("LRN")
def _lrn(net: CaffeNet, node: Node) -> None:
    require(node.attrs["size"] % 2 and net.rank(node.inputs[0]) == 4, "an even size, or other than two spatial axes")
    params = {"alpha": node.attrs.get("alpha", 1e-4), "beta": node.attrs.get("beta", 0.75)}
    net.simple(node, "LRN", lrn_param=params | {"local_size": node.attrs["size"], "k": node.attrs.get("bias", 1.0)})


@LOWERINGS.of("BatchNormalization")
def _batch_norm(net: CaffeNet, node: Node) -> None:
    require(not node.attrs.get("training_mode"), "training")
    scale, offset, mean, variance = net.learned(node)
    bottom, normalized = net.blob(node.inputs[0]), net.fresh_name("normalized")
    params = {"use_global_stats": True, "eps": node.attrs.get("epsilon", 1e-5)}
    # The third blob divides the first two: it is the sum of the moving average's weights.
    net.layer("BatchNorm", [bottom], [normalized], [mean, variance, np.ones(1)], batch_norm_param=params)
    net.layer("Scale", [normalized], [net.blob(node.outputs[0])], [scale, offset], scale_param={"bias_term": True})


@LOWERINGS.of("Scale")
def _scale(net: CaffeNet, node: Node) -> None:
    params = {"scale_param": {"bias_term": True}} if optional_input(node, 2) else {}
    net.simple(node, "Scale", net.learned(node), **params)


@LOWERINGS.of("Interp")
def _interp(net: CaffeNet, node: Node) -> None:
    net.simple(node, "Interp", interp_param=dict(node.attrs))
