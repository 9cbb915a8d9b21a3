"""Makes a sighting fit to file: its script is run, and the newest release is asked."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from archdiff.harness.casefiles.rehearsal import Rehearsal
from archdiff.harness.casefiles.standalone.drafts import Script
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.trial import Trial
from archdiff.harness.triage.sighting import Sighting
from archdiff.harness.versions.newest import Newest

LEARNED = ("newest", "fixed_in_newest", "repro", "repro_misleads")


@dataclass(frozen=True)
class _Notes:
    fields: dict[str, Any]
    script: Script | None


class Review:
    def __init__(self, executor: Executor) -> None:
        self._executor, self.newest = executor, Newest(executor)
        self.asks_about_known = False
        """Whether known and replayed findings go to the newest release too."""
        self.rehearses_replays = False
        """Whether a replayed finding is treated as a new one, however dear that is."""
        # Triage hands out one trial for all sightings of a fault.
        self._notes: WeakKeyDictionary[Trial, _Notes] = WeakKeyDictionary()

    def of(self, sighting: Sighting) -> tuple[Sighting, Script | None]:
        """The sighting with all that was learned, and the script that was run for it."""
        if sighting.trial not in self._notes:
            self._notes[sighting.trial] = self._study(sighting)
        notes = self._notes[sighting.trial]
        return replace(sighting, finding=replace(sighting.finding, **notes.fields)), notes.script

    def _study(self, sighting: Sighting) -> _Notes:
        finding, script = replace(sighting.finding, newest="", fixed_in_newest=None), None
        is_replayed = sighting.is_replayed and not self.rehearses_replays
        if self.asks_about_known or not (finding.known or is_replayed):
            finding = self.newest.judged(replace(sighting, finding=finding))
        # Each run of a hang or of a slow runtime takes seconds, which a fault that has been filed is not worth.
        if (
            not is_replayed
            or finding.is_ports
            or not (finding.verdict == "timeout" or sighting.trial.route.runtime.slow)
        ):
            finding, script = Rehearsal(self._executor, replace(sighting, finding=finding)).best()
        elif not finding.repro_misleads:  # it was about another place
            finding = replace(finding, repro="")
        return _Notes({name: getattr(finding, name) for name in LEARNED}, script)
