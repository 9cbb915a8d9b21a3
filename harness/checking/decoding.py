"""A decoder with a key-value cache is run as generation does: a prompt, and then one token after another."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from archdiff.harness.guest.values import Value
from archdiff.harness.models.kind import ModelFiles
from archdiff.harness.models.spec import InputSpec

STEPS = 4
"""After the prompt."""
Tensors = Mapping[str, Value]


@dataclass(frozen=True)
class Decoder:
    specs: Mapping[str, InputSpec]
    ids: str
    cache: Mapping[str, str]
    """For each input of the cache, the output that renews it."""

    @classmethod
    def of(cls, model: ModelFiles) -> Decoder | None:
        specs, cache = {spec.name: spec for spec in model.inputs or () if spec.shape and not spec.holders}, {}
        for name in (name for name, spec in specs.items() if "past" in name and _growing_axis(spec)):
            spellings = (re.sub(start, "present", name) for start in ("past(_key_values?)?", "past"))
            if output := next((each for each in spellings if each in model.outputs), None):
                cache[name] = output
        tokens = (name for name, spec in specs.items() if spec.dtype.kind in "iu" and len(spec.shape or ()) == 2)
        ids = next((name for name in tokens if not re.search("position|type|mask", name)), None)
        return cls(specs, ids, cache) if ids and cache else None

    def started(self, made: Tensors, given: Tensors, past: int) -> dict[str, Value]:
        """The first step. It makes those of `made` that were not given fit a cache of that length."""
        batch, length = made[self.ids].shape
        inputs = {**made, **self._counters(batch, past, length)}
        for name in self.cache:
            spec, axis = self.specs[name], _growing_axis(self.specs[name])
            shape = [past if at == axis else batch if spec.free(at) else n for at, n in enumerate(made[name].shape)]
            inputs[name] = np.resize(made[name], shape)
        return {**inputs, **given}

    def following(self, inputs: Tensors, outputs: Tensors) -> dict[str, Value]:
        """The step after, with the likeliest token."""
        ids, renewed = inputs[self.ids], self.with_cache(inputs, outputs)
        scores = next((each for name, each in outputs.items() if name not in self.cache.values()), None)
        token = ids[:, -1:]
        if scores is not None and scores.ndim in (2, 3) and len(scores) == len(ids) and scores.size:
            token = scores.reshape(len(ids), -1, scores.shape[-1])[:, -1:].argmax(-1)
        first = min(self.cache, key=lambda name: "encoder" in name)
        counters = self._counters(len(ids), renewed[first].shape[_growing_axis(self.specs[first])], 1)
        for name in counters.keys() & self._named("mask"):  # a given one may hide padding
            counters[name][:, : inputs[name].shape[1]] = inputs[name][:, : counters[name].shape[1]]
        types = {name: inputs[name][..., -1:] for name in self._named("type")}
        token = (token % (self.specs[self.ids].limit or np.iinfo(ids.dtype).max)).astype(ids.dtype)
        return {**renewed, **counters, **types, self.ids: token}

    def with_cache(self, inputs: Tensors, outputs: Tensors) -> dict[str, Value]:
        """An encoder's part of the cache comes only from the first step, and is empty in the later ones."""
        return {**inputs, **{name: outputs[source] for name, source in self.cache.items() if outputs[source].size}}

    def _named(self, word: str) -> set[str]:
        return {name for name in self.specs if word in name and "encoder" not in name and name not in self.cache}

    def _counters(self, batch: int, past: int, length: int) -> dict[str, np.ndarray]:
        found = {}
        for name, spec in self.specs.items():
            rank = len(spec.shape or ())
            if name in self._named("mask") and rank == 2 and spec.free(1):
                found[name] = np.ones((batch, past + length), spec.dtype)
            elif name in self._named("position") and rank <= 2:
                found[name] = np.tile(np.arange(past, past + length, dtype=spec.dtype), (batch, 1)[-rank:])
            elif name in self._named("use_cache") and spec.dtype == bool:
                found[name] = np.full((1,) * rank, past > 0)
        return found


def _growing_axis(spec: InputSpec) -> int:
    """0 if only the batch is free."""
    axes = enumerate(spec.shape or ())
    return max((at for at, size in axes if spec.free(at) and "batch" not in str(size)), default=0)
