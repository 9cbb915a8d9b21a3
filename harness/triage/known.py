"""Marks the findings that are known. An entry takes only what has its trigger, and only while it proves itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from archdiff.generators.features import features, ops_of
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.triage import confirm, signatures
from archdiff.harness.triage.entries import Entry, entry_of, read_entries, shipped_entries
from archdiff.harness.triage.key import OUT_OF_TIME
from archdiff.harness.triage.likeness import is_among, symptom_of
from archdiff.harness.triage.reruns import Reruns
from archdiff.harness.triage.sighting import Sighting
from archdiff.harness.triage.trigger import holds
from archdiff.reports.results import Cell, Finding, Unseen
from archdiff.reports.wording import title

IN_BASELINE = "It is in the baseline"
TELLING_CAUSES = ("byte-order", "threads", "rerun", "device", "optimizer")
"""The others only say where a fault was seen, which depends on the machine and the control."""


class Index:
    """Entries by runtime, and by an id or an op that their findings must have."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries, self._by_word = entries, defaultdict[tuple[str, str], list[Entry]](list)
        for entry in entries:
            firsts = [each.ops[:1] for each in entry.triggers] + [entry.ops[:1]] * bool(entry.signature)
            ops = ["".join(each).lower() if "".join(each).isalnum() else "" for each in firsts]
            for word in {entry.id, *entry.ids, *ops}:
                self._by_word[entry.runtime, word].append(entry)

    def candidates(self, sighting: Sighting) -> Iterator[Entry]:
        """The entries that take the sighting if they apply, its own first."""
        finding, graph, ids = sighting.finding, sighting.subject.graph, signatures.ids_of(sighting)
        words = [finding.id, *sorted(ids), *map(str.lower, (*finding.ops, *(ops_of(graph) if graph else ()))), ""]
        for entry in dict.fromkeys(each for word in words for each in self._by_word.get((finding.runtime, word), ())):
            if entry.triggers:
                yield from [entry] * _has_trigger(entry, sighting)
            elif ids & {entry.id, *entry.ids} or (entry.signature and signatures.covers(entry.signature, sighting)):
                yield from [entry] * entry.is_for(finding.version)


@cache
def shipped_index(runtime: str) -> Index:
    return Index(shipped_entries(runtime))


class KnownFindings:
    def __init__(
        self,
        own: Sequence[Entry] = (),
        baseline: Sequence[Finding] = (),
        cases: Mapping[str, Path] | None = None,
        marks_upstreams: bool = False,
    ) -> None:
        """`cases` has the baseline's case folders. With `marks_upstreams`, shipped and inherited faults are known."""
        self._own, self._marks_upstreams = Index(own), marks_upstreams
        baseline = [each for each in baseline if OUT_OF_TIME not in each.traits]  # it could stand for any fault
        self._earlier = Index([_from_baseline(each, (cases or {}).get(each.id)) for each in baseline])
        self.baseline = [each for each in baseline if not each.known or each.reason.startswith(IN_BASELINE)]
        """Its findings that nothing else explained."""
        self._accepted = {each.id for each in own} | {each.id for each in self.baseline}
        self._proofs: dict[tuple[Entry, Route], Trial | None] = {}

    def marked(self, sighting: Sighting, reruns: Reruns) -> Sighting:
        finding = sighting.finding
        inherited = finding.inherited and self._marks_upstreams
        marked = replace(finding, known=inherited, inherited=inherited, reason=finding.reason * inherited, known_as="")
        shipped = shipped_index(finding.runtime) if self._marks_upstreams else Index(())
        for index in (self._own, self._earlier, shipped) if finding.regression else (self._own, shipped, self._earlier):
            if entry := next(
                (each for each in index.candidates(sighting) if self.applies(each, sighting, reruns)), None
            ):
                only_explains = finding.regression and index is shipped
                marked = replace(marked, known=not only_explains, reason=entry.reason, known_as=entry.id)
                break
        return replace(sighting, finding=marked)

    def accepts(self, finding: Finding) -> bool:
        """Whether the user's own file or baseline has taken it."""
        return finding.known and finding.known_as in self._accepted

    def applies(self, entry: Entry, sighting: Sighting, reruns: Reruns) -> bool:
        """Its model must fail as this one does, and its twin must pass."""
        if not entry.model:
            return True
        trial, bench = sighting.trial, sighting.bench or sighting.trial.route
        if sighting.finding.is_shared and not bench.has_own_build:  # the target may fail the twin for another reason
            bench = bench.on_control
        proof = self._proofs[entry, bench] = self._proofs.get((entry, bench)) or _proof(entry, bench, sighting, reruns)
        return bool(proof and (entry.symptoms != ("error",) or proof.symptom == trial.symptom))

    def unseen(self, cells: Iterable[Cell], seen: Collection[str], replayed: Collection[str]) -> list[Unseen]:
        """A run meets few of the shipped faults or of the baseline's, so those count only if their case has passed."""
        ran = {(cell.runtime, cell.version, cell.arch) for cell in cells}
        places = {(runtime, arch) for runtime, _, arch in ran} if replayed and self._marks_upstreams else ()
        passed = [each for runtime, arch in sorted(places) for each in shipped_entries(runtime) if each.arch == arch]
        passed += [each for each in self._earlier.entries if each.id in self._accepted]
        expected = {each.id: each for each in passed if each.id in replayed}
        for entry in self._own.entries:
            archs = () if entry.shared else entry.archs or [entry.arch] * bool(entry.arch)
            if any(entry.runtime == name and entry.is_for(v) and arch in (archs or [arch]) for name, v, arch in ran):
                expected[entry.id] = entry
        gone = (each for each in expected.values() if not any(id in seen for id in (each.id, *each.ids)))
        return [Unseen(each.id, each.runtime, each.reason) for each in gone]


