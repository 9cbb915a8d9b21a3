"""Exits with 0 if the runtime gets the model in this folder right. Needs only numpy and the runtime.

How the runtime is called is in the class TVMCompiler.
"""

from __future__ import annotations

CASE = {'folder': '',
 'files': ['model.onnx'],
 'sets': [{'names': ['x0'], 'prefix': 'input', 'layouts': None, 'dtypes': ['']}],
 'readings': 0,
 'dtypes': ['float32'],
 'layouts': None,
 'job': {'format': 'onnx',
         'outputs': ['t0'],
         'output_ranks': [2],
         'output_dtypes': ['float32'],
         'optimize': True,
         'options': {'to': 'onnx', 'arch': 'native'}}}

"""What goes into a model and comes out: a tensor of any ONNX type, or a sequence, map or optional of them.

A sequence is a list, a map a dict and an empty optional None. To be sent, stored or compared, a value is taken apart
into its tensors and a layout in plain JSON.
"""


import importlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Value = Any
Layout = Any
TENSOR, NONE = "tensor", "none"
NARROW_PREFIXES = ("bfloat16", "float8_", "float6_", "float4_", "int4", "uint4", "int2", "uint2")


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


class Converter(Tool):
    """Turns a model's files into other files. It is under test too, with the stage `convert`."""


    def convert(self, job: Job) -> Mapping[str, bytes]:
        """Returns the new files, the main one first. `job.options` holds "to" (a format) and "arch" (the reader's)."""
        raise NotImplementedError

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

"""TVM's compiler: ONNX in, a shared library for the reader's architecture out.

For `native` the library holds TVM's whole executable, which TVM's own virtual machine runs. Debian has no such
machine, only libtvm_ffi. So a guest gets the kernels alone, with the machine's program as a plan (see tvm.py).
"""


import json
import os
import platform
import re
import shutil
import subprocess
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np


# Each architecture's baseline, so that one library runs on every CPU model. The triple also names the linker.
TARGETS: dict[str, dict[str, Any]] = {
    "x86_64": {"mtriple": "x86_64-linux-gnu"},
    "s390x": {"mtriple": "s390x-linux-gnu", "mcpu": "z196", "vector-width": 128},
    "aarch64": {"mtriple": "aarch64-linux-gnu"},
    "ppc64le": {"mtriple": "powerpc64le-linux-gnu"},
    "riscv64": {
        "mtriple": "riscv64-linux-gnu",
        "mcpu": "generic-rv64",
        "mabi": "lp64d",
        "mattr": ["+64bit", "+m", "+a", "+f", "+d", "+c"],
    },
}

# The importer has no one exception for what it lacks: it also says so in ValueErrors and assertions.
_LACKS = re.compile(
    r"\bnot (yet |currently )?(supported|implemented)|\bunsupported\b|\bonly\b.*\bsupport(s|ed)?\b|\bsupported only\b"
    r"|cannot handle ShapeExpr|requires the input \w+ to have \w+ dtype",
    re.IGNORECASE,
)


class _FoldingKernels:
    """Constant folding compiles a kernel for each node that it folds, and most have been met in earlier models."""

    KEPT = 512

    def __init__(self, tvm: Any) -> None:
        import tvm_ffi

        self._ffi, self._build = tvm_ffi, tvm.tirx.build
        self._kernels: dict[tuple[int, str], tuple[Any, Any]] = {}
        """The least recently used comes first."""
        tvm.register_global_func("tirx.build", self.build, override=True)

    def build(self, function: Any, target: Any) -> Any:
        key = self._ffi.structural_hash(function), str(target)
        earlier, kernel = self._kernels.pop(key, (None, None))
        if kernel is None or not self._ffi.structural_equal(earlier, function):
            kernel = self._build(function, target)
        self._kernels[key] = function, kernel
        if len(self._kernels) > self.KEPT:
            del self._kernels[next(iter(self._kernels))]
        return kernel


