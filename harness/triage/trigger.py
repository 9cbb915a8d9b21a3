"""Finds what triggers a fault: the features that tell its minimized model from every variant of it that passes."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import get_args

import numpy as np

from archdiff.generators.features import features, ops_of
from archdiff.generators.graph import Encoding, Graph
from archdiff.generators.model import Model
from archdiff.generators.variants import variants
from archdiff.harness.execution.symptoms import failed_check
from archdiff.harness.models.subject import GraphSubject, checked
from archdiff.harness.triage.byteswap import plain_model
from archdiff.harness.triage.minimize import Minimized
from archdiff.harness.triage.reduce import StillFails
from archdiff.harness.triage.reruns import Reruns
from archdiff.reports.results import Trigger

VARIANTS, VARIANTS_IF_DEAR, VARIANTS_IF_HUNG = 72, 20, 3
TELLING_GAIN = 2.5
LARGE_BYTES = 1 << 18
Features = frozenset[str]


def holds(trigger: Trigger, minimized: Graph, has: Collection[str]) -> bool:
    """`has` are the graph's features."""
    return {*trigger.ops} in (set(), {*ops_of(minimized)}) and all(each in has for each in trigger.features)


def trigger_and_twin(reruns: Reruns, case: Minimized, still_fails: StillFails) -> tuple[Trigger, Graph | None]:
    """The twin is the passing variant that is most like the model. An op that is always wrong has none."""
    small, trial, diagnosis = case.parts
    assert isinstance(small, GraphSubject)
    own, bench = features(small.model), diagnosis.bench
    traits = tuple(each for each in case.small.traits if each in own)
    in_any_op = (diagnosis.root_cause,) if diagnosis.root_cause else traits * _is_in_any_op(reruns, case, traits)
    is_dear = bench.runtime.slow or bench.steps(bench.format.written) or small.nbytes > LARGE_BYTES
    enough = 0 if in_any_op or trial.verdict == "timeout" else VARIANTS_IF_DEAR if is_dear else VARIANTS
    valid = filter(None, (checked(small.name, graph) for graph in variants(small.model, bench.format.dialect)))
    subjects = (each for each in valid if is_telling(each.model))
    passing: dict[Features, Graph] = {}
    failing: list[Features] = []
    for number, subject in enumerate(islice(subjects, VARIANTS_IF_HUNG if trial.verdict == "timeout" else VARIANTS)):
        if passing and number >= enough:
            break
        if (fails := still_fails(subject)) is False:
            passing.setdefault(frozenset(features(subject.model)), subject.graph)
        elif fails and not in_any_op:
            failing.append(frozenset(features(subject.model)))
    trigger = (
        Trigger((), in_any_op)
        if in_any_op
        else Trigger(ops_of(small.graph), telling_apart(own, traits, [*passing], failing))
    )
    nearest = sorted(passing, key=lambda each: (each >= {*trigger.features}, len(each.symmetric_difference(own))))
    return trigger, passing[nearest[0]] if nearest else None


def is_telling(model: Model) -> bool:
    """A result that is empty, all zero or decided by rounding would pass on a broken kernel too."""
    for x in model.readings[0]:
        if x.value.dtype.kind != "f":
            if x.value.size:
                return True
        elif (np.isfinite(x.value) & (np.abs(x.value) > (0 if x.error is None else 4 * x.error))).any():
            return True
    return False


def _is_in_any_op(reruns: Reruns, case: Minimized, traits: Sequence[str]) -> bool:
    """So it is if one check in the runtime's source fails, or if not even the plainest model can have an encoding."""
    if case.trial.verdict == "error" and failed_check(case.trial.symptom):
        return True
    if not (encoding := next((each for each in get_args(Encoding) if (f"{each} constant",) == traits), None)):
        return False
    plain = (GraphSubject("plain", plain_model(each)) for each in (encoding, "raw"))
    encoded, raw = (reruns.attempt(case.diagnosis.bench, each) for each in plain)
    return bool(encoded and encoded.failed and raw and raw.passed)


def telling_apart(
    own: Mapping[str, float], traits: Sequence[str], passing: Sequence[Features], failing: Sequence[Features]
) -> tuple[str, ...]:
    """Adds one of `own` at a time to the traits, by its information gain, until no passing model has them all.

    A few models that have the traits may pass by chance, as where an attribute happens to change nothing.
    """
    chosen, mine = list(traits), frozenset(own)
    if passing and not traits and all(each >= mine for each in passing):  # only its values tell it from those
        return tuple(each for each, weight in own.items() if weight == min(own.values()))
    passing = [each for each in passing if not each >= mine]
    # A failing model that is unlike this one says more about what the two need.
    worth = {each: min(1, 0.25 + 2 * len(each ^ mine) / len(mine)) for each in failing}
    while passing := [each for each in passing if each.issuperset(chosen)]:
        worth = {each: value for each, value in worth.items() if each.issuperset(chosen)}
        gain, best = max(((own[each] * _gain(each, passing, worth), each) for each in own), key=lambda pair: pair[0])
        if traits and gain < TELLING_GAIN and 2 * len(passing) <= len(worth):
            break
        chosen.append(best)
    return tuple(chosen)


def _gain(feature: str, passing: Sequence[Features], failing: Mapping[Features, float]) -> float:
    """FOIL's: how much surer a failure is with the feature, summed over the failing models that have it."""
    if (still_pass := sum(feature in each for each in passing)) == len(passing):
        return -math.inf
    before, after = 1 + sum(failing.values()), 1 + sum(worth for each, worth in failing.items() if feature in each)
    return after * math.log(after / (after + still_pass) * (before + len(passing)) / before)
