"""The pytest plugin, in other people's projects."""

import socket
import subprocess
import sys

import pytest
from toolkit import CASES, PLUGINS, eventually, run_pytest

SUITE = ["--pyargs", "archdiff.cases"]
FAULTY = [*SUITE, "--arch=native", "--runtime=faulty", "--family=batchnorm-first,reshape-pad", "--examples=3"]
ALWAYS_WRONG = {"FAULTS": "BatchNormalization:wrong,Pad:abort", "ARCHDIFF_SHRINK_SECONDS": "5"}
OWN_ARCH = "def pytest_addoption(parser):\n    parser.addoption('--arch')\n    parser.addoption('--seed')\n"
UNRELATED = """
import sys

def test_unrelated(request):
    assert request.config.getoption("--arch") == {expected!r}
    assert "onnx" not in sys.modules and "archdiff.harness.running" not in sys.modules
"""
OWN_TEST = """
from hypothesis import given, settings
from archdiff.generators.strategies import FAMILIES, Focus

@settings(max_examples=5, deadline=None, derandomize=True)
@given(model=FAMILIES["batchnorm-first"](Focus()))
def test_mine(archdiff_target, model):
    archdiff_target.check(model)
"""


@pytest.mark.parametrize(
    ("folder", "arguments", "expected"), [(".", ["--arch=mips"], "mips"), (".", [], None), ("deep", [], None)]
)
def test_a_project_with_its_own_arch_option(tmp_path, folder, arguments, expected):
    (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / folder / "conftest.py").write_text(OWN_ARCH)
    (tmp_path / folder / "test_it.py").write_text(UNRELATED.format(expected=expected))
    ran = run_pytest(tmp_path, *arguments)
    assert ran.status == 0 and "1 passed" in ran.output, ran.output
    assert not (tmp_path / "archdiff-report").exists()


def test_the_prefixed_option_works_beside_theirs(tmp_path):
    (tmp_path / "conftest.py").write_text(OWN_ARCH)
    ours = ["--archdiff-arch=native", "--runtime=onnxruntime", "--family=empty-scale", "--examples=2", "-k", "family"]
    ran = run_pytest(tmp_path, *SUITE, "--arch=mips", *ours)
    assert (ran.status, ran.report["summary"]["models"]) == (0, 2), ran.output


def test_bad_usage_and_an_unreachable_engine(tmp_path):
    unknown = run_pytest(tmp_path, *SUITE, "--arch=vax")
    assert unknown.status == 2 and "Valid: native" in unknown.output
    ran = run_pytest(tmp_path, *SUITE, "--arch=s390x", "--engine=docker", env={"DOCKER_HOST": f"unix://{tmp_path}/no"})
    assert (ran.status, ran.output.count("--engine qemu"), "Traceback" in ran.output) == (3, 1, False), ran.output


def test_a_run_that_compared_nothing_is_not_green(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(): assert 1 + 1 == 2")
    ran = run_pytest(tmp_path, "--arch=native")
    assert ran.status == 3 and "--pyargs archdiff.cases" in ran.output


def test_failures_are_shown_exported_and_collected_again(tmp_path):
    ran = run_pytest(tmp_path, *FAULTY, "--export-cases=mine", env=ALWAYS_WRONG)
    assert ran.status == 1, ran.output
    for said in ("test_family[batchnorm-first-onnx-faulty-native]", "Cause: runtime", "SIGABRT", "archdiff replay"):
        assert said in ran.output
    assert len(list((tmp_path / "mine").iterdir())) == len(ran.findings) >= 2
    ids = {finding["id"] for finding in ran.findings}
    again = run_pytest(tmp_path, *FAULTY, "--cases=mine", "-k", "test_case", env=ALWAYS_WRONG)
    assert again.status == 1 and {finding["id"] for finding in again.findings} == ids
    assert run_pytest(tmp_path, *FAULTY, "--cases=mine", "-k", "test_case", env={"FAULTS": ""}).status == 0


def test_backend_test_folders_are_collected(tmp_path):
    ran = run_pytest(tmp_path, *SUITE, "--arch", "native", f"--cases={CASES}", "-k", "endian_raw_data", "-v")
    assert ran.status == 0 and "test_case[endian_raw_data-onnx-onnxruntime-native] PASSED" in ran.output


def test_a_users_own_property(tmp_path):
    (tmp_path / "test_mine.py").write_text(OWN_TEST)
    assert run_pytest(tmp_path, "--arch=native", "--runtime=faulty", env={"FAULTS": ""}).status == 0
    ran = run_pytest(tmp_path, "--arch=native", "--runtime=faulty", env=ALWAYS_WRONG)
    assert ran.status == 1 and "wrong values in BatchNormalization" in ran.output


@pytest.fixture
def gateways(tmp_path):
    """Two execnet servers on loopback, each in a folder of its own."""
    servers, options = [], []
    for name in ("one", "two"):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        (tmp_path / name).mkdir()
        log = tmp_path / f"{name}.log"
        command = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
        with log.open("w") as output:
            env = {**ALWAYS_WRONG, "PYTHONPATH": str(PLUGINS)}
            servers.append(subprocess.Popen(command, cwd=tmp_path / name, env=env, stdout=output, stderr=output))
        eventually(lambda log=log: "Entering Accept loop" in log.read_text())
        options += ["--tx", f"socket={address}"]
    yield options
    for server in servers:
        server.kill()
        server.wait()


def test_findings_come_back_from_gateways_with_no_shared_disk(tmp_path, gateways):
    (tmp_path / "controller").mkdir()
    ran = run_pytest(tmp_path / "controller", *FAULTY, "--dist=each", *gateways, env={"FAULTS": ""})
    assert ran.status == 1, ran.output
    ids = [finding["id"] for finding in ran.findings]
    assert len(ids) == len(set(ids)) >= 2 and all(finding["count"] % 2 == 0 for finding in ran.findings)
    assert ran.report["summary"]["models"] == 6
    assert all((ran.folder / "archdiff-report/findings" / each / "model.onnx").exists() for each in ids)
    assert not list(tmp_path.glob("[ot]*/archdiff-report"))


def test_local_workers(tmp_path):
    ran = run_pytest(tmp_path, *FAULTY, "-n", "2", env={"FAULTS": ""})
    assert (ran.status, ran.report["summary"]["executions"]) == (0, 6), ran.output


def test_an_existing_report_folder_elsewhere_does_not_hide_the_settings(tmp_path):
    project, report = tmp_path / "project", tmp_path / "report"
    project.mkdir()
    report.mkdir()
    (project / "archdiff.toml").write_text("timeoot = 5")
    ran = run_pytest(project, *SUITE, "--arch", "native", "--report-dir", report)
    assert ran.status == 2 and "timeoot" in ran.output
