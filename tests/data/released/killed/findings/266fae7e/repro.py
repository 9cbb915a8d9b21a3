"""Exits with 0 if the runtime gets the model in this folder right. Needs only numpy and the runtime."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

"""What a runtime or a converter implements. Its file is sent to the guest, so it imports its library lazily."""


from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np


class Unsupported(Exception):
    """The runtime says that it lacks an op, a dtype or a format. That is no finding."""


@dataclass(frozen=True)
class Job:
    """One model as a guest sees it."""

    format: str
    files: Mapping[str, bytes]
    inputs: Mapping[str, np.ndarray]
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

    def path(self) -> Path:
        """Writes all files to the scratch folder, and returns the main one."""
        for name, data in self.files.items():
            (self.scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (self.scratch / name).write_bytes(data)
        return self.scratch / next(iter(self.files))


@dataclass(frozen=True)
class Needs:
    """What an image must hold, beside Python and numpy."""

    debian: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    missing: str = ""
    """Why no image can be had for this architecture."""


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

    @classmethod
    def needs(cls, arch: str) -> Needs:
        """What to install in the image for an architecture, such as "s390x"."""
        return Needs()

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

    @classmethod
    def prepared_by(cls, format: str, arch: str) -> str | None:
        """The converter that must first turn this format into the runtime's own, on the host."""
        return None

    @classmethod
    def other_convention(cls, format: str, files: Mapping[str, bytes]) -> Mapping[str, Any]:
        """`Job.options` for a second try, where a model leaves open how to feed it. Either try may be right."""
        return {}

    def load(self, job: Job) -> Any:
        raise NotImplementedError

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        """Returns the outputs in the order of `job.outputs`, or all of the model's if that is empty."""
        raise NotImplementedError

    def describe(self, job: Job) -> dict[str, Any]:
        """For users' own files: {"inputs": [{"name", "dtype", "shape"}], "outputs": [names]}; a free axis is None."""
        raise Unsupported(f"{self.name} cannot list a model's inputs")


class Converter(Tool):
    """Turns a model's files into other files. It is under test too, with the stage `convert`."""

    @classmethod
    def host_packages(cls, arch: str) -> tuple[str, ...]:
        """Debian programs that it runs, such as a linker for `arch`. `Job.options["host_tools"]` locates them."""
        return ()

    def convert(self, job: Job) -> Mapping[str, bytes]:
        """Returns the new files, the main one first. `job.options` holds "to" (a format) and "arch" (the reader's)."""
        raise NotImplementedError

"""ONNX Runtime on its CPU provider."""


import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np


LACKS = re.compile(
    r"NOT_IMPLEMENTED|is not a registered function/op|Unsupported model IR version"
    r"|official support for domain \S+ is till opset|ORT format model version \S+ is not supported"
    r"|No corresponding Numpy type|is not supported (yet|currently)|(not|n't) (yet|currently) supported"
    r"|only supports?\b|[Oo]nly \S+( \S+)? (is|are) supported|Unsupported (input |tensor |data )*type"
    r"|Dilation not supported|data type is not supported with"
)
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
TYPE_NAMES = {"float": "float32", "double": "float64"}


@contextmanager
def _honest_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if LACKS.search(str(error)):
            raise Unsupported(str(error)) from error
        raise


class OnnxRuntimeLibrary(Tool):
    image = "onnxruntime"
    modules = ("onnxruntime",)
    extra = "onnxruntime"
    fork_safe = True

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(debian=("python3-onnxruntime",))

    def start(self) -> str:
        import onnxruntime

        self.ort = onnxruntime
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(4)
        return str(onnxruntime.__version__)

    def options(self, job: Job) -> Any:
        options = self.ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        # The arena hands out used memory, which would hide an unwritten output from MALLOC_PERTURB_.
        options.enable_cpu_mem_arena = False
        if not job.optimize:
            options.graph_optimization_level = self.ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        return options

    def open(self, job: Job, options: Any) -> Any:
        source = job.data if len(job.files) == 1 else str(job.path())
        extra = {"disabled_optimizers": set(off)} if (off := job.options.get("disabled_passes")) else {}
        with _honest_refusals():
            return self.ort.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=0, **extra)


class OnnxRuntime(OnnxRuntimeLibrary, Runtime):
    name = "onnxruntime"
    formats = ("onnx", "onnx-optimized", "ort")
    has_optimizer = True
    repro = """
import onnxruntime as ort


def run(files, inputs, outputs, ranks, optimize):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(files[0], options, ["CPUExecutionProvider"]).run(outputs, inputs)
"""
    passes = tuple(PASSES.split())

    def load(self, job: Job) -> Any:
        return self.open(job, self.options(job))

    def run(self, loaded: Any, job: Job) -> Sequence[np.ndarray]:
        with _honest_refusals():
            outputs = loaded.run(list(job.outputs) or None, job.inputs)
        if job.output_dtypes and any(output is None for output in outputs):
            raise ValueError("the session gives None for an output")
        return [tensor for output in outputs for tensor in _tensors(output)]

    def describe(self, job: Job) -> dict[str, Any]:
        session = self.load(job)
        inputs = []
        for value in session.get_inputs():
            element = value.type.removeprefix("tensor(").removesuffix(")")
            inputs.append({"name": value.name, "dtype": TYPE_NAMES.get(element, element), "shape": value.shape})
        return {"inputs": inputs, "outputs": [value.name for value in session.get_outputs()]}


