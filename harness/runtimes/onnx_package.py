"""The onnx package as a producer: it writes a model's tensors from arrays in the guest's own byte order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
        model, as_stored = (self.onnx.load(str(job.path()), load_external_data=each) for each in (True, False))
        for tensor, stored in zip(_tensors(model.graph), _tensors(as_stored.graph), strict=True):
            self._rewrite(tensor)
            # Only what was external may be so again, since shape inference must read shapes and axes.
            if stored.data_location == stored.EXTERNAL and tensor.raw_data:
                self.onnx.external_data_helper.set_external_data(tensor, "weights.bin")
        folder = job.scratch / "saved"
        folder.mkdir()
        self.onnx.save(model, str(folder / "model.onnx"))
        return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}

    def _rewrite(self, tensor: Any) -> None:
        array = self.onnx.numpy_helper.to_array(tensor)
        if tensor.HasField("raw_data"):
            tensor.CopyFrom(self.onnx.numpy_helper.from_array(array, tensor.name))
        else:
            tensor.CopyFrom(self.onnx.helper.make_tensor(tensor.name, tensor.data_type, array.shape, array.ravel()))


def _tensors(graph: Any) -> Iterator[Any]:
    sparse = list(graph.sparse_initializer)
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)
    yield from (part for each in sparse for part in (each.values, each.indices))
