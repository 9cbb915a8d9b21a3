"""`archdiff test`: a suite on the control, then on each target, and the tests that end differently."""

from __future__ import annotations

import contextlib
import re
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import ArchdiffError, Unavailable, UsageError
from archdiff.harness.images import releases
from archdiff.harness.interrupts import undisturbed
from archdiff.harness.models.tolerance import Bar
from archdiff.harness.progress import Display
from archdiff.harness.suites.arrays import judge_arrays
from archdiff.harness.suites.pairing import counterparts, is_within
from archdiff.harness.suites.places import Place, Places, check_target
from archdiff.harness.suites.side import END, START, Ended, Side
from archdiff.harness.suites.starters import starter_for
from archdiff.reports.folder import claim, locked
from archdiff.reports.journal import Journal
from archdiff.reports.matrix import anything_compared
from archdiff.reports.results import Gap, Part, Report, SuiteTest
from archdiff.reports.suites import headline
from archdiff.reports.wording import clean, counted
from archdiff.reports.write import write_reports

SLOWDOWN = 200
"""How many times the control's CPU time a step may take. QEMU computes IBM Z's floats in software."""
STARTUP_SECONDS = 120
CONTROL_SECONDS = 120
"""For a test on the control, unless the user has set a limit. One that is cut short there cannot be compared."""
UNMEASURED = 10
"""The multiple of the time limit for a step that the control did not take."""
TOLD_AT_ONCE = 10
MOST_GAPS = 10
NOT_COLLECTED = Ended("skipped", "pytest did not collect it here.")
PASSED = Ended("passed")


@dataclass(frozen=True)
class Suite:
    settings: Settings
    targets: Sequence[Target]
    arguments: Sequence[str]
    additions: Sequence[str] = ()
    jobs: int = 1
    bar: Bar = Bar()  # noqa: RUF009 (it is frozen)
    baseline: Sequence[SuiteTest] = ()
    timeout: float | None = None


def run_suite(suite: Suite, folder: Path, display: Display) -> Report:
    for target in suite.targets:
        check_target(target)
    claim(folder)
    with locked(folder), tempfile.TemporaryDirectory(prefix="archdiff-", ignore_cleanup_errors=True) as scratch:
        job = _Job(suite, folder, Path(scratch), display)
        try:
            job.run()
        except (ArchdiffError, KeyboardInterrupt) as error:
            if not job.has_begun:  # an earlier report stays
                raise
            job.report.summary.complete, job.report.summary.error = False, str(error)
        with undisturbed():
            return job.finish()


