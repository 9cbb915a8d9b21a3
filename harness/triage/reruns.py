"""Every rerun of triage goes through here, so that no stage repeats what another has run."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import replace

from cachetools import LRUCache

from archdiff.generators.artifact import Artifact, Inexpressible
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.session import Session
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import Subject

CACHE_BYTES = 16 << 20
ENTRY_BYTES = 8 << 10


class Reruns:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self._trials: LRUCache[tuple[Route, bytes], Trial] = LRUCache(CACHE_BYTES, _size)

    def attempt(self, route: Route, subject: Subject, anew: bool = False) -> Trial | None:
        """None if the model cannot go that way."""
        try:
            return (self.executor.run if anew else self.run)(route, subject.artifact(route.format))
        except (Inexpressible, Unavailable):
            return None

    def run(self, route: Route, artifact: Artifact) -> Trial:
        if artifact.nbytes > CACHE_BYTES:
            return self.executor.run(route, artifact)
        key = route, _digest(artifact)
        if trial := self._trials.get(key):
            return trial if trial.artifact is artifact else replace(trial, artifact=artifact)
        trial = self.executor.run(route, artifact)
        with contextlib.suppress(ValueError):  # it is larger than the whole cache
            self._trials[key] = trial
        return trial

    def again(self, trial: Trial) -> Trial:
        """Never from the cache, since it asks whether the outcome is steady."""
        return self.executor.run(trial.route, trial.artifact).judged_like(trial)

    def in_fresh_worker(self, trial: Trial, earlier: Sequence[Request] = ()) -> Trial:
        self.session(trial).retire_worker()
        for request in earlier:
            self.session(trial).call(request)
        return self.again(trial)

    def forget(self) -> None:
        """After an unsteady failure, what was run on the way cannot be trusted."""
        self._trials.clear()

    def session(self, trial: Trial) -> Session:
        return self.executor.guests.session(*trial.ran_in)


def _digest(artifact: Artifact) -> bytes:
    expected = [(each.dtype.name, each.shape) for each in artifact.expected]  # adapters are told these
    request = Request("", artifact.format, {}, artifact.inputs, artifact.outputs, before=artifact.before)
    digest = hashlib.sha256(request.encode(0) + repr([expected, list(artifact.files)]).encode())
    for data in artifact.files.values():
        digest.update(data)
    return digest.digest()


def _size(trial: Trial) -> int:
    sent = trial.artifact.nbytes + sum(map(len, trial.request.files.values()))
    return ENTRY_BYTES + sent + sum(output.nbytes for output in trial.outcome.outputs)
