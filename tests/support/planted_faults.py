"""Subtle faults to plant in a runtime. Each edits the ONNX model that real onnxruntime then runs.

Nothing here knows our reference or our graph type.
"""

from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT, HALF, DOUBLE = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE
INT32, INT64 = TensorProto.INT32, TensorProto.INT64
FAULTS = {}


class Site:
    """A node, and the means to change it or to put others around it."""

    def __init__(self, graph, node, types):
        self.graph, self.node, self.types = graph, node, types
        self.ahead, self.behind = [], []
        self.attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}

    def type(self, position=0):
        return self.types.get(self.node.input[position], (0, ()))[0]

    def shape(self, position=0):
        return self.types.get(self.node.input[position], (0, ()))[1]

    def stored(self, position):
        name = self.node.input[position] if position < len(self.node.input) else ""
        return next((numpy_helper.to_array(each) for each in self.graph.initializer if each.name == name), None)

    def constant(self, data, like=None):
        name = f"planted{len(self.graph.initializer)}"
        dtype = None if like is None else helper.tensor_dtype_to_np_dtype(like)
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(data, dtype), name))
        return name

    def set(self, **attrs):
        merged = {name: value for name, value in (self.attrs | attrs).items() if value is not None}
        del self.node.attribute[:]
        self.node.attribute.extend(helper.make_attribute(name, value) for name, value in merged.items())

    def before(self, position, op, *more, **attrs):
        name = f"{self.node.output[0]}_ahead{len(self.ahead)}"
        self.ahead.append(helper.make_node(op, [self.node.input[position], *more], [name], **attrs))
        self.node.input[position] = name

    def after(self, op, *more, **attrs):
        last = self.behind[-1] if self.behind else self.node
        name = f"{last.output[0]}_behind{len(self.behind)}"
        self.behind.append(helper.make_node(op, [name, *more], [last.output[0]], **attrs))
        last.output[0] = name

    def computed_in(self, narrow):
        """Rounds the inputs and the result to a narrower type."""
        wide = self.type()
        for position in range(min(len(self.node.input), 2)):
            if self.type(position) == wide:
                self.before(position, "Cast", to=narrow)
                self.before(position, "Cast", to=wide)
        self.after("Cast", to=narrow)
        self.after("Cast", to=wide)


def fault(name, ops, edit, when=lambda site: True):
    FAULTS[name] = (ops.split(), when, edit)


def planted(name, artifact):
    """The artifact as the faulty runtime would compute it, or None if the fault does not touch it."""
    ops, when, edit = FAULTS[name]
    if not set(ops) & set(artifact.ops):
        return None
    original = artifact.files["model.onnx"]
    model = onnx.load_from_string(original)
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {each.name: (each.data_type, tuple(each.dims)) for each in graph.initializer}
    for info in (*graph.input, *graph.value_info, *graph.output):
        tensor = info.type.tensor_type
        types[info.name] = (tensor.elem_type, tuple(dim.dim_value for dim in tensor.shape.dim))
    nodes = []
    for node in graph.node:
        site = Site(model.graph, node, types)
        if node.op_type in ops and when(site):
            edit(site)
        nodes += [*site.ahead, node, *site.behind]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    changed = model.SerializeToString()
    return None if changed == original else replace(artifact, files={**artifact.files, "model.onnx": changed})


def is_single(site):
    return site.type() == FLOAT


def has(name, *values):
    return lambda site: site.attrs.get(name) in values if values else name in site.attrs


def setting(**attrs):
    return lambda site: site.set(**attrs)


def scaled_result(factor):
    return lambda site: site.after("Mul", site.constant(factor, FLOAT))


def edited_constant(position, change):
    def edit(site):
        data = site.stored(position)
        if data is not None and data.size:
            site.node.input[position] = site.constant(change(data.copy()))

    return edit


def swap_last_bytes(data):
    data.flat[-1] = data.flat[-1].byteswap()
    return data


def swap_neighbours(data):
    data.flat[-2:] = data.flat[-2:][::-1]
    return data


def shift_last_pad(pads):
    pads[len(pads) // 2 - 1] += 1
    pads[-1] -= 1
    return pads


def drop_last_lane(site):
    site.before(0, "Mul", site.constant([1] * (site.shape()[-1] - 1) + [0], FLOAT))


def has_vector_tail(site):
    return is_single(site) and len(site.shape()) > 0 and site.shape()[-1] > 8 and site.shape()[-1] % 8


def pad_with_zeros(site):
    pads = site.attrs["pads"]
    site.before(0, "Pad", site.constant([0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :]], INT64))
    site.set(pads=None)


def nudge_ties_outward(site):
    site.before(0, "Mul", site.constant(1 + 2**-22, FLOAT))


def floor_division(site):
    remainder = f"{site.node.output[0]}_remainder"
    site.ahead.append(helper.make_node("Mod", site.node.input, [remainder]))
    site.before(0, "Sub", remainder)


def or_equal(site):
    site.node.op_type += "OrEqual"


def wrong_epsilon(site):
    site.set(epsilon=site.attrs.get("epsilon", 1e-5) + 1e-5)


