import numpy as np
import pytest

from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import exact
from archdiff.harness.compare import compare, wrong_elements

F32 = np.dtype("float32")


def near(values, errors):
    return Bounded(np.array(values, np.float64), F32, np.array(errors, np.float64))


def test_each_element_has_its_own_bound():
    expected = near([1, 1, 1, 1], [0, 0.5, 0.125, np.inf])
    assert wrong_elements(expected, np.float32([1, 1.5, 1.25, np.nan])).tolist() == [False, False, True, False]
    assert wrong_elements(expected, np.float32([1.0000001, np.nan, np.inf, 9])).tolist() == [True, True, True, False]


def test_nan_infinity_and_zero():
    expected = near([np.nan, np.nan, np.inf, np.inf, np.inf, 0.0], [0, 1, 0, 1, 1, 0])
    actual = np.float32([-np.nan, 0, np.inf, -np.inf, 3e38, -0.0])
    assert wrong_elements(expected, actual).tolist() == [False, True, False, True, True, False]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_large_integers_compare_exactly(dtype):
    top = np.iinfo(dtype).max
    value = np.array([top, top, top, top], dtype)
    actual = np.array([top, top - 1, top - 2, np.iinfo(dtype).min], dtype)
    assert wrong_elements(exact(value), actual).tolist() == [False, True, True, True]
    assert wrong_elements(Bounded(value, value.dtype, np.ones(4)), actual).tolist() == [False, False, True, True]


def test_strings_compare_by_their_text():
    expected = Bounded(np.array([b"caf\xc3\xa9", b"b"], object), np.dtype(object))
    assert compare([(expected,)], [np.array(["café", "b"])]).verdict == "pass"
    assert compare([(expected,)], [np.array(["café", "c"], object)]).symptom == "values"
    assert compare([(expected,)], [np.zeros(2)]).symptom == "dtype"


@pytest.mark.parametrize(
    ("actual", "symptom", "output", "detail"),
    [
        ([np.float32([1, 2])], "count", 1, "expected 2 outputs, got 1"),
        ([np.float32([[1, 2]]), np.array(True)], "shape", 0, "expected shape [2], got [1, 2]"),
        ([np.float64([1, 2]), np.array(True)], "dtype", 0, "expected float32, got float64"),
        ([np.float32([1, 3]), np.array(True)], "values", 0, "1 of 2 elements differ; at [1] expected 2 ± 0.5, got 3"),
        ([np.float32([1, 2]), np.array(False)], "values", 1, "1 of 1 elements differ; at [] expected True, got False"),
    ],
)
def test_a_mismatch_says_what_differs(actual, symptom, output, detail):
    result = compare([(near([1, 2], [0, 0.5]), exact(True))], actual)
    assert (result.verdict, result.symptom, result.output, result.detail) == ("mismatch", symptom, output, detail)


def test_byte_order_is_no_difference_of_dtype():
    assert compare([(exact(np.float32([1, 2])),)], [np.array([1, 2], ">f4")]).verdict == "pass"


def test_an_empty_output_passes_on_its_shape():
    expected = [(exact(np.zeros((2, 0), "float32")),)]
    assert compare(expected, [np.zeros((2, 0), "float32")]).verdict == "pass"
    assert compare(expected, [np.zeros((0, 2), "float32")]).symptom == "shape"


def test_either_reading_is_inconclusive_and_a_third_is_wrong():
    readings = [(near([1, 1], [0, 0]),), (near([2, 2], [0, 0]),)]
    verdicts = [compare(readings, [np.float32(actual)]).verdict for actual in ([1, 1], [2, 2], [1, 2])]
    assert verdicts == ["inconclusive", "inconclusive", "mismatch"]


def test_mostly_left_out_is_inconclusive_unless_the_rest_is_wrong():
    readings = [(near([1, 1, 1], [0, np.inf, np.inf]),)]
    assert compare(readings, [np.float32([1, 5, 5])]).verdict == "inconclusive"
    assert compare(readings, [np.float32([2, 1, 1])]).verdict == "mismatch"
