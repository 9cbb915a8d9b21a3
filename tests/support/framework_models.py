"""Seeded models, and real runtimes and converters run in the test's own process."""

from dataclasses import replace
from functools import cache
from itertools import count, islice

import numpy as np

from archdiff.generators import formats
from archdiff.generators.artifact import Inexpressible
from archdiff.generators.draw import Draw
from archdiff.generators.focus import Focus
from archdiff.generators.graph import Constant, Graph, Input
from archdiff.generators.model import Model
from archdiff.harness.compare import compare
from archdiff.harness.guest.adapter import Job

RISKY_FAMILIES = ("batchnorm-first", "empty-scale", "zoomed-interp", "reshape-pad")


def seeded_models(family, number, dialect="onnx"):
    drawn = (Draw(family, Focus(dialect), str(seed)).model() for seed in count())
    return list(islice(filter(None, drawn), number))


def written(models, format):
    """The artifacts of those models that the format can express."""
    artifacts = []
    for model in models:
        try:
            artifacts.append(formats.write(model, format))
        except Inexpressible:
            continue
    return artifacts


def small_model(shape, *nodes, encoding="raw", **constants):
    """A model of the input x, whose output is the last node's. Constants that are lists become int64 or float32."""
    x = np.random.default_rng(0).uniform(-2, 2, shape).astype(np.float32)
    arrays = {name: np.asarray(data) for name, data in constants.items()}
    arrays = {name: data.astype(np.float32) if data.dtype.kind == "f" else data for name, data in arrays.items()}
    fixed = tuple(Constant(name, data, encoding) for name, data in arrays.items())
    return Model.of(Graph((Input("x", x),), fixed, nodes, nodes[-1].outputs))


@cache
def started(tool_class):
    tool = tool_class()
    assert tool.start()
    return tool


def job_of(artifact, scratch, optimize=False):
    ranks = [len(expected.shape) for expected in artifact.readings[0]]
    return Job(artifact.format, artifact.files, artifact.inputs, artifact.outputs, ranks, optimize, scratch)


def converted(converter_class, artifact, format, scratch):
    job = replace(job_of(artifact, scratch), options={"to": format})
    return replace(artifact, format=format, files=started(converter_class).convert(job))


def judged(runtime_class, artifact, scratch, optimize=False):
    runtime, job = started(runtime_class), job_of(artifact, scratch, optimize)
    return compare(artifact.readings, runtime.run(runtime.load(job), job))
