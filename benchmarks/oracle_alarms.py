"""Runs generated models on onnxruntime, and prints each distinct failure, cut down, to be judged against the spec."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict

from archdiff.generators.families import OPEN_FAMILIES
from archdiff.generators.graph import InvalidGraph
from archdiff.generators.model import Model
from archdiff.generators.simplify import subgraph

from .oracle_support import IsolatedRuntime, campaign

NO_FINDING = ("pass", "inconclusive", "unsupported")


def cut_down(runtime: IsolatedRuntime, model: Model, verdict: str, optimize: bool) -> Model:
    """Keeps one node if that is enough, and otherwise drops nodes for as long as the verdict stays."""
    positions = range(len(model.graph.nodes))
    if len(positions) == 1:
        return model
    for kept in [{i} for i in positions] + [set(positions) - {i} for i in positions]:
        try:
            smaller = Model.of(subgraph(model, kept))
        except InvalidGraph:
            continue
        if runtime.judge(smaller, optimize)[0] == verdict:
            return cut_down(runtime, smaller, verdict, optimize)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--family", default="random,fusion", help="a comma list, or `open` for all open families")
    parser.add_argument("--optimize", action="store_true", help="show what fails only with optimizations on")
    parser.add_argument("--examples", type=int, default=1, help="how many models to print for each failure")
    options = parser.parse_args()

    families = list(OPEN_FAMILIES) if options.family == "open" else options.family.split(",")
    runtime = IsolatedRuntime()
    verdicts: Counter[str] = Counter()
    failures: dict[tuple[str, str], list[Model]] = defaultdict(list)
    for model in campaign(options.models, options.seed, runtime.probed_focus(), families):
        verdict, _ = runtime.judge(model, options.optimize)
        verdicts[verdict] += 1
        if verdict not in NO_FINDING and not (options.optimize and runtime.judge(model)[0] not in NO_FINDING):
            small = cut_down(runtime, model, verdict, options.optimize)
            failures[" ".join(node.op for node in small.graph.nodes), verdict].append(small)

    for (ops, verdict), models in sorted(failures.items()):
        print(f"\n## {ops}: {verdict}, {len(models)} models")
        for model in models[: options.examples]:
            print(f"{model}\n  -> {runtime.judge(model, options.optimize)[1].strip()[-200:]}")
    print(f"\nonnxruntime {runtime.version}: {dict(verdicts)}; {len(failures)} distinct failures")


if __name__ == "__main__":
    main()
