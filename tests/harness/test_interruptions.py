"""A run that is stopped leaves a report, and nothing running."""

import signal
from pathlib import Path

import pytest
from toolkit import alive, archdiff, containers_of, descendants, eventually, finish, run_pytest, start

from archdiff.harness.config import architectures
from archdiff.harness.errors import HarnessError
from archdiff.harness.running.recorder import FolderRecorder
from archdiff.reports.results import Gap, Part

STOP_SECONDS = 180
HERE = architectures.host().name
ENDLESS = ["--runtime", "zeroing", "--family", "batchnorm-first,empty-scale", "--examples", 1_000_000]
ZEROING = """
from archdiff.harness.runtimes.onnxruntime import OnnxRuntime

class Zeroing(OnnxRuntime):
    name = "zeroing"

    def run(self, loaded, job):
        return [0 * each if b"BatchNormalization" in job.data else each for each in super().run(loaded, job)]
"""
"""Its fault is in the control too, so under `--fail-on port` the first finding takes no further guests."""


def begun(folder, arch, *options):
    """A run that has written its first finding."""
    (info := folder / "zeroing-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: zeroing\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[archdiff.runtimes]\nzeroing = zeroing:Zeroing\n")
    (folder / "zeroing.py").write_text(ZEROING)
    options = ("--arch", arch, *ENDLESS, "--fail-on=port", *options)
    process = start("archdiff", folder, "run", *options, env={"PYTHONPATH": str(folder)})

    def journals():
        assert process.poll() is None, process.stdout.read()
        # Not with **, which would walk into case folders while they are moved into place.
        paths = [*folder.glob("archdiff-report/journal.jsonl"), *folder.glob("archdiff-report/jobs/*/journal.jsonl")]
        return b"".join(path.read_bytes() for path in paths)

    try:
        eventually(lambda: b'"result"' in journals())
    except BaseException:
        process.terminate()
        raise
    return process


@pytest.mark.guest
@pytest.mark.parametrize(
    ("engine", "name", "target"),
    [
        *((engine, name, HERE) for engine in ("qemu", "docker") for name in ("SIGINT", "SIGTERM")),
        *((engine, "SIGKILL", "s390x") for engine in ("qemu", "docker")),
        *(("podman", name, HERE) for name in ("SIGINT", "SIGKILL")),
    ],
    indirect=["engine"],
)
def test_signals(tmp_path, engine, name, target):
    number = signal.Signals[name]
    process = begun(tmp_path, target, "--engine", engine)
    processes = descendants(process.pid)
    assert processes if engine == "qemu" else containers_of(process.pid, engine)
    process.send_signal(number)
    ran = finish(process, tmp_path, STOP_SECONDS)

    def all_ended():
        return not (any(map(alive, processes)) if engine == "qemu" else containers_of(process.pid, engine))

    if number == signal.SIGKILL:
        eventually(all_ended)
        ran = archdiff(tmp_path, "merge", "archdiff-report")
    assert all_ended()
    eventually(lambda: not any(map(alive, processes)))  # as Podman's service, a moment later
    assert ran.status == 3 and "Traceback" not in ran.output, ran.output
    assert ran.findings and not ran.report["summary"]["complete"]
    assert (tmp_path / "archdiff-report/findings" / ran.findings[0]["id"] / "case.json").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_jobs_end_with_their_parent(tmp_path, number):
    process = begun(tmp_path, "native", "--jobs", 2)
    others = descendants(process.pid)
    process.send_signal(number)
    finish(process, tmp_path, STOP_SECONDS)
    eventually(lambda: not any(map(alive, others)))
    assert archdiff(tmp_path, "merge", "archdiff-report").findings


SIGNALS_ITSELF_WHILE_COLLECTING = """
import gc, pathlib, signal

def once_under_way(phase, info):
    if pathlib.Path("archdiff-report/checkpoint.json").exists():
        gc.callbacks.remove(once_under_way)
        signal.raise_signal(signal.SIGTERM)

gc.callbacks.append(once_under_way)
"""


@pytest.mark.parametrize("front", ["archdiff", "pytest"])
def test_a_signal_that_arrives_during_garbage_collection_is_not_lost(tmp_path, front):
    """Python drops an exception from the collector's callbacks. A run that lost it would be complete."""
    options = ["--arch=native", "--runtime=onnxruntime", "--family=batchnorm-first,empty-scale"]
    if front == "pytest":
        (tmp_path / "conftest.py").write_text(SIGNALS_ITSELF_WHILE_COLLECTING)
        ran = run_pytest(tmp_path, "--pyargs", "archdiff.cases", "-k", "family", *options, "--examples=500")
    else:
        main = "import runpy; runpy.run_module('archdiff', run_name='__main__')"
        (tmp_path / "front.py").write_text(SIGNALS_ITSELF_WHILE_COLLECTING + main)
        ran = finish(start("front", tmp_path, "run", *options, "--time=30"), tmp_path)
    assert ran.report["cells"] and not ran.report["summary"]["complete"], ran.output
    assert "Exception ignored" not in ran.output


SIGNALS_ITSELF_INSIDE_THE_HOOK = """
import signal, sys, time
from archdiff.harness.interrupts import interrupt_on_termination

class Failing:
    def __del__(self):
        raise ValueError

sys.unraisablehook = lambda dropped: signal.raise_signal(signal.SIGTERM)
interrupt_on_termination()
try:
    Failing()
    time.sleep(30)
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_signal_that_arrives_while_python_reports_a_dropped_exception_is_not_lost(tmp_path):
    (tmp_path / "front.py").write_text(SIGNALS_ITSELF_INSIDE_THE_HOOK)
    assert finish(start("front", tmp_path), tmp_path).output == "interrupted\n"


def test_a_hanging_worker_ends_when_the_host_is_killed(tmp_path):
    env = {"FAULTS": "Pad:hang", "ARCHDIFF_TIMEOUT": "3000", "HANG_MARK": str(tmp_path / "hanging")}
    process = start(
        "archdiff", tmp_path, "run", "--arch", "native", "--runtime", "faulty", "--family", "reshape-pad", env=env
    )
    eventually((tmp_path / "hanging").exists)
    guests = descendants(process.pid)
    process.kill()
    finish(process, tmp_path, STOP_SECONDS)
    assert len(guests) == 2
    eventually(lambda: not any(map(alive, guests)))


def test_pytest_is_terminated(tmp_path):
    (tmp_path / "pytest.ini").touch()
    env = {"FAULTS": "Pad:hang", "ARCHDIFF_TIMEOUT": "3000"}
    options = ["--pyargs", "archdiff.cases", "--arch=native", "--runtime=faulty", "--family=empty-scale,reshape-pad"]
    process = start("pytest", tmp_path, *options, "--examples=2", env=env)
    eventually((tmp_path / "archdiff-report/checkpoint.json").exists)
    guests = descendants(process.pid)
    process.terminate()
    ran = finish(process, tmp_path, STOP_SECONDS)
    assert ran.status != 0 and guests and not any(map(alive, guests))
    assert ran.report["cells"] and not ran.report["summary"]["complete"]


def test_a_full_disk_stops_the_run_with_a_message(tmp_path):
    recorder = FolderRecorder(tmp_path, Part("any"))
    recorder._journal._file.close()
    with (
        Path("/dev/full").open("ab", buffering=0) as recorder._journal._file,
        pytest.raises(HarnessError, match="Free some"),
    ):
        recorder.add_gap(Gap("any", arch="s390x", runtime="opencv"))