class TVMCompiler(Converter):
    name = "tvm-compiler"
    modules = ("tvm", "onnx")
    extra = "tvm"
    fork_safe = True
    slow = True


    def start(self) -> str:
        os.environ["TVM_NUM_THREADS"] = "1"
        warnings.simplefilter("ignore")
        import onnx
        import tvm
        from tvm.relax.frontend.onnx import from_onnx

        self.onnx, self.tvm, self.from_onnx = onnx, tvm, from_onnx
        self.folding_kernels = _FoldingKernels(tvm)
        return str(tvm.__version__)

    def convert(self, job: Job) -> Mapping[str, bytes]:
        arch = job.options["arch"]
        machine = {} if arch == "native" else TARGETS[arch]
        target = self.tvm.target.Target({"kind": "llvm", "opt-level": 3 if job.optimize else 0, **machine})
        model = self.onnx.load(job.path()) if len(job.files) > 1 else self.onnx.load_from_string(job.data)
        try:
            module = self._lower(self.from_onnx(model), target, job.optimize)
        except Exception as error:
            if "type: SPARSE_TENSOR" in str(error):
                raise Unsupported("TVM cannot parse a sparse tensor") from error
            if isinstance(error, NotImplementedError) or _LACKS.search(str(error)):
                raise Unsupported(str(error) or type(error).__name__) from error
            raise
        job.scratch.mkdir(parents=True, exist_ok=True)
        kernels = {name: body for name, body in module.functions.items() if isinstance(body, self.tvm.tirx.PrimFunc)}
        if arch == "native" and kernels:  # TVM exports an executable with no kernel only through a C compiler
            files = {"executable.so": self._executable(module, target, job)}
        else:
            files = self._plan_and_kernels(module, kernels, target, job)
        return {**files, "signature.json": _signature(model.graph)}

    def _plan_and_kernels(self, module: Any, kernels: Mapping[Any, Any], target: Any, job: Job) -> dict[str, bytes]:
        plan = _Plan(self.tvm, module["main"])
        files = {"plan.json": json.dumps(plan.document).encode(), "constants.bin": bytes(plan.constants)}
        if kernels:
            compiled = self.tvm.tirx.build(self.tvm.IRModule(kernels, attrs=module.attrs), target=target)
            compiled.write_to_file(str(job.scratch / "kernels.o"))
            files["kernels.so"] = _link([job.scratch / "kernels.o"], job.scratch / "kernels.so", job)
        return files

    def _lower(self, module: Any, target: Any, optimize: bool) -> Any:
        """Optimized is TVM's CPU pipeline, which folds constants and fuses. Plain is that of `tvm.compile`."""
        relax = self.tvm.relax
        pipeline = relax.get_default_pipeline(target) if optimize else relax.get_pipeline("default")
        with target:
            return pipeline(relax.transform.DecomposeOpsForInference()(module))

    def _executable(self, module: Any, target: Any, job: Job) -> bytes:
        library = job.scratch / "executable.so"
        try:
            executable = self.tvm.relax.build(module, target, relax_pipeline=None)
        except Exception as error:
            if call := re.search(r"CodeGenVM cannot emit.*Offending call:\s*R\.([\w.]+)", str(error), re.S):
                raise _unlowered(f"relax.{call[1]}") from error
            raise
        executable.export_library(
            str(library), fcompile=lambda _, objects, **options: _link(objects, library, job), workspace_dir=job.scratch
        )
        return library.read_bytes()


