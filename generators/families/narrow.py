"""bfloat16, float8 and 4-bit tensors: stored, fed, cast or quantized, then moved about and widened again."""

from __future__ import annotations

from hypothesis.strategies import SearchStrategy
from onnx.helper import np_dtype_to_tensor_dtype

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Tensor, built
from archdiff.generators.copying import as_it_is, copied, looked_up, takes, usable
from archdiff.generators.dtypes import FLOAT8S, NARROW, NIBBLES, dtype_of, limits
from archdiff.generators.families.steps import first_success, with_a_tail
from archdiff.generators.focus import Focus
from archdiff.generators.growth import grow, is_damped
from archdiff.generators.model import Model
from archdiff.generators.ops.quantization import draw_quantize

_MENU = ("bfloat16", "bfloat16", *NIBBLES, *NARROW)
_CONSUMERS = ("Add", "Mul", "MatMul", "Concat")


def narrow_models(focus: Focus) -> SearchStrategy[Model]:
    return built(_build, focus)


def _build(b: Builder) -> Model:
    require(not b.plain, "only ONNX is written with narrow types")
    return with_a_tail(b, first_success(b, _journey))


def _journey(b: Builder) -> Tensor:
    dtype = b.choice(_MENU)
    opsets = [opset for opset in range(b.opset, b.newest_opset + 1) if takes("Cast", dtype, opset)]
    require(opsets, "the consumer's opsets lack this type")
    b.opset = b.opset if b.opset in opsets else b.choice(opsets)
    x = _source(b, dtype)
    if x.rank and x.size and usable(b, "Gather", dtype) and b.one_in(4):
        x = looked_up(b, x)
    for _ in range(b.choice((0, 1, 1, 2))):
        x = copied(b, x)
    x = _widened(b, x)
    require(b.nodes and not is_damped(b, 0), "nothing new")
    return x


def _source(b: Builder, dtype: str) -> Tensor:
    """What comes of constants alone, a runtime may compute as it loads the model and store again."""
    shape, way = b.shape(b.choice((2, 1, 3, 4, 2, 0))), b.choice(("stored", "cast", "cast", "quantized"))
    make = b.input if b.one_in(3) else b.weights
    if way == "quantized" and dtype != "bfloat16":
        quantizes = usable(b, "QuantizeLinear", "float32") and usable(b, "DequantizeLinear", dtype)
        require(quantizes, "the consumer does not quantize to this type")
        return draw_quantize(b, "QuantizeLinear", make(shape, "float32", None), dtype)
    if way == "stored":
        return (make if usable(b, "Concat", dtype) or usable(b, "Transpose", dtype) else b.weights)(shape, dtype, None)
    require(usable(b, "Cast", dtype), "the consumer does not cast this type")
    if dtype in NIBBLES:
        wide = make(
            shape, b.choice(("int8", "int32", "uint8", "int64")), "plain" if b.one_in(2) else limits(dtype_of(dtype))
        )
    else:
        wide = make(shape, b.choice(("float32", "float32", "float16", "float64", "int32")), None)
    saturate = b.maybe(0) if dtype in FLOAT8S else None
    return b.add("Cast", wide, to=np_dtype_to_tensor_dtype(dtype_of(dtype)), saturate=saturate)


def _widened(b: Builder, x: Tensor) -> Tensor:
    way = b.choice(("Cast", "Cast", "DequantizeLinear", "DequantizeLinear", "", "test"))
    if way == "test":
        return copied(b, x, ("IsNaN", "IsInf", "Equal", "Shape"))
    if not way and b.nodes and usable(b, "Identity", x.dtype):
        return x
    if way == "DequantizeLinear" and usable(b, way, x.dtype):
        x = as_it_is(b, way, x)
    else:
        x = b.cast(x, b.choice(("float32", "float32", "float16", "float64", "int32", "bfloat16")))
    return grow(b, x, _CONSUMERS) if x.dtype == "float32" and b.one_in(3) else x
