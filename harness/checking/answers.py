"""Puts the result of a check into an answer's words."""

from __future__ import annotations

import re
from dataclasses import replace

from archdiff.harness.execution.trial import Trial
from archdiff.harness.triage.faults import Sighting
from archdiff.harness.triage.pipeline import Triage
from archdiff.reports.results import Answer
from archdiff.reports.wording import CAUSES, one_line, ops_of

NO_CURE = "No cure that was tried worked."
REAL_INPUTS = "Give real inputs with --input, or other sizes with --shape."
EXPECTED_OUTPUTS = "Name another architecture, or give it expected outputs in a case folder."


def sentence(text: str) -> str:
    return one_line(text, 600).rstrip(".") + "."


def _gist(message: str) -> str:
    """A runtime's message without the C++ file and function that raised it."""
    return one_line(re.sub(r"\S+\.(cc|cpp|h):\d+ ([\w:<>*& ]+\([^()]*\)( const)?)?", "", message), 300)


def undecided(blank: Answer, reason: str, advice: str = "") -> Answer:
    return replace(blank, answer="undecided", reason=reason, advice=advice)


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
    parts = [what, f"The cause is {finding.cause}: {CAUSES[finding.cause]}"]
    if finding.ops:
        parts.append(f"It goes wrong in {sighting.here or finding.first_wrong_node or ops_of(finding)}")
    if finding.shared and (control := trial.route.target.control) != trial.route.target:
        parts.append(f"The control on {control.name} shares the fault, so the architecture is not to blame")
    if finding.known:
        parts.append(f"The fault is known: {finding.reason}")
    advice = f"{NO_CURE} Finding {finding.id} in the report has a case to send to its maintainers."
    return replace(
        blank,
        answer="unsafe",
        reason=" ".join(map(sentence, parts)),
        cause=finding.cause,
        advice=advice,
        finding=finding.id,
        accepted=triage.known.accepts(finding) or (triage.only_port and not finding.is_ports),
    )
