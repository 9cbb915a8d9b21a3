"""Draws one model from a seed, and shrinks it later, through Hypothesis's interface for outside fuzzers.

A model depends only on its own seed, so work can be sharded, and memory does not grow with the run.
"""

from __future__ import annotations

import contextlib
import hashlib
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from unittest import mock

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir, storage_directory
from hypothesis.database import InMemoryExampleDatabase
from hypothesis.internal.conjecture.providers import HypothesisProvider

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

    def shrink(self, still_fails: Callable[[Model], bool], tries: int) -> Model | None:
        """The simplest model that Hypothesis finds in that many tries for which `still_fails` holds."""
        remaining = iter(range(tries))
        failing: list[Model] = []
        interruption: list[BaseException] = []

        def check(model: Model) -> None:
            if next(remaining, None) is None:
                raise _Stop
            try:
                fails = still_fails(model)
            except Exception as error:  # Hypothesis would take it for the failure that it is shrinking
                interruption.append(error)
                raise _Stop from None
            if fails:
                failing.append(model)
                raise _StillFails

        phases = [hypothesis.Phase.reuse, hypothesis.Phase.shrink]
        test = _Test(hypothesis.settings(SETTINGS, database=InMemoryExampleDatabase(), phases=phases))
        with contextlib.suppress(_StillFails):
            test.run(self, check)
        if failing:
            ends = contextlib.suppress(_StillFails, _Stop, hypothesis.errors.Flaky)
            with _own_storage(), _without_constants(), ends:
                test.function()
        if interruption:
            raise interruption[0]
        return min(reversed(failing), key=lambda model: len(model.graph.nodes), default=None)


@lru_cache(256)
def can_draw(family: str, focus: Focus) -> bool:
    """Whether the family gives models under this focus. It gives none if the consumer lacks all that it is about."""
    models = filter(None, (Draw(family, focus, f"trial/{number}").model() for number in range(8)))
    return len(list(islice(models, 2))) == 2


class _StillFails(Exception):
    pass


class _Stop(BaseException):
    """Hypothesis lets what is no Exception through at once."""


class _Test:
    """One @given function for any family and focus, since making one costs more than a draw."""

    def __init__(self, settings: hypothesis.settings) -> None:
        @settings
        @hypothesis.seed(0)  # the shrinker makes random choices too
        @hypothesis.given(st.data())
        def function(data: st.DataObject) -> None:
            self._consume(data.draw(self._strategy))

        self.function: Callable[[], None] = function
        self._fuzz = function.hypothesis.fuzz_one_input  # type: ignore[attr-defined]

    def run(self, draw: Draw, consume: Callable[[Model], None]) -> None:
        self._strategy, self._consume = FAMILIES[draw.family](draw.focus), consume
        with _own_storage(), contextlib.suppress(_Stop):
            self._fuzz(hashlib.shake_128(draw.seed.encode()).digest(ENTROPY_BYTES))


@contextlib.contextmanager
def _own_storage() -> Iterator[None]:
    """Hypothesis would keep its caches in the working folder. The user's own tests still get theirs."""
    usual = storage_directory(intent_to_write=False)
    set_hypothesis_home_dir(_scratch().name)
    try:
        yield
    finally:
        set_hypothesis_home_dir(getattr(usual, "path", usual))  # type: ignore[arg-type]


def _without_constants() -> contextlib.AbstractContextManager[object]:
    """Hypothesis would draw numbers from the source of whatever is imported, which differs between installations."""
    return mock.patch.object(HypothesisProvider, "_maybe_draw_constant", lambda *given, **named: None, create=True)


@lru_cache(1)
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="archdiff-")


@lru_cache(1)
def _drawer() -> _Test:
    return _Test(SETTINGS)