class _Plan:
    """A lowered Relax function as JSON. Its constants go to one buffer, little-endian on every host."""

    def __init__(self, tvm: Any, function: Any) -> None:
        self.ir, self.relax, self.dtype = tvm.ir, tvm.relax, tvm.DataType
        self.constants = bytearray()
        self.registers: dict[Any, int] = {}
        self.document = {
            "plan": 1,
            "parameters": [self._register(parameter) for parameter in function.params],
            "body": self._expression(function.body),
        }

    def _register(self, variable: Any) -> int:
        return self.registers.setdefault(variable, len(self.registers))

    def _expression(self, node: Any) -> list[Any]:
        ir, relax, each = self.ir, self.relax, self._expressions
        if isinstance(node, ir.Var):
            return ["register", self._register(node)]
        if isinstance(node, relax.SeqExpr):
            bindings = [binding for block in node.blocks for binding in block.bindings]
            steps = [[self._register(binding.var), self._expression(binding.value)] for binding in bindings]
            return ["sequence", steps, self._expression(node.body)]
        if isinstance(node, ir.Call):
            return self._call(node)
        if isinstance(node, ir.GenericConst):
            return self._constant(node.value)
        if isinstance(node, relax.Tuple):
            return ["tuple", each(node.fields)]
        if isinstance(node, relax.ShapeExpr):
            return ["tuple", each(node.values)]
        if isinstance(node, relax.TupleGetItem):
            return ["item", self._expression(node.tuple_value), node.index]
        if isinstance(node, relax.If):
            return ["if", *each([node.cond, node.true_branch, node.false_branch])]
        if isinstance(getattr(node, "value", None), int | float | str):
            return ["value", node.value]
        raise Unsupported(f"only TVM's virtual machine, which Debian lacks, can run a {type(node).__name__}")

    def _expressions(self, nodes: Sequence[Any]) -> list[Any]:
        return [self._expression(node) for node in nodes]

    def _call(self, call: Any) -> list[Any]:
        callee, arguments = call.op, list(call.args)
        if isinstance(callee, self.ir.GlobalVar):
            return ["kernel", callee.name_hint, self._expressions(arguments)]
        if isinstance(callee, self.relax.ExternFunc):
            return ["builtin", callee.global_symbol, self._expressions(arguments)]
        if callee.name == "relax.call_builtin_with_ctx":
            return ["builtin", arguments[0].global_symbol, self._expressions(arguments[1].fields)]
        if not callee.name.startswith("relax.vm.") and callee.name != "relax.null_value":
            raise _unlowered(callee.name)
        return ["builtin", callee.name, self._expressions(arguments)]

    def _constant(self, value: Any) -> list[Any]:
        if not hasattr(value, "numpy"):
            return ["value", self._dtype(value)]
        data = np.ascontiguousarray(value.numpy())
        start = len(self.constants)
        self.constants += data.view(f"u{data.itemsize}").astype(f"<u{data.itemsize}").tobytes()
        return ["constant", start, list(value.shape), self._dtype(value.dtype)]

    def _dtype(self, name: Any) -> list[int]:
        """As in DLPack: the kind of number, and its bits."""
        dtype = self.dtype(name)
        return [int(dtype.type_code), dtype.bits]


def _unlowered(op: str) -> Exception:
    """A plan and TVM's own code generator give up at the same point. One wording makes that one finding."""
    return RuntimeError(f"TVM's pipeline left the op {op} unlowered")


def _signature(graph: Any) -> bytes:
    """The compiled function takes and gives tensors by position. An input with a default is compiled in."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value.name for value in graph.input if value.name not in constants]
    return json.dumps({"inputs": inputs, "outputs": [value.name for value in graph.output]}).encode()


def _triple(arch: str) -> str:
    return TARGETS[platform.machine() if arch == "native" else arch]["mtriple"]


def _host_linker() -> str | None:
    """Looks in the system's folders only, so that archdiff and its worker agree whatever their PATHs are."""
    return shutil.which("ld", path=os.defpath)


def _link(objects: Sequence[Path | str], library: Path, job: Job) -> bytes:
    """Leaves libm's, libgcc's and libtvm_ffi's symbols to the reader's loader, so it needs no foreign library."""
    arch, tools = job.options["arch"], job.options.get("host_tools")
    if tools:
        linker = [*tools["launcher"], str(Path(tools["root"], "usr/bin", f"{_triple(arch)}-ld.bfd"))]
    else:
        linker = [_host_linker() or "ld"]
    command = [*linker, "-shared", "-z", "noexecstack", "-o", str(library), *map(str, objects)]
    linked = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if linked.returncode:
        raise RuntimeError(f"TVM's object file does not link: {linked.stderr.strip()}")
    return library.read_bytes()

def perform(job, before):
    tool = TVMCompiler()
    tool.start()
    tool.convert(job)
    return []


if __name__ == "__main__":
    repeat(CASE, perform, Path(__file__).resolve().parent)
