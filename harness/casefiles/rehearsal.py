"""Runs a case's scripts in the warm workers before anyone else does, since one that misleads costs trust."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from archdiff.harness.casefiles import foreign
from archdiff.harness.casefiles.standalone import judging
from archdiff.harness.casefiles.standalone.draft import draft_of
from archdiff.harness.casefiles.standalone.literals import TooLarge
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.guests import adapter_on
from archdiff.harness.execution.messages import Outcome
from archdiff.harness.execution.session import START_SECONDS, StartFailed
from archdiff.harness.execution.symptoms import outline
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.mistakes import mistaken
from archdiff.harness.guest.relay import Relayed
from archdiff.harness.triage.likeness import says_the_same
from archdiff.harness.triage.provoke import TRIES_IF_INTERMITTENT
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.results import Finding
from archdiff.reports.wording import one_line

SCRIPT = "script"
"""The request's type, and the feature that a worker must list for it."""
REPRO = "repro.py"


class Rehearsal:
    def __init__(self, executor: Executor, sighting: Sighting) -> None:
        self._executor, self._finding, self._trial = executor, sighting.finding, sighting.trial
        self._needs_history = bool(sighting.earlier)
        self._target = self._trial.ran_in[0]
        # The control of wasm32 has no Node to run them in.
        has_control = self._target.control != self._target and not self._target.is_wasm
        self._control = self._target.control if has_control else None

    def of_repro(self, case: Mapping[str, bytes]) -> Finding:
        """The finding with what the case's repro.py did."""
        try:
            note, misleads = self._repro({REPRO: case[REPRO], **case})
        except Unavailable as error:
            note, misleads = f"It was not run: {one_line(str(error), 300)}", False
        return replace(self._finding, repro=note, repro_misleads=misleads)

    def _repro(self, files: Mapping[str, bytes]) -> tuple[str, bool]:
        target, control, trial = self._target, self._control, self._trial
        outcome = self._run(target, files)
        if not self._shows_fault(outcome, "SystemExit"):
            return f"It misleads: on {target.name} it {_did(outcome)}, and so does not show this fault.", True
        fails = f"It fails on {target.name}"
        if control is None:
            return f"{fails}.", False
        if trial.route.preparation() and trial.route.reader != trial.route.on_control.reader:
            return f"{fails}. Its model is compiled for {trial.route.reader}, so the control cannot run it.", False
        try:
            other = self._run(control, files)
        except (Unavailable, StartFailed):
            return f"{fails}. The control could not run it.", False
        on_control = f"the control, {control.name}"
        if not self._control_should_pass:
            if other.status == "ok" and self._finding.shared:
                return f"It misleads: it passes on {on_control}, which shares the fault.", True
            return f"{fails}, and {'passes' if other.status == 'ok' else 'also'} on {on_control}.", False
        if other.status == "ok":
            return f"{fails}, and passes on {on_control}.", False
        return f"It misleads: it does not tell {target.name} from {on_control}, where it {_did(other)}.", True

    @property
    def _control_should_pass(self) -> bool:
        """A device's fault is told from the CPU, but the script names the device on the control too."""
        return not self._finding.shared and self._finding.cause not in ("unknown", "device")

    def standalone(self) -> str:
        """The script for ISSUE.md, or an empty text unless it was seen to show the fault."""
        trial = self._trial
        if issubclass(adapter_on(*trial.ran_in), Relayed):
            return self._in_its_own_language()
        if self._needs_history or (draft := draft_of(_as_called(trial))) is None:
            return ""

        def ran(place: Target, ending: str = "") -> Outcome:
            return self._run(place, {"issue.py": draft.given_files(ending).encode(), **draft.files})

        try:
            if not self._shows_fault(ran(self._target), "AssertionError"):
                return ""
            if trial.comparison and ran(self._target, judging.against_seen(trial)).status != "ok":
                return ""
            if self._control and self._control_should_pass and ran(self._control).status != "ok":
                return ""
        except (Unavailable, StartFailed, TooLarge):
            return ""
        return draft.text

    def _in_its_own_language(self) -> str:
        if self._needs_history or (program := foreign.program_for(_as_called(self._trial))) is None:
            return ""
        try:
            outcome = self._run(self._target, {foreign.file_name(program.text): program.text.encode()})
        except Unavailable:
            return ""
        is_alike = program.claim is None or program.claim.is_broken_alike(outcome.message)
        return program.text if is_alike and self._shows_fault(outcome, "AssertionError") else ""

    def _run(self, place: Target, files: Mapping[str, bytes]) -> Outcome:
        session = self._executor.guests.session(place, self._trial.tool)
        if SCRIPT not in session.features:
            raise Unavailable(f"The worker of {session.name} runs no scripts.")
        request = replace(self._trial.request, type=SCRIPT, files=files, inputs={}, before=())
        # A script is one stage, and has a load and a run for each set of inputs in it.
        stages = 1 if self._trial.verdict == "timeout" else 2
        request = replace(request, timeout=stages * request.timeout * (1 + len(self._trial.request.before)))
        if issubclass(adapter_on(place, self._trial.tool), Relayed) and stages > 1:  # it starts a process of its own
            request = replace(request, timeout=request.timeout + START_SECONDS)
        if self._needs_history:  # a user's process has no past
            session.retire_worker()
        for _ in range(TRIES_IF_INTERMITTENT if self._finding.stability == "intermittent" else 1):
            if (outcome := session.call(request)).status != "ok":
                break
        return outcome

    def _shows_fault(self, outcome: Outcome, on_mismatch: str) -> bool:
        """`on_mismatch` is the exception by which the script says that an output is wrong."""
        seen = self._trial.outcome
        if seen.status in ("crash", "timeout"):
            return outcome.status == seen.status
        if outcome.status != "error":
            return False
        if seen.status == "ok":
            return outcome.message.startswith(f"{on_mismatch}:")
        return says_the_same(outline(outcome.message), outline(seen.message))


def _as_called(trial: Trial) -> Trial:
    artifact = trial.artifact
    if not (artifact.mistake and trial.outcome.stage == "run"):
        return trial
    return replace(trial, artifact=replace(artifact, inputs=mistaken(artifact.inputs, artifact.mistake)))


def _did(outcome: Outcome) -> str:
    return "passes" if outcome.status == "ok" else f"ends with {one_line(outcome.message, 200)!r}"
