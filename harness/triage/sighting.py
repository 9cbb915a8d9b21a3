"""A finding with the model that shows it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from archdiff.generators.graph import Graph
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import Subject
from archdiff.harness.triage.key import Key
from archdiff.reports.results import Finding


@dataclass(frozen=True)
class Sighting:
    finding: Finding
    subject: Subject
    trial: Trial
    earlier: Sequence[Request] = ()
    """What the same worker must run first."""
    bench: Route | None = None
    """The fastest route that shows it, if that is not the trial's."""
    key: Key | None = None
    features: frozenset[str] = frozenset()
    twin: Graph | None = None
    """A graph with the same ops that passes on the bench."""
    is_replayed: bool = False
    """Whether it is a stored case's own finding."""
    here: str = ""
    """Where the model at hand goes wrong, if the finding was first met in another."""
    beside: tuple[Sighting, ...] = ()
    """The further faults of the model at hand."""


@dataclass(frozen=True)
class Precedent:
    """What a stored case was found to be. A replay that fails in the same way needs no new diagnosis."""

    finding: Finding
    symptoms: tuple[str, ...]
    twin: Graph | None = None
    earlier: Sequence[Request] = ()