def _tensors(output: Any) -> list[np.ndarray]:
    """A sequence is compared tensor by tensor, and a classifier's list of maps as one table of its values."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        return [np.array([[row[key] for key in sorted(row)] for row in output], np.float32)]
    if hasattr(output, "dense_shape"):  # a sparse Constant that is a graph output
        dense = np.zeros(output.dense_shape(), output.values().dtype)
        indices = output.get_coo_data().indices()
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = output.values()
        return [dense]
    return output if isinstance(output, list) else [output]


class OnnxRuntimeSaver(OnnxRuntimeLibrary, Converter):
    """Writes optimized ONNX and .ort files."""

    name = "onnxruntime-saver"

    def convert(self, job: Job) -> Mapping[str, bytes]:
        name = "model.ort" if job.options["to"] == "ort" else "model.onnx"
        saved = job.scratch / "saved" / name
        saved.parent.mkdir(parents=True)
        options = self.options(job)
        options.optimized_model_filepath = str(saved)
        if job.optimize:  # higher levels make files for one CPU only
            options.graph_optimization_level = self.ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        self.open(job, options)
        # Saved ONNX goes on pointing to the external data of its source.
        return {name: saved.read_bytes(), **(dict(list(job.files.items())[1:]) if name == "model.onnx" else {})}

"""onnxruntime with deliberate faults. An input's name picks one, as does FAULTS="Relu:segfault,Tanh:wrong"."""

import ctypes
import errno
import os
import stat
import struct
import time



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


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


ACTS = {
    "segfault": lambda: (os.write(2, b"about to read address 8\n"), ctypes.string_at(8)),
    "abort": os.abort,
    "exit": lambda: os._exit(0),
    "hang": hang,
    "garbage": lambda: os.write(1, b"ADF1" + bytes(range(256)) * 40),
    "raise": lambda: 1 / 0,
    "eat": eat_memory,
    "flood": flood_then_abort,
    "scribble": lambda: os.write(protocol_pipe(), b"this is no frame, but it is long enough"),
    "announce": lambda: os.write(protocol_pipe(), struct.pack("<4sIQ", b"ADF1", 2, 1 << 60)),
    "full_disk": full_disk,
}


class Faulty(OnnxRuntime):
    name = "faulty"
    formats = ("onnx",)
    poisoned = False

    def faults(self, job):
        planted = (each.split(":") for each in os.environ.get("FAULTS", "").split(",") if each)
        # An op's name is field 4 of a node, after its length.
        return [*job.inputs, *(act for op, act in planted if bytes([0x22, len(op)]) + op.encode() in job.data)]

    def load(self, job):
        if "segfault_at_load" in self.faults(job):
            ACTS["segfault"]()
        if "refuse" in self.faults(job) or ("refuse_optimized" in self.faults(job) and job.optimize):
            raise Unsupported("there is no such kernel")
        return super().load(job)

    def run(self, loaded, job):
        faults = self.faults(job)
        for fault in faults:
            ACTS.get(fault, int)()
        outputs = super().run(loaded, job)
        wrong = "wrong" in faults or ("wrong_optimized" in faults and job.optimize)
        wrong |= ("victim" in faults and self.poisoned) or ("flaky" in faults and os.urandom(1)[0] < 128)
        self.poisoned |= "poison" in faults
        if "misshapen" in faults:
            if "choke" in faults:
                raise ValueError("the shapes do not match")
            return [output.T for output in outputs]
        if "huge" in faults:
            return [outputs[0].ravel()[:1].repeat(1 << 25)]
        return [output + 100 for output in outputs] if wrong else outputs


def run(files, inputs, outputs, ranks, optimize):
    import tempfile

    tool = Faulty()
    tool.start()
    contents = {name: Path(path).read_bytes() for name, path in zip(['model.onnx'], files)}
    with tempfile.TemporaryDirectory() as scratch:
        job = Job('onnx', contents, inputs, outputs, ranks, optimize, Path(scratch, "job"), {}, DTYPES)
        return list(map(np.array, tool.run(tool.load(job), job)))


FILES = ['model.onnx']
INPUTS = ['x0']
OUTPUTS = ['t0']
DTYPES = ['float32']
RANKS = [4]
READINGS = 1  # more than one where the spec can be read in several ways
OPTIMIZE = True


def complaints(results, tensors, reading):
    if len(results) != len(DTYPES):
        yield f"expected {len(DTYPES)} outputs, got {len(results)}"
    for index, (name, dtype, actual) in enumerate(zip(OUTPUTS, DTYPES, map(np.asarray, results))):
        expected = tensors[f"expected_{reading}_{index}"]
        allowed = tensors.get(f"error_{reading}_{index}", 0)
        if actual.shape != expected.shape or actual.dtype.name != dtype:
            yield f"{name}: expected {dtype}{list(expected.shape)}, got {actual.dtype}{list(actual.shape)}"
            continue
        right = (actual == expected) | ((actual != actual) & (expected != expected))
        if np.any(allowed):
            with np.errstate(all="ignore"):
                right = right | (np.abs(actual - expected * 1.0) <= allowed) | np.isinf(allowed)
        if not np.all(right):
            yield f"{name}: {np.sum(~right)} of {right.size} elements are wrong"
            yield f"  expected {expected[~right][:6]}\n  got      {actual[~right][:6]}"


def main():
    folder = Path(__file__).resolve().parent
    with np.load(folder / "tensors.npz") as archive:
        tensors = {name: data.astype(data.dtype.newbyteorder("=")) for name, data in archive.items()}
    inputs = {name: tensors[f"input_{index}"] for index, name in enumerate(INPUTS)}
    results = run([str(folder / name) for name in FILES], inputs, OUTPUTS, RANKS, OPTIMIZE)
    verdicts = [list(complaints(results, tensors, reading)) for reading in range(READINGS)]
    if verdicts and all(verdicts):
        sys.exit("\n".join(verdicts[0]))
    print("The result is right.")


if __name__ == "__main__":
    main()
