"""Processes that meet one fault apart, under different ids, report it once."""

from dataclasses import replace
from itertools import permutations

import pytest
from toolkit import archdiff

from archdiff.harness.casefiles.export import pick
from archdiff.harness.triage.signature import signature_of
from archdiff.reports.folder import write_case
from archdiff.reports.repeats import without_repeats
from archdiff.reports.results import Cell, Finding, Report, Result
from archdiff.reports.write import write_reports

PLACE = {"arch": "x86_64", "runtime": "opencv"}


def finding(id, *traits, op="MaxPool", **more):
    facts = {**PLACE, "symptom": "values", "graph_ops": [op], "traits": list(traits), "shared": True, **more}
    plain = Finding(id, "mismatch", "runtime", [op], **facts)
    return replace(plain, signature=signature_of(plain))


WIDE = finding("c", "dilations")
NARROW = finding("a", "dilations", "float16", arch="s390x"), finding("b", "ceil_mode", "dilations")


@pytest.mark.parametrize("findings", list(permutations([WIDE, *NARROW])))
def test_the_widest_signature_stands_for_the_others_in_any_order(findings):
    results = [Result("model", "mismatch", each.id, **PLACE) for each in findings]
    cell = Cell("family", {"mismatch": 3}, {"a": 1, "b": 1, "c": 1}, **PLACE)
    report = without_repeats(Report(findings=list(findings), results=results, cells=[cell]))
    assert report.findings == [replace(WIDE, count=3, aliases=["a", "b"], archs=["s390x", "x86_64"])]
    assert {each.finding for each in report.results} == {"c"} and report.cells[0].findings == {"c": 3}
    assert pick(report.findings, ["a"]) == report.findings


@pytest.mark.parametrize(
    "other",
    [
        finding("d", "ceil_mode"),
        finding("d", "dilations", op="AveragePool"),
        finding("d", "dilations", runtime="openvino"),
        finding("d", "dilations", shared=False),
        finding("d", "dilations", known=True),
    ],
)
def test_another_fault_stays_apart(other):
    assert [each.id for each in without_repeats(Report(findings=[WIDE, other])).findings] == ["c", "d"]


def test_a_merge_keeps_one_finding_and_its_case(tmp_path):
    for each in (WIDE, *NARROW):
        write_reports(Report(findings=[each]), tmp_path / each.id)
        write_case(tmp_path / each.id / "findings" / each.id, {"case.json": b"{}"})
    merged = archdiff(tmp_path, "merge", "a", "b", "c")
    assert [(each["id"], each["aliases"]) for each in merged.findings] == [("c", ["a", "b"])], merged.output
    assert [each.name for each in (tmp_path / "archdiff-report/findings").iterdir()] == ["c"]
