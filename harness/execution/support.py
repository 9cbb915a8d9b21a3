"""Asks a runtime which opsets, ops and dtypes it has, so that no model is wasted on others."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import msgspec

from archdiff import generators
from archdiff.generators import storage
from archdiff.generators.artifact import Inexpressible
from archdiff.generators.copying import SPECIAL_TYPES, TYPE_BLIND
from archdiff.generators.dtypes import NAMES
from archdiff.generators.focus import NEWEST_OPSET, OLDEST_OPSET, Focus
from archdiff.generators.model import Model
from archdiff.generators.probes import probe_models, single_op_model, special_probes
from archdiff.generators.registry import all_ops
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.subject import GraphSubject
from archdiff.reports.codec import write_atomically

VERSION = 3
GLUE = ("Cast", "Reshape", "Transpose")
"""Most models need these. A runtime built against a newer onnx accepts opsets for which it has no such kernels."""


@dataclass
class Support:
    """A probe's name is its op with a dtype, a version or an opset, such as "Conv:float32"."""

    max_opset: int = OLDEST_OPSET
    avoid: set[tuple[str, str]] = field(default_factory=set)
    passed: list[str] = field(default_factory=list)
    others: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The verdict and the graph of each probe that did not pass."""

    def focus(self, dialect: str) -> Focus:
        return Focus(dialect, self.max_opset, frozenset(self.avoid))

    def subject(self, name: str) -> GraphSubject:
        return GraphSubject(f"probe-{name}", Model.of(storage.loads(self.others[name][1].encode())), generated=True)


class Supports:
    """A published build is asked once. The user's own is asked in each run, since it changes under one version."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._asked: dict[tuple[object, ...], Support] = {}

    def of(self, route: Route) -> Support:
        """One answer serves all routes to a runtime in one family of formats."""
        key = route.runtime, route.target, route.format.dialect
        if key not in self._asked:
            plain = replace(route, producer=None, device="cpu", threads=1, optimized=not route.runtime.has_optimizer)
            ask = _probe if route.target.is_own else _remembered
            self._asked[key] = ask(self._executor, _fastest(self._executor, plain))
        return self._asked[key]


def _remembered(executor: Executor, route: Route) -> Support:
    version = executor.start(route, route.format.written)
    guest = executor.guests.environments.get(route.target.key_of(route.runtime), {})
    adapter = Path(inspect.getfile(route.runtime)).read_bytes()
    build = version, route.target, guest.get("packages"), guest.get("wheels")
    recipe = VERSION, build, route.format.name, adapter, NEWEST_OPSET, sorted(all_ops()), _generators()
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    path = executor.settings.cache / "support" / f"{route.runtime.name}-{digest}.json"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Support)
    support = _probe(executor, route)
    with contextlib.suppress(OSError):  # then the next run asks again
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, msgspec.json.encode(support).decode())
    return support


def _fastest(executor: Executor, route: Route) -> Route:
    """A stock image should have the kernels of its control, which is not emulated. One that it lacks is then drawn."""
    if (route.target.has_debians_runtimes or route.target.takes_debians_release) and not route.target.is_own:
        with contextlib.suppress(Unavailable):
            executor.start(route.on_control, route.format.written)
            return route.on_control
    return route


@cache
def _generators() -> str:
    sources = sorted(Path(generators.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _probe(executor: Executor, route: Route) -> Support:
    support, dialect, version = Support(), route.format.dialect, executor.start(route, route.format.written)

    def verdict(op: str, kind: str, model: Model | None) -> str:
        try:
            trial = model and executor.run(route, GraphSubject("probe", model).artifact(route.format))
        except Inexpressible:
            return ""
        if trial and trial.passed:
            support.passed.append(f"{op}:{kind}")
        elif trial and model:
            support.others[f"{op}:{kind}"] = trial.verdict, storage.dumps(model.graph, indent=None).decode()
        # What is beyond a declared limit is not worth drawing for an own build either.
        return replace(trial, as_published=True).verdict if trial else ""

    def alone(op: str, opset: int) -> str:
        return verdict(op, f"opset {opset}", single_op_model(op, "float32", Focus(dialect, opset)))

    converted = route.preparation() or route.writing(route.format.written)
    quick = not (route.runtime.slow or (converted and (converted.converter.slow or not converted.converter.fork_safe)))
    with executor.guests.display.task(
        f"Asking {route.runtime.name} {version} what it supports in {route.format.name}"
    ) as update:
        glue = [op for op in GLUE if alone(op, OLDEST_OPSET) != "unsupported"]
        accepted = (n for n in range(NEWEST_OPSET, OLDEST_OPSET, -1) if alone("Relu", n) in ("pass", "mismatch"))
        max_opset = next((n for n in accepted if all(alone(op, n) != "unsupported" for op in glue)), OLDEST_OPSET)
        for op, dtype, model in probe_models(dialect, max_opset, all_dtypes=quick):
            update(op, None)
            if verdict(op, dtype, model) == "unsupported":
                support.avoid.update((op, each) for each in ([dtype] if quick else NAMES.values()))
        for dtype in SPECIAL_TYPES.get(dialect, ()):
            update(dtype, None)
            # Where probes are dear, Concat answers for every op on a narrow type but Cast.
            singly = quick or dtype == "string"
            for op, model in special_probes(dialect, max_opset, dtype, TYPE_BLIND if singly else ("Cast", "Concat")):
                if verdict(op, dtype, model) == "unsupported":
                    ops = [op] if singly or op == "Cast" else {*TYPE_BLIND} - {"Cast"}
                    support.avoid.update((each, dtype) for each in ops)
    return replace(support, max_opset=max_opset)
