"""Which release to try next. Releases are numbers here, from 0 for the oldest, and any of them may be skipped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from archdiff.reports.bisection import Mark

Marks = Mapping[int, Mark]


def next_release(count: int, marks: Marks, suspects: Sequence[int] = (), everything: bool = False) -> int | None:
    """None once both ends of the newest bad stretch are known. `suspects` are likely to be bad, and come first."""
    untried = [index for index in range(count) if index not in marks]
    bad = [index for index in marks if marks[index] == "bad"]
    if not bad and (suspect := next((each for each in suspects if each in untried), None)) is not None:
        return suspect
    newest_judged = max((index for index in marks if marks[index] != "skipped"), default=-1)
    if untried and (everything or untried[-1] > newest_judged):
        return untried[-1]
    if not bad:  # only all of them can show that none has it
        return max(untried, key=lambda index: (min(abs(index - each) for each in marks), index), default=None)
    older_good, first, last, newer_good = _stretch(marks)
    if after := [index for index in untried if last < index < (count if newer_good is None else newer_good)]:
        return after[_step(last - first, after)]
    before = [index for index in reversed(untried) if (-1 if older_good is None else older_good) < index < first]
    return before[_step(last - first, before)] if before else None


def _step(known: int, candidates: Sequence[int]) -> int:
    """Steps grow with the stretch. A leap to the middle could land in an earlier or later spell of the fault."""
    return min(known, len(candidates) // 2)


def ends(marks: Marks) -> tuple[int | None, int | None]:
    """The releases that brought and that fixed the newest bad stretch. Each needs a good one beside it."""
    if "bad" not in marks.values():
        return None, None
    older_good, first, _, newer_good = _stretch(marks)
    return None if older_good is None else first, newer_good


def _stretch(marks: Marks) -> tuple[int | None, int, int, int | None]:
    good, bad = ([index for index in marks if marks[index] == mark] for mark in ("good", "bad"))
    older_good = max((index for index in good if index < max(bad)), default=None)
    first = min(index for index in bad if older_good is None or index > older_good)
    return older_good, first, max(bad), min((index for index in good if index > max(bad)), default=None)
