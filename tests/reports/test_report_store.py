import codecs
import dataclasses
import json
import signal
import subprocess
import sys
import tempfile
import typing
from pathlib import Path

import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from sample_reports import cell, finding, kernel, report, result

from archdiff.reports.results import Finding, Gap, Report, Result, SuiteTest, Summary
from archdiff.reports.store import Journal, ReportError, from_json, load, save, to_json

PROPERTY = settings(max_examples=40, deadline=None, database=None, phases=[Phase.generate])  # shrinking takes minutes


def values(kind):
    """Follows the dataclasses' own types, so that a new field is covered at once."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        fields = {name: values(hint) for name, hint in typing.get_type_hints(kind).items()}
        if kind is Finding:
            fields["id"] = st.text("0123456789abcdef", min_size=6, max_size=6)
        return st.builds(kind, **fields)
    if origin is list or Ellipsis in arguments:
        return st.lists(values(arguments[0]), max_size=2).map(origin)
    if origin is dict:
        return st.dictionaries(values(str), values(arguments[1]), max_size=2)
    simple = {str: st.text(max_size=6), int: st.integers(0), float: st.floats(0, 1e9), typing.Any: st.text(max_size=3)}
    simple[float | None] = st.none() | simple[float]  # JSON has no NaN
    return simple[kind] if kind in simple else st.from_type(kind)


@seed(1)
@PROPERTY
@given(values(Report))
def test_any_report_survives_results_json(original):
    with tempfile.TemporaryDirectory() as folder:
        save(original, folder)
        assert load(folder) == load(Path(folder, "results.json")) == original


@seed(2)
@PROPERTY
@given(st.lists(values(Result) | values(Gap) | values(Finding), max_size=5), st.data())
def test_a_journal_cut_anywhere_gives_every_whole_entry(entries, data):
    with tempfile.TemporaryDirectory() as folder:
        journal, path = Journal(folder), Path(folder, "journal.jsonl")
        ends = [path.stat().st_size]
        for entry in entries:
            journal.add(entry)
            ends.append(path.stat().st_size)
        journal.close()
        cut = data.draw(st.integers(ends[0], ends[-1]) | st.just(ends[-1]))
        path.write_bytes(path.read_bytes()[:cut])
        recovered = load(folder)
    whole = [entry for entry, end in zip(entries, ends[1:], strict=True) if end - 1 <= cut]
    findings = {entry.id: entry for entry in whole if isinstance(entry, Finding)}
    assert recovered.results == [entry for entry in whole if isinstance(entry, Result)]
    assert set(recovered.gaps) == {entry for entry in whole if isinstance(entry, Gap)}
    assert recovered.findings == list(findings.values())
    assert not recovered.summary.complete


def test_the_documented_minimum_loads_with_a_bom_and_unknown_keys(tmp_path):
    row = {"arch": "s390x", "runtime": "opencv", "verdict": "mismatch"}
    document = {
        "schema": 1,
        "summary": {"models": 200, "executions": 412, "seconds": 9, "later": 1},
        "results": [{**row, "case": "conv", "format": "onnx", "finding": "3f2a9c"}],
        "findings": [{**row, "id": "3f2a9c", "cause": "byte-order", "ops": ["Conv"], "count": 17, "known": False}],
        "later": [],
    }
    (tmp_path / "results.json").write_bytes(codecs.BOM_UTF8 + json.dumps(document).encode())
    loaded = load(tmp_path)
    assert (loaded.summary.seconds, loaded.findings[0].count, loaded.results[0].case) == (9.0, 17, "conv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "results.json is missing"),
        ("", "damaged"),
        ('{"schema": 1, "summ', "damaged"),
        ("[" * 100_000, "damaged"),
        ("[]", 'no valid "schema"'),
        ('{"schema": true}', 'no valid "schema"'),
        ('{"schema": 2}', "newer"),
        ('{"schema": 1, "summary": {"models": "3"}}', "report.summary.models must be a whole number"),
        ('{"schema": 1, "summary": {"models": true}}', "report.summary.models must be a whole number"),
        ('{"schema": 1, "summary": {"seconds": NaN}}', "report.summary.seconds must be a number"),
        ('{"schema": 1, "results": {}}', "report.results must be a list"),
        ('{"schema": 1, "gaps": [{"arch": "s390x", "reason": ""}]}', r'report.gaps\[0\] lacks "runtime"'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unreadable_report_names_its_cause(tmp_path, text, cause):
    if text is not None:
        (tmp_path / "results.json").write_text(text)
    with pytest.raises(ReportError, match=cause):
        load(tmp_path)


@pytest.mark.parametrize("bad", ["", "..", "../up", "/abs", "a/b", "-rf", "a\n", "x" * 300])
def test_an_id_that_is_no_plain_folder_name_is_refused(bad):
    with pytest.raises(ReportError, match="no finding id"):
        from_json(Finding, to_json(finding(bad)))


def test_an_unknown_verdict_is_named():
    with pytest.raises(ReportError, match="verdict cannot be 'fine'"):
        from_json(Result, to_json(result(verdict="fine")))


KILLED_RUN = """
import os, signal, sys
sys.path.insert(0, sys.argv[2])
from sample_reports import kernel, finding, report, result
from archdiff.reports.store import Journal
journal = Journal(sys.argv[1])
journal.add(finding())
journal.add(result("a"))
journal.checkpoint(report(finding(), coverage={"ops": {"Conv": 6}}))
journal.add(result("b"))
journal.add(result("c", arch="ppc64le"))
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_run_is_recovered_over_an_older_report(tmp_path):
    save(report(finding("older")), tmp_path)
    support = Path(__file__).parents[1] / "support"
    assert subprocess.run([sys.executable, "-c", KILLED_RUN, tmp_path, support]).returncode == -signal.SIGKILL
    recovered = load(tmp_path)
    assert [(entry.id, entry.count, entry.archs) for entry in recovered.findings] == [
        ("3f2a9c", 3, ["s390x", "ppc64le"])
    ]
    assert [entry.verdicts for entry in recovered.cells] == [{"pass": 5, "mismatch": 2}, {"mismatch": 1}]
    assert recovered.summary == Summary(10, 20, 1.5, [7], complete=False)
    assert recovered.coverage == {"ops": {"Conv": 6}}


