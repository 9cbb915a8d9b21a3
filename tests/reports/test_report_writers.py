import io
import itertools
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console
from sample_reports import MODEL, cell, finding, report

from archdiff.reports.drawing import MAX_NODES, draw_graph, draw_tensor
from archdiff.reports.issue import issue_text
from archdiff.reports.junit import junit_text
from archdiff.reports.page import page_text
from archdiff.reports.results import Cell, Difference, Gap, Kernel, Report, SketchNode, SuiteTest, Summary, Unseen
from archdiff.reports.status import exit_status
from archdiff.reports.store import load
from archdiff.reports.summary import summary_text
from archdiff.reports.terminal import finding_text, matrix_text, print_report
from archdiff.reports.write import write_reports

ODD = '[/red] \x1b[2J\x00\ud800\u202e é "><script>x</script> | ``` `\n```\n# ![a](b) </details> ]]> {{ 1 }}'
MIXED = report(
    finding(count=3, repeat="archdiff replay findings/3f2a9c", evidence=["The control is right."]),
    finding("0ld", count=2, known=True, reason="reported upstream", ops=["Pad"]),
    gaps=[Gap("there is no wheel", arch="s390x", runtime="openvino")],
    no_longer_seen=[Unseen("g0ne", "opencv", "fixed in 4.11")],
    coverage={"ops": {"Conv": 9, "Softmax": 2}},
)


def odd_report(odd):
    texts = ("arch", "runtime", "reason", "format", "producer", "version", "stage", "symptom", "message", "signal")
    texts += ("stderr", "first_wrong_node", "optimizer_pass", "case", "repeat")
    changes = dict.fromkeys(texts, odd) | {name: [odd] for name in ("ops", "archs", "traits", "stack", "evidence")}
    changes["model"] = [SketchNode(odd, (), (odd,), odd)]
    changes["differences"] = [Difference(odd, odd, odd, 1, 2, ((odd,) * 4,), ("x.", odd))]
    return Report(
        Summary(error=odd),
        findings=[finding(**changes), finding("0ld", known=True, **changes)],
        cells=[
            Cell(odd, {"pass": 1, "error": 1}, {odd: 1}, arch=odd, runtime=odd, format=odd, producer=odd, version=odd)
        ],
        gaps=[Gap(odd, True, arch=odd, runtime=odd, format=odd)],
        no_longer_seen=[Unseen(odd, odd, odd)],
        kernels=[Kernel(odd, odd, "wrong-here", detail=odd, findings=[odd], was="right", arch=odd, runtime=odd)],
        tests=[SuiteTest(odd, odd, "failed", "passed", odd, odd)],
        coverage={odd: {odd: 1}},
        environments={odd: {odd: odd, "nested": {odd: [odd]}}},
    )


def printed(sample, encoding="utf-8"):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    print_report(sample, Console(file=file, width=100, color_system=None))
    file.seek(0)
    return file.read()


