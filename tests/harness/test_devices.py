"""A device is judged only by what ran on it, within the precision that it computes in."""

from dataclasses import replace

import numpy as np
import pytest
from framework_models import small_model
from text_models import text_artifact, warm_executor
from toolkit import archdiff, chain

from archdiff.generators.graph import Node
from archdiff.harness.compare import compare
from archdiff.harness.config.targets import native, parse_target
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.devices import spelled_for, unless_fallen_back
from archdiff.harness.execution.messages import Outcome
from archdiff.harness.execution.routes import Route
from archdiff.harness.guest.adapter import Placement, split_device
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.precision import computed_in
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.running.plan import Matrix
from archdiff.harness.runtimes import runtime
from archdiff.harness.runtimes.onnxruntime import OnnxRuntime, _precision
from archdiff.harness.triage.known import KnownFindings
from archdiff.harness.triage.pipeline import Triage

executor = pytest.fixture(warm_executor, scope="module", name="executor")
WEIGHTS = np.random.default_rng(1).uniform(-1, 1, (8, 3))
DENSE = GraphSubject("dense", small_model((2, 8), Node("MatMul", ("x", "w"), ("y",)), w=WEIGHTS))


def on(executor, name, device, subject, arch="native", format="onnx"):
    route = Route(runtime(name), parse_target(arch, executor.settings), FORMATS[format], device=device)
    executor.start(route, route.format.written)
    return executor.run(route, subject.artifact(route.format))


@pytest.mark.parametrize(
    ("name", "spelling", "expected"),
    [
        ("onnxruntime", "DnnlExecutionProvider", "dnnl"),
        ("onnxruntime", "CUDA:device_id=1", "cuda:device_id=1"),
        ("onnxruntime", "opencl", ""),
        ("opencv", "DNN_TARGET_OPENCL_FP16", "opencl-fp16"),
        ("openvino", "GPU.1", "gpu.1"),
        ("tvm", "CPU", "cpu"),
    ],
)
def test_a_device_has_one_name(name, spelling, expected):
    assert spelled_for(runtime(name), spelling) == expected


def test_an_option_without_a_value_is_a_usage_error():
    with pytest.raises(UsageError, match="cuda:device_id=1"):
        spelled_for(OnnxRuntime, "cuda:1")


def test_each_device_goes_to_the_runtime_that_has_it_and_only_opencl_changes_the_image(executor):
    routes, _ = Matrix([parse_target("s390x", executor.settings)], devices=["dnnl", "opencl"]).plan()
    assert {(each.runtime.name, each.device, each.guest.build.packages) for each in routes} == {
        ("onnxruntime", "dnnl", ()),
        ("opencv", "opencl", ("pocl-opencl-icd", "ocl-icd-libopencl1")),
    }


def test_a_device_that_is_not_there_names_those_that_are(tmp_path):
    ran = archdiff(tmp_path, "run", "--arch=native", "--runtime=onnxruntime", "--device=rknpu")
    assert ran.status == 2
    assert "has no device 'rknpu'" in ran.output
    assert "It has: cpu" in ran.output


def test_a_run_that_falls_back_to_the_cpu_passes_nothing_there(tmp_path):
    """The wheel's Azure provider takes no node, so onnxruntime runs them all on the CPU in silence."""
    options = "--arch=native", "--runtime=onnxruntime", "--family=batchnorm-first", "--examples=3"
    ran = archdiff(tmp_path, "run", *options, "--device=cpu,azure")
    verdicts = {cell["device"]: cell["verdicts"] for cell in ran.report["cells"]}
    assert (ran.status, verdicts) == (3, {"cpu": {"pass": 3}, "azure": {"unsupported": 3}})
    assert "azure with onnxruntime on native ran 0 of" in ran.output


