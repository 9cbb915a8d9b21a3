"""summary.md: a report as a GitHub job summary."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from archdiff.reports import kernel_map, suites, wording
from archdiff.reports.diagnosis import headline
from archdiff.reports.markdown import block, code, table
from archdiff.reports.matrix import Square, matrix_of
from archdiff.reports.results import Answer, Finding, Report, SuiteTest
from archdiff.reports.status import exit_reason, exit_status
from archdiff.reports.terminal import finding_text

# GitHub drops a summary of more than 1 MiB. The sections together stay below that.
_SECTION_BYTES = 60_000
_FOLDED = "Known, and wrong everywhere"
_HEADINGS = {0: "passed", 1: "new findings", 2: "incomplete", 3: "incomplete"}


def summary_text(report: Report) -> str:
    (new, _), (shared, known) = wording.new_and_known(report), wording.everywhere(report)
    sheets = kernel_map.sheets_of(report)
    gaps = sorted(report.gaps, key=lambda gap: not gap.required)
    sections: dict[str, Iterable[str]] = {
        "Answers": map(_answer, wording.answers_in_order(report)),
        "Tests": (f"- {code(line, 600)}" for line in suites.tally_lines(report)),
        suites.HEADING: map(_test, suites.differing(report)),
        **{heading: [f"- {code(line, 600)}" for line in lines] for heading, lines in suites.remarks(report).items()},
        wording.ONLY_HERE: map(_item, wording.only_here(report)),
        kernel_map.UNEXPLAINED: (f"- {code(each.line, 800)}" for each in kernel_map.unexplained(sheets, report)),
        "Kernels": _kernels(sheets),
        kernel_map.CHANGED: (f"- {code(each.line, 800)}" for each in kernel_map.changes(sheets)),
        "Matrix": _matrix(report),
        wording.shared_heading(report): map(_item, shared),
        "Gaps": (
            f"- {'**Missing:** ' * gap.required}{code(wording.gap_place(gap))}: {code(gap.reason, 600)}" for gap in gaps
        ),
        _FOLDED: map(_item, known),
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
    for heading, body in zip(sections, map(_bounded, sections.values()), strict=True):
        if body and heading == _FOLDED:
            parts.append(f"<details><summary>{heading}: {len(known):,}</summary>\n\n{body}\n\n</details>")
        elif body:
            parts.append(f"### {heading}\n\n{body}")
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
    said = f"{code(headline(finding), 500)} ({code(finding.id)}, {finding.cause}, {times})"
    return f"- Known: {said}: {code(finding.reason, 600)}" if finding.known else f"- **New:** {said}"


def _kernels(sheets: list[kernel_map.Sheet]) -> list[str]:
    rows = []
    for sheet, counts in ((sheet, sheet.counts) for sheet in sheets):
        rows.append([code(sheet.name), f"{sheet.cases:,}", *(f"{counts[status]:,}" for status in kernel_map.WORDS)])
    return table(["", "cases", *kernel_map.WORDS.values()], rows).split("\n") if rows else []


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
