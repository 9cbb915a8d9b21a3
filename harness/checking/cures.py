"""Settings and rewritten files that make a model right on its target. Each is offered only after it was seen to."""

from __future__ import annotations

import contextlib
import itertools
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from archdiff.generators.artifact import Artifact
from archdiff.harness.checking.production import run_sets
from archdiff.harness.errors import Unavailable, UsageError
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.guests import adapter_on
from archdiff.harness.execution.routes import Route
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest.values import Value
from archdiff.harness.models.kind import Files
from archdiff.harness.models.kinds import kind_of
from archdiff.reports.results import Answer, Finding
from archdiff.reports.swap import write_folder

PASS_SEARCH_TIMEOUTS = 4
Change = tuple[str, dict[str, Any]]
"""Advice, and the fields of the route that it changes."""


@dataclass(frozen=True)
class Patient:
    """A model with all that it must get right."""

    executor: Executor
    routes: Sequence[Route]
    artifacts: Sequence[Artifact]
    is_right: Callable[[Sequence[Trial]], bool]
    stateful: bool = False

    def recovers(self, routes: Sequence[Route], files: Files | None = None, fresh: bool = False) -> bool:
        artifacts = [replace(each, files=files or each.files) for each in self.artifacts]
        try:
            runs = (run_sets(self.executor, each, artifacts, fresh or self.stateful) for each in dict.fromkeys(routes))
            return all(map(self.is_right, runs))
        except Unavailable:
            return False


def with_cures(
    answer: Answer,
    patient: Patient,
    failure: Trial,
    finding: Finding | None,
    values: Callable[[], Mapping[str, Value]],
    folder: Path | None,
) -> Answer:
    if not all(each.readings for each in patient.artifacts):
        return answer
    advice, code = next(_settings(patient, failure, finding), ("", ""))
    artifact, mended = patient.artifacts[0], None
    loads = failure.outcome.stage == "run"
    may_help = answer.answer == "unsafe" and answer.cause != "threads"
    everywhere = [*patient.routes, *(each.on_control for each in patient.routes)]
    for rewrite in kind_of(artifact.format).rewrites(artifact, values, loads) if may_help else ():
        if patient.recovers(everywhere, rewrite.files):
            mended = str(_write(folder, answer.case, rewrite.files)) if folder else None
            offer = f"Ship {mended} instead" if mended else "Add --fix DIR to get a mended file"
            proof = f"with {rewrite.change}, the model was right on the target and on the control"
            advice = f"{offer}: {proof}. {'Or: ' * bool(advice)}{advice}".strip()
            break
    return replace(answer, advice=advice or answer.advice, code=code, mended=mended)


def _settings(patient: Patient, failure: Trial, finding: Finding | None) -> Iterator[tuple[str, str]]:
    """The mildest first, each as a sentence and as code."""
    route, cause = failure.route, finding.cause if finding else ""
    if cause == "rerun" and patient.recovers(patient.routes, fresh=True):
        yield "Load the model anew for each input; that way it was right.", ""
    changes: list[Change] = [("Run it on one thread", {"threads": 1})] * (route.threads > 1)
    plainly = "Have it compute in float32" if "precision" in route.runtime.axes else "Switch optimizations off"
    last: list[Change] = []
    if route.unoptimized:
        last += [(plainly, {"optimized": False}), (f"{plainly}, on one thread", {"optimized": False, "threads": 1})]
    if cause == "device":
        last.append(("Run it on the CPU", {"device": "cpu", "optimized": route.without_device.optimized}))
    passes = (
        (f"Switch off the pass {each}", {"disabled_passes": (each,)}) for each in _passes(patient, failure, finding)
    )
    for advice, change in itertools.chain(changes, passes, last):
        if patient.recovers([replace(each, **change) for each in patient.routes]):
            adapter: Any = adapter_on(route.target, route.runtime)  # on wasm32, the code is JavaScript
            code = adapter.code_for(route.format.read_as, change.get("optimized", route.optimized), change)
            yield f"{advice}; that way it was right.", "" if "device" in change else code


def _passes(patient: Patient, failure: Trial, finding: Finding | None) -> Iterator[str]:
    """Those whose switch may cure it. With all of them off, a model can fail in another way, so each is tried alone."""
    route, executor = failure.route, patient.executor
    if finding and finding.optimizer_pass:
        yield finding.optimizer_pass
    bench = route.on_control if finding and finding.shared else route
    plain = bench.unoptimized if route.runtime.passes and (not finding or finding.stability == "stable") else None
    with contextlib.suppress(Unavailable):
        if plain is None or executor.run(plain, failure.artifact).ends_like(failure):
            return
        deadline = time.monotonic() + PASS_SEARCH_TIMEOUTS * executor.settings.timeout
        for name in sorted(route.runtime.passes, key=lambda name: name not in failure.detail):
            if (
                time.monotonic() < deadline
                and executor.run(replace(bench, disabled_passes=(name,)), failure.artifact).passed
            ):
                yield name


def _write(folder: Path, case: str, files: Files) -> Path:
    """Into a folder of its own. A file that is there already is never replaced."""
    stem = case.removesuffix(Path(next(iter(files))).suffix)
    name = re.sub(r"[^\w.+-]+", "_", stem).strip("._")[-100:] or "model"
    try:
        for number in itertools.count(1):
            place = folder / (name if number == 1 else f"{name}-{number}")
            if place.is_symlink() or (place.exists() and not _holds(place, files)):
                continue
            if not place.exists():
                write_folder(place, files)
            break
    except OSError as error:
        raise UsageError(f"Cannot write to --fix {folder}: {error.strerror}. Name another folder.") from error
    return place / next(iter(files))


def _holds(place: Path, files: Files) -> bool:
    return all((place / name).is_file() and (place / name).read_bytes() == data for name, data in files.items())