def load_known(path: Path, baseline: Sequence[Finding], cases: Mapping[str, Path]) -> KnownFindings:
    return KnownFindings(read_entries(path) if path.exists() else (), baseline, cases, marks_upstreams=True)


def _from_baseline(finding: Finding, case: Path | None) -> Entry:
    """It holds on any version. A remembered finding has no case, so its triggers stand without proof."""
    reason = (finding.known and finding.reason) or f"{IN_BASELINE}: {title(finding)}"
    entry = entry_of(replace(finding, id="0" * 8, aliases=[], version=""), case, reason)
    entry.id, entry.ids = finding.id, tuple(finding.aliases)
    return entry


def _has_trigger(entry: Entry, sighting: Sighting) -> bool:
    finding, graph = sighting.finding, sighting.subject.graph
    if finding.root_cause != entry.root_cause or FORMATS[entry.format].dialect != sighting.trial.route.format.dialect:
        return False
    if entry.root_cause or graph is None:
        return bool(entry.root_cause)
    causes = {each if each in TELLING_CAUSES else "" for each in (entry.cause, finding.cause) if each != "unknown"}
    passes = {entry.optimizer_pass, finding.optimizer_pass} - {""}
    if len(causes) > 1 or len(passes) > 1 or (entry.shared and not finding.is_shared):
        return False
    met = [each for each in entry.triggers if holds(each, graph, sighting.features)]
    if not (met and is_among(symptom_of(finding.verdict, finding.symptom), entry.symptoms)):
        return False
    # A failure that takes more than the entry's model has is another fault.
    more = {*finding.traits}.difference(*(each.features for each in met))
    return not more or any(more <= {*features(model.model)} for model in entry.subjects[:1])


def _proof(entry: Entry, bench: Route, sighting: Sighting, reruns: Reruns) -> Trial | None:
    """The failure of the entry's model, if its twin passes."""
    route, (model, *twins) = replace(bench, threads=max(bench.threads, entry.threads)), entry.subjects
    if not all((trial := reruns.attempt(route, twin)) and trial.passed for twin in twins):
        return None
    if sighting.subject.graph is model.graph:
        return sighting.trial
    for attempt in range(confirm.tries_for(sighting.trial) if entry.flaky or entry.threads > 1 else 1):
        trial = (other := reruns.attempt(route, model, anew=attempt > 0)) and other.judged_like(sighting.trial)
        if trial and trial.failed and is_among(symptom_of(trial.verdict, trial.symptom), entry.symptoms):
            return trial
    return None
