"""The exit status that a report stands for."""

from __future__ import annotations

from collections import Counter

from archdiff.reports.devices import idle_devices
from archdiff.reports.matrix import anything_compared
from archdiff.reports.results import Report
from archdiff.reports.wording import answer_word, answers_in_order, counted, one_line


def exit_status(report: Report) -> int:
    """docs/reports.md has the table."""
    return _judge(report)[0]


def exit_reason(report: Report) -> str:
    """Why the report has its exit status, in a sentence."""
    return _judge(report)[1]


def _judge(report: Report) -> tuple[int, str]:
    new = len(report.news)
    so_far = f"; it has {counted(new, 'new finding')}." if new else "."
    missing = list(dict.fromkeys(f"{gap.pinned_runtime} on {gap.arch}" for gap in report.gaps if gap.required))
    if unreadable := {answer.case for answer in report.answers if answer.unreadable}:
        return 2, f"{counted(len(unreadable), 'path')} could not be used. {_tally(report)}"
    if report.summary.error:
        return 3, f"The run stopped on an error: {one_line(report.summary.error, 600).rstrip('.')}{so_far}"
    if not report.summary.complete:
        return 3, f"The run is incomplete{so_far}"
    if missing:
        return 3, f"The run lacks results for {one_line(', '.join(missing), 300)}{so_far}"
    if not report.answers and (idle := idle_devices(report)):
        return 3, f"No model was compared on the device {one_line(', '.join(idle), 300)}{so_far}"
    if lacking := report.summary.lacking:
        return 3, f"The merge is incomplete: {one_line('; '.join(lacking), 600)}{so_far}"
    if any(answer.blocks for answer in report.answers):
        return 1, _tally(report)
    if {finding.id for finding in report.news} - {answer.finding for answer in report.answers if answer.accepted}:
        return 1, f"{counted(new, 'new finding')}."
    if differing := sum(test.fails for test in report.tests):
        return 1, f"{counted(differing, 'test')} ended differently on the control."
    if report.tests and not any(test.ran for test in report.tests):
        return 3, "No test ran to its end."
    if report.answers:
        return 3 if any(answer.answer == "undecided" for answer in report.answers) else 0, _tally(report)
    if not anything_compared(report):
        return 3, "Nothing was compared: no model or test passed or failed."
    if not all(finding.known for finding in report.findings):
        return 0, "The port broke nothing new. Run without --fail-on port to examine what the control fails too."
    if report.tests and not (report.cells or report.kernels):
        accepted = sum(test.differs for test in report.tests)
        return 0, f"No new differences ({accepted:,} known)." if accepted else "Every test ended as on the control."
    known = f" ({len(report.findings)} known)" if report.findings else ""
    return 0, f"No new findings{known}."


def _tally(report: Report) -> str:
    counts = Counter(map(answer_word, answers_in_order(report)))
    return f"Answers: {', '.join(f'{count:,} {word}' for word, count in counts.items())}."
