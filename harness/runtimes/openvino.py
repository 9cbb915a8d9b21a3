"""OpenVINO's plugins, and Model Optimizer, whose last release is OpenVINO's only way to read Caffe."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import CPU, Converter, Declined, Job, Miss, Needs, Placement, Runtime, Unsupported
from archdiff.harness.guest.values import dtype_named, unpacked

LACKS = re.compile(
    r"No conversion rule found|No translator found|does not support|doesn't support|[Uu]nsupported"
    r"|not (yet |currently )?supported|isn't supported|[Oo]nly .{1,80} supported|supports? only|only supports?"
    r"|[Nn]ot [Ii]mplemented|is supported only|There is no registered \"infer\" function|has no field named"
    r"|element type must be|must be static\b|Unknown activation function"
)
# What every front end's error starts with. It would crowd out the words that tell two faults apart.
PREAMBLE = re.compile(
    r"^(Exception from src/inference/\S+|Check 'false' failed at \S+|FrontEnd API failed with \w+:"
    r"|Model wasn't fully converted\..*log:)\n",
    re.MULTILINE,
)
NARROW_TYPES = {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
}
"""The binding gives their bytes as an array of some other type."""
ONE_STREAM = {"NUM_STREAMS": 1, "ENABLE_CPU_PINNING": False}
"""The first is the default too. Pinned workers would all crowd onto one core."""
IN_FLOAT32 = {"EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_PRECISION_HINT": "f32"}
WITH_BODIES = ("If", "Loop", "TensorIterator")
"""The compiled graph does not show the types inside them."""
PRECISIONS = {"bf16": "bfloat16", "f16": "float16"}


def _settings(job: Job) -> dict[str, Any]:
    device, options = job.device
    threads = {**ONE_STREAM, "INFERENCE_NUM_THREADS": job.threads} if device == CPU else {}
    return threads | ({} if job.optimize else IN_FLOAT32) | options


def _import_openvino() -> Any:
    # `import openvino` itself sends an event. Without this package, OpenVINO takes a stand-in that does nothing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


@contextlib.contextmanager
def _honest_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        causes: list[BaseException] = [error]
        while causes[-1].__cause__:  # Model Optimizer wraps an error in several that only say where it was
            causes.append(causes[-1].__cause__)
        message = PREAMBLE.sub("", str(causes[-1]))
        if any(LACKS.search(str(cause)) for cause in causes):
            raise Unsupported(message) from error
        raise RuntimeError(message if len(causes) == 1 else f"{causes[-1]!r}\n{error}") from error


class OpenVINO(Runtime):
    """`Job.optimize` is its default: bfloat16 or float16 where the CPU has that. Its graph is always transformed."""

    name = "openvino"
    formats = ("onnx", "graphdef", "savedmodel", "tflite", "caffe")
    modules = ("openvino",)
    extra = "openvino"
    has_optimizer = reusable = True
    axes = ("threads", "device", "precision")
    first_choice = False  # the formats that it reads are all other runtimes' own

    @classmethod
    def needs(cls, arch: str) -> Needs:
        if arch not in ("x86_64", "aarch64"):
            return Needs(missing=f"OpenVINO has no wheel and no Debian package for {arch}")
        return Needs(wheels=("openvino",))

    @classmethod
    def prepared_by(cls, format: str, arch: str) -> str | None:
        return "model-optimizer" if format == "caffe" else None

    @classmethod
    def declared_limit(cls, miss: Miss) -> str:
        """The manual's page on the CPU device lists int32 as its widest integer."""
        limits = np.iinfo(np.int32)
        for data in (*miss.inputs, *miss.values) if miss.symptom == "values" else ():
            if data.dtype.kind in "iu" and data.size and (int(data.min()) < limits.min or int(data.max()) > limits.max):
                return f"OpenVINO computes {data.dtype} in int32, and a value does not fit"
        return ""

    @classmethod
    def code_for(cls, format: str, optimize: bool, options: Mapping[str, Any]) -> str:
        threads = {"INFERENCE_NUM_THREADS": options["threads"]} if "threads" in options else {}
        return f"compiled = core.compile_model(model, 'CPU', {threads | ({} if optimize else IN_FLOAT32)})"

    @classmethod
    def usage(cls, job: Job) -> str:
        if job.format == "caffe":  # Model Optimizer and this release cannot share a process
            return ""
        path = "." if job.format == "savedmodel" else next(iter(job.files))
        suffix = ":0" if job.format == "graphdef" else ""
        fed = [f"{name if ':' in name else name + suffix!a}: inputs[{name!a}]" for name in job.inputs]
        feeds = "{" + ", ".join(fed) + "}" if suffix else "inputs"
        wanted = [name if ":" in name else name + suffix for name in job.outputs]
        outputs = f"[results[name] for name in {wanted!a}]" if len(wanted) > 1 else "[results[0]]"
        return (
            'import sys\n\nsys.modules["openvino_telemetry"] = None  # or the import sends an event\n'
            f"import openvino\n\nsettings = {_settings(job)}\n"
            f"compiled = openvino.Core().compile_model({path!a}, {job.device[0].upper()!a}, settings)\n"
            f"results = compiled({'list(inputs.values())' if len(fed) == 1 else feeds})\noutputs = {outputs}"
        )

    def start(self) -> str:
        self.openvino = _import_openvino()
        self.core = self.openvino.Core()
        return str(self.openvino.__version__).partition("-")[0]

    def load(self, job: Job) -> Any:
        model, device = self._read(job), job.device[0]
        capabilities = self.core.get_property(device.upper(), "OPTIMIZATION_CAPABILITIES")
        # The plugin would quietly compute it in a shorter type.
        if "FP64" not in capabilities and self._computes_float64(model):
            raise Unsupported(f"float64 is not among the {device.upper()} plugin's capabilities")
        if not model.outputs:
            raise LookupError("the model that OpenVINO has read has no outputs")
        with _honest_refusals():
            return self.core.compile_model(model, device.upper(), _settings(job))

    @classmethod
    def device_named(cls, spelling: str) -> str:
        return spelling.lower() if re.fullmatch(r"[cgn]pu(\.\d+)?", spelling.lower()) else ""

    def devices(self) -> Sequence[str]:
        """GPU also names the first of GPU.0 and GPU.1."""
        return [name for each in self.core.available_devices for name in (each.lower().partition(".")[0], each.lower())]

    def placement(self, loaded: Any, job: Job) -> Placement:
        """A plugin takes a whole model or none of it."""
        used = loaded.get_property("EXECUTION_DEVICES")
        there = job.device[0].upper().partition(".")[0] in str(used)
        hint = loaded.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        nodes, is_cpu = loaded.get_runtime_model().get_ops(), job.device[0] == CPU
        # The hint only allows bfloat16, and many small models stay in float32.
        types = {port.get_element_type().get_type_name() for node in nodes for port in node.outputs()}
        has_bodies = any(node.get_rt_info()["layerType"].astype(str) in WITH_BODIES for node in nodes if is_cpu)
        is_used = hint in types or has_bodies or not is_cpu or hint == "f16"  # Arm's kernels convert inside
        precision = PRECISIONS.get(hint, "float32") if is_used else "float32"
        return Placement(len(nodes) * there, len(nodes), precision)

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        request = loaded.create_infer_request()
        for index, name in enumerate(_input_names(loaded.inputs, list(job.inputs))):
            data = job.inputs[name]
            fed = np.array(data, str if data.dtype.hasobject else data.dtype, order="C")
            request.set_input_tensor(index, self.openvino.Tensor(fed))
        with _honest_refusals():
            request.infer()
        return [_array(request.get_output_tensor(index)) for index in _output_order(loaded.outputs, job.outputs)]

    def describe(self, job: Job) -> dict[str, Any]:
        model = self._read(job)
        return {"inputs": list(map(_described, model.inputs)), "outputs": [port.any_name for port in model.outputs]}

    def _read(self, job: Job) -> Any:
        path = job.path()
        with _honest_refusals():
            model = self.core.read_model(path.parent if job.format == "savedmodel" else path)
            if job.format != "graphdef" or all(_position(model.outputs, name) is not None for name in job.outputs):
                return model
            # A GraphDef lists no outputs, so it took only the last nodes, and may have rewritten the others.
            reader = self.openvino.frontend.FrontEndManager().load_by_framework("tf")
            source = reader.load(str(path))
            places = [source.get_place_by_tensor_name(name if ":" in name else f"{name}:0") for name in job.outputs]
            if None in places:
                return model
            source.override_all_outputs(places)
            return reader.convert(source)

    def _computes_float64(self, model: Any) -> bool:
        ports = (port for node in model.get_ops() if node.get_type_name() != "Constant" for port in node.outputs())
        return any(port.get_element_type() == self.openvino.Type.f64 for port in ports)


