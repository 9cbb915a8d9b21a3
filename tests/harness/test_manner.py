import ml_dtypes
import numpy as np
import pytest

from archdiff.generators.artifact import Bounded
from archdiff.harness.compare import wrong_elements
from archdiff.harness.triage.manner import manner_of, part_of

FLOATS = np.float32([0.3, -1.7, 2.9, 4.1, -5.3, 6.7, 7.9, 8.3, 9.7])
WHOLE = np.int64([5, 70, 900, 2**33 + 1, 2**35 + 3])
SHORT = FLOATS.astype(ml_dtypes.bfloat16)


@pytest.mark.parametrize(
    ("right", "actual", "said"),
    [
        (FLOATS, FLOATS.byteswap(), "byte-swapped"),
        (SHORT.astype("f4"), SHORT.view("u2").byteswap().view(SHORT.dtype).astype("f4"), "byte-swapped"),
        (FLOATS, FLOATS[[1, 0, 3, 2, 5, 4, 7, 6, 8]], "swapped in pairs"),
        (FLOATS, np.nextafter(FLOATS, 99)[[1, 0, 3, 2, 5, 4, 7, 6, 0]], "swapped in pairs"),
        (FLOATS, FLOATS[[3, 2, 1, 0, 7, 6, 5, 4, 8]], "reversed in groups of 4"),
        (FLOATS, np.roll(FLOATS, 1), "in the wrong order"),
        (np.abs(FLOATS), FLOATS, "its input, unchanged"),
        (FLOATS, FLOATS * (FLOATS < 7), "zero"),
        (FLOATS, FLOATS * np.nan, "NaN"),
        (FLOATS, -FLOATS, "of the wrong sign"),
        (FLOATS, FLOATS.round(), "rounded to whole numbers"),
        (FLOATS, FLOATS * 2, "2 times what it should be"),
        (FLOATS, FLOATS + 3, "off by 3"),
        (FLOATS, FLOATS * 1.0005, "off in the fourth digit"),
        (WHOLE, WHOLE - 1, "off by one"),
        (WHOLE, WHOLE.clip(max=2**31 - 1), "saturated"),
        (WHOLE, WHOLE.astype("f4").astype("i8"), "rounded as in float32"),
        (FLOATS, FLOATS**2, ""),
        (FLOATS[:1], FLOATS[:1] * 2, ""),
        (np.array(1.5, "f4"), np.array(0, "f4"), "zero"),
        (np.array([True]), np.array([False]), ""),
    ],
)
def test_the_rule_that_wrong_elements_follow(right, actual, said):
    is_float = right.dtype.kind == "f"
    expected = Bounded(right.astype(float), right.dtype, abs(right) * 1e-6) if is_float else Bounded(right, right.dtype)
    assert manner_of(expected, actual, wrong_elements(expected, actual), [FLOATS, SHORT]) == said


@pytest.mark.parametrize(
    ("where", "said"),
    [
        (np.s_[..., 16:], "the last 3 of 19 columns"),
        (np.s_[:, :1], "the first 1 of 5 rows"),
        (np.s_[1:], "all but the first of 4 slices along axis 0"),
        (np.s_[3, 4, 17:], "the last 2 of 380 elements"),
        (np.s_[..., 3], ""),
        (np.s_[:], ""),
    ],
)
def test_the_part_that_is_wrong(where, said):
    wrong = np.zeros((4, 5, 19), bool)
    wrong[where] = True
    assert part_of(wrong) == said
