"""summary.md: a report as a GitHub job summary."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from archdiff.reports import suites, wording
from archdiff.reports.markdown import block, code, table
from archdiff.reports.matrix import Square, matrix_of
from archdiff.reports.results import Answer, Finding, Report, SuiteTest
from archdiff.reports.status import exit_reason, exit_status
from archdiff.reports.terminal import finding_text

# GitHub drops a summary of more than 1 MiB. The sections together stay below that.
_SECTION_BYTES = 70_000
_HEADINGS = {0: "passed", 1: "new findings", 2: "incomplete", 3: "incomplete"}


def summary_text(report: Report) -> str:
    new, known = wording.new_and_known(report)
    gaps = sorted(report.gaps, key=lambda gap: not gap.required)
    sections: dict[str, Iterable[str]] = {
        "Answers": map(_answer, wording.answers_in_order(report)),
        "Tests": (f"- {code(line, 600)}" for line in suites.tally_lines(report)),
        suites.HEADING: map(_test, suites.differing(report)),
        "Matrix": _matrix(report),
        **{heading: map(_item, findings) for heading, findings in wording.by_owner(report).items()},
        "Gaps": (
            f"- {'**Missing:** ' * gap.required}{code(wording.gap_place(gap))}: {code(gap.reason, 600)}" for gap in gaps
        ),
        "Known findings": (f"{_item(finding)}: {code(finding.reason, 600)}" for finding in known),
        "Known, but no longer seen": (
            f"- {code(entry.id)} {code(entry.runtime)}: {code(entry.reason, 600)}" for entry in report.no_longer_seen
        ),
        "Drawn less often, since they kept showing one fault": (
            f"- {code(line, 600)}" for line in wording.damped_lines(report)
        ),
        "New findings in full": (
            f"<details><summary>Finding {number}</summary>\n\n{block([finding_text(finding)])}\n\n</details>\n"
            for number, finding in enumerate(new, start=1)
        ),
    }
    parts = [f"## archdiff: {_heading(report)}", code(exit_reason(report), 1000), wording.totals(report)]
    parts += [f"### {heading}\n\n{body}" for heading, items in sections.items() if (body := _bounded(items))]
    return "\n\n".join(parts) + "\n"


def _heading(report: Report) -> str:
    status = exit_status(report)
    if any(answer.blocks for answer in report.answers):
        return "unsafe"
    return "tests differ" if status == 1 and not report.news else _HEADINGS[status]


def _bounded(items: Iterable[str]) -> str:
    kept, size = [], 0
    for item in items:
        size += len(item.encode()) + 1
        if size > _SECTION_BYTES:
            kept.append("\nThe rest is in report.html.")
            break
        kept.append(item)
    return "\n".join(kept)


def _answer(answer: Answer) -> str:
    line = f"- **{wording.answer_word(answer)}** {code(wording.answer_place(answer), 400)}"
    facts = "".join(f"\n  - {code(each, 3000)}" for each in wording.answer_lines(answer))
    cure = f"\n\n{block(wording.last_lines(answer.code))}\n" if answer.code else ""
    return f"{line}: {code(wording.answer_verdict(answer), 1500)}{facts}{cure}"


def _test(test: SuiteTest) -> str:
    both = "\n\n".join(f"{code(heading)}\n\n{block(lines)}" for heading, lines in suites.outputs(test))
    return f"{code(suites.headline(test), 900)}\n\n<details><summary>Both outputs</summary>\n\n{both}\n\n</details>\n"


def _item(finding: Finding) -> str:
    times = wording.counted(finding.count, "time")
    return f"- {code(finding.id)} {code(wording.title(finding))} ({finding.cause}, {times})"


def _matrix(report: Report) -> Iterator[str]:
    matrix = matrix_of(report)
    rows = [[code(name), *(_square(matrix.at(name, place)) for place in matrix.places)] for name in matrix.runtimes]
    if rows:
        yield from table(["Runtime", *map(code, matrix.places)], rows).split("\n")


def _square(square: Square) -> str:
    lines = [f"**{count:,} fail**" if name == "fail" else f"{count:,} {name}" for name, count in square.shown]
    if square.missing:
        lines.append("**missing**")
    return "<br>".join(lines) or ("not run" if square.gaps else "")
