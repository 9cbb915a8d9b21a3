"""Caffe's pairs of a prototxt and a caffemodel."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from archdiff.generators.formats.caffe_messages import NetParameter
from archdiff.harness.config.userfiles import read_text
from archdiff.harness.errors import UsageError
from archdiff.harness.models import limits
from archdiff.harness.models.inputs import InputSpec
from archdiff.harness.models.kind import Kind, ModelFiles
from archdiff.harness.models.reading import damaged, read_file

HAS_WEIGHTS = ("Convolution", "Deconvolution", "InnerProduct", "BatchNorm", "PReLU")


class CaffeKind(Kind):
    def read(self, path: Path) -> ModelFiles:
        prototxt, caffemodel = _partner(path, ".prototxt"), _partner(path, ".caffemodel")
        if prototxt is None:
            raise UsageError(f"{path} needs its .prototxt. Put it beside the weights, with the same name.")
        read_file(prototxt)
        text = read_text(prototxt)
        weights = read_file(caffemodel, limits.PROTOBUF_BYTES) if caffemodel else b""
        try:
            net = text_format.Parse(text, NetParameter(), allow_unknown_field=True)
        except text_format.ParseError as error:
            raise damaged(prototxt, "Caffe prototxt", error) from error
        try:
            NetParameter.FromString(weights)
        except DecodeError as error:
            raise damaged(caffemodel or path, "caffemodel", error) from error
        layers = [layer for layer in net.layer if layer.type != "Input"]
        if not layers:
            raise UsageError(
                f"{prototxt} has no `layer` entries. Upgrade an old one with Caffe's upgrade_net_proto_text."
            )
        if not weights and any(layer.type in HAS_WEIGHTS for layer in layers):
            raise UsageError(
                f"The weights of {prototxt} are missing. Put its .caffemodel beside it, with the same name."
            )
        shapes = [tuple(shape.dim) for shape in net.input_shape] or [
            tuple(net.input_dim[start : start + 4]) for start in range(0, len(net.input_dim), 4)
        ]
        inputs = dict(zip(net.input, shapes, strict=False))
        for layer in (layer for layer in net.layer if layer.type == "Input"):
            inputs |= zip(layer.top, (tuple(shape.dim) for shape in layer.input_param.shape), strict=False)
        outputs: dict[str, None] = {}
        for layer in layers:
            outputs = {name: None for name in outputs if name not in layer.bottom} | dict.fromkeys(layer.top)
        # Model Optimizer refuses a caffemodel with no layer in it.
        weights = weights or NetParameter(layer=[{"name": layers[0].name, "type": layers[0].type}]).SerializeToString()
        specs = [InputSpec(name, np.dtype("float32"), shape) for name, shape in inputs.items()]
        files = {"model.prototxt": text.encode(), "model.caffemodel": weights}
        return ModelFiles("caffe", files, specs, tuple(outputs), tuple(layer.type for layer in layers))


def _partner(path: Path, suffix: str) -> Path | None:
    """The file of the same name, or else the folder's only pair, as in deploy.prototxt and net.caffemodel."""
    if path.with_suffix(suffix).exists():
        return path.with_suffix(suffix)
    others, alike = (list(path.parent.glob(f"*{each}")) for each in (suffix, path.suffix))
    return path if path.suffix.lower() == suffix else others[0] if len(others) == len(alike) == 1 else None
