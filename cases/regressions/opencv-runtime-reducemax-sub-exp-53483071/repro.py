"""Exits with 0 if the runtime gets the model in this folder right. Needs only numpy and the runtime.

How the runtime is called is in the class OpenCV.
"""

from __future__ import annotations

CASE = {'folder': '',
 'files': ['model.onnx'],
 'sets': [{'names': ['x0'], 'prefix': 'input', 'layouts': None, 'dtypes': ['']}],
 'readings': 1,
 'dtypes': ['float32'],
 'layouts': None,
 'job': {'format': 'onnx',
         'outputs': ['t6'],
         'output_ranks': [3],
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

"""OpenCV's DNN module on its own backend: on the CPU, or with OpenCL."""


import ctypes
import itertools
import mmap
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np


LACKS = re.compile(
    r"\(-213:|\(-210:|Can't create layer|[Uu]nsupported|not (yet )?supported|(is|are)n't supported|not implemented"
    r"|(does not|doesn't) support|[Oo]nly .{1,60} supported|supports? only|supported only|only supports?"
    r"|layout is expected|Unknown layer type|Only .{1,60} are allowed"
)
ON_IMAGES = ("ResizeBilinear", "ResizeNearestNeighbor", "LRN")
"""They have no data_format, since they know only NHWC."""
REARRANGING = ("Reshape", "Transpose", "Squeeze", "ExpandDims", "Pack")
"""What is known of their input's layout says nothing about their output's."""
MAX_CONVENTIONS = 15
LONG_VECTOR = 10_000
"""Its square in float32 is 400 MB."""
TARGETS = {"opencl": "DNN_TARGET_OPENCL", "opencl-fp16": "DNN_TARGET_OPENCL_FP16"}
# Without these it takes only Intel's GPUs, and goes back to the CPU for any other device.
OPENCL_SETTINGS = {"OPENCV_OPENCL_DEVICE": ":GPU|ACCELERATOR|CPU:", "OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES": "1"}


@contextmanager
def _honest_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if LACKS.search(str(error)):
            raise Unsupported(str(error)) from error
        raise


@contextmanager
def _parser_complaints() -> Iterator[None]:
    """Protobuf tells which field of a prototxt it does not know only on standard error."""
    stderr, notes = os.dup(2), os.memfd_create("stderr")
    os.dup2(notes, 2)
    try:
        yield
    except Exception as error:
        if unknown := re.search(
            r'Message type .* has no field named "\w+"', os.pread(notes, 4096, 0).decode("latin-1")
        ):
            raise Unsupported(unknown[0]) from error
        raise
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
        os.close(notes)


class KernelCounter:
    """Counts OpenCL's launches, since a layer that is set to the device may still run its code for the CPU.

    It takes the place of clEnqueueNDRangeKernel in each driver's table of functions, whose order cl_icd.h fixes.
    """

    LAUNCH_ENTRY, KERNEL_NAME = 59, 0x1190
    TAGS_OF_VERSION_2 = (0x4F50454E434C3331, 0x434C3331)
    ONLY_MOVE_DATA = (b"convert", b"set", b"copyToMask")
    Launch = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, *[ctypes.c_void_p] * 6)

    def __init__(self) -> None:
        self.count, self._callbacks, self._opencl = 0, list[Any](), ctypes.CDLL("libOpenCL.so.1")
        platforms, found = (ctypes.POINTER(ctypes.c_void_p) * 16)(), ctypes.c_uint()
        self._opencl.clGetPlatformIDs(len(platforms), platforms, ctypes.byref(found))
        for table in set(map(self._table, platforms[: found.value])):
            self._wrap(table + self.LAUNCH_ENTRY * ctypes.sizeof(ctypes.c_void_p))

    def _table(self, platform: Any) -> int:
        """With version 2 of cl_khr_icd, the driver's table starts with a tag, and the loader's own is the one used."""
        first = ctypes.c_void_p.from_address(platform[0]).value
        return int(platform[1] if first in self.TAGS_OF_VERSION_2 else platform[0])

    def _wrap(self, address: int) -> None:
        entry = ctypes.c_void_p.from_address(address)
        launch = self.Launch(entry.value or 0)

        def counted(queue: int, kernel: int, *rest: Any) -> int:
            name, size = ctypes.create_string_buffer(512), ctypes.c_size_t(512)
            self._opencl.clGetKernelInfo(ctypes.c_void_p(kernel), self.KERNEL_NAME, size, name, None)
            status = launch(queue, kernel, *rest)
            self.count += status == 0 and not name.value.startswith(self.ONLY_MOVE_DATA)
            return int(status)

        self._callbacks.append(self.Launch(counted))
        page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        if ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE):
            raise Declined("archdiff cannot count the kernels of this OpenCL driver")
        entry.value = ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value


