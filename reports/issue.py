"""A finding as a bug report for the runtime's maintainers, who do not know archdiff."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from archdiff.reports import wording
from archdiff.reports.diagnosis import headline
from archdiff.reports.markdown import block, code, table
from archdiff.reports.results import Finding

_ONLY_OURS = ("Seen", "Known", "Resembles", "repro.py", "Whose", "Runtime", "Architecture")
_LANGUAGES = {"repro.py": "python", "Repro.java": "java", "repro.mjs": "javascript"}


def issue_text(
    finding: Finding, environments: Mapping[str, Mapping[str, Any]], name: str = "repro.py", script: str = ""
) -> str:
    """`environments` holds what each guest said of itself, by names such as "opencv@s390x".

    With a `script` of that `name`, which holds the model and shows the fault, the text needs no attachment.
    """
    facts = [(label, code(value, 600)) for label, value in wording.facts(finding) if label not in _ONLY_OURS]
    differences = [line for entry in finding.differences[:8] for line in wording.difference_lines(entry)]
    model = wording.model_lines(finding.model)
    sections = {
        "Model": [] if all(line in script for line in model) else model,
        "Expected against actual": differences,
        "Message": [] if script and differences else wording.last_lines(finding.message),
        "What was tried": [wording.one_line(sentence, 600) for sentence in finding.evidence],
        "Native stack": [wording.one_line(frame, 300) for frame in finding.stack[:30]],
        "Stderr": wording.last_lines(finding.stderr),
    }
    listed = "\n".join(f"- **{label}:** {value}" for label, value in facts)
    details = [f"## {heading}\n\n{block(lines)}" for heading, lines in sections.items() if lines]
    parts = [f"# {code(headline(finding), 500)}", _summary(finding, environments), "## To reproduce"]
    if script:
        parts += [block(script.rstrip("\n").split("\n"), _LANGUAGES[name]), code(finding.repro, 600)]
    else:
        parts += _with_attachment(finding)
    parts += ["## Expected", _expected(finding), "## Actual", _actual(finding), "## Details", listed, *details]
    if finding.repro_misleads:
        parts.append(f"Do not rely on the `repro.py` in this finding's folder. {code(finding.repro, 600)}")
    if any(environments.values()):
        parts += ["<details><summary>Environment</summary>", _environments(environments), "</details>"]
    parts.append(f"Found by archdiff, a differential tester for ML runtimes, as finding {code(finding.id)}.")
    return "\n\n".join(filter(None, parts)) + "\n"


def _with_attachment(finding: Finding) -> list[str]:
    claim = "" if finding.repro_misleads else ", and fails as long as the fault is there"
    return [
        "The attached folder holds the model, its inputs and the expected outputs. Its `repro.py` needs only numpy "
        f"and {code(finding.runtime)}{claim}. On {code(finding.arch)}, run:",
        block(["python3 repro.py"]),
    ]


def _summary(finding: Finding, environments: Mapping[str, Mapping[str, Any]]) -> str:
    own = environments.get(f"{finding.pinned_runtime}@{finding.arch}", {})
    place = own.get("machine", finding.arch) if finding.arch == "native" else finding.arch
    beside = f", with Python {code(own['python'])} and numpy {code(own['numpy'])}" if "python" in own else ""
    beside = f", with {code(own['platform'])}" if "platform" in own else beside
    said = [f"This happens with {code(f'{finding.runtime} {finding.version}')} on {code(place)}{beside}."]
    if own.get("emulated"):
        said.append("That machine was emulated by QEMU.")
    if finding.regression:
        said.append("The published build does not fail so.")
    elif finding.is_ports and finding.cause in ("byte-order", "architecture"):
        controls = [name.partition("@")[2] for name in environments if name.startswith(f"{finding.pinned_runtime}@")]
        others = [each for each in controls if each not in (finding.arch, finding.producer)]
        said += [f"The same version does not fail so on {code(each)}." for each in others[:1]]
    if finding.producer not in ("native", finding.arch):
        said.append(f"The model's file was written on {code(finding.producer)}.")
    if finding.optimizer_pass:
        said.append(f"The optimizer's pass {code(finding.optimizer_pass)} brings it about.")
    if finding.newest and finding.fixed_in_newest is not None:
        said.append(f"The newest release {'is right' if finding.fixed_in_newest else 'has the fault'}.")
    return " ".join(said)


def _expected(finding: Finding) -> str:
    if "BadCall" in finding.graph_ops:
        return "The model is valid and the call is not, so the runtime should raise an error that says so."
    if finding.verdict != "mismatch":
        return "The model is valid, so it should load and run."
    for each in finding.differences[:1]:
        said = f"The output {code(each.output)} should be {code(each.expected_type)}"
        samples = [f", with {code(value)} at {code(index)}" for index, value, _, _ in each.samples[:1]]
        return f"{said}{''.join(samples)}."
    return "The script's last check should pass."


def _actual(finding: Finding) -> str:
    doing = {"convert": "converted", "load": "loaded"}.get(finding.stage, "run")
    if finding.verdict == "crash":
        return f"The process dies as the model is {doing}: {code(finding.signal or finding.message)}."
    if finding.verdict == "timeout":
        return f"It hangs as the model is {doing}."
    if finding.verdict == "error":
        return f"It raises an error as the model is {doing}: {code(finding.message, 600)}"
    for each in finding.differences[:1]:
        if each.expected_type != each.actual_type or not each.samples:
            return f"It is {code(each.actual_type)}."
        index, _, actual, _ = each.samples[0]
        return f"It has {code(actual)} at {code(index)}. {each.wrong:,} of its {each.total:,} elements are wrong."
    return f"It fails: {code(finding.message, 600)}"


def _environments(environments: Mapping[str, Mapping[str, Any]]) -> str:
    keys = dict.fromkeys(key for facts in environments.values() for key in facts)
    rows = [[code(key), *(_value(facts.get(key, "")) for facts in environments.values())] for key in keys]
    return table(["", *map(code, environments)], rows)


def _value(value: Any) -> str:
    return code(value if isinstance(value, str) else json.dumps(value, default=str), 400)
