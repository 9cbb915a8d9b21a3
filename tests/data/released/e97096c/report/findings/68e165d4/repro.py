"""Exits with 0 if the runtime gets the model in this folder right. Needs only numpy and the runtime.

How the runtime is called is in the class Faulty.
"""

from __future__ import annotations

CASE = {'folder': '',
 'files': ['model.onnx'],
 'sets': [{'names': ['x0'], 'prefix': 'input', 'layouts': None, 'dtypes': ['']}],
 'readings': 1,
 'dtypes': ['float32'],
 'layouts': None,
 'job': {'format': 'onnx',
         'outputs': ['t0'],
         'output_ranks': [2],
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


def packed(data: np.ndarray) -> bytes:
    shifts, plain = _shifts(data.dtype), np.frombuffer(data.tobytes(), np.uint8)
    rows = np.pad(plain & (255 >> shifts[-1]), (0, -plain.size % shifts.size)).reshape(-1, shifts.size)
    return (rows << shifts).sum(axis=1, dtype=np.uint8).tobytes()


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

"""ONNX Runtime on its CPU provider, or on any other with the CPU behind it."""


import ctypes
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np


LACKS = re.compile(
    r"NOT_IMPLEMENTED|is not a registered function/op|Unsupported model IR version"
    r"|official support for domain \S+ is till opset|ORT format model version \S+ is not supported"
    r"|No corresponding Numpy type|is not supported (yet|currently)|(not|n't) (yet|currently) supported"
    r"|only supports?\b|[Oo]nly \S+( \S+)? (is|are) supported|Unsupported (input |tensor |data )*type"
    r"|Dilation not supported|data type is not supported with"
)
LIMITS = re.compile(
    r"[Uu]nsupported|(not|n't) (yet |currently )?(registered or )?(supported|implemented)|does(n't| not) (yet )?support"
    r"|[Oo]nly supports?\b|[Oo]nly .{1,60} supported|only supported|[Cc]urrently (do not )?support"
    r"|We do not support|exclude_outside can be set to 1 (only )?when"
    r"|[Mm]ust be a scalar or 1D tensor o[fr] size 1"  # the spec also allows a zero point for each row or channel
    r"|MaxUnpool.*(Pad should be smaller than kernel|output_shape is smaller than minimum required)"
)
"""Refusals that are worded like an error, so that a finding in which an optimizer causes one keeps its released id."""
# The names that its transformers and rewrite rules register under; it ignores those that it lacks. The passes that
# mostly prepare the ground for others come last, so that they are blamed last.
PASSES = """
DivMulFusion FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion
Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion ClipQuantRewrite ReluQuantRewrite DoubleQDQPairsRemover
MatMulAddFusion ReshapeFusion QDQPropagationTransformer WeightBiasQuantization WhereDummyDq QDQSelectorActionTransformer
QDQFinalCleanupTransformer GeluFusion GeluFusionL1 GeluFusionL2 LayerNormFusion LayerNormFusionL1 LayerNormFusionL2
SimplifiedLayerNormFusion SkipLayerNormFusion EmbedLayerNormFusion AttentionFusion GemmActivationFusion
ConvActivationFusion ConvAddActivationFusion MatMulActivationFusion MatMulIntegerToFloatFusion
DynamicQuantizeMatMulFusion MatmulTransposeFusion MatMulScaleFusion GatherSliceToSplitFusion GatherToSliceFusion
BiasGeluFusion FastGeluFusion QuickGeluFusion BiasSoftmaxFusion BiasDropoutFusion NchwcTransformer NhwcTransformer
QDQS8ToU8Transformer Avx2WeightS8ToU8Transformer FuseFp16InitializerToFp32NodeTransformer TransposeOptimizer
TransposeOptimizer_CPUExecutionProvider EliminateIdentity EliminateSlice EliminateDropout UnsqueezeElimination
ExpandElimination CastElimination CastChainElimination NoopElimination PreShapeNodeElimination ConstantSharing
CommonSubexpressionElimination ConstantFolding Level1_RuleBasedTransformer Level2_RuleBasedTransformer
"""
PROVIDERS = """
acl armnn azure cann coreml cpu cuda dml dnnl migraphx nnapi nvtensorrtrtx openvino qnn rknpu rocm snpe tensorrt vitisai
vsinpu webgpu xnnpack
"""
TYPE_NAMES = {"float": "float32", "double": "float64"}
NARROW_NAMES = """
bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu uint2 int2
"""
NARROW_TYPES = dict(enumerate(NARROW_NAMES.split(), start=16))
"""By their numbers in ONNX. The Python binding has no arrays for these, so their bytes are copied."""
NARROW_NAME = re.compile(r"tensor\((bfloat16|float[468]e|u?int[24]\))")


@contextmanager
def _honest_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if LACKS.search(str(error)):
            raise Unsupported(str(error)) from error
        if LIMITS.search(str(error)):
            raise Unsupported(f"{type(error).__name__}: {error}") from error
        raise


def _short(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def _precision(device: str, settings: Mapping[str, str]) -> str:
    """No provider can be asked, so this follows their documented options and defaults."""
    on = {name for name, value in settings.items() if value.lower() in ("1", "true")}
    if on & {"trt_bf16_enable", "migraphx_bf16_enable"}:
        return "bfloat16"
    if on & {"trt_fp16_enable", "migraphx_fp16_enable"} or settings.get("precision", "").upper() == "FP16":
        return "float16"
    return "tf32" if device == "tensorrt" or (device == "cuda" and settings.get("use_tf32", "1") != "0") else "float32"


class OnnxRuntimeLibrary(Tool):
    image = "onnxruntime"
    modules = ("onnxruntime",)
    extra = "onnxruntime"
    fork_safe = True


    def start(self) -> str:
        import onnxruntime

        self.ort = onnxruntime
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(4)
        return str(onnxruntime.__version__)

    def options(self, job: Job) -> Any:
        options = self.ort.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = job.threads, 1
        options.log_severity_level = 4
        # The arena hands out used memory, which would hide an unwritten output from MALLOC_PERTURB_.
        options.enable_cpu_mem_arena = False
        if not job.optimize:
            options.graph_optimization_level = self.ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        return options

    def open(self, job: Job, options: Any) -> Any:
        source = job.data if len(job.files) == 1 else str(job.path())
        extra = {"disabled_optimizers": set(off)} if (off := job.options.get("disabled_passes")) else {}
        providers: list[Any] = ["CPUExecutionProvider"]
        if "device" in job.options:
            name, settings = job.device
            full = next(each for each in self.ort.get_available_providers() if _short(each) == name)
            providers = [(full, settings), *(providers if name != CPU else ())]
            job.scratch.mkdir(parents=True, exist_ok=True)
            options.enable_profiling, options.profile_file_prefix = True, str(job.scratch / "profile")
        with _honest_refusals():
            return self.ort.InferenceSession(source, options, providers, enable_fallback=0, **extra)


class OnnxRuntime(OnnxRuntimeLibrary, Runtime):
    name = "onnxruntime"
    formats = ("onnx", "onnx-optimized", "ort")
    has_optimizer = reusable = takes_any_value = True
    axes = ("threads", "device")
    by_default = "everywhere"
    passes = tuple(PASSES.split())


    def devices(self) -> Sequence[str]:
        return list(map(_short, self.ort.get_available_providers()))

    def placement(self, loaded: Any, job: Job) -> Placement:
        """From the profile, in which a part that a provider has compiled into one kernel is one node."""
        with Path(loaded.end_profiling()).open(errors="replace") as file:
            events = [(event["name"], event.get("args", {})) for event in json.load(file, strict=False)]
        nodes = {name: facts for name, facts in events if facts.get("provider")}
        ran = [_short(facts["provider"]) for facts in nodes.values() if not facts["op_name"].startswith("Memcpy")]
        return Placement(ran.count(job.device[0]), len(ran), _precision(*job.device))

    def load(self, job: Job) -> Any:
        return self.open(job, self.options(job))

    def run(self, loaded: Any, job: Job) -> Sequence[Any]:
        names, feeds = list(job.outputs) or None, {name: self._fed(value) for name, value in job.inputs.items()}
        with _honest_refusals():
            if any(NARROW_NAME.match(value.type) for value in loaded.get_outputs()):
                outputs = self._run_for_bytes(loaded, names, feeds)
            else:
                outputs = loaded.run(names, feeds)
        if job.output_dtypes and any(output is None for output in outputs):
            raise ValueError("the session gives None for an output")
        return list(map(_plain, outputs))

    def _fed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: np.asarray(item).item() for key, item in value.items()}
        if not (isinstance(value, np.ndarray) and is_narrow(value.dtype)):
            return value
        number = next((number for number, name in NARROW_TYPES.items() if name == value.dtype.name), None)
        if number is None:
            raise Declined(f"archdiff cannot hand {value.dtype} to onnxruntime")
        tensor = self.ort.OrtValue.ortvalue_from_shape_and_type(value.shape, number)
        stored = packed(value)
        ctypes.memmove(tensor.data_ptr(), stored, len(stored))
        return tensor

    def _run_for_bytes(self, session: Any, names: list[str] | None, feeds: Mapping[str, Any]) -> list[Any]:
        tensor, wrapped = self.ort.OrtValue, {}
        for name, value in feeds.items():
            if not isinstance(value, tensor) and (not isinstance(value, np.ndarray) or value.dtype.hasobject):
                raise Declined("onnxruntime's Python binding gives narrow types only for inputs that are numbers")
            wrapped[name] = value if isinstance(value, tensor) else tensor.ortvalue_from_numpy(value)
        outputs = session.run_with_ort_values(names, wrapped)
        if not all(output.is_tensor() for output in outputs):
            raise Declined("onnxruntime's Python binding cannot give narrow types beside sequences or maps")
        return [_unpacked(each) if each.element_type() in NARROW_TYPES else each.numpy().copy() for each in outputs]

    def describe(self, job: Job) -> dict[str, Any]:
        session = self.load(job)
        inputs = []
        for value in session.get_inputs():
            element = value.type.removeprefix("tensor(").removesuffix(")")
            inputs.append({"name": value.name, "dtype": TYPE_NAMES.get(element, element), "shape": value.shape})
        return {"inputs": inputs, "outputs": [value.name for value in session.get_outputs()]}


def _unpacked(tensor: Any) -> np.ndarray:
    try:
        dtype = dtype_named(NARROW_TYPES[tensor.element_type()])
    except ImportError as error:
        raise Declined("this output's type needs the package ml_dtypes") from error
    return unpacked(lambda size: ctypes.string_at(tensor.data_ptr(), size), dtype, tensor.shape())


def _plain(output: Any) -> Any:
    if isinstance(output, list):
        return list(map(_plain, output))
    if isinstance(output, dict):  # the binding gives float32 scores as Python's floats
        return {key: np.float32(item) if isinstance(item, float) else item for key, item in output.items()}
    if hasattr(output, "dense_shape"):  # a sparse Constant that is a graph output
        dense = np.zeros(output.dense_shape(), output.values().dtype)
        indices = output.get_coo_data().indices()
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = output.values()
        return dense
    return output


"""onnxruntime with deliberate faults. An input's name picks one, as does FAULTS="Relu:segfault,Tanh:wrong"."""

import ctypes
import errno
import os
import stat
import struct
import time
from pathlib import Path


def protocol_pipe():
    """The worker keeps its input and its output in the first two descriptors after the standard ones."""
    return [fd for fd in range(3, 6) if not stat.S_ISREG(os.fstat(fd).st_mode)][1]


def eat_memory():
    hoard = []
    while True:
        hoard.append(b"x" * (8 << 20))


def flood_then_abort():
    for _ in range(400):
        os.write(2, b"noise " * 10_000)
    os.write(2, b"last words")
    os.abort()


def hang():
    if "HANG_MARK" in os.environ:
        os.close(os.open(os.environ["HANG_MARK"], os.O_CREAT))
    time.sleep(3600)


def free_wrongly():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.malloc(1 << 12) + 1)
    libc.free(block)


def take_mark():
    """True once, after a test has made the file."""
    mark = Path(os.environ["ONCE_MARK"])
    return mark.exists() and not mark.unlink()


def take_turn():
    """True every other time, in whichever worker."""
    return not take_mark() and not Path(os.environ["ONCE_MARK"]).touch()


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


ACTS = {
    "segfault": lambda: (os.write(2, b"about to read address 8\n"), ctypes.string_at(8)),
    "abort": os.abort,
    "late_heap": free_wrongly,
    "late_abort": os.abort,
    "wandering_heap": free_wrongly,
    "exit": lambda: os._exit(0),
    "hang": hang,
    "garbage": lambda: os.write(1, b"ADF1" + bytes(range(256)) * 40),
    "raise": lambda: 1 / 0,
    "eat": eat_memory,
    "flood": flood_then_abort,
    "scribble": lambda: os.write(protocol_pipe(), b"this is no frame, but it is long enough"),
    "announce": lambda: os.write(protocol_pipe(), struct.pack("<4sIQ", b"ADF1", 2, 1 << 60)),
    "full_disk": full_disk,
    "segfault_in_reply": lambda: setattr(os, "write", lambda *_: ctypes.string_at(8)),
}


class Faulty(OnnxRuntime):
    name = "faulty"
    formats = ("onnx",)
    poisoned = False
    threaded_runs = 0

    def start(self):
        real = super().start()
        return os.environ.get("VERSION", real)

    def faults(self, job):
        planted = (each.split(":") for each in os.environ.get("FAULTS", "").split(",") if each)
        # An op's name is field 4 of a node and an attribute's is field 1, each after its length.
        marks = (
            (bytes([0x22 if name[0].isupper() else 0x0A, len(name)]) + name.encode(), act) for name, act in planted
        )
        return [*job.inputs, *(act for mark, act in marks if mark in job.data)]

    def load(self, job):
        if "segfault_at_load" in self.faults(job):
            ACTS["segfault"]()
        if {"late_heap", "late_abort"} & {*self.faults(job)} and os.uname().machine != "s390x":
            free_wrongly()  # only s390x gets as far as the run
        if "wandering_heap" in self.faults(job) and take_mark():
            free_wrongly()
        if "refuse" in self.faults(job) or ("refuse_optimized" in self.faults(job) and job.optimize):
            raise Unsupported("there is no such kernel")
        return super().load(job)

    def run(self, loaded, job):
        faults = self.faults(job)
        for fault in faults:
            ACTS.get(fault, int)()
        if "flaky_device" in faults and "device" in job.options and os.urandom(1)[0] < 180:
            raise ValueError("the device is lost")
        if "abort_once" in faults and take_mark():
            os.abort()
        if "raise_once" in faults and take_mark():
            raise ValueError("this memory was never written")
        if "heap_but_once" in faults and not take_mark():
            free_wrongly()
        outputs = super().run(loaded, job)
        wrong = "wrong" in faults or ("wrong_optimized" in faults and job.optimize)
        wrong |= "victim" in faults and (self.poisoned or "poison_this" in faults)
        wrong |= "wrong_if_unsigned" in faults and outputs[0].dtype.kind == "u"
        wrong |= "flaky" in faults and os.urandom(1)[0] < 128
        if "rare_race" in faults and job.threads > 1:
            time.sleep(0.002)
            self.threaded_runs += 1
            wrong |= self.threaded_runs % 70 == 0
        self.poisoned |= "poison" in faults or ("poison_device" in faults and "device" in job.options)
        is_upset = wrong or "misshapen" in faults
        if is_upset and "stumble" in faults:
            ACTS["segfault"]()
        if is_upset and ("choke" in faults or ("choke_by_turns" in faults and take_turn())):
            raise ValueError("the shapes do not match")
        if "raise_on_s390x" in faults and os.uname().machine == "s390x":
            raise ValueError("the size is garbage")
        if "misshapen" in faults:
            return [output.T for output in outputs]
        if "huge" in faults:
            return [outputs[0].ravel()[:1].repeat(1 << 25)]
        return [output + 100 for output in outputs] if wrong else outputs

def perform(job, before):
    tool = Faulty()
    tool.start()
    return runs(tool, job, before)


if __name__ == "__main__":
    repeat(CASE, perform, Path(__file__).resolve().parent)
