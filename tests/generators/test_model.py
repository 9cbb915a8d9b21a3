"""The reference's rules: what is undefined, what is disputed, and how wide its bounds are."""

import numpy as np
import pytest
from onnx import TensorProto

from archdiff.generators.bounds import error_of
from archdiff.generators.graph import Graph, Input, InvalidGraph, Node
from archdiff.generators.model import Model
from archdiff.harness.compare import compare, wrong_elements

f32, i32, i64 = np.float32, np.int32, np.int64


def chain(first, *steps, opset=19):
    """Each step is (op, further inputs..., attributes), and takes the result of the one before."""
    inputs, nodes = [Input("t0", np.asarray(first))], []
    for index, (op, *more, attrs) in enumerate(steps):
        names = ["" if data is None else f"x{index}_{position}" for position, data in enumerate(more)]
        inputs += [Input(name, np.asarray(data)) for name, data in zip(names, more, strict=True) if name]
        nodes.append(Node(op, (f"t{index}", *names), (f"t{index + 1}",), attrs))
    return Model.of(Graph(tuple(inputs), (), tuple(nodes), nodes[-1].outputs, opset))


def result(*arguments):
    return chain(*arguments).readings[0][0]


def random(*shape, dtype=f32, seed=0):
    return np.random.default_rng(seed).uniform(-3, 3, shape).astype(dtype)


@pytest.mark.parametrize(
    ("first", "step", "reason"),
    [
        (i32([2**31 - 1]), ("Add", i32([1]), {}), "overflow"),
        (i64([2**62]), ("Mul", i64([4]), {}), "overflow"),
        (np.uint8([1]), ("Sub", np.uint8([2]), {}), "overflow"),
        (i32([-(2**31)]), ("Div", i32([-1]), {}), "overflow"),
        (i32([-(2**31)]), ("Abs", {}), "overflow"),
        (i32([1]), ("Mod", i32([0]), {}), "division by zero"),
        (f32([3e9]), ("Cast", {"to": TensorProto.INT32}), "range"),
        (f32([np.nan]), ("Cast", {"to": TensorProto.INT64}), "range"),
        (f32([-1]), ("Cast", {"to": TensorProto.UINT8}), "range"),
        (f32([1, 2]), ("Gather", i64([2]), {}), "out of range"),
        (f32([1, 2]), ("ScatterElements", i64([0, -2]), f32([3, 4]), {}), "repeated indices"),
        (f32([1, 2]), ("Pad", i64([2, 0]), {"mode": "reflect"}), "more than once"),
        (f32([1, 2]), ("Softmax", {"axis": 1}), "axis out of range"),
        (f32([1, 2]), ("Add", f32([1, 2, 3]), {}), "broadcast"),
        (f32([1, 2]), ("Add", i32([1, 2]), {}), "cannot be .*int32"),
        (f32([1, 2]), ("Relu", {"alpha": 1.0}), "attribute alpha"),
        (f32([1, 2]), ("Gelu", {}), "not in opset 19"),
        (f32([1, 2]), ("Frobnicate", {}), "unknown op"),
    ],
)
def test_what_is_malformed_or_undefined_is_refused(first, step, reason):
    with pytest.raises(InvalidGraph, match=reason):
        chain(first, step)


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ([Node("Relu", ("missing",), ("y",))], ("y",)),
        ([Node("Relu", ("x",), ("y",))], ("x",)),
        ([Node("Relu", ("x",), ("y",))], ()),
        ([Node("Relu", ("x",), ("y",)), Node("Neg", ("x",), ("y",))], ("y",)),
    ],
)
def test_wrong_wiring_is_refused(nodes, outputs):
    with pytest.raises(InvalidGraph):
        Model.of(Graph((Input("x", f32([1])),), (), tuple(nodes), outputs))


def test_a_ceiled_window_is_read_in_two_ways():
    attrs = {"kernel_shape": (3,), "strides": (2,), "ceil_mode": 1, "count_include_pad": 1}
    model = chain(f32([[[3, 3, 3, 3]]]), ("AveragePool", attrs))
    verdicts = [compare(model.readings, [f32([[[3, last]]])]).verdict for last in (3, 2, 2.5)]
    assert verdicts == ["inconclusive", "inconclusive", "mismatch"]


def test_a_fractional_scale_is_read_in_two_ways():
    attrs = {"mode": "linear", "coordinate_transformation_mode": "asymmetric"}
    model = chain(f32([0, 1, 2]), ("Resize", None, f32([1.5]), attrs))
    np.testing.assert_allclose([r[0].value for r in model.readings], [[0, 2 / 3, 4 / 3, 2], [0, 0.75, 1.5, 2]])
    assert len(chain(f32([0, 1]), ("Resize", None, f32([1.5]), attrs)).readings) == 1


def test_exact_ties_are_checked():
    rounded = result(f32([0.25, 0.75, 1.25]), ("Mul", f32(2), {}), ("Round", {}))
    quantized = result(f32([0.125, 0.375]), ("QuantizeLinear", f32(0.25), np.uint8(11), {}))
    assert (rounded.value.tolist(), rounded.error) == ([0, 2, 2], None)
    assert (quantized.value.tolist(), quantized.error) == ([11, 13], None)


def test_only_the_elements_at_a_discontinuity_are_loosened():
    thirds = (f32([6, 7]), ("Div", f32(3), {}))
    assert result(*thirds, ("Floor", {})).error.tolist() == [1, 0]
    assert result(*thirds, ("Less", f32(2), {})).error.tolist() == [np.inf, 0]
    assert result(f32([[1, 1], [1, 2]]), ("Exp", {}), ("ArgMax", {"axis": 1})).error.tolist() == [[np.inf], [0]]


