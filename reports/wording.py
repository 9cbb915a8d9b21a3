"""The phrases that all reports share, and the cleaning of text that guests and users wrote."""

from __future__ import annotations

import re
from collections.abc import Mapping

from archdiff.reports.devices import device_sentences
from archdiff.reports.results import SUITE, Answer, Difference, Finding, Gap, Report, SketchNode, Trigger

# Control characters, those that reorder or break a line, and those that XML or UTF-8 cannot hold.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

_FOLDERS = re.compile(r"(?<![\w./~)\]-])(?:file://)?~?/(?:[^\s/:;,'\"()<>]+/)+")

MAX_PAIRS = 20
ONLY_HERE = "Broken only here"
CAUSES = {
    "byte-order": "data is read or written in the wrong byte order",
    "architecture": "the same version is right on the control",
    "cpu-model": "the result depends on the CPU's features",
    "device": "it is right on the CPU, or fails there in another way",
    "threads": "it is right on one thread",
    "rerun": "it is right on a fresh load",
    "optimizer": "it is right with optimizations off",
    "converter": "the converter is at fault",
    "runtime": "it fails on this machine's own CPU, with optimizations on or off",
    "build": "the published build does not fail so",
    "unknown": "no rerun established a cause",
}
OWNERS = {True: "what the port or your build broke", False: "what the runtime gets wrong everywhere"}
_STABILITY = {
    "intermittent": "it does not fail every time",
    "depends-on-earlier-models": "it fails only after other models in the same process",
}


def clean(text: str) -> str:
    """Spells out the characters that a terminal or a parser would act on. Tabs and newlines stay."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(clean(text).split())
    return line if len(line) <= limit else line[: limit - 3] + "..."


def last_lines(text: str, count: int = 20) -> list[str]:
    """The end of an output, where the error is."""
    lines = clean(text).strip("\n").splitlines()
    kept = [line if len(line) <= 500 else line[:497] + "..." for line in lines[-count:]]
    return [f"({counted(len(lines) - count, 'earlier line')} left out)", *kept] if len(lines) > count else kept


def without_folders(text: str) -> str:
    """Each absolute path is cut down to its last name, for a page that others will read."""
    return _FOLDERS.sub(".../", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def archs_of(finding: Finding, limit: int = 30) -> str:
    archs = list(dict.fromkeys([finding.arch, *finding.archs]))
    return ", ".join(archs) if len(archs) <= limit else f"{archs[0]} and {len(archs) - 1} more"


def ops_of(finding: Finding) -> str:
    return one_line(", ".join(finding.ops), 80) or "the model"


def title(finding: Finding) -> str:
    """Names a known-findings entry, such as "opencv on s390x: wrong values in Conv". Reports give the diagnosis."""
    # With a root cause, how it ends and in which op is chance.
    return one_line(f"{finding.runtime} on {archs_of(finding, 3)}: {finding.root_cause or failure(finding)}")


def failure(finding: Finding) -> str:
    if finding.verdict == "mismatch":
        what = f"wrong {finding.symptom}" if finding.symptom in ("values", "shape", "dtype") else "wrong result"
    else:
        what = finding.signal or finding.verdict
    doing = {"convert": "converting", "load": "loading", "run": "running"}.get(finding.stage)
    link = f"while {doing}" if doing and finding.verdict != "mismatch" else "in"
    return f"{what} {link} {ops_of(finding)}"


def facts(finding: Finding) -> list[tuple[str, str]]:
    """The short facts that a finding has, each under its label."""
    written = f", written on {finding.producer}" if finding.producer != "native" else ""
    rows = [
        ("Runtime", f"{finding.runtime} {finding.version}"),
        ("Architecture", archs_of(finding)),
        ("Format", finding.format + written),
        ("Set up", ", ".join(finding.tuning_words)),
        ("Failure", failure(finding)),
        ("Cause", f"{finding.cause} ({CAUSES[finding.cause]})"),
        ("Whose", whose(finding)),
        ("Trigger", " Or: ".join(map(trigger_text, finding.triggers)) or ", ".join(finding.traits)),
        ("First wrong node", finding.first_wrong_node),
        ("Optimizer pass", finding.optimizer_pass),
        ("Stability", _STABILITY.get(finding.stability, "")),
        ("Newest release", finding.newest),
        ("repro.py", finding.repro if finding.repro_misleads else ""),
        ("Seen", counted(finding.count, "time") + (f", first in {finding.case}" if finding.case else "")),
        ("Known" if finding.known else "Resembles", finding.reason),
    ]
    return [(label, one_line(value, 600)) for label, value in rows if value]


def model_lines(model: list[SketchNode], limit: int = 60) -> list[str]:
    lines = []
    for node in model[:limit]:
        call = f"{node.op}({', '.join(node.inputs)})" if node.inputs else node.op
        lines.append(one_line(f"{', '.join(node.outputs)} = {call} {node.detail}", 300))
    return [*lines, f"(and {len(model) - limit:,} more)"] if len(model) > limit else lines


def difference_heading(difference: Difference) -> str:
    if difference.expected_type != difference.actual_type:
        return one_line(f"{difference.output}: expected {difference.expected_type}, got {difference.actual_type}")
    wrong = f"{difference.wrong:,} of {counted(difference.total, 'element')} wrong"
    return one_line(f"{difference.output}: {difference.expected_type}, {wrong}")


def difference_lines(difference: Difference) -> list[str]:
    rows = [[one_line(value, 40) for value in sample] for sample in difference.samples[:10]]
    if rows:
        rows.insert(0, ["index", "expected", "actual", "allowed error"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [difference_heading(difference), *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]


def gap_place(gap: Gap) -> str:
    return one_line(f"{gap.pinned_runtime} on {gap.arch}" + (f" ({gap.format})" if gap.format else ""))


def optional_gaps_heading(report: Report) -> str:
    """A suite's gaps are remarks on tests that did run."""
    return "Not compared" if report.tests or any(gap.runtime == SUITE for gap in report.gaps) else "Not run"


