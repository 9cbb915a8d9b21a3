"""Asks a runtime once for each version which opsets, ops and dtypes it has, so that no model is wasted on others."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import json
from dataclasses import replace
from functools import cache
from pathlib import Path

from archdiff import generators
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

VERSION = 2
GLUE = ("Cast", "Reshape", "Transpose")
"""Most models need these. A runtime built against a newer onnx accepts opsets for which it has no such kernels."""


def focus_for(executor: Executor, route: Route) -> Focus:
    route = _fastest(executor, replace(route, producer=None, device="cpu", optimized=not route.runtime.has_optimizer))
    version = executor.start(route, route.format.written)
    adapter = Path(inspect.getfile(route.runtime)).read_bytes()
    recipe = (
        VERSION,
        version,
        route.target,
        route.format.name,
        adapter,
        NEWEST_OPSET,
        sorted(all_ops()),
        _generators(),
    )
    digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    path = executor.settings.cache / "support" / f"{route.runtime.name}-{digest}.json"
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        return Focus(route.format.dialect, stored["max_opset"], frozenset(map(tuple, stored["unsupported"])))
    focus = _probe(executor, route, version)
    with contextlib.suppress(OSError):  # then the next run asks again
        path.parent.mkdir(parents=True, exist_ok=True)
        facts = {"runtime": route.runtime.name, "version": version, "format": route.format.name}
        write_atomically(path, json.dumps({**facts, "max_opset": focus.max_opset, "unsupported": sorted(focus.avoid)}))
    return focus


def _fastest(executor: Executor, route: Route) -> Route:
    """A stock image has the same kernels as its control, which is not emulated."""
    if route.target.has_debians_runtimes:
        control = route.on_control
        with contextlib.suppress(Unavailable):
            if executor.start(control, route.format.written) == executor.start(route, route.format.written):
                return control
    return route


@cache
def _generators() -> str:
    sources = sorted(Path(generators.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _probe(executor: Executor, route: Route, version: str) -> Focus:
    def verdict(model: Model | None) -> str:
        try:
            return executor.run(route, GraphSubject("probe", model).artifact(route.format)).verdict if model else ""
        except Inexpressible:
            return ""

    def alone(op: str, opset: int) -> str:
        return verdict(single_op_model(op, "float32", Focus(dialect, opset)))

    dialect = route.format.dialect
    converted = route.preparation() or route.writing(route.format.written)
    quick = not (route.runtime.slow or (converted and (converted.converter.slow or not converted.converter.fork_safe)))
    with executor.guests.display.task(
        f"Asking {route.runtime.name} {version} what it supports in {route.format.name}"
    ) as update:
        glue = [op for op in GLUE if alone(op, OLDEST_OPSET) != "unsupported"]
        accepted = (n for n in range(NEWEST_OPSET, OLDEST_OPSET, -1) if alone("Relu", n) == "pass")
        max_opset = next((n for n in accepted if all(alone(op, n) != "unsupported" for op in glue)), OLDEST_OPSET)
        avoid: set[tuple[str, str]] = set()
        for op, dtype, model in probe_models(dialect, max_opset, all_dtypes=quick):
            update(op, None)
            if verdict(model) == "unsupported":
                avoid.update((op, each) for each in ([dtype] if quick else NAMES.values()))
        for dtype in SPECIAL_TYPES.get(dialect, ()):
            update(dtype, None)
            # Where probes are dear, Concat answers for every op on a narrow type but Cast.
            singly = quick or dtype == "string"
            for op, model in special_probes(dialect, max_opset, dtype, TYPE_BLIND if singly else ("Cast", "Concat")):
                if verdict(model) == "unsupported":
                    avoid.update(
                        (each, dtype) for each in ([op] if singly or op == "Cast" else {*TYPE_BLIND} - {"Cast"})
                    )
    return Focus(dialect, max_opset, frozenset(avoid))
