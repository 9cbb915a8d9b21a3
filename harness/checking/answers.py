"""Puts the result of a check into an answer's words."""

from __future__ import annotations

import re
from dataclasses import replace

from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.precision import SHORTER
from archdiff.harness.triage.pipeline import Triage
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.results import Answer
from archdiff.reports.wording import CAUSES, one_line, ops_of

NO_CURE = "No cure that was tried worked."
REAL_INPUTS = "Give real inputs with --input, or other sizes with --shape."
EXPECTED_OUTPUTS = "Name another architecture, or give its expected outputs with --expect."
MORE_MEMORY = "Raise memory_mb in the settings, or give smaller inputs."


def sentence(text: str) -> str:
    return one_line(text, 600).rstrip(".") + "."


def _gist(message: str) -> str:
    """A runtime's message without the C++ file and function that raised it."""
    return one_line(re.sub(r"\S+\.(cc|cpp|h):\d+ ([\w:<>*& ]+\([^()]*\)( const)?)?", "", message), 300)


def undecided(blank: Answer, reason: str, advice: str = "") -> Answer:
    return replace(blank, answer="undecided", reason=reason, headline="", notes={}, advice=advice)


def noted(answer: Answer, label: str, text: str) -> Answer:
    """With one more labelled line. The reason goes on holding all of it, for programs."""
    notes = answer.notes | {label: f"{answer.notes.get(label, '')} {text}".strip()}
    return replace(answer, headline=answer.headline or answer.reason, reason=f"{answer.reason} {text}", notes=notes)


def refused(blank: Answer, trial: Trial) -> Answer:
    """The runtime, or archdiff's adapter for it, says that it cannot take the model."""
    said = sentence(_gist(trial.detail))
    if trial.outcome.declined:
        return undecided(blank, f"archdiff could not run it: {said}", "Try another --runtime.")
    advice = "Use a release of the runtime that has what it lacks, or export the model without it."
    return replace(
        blank, answer="unsafe", cause="runtime", reason=f"{trial.tool.name} refuses it: {said}", advice=advice
    )


def failed(blank: Answer, trial: Trial, sighting: Sighting, triage: Triage) -> Answer:
    finding = sighting.finding
    doing = {"convert": "is converted", "load": "loads", "run": "runs"}[trial.outcome.stage]
    what = {
        "mismatch": f"Its outputs are wrong: {trial.detail}",
        "crash": f"It crashes as it {doing} ({trial.outcome.signal or trial.detail})",
        "timeout": f"It hangs as it {doing}",
    }.get(trial.verdict, f"It fails as it {doing}: {_gist(trial.detail)}")
    parts = [("Cause", f"The cause is {finding.cause}: {CAUSES[finding.cause]}")]
    if trial.artifact.precision in SHORTER:
        parts.append(("Cause", f"{trial.route.runtime.name} computes it in {trial.artifact.precision} there"))
    if finding.shared and (control := trial.route.target.control) != trial.route.target:
        parts.append(("Cause", f"The control on {control.name} shares the fault, so the architecture is not to blame"))
    if finding.ops:
        parts.append(("Where", f"It goes wrong in {sighting.here or finding.first_wrong_node or ops_of(finding)}"))
    if finding.known:
        parts.append(("Known", f"The fault is known: {finding.reason}"))
    advice = f"{NO_CURE} Finding {finding.id} in the report has a case to send to its maintainers."
    answer = replace(
        blank,
        answer="unsafe",
        reason=sentence(what),
        cause=finding.cause,
        advice=advice,
        finding=finding.id,
        accepted=triage.known.accepts(finding) or (triage.only_port and not finding.is_ports),
    )
    for label, text in parts:
        answer = noted(answer, label, sentence(text))
    return answer
