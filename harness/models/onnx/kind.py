"""What archdiff can do with an ONNX file."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from archdiff.generators.artifact import Artifact
from archdiff.generators.graph import Encoding
from archdiff.harness.models.kind import Kind, ModelFiles, Swapped
from archdiff.harness.models.onnx.files import dense_tensors, external_place, input_specs, read_onnx, sparse_tensors

BYTE_ENCODINGS: tuple[Encoding, ...] = ("raw", "sparse", "external")


class OnnxKind(Kind):
    def read(self, path: Path) -> ModelFiles:
        model, files = read_onnx(path)
        ops = tuple(node.op_type for node in model.graph.node if node.op_type != "Constant")
        outputs = tuple(value.name for value in model.graph.output)
        return ModelFiles(self.format, files, input_specs(model, path), outputs, ops)

    def swapped(self, artifact: Artifact) -> Iterator[Swapped]:
        for encoding in BYTE_ENCODINGS:
            model = onnx.ModelProto.FromString(artifact.main_file)
            files = {name: bytearray(data) for name, data in artifact.files.items()}
            samples = list(_swap(model, files, encoding))
            files[next(iter(files))] = bytearray(model.SerializeToString())
            yield Swapped(encoding, {name: bytes(data) for name, data in files.items()}, samples)

    def test_data(self, artifact: Artifact) -> dict[str, bytes]:
        expected = [each.rounded() for each in artifact.expected]
        kinds = {"input": artifact.inputs.items(), "output": zip(artifact.outputs, expected, strict=False)}
        return {
            f"test_data_set_0/{kind}_{index}.pb": numpy_helper.from_array(data, name).SerializeToString()
            for kind, tensors in kinds.items()
            for index, (name, data) in enumerate(tensors)
        }


def _swap(model: onnx.ModelProto, files: dict[str, bytearray], encoding: Encoding) -> Iterator[np.ndarray]:
    for tensor in [each.values for each in sparse_tensors(model)] if encoding == "sparse" else dense_tensors(model):
        place = external_place(tensor)
        if (place is not None) != (encoding == "external"):
            continue
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if place is not None:
            count, offset = int(np.prod(tensor.dims)), int(place.get("offset", 0))
            values = np.frombuffer(files[place["location"]], dtype, count, offset)
            yield values[:64].copy()
            values.byteswap(inplace=True)
        elif tensor.raw_data:
            values = np.frombuffer(tensor.raw_data, dtype)
            yield values[:64].copy()
            tensor.raw_data = values.byteswap().tobytes()
