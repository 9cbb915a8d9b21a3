"""ONNX Runtime on its CPU provider."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Converter, Job, Needs, Runtime, Tool, Unsupported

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
    by_default = "everywhere"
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
