"""Chooses a case's script by running drafts in the warm workers, since one that misleads costs trust."""

from __future__ import annotations

from dataclasses import replace

from archdiff.harness.casefiles.contents import Contents
from archdiff.harness.casefiles.standalone.drafts import Script, drafts, with_adapter
from archdiff.harness.casefiles.standalone.judging import reports_what_was_seen
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.guests import adapter_on
from archdiff.harness.execution.messages import Outcome
from archdiff.harness.execution.session import START_SECONDS, StartFailed
from archdiff.harness.execution.symptoms import outline
from archdiff.harness.guest.relay import Relayed
from archdiff.harness.triage.likeness import says_the_same
from archdiff.harness.triage.provoke import TRIES_IF_INTERMITTENT
from archdiff.harness.triage.sighting import Sighting
from archdiff.reports.results import Finding
from archdiff.reports.wording import one_line

SCRIPT = "script"
"""The request's type, and the feature that a worker must list for it."""
COMPLAINTS = ("SystemExit:", "AssertionError:")
"""How a script says that an output is wrong, in Python and in other languages."""


class Rehearsal:
    def __init__(self, executor: Executor, sighting: Sighting) -> None:
        self._executor, self._sighting, self._contents = executor, sighting, Contents(sighting.trial)
        self._finding, self._trial = sighting.finding, sighting.trial

    def best(self) -> tuple[Finding, Script]:
        """The first short script that shows the fault, or else the adapter's, and the finding with what it did."""
        for script in drafts(self._sighting, self._contents):
            try:
                note, misleads = self._judged(script)
            except Unavailable:
                continue
            if not misleads:
                return replace(self._finding, repro=note, repro_misleads=False), script
        script = with_adapter(self._sighting, self._contents)
        return self.of(script), script

    def of(self, script: Script) -> Finding:
        """The finding with what the script did."""
        try:
            note, misleads = self._judged(script)
        except Unavailable as error:
            note, misleads = f"It was not run: {one_line(str(error), 300)}", False
        return replace(self._finding, repro=note, repro_misleads=misleads)

    def _judged(self, script: Script) -> tuple[str, bool]:
        target, route = script.place[0], self._trial.route
        outcome = self._run(target, script)
        misled = f"It misleads: on {target.name} it {_did(outcome)}, and so does not show this fault.", True
        if not self._shows_fault(outcome):
            return misled
        fails = f"It fails on {target.name}"
        # Other calls than the adapter's can be wrong for a reason of their own, such as another layout.
        is_sure = (
            script.is_adapters or not self._trial.comparison or reports_what_was_seen(self._trial, outcome.message)
        )
        if target.control == target or target.is_wasm:  # the control of wasm32 has no Node to run it in
            return (f"{fails}.", False) if is_sure else misled
        if route.preparation() and route.reader != route.on_control.reader:
            note = f"{fails}. Its model is compiled for {route.reader}, so the control cannot run it."
            return (note, False) if is_sure else misled
        try:
            other = self._run(target.control, script)
        except (Unavailable, StartFailed):
            return (f"{fails}. The control could not run it.", False) if is_sure else misled
        on_control = f"the control, {target.control.name}"
        if other.status == "ok":
            if self._finding.shared:
                return f"It misleads: it passes on {on_control}, which shares the fault.", True
            return f"{fails}, and passes on {on_control}.", False
        if outcome.status in ("crash", "timeout") and other.status == "error":
            return f"{fails}. On {on_control}, it only {_did(other)}.", False
        if self._control_should_pass:
            return f"It misleads: it does not tell {target.name} from {on_control}, where it {_did(other)}.", True
        return (f"{fails}, and also on {on_control}.", False) if is_sure else misled

    @property
    def _control_should_pass(self) -> bool:
        """A device's fault is told from the CPU, but the script names the device on the control too."""
        return not self._finding.shared and self._finding.cause not in ("unknown", "device")

    def _run(self, place: Target, script: Script) -> Outcome:
        tool, trial = script.place[1], self._trial
        session = self._executor.guests.session(place, tool)
        if SCRIPT not in session.features:
            raise Unavailable(f"The worker of {session.name} runs no scripts.")
        files = {script.name: script.text.encode(), **({} if script.stands_alone else self._contents.files)}
        request = replace(trial.request, type=SCRIPT, files=files, inputs={}, before=())
        # A script is one stage, and has a load and a run for each set of inputs in it.
        stages = 1 if trial.verdict == "timeout" else 2
        request = replace(request, timeout=stages * request.timeout * (1 + len(trial.request.before)))
        if issubclass(adapter_on(place, tool), Relayed) and stages > 1:  # it starts a process of its own
            request = replace(request, timeout=request.timeout + START_SECONDS)
        if self._sighting.earlier:  # a user's process has no past
            session.retire_worker()
        for _ in range(TRIES_IF_INTERMITTENT if self._finding.stability == "intermittent" else 1):
            if (outcome := session.call(request)).status != "ok":
                break
        return outcome

    def _shows_fault(self, outcome: Outcome) -> bool:
        seen = self._trial.outcome
        if seen.status in ("crash", "timeout"):
            return outcome.status == seen.status
        if outcome.status != "error":
            return False
        if seen.status == "ok":
            return outcome.message.startswith(COMPLAINTS)
        return says_the_same(outline(outcome.message), outline(seen.message))


def _did(outcome: Outcome) -> str:
    return "passes" if outcome.status == "ok" else f"ends with {one_line(outcome.message, 200)!r}"
