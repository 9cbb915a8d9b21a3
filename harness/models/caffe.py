"""Caffe's pairs of a prototxt and a caffemodel."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import DecodeError

from archdiff.generators.artifact import Artifact
from archdiff.generators.formats.caffe_messages import NetParameter
from archdiff.generators.wiring import Wires, Wiring
from archdiff.harness.config.userfiles import read_text
from archdiff.harness.errors import UsageError
from archdiff.harness.models import limits
from archdiff.harness.models.inputs import InputSpec
from archdiff.harness.models.kind import Kind, ModelFiles
from archdiff.harness.models.net import Net, Part
from archdiff.harness.models.reading import damaged, read_file

HAS_WEIGHTS = ("Convolution", "Deconvolution", "InnerProduct", "BatchNorm", "PReLU")
TOKEN = re.compile(r"""#.*|"[^"\n]*"|'[^'\n]*'|\blayer\s*:?\s*\{|[{}]""")
WIRE = re.compile(r"""\b(bottom|top)\s*:\s*("[^"\n]*"|'[^'\n]*')""")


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

    def flaw(self, artifact: Artifact) -> str:
        return ""

    def net(self, artifact: Artifact) -> Net:
        return CaffeNet(artifact)


class CaffeNet(Net):
    """The prototxt is cut as text, since it may hold fields that archdiff does not know."""

    def __init__(self, artifact: Artifact) -> None:
        self._weights = NetParameter.FromString(artifact.files["model.caffemodel"])
        texts = list(_layer_texts(artifact.main_file.decode()))
        parsed = [text_format.Parse(text, NetParameter(), allow_unknown_field=True).layer[0] for text in texts]
        self._layers = [(layer, text) for layer, text in zip(parsed, texts, strict=True) if layer.type != "Input"]
        self.ops = [layer.type for layer, _ in self._layers]
        # A layer may overwrite its input. Only a blob's last writer keeps the name, so that each tensor has its own.
        last = {top: index for index, (layer, _) in enumerate(self._layers) for top in layer.top}
        current, wires = dict[str, str](), []
        for index, (layer, _) in enumerate(self._layers):
            inputs = [current.get(name, name) for name in layer.bottom]
            for top in layer.top:
                current[top] = top if last[top] == index and top not in artifact.inputs else f"{top}_{index}"
            wires.append(Wires(inputs, [current[top] for top in layer.top], folds=False))
        self.wiring = Wiring(wires, (), [current.get(name, name) for name in artifact.outputs])

    def write(self, part: Part) -> Mapping[str, bytes]:
        lines = [f'input: "{name}"\ninput_shape {{ dim: {list(data.shape)} }}' for name, data in part.inputs.items()]
        for index in part.kept:
            wires = self.wiring.nodes[index]
            names = {"bottom": iter(wires.inputs), "top": iter(wires.outputs)}
            text = re.sub(r"#.*", "", self._layers[index][1])
            lines.append(WIRE.sub(lambda found, names=names: f'{found[1]}: "{next(names[found[1]])}"', text))  # type: ignore[misc]
        kept = {self.label(index) for index in part.kept}
        layers = [layer for layer in self._weights.layer if layer.name in kept]
        # Weights in the layers of Caffe's first format are unknown fields here, and stay whole.
        weights = NetParameter(layer=layers) if layers else self._weights
        return {"model.prototxt": "\n".join([*lines, ""]).encode(), "model.caffemodel": weights.SerializeToString()}

    def label(self, index: int) -> str:
        return str(self._layers[index][0].name)

    def detail(self, index: int) -> str:
        parameters = re.findall(r"\w+_param\s*\{.*\}(?=.*\})", " ".join(self._layers[index][1].split()))
        blobs = [blob for layer in self._weights.layer if layer.name == self.label(index) for blob in layer.blobs]
        return "; ".join([*parameters, *map(_blob_text, blobs)])


def _blob_text(blob: Any) -> str:
    values = f" = {', '.join(f'{each:.7g}' for each in blob.data)}" if 0 < len(blob.data) <= 8 else ""
    return f"blob [{','.join(map(str, blob.shape.dim))}]{values}"


def _layer_texts(prototxt: str) -> Iterator[str]:
    depth, start = 0, None
    for token in TOKEN.finditer(prototxt):
        if token[0][0] not in "#\"'":
            start = token.start() if depth == 0 and token[0].startswith("layer") else start
            depth += -1 if token[0] == "}" else 1
            if depth == 0 and start is not None:
                yield prototxt[start : token.end()]
                start = None


def _partner(path: Path, suffix: str) -> Path | None:
    """The file of the same name, or else the folder's only pair, as in deploy.prototxt and net.caffemodel."""
    if path.with_suffix(suffix).exists():
        return path.with_suffix(suffix)
    others, alike = (list(path.parent.glob(f"*{each}")) for each in (suffix, path.suffix))
    return path if path.suffix.lower() == suffix else others[0] if len(others) == len(alike) == 1 else None
