"""Draws one model from a seed, and shrinks it later, through Hypothesis's interface for outside fuzzers.

A model depends only on its own seed, so work can be sharded, and memory does not grow with the run.
"""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import hypothesis
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase

from archdiff.generators.families import FAMILIES
from archdiff.generators.focus import Focus
from archdiff.generators.model import Model

ENTROPY_BYTES = 8192
SETTINGS = hypothesis.settings(
    hypothesis.settings.get_profile("default"),
    database=None,
    deadline=None,
    derandomize=False,
    print_blob=False,
    report_multiple_bugs=False,
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)


@dataclass(frozen=True)
class Draw:
    family: str
    focus: Focus
    seed: str

    def model(self) -> Model | None:
        """None if the strategy rejected this seed."""
        drawn: list[Model] = []
        _drawer().run(self, drawn.append)
        return drawn[0] if drawn else None

    def shrink(self, still_fails: Callable[[Model], bool], seconds: float) -> Model | None:
        """The simplest model that Hypothesis finds in that time for which `still_fails` holds."""
        deadline = time.monotonic() + seconds
        failing: list[Model] = []
        interruption: list[BaseException] = []

        def check(model: Model) -> None:
            try:
                fails = time.monotonic() < deadline and still_fails(model)
            except Exception as error:  # Hypothesis would take it for the failure that it is shrinking
                interruption.append(error)
                raise _Stop from None
            if fails:
                failing.append(model)
                raise _StillFails
            if time.monotonic() >= deadline:
                raise _Stop

        phases = [hypothesis.Phase.reuse, hypothesis.Phase.shrink]
        test = _Test(hypothesis.settings(SETTINGS, database=InMemoryExampleDatabase(), phases=phases))
        with contextlib.suppress(_StillFails):
            test.run(self, check)
        if failing:
            with contextlib.suppress(_StillFails, _Stop, hypothesis.errors.Flaky):
                test.function()
        if interruption:
            raise interruption[0]
        return min(reversed(failing), key=lambda model: len(model.graph.nodes), default=None)


class _StillFails(Exception):
    pass


class _Stop(BaseException):
    """Hypothesis lets what is no Exception through at once."""


class _Test:
    """One @given function for any family and focus, since making one costs more than a draw."""

    def __init__(self, settings: hypothesis.settings) -> None:
        @settings
        @hypothesis.given(st.data())
        def function(data: st.DataObject) -> None:
            self._consume(data.draw(self._strategy))

        self.function: Callable[[], None] = function
        self._fuzz = function.hypothesis.fuzz_one_input  # type: ignore[attr-defined]

    def run(self, draw: Draw, consume: Callable[[Model], None]) -> None:
        self._strategy, self._consume = FAMILIES[draw.family](draw.focus), consume
        with contextlib.suppress(_Stop):
            self._fuzz(hashlib.shake_128(draw.seed.encode()).digest(ENTROPY_BYTES))


@lru_cache(1)
def _drawer() -> _Test:
    return _Test(SETTINGS)
