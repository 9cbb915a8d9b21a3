"""Builds a GraphDef node by node, and refuses a dtype that TensorFlow's definition of an op does not allow."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from archdiff.generators.formats.layouts import Layout, LayoutTranslation, plain
from archdiff.generators.formats.tf_messages import DATA_TYPES, GraphDef, shape_attr, tensor_attr, to_attr
from archdiff.generators.formats.translation import Lowerings, require

if TYPE_CHECKING:
    from archdiff.generators.model import Model

PRODUCER = 1645
"""The GraphDef version of TensorFlow 2.15. Every op that we write is older than that."""

INT32, BOOL = np.dtype("int32"), np.dtype("bool")
_FLOATS = "float16 float32 float64"
_SIGNED = f"{_FLOATS} int8 int16 int32 int64"
_INTEGERS = "int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_OPS_BY_TYPES = {
    "float32": "ResizeBilinear FusedBatchNormV3 LRN",
    _FLOATS: "Acos Acosh Asin Asinh Atan Atanh AvgPool AvgPool3D Ceil Conv2D Conv2DBackpropInput Conv3D "
    "Cos Cosh DepthwiseConv2dNative Elu Erf Exp Floor IsInf IsNan LeakyRelu Log LogSoftmax MaxPool Mean RealDiv "
    "Reciprocal Relu6 Round Rsqrt Selu Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh",
    "float16 float32": "MaxPool3D",
    f"{_FLOATS} int32 int64": "BatchMatMulV2 MatMul Pow ResizeNearestNeighbor TruncateMod",
    _SIGNED: "Abs Neg Sign Square",
    _INTEGERS: "BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift TruncateDiv",
    f"{_FLOATS} {_INTEGERS}": "AddN AddV2 ArgMax ArgMin BiasAdd Cumsum FloorMod Greater GreaterEqual Less LessEqual "
    "Max Maximum Min Minimum Mul Prod Relu Sub Sum",
}
ALLOWED_TYPES = {op: frozenset(types.split()) for types, ops in _OPS_BY_TYPES.items() for op in ops.split()}
"""What we write as the attribute T. The ops that are left out take any type."""


class TfGraph(LayoutTranslation):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.proto = GraphDef(versions={"producer": PRODUCER})
        self.types: dict[str, np.dtype] = {}
        self.wrappers: dict[str, Callable[[str], str]] = {}
        """For some of our constants, what adds the node that they are read through."""
        for name, known in model.values.items():
            require(np.dtype(known.dtype) in DATA_TYPES, f"graphdef has no {known.dtype}, the type of {name}")

    def node(self, op: str, inputs: list[str], result: np.dtype, hint: str = "", **attrs: Any) -> str:
        """Adds a node with exactly these attributes, and returns its name."""
        name = self.fresh_name(hint or op)
        self.proto.node.add(name=name, op=op, input=inputs, attr={key: to_attr(attrs[key]) for key in attrs})
        self.types[name] = result
        return name

    def op(self, op: str, *inputs: str, **attrs: Any) -> str:
        """Adds a node whose attribute T, and whose result, has by default the type of its first input."""
        dtype = attrs.setdefault("T", self.type_of(inputs[0]))
        require(op not in ALLOWED_TYPES or dtype.name in ALLOWED_TYPES[op], f"{op} of {dtype}")
        return self.node(op, list(inputs), attrs.get("out_type", attrs.get("output_type", dtype)), **attrs)

    def predicate(self, op: str, *inputs: str) -> str:
        name = self.op(op, *inputs)
        self.types[name] = BOOL
        return name

    def type_of(self, tensor: str) -> np.dtype:
        return self.types[tensor.partition(":")[0]]

    def const(self, value: ArrayLike, dtype: np.dtype = INT32, source: str = "") -> str:
        """A Const in the encoding of our constant `source`, or else as TensorFlow would write it."""
        data = np.asarray(value, dtype)
        raw = self.constants[source].encoding not in ("typed", "sparse") if source in self.constants else data.size > 1
        return self.node("Const", [], dtype, source, dtype=dtype, value=tensor_attr(data, raw))

    def scalar(self, value: float, like: str) -> str:
        """An attribute as a tensor. Attributes are float32, even beside float64 data."""
        return self.const(np.float32(value), self.type_of(like))

    def operand(self, name: str, layout: Layout) -> str:
        """One of the operands that `layout` was chosen for, ready to broadcast."""
        if layout == plain(len(layout)) or not self.rank(name):
            return self.get(name)
        if name not in self.constants:
            return self.get(name, layout)
        data = self.constants[name].data
        data = data.reshape((1,) * (len(layout) - data.ndim) + data.shape).transpose(layout)
        while data.ndim > 1 and data.shape[0] == 1:
            data = data[0]
        return self.declare_constant(name, data)

    def declare_input(self, name: str, data: np.ndarray) -> str:
        shape = (-1, *data.shape[1:]) if self.inputs[name].dynamic_batch and data.ndim else data.shape
        return self.node("Placeholder", [], data.dtype, name, dtype=data.dtype, shape=shape_attr(shape))

    def declare_constant(self, name: str, data: np.ndarray) -> str:
        return self.wrappers.get(name, str)(self.const(data, data.dtype, name))

    def transposed(self, tensor: str, order: Layout) -> str:
        return self.op("Transpose", tensor, self.const(order), Tperm=INT32)

    def reshaped(self, tensor: str, shape: tuple[int, ...], source: str = "") -> str:
        return self.op("Reshape", tensor, self.const(shape, source=source), Tshape=INT32)

    def cast(self, tensor: str, dtype: np.dtype) -> str:
        return self.node("Cast", [tensor], dtype, SrcT=self.type_of(tensor), DstT=dtype, Truncate=False)

    def sliced(self, tensor: str, begin: ArrayLike, size: ArrayLike) -> str:
        return self.op("Slice", tensor, self.const(begin), self.const(size), Index=INT32)

    def select(self, condition: str, chosen: str, otherwise: str) -> str:
        return self.op("SelectV2", condition, chosen, otherwise, T=self.type_of(chosen))


LOWERINGS: Lowerings[TfGraph] = Lowerings()
