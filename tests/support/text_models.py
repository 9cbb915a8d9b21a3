"""Models in ONNX's text form, with the answers of ONNX's own reference, and guests to run them in."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from archdiff.generators.artifact import Artifact, Bounded
from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import parse_target
from archdiff.harness.execution.executor import Executor
from archdiff.harness.execution.guests import Guests
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.progress import Display
from archdiff.harness.runtimes import runtime

FREE_SIZE = 3


def text_artifact(graph, **given):
    """Inputs that are not given get seeded values, and free axes the size FREE_SIZE."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> graph {graph}')
    random = np.random.default_rng(0)
    inputs = {}
    for value in model.graph.input:
        kind = value.type.tensor_type
        shape = [FREE_SIZE if size.dim_param else size.dim_value for size in kind.shape.dim]
        data = given.get(value.name, random.uniform(-2, 2, shape))
        inputs[value.name] = np.asarray(data).astype(onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
    reading = tuple(_bounded(np.asarray(data)) for data in ReferenceEvaluator(model).run(None, inputs))
    outputs = tuple(value.name for value in model.graph.output)
    return Artifact("onnx", {"model.onnx": model.SerializeToString()}, inputs, outputs, (reading,))


def _bounded(data):
    if data.dtype.kind != "f":
        return Bounded(data, data.dtype)
    return Bounded(data.astype(np.float64), data.dtype, np.full(data.shape, 1e-5))


def warm_executor(**settings):
    """The body of a fixture."""
    with closing(Guests(replace(load_settings(), **settings), Display())) as guests:
        yield Executor(guests)


def trial(executor, name, artifact, arch="native", format="onnx", optimize=True):
    route = Route(runtime(name), parse_target(arch, executor.settings), FORMATS[format], optimized=optimize)
    return executor.run(route, artifact)