def pads_at_the_other_end(site):
    site.set(pads=np.roll(site.attrs["pads"], len(site.attrs["pads"]) // 2).tolist())


def is_linear_half_pixel(site):
    return has("mode", b"linear")(site) and has(RULE, None, b"half_pixel")(site)


def is_float_to_integer(site):
    return is_single(site) and site.attrs["to"] in (INT32, INT64)


RULE = "coordinate_transformation_mode"
ARITHMETIC = "Add Sub Mul"
POOLS = "MaxPool AveragePool"

fault("BatchNormalization adds 1e-5 to epsilon", "BatchNormalization", wrong_epsilon)
fault("LayerNormalization adds 1e-5 to epsilon", "LayerNormalization", wrong_epsilon)
fault("InstanceNormalization ignores epsilon", "InstanceNormalization", setting(epsilon=None))
fault("Conv swaps its begin and end pads", "Conv", pads_at_the_other_end, has("pads"))
fault("SAME_LOWER pads as SAME_UPPER", f"Conv {POOLS}", setting(auto_pad="SAME_UPPER"), has("auto_pad", b"SAME_LOWER"))
fault("Pad is off by one on the last axis", "Pad", edited_constant(1, shift_last_pad))
fault("Pad reflects as edge", "Pad", setting(mode="edge"), has("mode", b"reflect"))
fault("MaxPool pads with zeros", "MaxPool", pad_with_zeros, has("pads"))
fault("AveragePool always counts the padding", "AveragePool", setting(count_include_pad=1))
fault("linear Resize takes half_pixel for asymmetric", "Resize", setting(**{RULE: "asymmetric"}), is_linear_half_pixel)
fault("Resize ignores align_corners", "Resize", setting(**{RULE: None}), has(RULE, b"align_corners"))
fault("nearest Resize rounds ties up", "Resize", setting(nearest_mode="round_prefer_ceil"), has("nearest_mode", None))
fault("cubic Resize has the wrong coefficient", "Resize", setting(cubic_coeff_a=-0.7), has("mode", b"cubic"))
fault("MatMul works in float16", "MatMul", lambda site: site.computed_in(HALF), is_single)
fault("sums work in float16", "ReduceSum ReduceMean", lambda site: site.computed_in(HALF), is_single)
fault("Conv keeps its weights in float16", "Conv", edited_constant(1, lambda w: w.astype("f2").astype(w.dtype)))
fault("float64 works in float32", ARITHMETIC, lambda site: site.computed_in(FLOAT), lambda site: site.type() == DOUBLE)
fault("int64 works in int32", ARITHMETIC, lambda site: site.computed_in(INT32), lambda site: site.type() == INT64)
fault("one bias is byte-swapped", "Conv Gemm", edited_constant(2, swap_last_bytes))
fault("two weights change places", "Conv", edited_constant(1, swap_neighbours))
fault("Add drops the last lane of a vector tail", "Add", drop_last_lane, has_vector_tail)
fault("MatMul drops the last lane of a vector tail", "MatMul", drop_last_lane, has_vector_tail)
fault("Gemm ignores beta", "Gemm", setting(beta=None))
fault("Gemm ignores transB when square", "Gemm", setting(transB=None), lambda site: len(set(site.shape(1))) == 1)
fault(
    "Transpose inverts its permutation",
    "Transpose",
    lambda site: site.set(perm=np.argsort(site.attrs["perm"]).tolist()),
    lambda site: "perm" in site.attrs and len(set(site.shape())) == 1,
)
fault("LeakyRelu's slope is 1% off", "LeakyRelu", lambda site: site.set(alpha=site.attrs.get("alpha", 0.01) * 1.01))
fault("HardSigmoid's default slope is 1/6", "HardSigmoid", setting(alpha=1 / 6), has("alpha", None))
fault("Softmax's default axis is 1", "Softmax LogSoftmax", setting(axis=1), has("axis", None))
fault("Exp is 0.002% off", "Exp", scaled_result(1.00002), is_single)
fault("Tanh is 0.002% off", "Tanh", scaled_result(1.00002), is_single)
fault("Erf is 0.01% off", "Erf", scaled_result(1.0001), is_single)
fault("Div uses a 16-bit reciprocal", "Div", scaled_result(1 + 2**-16), is_single)
fault("Round takes ties away from zero", "Round", nudge_ties_outward, is_single)
fault("QuantizeLinear takes ties away from zero", "QuantizeLinear", nudge_ties_outward, is_single)
fault("Cast rounds to the nearest integer", "Cast", lambda site: site.before(0, "Round"), is_float_to_integer)
fault("integer Div floors", "Div", floor_division, lambda site: site.type() in (INT32, INT64))
fault("Mod takes the dividend's sign", "Mod", setting(fmod=1))
fault("ArgMax and ArgMin take the last tie", "ArgMax ArgMin", setting(select_last_index=1))
fault("strict comparisons allow equality", "Less Greater", or_equal)
fault("Gather drops an index's sign", "Gather", lambda site: site.before(1, "Abs"))
fault("DepthToSpace ignores its mode", "DepthToSpace", setting(mode=None))
fault("CumSum ignores exclusive", "CumSum", setting(exclusive=None))
