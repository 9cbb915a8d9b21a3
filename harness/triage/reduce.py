"""Cuts a failing model down, for as long as it fails in the same way and there is time."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from archdiff.generators import storage
from archdiff.generators.model import Model
from archdiff.harness.subjects import GraphSubject, Subject

StillFails = Callable[[Subject], bool | None]
"""None means that the model proves nothing, as when the format or the runtime cannot take it."""

TRY_EACH_NODE_UP_TO = 12
OUT_OF_TIME = "Shrinking ran out of time; the setting shrink_seconds gives it more."


@dataclass(frozen=True)
class Reduced:
    subject: Subject
    traits: tuple[str, ...] = ()
    unfinished: str = ""
    """Why it may not be minimal."""


def reduce(subject: Subject, still_fails: StillFails, seconds: float) -> Reduced:
    deadline = time.monotonic() + seconds

    def in_time(candidate: Subject | None) -> bool | None:
        return still_fails(candidate) if candidate and time.monotonic() < deadline else None

    traits: set[str] = set()
    while time.monotonic() < deadline:
        subject = _fewest_nodes(subject, in_time, deadline)
        if (graph := subject.as_graph()) and in_time(graph):
            subject = graph
        plainer, traits = _plainest(subject, in_time)
        if plainer is subject or plainer.size == 1:
            return Reduced(plainer, tuple(sorted(traits)), "" if time.monotonic() < deadline else OUT_OF_TIME)
        subject = plainer
    return Reduced(subject, tuple(sorted(traits)), OUT_OF_TIME)


def _fewest_nodes(subject: Subject, fails: Callable[[Subject | None], bool | None], deadline: float) -> Subject:
    if 1 < subject.size <= TRY_EACH_NODE_UP_TO:
        for index in range(subject.size):
            if fails(alone := subject.cut([index])) and alone:
                return alone
    chunk = subject.size // 2
    while chunk and time.monotonic() < deadline:
        # From the end, so that the first wrong node is what stays.
        end, shrank = subject.size, False
        while end > 0 and time.monotonic() < deadline:
            start = max(end - chunk, 0)
            if smaller := _without(subject, range(start, end), fails):
                subject, shrank = smaller, True
            end = min(start, subject.size)
        chunk = min(chunk if shrank and chunk == 1 else chunk // 2, subject.size // 2)
    return subject


def _without(
    subject: Subject, removed: Sequence[int], fails: Callable[[Subject | None], bool | None]
) -> Subject | None:
    kept = [index for index in range(subject.size) if index not in removed]
    for keep_uses in (False, True) if len(removed) == 1 and len(kept) > 1 else (False,):
        if kept and fails(smaller := subject.cut(kept, keep_uses)):
            return smaller
    return None


def _plainest(subject: Subject, fails: StillFails) -> tuple[Subject, set[str]]:
    """The subject after every edit that keeps it failing, and the traits of the edits that did not."""
    visited = set()
    while True:
        traits = set()
        visited.add(_text(subject))
        for plainer, trait in subject.edits():
            verdict = fails(plainer)
            if verdict and _text(plainer) in visited:  # edits may undo each other
                continue
            if verdict:
                subject = plainer
                break
            if verdict is not None and trait:
                traits.add(trait)
        else:
            return subject, traits


def _text(subject: Subject) -> bytes:
    return storage.dumps(subject.graph) if subject.graph else b""


def shrink_with_hypothesis(
    original: Subject, small: Subject, still_fails: StillFails, seconds: float
) -> Subject | None:
    """Hypothesis also shrinks shapes and values. Keeping the small model's ops stops it drifting to another fault."""
    if original.draw is None or original.graph is None or small.graph is None:
        return None
    needed = Counter(node.op for node in small.graph.nodes)
    if not needed <= Counter(node.op for node in original.graph.nodes):
        return None

    def fails(model: Model) -> bool:
        has_ops = needed <= Counter(node.op for node in model.graph.nodes)
        return has_ops and bool(still_fails(GraphSubject(original.name, model)))

    model = original.draw.shrink(fails, seconds)
    return GraphSubject(original.name, model) if model else None
