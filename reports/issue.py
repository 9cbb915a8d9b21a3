"""A finding as a bug report for the runtime's maintainers, who do not know archdiff."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from archdiff.reports import wording
from archdiff.reports.markdown import block, code, table
from archdiff.reports.results import Finding

_ONLY_OURS = ("Seen", "Known", "Signature")


def issue_text(finding: Finding, environments: Mapping[str, Mapping[str, Any]]) -> str:
    """`environments` holds what each guest said of itself, under names such as "opencv@s390x" or "control"."""
    facts = [(label, code(value, 600)) for label, value in wording.facts(finding) if label not in _ONLY_OURS]
    differences = [line for entry in finding.differences[:8] for line in wording.difference_lines(entry)]
    sections = {
        "Model": wording.model_lines(finding.model),
        "Expected against actual": differences,
        "Message": wording.last_lines(finding.message),
        "What was tried": [wording.one_line(sentence, 600) for sentence in finding.evidence],
        "Native stack": [wording.one_line(frame, 300) for frame in finding.stack[:30]],
        "Stderr": wording.last_lines(finding.stderr),
    }
    parts = [f"# {code(wording.title(finding))}", "\n".join(f"- **{label}:** {value}" for label, value in facts)]
    parts += [f"## {heading}\n\n{block(lines)}" for heading, lines in sections.items() if lines]
    parts += [
        "## To reproduce",
        "The attached folder holds the model, its inputs and the expected outputs. Its `repro.py` needs only numpy "
        f"and {code(finding.runtime)}, and fails as long as the fault is there. On {code(finding.arch)}, run:",
        block(["python3 repro.py"]),
    ]
    if any(environments.values()):
        parts += ["## Environment", _environments(environments)]
    parts.append(f"Found by archdiff, a differential tester for ML runtimes, as finding {code(finding.id)}.")
    return "\n\n".join(parts) + "\n"


def _environments(environments: Mapping[str, Mapping[str, Any]]) -> str:
    keys = dict.fromkeys(key for facts in environments.values() for key in facts)
    rows = [[code(key), *(_value(facts.get(key, "")) for facts in environments.values())] for key in keys]
    return table(["", *map(code, environments)], rows)


def _value(value: Any) -> str:
    return code(value if isinstance(value, str) else json.dumps(value, default=str), 400)
