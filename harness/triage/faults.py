"""The faults that a run has met, so that each is studied once and reported once."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.session import HISTORY, MAX_REMEMBERED_BYTES
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import Subject
from archdiff.harness.triage.known import Entry, KnownFindings
from archdiff.reports.matching import covers, is_erratic
from archdiff.reports.results import Finding, Signature


@dataclass(frozen=True)
class Sighting:
    """A finding with the model that shows it."""

    finding: Finding
    subject: Subject
    trial: Trial
    earlier: Sequence[Request] = ()
    """What the same worker must run first."""
    here: str = ""
    """Where the model at hand goes wrong, if the finding was first met in another."""
    form: Signature | None = None
    """The signature that took the model at hand. A fault has several if entries are joined by `same_as`."""


class Faults:
    def __init__(self, known: KnownFindings) -> None:
        self._known = known
        self._by_id: dict[tuple[str, str], Sighting] = {}
        """By id and version, since a case must show the version that it names."""
        self._forms: dict[tuple[str, str], dict[Signature, Sighting]] = defaultdict(dict)
        """By runtime and version."""
        self._spoilers: deque[tuple[Mapping[str, bytes], Sighting]] = deque(maxlen=HISTORY)
        """The last models that showed a fault which corrupts memory."""

    def note_model(self, request: Request, sighting: Sighting) -> None:
        """Only an entry can say that a fault corrupts memory. A finding with no cause may be anything."""
        form, is_remembered = sighting.form, sum(map(len, request.files.values())) <= MAX_REMEMBERED_BYTES
        entries = self._known.entries_for(sighting.finding) if is_remembered and form and is_erratic(form) else ()
        if any(entry.signature == form for entry in entries):
            self._spoilers.append((request.files, sighting))

    def spoiler_in(self, earlier: Sequence[Request]) -> Sighting | None:
        """If a failure needs only one such model before it, it is that model's fault."""
        return next((each for files, each in self._spoilers if [files] == [one.files for one in earlier]), None)

    def with_id_of(self, finding: Finding) -> Sighting | None:
        return self._by_id.get((finding.id, finding.version))

    def of(self, runtime: str, version: str) -> list[tuple[Signature, Sighting]]:
        return list(self._forms[runtime, version].items())

    def file(self, finding: Finding, study: Callable[[Finding], Sighting]) -> Sighting:
        """Files a new id under the fault whose signature covers it, or else as a fault of its own."""
        entry = self._known.entry_for(finding)
        if other := self._filed_with_another(finding, entry):
            return other
        sighting = study(finding)
        # In the format's own ops it may turn out to be known.
        entry = entry or self._known.entry_for(sighting.finding)
        if entry and (other := self._filed_with_another(finding, entry)):
            return other
        if entry:
            known = replace(sighting.finding, id=entry.fault_id, aliases=[], known=True, reason=entry.reason)
            sighting = replace(sighting, finding=known)
        return self._filed_under(sighting, finding, entry)

    def _filed_with_another(self, finding: Finding, entry: Entry | None) -> Sighting | None:
        for signature, other in self.of(finding.runtime, finding.version):
            if other.finding.id == entry.fault_id if entry else not other.finding.known and covers(signature, finding):
                return self._filed_under(other, finding, entry)
        return None

    def _filed_under(self, fault: Sighting, finding: Finding, entry: Entry | None) -> Sighting:
        ids = {*fault.finding.aliases, finding.id, *([entry.id] if entry else [])}
        fault.finding.aliases[:] = sorted(ids - {fault.finding.id})
        form = (entry.signature if entry else None) or fault.form or finding.signature
        sighting = self._by_id[finding.id, finding.version] = replace(fault, form=form)
        if form:
            self._forms[finding.runtime, finding.version].setdefault(form, sighting)
        return sighting
