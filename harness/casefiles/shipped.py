"""archdiff's own regression cases, which are the models of its known findings."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import cast

from archdiff.harness.casefiles.stored import StoredCase
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.triage.entries import Entry
from archdiff.harness.triage.sighting import Precedent
from archdiff.reports.results import Cause, Finding


def case_name(runtime: str, cause: str, ops: Iterable[str], id: str) -> str:
    words = "-".join([runtime, cause, *list(dict.fromkeys(ops))[:3]])
    return f"{re.sub('[^a-z0-9]+', '-', words.lower())[:80].strip('-')}-{id}"


def name_of(entry: Entry) -> str:
    return case_name(entry.runtime, entry.cause, entry.triggers[0].ops, entry.id)


def shipped_case(entry: Entry) -> StoredCase:
    """Its finding gets a verdict and details when the model is run."""
    subject, *twins = entry.subjects
    subject.name, subject.generated = name_of(entry), True
    finding = Finding(
        entry.id,
        "mismatch",
        cast(Cause, entry.cause),
        [],
        shared=entry.shared,
        traits=[entry.root_cause] * bool(entry.root_cause),
        root_cause=entry.root_cause,
        triggers=list(entry.triggers),
        optimizer_pass=entry.optimizer_pass,
        stability="intermittent" if entry.flaky else "stable",
        evidence=[f"It is one of archdiff's own cases, and fails as it did when it was diagnosed on {entry.arch}."],
        arch=entry.arch,
        runtime=entry.runtime,
        format=entry.format,
        device=entry.device,
        threads=entry.threads,
        optimized=entry.optimized,
        pin=entry.pin,
    )
    precedent = Precedent(finding, entry.symptoms, twins[0].graph if twins else None)
    return StoredCase(subject.name, precedent, FORMATS[entry.format], entry.producer or None, subject)
