"""What archdiff can do with an ONNX file."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from archdiff.generators.artifact import Artifact
from archdiff.generators.model import Model
from archdiff.generators.validity import onnx_objection
from archdiff.harness.guest.values import Value, rebuild
from archdiff.harness.models.kind import Files, Kind, ModelFiles, Rewrite, Swapped
from archdiff.harness.models.onnx import reading
from archdiff.harness.models.onnx.files import dense_tensors, external_span, read_onnx, sparse_tensors
from archdiff.harness.models.onnx.graph import as_model
from archdiff.harness.models.onnx.net import OnnxNet
from archdiff.harness.models.onnx.rewrites import restamped, rewrites
from archdiff.harness.models.onnx.test_data import value_bytes

BYTE_ENCODINGS = ("raw", "sparse", "external")
MAX_NUDGED = 1 << 16


class OnnxKind(Kind):
    evaluator = "onnx.reference"

    def read(self, path: Path) -> ModelFiles:
        model, files = read_onnx(path)
        net = OnnxNet(model, files, {})
        outputs = tuple(net.wiring.outputs)
        unseeded, seeded = reading.random_tensors(net, files)
        return ModelFiles(
            self.format,
            files,
            reading.input_specs(model),
            outputs,
            tuple(net.ops),
            reading.tolerance_of(net, files),
            tuple(name for name in outputs if name in unseeded),
            stateful=not seeded.isdisjoint(outputs),
            seeded=not seeded.isdisjoint(outputs),
        )

    def flaw(self, artifact: Artifact) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            for name, data in artifact.files.items():
                Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, name).write_bytes(data)
            return str(onnx_objection(Path(scratch, next(iter(artifact.files)))) or "")

    def net(self, artifact: Artifact) -> OnnxNet:
        return OnnxNet(onnx.ModelProto.FromString(artifact.main_file), artifact.files, artifact.inputs)

    def as_model(self, artifact: Artifact) -> Model | None:
        return as_model(artifact)

    def nudged(self, artifact: Artifact, nudge: Callable[[np.ndarray], np.ndarray]) -> Files:
        model = onnx.ModelProto.FromString(artifact.main_file)
        # A size that is computed from floats must not move.
        sizes = {name for node in model.graph.node if node.op_type in ("Resize", "Range") for name in node.input[1:]}
        for tensor in model.graph.initializer:
            plain = tensor.data_type == tensor.FLOAT and not external_span(tensor) and tensor.name not in sizes
            if plain and np.prod(tensor.dims) <= MAX_NUDGED:
                tensor.CopyFrom(numpy_helper.from_array(nudge(numpy_helper.to_array(tensor)), tensor.name))
        return artifact.with_main_file(model.SerializeToString())

    def rewrites(self, artifact: Artifact, values: Callable[[], Mapping[str, Value]], loads: bool) -> Iterator[Rewrite]:
        return rewrites(artifact, values, loads)

    def restamped(self, artifact: Artifact) -> Rewrite | None:
        return restamped(artifact)

    def swapped(self, artifact: Artifact) -> Iterator[Swapped]:
        for encoding in BYTE_ENCODINGS:
            model = onnx.ModelProto.FromString(artifact.main_file)
            files = {name: bytearray(data) for name, data in artifact.files.items()}
            samples = list(_swap(model, files, encoding))
            files[next(iter(files))] = bytearray(model.SerializeToString())
            yield Swapped(encoding, {name: bytes(data) for name, data in files.items()}, samples)

    def test_data(self, artifact: Artifact) -> dict[str, bytes]:
        graph, files = onnx.ModelProto.FromString(artifact.main_file).graph, {}
        types = {value.name: value.type for value in (*graph.input, *graph.output)}
        expected = rebuild(artifact.layouts, (each.rounded() for each in artifact.expected))
        kinds = {"input": artifact.inputs.items(), "output": zip(artifact.outputs, expected, strict=False)}
        for kind, values in kinds.items():
            for index, (name, value) in enumerate(values):
                with contextlib.suppress(TypeError, ValueError):  # onnx cannot write every sequence of maps
                    files[f"test_data_set_0/{kind}_{index}.pb"] = value_bytes(name, value, types[name])
        return files


def _swap(model: onnx.ModelProto, files: dict[str, bytearray], encoding: str) -> Iterator[np.ndarray]:
    for tensor in [each.values for each in sparse_tensors(model)] if encoding == "sparse" else dense_tensors(model):
        span, dtype = external_span(tensor), onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if (span is not None) != (encoding == "external") or dtype.itemsize == 1 or not (span or tensor.raw_data):
            continue
        stored = files[span[0]][span[1]] if span else tensor.raw_data
        values = np.frombuffer(stored, np.uint16 if dtype.kind == "V" else dtype)
        yield values[:64].copy()
        if span:
            files[span[0]][span[1]] = values.byteswap().tobytes()
        else:
            tensor.raw_data = values.byteswap().tobytes()
