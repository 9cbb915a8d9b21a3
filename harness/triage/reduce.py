"""Cuts a failing model down, generated or given, for as long as it fails in the same way.

Every step lowers the subject's complexity, and steps are tried in a fixed order. So reduction ends by itself, at a
model that no step improves, and the clock has no say in which one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from archdiff.generators.model import Model
from archdiff.harness.models.subject import GraphSubject, Subject

StillFails = Callable[[Subject], bool | None]
"""None means that the model proves nothing, as when the format or the runtime cannot take it."""

TRY_EACH_NODE_UP_TO = 12
EFFORT = 2000
"""Only a large model whose failure needs most of its nodes uses this up."""
OUT_OF_EFFORT = "Minimizing stopped at its limit of reruns; a shrink_seconds above 20 in the settings raises it."


@dataclass(frozen=True)
class Reduced:
    subject: Subject
    traits: tuple[str, ...] = ()
    unfinished: str = ""
    """Why it may not be minimal."""


def reduce(subject: Subject, still_fails: StillFails, effort: int = EFFORT, only_cuts: bool = False) -> Reduced:
    """A rerun costs one unit of `effort`, and one more for each MiB of its model."""
    reducer = _Reducer(still_fails, effort)
    while True:
        subject = reducer.fewest_nodes(subject)
        plainer, traits = (subject, set()) if only_cuts else reducer.plainest(subject)
        if plainer is subject or plainer.size == 1:
            return Reduced(plainer, tuple(sorted(traits)), "" if reducer.effort > 0 else OUT_OF_EFFORT)
        subject = plainer


class _Reducer:
    def __init__(self, still_fails: StillFails, effort: int) -> None:
        self._still_fails, self.effort = still_fails, effort

    def _fails(self, candidate: Subject | None) -> bool | None:
        if candidate is None or self.effort <= 0:
            return None
        self.effort -= 1 + (candidate.nbytes >> 20)
        return self._still_fails(candidate)

    def fewest_nodes(self, subject: Subject) -> Subject:
        if 1 < subject.size <= TRY_EACH_NODE_UP_TO:
            for index in range(subject.size):
                if (alone := subject.cut([index])) and self._fails(alone):
                    return alone
        chunk = subject.size // 2
        while chunk and self.effort > 0:
            # From the end, so that the first wrong node is what stays.
            end, shrank = subject.size, False
            while end > 0 and self.effort > 0:
                start = max(end - chunk, 0)
                if smaller := self._without(subject, range(start, end)):
                    subject, shrank = smaller, True
                end = min(start, subject.size)
            chunk = min(chunk if shrank and chunk == 1 else chunk // 2, subject.size // 2)
        return subject

    def _without(self, subject: Subject, removed: Sequence[int]) -> Subject | None:
        kept = [index for index in range(subject.size) if index not in removed]
        for keep_uses in (False, True) if len(removed) == 1 and len(kept) > 1 else (False,):
            if kept and self._fails(smaller := subject.cut(kept, keep_uses)):
                return smaller
        return None

    def plainest(self, subject: Subject) -> tuple[Subject, set[str]]:
        """The subject after every edit that keeps it failing, and the traits of the edits that did not."""
        while True:
            traits = set()
            for plainer, trait in subject.edits():
                lower = plainer.complexity < subject.complexity
                verdict = self._fails(plainer) if lower or trait else None
                if verdict and lower:
                    subject = plainer
                    break
                if verdict is False and trait:
                    traits.add(trait)
            else:
                return subject, traits


def shrink_with_hypothesis(original: Subject, small: Subject, still_fails: StillFails, tries: int) -> Subject | None:
    """Hypothesis also shrinks shapes and values. Keeping the small model's ops stops it drifting to another fault."""
    if original.draw is None or original.graph is None or small.graph is None:
        return None
    needed = Counter(node.op for node in small.graph.nodes)
    if not needed <= Counter(node.op for node in original.graph.nodes):
        return None

    def fails(model: Model) -> bool:
        has_ops = needed <= Counter(node.op for node in model.graph.nodes)
        return has_ops and bool(still_fails(GraphSubject(original.name, model)))

    model = original.draw.shrink(fails, tries)
    return GraphSubject(original.name, model) if model else None
