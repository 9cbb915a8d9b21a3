"""A report as text. Everything goes through rich's Text, so that nothing in it is read as markup."""

from __future__ import annotations

import io
from collections.abc import Iterator

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from archdiff.reports import kernel_map, suites, wording
from archdiff.reports.diagnosis import headline
from archdiff.reports.matrix import Matrix, Square, matrix_of
from archdiff.reports.results import Finding, Report
from archdiff.reports.status import exit_reason, exit_status
from archdiff.reports.wording import one_line

_STYLES = {"pass": "green", "fail": "bold red", "known": "yellow", "unsupported": "dim", "inconclusive": "dim"}
_ANSWER_STYLES = {"safe": "bold green", "unsafe": "bold red", "undecided": "bold yellow"}
_COLUMN_MARGIN = 3

KNOWN_LISTED, KERNELS_LISTED = 10, 40
SHORT_CHECKSUM = 12


def print_report(report: Report, console: Console) -> None:
    _print(report, console, in_full=True)


def matrix_text(report: Report, width: int = 100) -> str:
    """The report with a line for each new finding, and no colour."""
    text = io.StringIO()
    _print(report, Console(file=text, width=width, color_system=None, force_terminal=False), in_full=False)
    return "\n".join(line.rstrip() for line in text.getvalue().strip("\n").splitlines())


def finding_text(finding: Finding) -> str:
    differences = [line for entry in finding.differences[:8] for line in wording.difference_lines(entry)]
    sections = {
        "Model": wording.model_lines(finding.model),
        "Expected against actual": differences,
        "Message": wording.last_lines(finding.message),
        "Evidence": [f"- {one_line(sentence, 600)}" for sentence in finding.evidence],
        "Stack": [one_line(frame, 300) for frame in finding.stack[:30]],
        "Stderr": wording.last_lines(finding.stderr),
        "Repeat": wording.last_lines(finding.repeat),
    }
    lines = [f"[{one_line(finding.id)}] {headline(finding)}"]
    lines += [f"  {label}: {value}" for label, value in wording.facts(finding)]
    for heading, body in sections.items():
        if body:
            lines += [f"  {heading}:", *(f"    {line}" for line in body)]
    return "\n".join(lines)


def _print(report: Report, console: Console, in_full: bool) -> None:
    def say(text: str = "", style: str = "") -> None:
        console.print(_printable(text, style, console), soft_wrap=True)  # unwrapped, so that a command can be copied

    def section(heading: str, style: str, lines: list[str]) -> None:
        if lines:
            say(heading, style)
            say("\n".join(f"  {line}" for line in lines) + "\n")

    for answer in wording.answers_in_order(report):
        line = _printable(f"{wording.answer_word(answer)}: ", _ANSWER_STYLES[answer.answer], console)
        rest = _printable(f"{wording.answer_place(answer)}. {wording.answer_verdict(answer)}", "", console)
        console.print(Text.assemble(line, rest), soft_wrap=True)
        for fact in wording.answer_lines(answer, SHORT_CHECKSUM):
            say(f"  {fact}")
        for code in wording.last_lines(answer.code):
            say(f"    {code}")
        say()
    (new, _), (shared, known) = wording.new_and_known(report), wording.everywhere(report)
    sheets, reach = kernel_map.sheets_of(report), kernel_map.reach_of_findings(report)
    only_here = [line for finding in wording.only_here(report) for line in _lines(finding, reach)]
    section(wording.ONLY_HERE, "bold red" if any(finding.is_ports for finding in new) else "bold yellow", only_here)
    section(kernel_map.UNEXPLAINED, "bold yellow", _first(kernel_map.unexplained(sheets, report)))
    differing = suites.differing(report)
    texts = [*map(finding_text, new), *(suites.full_text(test) for test in differing if test.fails)] if in_full else []
    for text in texts:
        heading, _, body = text.partition("\n")
        say(heading, "bold red")
        say(body + "\n")
    section("Kernels (an op in a dtype)", "bold", [f"{sheet.name}: {sheet.tally}" for sheet in sheets])
    section(kernel_map.CHANGED, "bold", _first(kernel_map.changes(sheets)))
    for table in _tables(matrix_of(report), console):
        console.print(table)
        say()
    for heading, style, required in (
        ("Missing", "bold red", True),
        (wording.optional_gaps_heading(report), "bold", False),
    ):
        gaps = [gap for gap in report.gaps if gap.required == required]
        section(heading, style, [f"{wording.gap_place(gap)}: {one_line(gap.reason, 600)}" for gap in gaps])
    section("Instructions reached", "bold", wording.reach_lines(report))
    section("Drawn less often, since they kept showing one fault", "bold", wording.damped_lines(report))
    listed = [f"{_line(finding)}: {one_line(finding.reason)}" for finding in known[:KNOWN_LISTED]]
    folded = [f"{len(known):,} findings, which report.html lists"] if len(known) > KNOWN_LISTED else listed
    section("Known, and wrong everywhere", "bold yellow", folded)
    unseen = [one_line(f"[{entry.id}] {entry.runtime}: {entry.reason}") for entry in report.no_longer_seen]
    section("Known, but no longer seen", "bold", unseen)
    if in_full:  # they have left the screen by now
        section(f"New findings: {wording.OWNERS[True]}", "bold red", [_line(each) for each in new if each.is_ports])
    section(wording.shared_heading(report), "bold red", [_line(finding) for finding in shared])
    for heading, lines in suites.remarks(report).items():
        section(heading, "bold", lines)
    section("Tests", "bold", suites.tally_lines(report))
    section(suites.HEADING, "bold red", [suites.headline(test) for test in differing])
    say(f"{wording.totals(report)}. {exit_reason(report)}", "bold red" if exit_status(report) else "bold green")


