"""TensorFlow Lite's flatbuffers, read and written with LiteRT's own classes for their schema."""

from __future__ import annotations

import copy
import importlib.util
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.generators.artifact import Artifact
from archdiff.generators.wiring import Wires, Wiring
from archdiff.harness.guest.values import Value, dtype_named
from archdiff.harness.models.kind import Files, Kind, ModelFiles, Rewrite, Swapped
from archdiff.harness.models.net import Net, Part
from archdiff.harness.models.reading import damaged
from archdiff.harness.models.spec import InputSpec
from archdiff.harness.models.tolerance import Tolerance
from archdiff.reports.results import SketchNode

RANDOM = ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")
KEEPS_STEPS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "STRIDED_SLICE", "SLICE", "CONCATENATION")
GATHERS = {"GATHER": (0, 1), "EMBEDDING_LOOKUP": (1, 0)}
"""Where an op takes its table, and its indices."""


class TFLiteKind(Kind):
    """LiteRT has no build for some hosts. There the file stays closed, and a guest lists its inputs."""

    def opened(self, files: Files, path: Path) -> ModelFiles:
        if not _schema():
            return super().opened(files, path)
        try:
            net = TFLiteNet(*files.values())
            specs = [net.spec(index) for index in _listed(net.graph.inputs)]
        except (struct.error, IndexError, TypeError, ValueError, AttributeError, KeyError) as error:
            raise damaged(path, ".tflite file", error) from error
        outputs, steps = tuple(net.wiring.outputs), net.steps()
        drawing = {index: op.builtinOptions for index, op in enumerate(net.operators) if net.ops[index] in RANDOM}
        unseeded = {index for index, options in drawing.items() if not (options and (options.seed or options.seed2))}
        random = tuple(name for name in outputs if name in net.wiring.downstream(unseeded))
        variables = "ASSIGN_VARIABLE" in net.ops or any(tensor.isVariable for tensor in net.graph.tensors)
        tolerance = Tolerance(4, steps, bool(steps) or net.has_integer_weights, roundings=net.roundings)
        seeded = len(drawing) > len(unseeded)
        return ModelFiles(
            self.format, files, specs, outputs, tuple(net.ops), tolerance, random, variables or seeded, seeded
        )

    def flaw(self, artifact: Artifact) -> str | None:
        return "" if _schema() else None

    def net(self, artifact: Artifact) -> Net | None:
        return TFLiteNet(artifact.main_file) if _schema() else None

    def swapped(self, artifact: Artifact) -> Iterator[Swapped]:
        """The library swaps numbers as it loads a file, which leaves the counts and offsets of its string tables."""
        if not _schema():
            return
        model, samples = TFLiteNet(artifact.main_file).model, []
        strings = {
            t.buffer for graph in model.subgraphs for t in graph.tensors if t.type == _schema().TensorType.STRING
        }
        for buffer in (model.buffers[index] for index in strings if model.buffers[index].data is not None):
            table = np.array(buffer.data, np.uint8)
            header = table[: 4 * (int(table[:4].view("<i4")[0]) + 2)].view("<i4")
            samples.append(header.copy())
            header.byteswap(inplace=True)
            buffer.data = table
        if samples:
            yield Swapped("string", artifact.with_main_file(_bytes(model)), samples)

    def nudged(self, artifact: Artifact, nudge: Callable[[np.ndarray], np.ndarray]) -> Files:
        """Moves the scales of each convolution and dense layer, which take weights and a bias after their input."""
        if not _schema():
            return artifact.files
        net = TFLiteNet(artifact.main_file)
        for operator, op in zip(net.operators, net.ops, strict=True):
            stored = [net.graph.tensors[index] for index in _listed(operator.inputs) if net.is_constant(index)]
            scaled = [each.quantization for each in stored if _scale(each)]
            factor = nudge(np.full(1, 1.5, np.float32)) / 1.5  # the same for weights and bias, whose scales must agree
            for quantization in scaled if "CONV" in op or op == "FULLY_CONNECTED" else ():
                quantization.scale = np.asarray(quantization.scale) * factor
        return artifact.with_main_file(_bytes(net.model))

    def rewrites(self, artifact: Artifact, values: Callable[[], Mapping[str, Value]], loads: bool) -> Iterator[Rewrite]:
        if _schema() and (net := TFLiteNet(artifact.main_file)).by_offset and len(artifact.main_file) < 1 << 31:
            yield Rewrite("its buffers moved into the flatbuffer", artifact.with_main_file(_bytes(net.model)))