def _array(tensor: Any) -> np.ndarray:
    name, shape = tensor.element_type.get_type_name(), list(tensor.shape)
    if name == "string":
        return np.array(tensor.str_data if tensor.size else [], object).reshape(shape)
    if name not in NARROW_TYPES:
        return np.array(tensor.data)
    try:
        return unpacked(lambda _: tensor.data.tobytes(), dtype_named(NARROW_TYPES[name]), shape)
    except ImportError as error:
        raise Declined("this output's type needs the package ml_dtypes") from error


def _position(ports: Sequence[Any], name: str) -> int | None:
    """The TensorFlow front end names a tensor "node:0", and the others as their files do."""
    for spelling in (name, f"{name}:0", name.removesuffix(":0")):
        for index, port in enumerate(ports):
            if spelling in port.get_names():
                return index
    return None


def _input_names(ports: Sequence[Any], names: Sequence[str]) -> list[str]:
    """A name for each port. An unread input may be gone, and one that is passed through takes its output's name."""
    named = {_position(ports, name): name for name in names}
    if len(ports) == len(names):
        others = (name for name in names if _position(ports, name) is None)
        return [named.get(index) or next(others) for index in range(len(ports))]
    if unfed := [port.any_name for index, port in enumerate(ports) if index not in named]:
        raise LookupError(f"the compiled model has an unknown input {unfed[0]}")
    return [named[index] for index in range(len(ports))]


