"""Makes a sighting fit to file: its scripts are run, and the newest release is asked."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from archdiff.harness.casefiles.pack import runnable_files
from archdiff.harness.casefiles.rehearsal import Rehearsal
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.trial import Trial
from archdiff.harness.triage.sighting import Sighting
from archdiff.harness.versions.newest import Newest

LEARNED = ("newest", "fixed_in_newest", "repro", "repro_misleads")


@dataclass(frozen=True)
class _Notes:
    fields: dict[str, Any]
    script: str


class Review:
    def __init__(self, executor: Executor) -> None:
        self._executor, self.newest = executor, Newest(executor)
        self.asks_about_known = False
        """Whether known and replayed findings go to the newest release too."""
        self.rehearses_replays = False
        """The scripts of a stored case were run when it was made, but a shipped one has none yet."""
        # Triage hands out one trial for all sightings of a fault.
        self._notes: WeakKeyDictionary[Trial, _Notes] = WeakKeyDictionary()

    def of(self, sighting: Sighting) -> tuple[Sighting, str]:
        """The sighting with all that was learned, and the script for its ISSUE.md if it has one."""
        if sighting.trial not in self._notes:
            self._notes[sighting.trial] = self._study(sighting)
        notes = self._notes[sighting.trial]
        return replace(sighting, finding=replace(sighting.finding, **notes.fields)), notes.script

    def _study(self, sighting: Sighting) -> _Notes:
        finding, script = replace(sighting.finding, newest="", fixed_in_newest=None), ""
        is_replayed = sighting.is_replayed and not self.rehearses_replays
        if self.asks_about_known or not (finding.known or is_replayed):
            finding = self.newest.judged(replace(sighting, finding=finding))
        if not is_replayed:
            rehearsal = Rehearsal(self._executor, replace(sighting, finding=finding))
            finding = rehearsal.of_repro(runnable_files(sighting))
            script = "" if finding.known else rehearsal.standalone()  # a known fault has been filed
        elif not finding.repro_misleads:  # it was about another place
            finding = replace(finding, repro="")
        return _Notes({name: getattr(finding, name) for name in LEARNED}, script)