def elements(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def structure(html):
    return {(tag, *attributes) for tag, attributes in elements(html)}


def rendered(markdown):
    return MarkdownIt("commonmark").enable("table").render(markdown)


def test_the_terminal_tells_new_known_and_no_longer_seen_apart():
    brief, full = matrix_text(MIXED, 100), printed(MIXED)
    for text in ("5 pass", "3 fail", "2 known", "there is no wheel", "reported upstream", "fixed in 4.11"):
        assert text in brief and text in full
    assert brief.endswith("10 models, 20 executions, 1.5 s, seed 7. 1 new finding.")
    assert finding_text(MIXED.findings[0]) in full
    assert full.count("Repeat:") == full.count("Model:") == 1
    assert "Model:" not in brief


def test_every_view_shows_the_tests_that_differ_with_both_outputs():
    tests = [
        SuiteTest("t.py::swaps", "s390x", "failed", "passed", "assert 256 == 1", "little indeed"),
        SuiteTest("t.py::old", "s390x", "timeout", "passed", known=True),
        SuiteTest("t.py::broken", "s390x", "failed", "failed", "Traceback\nKeyError\n"),
        SuiteTest("t.py::fine", "s390x", "passed", "passed", "p agrees"),
    ]
    sample = Report(tests=tests, gaps=[Gap("x.py", arch="s390x", runtime="pytest")])
    expected = ["t.py::swaps", "failed on s390x, passed on the control", "assert 256 == 1", "little indeed", "(known)"]
    for text in (printed(sample), page_text(sample), summary_text(sample), junit_text(sample)):
        assert [fact for fact in expected if fact not in text] == []
    assert "s390x: 2 differ; on both sides 1 passed, 1 failed" in printed(sample)
    for text in (printed(sample), page_text(sample), summary_text(sample)):
        assert "t.py::broken on s390x: failed: KeyError" in text and "t.py::fine on s390x: p agrees" in text
    assert "Not compared\n  pytest on s390x: x.py" in printed(sample) and "not run" not in page_text(sample)
    totals = ElementTree.fromstring(junit_text(sample).encode()).find("testsuite").attrib
    assert [totals[name] for name in ("tests", "failures", "errors", "skipped")] == ["5", "1", "0", "3"]


def test_a_wide_matrix_is_split_and_loses_nothing():
    cells = [cell(arch=f"arch{number}", pass_=100 + number, inconclusive=1) for number in range(9)]
    text = matrix_text(Report(cells=cells), 60)
    assert max(map(len, text.splitlines()[:-1])) <= 60
    assert all(f"{100 + number} pass" in text for number in range(9))


def test_a_finding_shows_all_that_is_known_of_it():
    facts = {"first_wrong_node": "Conv y", "optimizer_pass": "ConvBNFusion", "signal": "SIGSEGV", "repeat": "again"}
    crash = finding(verdict="crash", stage="load", stack=["cv::dnn::read"], stderr="noise\n" * 999 + "last", **facts)
    expected = ["SIGSEGV while loading Conv", "6.9e-41", "byte-order", "cv::dnn::read", "last"]
    for text in (finding_text(crash), issue_text(crash, {}), page_text(report(crash))):
        assert [fact for fact in [*expected, "Conv y", "ConvBNFusion"] if fact not in text] == []
        assert text.count("noise") < 50
    assert "y = Conv(x, w)" in finding_text(crash) and finding_text(crash).endswith("again")


def test_an_issue_has_both_environments_and_points_to_the_script():
    text = issue_text(finding(), {"failing": {"byte_order": "big"}, "control": {"byte_order": "little"}})
    assert "| `byte_order` | `big` | `little` |" in text
    assert "python3 repro.py" in text


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_odd_text_reaches_a_terminal_as_text(encoding):
    text = printed(odd_report(ODD), encoding)
    assert r"[/red] \x1b[2J\x00\ud800\u202e" in text
    assert not re.search("[\x00-\x09\x0b-\x1f]", text)


def test_odd_text_adds_no_element_to_any_file(tmp_path):
    odd, plain = odd_report(ODD), odd_report("plain")
    write_reports(odd, tmp_path)
    assert load(tmp_path) == odd
    assert structure((tmp_path / "report.html").read_text()) <= structure(page_text(plain))
    summary = rendered((tmp_path / "summary.md").read_text())
    assert elements(summary) == elements(rendered(summary_text(plain)))
    issues = [rendered(issue_text(sample.findings[0], sample.environments)) for sample in (odd, plain)]
    assert elements(issues[0]) == elements(issues[1])
    assert "<script>x</script>" in ElementTree.parse(tmp_path / "junit.xml").find(".//failure").text


@pytest.mark.parametrize(
    "sample", [MIXED, report(), report(finding(known=True)), Report(), report(summary=Summary(complete=False))]
)
def test_junit_is_red_exactly_when_the_run_is(sample):
    suite = ElementTree.fromstring(junit_text(sample).encode()).find("testsuite")
    assert int(suite.get("failures")) == sum(not entry.known for entry in sample.findings)
    assert bool(int(suite.get("failures")) + int(suite.get("errors"))) == bool(exit_status(sample))
    assert int(suite.get("tests")) == len(suite.findall("testcase"))


def test_the_job_summary_stays_within_githubs_limit():
    loud = {"stderr": "é" * 9000, "reason": "é" * 9000, "ops": ["é" * 99]}
    findings = [finding(f"f{number}", known=number % 2 == 0, **loud) for number in range(1500)]
    text = summary_text(report(*findings, gaps=[Gap("é" * 9000, arch="s390x", runtime="tvm")] * 999))
    assert len(text.encode()) < 1 << 20
    assert "750 new findings" in text and "The rest is in report.html." in text


def test_the_page_is_self_contained_and_has_both_pictures():
    page = page_text(MIXED)
    found = elements(page)
    links = [value for _, attributes in found for name, value in attributes.items() if name in ("src", "href")]
    assert {link.removeprefix("#") for link in links} <= {attributes.get("id") for _, attributes in found}
    assert [attributes["class"] for tag, attributes in found if tag == "svg"][1:] == ["graph", "tensor"] * 2
    places = [page.index(text) for text in ('id="finding-3f2a9c"', 'id="finding-0ld"', "g0ne", "Softmax")]
    assert places == sorted(places)


def test_a_graph_is_drawn_downwards_with_no_overlap():
    model = [
        *MODEL,
        SketchNode("Relu", ("y",), ("r",)),
        SketchNode("Sum", ("r", "x", "y"), ("z",), "a long detail " * 9),
    ]
    drawing = draw_graph(model, "Relu")
    boxes = {box.label: box for box in drawing.boxes}
    assert boxes["x"].y < boxes["Conv"].y < boxes["Relu"].y < boxes["Sum"].y < boxes["z"].y
    assert [box.label for box in drawing.boxes if box.kind == "wrong"] == ["Relu"]
    assert len(drawing.edges) == 6
    assert boxes["Conv"].lines == ["kernel_shape=[1,1]", "w: float32[1,1,1,1] raw"]
    for box in drawing.boxes:
        assert 0 <= box.x <= drawing.width - box.width and box.y + box.height <= drawing.height
    for first, second in itertools.combinations(sorted(drawing.boxes, key=lambda box: box.x), 2):
        assert first.y != second.y or first.x + first.width < second.x


def test_a_huge_graph_is_cut_short():
    chain = [SketchNode("Relu", (f"t{number}",), (f"t{number + 1}",)) for number in range(5000)]
    assert draw_graph(chain).left_out == 5000 - MAX_NODES


def test_the_tensor_picture_marks_the_wrong_elements():
    paths = draw_tensor([".xx", "?.x"]).paths
    assert (paths["wrong"], paths["open"]) == ("M1 0h2v1h-2zM2 1h1v1h-1z", "M0 1h1v1h-1z")
    assert draw_tensor([]) is None


def test_reports_need_no_other_part_of_archdiff():
    code = "import sys; from archdiff.reports import issue, merge, write; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "onnx", "archdiff.harness", "archdiff.generators"} & set(modules)


def test_a_report_of_tests_that_differ_can_be_replaced(tmp_path):
    write_reports(Report(tests=[SuiteTest("t.py::a", "s390x", "failed", "passed")]), tmp_path)
    write_reports(MIXED, tmp_path)
    assert load(tmp_path) == MIXED
