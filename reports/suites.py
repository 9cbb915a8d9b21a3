"""What all reports say of the user's own tests."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sized
from typing import get_args

from archdiff.reports.results import Outcome, Report, SuiteTest
from archdiff.reports.wording import last_lines, one_line

HEADING = "Tests that end differently on the control"
FAILING_ALIKE, AGREEING = "Tests that pass on neither side", "Arrays that agree"
_OUTPUT_LINES, _FAILING_LISTED, _AGREEING_LISTED, _ARRAYS_LISTED = 60, 10, 20, 5
_ENDED = {"timeout": "timed out", "skipped": "was skipped"}


def differing(report: Report) -> list[SuiteTest]:
    """Those that fail the run come first."""
    return sorted((test for test in report.tests if test.differs), key=lambda test: test.known)


def ending(test: SuiteTest) -> str:
    """Such as "failed on s390x, passed on the control"."""
    here, there = (_ENDED.get(outcome, outcome) for outcome in (test.outcome, test.on_control))
    return one_line(f"{here} on {test.arch}, {there} on the control{' (known)' * test.known}")


def headline(test: SuiteTest) -> str:
    return f"{one_line(test.test, 600)}: {ending(test)}"


def outputs(test: SuiteTest) -> list[tuple[str, list[str]]]:
    """Each side's output under its heading."""
    sides = (f"On {one_line(test.arch)}", test.output), ("On the control", test.control_output)
    return [(heading, last_lines(text, _OUTPUT_LINES) or ["(no output)"]) for heading, text in sides]


def full_text(test: SuiteTest) -> str:
    lines = [headline(test)]
    for heading, body in outputs(test):
        lines += [f"  {heading}:", *(f"    {line}" for line in body)]
    return "\n".join(lines)


def remarks(report: Report) -> dict[str, list[str]]:
    """On the tests that end alike, by heading. One that passed has an output only if it handed over arrays."""
    alike = [test for test in report.tests if not test.differs]
    failing = [test for test in alike if test.outcome not in ("passed", "skipped")]
    agreeing = [test for test in alike if test.outcome == "passed" and test.output]
    last_words = [
        ": ".join([_name(test), test.outcome, *test.output.strip().splitlines()[-1:]])
        for test in failing[:_FAILING_LISTED]
    ]
    arrays = []
    for test in agreeing[:_AGREEING_LISTED]:
        lines = test.output.strip().splitlines()
        arrays += [f"{_name(test)}: {line}" for line in (*lines[:_ARRAYS_LISTED], *_more(lines, _ARRAYS_LISTED))]
    sections = {
        FAILING_ALIKE: [*last_words, *_more(failing, _FAILING_LISTED)],
        AGREEING: [*arrays, *_more(agreeing, _AGREEING_LISTED)],
    }
    return {heading: [one_line(line, 600) for line in lines] for heading, lines in sections.items() if lines}


def _name(test: SuiteTest) -> str:
    return f"{test.test} on {test.arch}"


def _more(items: Sized, listed: int) -> list[str]:
    return [f"and {len(items) - listed:,} more, in results.json"] * (len(items) > listed)


def tally_lines(report: Report) -> list[str]:
    """For each target, such as "s390x: 2 differ; on both sides 40 passed, 1 failed"."""
    by_arch: dict[str, list[SuiteTest]] = defaultdict(list)
    for test in report.tests:
        by_arch[test.arch].append(test)
    lines = []
    for arch, tests in by_arch.items():
        alike = Counter(test.outcome for test in tests if not test.differs)
        words = {"timeout": "timed out"}
        both = ", ".join(f"{alike[each]:,} {words.get(each, each)}" for each in get_args(Outcome) if alike[each])
        count = len(tests) - alike.total()
        parts = [f"{count:,} differ{'s' * (count == 1)}", *[f"on both sides {both}"] * bool(both)]
        lines.append(f"{one_line(arch)}: {'; '.join(parts)}")
    return lines