class TFLiteNet(Net):
    def __init__(self, data: bytes) -> None:
        self.model = _schema().ModelT.InitFromPackedBuf(data)
        outside = [buffer for buffer in self.model.buffers if buffer.offset > 1]
        self.by_offset = bool(outside)
        for buffer in outside:
            buffer.data, buffer.offset, buffer.size = np.frombuffer(data, np.uint8, buffer.size, buffer.offset), 0, 0
        self.graph = self.model.subgraphs[0]
        self.operators = self.graph.operators or []
        own = [(tensor.name or b"").decode(errors="replace") for tensor in self.graph.tensors]
        counts = Counter(own)
        self._names = [name if name and counts[name] == 1 else f"{name}#{index}" for index, name in enumerate(own)]
        self.ops = [self._op(self.model.operatorCodes[operator.opcodeIndex]) for operator in self.operators]
        wires = [
            Wires(self._named(operator.inputs), self._named(operator.outputs), op not in RANDOM)
            for operator, op in zip(self.operators, self.ops, strict=True)
        ]
        constants = [name for index, name in enumerate(self._names) if self.is_constant(index)]
        self.wiring = Wiring(wires, constants, self._named(self.graph.outputs))

    @staticmethod
    def _op(code: Any) -> str:
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        return code.customCode.decode() if code.customCode else _names_of("BuiltinOperator").get(number, str(number))

    def _named(self, indices: Any) -> list[str]:
        return [self._names[index] for index in _listed(indices)]

    def is_constant(self, index: int) -> bool:
        return self.model.buffers[self.graph.tensors[index].buffer].data is not None

    def spec(self, index: int) -> InputSpec:
        tensor, name = self.graph.tensors[index], self._names[index]
        signature = tensor.shapeSignature if tensor.shapeSignature is not None else tensor.shape
        shape = tuple(int(size) if size >= 0 else None for size in (() if signature is None else signature))
        tables = [
            self.graph.tensors[operator.inputs[GATHERS[op][0]]].shape[0]
            for operator, op in zip(self.operators, self.ops, strict=True)
            if op in GATHERS and operator.inputs[GATHERS[op][1]] == index
        ]
        return InputSpec(name, _dtype(tensor), shape, int(min(tables)) if tables else None)

    def steps(self) -> dict[str, float]:
        steps: dict[str, float] = {}
        for operator, op, wires in zip(self.operators, self.ops, self.wiring.nodes, strict=True):
            for index, name in zip(_listed(operator.outputs), wires.outputs, strict=True):
                if _scale(self.graph.tensors[index]):
                    steps[name] = 1.0
                elif wires.inputs and wires.inputs[0] in steps and op in ("DEQUANTIZE", *KEEPS_STEPS):
                    steps[name] = _scale(self.graph.tensors[operator.inputs[0]]) or steps[wires.inputs[0]]
        return steps

    @property
    def roundings(self) -> frozenset[str]:
        return frozenset(
            self._names[index]
            for operator in self.operators
            for index in _listed(operator.outputs)
            if _scale(self.graph.tensors[index])
        )

    @property
    def has_integer_weights(self) -> bool:
        """With those, kernels quantize their float inputs as they go."""
        return any(self.is_constant(index) and _scale(tensor) for index, tensor in enumerate(self.graph.tensors))

    def write(self, part: Part) -> Mapping[str, bytes] | None:
        if any(data.dtype.hasobject for data in part.frozen.values()):
            return None
        model, graph = copy.copy(self.model), copy.copy(self.graph)
        wires = [self.wiring.nodes[index] for index in part.kept]
        names = dict.fromkeys([*part.inputs, *(name for each in wires for name in (*each.inputs, *each.outputs))])
        old = {name: index for index, name in enumerate(self._names)}
        inner = [index for kept in part.kept for index in _listed(self.operators[kept].intermediates)]
        places = {index: place for place, index in enumerate(dict.fromkeys([*map(old.__getitem__, names), *inner]))}
        graph.tensors = [copy.copy(self.graph.tensors[index]) for index in places]
        needed = {t.buffer for each in (graph, *model.subgraphs[1:]) for t in each.tensors}
        model.buffers = [each if index in needed else _schema().BufferT() for index, each in enumerate(model.buffers)]
        for index, tensor in zip(places, graph.tensors, strict=True):
            tensor.name = name = self._names[index]
            if (data := part.inputs.get(name, part.frozen.get(name))) is not None:
                tensor.shape, tensor.shapeSignature = list(data.shape), [-1] * data.ndim if part.varies else None
            if name in part.frozen:
                tensor.buffer = len(model.buffers)
                model.buffers.append(_schema().BufferT())
                model.buffers[-1].data = np.frombuffer(data.astype(data.dtype.newbyteorder("<")).tobytes(), np.uint8)
        graph.operators = [copy.copy(self.operators[index]) for index in part.kept]
        for operator in graph.operators:
            for side in ("inputs", "outputs", "intermediates"):
                if (indices := getattr(operator, side)) is not None:
                    setattr(operator, side, [places.get(index, -1) for index in indices])
        graph.inputs, graph.outputs = ([places[old[name]] for name in side] for side in (part.inputs, part.outputs))
        model.subgraphs, model.signatureDefs, model.metadata = [graph, *model.subgraphs[1:]], None, None
        return {"model.tflite": _bytes(model)}

    def detail(self, index: int) -> str:
        options = getattr(self.operators[index].builtinOptions, "__dict__", {}).items()
        return ", ".join(f"{name}={value}" for name, value in options if np.any(value))

    def constants(self) -> list[SketchNode]:
        pairs = zip(self._names, self.graph.tensors, strict=True)
        return [
            SketchNode("constant", (), (name,), self._constant_text(tensor))
            for index, (name, tensor) in enumerate(pairs)
            if self.is_constant(index)
        ]

    def _constant_text(self, tensor: Any) -> str:
        name, shape, data = _type_name(tensor), _listed(tensor.shape), self.model.buffers[tensor.buffer].data
        text, size = f"{name}[{','.join(map(str, shape))}]", int(np.prod(shape))
        if name not in np.sctypeDict or not 0 < size <= 8 or len(data) != size * np.dtype(name).itemsize:
            return text
        return f"{text} = {', '.join(map(str, np.frombuffer(bytes(data), name)))}"


@cache
def _schema() -> Any:
    return importlib.util.find_spec("ai_edge_litert") and importlib.import_module("ai_edge_litert.schema_py_generated")


@cache
def _names_of(enum: str) -> dict[int, str]:
    return {number: name for name, number in vars(getattr(_schema(), enum)).items() if isinstance(number, int)}


def _listed(indices: Any) -> list[int]:
    """-1 stands for an optional input that is left out."""
    return [] if indices is None else [int(index) for index in indices if index >= 0]


def _type_name(tensor: Any) -> str:
    return _names_of("TensorType")[tensor.type].lower()


def _dtype(tensor: Any) -> np.dtype:
    return np.dtype(object) if _type_name(tensor) == "string" else dtype_named(_type_name(tensor))


def _scale(tensor: Any) -> float:
    scale = tensor.quantization and tensor.quantization.scale
    return 0.0 if scale is None or "int" not in _type_name(tensor) else float(np.max(scale, initial=0))


def _bytes(model: Any) -> bytes:
    import flatbuffers

    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