def _output_order(ports: Sequence[Any], names: Sequence[str]) -> Sequence[int]:
    """A port for each name. Those that have lost their names take the ports that are left, in order."""
    positions = [_position(ports, name) for name in names]
    left = [index for index in range(len(ports)) if index not in positions]
    if None in positions and positions.count(None) != len(left):
        raise LookupError(f"the compiled model has no output {names[positions.index(None)]}")
    return [left.pop(0) if index is None else index for index in positions] or left


def _described(port: Any) -> dict[str, Any]:
    shape = port.get_partial_shape()
    sizes = [size.get_length() if size.is_static else None for size in shape] if shape.rank.is_static else None
    return {"name": port.any_name, "dtype": np.dtype(port.get_element_type().to_dtype()).name, "shape": sizes}


class ModelOptimizer(Converter):
    name = "model-optimizer"
    own_environment = ("openvino-dev==2024.6.0", "protobuf<4")
    slow = True

    def start(self) -> str:
        self.openvino = _import_openvino()
        from openvino.tools import mo

        self.mo = mo
        return str(self.openvino.__version__).partition("-")[0]

    def convert(self, job: Job) -> Mapping[str, bytes]:
        job.path()
        prototxt = next(name for name in job.files if name.endswith(".prototxt"))
        weights = next(name for name in job.files if name != prototxt)
        # It keeps its intermediate files in the working folder.
        with contextlib.chdir(job.scratch), _honest_refusals():
            model = self.mo.convert_model(weights, input_proto=prototxt, framework="caffe", compress_to_fp16=False)
        converted = [job.scratch / "converted.xml", job.scratch / "converted.bin"]
        self.openvino.save_model(model, converted[0], compress_to_fp16=False)
        return {path.name: path.read_bytes() for path in converted}
