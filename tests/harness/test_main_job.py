"""The main job on real s390x guests, as users run it."""

import shutil
import subprocess

import pytest
from toolkit import CASES, FOUR_FAMILIES, REPO, archdiff, containers_of, finish, run_pytest, start

from archdiff.harness import runtimes
from archdiff.harness.config import architectures
from archdiff.harness.config.targets import parse_target
from archdiff.harness.engines.base import Launch
from archdiff.harness.images import tree

pytestmark = pytest.mark.guest


def test_a_fresh_clone_is_green(engine, tmp_path):
    """The qemu engine has the whole job, and a container engine one family."""
    share = [] if engine == "qemu" else ["-k", "batchnorm-first-onnx"]
    options = ["--arch=s390x", f"--engine={engine}", f"--report-dir={tmp_path}/archdiff-report", *share]
    process = start("pytest", REPO, "-v", *options, "-p", "no:cacheprovider")
    ran = finish(process, tmp_path)
    assert ran.status == 0, ran.output
    assert "test_family[batchnorm-first-onnx-onnxruntime-s390x]" in ran.output and "xfailed" in ran.output
    assert "tests/" not in ran.output
    assert ran.report["environments"]["opencv@s390x"]["engine"] == engine
    assert ran.findings and all(finding["known"] and finding["reason"] for finding in ran.findings)
    assert all(finding["shared"] is not None for finding in ran.findings) and not ran.report["no_longer_seen"]
    if engine == "docker":
        assert not containers_of(process.pid)
        return
    passed = {cell["family"] for cell in ran.report["cells"] if cell["verdicts"].get("pass")}
    assert passed >= {*FOUR_FAMILIES.split(","), "random", "fusion"}
    replayed = {row["finding"] for row in ran.report["results"] if row["family"] == "cases"}
    assert replayed and not any(finding["shared"] for finding in ran.findings if finding["id"] in replayed)
    kernels = [each for each in ran.report["kernels"] if each["runtime"] == "onnxruntime"]
    right = {each["op"] for each in kernels if each["cases"] > each["wrong"]}
    assert sum(each["cases"] for each in kernels) > 10_000 and right >= {"Softmax", "LayerNormalization", "LSTM"}


def test_all_cases_adds_the_faults_that_every_architecture_has(tmp_path):
    def cases(*options):
        ran = run_pytest(tmp_path, "--pyargs", "archdiff.cases", "--arch=s390x", "--collect-only", "-q", *options)
        return {line for line in ran.output.splitlines() if "test_case[" in line}

    usual, every = cases(), cases("--all-cases")
    assert usual < every and any("8556d838" in each for each in every - usual)
    assert any("30c47425" in each for each in usual)


@pytest.fixture(scope="module")
def opencv_run(tmp_path_factory):
    options = ["--family", "batchnorm-first,reshape-pad", "--format", "onnx,graphdef", "--examples", 24, "--seed", 5]
    where = ["--arch", "s390x", "--runtime", "opencv", "--engine", "qemu", "--no-known", "--fail-on", "port"]
    return archdiff(tmp_path_factory.mktemp("opencv"), "run", *where, *options, env={"ARCHDIFF_SHRINK_SECONDS": "10"})


def swapped(ran, format):
    return [each for each in ran.findings if (each["cause"], each["format"]) == ("byte-order", format)]


def test_generated_models_rediscover_opencvs_byte_order_faults(opencv_run):
    assert opencv_run.status == 1, opencv_run.output
    (wrong,), (other,) = swapped(opencv_run, "onnx"), swapped(opencv_run, "graphdef")
    assert len(wrong["ops"]) <= 3 and len(other["ops"]) <= 3
    assert any("allocate" in row["detail"] for row in opencv_run.report["results"] if row["finding"] == other["id"])
    assert wrong["count"] > 5
    assert any("with its bytes reversed" in sentence for sentence in wrong["evidence"])


