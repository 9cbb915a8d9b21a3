"""The order in which releases are tried, and what is said of the result."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from archdiff.harness.versions.search import ends, next_release
from archdiff.reports import bisection
from archdiff.reports.bisection import Bisection, Tried
from archdiff.reports.codec import ReportError

MARKS = {".": "good", "x": "bad", "?": "skipped"}


def searched(history, suspects=(), everything=False):
    marks = {}
    while (index := next_release(len(history), marks, suspects, everything)) is not None:
        assert index not in marks
        marks[index] = MARKS[history[index]]
    return marks


@given(st.integers(0, 12), st.integers(0, 12), st.integers(0, 12), st.sets(st.integers(0, 35)), st.integers(0, 35))
def test_one_spell_of_a_fault_is_found_as_by_trying_every_release(before, during, after, skipped, suspect):
    history = ["?" if n in skipped else mark for n, mark in enumerate("." * before + "x" * during + "." * after)]
    marks, every = searched(history, [suspect]), searched(history, everything=True)
    assert len(every) == len(history)
    assert ends(marks) == ends(every)
    assert "x" in history or marks == every


@given(st.text(".x?", max_size=20))
def test_a_release_that_is_named_has_the_other_kind_beside_it(history):
    came, went = ends(searched(history))
    if came is not None:
        assert history[came] == "x" and history[:came].rstrip("?").endswith(".")
    if went is not None:
        assert history[went] == "." and history[:went].rstrip("?").endswith("x")
    assert (went is None) == (history.rstrip("?").endswith("x") or "x" not in history)


def test_few_releases_are_tried():
    marks = searched("." * 13 + "x" * 18 + "." * 5, [21])
    assert ends(marks) == (13, 31) and len(marks) <= 14


def result(history, **more):
    tried = [Tried(f"1.{number}", MARKS[mark]) for number, mark in enumerate(history)]
    return Bisection(case="c", runtime="r", library="r", arch="native", tried=tried, **more)


def test_the_text_tells_of_doubt_and_of_an_earlier_spell():
    text = "\n".join(bisection.lines(result("x.?x.", not_tried=["1.9"])))
    assert "Introduced in 1.3; 1.1 is right. The change may also lie in 1.2" in text
    assert "Fixed in 1.4" in text and "before, too: in 1.0" in text and "Not tried: 1.9" in text
    assert "Fixed" not in "\n".join(bisection.lines(result("x.", complete=False)))


def test_only_our_own_file_is_replaced(tmp_path):
    for fixed_in in ("1.0", "1.1"):
        bisection.write(result("x.", fixed_in=fixed_in), tmp_path)
    assert json.loads((tmp_path / "bisect.json").read_text())["fixed_in"] == "1.1"
    (tmp_path / "bisect.json").write_text('{"schema": 1, "fixed_in": "my notes"}')
    with pytest.raises(ReportError, match="did not write"):
        bisection.write(result("x."), tmp_path)
    assert "my notes" in (tmp_path / "bisect.json").read_text()