def _printable(text: str, style: str, console: Console) -> Text:
    """A character that the terminal's encoding lacks must not end the run."""
    return Text(text.encode(console.encoding, "backslashreplace").decode(console.encoding), style=style)


def _line(finding: Finding) -> str:
    times = wording.counted(finding.count, "time")
    notes = [finding.cause, *["inherited"] * finding.inherited, times]
    return f"[{one_line(finding.id)}] {headline(finding)} ({', '.join(notes)})"


def _lines(finding: Finding, reach: dict[str, str]) -> list[str]:
    """Its diagnosis, and below that what else a reader needs to pass over it or not."""
    state = "inherited" if finding.inherited else "known" if finding.known else "NEW"
    notes = [finding.cause, reach.get(finding.id) or wording.counted(finding.count, "time")]
    reason = f": {one_line(finding.reason)}" if finding.known and finding.reason else ""
    return [f"[{one_line(finding.id)}] {headline(finding)}", f"  {state} ({', '.join(notes)}){reason}"]


def _first(groups: list[kernel_map.Group]) -> list[str]:
    rest = len(groups) - KERNELS_LISTED
    return [group.line for group in groups[:KERNELS_LISTED]] + [f"and {rest:,} more, in report.html"] * (rest > 0)


def _tables(matrix: Matrix, console: Console) -> Iterator[Table]:
    """As many architectures side by side as fit the width, then the next ones below."""
    names = [_printable(one_line(runtime, 40), "bold", console) for runtime in matrix.runtimes]
    room = console.width - max([len("runtime"), *(name.cell_len for name in names)]) - 1
    groups: list[list[list[Text]]] = []
    used = 0
    for place in matrix.places:
        heading = _printable(one_line(place, 60), "", console)
        column = [heading, *(_square(matrix.at(runtime, place)) for runtime in matrix.runtimes)]
        needed = _COLUMN_MARGIN + max(cell_len(line) for text in column for line in text.plain.split("\n"))
        if not groups or used + needed > room:
            groups.append([])
            used = 0
        groups[-1].append(column)
        used += needed
    for columns in groups:
        table = Table("runtime", box=box.HORIZONTALS, show_edge=False, pad_edge=False, show_lines=True)
        for column in columns:
            table.add_column(column[0], overflow="fold")
        for row, name in enumerate(names, start=1):
            table.add_row(name, *(column[row] for column in columns))
        yield table


def _square(square: Square) -> Text:
    lines = [Text(f"{count:,} {name}", style=_STYLES[name]) for name, count in square.shown]
    if square.missing:
        lines.append(Text("missing", style="bold red"))
    return Text("\n").join(lines) if lines else Text("not run" if square.gaps else "-", style="dim")
