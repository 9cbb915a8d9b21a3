"""Exits with 0 if the runtime gets the model in this folder right. Needs only numpy and the runtime.

How the runtime is called is in the class OpenVINO.
"""

from __future__ import annotations

CASE = {'folder': '',
 'files': ['model.onnx'],
 'sets': [{'names': ['t2_in'], 'prefix': 'input', 'layouts': None, 'dtypes': ['']}],
 'readings': 1,
 'dtypes': ['float32'],
 'layouts': None,
 'job': {'format': 'onnx',
         'outputs': ['t4'],
         'output_ranks': [1],
         'output_dtypes': ['float32'],
         'optimize': True,
         'options': {}}}

"""What goes into a model and comes out: a tensor of any ONNX type, or a sequence, map or optional of them.

A sequence is a list, a map a dict and an empty optional None. To be sent, stored or compared, a value is taken apart
into its tensors and a layout in plain JSON.
"""


import importlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Value = Any
Layout = Any
TENSOR, NONE = "tensor", "none"
NARROW_PREFIXES = ("bfloat16", "float8_", "float6_", "float4_", "int4", "uint4", "int2", "uint2")


def flatten(values: Iterable[Value]) -> tuple[list[Layout] | None, list[np.ndarray]]:
    """The layouts are None if every value is a tensor."""
    tensors: list[np.ndarray] = []

    def layout_of(value: Value) -> Layout:
        if value is None:
            return NONE
        if isinstance(value, dict):
            tensors.append(np.array([value[key] for key in sorted(value)]))
            return {"map": sorted(value)}
        if not isinstance(value, list):
            tensors.append(np.asarray(value))
            return TENSOR
        if value and all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value):
            tensors.append(np.array([[row[key] for key in sorted(row)] for row in value]))  # a classifier's scores
            return {"maps": sorted(value[0])}
        return {"sequence": [layout_of(each) for each in value]}

    layouts = [layout_of(value) for value in values]
    return None if all(each == TENSOR for each in layouts) else layouts, tensors


def rebuild(layouts: Sequence[Layout] | None, tensors: Iterable[np.ndarray]) -> list[Value]:
    """Takes from `tensors` only as many as the layouts hold."""
    rest = iter(tensors)

    def value_of(layout: Layout) -> Value:
        if layout in (TENSOR, NONE):
            return next(rest) if layout == TENSOR else None
        if "sequence" in layout:
            return [value_of(each) for each in layout["sequence"]]
        if "map" in layout:
            return dict(zip(layout["map"], next(rest), strict=True))
        return [dict(zip(layout["maps"], row, strict=True)) for row in next(rest)]

    return list(rest) if layouts is None else [value_of(layout) for layout in layouts]


def owners(names: Sequence[str], layouts: Sequence[Layout] | None) -> Iterator[str]:
    """For each tensor, the name of the value that it belongs to."""
    for name, layout in zip(names, layouts or [TENSOR] * len(names), strict=False):
        if isinstance(layout, dict) and "sequence" in layout:
            yield from owners([name] * len(layout["sequence"]), layout["sequence"])
        elif layout != NONE:
            yield name


def dtype_named(name: str) -> np.dtype:
    if name.startswith(NARROW_PREFIXES):
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return np.dtype(name)


def is_narrow(dtype: np.dtype) -> bool:
    """Whether it is one of ml_dtypes': bfloat16, or a type of 8 bits or fewer that numpy lacks."""
    return dtype.isbuiltin == 2


def _shifts(dtype: np.dtype) -> np.ndarray:
    """Where in a byte its elements lie. ONNX puts the first into the lowest bits."""
    found = re.search(r"(?:int|float)([24])(?!\d)", dtype.name)
    return np.arange(0, 8, int(found[1]) if found else 8, dtype=np.uint8)


