"""Advises the newest release, once the whole model was seen to be right on it."""

from __future__ import annotations

from dataclasses import replace

from archdiff.harness.checking.answers import NO_CURE, sentence
from archdiff.harness.checking.cures import Patient
from archdiff.harness.errors import ArchdiffError
from archdiff.harness.execution.trial import Trial
from archdiff.harness.versions.newest import Newest
from archdiff.reports.results import Answer, Finding


def with_upgrade(answer: Answer, patient: Patient, failure: Trial, finding: Finding | None, newest: Newest) -> Answer:
    def noting(text: str) -> Answer:
        return replace(answer, reason=f"{answer.reason} {sentence(text)}")

    # One right run says little about a fault that comes and goes.
    if finding is None or finding.stability != "stable" or not all(each.readings for each in patient.artifacts):
        return answer
    try:
        if (release := newest.worth_trying(failure, finding)) is None:
            return answer
        if newest.is_in_use(release, failure, finding):
            return noting(f"There is no newer release than {release}")
        is_right = patient.recovers([release.taking(each) for each in patient.routes])
    except ArchdiffError as error:
        return noting(f"The newest release was not tried: {error}")
    if not is_right:
        return noting(f"The newest release, {release}, does not get the whole model right either")
    advice = f"Upgrade to {release}; with it the whole model was right on native."
    if not failure.route.target.is_native:
        advice += f" Check it again on {failure.route.target.name} once you have that release there."
    others = "" if answer.advice.startswith(NO_CURE) else f" Or: {answer.advice}"
    return replace(answer, advice=advice + others)
