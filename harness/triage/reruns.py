"""Every rerun of triage goes through here, so that no stage repeats what another has run."""

from __future__ import annotations

import contextlib
import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cachetools import LRUCache

from archdiff.generators.artifact import Artifact, Inexpressible
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.session import Session, StartFailed
from archdiff.harness.execution.trial import Trial
from archdiff.harness.models.subject import Subject

CACHE_BYTES = 16 << 20
ENTRY_BYTES = 8 << 10


class Reruns:
    def __init__(self, executor: Executor, proves_nothing: Callable[[Trial], bool] = lambda trial: False) -> None:
        self.executor, self._proves_nothing = executor, proves_nothing
        self.deadline = math.inf
        """After it, models are no longer minimized, and every rerun is hasty."""
        self._trials: LRUCache[tuple[Route, bytes], Trial] = LRUCache(CACHE_BYTES, _size)
        self._survivors: set[Session] = set()

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    @contextlib.contextmanager
    def hasty(self, is_hasty: bool = True) -> Iterator[None]:
        """Gives the reruns in the block a short time limit, so that a hang among them costs little."""
        before, self.executor.is_hasty = self.executor.is_hasty, is_hasty or self.is_late
        try:
            yield
        finally:
            self.executor.is_hasty = before

    def attempt(self, route: Route, subject: Subject, anew: bool = False) -> Trial | None:
        """None if the model cannot go that way, or if its outcome proves nothing."""
        try:
            trial = (self._anew if anew else self.run)(route, subject.artifact(route.format))
        except (Inexpressible, Unavailable, StartFailed):
            return None
        return None if self._proves_nothing(trial) else trial

    def run(self, route: Route, artifact: Artifact) -> Trial:
        if artifact.nbytes > CACHE_BYTES:
            return self._anew(route, artifact)
        key = route, _digest(artifact)
        trial = self._trials.get(key)
        if trial and (trial.verdict != "timeout" or self.executor.is_hasty):
            return trial if trial.artifact is artifact else replace(trial, artifact=artifact)
        trial = self._anew(route, artifact)
        with contextlib.suppress(ValueError):  # it is larger than the whole cache
            self._trials[key] = trial
        return trial

    def _anew(self, route: Route, artifact: Artifact) -> Trial:
        trial = self.executor.run(route, artifact)
        if trial.missed and trial.tool.fork_safe and not trial.ran_in[0].is_emulated:
            self._survivors.add(self.session(trial))
        return trial

    def retire_workers(self, *failures: Trial) -> None:
        """A failure may have damaged its worker's memory. Those that are cheap to replace get no further model."""
        cheap = (each for each in failures if each.tool.fork_safe and not each.ran_in[0].is_emulated)
        for session in self._survivors.union(map(self.session, cheap)):
            session.retire_worker()
        self._survivors.clear()

    def again(self, trial: Trial) -> Trial:
        """Never from the cache, since it asks whether the outcome is steady."""
        return self._anew(trial.route, trial.artifact).judged_like(trial)

    def in_fresh_worker(self, trial: Trial, earlier: Sequence[Request] = ()) -> Trial:
        self.session(trial).retire_worker()
        for request in earlier:
            self.session(trial).call(request)
        return self.again(trial)

    def forget(self) -> None:
        """After a flaky failure, what was run on the way cannot be trusted."""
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