class Blob(np.ndarray):
    """cv2.Mat, which Debian leaves out. The bindings would read the last of a plain array's three axes as channels."""

    wrap_channels = False


class OpenCV(Runtime):
    name = "opencv"
    formats = ("onnx", "graphdef", "caffe")
    modules = ("cv2",)
    extra = "opencv"
    fork_safe = True
    has_optimizer = reusable = True
    axes = ("threads", "device")
    listing_device = "opencl"
    by_default = "images"
    cv2: Any
    _kernels: KernelCounter | None = None


    def devices(self) -> Sequence[str]:
        if not self._start_opencl():
            return ()
        # PoCL reports a launch as done even if it could not link the kernel.
        ones = self.cv2.exp(self.cv2.UMat(np.zeros((64, 64), np.float32))).get()
        if not (self._kernels and self._kernels.count and np.allclose(ones, 1)):
            raise Declined("its OpenCL driver runs no kernel. PoCL runs a linker, so an image needs --engine docker")
        return list(TARGETS)

    def _start_opencl(self) -> bool:
        """Not in `start`, since a driver's threads do not survive a fork."""
        _find_pocl()
        if not (self.cv2.ocl.haveOpenCL() and self.cv2.ocl.useOpenCL()):
            return False
        self._kernels = self._kernels or KernelCounter()
        self._kernels.count = 0
        return True

    def placement(self, loaded: Any, job: Job) -> Placement:
        """At most one layer for each kernel that was launched."""
        dnn = self.cv2.dnn
        layers = [loaded.getLayer(name) for name in loaded.getLayerNames()]
        # The ONNX importer adds an Identity for each output.
        targets = [layer.preferableTarget for layer in layers if layer.type not in ("Identity", "Const")]
        there = sum(target != dnn.DNN_TARGET_CPU for target in targets)
        precision = "float16" if dnn.DNN_TARGET_OPENCL_FP16 in targets else "float32"
        return Placement(min(there, self._kernels.count if self._kernels else 0), len(targets), precision)

    def start(self) -> str:
        os.environ.update(OPENCL_SETTINGS | dict(os.environ))
        import cv2

        self.cv2, self._is_version_4 = cv2, cv2.__version__.startswith("4.")
        cv2.setNumThreads(0)
        cv2._registerMatType(Blob)
        return str(cv2.__version__)

    def load(self, job: Job) -> Any:
        dnn = self.cv2.dnn
        self.cv2.setNumThreads(job.threads if job.threads > 1 else 0)
        sources: list[Any] = [np.frombuffer(data, np.uint8) for data in job.files.values()]
        if job.format == "onnx" and len(sources) > 1:  # external data is found by the model's path
            sources = [str(job.path())]
        if job.format == "caffe" and not hasattr(dnn, "readNetFromCaffe"):
            raise Unsupported("OpenCV 5 reads no Caffe")
        reader = {"onnx": "readNetFromONNX", "graphdef": "readNetFromTensorflow", "caffe": "readNetFromCaffe"}
        if not hasattr(dnn, reader[job.format]):
            raise Unsupported(f"this OpenCV has no {reader[job.format]}")
        with _honest_refusals(), _parser_complaints() if job.format == "caffe" else nullcontext():
            net = getattr(dnn, reader[job.format])(*sources)
        if "device" in job.options:
            self._use_opencl(net, job)
        net.enableFusion(job.optimize)
        # Winograd convolution is documented to trade accuracy for speed.
        if hasattr(net, "enableWinograd"):
            net.enableWinograd(False)
        return net

    def _use_opencl(self, net: Any, job: Job) -> None:
        name, options = job.device
        if options:
            raise Declined("OpenCV's devices take no options; choose one with the variable OPENCV_OPENCL_DEVICE")
        self._start_opencl()
        net.setPreferableBackend(self.cv2.dnn.DNN_BACKEND_OPENCV)
        net.setPreferableTarget(getattr(self.cv2.dnn, TARGETS[name]))

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        def images_last(name: str) -> bool:
            return job.format == "graphdef" and name.partition(":")[0] not in job.options.get("as_written", ())

        image_ranks = (4, 5) if job.format == "graphdef" and b"NDHWC" in job.data else (4,)
        for name, data in job.inputs.items():
            blob = np.moveaxis(data, -1, 1) if images_last(name) and data.ndim in image_ranks else data
            with _honest_refusals():
                loaded.setInput(np.asarray(blob, order="C").view(Blob), name.removesuffix(":0"))
        names = [name.removesuffix(":0") for name in job.outputs] or loaded.getUnconnectedOutLayersNames()
        if job.format == "graphdef" and not {*names} <= {*loaded.getLayerNames()}:
            # The importer folds a last BiasAdd or Identity into the layer before it, and the name goes with it.
            names = loaded.getUnconnectedOutLayersNames()
            if len(job.outputs) != 1 or len(names) != 1:
                raise Declined("OpenCV's importer has dropped an output's name")
        if job.format == "caffe":  # OpenCV knows a result by its layer's name, which need not be the blob's
            names = [_last_writer(job.data, name) for name in names]
        with _honest_refusals():
            outputs = loaded.forward(list(names))
        ranks = job.output_ranks or [None] * len(outputs)
        moved = [image_ranks if images_last(name) else () for name in job.outputs or names]
        outputs = list(map(_normalized, outputs, ranks, moved))
        return list(map(_retyped, outputs, job.output_dtypes)) if job.output_dtypes and self._is_version_4 else outputs


