"""junit.xml: a test case for each answer, test, cell, finding and gap. It is red exactly when the run is."""

from __future__ import annotations

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from archdiff.reports import kernel_map, suites, wording
from archdiff.reports.diagnosis import headline
from archdiff.reports.matrix import COUNTS, cells_of, counts_of, known_ids, place_name
from archdiff.reports.results import Report
from archdiff.reports.status import exit_reason, exit_status
from archdiff.reports.terminal import finding_text
from archdiff.reports.wording import clean, one_line


def junit_text(report: Report) -> str:
    suite = Element("testsuite", name="archdiff")
    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="seeds", value=" ".join(map(str, report.summary.seeds)))
    for answer in wording.answers_in_order(report):
        case, text = _case(suite, "answers", wording.answer_place(answer)), wording.answer_verdict(answer)
        facts = wording.answer_lines(answer)
        if answer.answer != "safe":
            tag = "skipped" if answer.accepted else "failure" if answer.blocks else "error"
            _outcome(case, tag, answer.answer, text, "\n".join([*facts, answer.code]).strip())
        SubElement(case, "system-out").text = "\n".join([f"{wording.answer_word(answer)}: {text}", *facts])
    _add_tests(suite, report)
    _add_sheets(suite, report)
    _add_cells(suite, report)
    news = {finding.id for finding in report.news}
    answered = {answer.finding for answer in report.answers if answer.blocks}
    for finding in report.findings:
        case = _case(suite, f"findings.{finding.runtime}", finding.id)
        if finding.id in answered:
            _outcome(case, "skipped", "answered", "see the answers", finding_text(finding))
        elif finding.known:
            _outcome(case, "skipped", "known", finding.reason, finding_text(finding))
        elif finding.id not in news:
            _outcome(case, "skipped", "shared", "the control shares it", finding_text(finding))
        else:
            _outcome(case, "failure", finding.verdict, headline(finding), finding_text(finding))
    for gap in report.gaps:
        case = _case(suite, f"gaps.{gap.runtime}", wording.gap_place(gap))
        _outcome(case, "error" if gap.required else "skipped", "gap", gap.reason)
    if exit_status(report) == 3:
        _outcome(_case(suite, "run", "complete"), "error", "incomplete", exit_reason(report))
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in totals.items()}
    suite.set("time", f"{report.summary.seconds:.3f}")
    root = Element("testsuites", name="archdiff")
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _add_tests(suite: Element, report: Report) -> None:
    """Only a difference fails. A test that fails on both sides says nothing of the target, and is skipped."""
    for test in report.tests:
        case = _case(suite, f"tests.{test.arch}", test.test, test.seconds)
        if test.fails:
            _outcome(case, "failure", test.outcome, suites.ending(test), suites.full_text(test))
        elif test.differs:
            _outcome(case, "skipped", "known", suites.ending(test), suites.full_text(test))
        elif test.outcome != "passed":
            _outcome(case, "skipped", test.outcome, suites.ending(test))


def _add_sheets(suite: Element, report: Report) -> None:
    for sheet in kernel_map.sheets_of(report):
        case = _case(suite, f"{sheet.runtime}.{sheet.target}", "kernels")
        if not sheet.cases or sheet.counts.keys() & {*kernel_map.ONLY_HERE}:
            _outcome(case, "skipped", "findings" if sheet.cases else "nothing compared", sheet.tally)
        SubElement(case, "system-out").text = sheet.tally


def _add_cells(suite: Element, report: Report) -> None:
    """A fault fails once, as its finding. The cells that it touched are skipped, and name it."""
    known = known_ids(report)
    for cell in cells_of(report):
        counts = counts_of(cell, known)
        tally = ", ".join(f"{counts[name]} {name}" for name in COUNTS if counts[name])
        place, how = place_name(cell.arch, cell.producer), "-".join([cell.format, *cell.tuning_words])
        case = _case(suite, f"{cell.pinned_runtime}.{place}", f"{cell.family}[{how}]", cell.seconds)
        if counts["fail"] or counts["known"]:
            _outcome(case, "skipped", "findings", f"{tally}; see findings {', '.join(cell.findings)}")
        elif not counts["pass"]:
            _outcome(case, "skipped", "nothing compared", tally)
        SubElement(case, "system-out").text = tally


def _case(suite: Element, group: str, name: str, seconds: float = 0.0) -> Element:
    classname = one_line(f"archdiff.{group}")
    return SubElement(suite, "testcase", classname=classname, name=one_line(name, 1000), time=f"{seconds:.3f}")


def _outcome(case: Element, tag: str, kind: str, message: str, text: str = "") -> None:
    SubElement(case, tag, type=kind, message=one_line(message, 1000)).text = clean(text)
