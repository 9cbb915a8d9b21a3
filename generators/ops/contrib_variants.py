"""onnxruntime's own variants of ONNX's ops. Its tools write them where an opset lacks the op or the dtype."""

from __future__ import annotations

from functools import partial

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import exact, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.focus import NEWEST_OPSET
from archdiff.generators.ops.creation import draw_range
from archdiff.generators.ops.indexing import draw_trilu
from archdiff.generators.ops.quantization import draw_scale, draw_zero_point
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB, misuse, type_of

variant = partial(op, empty=False, group="rare")
_STEPS = ("uint16", "int16", "uint8", "int8")


def draw_gather(b: Builder, op: str, x: Tensor) -> Tensor:
    depth = b.integer(1, x.rank)
    indices = b.data((b.choice((2, 1, 3)), depth), "int64", (0, 999)) % x.shape[:depth]
    return b.add(op, x, b.constant(indices))


def draw_grid(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = b.maybe(*range(x.rank))
    shape = () if axis is None else (x.shape[axis],)
    steps = b.choice(_STEPS) if x.is_float else x.dtype
    return b.add(op, x, draw_scale(b, shape), draw_zero_point(b, steps, shape), axis=axis)


def draw_sample(b: Builder, op: str, x: Tensor) -> Tensor:
    grid = b.parameter((x.shape[0], *b.each((2, 3, 1), 2), 2), x.dtype, (-1.4, 1.4))
    return b.add(op, x, grid, mode=b.maybe("nearest"), padding_mode=b.maybe("border"), align_corners=b.maybe(1))


@variant(f"{CONTRIB}GridSample", draw=draw_sample, ranks=(4, 4))
@variant(f"{CONTRIB}Range", draw=draw_range, dtypes=("int64", "int32", "int16", "float32", "float64"))
@variant(f"{CONTRIB}Trilu", draw=draw_trilu, dtypes=("float32", "float64", "int64"), ranks=(2, 5))
@variant(f"{CONTRIB}GatherND", draw=draw_gather, dtypes=("float32", "int64", "uint8"), ranks=(1, 4))
@variant(f"{CONTRIB}QuantizeLinear", draw=draw_grid, ranks=(1, 4), edges=("ties",), group="quantized")
@variant(f"{CONTRIB}DequantizeLinear", draw=draw_grid, dtypes=_STEPS, ranks=(1, 4), group="quantized")
def as_in_onnx(call: Call) -> Bounded:
    name, types = call.op.removeprefix(CONTRIB), tuple(x and type_of(x) for x in call.inputs)
    if name in ("Range", "Trilu"):  # the others take types that ONNX's do not, or the other way round
        require(not misuse(name, NEWEST_OPSET, types, tuple(call.attrs), 1), "the types are not those of the schema")
    return call.using(name, *call.inputs, **call.attrs)


def draw_new_axis(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add(op, x, b.constant(b.integer(0, x.rank), "int32"))


@variant(f"{CONTRIB}ExpandDims", draw=draw_new_axis, dtypes=("float32", "int64", "bool"), ranks=(0, 4))
def expand_dims(call: Call) -> Bounded:
    require(call[1].dtype == np.int32 and call[1].shape == (), "the axis is one int32")
    return call.using("Unsqueeze", call[0], exact(call.known(1).astype(np.int64).reshape(1)))


def draw_unique(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add_many(op, 3, x)[0]


@variant(f"{CONTRIB}Unique", draw=draw_unique, ranks=(1, 1), edges=("ties",))
def unique(call: Call) -> list[Bounded]:
    """The values in the order in which they first occur, where each element went, and how often each occurs."""
    data = call.known(0)
    require(data.ndim == 1 and call.outputs == 3 and not np.signbit(data[data == 0]).any(), "a list without -0")
    _, first, inverse, counts = np.unique(data, return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(first)
    return [moved(lambda v: v[first[order]], call[0]), exact(np.argsort(order)[inverse]), exact(counts[order])]


def draw_unfold(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = b.integer(0, x.rank - 1)
    return b.add(op, x, dim=b.signed(axis, x.rank), size=b.integer(1, x.shape[axis]), step=b.choice((1, 2, 3)))


@variant(f"{CONTRIB}UnfoldTensor", draw=draw_unfold, dtypes=("float32", "int64", "float64", "int8"), ranks=(1, 4))
def unfold(call: Call) -> Bounded:
    """As PyTorch's Tensor.unfold."""
    axis, size, step = (call.attrs[name] for name in ("dim", "size", "step"))
    require(-len(call[0].shape) <= axis < len(call[0].shape) and 0 < size <= call[0].shape[axis], "no window fits")
    starts = np.arange(0, call[0].shape[axis] - size + 1, step)
    axis %= len(call[0].shape)
    return moved(lambda v: np.lib.stride_tricks.sliding_window_view(v, size, axis).take(starts, axis), call[0])


def draw_boxes(b: Builder, op: str, x: Tensor) -> Tensor:
    count = b.integer(1, 3)
    corners = b.feed(b.data((count, 4), "int32", (1, 7)).astype(np.float32) / 8)
    images, size = b.parameter((count,), "int32", (0, x.shape[0] - 1)), b.constant(b.each((2, 3, 5), 2), "int32")
    return b.add(op, x, corners, images, size, mode="bilinear")


@variant(f"{CONTRIB}CropAndResize", draw=draw_boxes, ranks=(4, 4))
def crop_and_resize(call: Call) -> Bounded:
    require(call[2].dtype == call[3].dtype == np.int32, "the images' numbers and the size are int32")
    corners, images = call.known(1), call.ints(2)
    inside = corners.min() > 0 and corners.max() < 1 and 0 <= min(images) <= max(images) < call[0].shape[0]
    require(inside and call.attrs["mode"] == "bilinear", "only linear crops inside an image are modelled")
    sizes, crops = exact(np.array([1, call[0].shape[1], *call.ints(3)], np.int64)), []
    for (top, left, bottom, right), index in zip(corners, images, strict=True):
        image = moved(partial(np.take, indices=[index], axis=0), call[0])
        region = exact(np.array([0, 0, top, left, 1, 1, bottom, right], np.float32))
        attrs = {"mode": "linear", "coordinate_transformation_mode": "tf_crop_and_resize"}
        crops.append(call.using("Resize", image, region, None, sizes, **attrs))
    return moved(lambda *each: np.concatenate(each), *crops)


def draw_transposed(b: Builder, op: str, x: Tensor) -> Tensor:
    kernel = b.each((3, 4), x.rank - 2)
    weights, pads = b.weights((x.shape[1], b.integer(1, 3), *kernel)), b.each((0, 1), 2 * len(kernel))
    return b.add(op, x, weights, b.ints(pads), kernel_shape=kernel, strides=b.each((1, 2), len(kernel)))


@variant(f"{CONTRIB}ConvTransposeWithDynamicPads", draw=draw_transposed, ranks=(3, 4))
def transposed_convolution(call: Call) -> Bounded:
    return call.using("ConvTranspose", call[0], call[1], call.optional(3), pads=call.ints(2), **call.attrs)
