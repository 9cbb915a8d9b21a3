"""The user's own build is judged against the published ones: Debian's for its architecture, and its release's wheel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from archdiff.harness.config import architectures, distributions
from archdiff.harness.config.targets import Target, native
from archdiff.harness.errors import ArchdiffError
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.images.releases import releases
from archdiff.harness.triage.entries import release
from archdiff.harness.triage.likeness import fails_the_same
from archdiff.harness.triage.place import summary
from archdiff.harness.triage.reruns import Reruns
from archdiff.reports.wording import one_line


class Published:
    def __init__(self, executor: Executor) -> None:
        self._reruns, self._executor = Reruns(executor), executor
        self._obstacles: dict[Route, str] = {}

    def failing_too(self, trial: Trial, tries: int = 1, earlier: Sequence[Request] = ()) -> Trial | None:
        """The trial of a published build that fails or refuses the model in the same way."""
        for other in self._trials(trial) if trial.route.has_own_build and not trial.passed else ():
            for attempt in range(tries):
                if earlier:
                    other = self._reruns.in_fresh_worker(other, earlier)
                elif attempt:
                    other = self._reruns.again(other)
                if fails_the_same(self._reruns, trial, other):
                    return other
        return None

    def running(self, trial: Trial) -> Trial | None:
        return next((other for other in self._trials(trial) if other.passed), None)

    def evidence(self, trial: Trial) -> list[str]:
        said = [f"The published build, {self.name_of(other)}: {summary(other)}" for other in self._trials(trial)]
        return said or [f"No published build can be had: {one_line(next(filter(None, self._obstacles.values()), ''))}"]

    def name_of(self, trial: Trial) -> str:
        return f"{trial.route.runtime.name} {self._executor.version(trial.route)} on {trial.route.target.name}"

    def _trials(self, trial: Trial) -> Iterator[Trial]:
        routes = self._routes(trial.route, trial.artifact.format) if trial.route.has_own_build else ()
        return (self._reruns.run(route, trial.artifact) for route in routes)

    def _routes(self, own: Route, source: str) -> Iterator[Route]:
        """A wheel is fetched only once it is needed. Another release counts only where the same one cannot be had."""
        debian = replace(own, target=_stock(own.target), producer=own.producer and _stock(own.producer))
        version, has_debians = release(self._executor.version(own)), self._starts(debian, source)
        is_same = has_debians and release(self._executor.version(debian)).split(".")[:2] == version.split(".")[:2]
        if is_same:
            yield debian
        wheel = next((each for each in _on_wheels(debian, version) if self._starts(each, source)), None)
        if wheel:
            yield wheel
        if has_debians and not is_same and not (wheel and wheel.target.arch == own.target.arch):
            yield debian

    def _starts(self, route: Route, source: str) -> bool:
        if route not in self._obstacles:
            self._obstacles[route] = route.why_missing(source)
            try:
                self._executor.start(route, source)
            except ArchdiffError as error:
                self._obstacles[route] = str(error)
        return not self._obstacles[route]


def _stock(target: Target) -> Target:
    stock = Target(target.arch.name, target.arch)
    return target if not target.is_own else stock.on_cpu(target.cpu) if target.cpu else stock


def _on_wheels(stock: Route, version: str) -> Iterator[Route]:
    """For the same architecture if there is one, and else for this machine's. OpenCV 4.10.0 is the wheel 4.10.0.84."""
    is_here = stock.target.arch == architectures.host() and not stock.target.cpu
    for place in ([] if is_here else [stock.target]) + [native()] if distributions.find(stock.runtime) else ():
        if fitting := [
            each
            for each in _releases(distributions.require(stock.runtime).name, place)
            if f"{each}.".startswith(f"{version}.")
        ]:
            yield replace(stock, target=place.pinned(stock.runtime, version if version in fitting else fitting[-1]))


@cache
def _releases(wheel: str, place: Target) -> list[str]:
    """An index that does not answer is asked only once."""
    try:
        return releases(wheel, place)
    except ArchdiffError:
        return []