class _Job:
    def __init__(self, suite: Suite, folder: Path, scratch: Path, display: Display) -> None:
        self._suite, self._folder, self._scratch, self._display = suite, folder, scratch, display
        self._started, self.report = time.monotonic(), Report()
        self._journal: Journal | None = None
        self._known = {_key(test) for test in suite.baseline if test.differs}
        self._controls: dict[Target, Side] = {}
        self._failures = 0

    @property
    def has_begun(self) -> bool:
        return self._journal is not None

    def run(self) -> None:
        suite = self._suite
        self._places = places = Places(suite.settings, suite.additions, self._display)
        for target in suite.targets:
            try:
                here, there = places.prepare(places.sides(target))
            except Unavailable as error:
                if len(suite.targets) == 1:
                    raise
                self._add(Gap(str(error), required=True, arch=target.name, runtime="pytest"))
                continue
            if not self._compare(here, self._control(there)):
                break

    def finish(self) -> Report:
        summary = self.report.summary
        summary.seconds = round(time.monotonic() - self._started, 2)
        summary.parts = [Part(uuid.uuid4().hex, "test", compared=anything_compared(self.report))]
        with contextlib.closing(self._journal or Journal(self._folder)):
            write_reports(self.report, self._folder)
        return self.report

    def _side(self, place: Place, control: Side | None) -> Side:
        suite, spare = self._suite, None
        if not (place.target.is_stock or place.target.is_native):
            spare = self._places.images.environment("pytest", ["pytest"], releases.OWN_PYTHON.version)
        starter = starter_for(place.target, suite.settings, self._display)
        is_usual = control is None and suite.settings.timeout == Settings.timeout
        limits = _Limits(suite.timeout or (CONTROL_SECONDS if is_usual else suite.settings.timeout), control)
        return Side(place, starter, suite.arguments, self._scratch, limits, spare)

    def _control(self, place: Place) -> Side:
        if place.target not in self._controls:
            side = self._side(place, None)
            for _ in self._running(side, f"the control, {place.target.name}"):
                pass
            self._controls[place.target] = side
        return self._controls[place.target]

    def _running(self, side: Side, name: str) -> Generator[str]:
        title, running = f"Running the suite on {name}", side.run(self._suite.jobs)
        with self._display.task(title) as update, contextlib.closing(running):
            for id in running:
                if side.ids:
                    update(f"{len(side.tests):,} of {counted(len(side.ids), 'test')}", len(side.tests) / len(side.ids))
                facts = {**side.place.facts, **side.facts, "engine": side.starter.name}
                self.report.environments[f"pytest@{side.place.target.name}"] = facts
                if id is not None:
                    yield id

    def _compare(self, place: Place, control: Side) -> bool:
        """Returns False once --maxfail is reached."""
        side, name = self._side(place, control), place.target.name
        pairs: dict[str, str] | None = None
        with contextlib.closing(self._running(side, name)) as ids:
            for id in ids:
                pairs = counterparts(side.ids or (), control.ids or ()) if pairs is None else pairs
                there = control.tests.get(pairs.get(id, id)) or control.obstacle_to(id) or NOT_COLLECTED
                self._add_test(id, name, side.tests[id], there)
                if side.maxfail and self._failures >= side.maxfail:
                    self._gap(
                        name, f"It stopped after {counted(self._failures, 'difference')}, as pytest was asked to."
                    )
                    return False
        if side.ids is None and control.ids is None:
            said = control.steps[START].output
            raise UsageError(f"pytest ran no test on either side.{_hint(said)} On the control, it said:\n{said}")
        matched = set((pairs or {}).values())
        for id in (id for id in control.tests if id not in matched):
            self._add_test(id, name, side.obstacle_to(id) or NOT_COLLECTED, control.tests[id])
        self._add_steps(side, control)
        self._note_what_was_not_compared(side, control)
        return True

    def _add_steps(self, side: Side, control: Side) -> None:
        """A collector that stands for no test, since the other side has none in it either."""
        ids = [*(side.ids or ()), *(control.ids or ())]
        for step in dict.fromkeys([*control.obstacles, *side.obstacles]):
            here, there = (each.obstacle_to(step) or PASSED for each in (side, control))
            if here.outcome != there.outcome and not any(is_within(id, step) for id in ids):
                self._add_test(step or "(the start of the session)", side.place.target.name, here, there)
        here, there = (each.steps.get(END, PASSED) for each in (side, control))
        if here.outcome != there.outcome:
            self._add_test(END, side.place.target.name, here, there)

    def _note_what_was_not_compared(self, side: Side, control: Side) -> None:
        name, alike = side.place.target.name, defaultdict[str, list[str]](list)
        for step, there in control.obstacles.items():
            if (here := side.obstacles.get(step)) and here.outcome == there.outcome:
                alike[_last_words(there.output)].append(step)
        for reason, steps in list(alike.items())[:MOST_GAPS]:
            files = steps[0] + f" and {counted(len(steps) - 1, 'other')}" * (len(steps) > 1)
            self._gap(name, f"Neither side could collect {files}: {reason}{_hint(reason)}")
        rows = [test for test in self.report.tests if test.arch == name]
        shared = (_last_words(test.output) for test in rows if test.outcome == test.on_control == "failed")
        for reason, count in Counter(filter(_hint, shared)).most_common(MOST_GAPS):
            self._gap(name, f"{counted(count, 'test')} could run on neither side: {reason}{_hint(reason)}")
        if not (rows or alike):
            self._gap(name, "pytest selected no test. Check its arguments.")
        ours, theirs = (each.place.facts.get("packages", {}) for each in (side, control))
        for package in (each for each in ours if _source(ours[each]) != _source(theirs.get(each, ours[each]))):
            self._gap(name, f"{package} is {ours[package]} here and {theirs[package]} on the control.")

    def _add_test(self, id: str, arch: str, here: Ended, there: Ended) -> None:
        outcome, output, control_output = here.outcome, here.output, there.output
        if outcome == there.outcome == "passed":
            output = control_output = ""
            if here.arrays or there.arrays:
                agree, output = judge_arrays(here.arrays, there.arrays, self._suite.bar)
                if not agree:
                    outcome, output, control_output = "failed", f"{here.output}\n{output}".strip(), there.output
        test = SuiteTest(id, arch, outcome, there.outcome, output, control_output, seconds=round(here.seconds, 3))
        self._add(test := replace(test, known=_key(test) in self._known))
        self._failures += test.fails
        if test.fails and self._failures <= TOLD_AT_ONCE:
            self._display.say(clean(headline(test)))

    def _gap(self, arch: str, reason: str) -> None:
        self._add(Gap(reason, arch=arch, runtime="pytest"))

    def _add(self, entry: SuiteTest | Gap) -> None:
        self._journal = self._journal or Journal(self._folder)
        self._journal.add(entry)
        if isinstance(entry, Gap):
            self.report.gaps.append(entry)
        else:
            self.report.tests.append(entry)


class _Limits:
    """The control has the time limit for each test. The target has that, and more for what the control spent."""

    def __init__(self, timeout: float, control: Side | None) -> None:
        self._timeout, self._control = timeout, control
        self._pairs: dict[str, str] = {}
        self._heaviest = max((each.cpu for each in control.tests.values()), default=0) if control else 0

    def __call__(self, side: Side, step: str, is_test: bool, has_restarted: bool) -> float:
        if step == START or (self._control is None and not is_test):
            least = max(self._timeout, STARTUP_SECONDS)
        else:
            least = self._timeout
        if self._control is None:
            return least
        if side.ids and not self._pairs:
            self._pairs = counterparts(side.ids, self._control.ids or ())
        there = self._control.tests.get(self._pairs.get(step, step)) or self._control.steps.get(step)
        if there is None:
            return max(least, UNMEASURED * self._timeout)
        if there.outcome == "timeout":
            return max(least, there.seconds)
        # A new process must import again, and set up again, what an earlier test did on the control.
        return least + 2 * there.seconds + SLOWDOWN * max(there.cpu, self._heaviest * has_restarted)


def _key(test: SuiteTest) -> tuple[str, ...]:
    return test.test, test.arch, test.outcome, test.on_control


def _source(version: str) -> str:
    """Without the number of a rebuild for one architecture."""
    return re.sub(r"\+b\d+$", "", version)


def _last_words(output: str) -> str:
    errors = re.findall(r"^E {3,7}(\S.*)", output, re.MULTILINE)
    said = next((each for each in reversed(errors) if re.match(r"[\w.]+(Error|Exception)\b", each)), "")
    return (said or "".join(errors[:1]) or "".join(output.splitlines()[-1:]))[:300]


def _hint(reason: str) -> str:
    lacks = re.search("No module named|could not import|unrecognized arguments|fixture .* not found", reason)
    return " (--with adds packages and pytest's plugins.)" * bool(lacks)