@pytest.mark.parametrize("step", [("Sigmoid", {}), ("Mul", f32(0), {}), ("Hardmax", {}), ("Clip", f32(0), f32(1), {})])
def test_what_may_be_nan_stays_left_out(step):
    assert np.isinf(result(f32([[-1], [2]]), ("Log", {}), step).error).tolist() == [[True], [False]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("length", [1, 7, 300])
def test_a_product_may_be_summed_in_any_order(dtype, length):
    a, b = np.abs(random(9, length, dtype=dtype)), random(length, 9, dtype=dtype, seed=1)
    expected = result(a, ("MatMul", b, {}))
    terms = a[:, None, :] * b.T
    for ordered in (terms, terms[..., ::-1], np.sort(terms)):
        assert not wrong_elements(expected, np.add.accumulate(ordered, -1, dtype)[..., -1]).any()
    assert not wrong_elements(expected, (a.astype(float) @ b.astype(float)).astype(dtype)).any()


def test_a_product_may_not_be_summed_in_a_narrower_type():
    a, b = random(9, 16), random(16, 9, seed=1)
    halved = np.add.accumulate(a[:, None, :] * b.T, -1, np.float16)[..., -1].astype(f32)
    assert wrong_elements(result(a, ("MatMul", b, {})), halved).mean() > 0.9


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_constants_may_be_folded(dtype):
    x, a, b = (random(5000, dtype=dtype, seed=seed) for seed in range(3))
    assert not wrong_elements(result(x, ("Add", a, {}), ("Sub", b, {})), x + (a - b)).any()
    assert not wrong_elements(result(x, ("Add", a, {}), ("Mul", b, {})), x * b + a * b).any()
    assert not wrong_elements(result(x, ("Div", a, {})), x * (1 / a)).any()


def test_batch_normalization_may_be_folded_into_the_weights():
    x, w = random(50, 8), random(8, 6, seed=1)
    scale, bias, mean, variance = random(6, seed=2), random(6, seed=3), 40 * random(6), np.abs(random(6, seed=4))
    expected = result(x, ("MatMul", w, {}), ("BatchNormalization", scale, bias, mean, variance, {}))
    factor = scale / np.sqrt(variance + f32(1e-5))
    assert not wrong_elements(expected, x @ (w * factor) + (bias - mean * factor)).any()


def test_subnormals_may_be_flushed_and_overflow_is_left_out():
    expected = result(f32([2.0**-70, 2.0**70]), ("Mul", f32([2.0**-70, 2.0**70]), {}))
    assert not wrong_elements(expected, f32([0, np.inf])).any()
    assert np.isfinite(error_of(expected)).tolist() == [True, False]


@pytest.mark.parametrize("op", ["LayerNormalization", "InstanceNormalization"])
def test_a_normalization_is_left_out_only_where_its_sum_of_squares_overflows(op):
    row = np.array([1, -1, 1, -1, 1, 0, 0, 0])
    parameters = [f32([1] * 8)] if op == "LayerNormalization" else [f32([1, 1]), f32([0, 0])]
    expected = result(f32([[row * 2.0**63, row * 2.0**60]]), (op, *parameters, {}))
    assert np.isfinite(error_of(expected)).tolist() == [[[False] * 8, [True] * 8]]


def test_a_model_prints_as_its_nodes():
    assert repr(chain(f32([[1, 2]]), ("Softmax", {"axis": -1}))).splitlines() == [
        "Model(opset 19; t0: float32[1, 2])",
        "  t1: float32[1, 2] = Softmax(t0, axis=-1)",
        "  return t1",
    ]


@pytest.mark.parametrize("alpha", [0.2, float(np.float32(0.2))])
def test_the_default_slope_of_a_hard_sigmoid_may_have_either_precision(alpha):
    x = np.linspace(-2.5, 2.5, 101)
    (expected,) = Model.of(Graph((Input("x", x),), (), (Node("HardSigmoid", ("x",), ("y",)),), ("y",))).readings[0]
    assert (np.abs(np.clip(alpha * x + 0.5, 0, 1) - expected.value) <= expected.error).all()
    assert expected.error.max() < 2e-7


def test_an_integer_product_to_float_may_sum_in_floats_but_loses_no_term():
    rng, one = np.random.default_rng(0), f32(1)
    x, weights = rng.integers(128, 256, (2, 1024), np.uint8), rng.integers(128, 256, (1024, 3), np.uint8)
    zero = np.uint8(0)
    expected = result(x, ("com.microsoft.MatMulIntegerToFloat", weights, one, one, zero, zero, {}))
    in_floats = np.cumsum(x.astype(f32)[:, :, None] * weights, axis=1, dtype=f32)
    assert (in_floats[:, -1] != (x.astype(i64) @ weights).astype(f32)).any()
    assert not wrong_elements(expected, in_floats[:, -1]).any()
    assert wrong_elements(expected, in_floats[:, -2]).all()


def test_a_zero_point_for_each_column_does_not_widen_a_factor():
    x, zeros = np.ones((2, 2), np.uint8), np.ones(2, np.uint8)
    assert result(x, ("MatMulInteger", x, None, zeros, {})).shape == (2, 2)
    with pytest.raises(InvalidGraph, match="more zero points"):
        result(x, ("MatMulInteger", x[:, :1], None, zeros, {}))