def test_check_answers_for_each_device(tmp_path):
    (tmp_path / "model.onnx").write_bytes(DENSE.artifact(FORMATS["onnx"]).main_file)
    ran = archdiff(tmp_path, "check", "model.onnx", "--arch=native", "--device=cpu,azure")
    answers = {answer["device"]: answer["answer"] for answer in ran.report["answers"]}
    assert (ran.status, answers) == (3, {"cpu": "safe", "azure": "undecided"})


def test_a_worker_that_does_not_say_where_it_ran_gets_no_pass():
    assert unless_fallen_back(Outcome("ok"), "dnnl").status == "unsupported"
    assert unless_fallen_back(Outcome("ok", placement=Placement(1, 2)), "dnnl").status == "ok"
    assert unless_fallen_back(Outcome("crash"), "dnnl").status == "crash"


def test_tflite_counts_the_nodes_that_xnnpack_took(executor):
    some = on(executor, "tflite", "xnnpack", chain("Abs", "Sigmoid", "Sign"), format="tflite")
    assert (some.verdict, some.outcome.placement) == ("pass", Placement(2, 3))
    assert not some.route.without_device.optimized
    assert on(executor, "tflite", "xnnpack", chain("Sign"), format="tflite").verdict == "unsupported"
    missing = on(executor, "tflite", "delegate:path=/nonexistent.so", chain("Abs"), format="tflite")
    assert (missing.verdict, "cannot be loaded" in missing.detail) == ("unsupported", True)


def test_openvino_takes_a_devices_options(executor):
    result = on(executor, "openvino", "cpu:PERFORMANCE_HINT=LATENCY:INFERENCE_PRECISION_HINT=f32", DENSE)
    assert (result.verdict, result.outcome.placement.precision) == ("pass", "float32")
    assert "NO_SUCH_OPTION" in on(executor, "openvino", "cpu:NO_SUCH_OPTION=1", DENSE).detail


@pytest.mark.parametrize("has_reference", [True, False])
def test_bounds_follow_the_precision(has_reference):
    artifact = DENSE.artifact(FORMATS["onnx"])
    artifact = artifact if has_reference else replace(artifact, origin=None)
    halves = [(artifact.inputs["x"].astype("f2") @ WEIGHTS.astype("f2")).astype("f4")]
    coarse = computed_in(artifact, "float16")
    assert compare(artifact.readings, halves).verdict == "mismatch"
    assert compare(coarse.readings, halves).verdict == "pass"
    assert compare(coarse.readings, [halves[0] * 1.05]).verdict == "mismatch"
    assert np.array_equal(
        computed_in(replace(coarse, precision=""), "float16").expected[0].error, coarse.expected[0].error
    )
    assert compare(GraphSubject("again", DENSE.model.of(DENSE.graph)).model.readings, halves).verdict == "mismatch"


def test_what_overflows_float16_is_left_out_but_not_in_bfloat16():
    subject = GraphSubject("large", small_model((1, 2), Node("Add", ("x", "c"), ("y",)), c=[1e6, 1e6]))
    infinite, artifact = [np.full((1, 2), np.inf, "f4")], subject.artifact(FORMATS["onnx"])
    assert compare(computed_in(artifact, "float16").readings, infinite).verdict == "inconclusive"
    assert compare(computed_in(artifact, "bfloat16").readings, infinite).verdict == "mismatch"


@pytest.mark.matrix
def test_a_fault_of_onednn_has_the_cause_device_and_is_the_ports(open_run):
    run = open_run(engine="qemu")
    route = Route(OnnxRuntime, parse_target("x86_64", run.settings), FORMATS["onnx"], device="dnnl")
    run.start(route, "onnx", required=True)
    subject = GraphSubject("cast", small_model((2, 8), Node("Cast", ("x",), ("y",), {"to": 6})))
    finding = run.settle(subject, "test", run.executor.run(route, subject.artifact(route.format))).finding
    assert (finding.cause, finding.device, finding.is_ports) == ("device", "dnnl", True)