def test_a_saved_report_replaces_its_journal(tmp_path):
    journal = Journal(tmp_path)
    journal.add(result())
    journal.checkpoint(report())
    save(report(), tmp_path)
    assert load(tmp_path) == report()
    journal.close()
    assert [path.name for path in tmp_path.iterdir()] == ["results.json"]


def test_what_was_added_after_the_last_save_is_kept(tmp_path):
    journal = Journal(tmp_path)
    save(report(), tmp_path)
    journal.add(finding())
    journal.close()
    assert load(tmp_path).findings == [finding()]


def test_an_earlier_runs_checkpoint_is_not_counted(tmp_path):
    earlier = Journal(tmp_path)
    earlier.checkpoint(report())
    earlier.close()
    Journal(tmp_path).close()
    assert load(tmp_path) == Report(Summary(complete=False))


def test_jobs_are_recovered_until_their_parent_has_saved(tmp_path):
    save(report(finding("older")), tmp_path)
    save(report(finding("stale")), tmp_path / "jobs/7")
    parent = Journal(tmp_path)
    parent.add(Gap("no wheel", arch="armv7", runtime="openvino"))
    save(report(finding(count=2)), tmp_path / "jobs/0")
    killed = Journal(tmp_path / "jobs/1")
    killed.add(finding())
    killed.checkpoint(Report(cells=[cell({"3f2a9c": 4}, mismatch=4)]))
    killed.close()
    parent.close()
    recovered = load(tmp_path)
    assert [(entry.id, entry.count) for entry in recovered.findings] == [("3f2a9c", 6)]
    assert (len(recovered.gaps), recovered.summary.complete) == (1, False)
    save(report(), tmp_path)
    assert load(tmp_path) == report()


@pytest.mark.parametrize(
    ("text", "cause"), [('{"journal": 2}\n', "newer"), ('{"journal": 1}\n{"res\n{}\n', "line 2 of .*damaged")]
)
def test_only_the_last_line_of_a_journal_may_be_damaged(tmp_path, text, cause):
    (tmp_path / "journal.jsonl").write_text(text)
    with pytest.raises(ReportError, match=cause):
        load(tmp_path)


def test_a_killed_run_keeps_its_kernels_and_tests(tmp_path):
    test = SuiteTest("t.py::a", "s390x", "crashed", "passed", "stack")
    journal = Journal(tmp_path)
    for entry in (kernel(cases=4), test, kernel(status="wrong-here", wrong=1)):
        journal.add(entry)
    journal.close()
    recovered = load(tmp_path)
    assert (recovered.kernels, recovered.tests) == ([kernel(status="wrong-here", cases=5, wrong=1)], [test])
    assert recovered.summary.kernel_cases == 5
