"""The ordinary layers around a named family's risky one. Every format and every runtime has them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from hypothesis import strategies as st

from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.focus import OLDEST_OPSET, Focus
from archdiff.generators.model import Model
from archdiff.generators.values import Shape

Layer = Callable[[Builder, Tensor], Tensor]

_CHANNELS = (1, 2, 3, 4, 2, 3, 5, 8)
_LENGTHS = (2, 3, 4, 5, 4, 6, 7, 9)
_STYLES = ("plain", "plain", "plain", "plain", "negative", "positive", "ties", "sparse")
_RECENT_OPSET = 19


def family(build: Callable[[Builder], object], focus: Focus) -> st.SearchStrategy[Model]:
    """The models that `build` makes, which are the same whatever dialect the focus asks for."""

    def model(b: Builder) -> Model:
        b.opset = min(b.opset, _RECENT_OPSET) if b.one_in(6) else OLDEST_OPSET
        build(b)
        made = b.finish()
        if b.one_in(3):
            return made
        # Real files hold their weights as raw bytes, and that is where byte order matters. A reader that stumbles
        # over a Reshape's raw sizes never gets to the next layer, so those are often typed.
        typed = {node.inputs[1] for node in b.nodes if node.op == "Reshape"} if b.one_in(2) else set()
        constants = tuple(replace(c, encoding="typed" if c.name in typed else "raw") for c in made.graph.constants)
        return replace(made, graph=replace(made.graph, constants=constants))

    return built(model, replace(focus, dialect="keras"))


def batch_size(b: Builder) -> int:
    return b.choice((1, 1, 1, 2))


def image_shape(b: Builder) -> Shape:
    batch, channels, height = batch_size(b), b.choice(_CHANNELS), b.choice(_LENGTHS)
    return batch, channels, height, b.choice(_LENGTHS) if b.one_in(2) else height


def data_input(b: Builder, shape: Sequence[int]) -> Tensor:
    return b.input(shape, style=b.choice(_STYLES))


def activation(b: Builder, x: Tensor) -> Tensor:
    name = b.choice(("Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh"))
    return b.add(name, x, alpha=b.choice((0.1, 0.25)) if name == "LeakyRelu" else None)


def batch_norm(b: Builder, x: Tensor) -> Tensor:
    scale, offset, mean = (b.weights(x.shape[1:2]) for _ in range(3))
    variance = b.weights(x.shape[1:2], style=(0.2, 3))
    return b.add("BatchNormalization", x, scale, offset, mean, variance, epsilon=b.maybe(1e-3, 1e-2))


def convolution(b: Builder, x: Tensor, padded: bool = True) -> Tensor:
    kernel = b.choice((1, 3, 3, 2))
    kernel = kernel if padded else min(kernel, *x.shape[2:])
    pad = kernel // 2 if kernel > min(x.shape[2:]) or (padded and kernel == 3 and b.one_in(2)) else 0
    groups = x.shape[1] if b.one_in(5) else 1
    filters = groups if groups > 1 else b.choice(_CHANNELS)
    weights = b.weights((filters, x.shape[1] // groups, kernel, kernel), style=(-1, 1))
    bias = b.weights((filters,)) if b.one_in(2) else None
    strides = (2, 2) if b.one_in(5) else None
    return b.add("Conv", x, weights, bias, kernel_shape=(kernel,) * 2, pads=(pad,) * 4, strides=strides, group=groups)


def pooling(b: Builder, x: Tensor) -> Tensor:
    """The windows cover the image exactly, so that it does not matter whether a format rounds sizes up or down."""
    kind = b.choice(("MaxPool", "AveragePool"))
    if min(x.shape[2:]) < 2 or b.one_in(4):
        return b.add(f"Global{kind}", x)
    stride = 2 if x.shape[2] % 2 == x.shape[3] % 2 == 0 else 1
    return b.add(kind, x, kernel_shape=(2, 2), strides=(stride, stride))


def dense(b: Builder, x: Tensor) -> Tensor:
    if x.rank > 2:
        x = b.add("Flatten", x)
    units = b.choice(_CHANNELS)
    return b.add("Gemm", x, b.weights((units, x.shape[1]), style=(-1, 1)), b.weights((units,)), transB=1)


def join(b: Builder, x: Tensor) -> Tensor:
    """Joins x with an earlier tensor of its shape, or with a new input."""
    earlier = [other for other in b.tensors if other.shape == x.shape and other is not x]
    other = b.choice(earlier) if earlier else data_input(b, x.shape)
    # In a GraphDef only such layers state where the channels are. Without one, an importer can only guess the axis.
    has_layout = any(node.op in ("Conv", "BatchNormalization", "MaxPool", "AveragePool") for node in b.nodes)
    kind = b.choice(("Add", "Concat")) if has_layout else "Add"
    operands = (other, x) if b.one_in(2) else (x, other)
    return b.add(kind, *operands, axis=1 if kind == "Concat" else None)


def layers(b: Builder, x: Tensor, counts: Sequence[int], choices: Sequence[Layer] = ()) -> Tensor:
    """Puts as many layers on x as one of `counts` says. Layers that the focus avoids are left out."""
    for _ in range(b.choice(counts)):
        on_images = (activation, convolution, convolution, convolution, batch_norm, pooling, join)
        layer = b.choice(choices or (on_images if x.rank == 4 else (activation, dense, join)))
        x = b.attempt(layer, b, x) or x
    return x


def tail(b: Builder, x: Tensor) -> None:
    """The rest of a small network, which may end in a classifier."""
    x = layers(b, x, (0, 1, 1, 2, 2, 3))
    if b.one_in(8):
        b.attempt(dense, b, x)
