"""What an answer is about, exactly enough for someone else to repeat it: files, versions and settings."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path

from archdiff.generators.artifact import Artifact
from archdiff.harness.checking.answers import noted
from archdiff.harness.checking.sets import InputSet
from archdiff.harness.errors import HarnessError
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.account import listed
from archdiff.harness.models.collect import Given
from archdiff.harness.models.kind import Files
from archdiff.reports.codec import write_atomically
from archdiff.reports.results import Answer

CONVERTED = "converted"
BYTE_ORDER = (
    "np.load gives a file from a little-endian machine in that order, and a runtime reads its bytes as they are. "
    'Make each array native before you feed it there, as archdiff does: x = x.astype(x.dtype.newbyteorder("=")).'
)


def checksums(files: Files, path: Path | None = None) -> dict[str, str]:
    """The main file has the name that the user gave it."""
    main = next(iter(files), "")
    own = {main: path.name} if path and path.suffix.lower() == Path(main).suffix else {}
    return {own.get(name, name): hashlib.sha256(data).hexdigest() for name, data in files.items()}


def with_circumstances(answer: Answer, executor: Executor, routes: Sequence[Route]) -> Answer:
    """The date, and the versions and settings of all that took part."""
    route, versions = routes[0], dict(_own_versions())
    keys = [each.key_of(route.runtime) for each in (route.target, route.target.control)]
    started = {key: executor.guests.environments[key] for key in keys if key in executor.guests.environments}
    for key, facts in started.items():
        parts = (f"{name} {facts[name]}" for name in ("python", "numpy", "qemu", "image") if facts.get(name))
        versions[key] = f"{facts['version']} ({', '.join(parts)})"
    settings = {
        "threads": " and ".join(map(str, sorted({each.threads for each in routes}))),
        "optimizations": " and ".join(dict.fromkeys("on" if each.optimized else "off" for each in routes)),
        "device": route.device,
        "format": " and ".join(dict.fromkeys(each.format.name for each in routes)),
        **({"engine": started[keys[0]]["engine"]} if keys[0] in started else {}),
    }
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return replace(answer, date=date, versions=versions | answer.versions, settings=settings | answer.settings)


@cache
def _own_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in ("archdiff", "onnx", "numpy")}


def with_subject(answer: Answer, given: Given, sets: Sequence[InputSet], seed: int, route: Route) -> Answer:
    """The model, the inputs and what became of them."""
    account, made_up = given.account, dict.fromkeys(name for each in sets for name in each.made_up)
    inputs, notes = dict(account.checksums), list(account.notes)
    settings = {key: f"{value:g}" for key, value in asdict(given.model.tolerance.bar).items() if value is not None}
    if made_up:
        digest = hashlib.sha256()
        for each in sets:
            digest.update(Request("", "", {}, {name: each.artifact.inputs[name] for name in each.made_up}).encode(0))
        inputs["made up"], settings["seed"] = digest.hexdigest(), str(seed)
        notes.append(f"Made up: {listed(made_up)}.")
    specs = {spec.name: spec for spec in given.model.inputs or ()}
    firsts = (next(iter(each.artifact.inputs.items()), None) for each in sets if not each.follows)
    rows = account.rows or sum(specs[name].rows_in(data) for name, data in filter(None, firsts))
    if sets:
        source = f" from {listed(account.checksums)}" if account.checksums else ""
        answer = noted(answer, "Inputs", " ".join([f"{rows:,} row{'s' * (rows != 1)}{source}.", *notes]))
    if route.target.arch.byte_order == "big" and answer.answer == "safe":
        answer = noted(answer, "Byte order", BYTE_ORDER)
    return replace(
        answer,
        rows=rows,
        model_sha256=checksums(given.model.files, given.path),
        input_sha256=inputs,
        settings=answer.settings | settings,
    )


def with_case(answer: Answer, artifact: Artifact, has_bar: bool) -> Answer:
    """For an exported case."""
    inputs = hashlib.sha256(Request("", "", {}, artifact.inputs, before=artifact.before).encode(0)).hexdigest()
    answer = (
        noted(answer, "Note", "An exported case keeps its own bounds, so yours were not used.") if has_bar else answer
    )
    return replace(answer, model_sha256=checksums(artifact.files), input_sha256={"stored": inputs})


def keep_converted(report: Path, case: str, files: Files) -> Path:
    """Its checksum is in its name, which is how archdiff knows it for its own."""
    ((name, data),) = files.items()
    stem = re.sub(r"[^\w+-]+", "_", Path(case).stem).strip("_")[-100:] or "model"
    path = report / CONVERTED / f"{stem}-{hashlib.sha256(data).hexdigest()[:12]}{Path(name).suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    except OSError as error:
        raise HarnessError(f"Cannot write {path}: {error.strerror}. Choose another --report-dir.") from error
    return path


def kept_converted(report: Path) -> Iterator[Path]:
    for path in report.glob(f"{CONVERTED}/*-{'[0-9a-f]' * 12}.*"):
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest().startswith(path.stem[-12:]):
            yield path
