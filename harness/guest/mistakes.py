"""The wrong calls of the family bad-call. A model is loaded with its right inputs, and only then called wrongly."""

from __future__ import annotations

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Declined, Job, Runtime


def mistaken(inputs: Mapping[str, Any], mistake: str) -> dict[str, Any]:
    """The inputs, with the mistake made on the first of them."""
    (name, data), *others = inputs.items()
    wrong = {
        "unknown-name": {"no_such_input": data},
        "missing-input": {},
        "lower-rank": {name: np.array(data[..., 0]) if data.ndim and data.size else data},
        "higher-rank": {name: np.stack([data, data], axis=-1)},
        "narrower-dtype": {name: np.ones(data.shape, np.uint8)},
        "wider-dtype": {name: data.astype(np.float64)},
    }
    return wrong[mistake] | dict(others)


def call_wrongly(runtime: Runtime, loaded: Any, job: Job) -> Sequence[Any]:
    try:
        return runtime.run(loaded, replace(job, inputs=mistaken(job.inputs, job.options["mistake"])))
    except LookupError as error:
        *_, (raiser, _) = traceback.walk_tb(error.__traceback__)
        if raiser.f_globals["__name__"] == type(runtime).__module__:
            raise Declined(f"the adapter of {runtime.name} stops this call before the runtime sees it") from error
        raise