def test_an_exported_finding_replays_elsewhere_and_without_archdiff(opencv_run, tmp_path, open_run):
    (finding,) = swapped(opencv_run, "onnx")
    exported = archdiff(opencv_run.folder, "export", "archdiff-report", "--to", "out", "--id", finding["id"])
    assert exported.status == 0, exported.output
    case = shutil.move(next((opencv_run.folder / "out").iterdir()), tmp_path / "it's a case")
    replayed = archdiff(tmp_path, "replay", case, "--engine", "qemu", "--report-dir", "archdiff-report")
    assert replayed.status == 1, replayed.output
    assert [(each["id"], each["verdict"]) for each in replayed.findings] == [(finding["id"], "mismatch")]

    run = open_run()
    for name, status in (("s390x", 1), (architectures.host().name, 0)):
        target = parse_target(name, run.settings)
        image = run.guests.image(target, runtimes.runtime("opencv"))
        launch, root = Launch(image, [], target.is_emulated), str(image.root)
        prefix = [*launch.qemu(root), "-L", root] if target.is_emulated else tree.launcher(image.root, image.arch)
        command = [*prefix, f"{root}/usr/bin/python3", case / "repro.py"]
        ran = subprocess.run(command, env=launch.environment(root), capture_output=True, text=True)
        assert (ran.returncode, "Traceback" in ran.stderr) == (status, False), ran.stderr


def test_check_tells_the_architecture_from_the_optimizer(tmp_path):
    ran = archdiff(tmp_path, "check", CASES, "--arch", "s390x", "--runtime", "onnxruntime", "--no-known")
    assert ran.status == 1, ran.output
    assert ran.finding_of("endian_sparse_constant")["cause"] == "byte-order"
    optimized = ran.finding_of("int_reciprocal_mul")
    assert (optimized["cause"], optimized["optimizer_pass"]) == ("optimizer", "DivMulFusion")
    verdicts = {row["case"]: row["verdict"] for row in ran.report["results"]}
    assert verdicts["endian_raw_data"] == verdicts["endian_external_data"] == "pass"
    assert verdicts["avgpool_ceil_include_pad"] == "pass"  # the spec reads two ways, and its stored outputs choose
    assert ran.report["summary"]["models"] == len(verdicts) == len(list(CASES.iterdir()))


@pytest.mark.parametrize("from_s390x", [True, False])
def test_files_are_written_on_one_architecture_and_read_on_another(tmp_path, from_s390x):
    producer, consumer = ("s390x", architectures.host().name)[:: 1 if from_s390x else -1]
    options = ["--format", "ort,onnx-optimized", "--family", "batchnorm-first", "--examples", 5]
    ran = archdiff(tmp_path, "run", "--producer-arch", producer, "--arch", consumer, *options)
    assert ran.status == 0, ran.output
    cells = {(c["producer"], c["arch"], c["format"]) for c in ran.report["cells"] if c["verdicts"].get("pass")}
    assert cells == {(producer, consumer, "ort"), (producer, consumer, "onnx-optimized")}
    # onnxruntime's own fault: on s390x it writes the larger tensors of an .ort file big-endian.
    assert [(each["format"], each["cause"]) for each in ran.findings] == [("ort", "byte-order")] * from_s390x


@pytest.mark.matrix
@pytest.mark.parametrize(("producer", "consumer"), [("s390x", "x86_64"), ("x86_64", "s390x")])
def test_onnx_and_hdf5_cross_the_byte_order(tmp_path, producer, consumer):
    options = ["--runtime", "onnxruntime,h5py", "--family", "batchnorm-first", "--examples", 5]
    ran = archdiff(tmp_path, "run", "--producer-arch", producer, "--arch", consumer, *options)
    assert {cell["format"] for cell in ran.report["cells"] if cell["verdicts"].get("pass")} >= {"onnx", "keras-weights"}


@pytest.mark.matrix
def test_a_cpu_model_is_blamed(tmp_path):
    ran = archdiff(tmp_path, "check", CASES / "arch_u8s8_matmul_extremes", "--arch", "x86_64:Haswell", "--no-known")
    assert [(each["arch"], each["cause"]) for each in ran.findings] == [("x86_64:Haswell", "cpu-model")]
