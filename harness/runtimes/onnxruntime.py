"""ONNX Runtime on its CPU provider, or on any other with the CPU behind it."""

from __future__ import annotations

import ctypes
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import CPU, Converter, Declined, Job, Needs, Placement, Runtime, Tool, Unsupported
from archdiff.harness.guest.values import dtype_named, is_narrow, packed, unpacked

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
    except Declined:
        raise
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
    off = {name for name, value in settings.items() if value.lower() in ("0", "false")}
    kind = settings.get("device_type", "").upper()  # older releases have the precision in it, as in GPU_FP32
    is_accelerator = device == "openvino" and re.search("GPU|NPU|_FP16", kind) and "_FP32" not in kind
    backend = settings.get("backend_type") or Path(settings.get("backend_path", "")).name
    is_htp = device == "qnn" and "cpu" not in backend.lower()
    if (
        on & {"trt_fp16_enable", "migraphx_fp16_enable"}
        or settings.get("precision", "FP16" if is_accelerator else "").upper() == "FP16"
        or (is_htp and "enable_htp_fp16_precision" not in off)
    ):
        return "float16"
    return "tf32" if device == "tensorrt" or (device == "cuda" and "use_tf32" not in off) else "float32"


class OnnxRuntimeLibrary(Tool):
    image = "onnxruntime"
    modules = ("onnxruntime",)
    extra = "onnxruntime"
    fork_safe = True

    @classmethod
    def needs(cls, arch: str) -> Needs:
        return Needs(debian=("python3-onnxruntime", "python3-ml-dtypes"))

    def start(self) -> str:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or the import stores a device id and contacts its maker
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

    @classmethod
    def code_for(cls, format: str, optimize: bool, options: Mapping[str, Any]) -> str:
        lines, off = ["options = onnxruntime.SessionOptions()"], options.get("disabled_passes")
        if "threads" in options:
            lines.append(f"options.intra_op_num_threads = {options['threads']}")
        if not optimize:
            lines.append("options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL")
        more = f", disabled_optimizers={list(off)}" if off else ""
        return "\n".join([*lines, f"session = onnxruntime.InferenceSession(path, options{more})"])

    @classmethod
    def usage(cls, job: Job) -> str:
        dtypes = {name: data.dtype.name for name, data in job.inputs.items() if isinstance(data, np.ndarray)}
        if any(re.search("int[24]$|float4", dtype) for dtype in (*dtypes.values(), *job.output_dtypes)):
            return ""  # they would have to be packed
        return "\n".join([*_lines_that_load(job, []), *_lines_that_run(job, dtypes)])

    @classmethod
    def device_named(cls, spelling: str) -> str:
        name = {"onednn": "dnnl"}.get(_short(spelling), _short(spelling))
        return name if name in PROVIDERS.split() or spelling.lower().endswith("executionprovider") else ""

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


def _lines_that_load(job: Job, set_up: list[str]) -> list[str]:
    lines = ['os.environ["ORT_DISABLE_TELEMETRY"] = "1"', "import onnxruntime", ""]
    lines += [*OnnxRuntime.code_for(job.format, job.optimize, {"threads": job.threads}).splitlines()[:-1], *set_up]
    (name, settings), providers = job.device, '"CPUExecutionProvider"'
    if name != CPU:
        found = f"each.lower() == {name + 'executionprovider'!a}"
        lines.append(f"(provider,) = [each for each in onnxruntime.get_available_providers() if {found}]")
        providers = f"(provider, {settings!a}), {providers}"
    return [*lines, f"session = onnxruntime.InferenceSession({next(iter(job.files))!a}, options, [{providers}])"]


def _lines_that_run(job: Job, dtypes: Mapping[str, str]) -> list[str]:
    numbers = {name: number for number, name in NARROW_TYPES.items()}
    if not numbers.keys() & {*dtypes.values(), *job.output_dtypes}:
        lost = [
            "if any(each is None for each in outputs):",
            '    raise ValueError("the session gives None for an output")',
        ]
        return [f"outputs = session.run({list(job.outputs)!a}, inputs)", *lost * (len(job.output_dtypes) > 1)]
    lines = ["feeds = {}"]
    for name, dtype in dtypes.items():
        data, size = f"inputs[{name!a}]", job.inputs[name].itemsize
        how = f"_with_onnx_type({data}.view('u{size}'), {numbers[dtype]})" if dtype in numbers else f"({data})"
        lines.append(f"feeds[{name!a}] = onnxruntime.OrtValue.ortvalue_from_numpy{how}")
    lines += [f"values, outputs = session.run_with_ort_values({list(job.outputs)!a}, feeds), []"]
    for index, dtype in enumerate(job.output_dtypes):
        stored = f"ctypes.string_at(values[{index}].data_ptr(), values[{index}].tensor_size_in_bytes())"
        narrow = f"np.frombuffer({stored}, ml_dtypes.{dtype}).reshape(values[{index}].shape())"
        lines.append(f"outputs.append({narrow if dtype in numbers else f'values[{index}].numpy()'})")
    return lines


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


class OnnxRuntimeSaver(OnnxRuntimeLibrary, Converter):
    """Writes optimized ONNX and .ort files."""

    name = "onnxruntime-saver"

    @classmethod
    def usage(cls, job: Job) -> str:
        suffix = ".ort" if job.options["to"] == "ort" else ".onnx"
        set_up = [
            "options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED"
        ] * job.optimize
        set_up += [
            f"saved = tempfile.NamedTemporaryFile(suffix={suffix!a})",
            "options.optimized_model_filepath = saved.name",
        ]
        return "\n".join([*_lines_that_load(job, set_up), "outputs = [saved.read()]"])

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