def totals(report: Report) -> str:
    """Such as "200 models, 412 executions, 9.1 s, seed 7"."""
    summary = report.summary
    others = {"kernel case": summary.kernel_cases, "test": len(report.tests)}
    parts = [counted(count, noun) for noun, count in others.items() if count]
    if summary.models or not parts:
        parts += [counted(summary.models, "model"), counted(summary.executions, "execution")]
    parts.append(f"{summary.seconds:,.1f} s")
    if summary.seeds:
        parts.append(one_line(f"seed{'s' if len(summary.seeds) > 1 else ''} {', '.join(map(str, summary.seeds))}"))
    return ". ".join([", ".join(parts), *map(one_line, device_sentences(report))])


def reach_lines(report: Report) -> list[str]:
    lines = []
    for name, reach in report.reach.items():
        models, total = reach.growth[-1] if reach.growth else (0, 0)
        halfway = max((count for done, count in reach.growth if 2 * done <= models), default=0)
        libraries = ", ".join(f"{count:,} in {library}" for library, count in reach.libraries.items())
        lines.append(one_line(f"{name}: {libraries}; the second half of the models added {total - halfway:,}", 600))
    return lines


def new_and_known(report: Report) -> tuple[list[Finding], list[Finding]]:
    """Each in the order in which reports list them: what the port broke first, then by cause and frequency."""
    causes = list(CAUSES)
    ordered = sorted(report.findings, key=lambda f: (not f.is_ports, causes.index(f.cause), -f.count, f.id))
    return [finding for finding in ordered if not finding.known], [finding for finding in ordered if finding.known]


def only_here(report: Report) -> list[Finding]:
    """What the port or the user's build broke, the new ones first."""
    ports = [finding for listed in new_and_known(report) for finding in listed if finding.is_ports]
    return sorted(ports, key=lambda each: (each.known, each.runtime, each.device != "cpu", each.producer, each.arch))


def everywhere(report: Report) -> tuple[list[Finding], list[Finding]]:
    """The runtime's own faults: the new ones and the known."""
    new, known = ([finding for finding in listed if not finding.is_ports] for listed in new_and_known(report))
    return new, known


def shared_heading(report: Report) -> str:
    """Those that --fail-on port leaves unreduced cannot be called new."""
    return f"{'Not examined' if report.summary.fail_on == 'port' else 'New findings'}: {OWNERS[False]}"


def whose(finding: Finding) -> str:
    if finding.regression:
        return "this build's, since the published one does not fail so"
    if finding.inherited:
        return "inherited, since the published build fails in the same way"
    return "the port's" if finding.is_ports else "the runtime's own, since the control fails too"


def trigger_text(trigger: Trigger) -> str:
    return f"{'; '.join(trigger.features) or 'every variant that was tried'}."


def damped_lines(report: Report) -> list[str]:
    return [one_line(f"{route}: {', '.join(ops)}", 600) for route, ops in report.damped.items()]


def answers_in_order(report: Report) -> list[Answer]:
    return sorted(report.answers, key=lambda each: (each.answer == "safe", each.accepted, each.answer == "undecided"))


def answer_word(answer: Answer) -> str:
    return "unsafe but accepted" if answer.accepted else answer.answer


def answer_place(answer: Answer) -> str:
    runtime = f" with {answer.runtime} {answer.version or answer.pin}".rstrip() if answer.runtime else ""
    device = f" on the device {answer.device}" if answer.device != "cpu" else ""
    return one_line(f"{answer.case} on {answer.arch}{runtime}{device}", 400)


def answer_verdict(answer: Answer) -> str:
    return one_line(answer.headline or answer.reason, 1500)


def answer_facts(answer: Answer, digits: int = 64) -> list[tuple[str, str]]:
    """The lines below the verdict, each under its label. With fewer digits of a checksum, details go too."""

    def pairs(table: Mapping[str, str], length: int | None = None) -> str:
        return ", ".join(f"{name} {value[:length]}" for name, value in list(table.items())[:MAX_PAIRS])

    allowed = "" if answer.allowed_error is None else f" (allowed: {answer.allowed_error:.3g})"
    figures = [] if answer.largest_error is None else [f"largest error {answer.largest_error:.3g}{allowed}"]
    figures += [] if answer.cosine is None else [f"cosine similarity {answer.cosine:.6f}"]
    figures += [] if answer.top1 is None else [f"top-1 agreement {answer.top1:.1%}"]
    versions = {name: value if digits == 64 else value.partition(" (")[0] for name, value in answer.versions.items()}
    rows = [
        *answer.notes.items(),
        ("Compared with", answer.compared_with),
        ("Measured", ", ".join(figures)),
        ("SHA-256", pairs(answer.model_sha256 | answer.input_sha256, digits)),
        ("Versions", pairs(versions)),
        ("Settings", pairs(answer.settings)),
        ("Date", answer.date),
        ("Next", answer.advice),
    ]
    return [(label, one_line(value, 3000)) for label, value in rows if value]


def answer_lines(answer: Answer, digits: int = 64) -> list[str]:
    return [f"{one_line(label)}: {value}" for label, value in answer_facts(answer, digits)]