def unpacked(read: Callable[[int], bytes], dtype: np.dtype, shape: Sequence[int]) -> np.ndarray:
    """`read` gives that many of the tensor's bytes."""
    shifts, size = _shifts(dtype), math.prod(shape) * dtype.itemsize
    stored = np.frombuffer(read(-(-size // shifts.size)) if size else b"", np.uint8)
    return ((stored[:, None] >> shifts) & (255 >> shifts[-1])).ravel()[:size].view(dtype).reshape(shape)


def widened(data: np.ndarray) -> np.ndarray:
    """The same numbers in a type of numpy's own."""
    if not is_narrow(data.dtype):
        return data
    return data.astype(np.float32 if "float" in data.dtype.name else np.int8)


def restored_inputs(description: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Value]:
    tensors = []
    for index, dtype in enumerate(description["dtypes"]):
        data = arrays[f"{description['prefix']}_{index}"]
        tensors.append(
            data.view(dtype_named(dtype)) if dtype else data.astype(object) if data.dtype.kind == "U" else data
        )
    return dict(zip(description["names"], rebuild(description["layouts"], tensors), strict=True))

"""A model in one file format, with its inputs and what a runtime must answer."""


from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Bounded:
    """A tensor's true value, and how far from it a correct runtime may be.

    `value` is float64 for a float `dtype`, int8 for 4-bit integers, and `dtype` itself otherwise. `error` is an
    absolute bound for each element, in `value`'s shape: 0 demands equality and infinity leaves the element out. None
    means 0 everywhere.
    """

    value: np.ndarray
    dtype: np.dtype
    error: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def rounded(self) -> np.ndarray:
        """The value in its own dtype."""
        with np.errstate(all="ignore"):
            return np.asarray(self.value).astype(self.dtype)


Reading = tuple[Bounded, ...]
"""The expected outputs, in order, under one reading of the spec."""


"""Judges a runtime's outputs against the expected values and their error bounds."""


from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np


_TEXT_KINDS = "OSUT"


@dataclass(frozen=True)
class Comparison:
    verdict: Literal["pass", "mismatch", "inconclusive"]
    symptom: Literal["", "count", "shape", "dtype", "values"] = ""
    output: int = 0
    """The index of the first wrong output."""
    detail: str = ""


def compare(readings: Sequence[Reading], actual: Sequence[np.ndarray]) -> Comparison:
    """A mismatch fits no reading, and is described against the first."""
    first_mismatch = None
    for reading in readings:
        mismatch = _mismatch(reading, actual)
        if mismatch is None:
            return _agreement(reading, disputed=len(readings) > 1)
        first_mismatch = first_mismatch or mismatch
    return first_mismatch or Comparison("inconclusive", detail="there is nothing to compare with")


def wrong_elements(expected: Bounded, actual: np.ndarray) -> np.ndarray:
    """Marks the elements outside their bounds. The shapes must be equal.

    NaN matches any NaN, an infinity only itself, and zero either sign of zero.
    """
    actual = widened(np.asarray(actual))
    if expected.dtype.kind in _TEXT_KINDS:
        return np.asarray(_as_bytes(expected.value) != _as_bytes(actual))
    value = expected.value
    with np.errstate(all="ignore"):
        right = actual == value
        if value.dtype.kind in "fc":
            right = right | (np.isnan(value) & (actual != actual))
        if expected.error is not None:
            near = np.isfinite(value) & (_distance(value, actual) <= expected.error)
            right = right | near | np.isposinf(expected.error)
    return np.asarray(~right)


def _distance(value: np.ndarray, actual: np.ndarray) -> np.ndarray:
    if value.dtype.kind in "iu" and actual.dtype.kind == value.dtype.kind:
        # float64 cannot tell large integers apart, and a signed difference can overflow.
        high, low = np.maximum(value, actual), np.minimum(value, actual)
        return high.astype(np.uint64) - low.astype(np.uint64)
    wide = np.complex128 if value.dtype.kind == "c" else np.float64
    return np.abs(actual.astype(wide) - value.astype(wide))


def _as_bytes(texts: np.ndarray) -> np.ndarray:
    encoded = [text if isinstance(text, bytes) else str(text).encode(errors="surrogateescape") for text in texts.flat]
    return np.array(encoded, object).reshape(texts.shape)


def _same_dtype(expected: np.dtype, actual: np.dtype) -> bool:
    if expected.kind in _TEXT_KINDS or actual.kind in _TEXT_KINDS:
        return expected.kind in _TEXT_KINDS and actual.kind in _TEXT_KINDS
    return expected == actual or (not is_narrow(expected) and expected.newbyteorder() == actual)


def _mismatch(reading: Reading, actual: Sequence[np.ndarray]) -> Comparison | None:
    if len(reading) != len(actual):
        detail = f"expected {len(reading)} outputs, got {len(actual)}"
        return Comparison("mismatch", "count", min(len(reading), len(actual)), detail)
    for index, (expected, got) in enumerate(zip(reading, map(np.asarray, actual), strict=True)):
        if expected.shape != got.shape:
            detail = f"expected shape {list(expected.shape)}, got {list(got.shape)}"
            return Comparison("mismatch", "shape", index, detail)
        if not _same_dtype(expected.dtype, got.dtype):
            return Comparison("mismatch", "dtype", index, f"expected {expected.dtype}, got {got.dtype.name}")
        wrong = wrong_elements(expected, got)
        if wrong.any():
            return Comparison("mismatch", "values", index, _describe(expected, widened(got), wrong))
    return None


def _describe(expected: Bounded, actual: np.ndarray, wrong: np.ndarray) -> str:
    at = tuple(int(i) for i in np.unravel_index(int(wrong.argmax()), wrong.shape))
    bound = f" ± {expected.error[at]:.2g}" if expected.error is not None and expected.error[at] else ""
    digits = 17 if expected.dtype.itemsize >= 8 else 9

    def show(array: np.ndarray) -> str:
        return f"{array.item(at):.{digits}g}" if array.dtype.kind == "f" else f"{array.item(at)!r:.80}"

    share = f"{np.count_nonzero(wrong)} of {wrong.size} elements differ"
    return f"{share}; at {list(at)} expected {show(expected.value)}{bound}, got {show(actual)}"


def _agreement(reading: Reading, disputed: bool) -> Comparison:
    if disputed:
        return Comparison("inconclusive", detail="the spec reads two ways here, and the result fits one")
    total = sum(expected.value.size for expected in reading)
    left_out = sum(np.count_nonzero(np.isposinf(x.error)) for x in reading if x.error is not None)
    if 2 * left_out > total:
        return Comparison("inconclusive", detail=f"rounding decides {left_out} of {total} elements")
    return Comparison("pass")

"""What a runtime or a converter implements. Its file is sent to the guest, so it imports its library lazily."""


import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

CPU = "cpu"


def split_device(device: str) -> tuple[str, dict[str, str]]:
    """The name and the options in a spelling such as "cuda:device_id=1:use_tf32=0"."""
    name, *options = re.split(r":(?=[\w.-]+=)", device)
    return name, dict(option.split("=", 1) for option in options)


class Unsupported(Exception):
    """The runtime says that it lacks an op, a dtype or a format. That is no finding."""


class Declined(Unsupported):
    """The adapter cannot or will not pass this on. That says nothing about the runtime."""


@dataclass(frozen=True)
class Job:
    """One model as a guest sees it."""

    format: str
    files: Mapping[str, bytes]
    inputs: Mapping[str, Any]
    """Arrays. Only for a runtime that `takes_any_value`, also lists, dicts, None and the types of ml_dtypes."""
    outputs: Sequence[str]
    output_ranks: Sequence[int | None]
    """For runtimes that pad or drop unit axes; None where nothing is expected."""
    optimize: bool
    scratch: Path
    """A folder that may not exist yet, and is removed after the job."""
    options: Mapping[str, Any] = field(default_factory=dict)
    output_dtypes: Sequence[str] = ()
    """For runtimes that answer in one dtype only; empty where nothing is expected."""

    @property
    def data(self) -> bytes:
        """The bytes of the main file."""
        return next(iter(self.files.values()))

    @property
    def threads(self) -> int:
        return int(self.options.get("threads", 1))

    @property
    def device(self) -> tuple[str, dict[str, str]]:
        """Its name and its options."""
        return split_device(self.options.get("device", CPU))

    def path(self) -> Path:
        """Writes all files to the scratch folder, and returns the main one."""
        for name, data in self.files.items():
            (self.scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (self.scratch / name).write_bytes(data)
        return self.scratch / next(iter(self.files))


@dataclass(frozen=True)
class Placement:
    """Where a model's nodes ran, as the runtime counts them."""

    on_device: int
    nodes: int
    precision: str = "float32"
    """What the device computes float32 in: float32, tf32, float16 or bfloat16."""


class Tool:
    """A library that runs in a worker."""

    name: ClassVar[str]
    modules: ClassVar[tuple[str, ...]] = ()
    """Must be importable beside archdiff for the tool to run on `native`."""
    extra: ClassVar[str] = ""
    """The extra of archdiff that installs them."""
    image: ClassVar[str] = ""
    """The name of its image, if not its own. Tools with the same image name and needs share one."""
    own_environment: ClassVar[tuple[str, ...]] = ()
    """Requirements that conflict with archdiff's: on `native` they get an environment of their own."""
    fork_safe: ClassVar[bool] = False
    """Whether a process that has run models can be forked. That makes going on after a crash cheap."""
    slow: ClassVar[bool] = False
    """Whether a model takes more like a second than a millisecond. Slow tools get more time and fewer probes."""


    def start(self) -> str:
        """Imports the library and returns its version."""
        raise NotImplementedError


class Runtime(Tool):
    """Loads and runs models. It raises Unsupported for what it says that it lacks; other exceptions are findings."""

    formats: ClassVar[tuple[str, ...]] = ("onnx",)
    has_optimizer: ClassVar[bool] = False
    """Whether `Job.optimize` changes anything."""
    passes: ClassVar[tuple[str, ...]] = ()
    """Optimizer passes that `load` switches off when `Job.options["disabled_passes"]` lists them."""
    repro: ClassVar[str] = ""
    """Source of `run(files, inputs, outputs, ranks, optimize)` for repro.py, which otherwise holds the adapter."""
    axes: ClassVar[tuple[str, ...]] = ()
    """The further settings in `Job.options` that it follows, such as "threads"."""
    fixed_at_first_load: ClassVar[tuple[str, ...]] = ()
    """Those of them that a process cannot change afterwards."""
    listing_device: ClassVar[str] = CPU
    """The device whose image shows all of its devices, for `archdiff doctor`."""
    optimizer_device: ClassVar[str] = ""
    """The device that `Job.optimize` switches on by itself. Its control on the CPU runs with optimizations off."""
    reusable: ClassVar[bool] = False
    """Whether `run` may be called again on what `load` gave, with other inputs. If not, each run has its own load."""
    takes_any_value: ClassVar[bool] = False
    """Whether it can be given sequences, maps, optionals and the narrow types of ml_dtypes."""
    by_default: ClassVar[str] = ""
    """Where it runs without being named, beside `native`: "images" with Debian's packages, or "everywhere"."""
    first_choice: ClassVar[bool] = True
    """False if a user's file should go to another runtime that reads it, unless this one is named."""


    def devices(self) -> Sequence[str]:
        """Those that it can use here, beside "cpu"."""
        return ()

    def placement(self, loaded: Any, job: Job) -> Placement:
        """Asked after the first run of a load on a device. Without a node there, the model is `unsupported`."""
        return Placement(0, 0)

    def load(self, job: Job) -> Any:
        raise NotImplementedError

    def run(self, loaded: Any, job: Job) -> Sequence[Any]:
        """Returns the outputs in the order of `job.outputs`, or all of the model's if that is empty."""
        raise NotImplementedError

    def describe(self, job: Job) -> dict[str, Any]:
        """For users' own files: {"inputs": [{"name", "dtype", "shape"}], "outputs": [names]}; a free axis is None."""
        raise Declined(f"{self.name} cannot list a model's inputs")


"""Runs a model as production does: several sets of inputs on one load, and on several threads more than once."""


import copy
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np


RACE_RUNS, RACE_SECONDS, RACE_RESULTS = 32, 0.5, 4
"""On several threads a set runs again and again, until one of these is reached."""
SECOND_RUN_SECONDS = 10
Run = tuple[int, list[Layout] | None, list[np.ndarray]]
"""The number of a set of inputs, and its outputs."""


def runs(
    runtime: Runtime,
    job: Job,
    before: Sequence[Mapping[str, Value]],
    enter: Callable[[str], object] = str,
    placed: Callable[[Placement], object] = str,
) -> Iterator[Run]:
    """The sets in `before` come first. A result is left out if the same set has given it already."""
    loaded = None
    for index, inputs in enumerate([*before, job.inputs]):
        each = job if index == len(before) else replace(job, inputs=inputs)
        seen, started = list[Any](), time.monotonic()
        for count in range(RACE_RUNS if job.threads > 1 else 1):
            patience = RACE_SECONDS if count > 1 else SECOND_RUN_SECONDS
            if count and (time.monotonic() - started > patience or len(seen) == RACE_RESULTS):
                break
            if fresh := not ((index or count) and runtime.reusable):
                enter("load")
                loaded = runtime.load(each)
            enter("run")
            # A runtime may write into its inputs, and an output may be a view of memory that goes with the model.
            fed = replace(each, inputs=copy.deepcopy(inputs)) if job.threads > 1 else each
            layouts, views = flatten(runtime.run(loaded, fed))
            tensors = [np.array(view) for view in views]
            if fresh and "device" in job.options:
                placed(runtime.placement(loaded, each))
            result = [each.tolist() if each.dtype.hasobject else each.tobytes() for each in tensors if job.threads > 1]
            if result not in seen:
                seen.append(result)
                yield index, layouts, tensors

"""The main part of every repro.py. It runs in a guest, so it may import only what repro.py holds."""


import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np


def repeat(case: Mapping[str, Any], perform: Callable[[Job, Sequence[Any]], Iterable[Run]], folder: Path) -> None:
    with np.load(folder / "tensors.npz") as archive:
        tensors = {name: data.astype(data.dtype.newbyteorder("=")) for name, data in archive.items()}
    *before, inputs = (restored_inputs(each, tensors) for each in case["sets"])
    files = {name: (folder / case["folder"] / name).read_bytes() for name in case["files"]}
    readings = [
        tuple(
            Bounded(tensors[f"expected_{number}_{index}"], dtype_named(dtype), tensors.get(f"error_{number}_{index}"))
            for index, dtype in enumerate(case["dtypes"])
        )
        for number in range(case["readings"])
    ]
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(files=files, inputs=inputs, scratch=Path(scratch, "job"), **case["job"])
        for index, layouts, outputs in perform(job, before):
            if index == len(before) and case["layouts"] not in (None, layouts):
                sys.exit(f"The outputs should be laid out as {case['layouts']}, and are {layouts}.")
            if index == len(before) and (comparison := compare(readings, outputs)).verdict == "mismatch":
                sys.exit(f"Output {comparison.output} is wrong: {comparison.detail}")
    print("The result is right.")

"""OpenVINO's plugins, and Model Optimizer, whose last release is OpenVINO's only way to read Caffe."""


import contextlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np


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
CONFIGURATION = {
    "EXECUTION_MODE_HINT": "ACCURACY",
    "INFERENCE_PRECISION_HINT": "f32",
    "NUM_STREAMS": 1,
    "ENABLE_CPU_PINNING": False,
}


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
    """It has no documented way to switch its graph transformations off."""

    name = "openvino"
    formats = ("onnx", "graphdef", "savedmodel", "tflite", "caffe")
    modules = ("openvino",)
    extra = "openvino"
    reusable = True
    axes = ("threads", "device")
    first_choice = False  # the formats that it reads are all other runtimes' own


    def start(self) -> str:
        self.openvino = _import_openvino()
        self.core = self.openvino.Core()
        return str(self.openvino.__version__).partition("-")[0]

    def load(self, job: Job) -> Any:
        model, (device, options) = self._read(job), job.device
        capabilities = self.core.get_property(device.upper(), "OPTIMIZATION_CAPABILITIES")
        # The plugin would quietly compute it in the float32 that we ask for.
        if "FP64" not in capabilities and self._computes_float64(model):
            raise Unsupported(f"float64 is not among the {device.upper()} plugin's capabilities")
        if not model.outputs:
            raise LookupError("the model that OpenVINO has read has no outputs")
        usual = {**CONFIGURATION, "INFERENCE_NUM_THREADS": job.threads} if device == CPU else {}
        with _honest_refusals():
            return self.core.compile_model(model, device.upper(), usual | options)


    def devices(self) -> Sequence[str]:
        """GPU also names the first of GPU.0 and GPU.1."""
        return [name for each in self.core.available_devices for name in (each.lower().partition(".")[0], each.lower())]

    def placement(self, loaded: Any, job: Job) -> Placement:
        """A plugin takes a whole model or none of it."""
        used = loaded.get_property("EXECUTION_DEVICES")
        there = job.device[0].upper().partition(".")[0] in str(used)
        hint = loaded.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        nodes = len(loaded.get_runtime_model().get_ops())
        return Placement(nodes * there, nodes, {"f16": "float16", "bf16": "bfloat16"}.get(hint, "float32"))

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



def perform(job, before):
    tool = OpenVINO()
    tool.start()
    return runs(tool, job, before)


if __name__ == "__main__":
    repeat(CASE, perform, Path(__file__).resolve().parent)