def test_an_unsteady_failure_that_the_cpu_lacks_is_the_devices(open_run, faulty):
    route, subject = Route(faulty, native(), FORMATS["onnx"], device="azure"), chain("Relu", input_name="flaky_device")
    executor = open_run().executor
    trials = (executor.run(route, subject.artifact(route.format)) for _ in range(15))
    findings = [Triage(executor, KnownFindings()).examine(subject, each)[1].finding for each in trials if each.failed]
    unsteady = [each for each in findings if each.stability == "intermittent" and "seen once" not in each.traits]
    assert unsteady and all((each.cause, each.is_ports) == ("device", True) for each in unsteady)


def test_a_crash_seen_once_on_a_device_is_not_put_down_to_the_cpu(open_run, faulty, monkeypatch, tmp_path):
    monkeypatch.setenv("ONCE_MARK", str(tmp_path / "once"))
    (tmp_path / "once").touch()
    route, subject = Route(faulty, native(), FORMATS["onnx"], device="azure"), chain("Relu", input_name="abort_once")
    executor = open_run().executor
    trial = executor.run(route, subject.artifact(route.format))
    finding = Triage(executor, KnownFindings()).examine(subject, trial)[1].finding
    assert (finding.traits, finding.cause, finding.is_ports) == (["seen once"], "unknown", True)


@pytest.mark.parametrize(("poison", "is_ports"), [("poison_device", True), ("poison", False)])
def test_state_left_on_a_device_is_the_ports_unless_the_cpu_keeps_it_too(
    open_run, faulty, monkeypatch, poison, is_ports
):
    monkeypatch.setenv("FAULTS", "Tanh:victim,Tanh:choke")
    route, executor = Route(faulty, native(), FORMATS["onnx"], device="azure"), open_run().executor
    executor.run(route, chain("Relu", input_name=poison).artifact(route.format))
    subject = chain("Tanh")
    trial = executor.run(route, subject.artifact(route.format))
    finding = Triage(executor, KnownFindings()).examine(subject, trial)[1].finding
    assert (finding.stability, finding.is_ports) == ("depends-on-earlier-models", is_ports)


@pytest.mark.matrix
def test_opencl_counts_only_layers_that_launched_a_kernel(executor):
    assert on(executor, "opencv", "opencl", chain("Tanh"), "x86_64").outcome.placement == Placement(1, 1)
    assert on(executor, "opencv", "opencl", chain("Tanh"), "x86_64").verdict == "pass"
    artifact = text_artifact("(float[2,3] x) => (float[2,3] y) <int64 a = {1}> {y = CumSum(x, a)}")
    route = Route(runtime("opencv"), parse_target("x86_64", executor.settings), FORMATS["onnx"], device="opencl")
    assert executor.run(route, artifact).fell_back


@pytest.mark.matrix
def test_an_opencl_driver_that_cannot_link_its_kernels_is_refused(tmp_path):
    """Without a container PoCL finds no linker, and still says that each launch went well."""
    ran = archdiff(tmp_path, "run", "--arch=x86_64", "--engine=qemu", "--device=opencl", "--examples=3")
    assert ran.status == 3 and "--engine docker" in " ".join(ran.output.split()), ran.output


@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cuda", "tf32"),
        *((f"cuda:use_tf32={off}", "float32") for off in ("0", "false", "False")),
        ("tensorrt:trt_fp16_enable=True", "float16"),
        ("tensorrt:trt_fp16_enable=False", "tf32"),
        ("openvino", "float32"),
        ("openvino:device_type=NPU", "float16"),
        ("openvino:device_type=GPU.1:precision=FP32", "float32"),
        ("openvino:device_type=GPU_FP32", "float32"),
        ("qnn", "float16"),
        ("qnn:enable_htp_fp16_precision=0", "float32"),
        ("qnn:backend_path=/opt/libQnnCpu.so", "float32"),
    ],
)
def test_a_providers_precision_is_read_as_onnxruntime_reads_it(device, precision):
    assert _precision(*split_device(device)) == precision
