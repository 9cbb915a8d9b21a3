"""Exits with 0 if the runtime gets the model in this folder right. Needs only numpy and the runtime.

How the runtime is called is in the class TVM.
"""

from __future__ import annotations

CASE = {'folder': 'prepared/',
 'files': ['executable.so', 'signature.json'],
 'sets': [{'names': ['x0'], 'prefix': 'input', 'layouts': None, 'dtypes': ['']}],
 'readings': 1,
 'dtypes': ['float32'],
 'layouts': None,
 'job': {'format': 'onnx',
         'outputs': ['t0'],
         'output_ranks': [5],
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

"""Runs what tvm_compiler.py compiled: on TVM's virtual machine natively, and through libtvm_ffi's C ABI in guests.

All arithmetic happens in TVM's kernels. `Machine` only does the virtual machine's housekeeping between them: it
allocates tensors, tracks symbolic sizes and follows branches.
"""


import ctypes
import importlib.util
import json
import math
import os
import re
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_int32, c_int64, c_long, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


ARCHS = ("x86_64", "s390x", "aarch64", "ppc64le", "riscv64")


class TVM(Runtime):
    name = "tvm"
    formats = ("onnx",)
    modules = ("tvm",)
    extra = "tvm"
    has_optimizer = reusable = True
    fork_safe = True


    def start(self) -> str:
        if importlib.util.find_spec("tvm"):
            os.environ["TVM_NUM_THREADS"] = "1"
            import tvm
            import tvm_ffi

            self.tvm, self.load_module = tvm, tvm_ffi.load_module
            self.ffi = ctypes.CDLL(None)  # TVM has put libtvm_ffi among the global symbols
            return str(tvm.__version__)
        # Kernels are linked against nothing, and find these libraries' symbols only if they are global.
        ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
        self.ffi = ctypes.CDLL("libtvm_ffi.so.0", ctypes.RTLD_GLOBAL)
        version = (ctypes.c_uint32 * 3)()
        self.ffi.TVMFFIGetVersion(version)
        return "tvm-ffi " + ".".join(map(str, version))

    def load(self, job: Job) -> Any:
        if "plan.json" in job.files:
            return Machine(self.ffi, job.files)
        # The loader knows a library by its path, and would hand back an earlier model that had the same one.
        library = job.path().rename(job.scratch / f"{uuid.uuid4().hex}.so")
        # By default a library stays loaded for ever, and a night of them would use up the process's mappings.
        module = self.load_module(library, keep_module_alive=False)
        return self.tvm.relax.VirtualMachine(module, self.tvm.cpu(), memory_cfg="naive")

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        names = json.loads(job.files["signature.json"])
        inputs = [job.inputs[name] for name in names["inputs"]]
        result = loaded.run(inputs) if isinstance(loaded, Machine) else self._run_natively(loaded, inputs)
        outputs = dict(zip(names["outputs"], result if len(names["outputs"]) > 1 else [result], strict=True))
        return [_array(outputs[name]) for name in job.outputs or outputs]

    def _run_natively(self, machine: Any, inputs: Sequence[np.ndarray]) -> Any:
        try:
            return machine["main"](*(self.tvm.runtime.tensor(np.asarray(data, order="C")) for data in inputs))
        except Exception as error:
            if re.search(r"Unsupported \w+ dtype", str(error)):
                raise Unsupported(str(error)) from error
            raise


def _array(value: Any) -> Any:
    """Relax answers with a shape or a plain number where ONNX has a tensor of sizes. A tuple may be a sequence."""
    if hasattr(value, "numpy"):
        return value.numpy()
    if isinstance(value, Sequence) and any(hasattr(each, "numpy") for each in value):
        return list(map(_array, value))
    return np.array(value, np.int64 if isinstance(value, tuple) or type(value) is int else None)


# From here on, names and numbers are those of dlpack.h, tvm/ffi/c_api.h and tvm/runtime/vm/builtin.h.
_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_INT, _BOOL, _FLOAT, _TENSOR_POINTER = 1, 2, 3, 7
_CPU = 1
_ALIGNMENT = 64
_EQUALS_NUMBER, _STORE, _EQUALS_STORED = 0, 1, 3
_USE_NUMBER = 0
# Fills new memory, so that an output that a kernel never writes is wrong every time.
_UNWRITTEN = 0x5A


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Value(ctypes.Union):
    _fields_ = (("integer", c_int64), ("real", ctypes.c_double), ("tensor", POINTER(_DLTensor)))


class _Any(ctypes.Structure):
    _fields_ = (("type_index", c_int32), ("padding", c_int32), ("value", _Value))


class _Error(ctypes.Structure):
    _fields_ = (
        ("header", c_uint64 * 3),
        ("kind", c_void_p),
        ("kind_size", c_size_t),
        ("message", c_void_p),
        ("message_size", c_size_t),
    )


class _ParallelGroup(ctypes.Structure):
    _fields_ = (("sync_handle", c_void_p), ("tasks", c_int32))


def _allocate(size: int) -> np.ndarray:
    block = np.full(size + _ALIGNMENT, _UNWRITTEN, np.uint8)
    return block[-block.ctypes.data % _ALIGNMENT :]


@dataclass(frozen=True)
class Tensor:
    memory: np.ndarray
    shape: Sequence[int]
    dtype: Sequence[int]
    """DLPack's code and bits, since kernels also pass on types that numpy lacks."""

    @classmethod
    def of(cls, data: np.ndarray, dtype: Sequence[int] | None = None) -> Tensor:
        """An aligned copy in this machine's byte order."""
        codes = {kind: code for code, kind in _KINDS.items()}
        if data.dtype.kind not in codes:
            raise Unsupported(f"DLPack has no {data.dtype}")
        memory = _allocate(data.nbytes)
        memory[: data.nbytes].view(data.dtype.newbyteorder("="))[:] = data.ravel()
        return cls(memory, data.shape, dtype or (codes[data.dtype.kind], data.itemsize * 8))

    def numpy(self) -> np.ndarray:
        """A view of the tensor's memory."""
        code, bits = self.dtype
        if code not in _KINDS or bits < 8:
            raise Unsupported(f"numpy has no dtype for DLPack's code {code} with {bits} bits")
        return np.ndarray(self.shape, f"={_KINDS[code]}{bits // 8}", self.memory)

    def described(self) -> _DLTensor:
        sizes, rank = c_int64 * len(self.shape), len(self.shape)
        strides = sizes(*(math.prod(self.shape[axis + 1 :]) for axis in range(rank)))
        return _DLTensor(self.memory.ctypes.data, _CPU, 0, rank, *self.dtype, 1, sizes(*self.shape), strides, 0)


_workspaces: dict[int, np.ndarray] = {}


def _allocate_workspace(device_type: int, device: int, size: int, code: int, bits: int) -> int | None:
    try:
        memory = _allocate(size)
    except (MemoryError, ValueError):
        return None  # the kernel checks for that, and fails
    _workspaces[memory.ctypes.data] = memory
    return memory.ctypes.data


def _free_workspace(device_type: int, device: int, address: int) -> int:
    return -1 if _workspaces.pop(address, None) is None else 0


# What libtvm_runtime gives to kernels. They return a long, so that every ABI finds its whole register set.
_Task = CFUNCTYPE(c_int, c_int, POINTER(_ParallelGroup), c_void_p)
_SERVICES = {
    "__TVMBackendAllocWorkspace": CFUNCTYPE(c_void_p, c_int, c_int, c_uint64, c_int, c_int)(_allocate_workspace),
    "__TVMBackendFreeWorkspace": CFUNCTYPE(c_long, c_int, c_int, c_void_p)(_free_workspace),
    "__TVMBackendParallelLaunch": CFUNCTYPE(c_long, _Task, c_void_p, c_int)(
        lambda task, data, tasks: task(0, byref(_ParallelGroup(None, 1)), data)
    ),
    "__TVMBackendParallelBarrier": CFUNCTYPE(c_long, c_int, c_void_p)(lambda task, group: 0),
    # A kernel looks up one of libtvm_runtime's own functions, such as its sort. It then fails with no error raised.
    "__TVMFFIEnvModLookupFromImports": CFUNCTYPE(c_long)(lambda: -1),
    "__TVMFFIHandleInitOnce": CFUNCTYPE(c_long)(lambda: -1),
}


def _match(sizes: Sequence[int], heap: Tensor | None, rules: Sequence[int], context: str) -> None:
    """Each size has a rule and an operand: it is stored in the heap of symbolic sizes, or checked."""
    if 2 * len(sizes) != len(rules):
        raise RuntimeError(f"{context} match_cast shape size mismatch")
    stored: Any = heap.numpy() if heap else None
    for size, rule, operand in zip(sizes, rules[::2], rules[1::2], strict=True):
        if rule == _STORE:
            stored[operand] = size
        elif (rule == _EQUALS_NUMBER and size != operand) or (rule == _EQUALS_STORED and size != stored[operand]):
            raise RuntimeError(f"{context} match_cast error, shape mismatch")


def _size(heap: Tensor, rule: int, operand: int) -> int:
    return operand if rule == _USE_NUMBER else int(heap.numpy()[operand])


def _check_tensor(tensor: Any, rank: int, *rest: Any) -> None:
    *dtype, context = rest
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{context} expect a Tensor")
    if rank not in (-1, len(tensor.shape)) or (dtype and dtype[0] and list(tensor.dtype) != dtype[0]):
        raise ValueError(f"{context} expect a Tensor of another rank or dtype")


def _check_length(value: Any, length: int, context: str) -> None:
    if not isinstance(value, tuple) or length not in (-1, len(value)):
        raise ValueError(f"{context} expect a Shape or Tuple with {length} elements")


def _view(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    if math.prod(shape) > math.prod(tensor.shape):
        raise ValueError(f"a view of shape {shape} exceeds its tensor of shape {tensor.shape}")
    return replace(tensor, shape=shape)


_BUILTINS: dict[str, Callable[..., Any]] = {
    "relax.null_value": lambda: None,
    "relax.run.shape_to_tensor": lambda shape: Tensor.of(np.array(shape, np.int64)),
    "relax.vm.alloc_storage": lambda shape, device, dtype, scope: _allocate(math.prod(shape) * _width(dtype)),
    "relax.vm.alloc_tensor": lambda storage, offset, shape, dtype, *_: Tensor(storage[offset:], shape, dtype),
    "vm.builtin.alloc_shape_heap": lambda size: Tensor.of(np.zeros(size, np.int64)),
    "vm.builtin.check_shape_info": _check_length,
    "vm.builtin.check_tensor_info": _check_tensor,
    "vm.builtin.check_tuple_info": _check_length,
    "vm.builtin.copy": lambda value: value,
    "vm.builtin.make_prim_value": _size,
    "vm.builtin.make_shape": lambda heap, rank, *rules: tuple(map(_size, [heap] * rank, rules[::2], rules[1::2])),
    "vm.builtin.match_prim_value": lambda size, heap, *rest: _match([size], heap, rest[:-1], rest[-1]),
    "vm.builtin.match_shape": lambda value, heap, rank, *rest: _match(
        getattr(value, "shape", value), heap, rest[:-1], rest[-1]
    ),
    "vm.builtin.reshape": _view,
    "vm.builtin.shape_of": lambda tensor: tuple(tensor.shape),
    "vm.builtin.tensor_to_shape": lambda tensor: tuple(tensor.numpy().tolist()),
}


def _width(dtype: Sequence[int]) -> int:
    return (dtype[1] + 7) // 8


class Machine:
    """Follows a plan: a tree of lists, each of which starts with its kind."""

    def __init__(self, ffi: ctypes.CDLL, files: Mapping[str, bytes]) -> None:
        self.ffi = ffi
        self.plan = json.loads(files["plan.json"])
        self.constants = files["constants.bin"]
        self.registers: dict[int, Any] = {}
        if "kernels.so" in files:
            self._open(files["kernels.so"])

    def run(self, inputs: Sequence[np.ndarray]) -> Any:
        self.registers = dict(zip(self.plan["parameters"], map(Tensor.of, inputs), strict=True))
        try:
            return self._evaluate(self.plan["body"])
        finally:
            _workspaces.clear()  # a kernel that fails does not free them

    def _open(self, library: bytes) -> None:
        # From memory, since a container's scratch folder may forbid executable files.
        descriptor = os.memfd_create("kernels.so")
        try:
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                file.write(library)
            self.kernels = ctypes.CDLL(f"/proc/self/fd/{descriptor}")
        except OSError as error:
            os.close(descriptor)
            if str(error).endswith("__truncdfhf2"):  # on architectures whose libgcc has none
                raise _lacking("__truncdfhf2") from None
            raise OSError(str(error).replace(f"/proc/self/fd/{descriptor}", "kernels.so")) from None
        weakref.finalize(self, _close, self.kernels._handle, descriptor)
        self.callees = sorted({name.decode() for name in re.findall(rb"tvm\.contrib\.[\w.]+", library)})
        for name, service in _SERVICES.items():
            if hasattr(self.kernels, name):
                c_void_p.in_dll(self.kernels, name).value = ctypes.cast(service, c_void_p).value

    def _evaluate(self, node: Sequence[Any]) -> Any:
        match node:
            case ["value", value]:
                return value
            case ["register", number]:
                return self.registers[number]
            case ["builtin", "relax.vm.kill_object", [["register", number]]]:
                self.registers.pop(number, None)
                return None
            case ["builtin", name, arguments]:
                if name not in _BUILTINS:
                    raise _lacking(name)
                return _BUILTINS[name](*map(self._evaluate, arguments))
            case ["kernel", name, arguments]:
                return self._call(name, [self._evaluate(argument) for argument in arguments])
            case ["constant", start, shape, dtype]:
                data = np.frombuffer(self.constants, f"<u{_width(dtype)}", math.prod(shape), start)
                return Tensor.of(data.reshape(shape), dtype)
            case ["tuple", items]:
                return tuple(map(self._evaluate, items))
            case ["item", whole, index]:
                return self._evaluate(whole)[index]
            case ["if", condition, then, otherwise]:
                return self._evaluate(then if _array(self._evaluate(condition)).flat[0] else otherwise)
            case ["sequence", steps, result]:
                for number, step in steps:
                    self.registers[number] = self._evaluate(step)
                return self._evaluate(result)
        raise ValueError(f"a plan cannot hold {node[0]!r}")

    def _call(self, name: str, arguments: Sequence[Any]) -> int | float | None:
        packed, result = (_Any * len(arguments))(), _Any()
        described = [argument.described() if isinstance(argument, Tensor) else argument for argument in arguments]
        for slot, argument in zip(packed, described, strict=True):
            if isinstance(argument, _DLTensor):
                slot.type_index, slot.value.tensor = _TENSOR_POINTER, ctypes.pointer(argument)
            elif isinstance(argument, float):
                slot.type_index, slot.value.real = _FLOAT, argument
            else:
                slot.type_index, slot.value.integer = _INT, argument
        if self.kernels[f"__tvm_ffi_{name}"](None, packed, len(arguments), byref(result)):
            message = self._raised()
            if self.callees and not message:
                raise _lacking(", ".join(self.callees))
            raise RuntimeError(message or f"the kernel {name} failed")
        numbers = {_INT: result.value.integer, _BOOL: bool(result.value.integer), _FLOAT: result.value.real}
        return numbers.get(result.type_index)

    def _raised(self) -> str:
        handle = POINTER(_Error)()
        self.ffi.TVMFFIErrorMoveFromRaised(byref(handle))
        if not handle:
            return ""
        error = handle.contents
        parts = (ctypes.string_at(error.kind, error.kind_size), ctypes.string_at(error.message, error.message_size))
        self.ffi.TVMFFIObjectDecRef(handle)
        return b": ".join(parts).decode(errors="replace")


def _lacking(functions: str) -> Unsupported:
    return Unsupported(f"the model needs {functions} from TVM's full runtime, and Debian has only libtvm_ffi")


def _close(handle: int, descriptor: int) -> None:
    """The descriptor stays open until now, so that no other model's library can get the same path."""
    ctypes.CDLL(None).dlclose(c_void_p(handle))
    os.close(descriptor)

def perform(job, before):
    tool = TVM()
    tool.start()
    return runs(tool, job, before)


if __name__ == "__main__":
    repeat(CASE, perform, Path(__file__).resolve().parent)
