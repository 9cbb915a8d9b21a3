"""The onnx package as a producer: it writes a model's tensors from arrays in the guest's own byte order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from archdiff.harness.guest.adapter import Converter, Job, Needs


class OnnxWriter(Converter):
    name = "onnx-writer"
    modules = ("onnx",)
    fork_safe = True

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(debian=("python3-onnx",))

    def start(self) -> str:
        import onnx

        self.onnx: Any = onnx
        return str(onnx.__version__)

    def convert(self, job: Job) -> Mapping[str, bytes]:
        model = self.onnx.load(str(job.path()))
        self._rewrite(model.graph)
        folder = job.scratch / "saved"
        folder.mkdir()
        external = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 64}
        self.onnx.save(model, str(folder / "model.onnx"), **(external if len(job.files) > 1 else {}))
        return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}

    def _rewrite(self, graph: Any) -> None:
        tensors = list(graph.initializer)
        sparse = list(graph.sparse_initializer)
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            tensors += [attribute.t] if attribute.HasField("t") else []
            sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
            if attribute.HasField("g"):
                self._rewrite(attribute.g)
        for tensor in [*tensors, *(part for each in sparse for part in (each.values, each.indices))]:
            array = self.onnx.numpy_helper.to_array(tensor)
            if tensor.HasField("raw_data"):
                tensor.CopyFrom(self.onnx.numpy_helper.from_array(array, tensor.name))
            else:
                tensor.CopyFrom(self.onnx.helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.ravel()))
