"""Runs a model as production does: several sets of inputs on one load, and on several threads more than once."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Job, Placement, Runtime
from archdiff.harness.guest.mistakes import call_wrongly
from archdiff.harness.guest.values import Layout, Value, flatten

RACE_RUNS, RACE_SECONDS, RACE_RESULTS = 32, 0.5, 4
"""On several threads a set runs again and again, until one of these is reached."""
SECOND_RUN_SECONDS = 10
Run = tuple[int, list[Layout] | None, list[np.ndarray]]
"""The number of a set of inputs, and its outputs."""


def _call(runtime: Runtime, loaded: Any, job: Job) -> Sequence[Any]:
    return runtime.run(loaded, job)


def runs(
    runtime: Runtime,
    job: Job,
    before: Sequence[Mapping[str, Value]],
    enter: Callable[[str], object] = str,
    placed: Callable[[Placement], object] = str,
) -> Iterator[Run]:
    """The sets in `before` come first. A result is left out if the same set has given it already."""
    loaded, run = None, call_wrongly if "mistake" in job.options else _call
    for index, inputs in enumerate([*before, job.inputs]):
        each = job if index == len(before) else replace(job, inputs=inputs)
        seen, started = list[Any](), time.monotonic()
        for count in range(RACE_RUNS if job.threads > 1 else 1):
            patience = RACE_SECONDS if count > 1 else SECOND_RUN_SECONDS
            if count and (time.monotonic() - started > patience or len(seen) == RACE_RESULTS):
                break
            if fresh := not ((index or count) and runtime.reusable):
                enter("load")
                loaded = runtime.load(each)
            enter("run")
            # A runtime may write into its inputs, and an output may be a view of memory that goes with the model.
            fed = replace(each, inputs=copy.deepcopy(inputs)) if job.threads > 1 else each
            layouts, views = flatten(run(runtime, loaded, fed))
            tensors = [np.array(view) for view in views]
            if fresh and "device" in job.options:
                placed(runtime.placement(loaded, each))
            result = [each.tolist() if each.dtype.hasobject else each.tobytes() for each in tensors if job.threads > 1]
            if result not in seen:
                seen.append(result)
                yield index, layouts, tensors