def _find_pocl() -> None:
    """An image that runs without a container does not lie at the root, where OpenCL looks for drivers."""
    root, in_image, _ = np.__file__.partition("/usr/lib/")
    if in_image and (vendors := Path(f"{root}/etc/OpenCL/vendors")).is_dir():
        os.environ.setdefault("OCL_ICD_VENDORS", str(vendors))
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")  # or it compiles each kernel again for each size
    if "POCL_CACHE_DIR" not in os.environ and not os.access(os.environ.get("HOME", ""), os.W_OK):
        cache = Path(tempfile.gettempdir(), f"archdiff-pocl-{os.getuid()}")
        cache.mkdir(0o700, exist_ok=True)
        is_ours = cache.lstat().st_uid == os.getuid()  # PoCL loads code from it
        os.environ["POCL_CACHE_DIR"] = str(cache) if is_ours else tempfile.mkdtemp()


def _last_writer(prototxt: bytes, blob: str) -> str:
    text = re.sub(r"#.*", "", prototxt.decode(errors="replace"))
    for layer in reversed(re.split(r"\blayer\s*:?\s*\{", text)[1:]):
        tops, name = (
            re.findall(r"\btop\s*:\s*[\"'](.*?)[\"']", layer),
            re.search(r"\bname\s*:\s*[\"'](.*?)[\"']", layer),
        )
        if name and blob in tops:
            return name[1] if len(tops) == 1 else blob
    return blob


def _retyped(output: np.ndarray, dtype: str) -> np.ndarray:
    """OpenCV 4 answers in float32 where a model has booleans or indices, and keeps uint8 as int8 less 128."""
    if (dtype, output.dtype) == ("uint8", np.int8):
        return output.view(np.uint8) ^ 128
    if dtype.startswith("float") and dtype != "float32":
        raise Unsupported(f"OpenCV 4 computes in float32 only, and an output is {dtype}")
    with np.errstate(all="ignore"):
        retyped = output.astype(dtype)
    return retyped if np.array_equal(retyped, output) else output


def _normalized(output: np.ndarray | None, rank: int | None, image_ranks: Sequence[int]) -> np.ndarray:
    """OpenCV keeps images as NCHW, and pads ranks 0 and 1 to 2."""
    if output is None:
        raise Unsupported("OpenCV has no empty blobs")
    if output.ndim in image_ranks:
        return np.moveaxis(output, 1, -1)
    if output.ndim in (1, 2) and rank == 0 and output.size == 1:
        return output.reshape(())
    if output.ndim == 2 and rank == 1 and 1 in output.shape:
        return output.ravel()
    return output

def perform(job, before):
    tool = OpenCV()
    tool.start()
    return runs(tool, job, before)


if __name__ == "__main__":
    repeat(CASE, perform, Path(__file__).resolve().parent)
