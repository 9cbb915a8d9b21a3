"""Signals, a full disk and a second run lose nothing, and leave nothing that passes for a result."""

import errno
import os
import signal
from pathlib import Path

import pytest
from toolkit import archdiff, eventually, finish, start

from archdiff.harness.errors import HarnessError
from archdiff.harness.running.baseline import Baseline
from archdiff.harness.running.recorder import FolderRecorder
from archdiff.harness.triage.known import KnownFindings
from archdiff.reports import swap
from archdiff.reports.folder import clear_cases, read_case_files, write_case
from archdiff.reports.results import Part
from archdiff.reports.status import exit_status
from archdiff.reports.store import load

RUN = ["run", "--arch", "native", "--runtime", "faulty", "--family", "batchnorm-first"]
FAULT = {"FAULTS": "BatchNormalization:wrong"}
NOTES = {"notes.txt": b"mine", "test_data_set_0/notes.txt": b"mine too", "source/deep/try.onnx": b"and this"}


@pytest.fixture(scope="module")
def first_report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    assert archdiff(folder, *RUN, "--examples", 2, env=FAULT).status == 1
    return read_case_files(folder / "archdiff-report")


@pytest.fixture
def report(tmp_path, first_report):
    swap.write_folder(tmp_path / "archdiff-report", first_report)
    return tmp_path / "archdiff-report"


def annotated(report):
    (case,) = report.glob("findings/*")
    ours = read_case_files(case)
    swap.write_folder(case, ours | NOTES)
    return case, ours


def no_room(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_files_below_a_case_stay(report):
    case, ours = annotated(report)
    newer = {name: data for name, data in ours.items() if "test_data" not in name} | {"repro.py": b"newer"}
    write_case(case, newer)
    assert read_case_files(case) == newer | NOTES
    clear_cases(case.parent)
    assert read_case_files(case) == NOTES


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_signal_at_any_step_leaves_a_whole_case(report, monkeypatch, can_exchange):
    case, ours = annotated(report)
    newer, steps_left = ours | {"repro.py": b"newer", "ISSUE.md": b"newer"}, 0

    def interrupted(function):
        def call(*arguments, **options):
            nonlocal steps_left
            result, steps_left = function(*arguments, **options), steps_left - 1
            if steps_left == 0:
                raise KeyboardInterrupt
            return result

        return call

    monkeypatch.setattr(swap, "_exchanged", interrupted(swap._exchanged if can_exchange else lambda *_: False))
    for owner, name in ((Path, "rename"), (Path, "write_bytes"), (os, "link")):
        monkeypatch.setattr(owner, name, interrupted(getattr(owner, name)))
    for step in range(1, 100):
        steps_left = step
        try:
            write_case(case, newer)
            break
        except KeyboardInterrupt:
            assert read_case_files(case) in (ours | NOTES, newer | NOTES)
    assert step > len(ours) and read_case_files(case) == newer | NOTES and [*case.parent.iterdir()] == [case]


def test_a_full_disk_leaves_no_part_of_a_model(tmp_path, monkeypatch):
    write_bytes = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda path, data: no_room(write_bytes(path, data[:1])))
    with pytest.raises(OSError):
        swap.write_folder(tmp_path / "mended", {"model.onnx": b"a model"})
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("when", ["at the start", "at the end"])
def test_a_full_disk_leaves_no_earlier_verdict_and_keeps_the_baseline(report, monkeypatch, when):
    baseline = Baseline.read(report).findings
    recorder = when == "at the end" and FolderRecorder(report, Part("next"), baseline=baseline)
    for module in ("journal", "store"):
        monkeypatch.setattr(f"archdiff.reports.{module}.write_atomically", no_room)
    with pytest.raises(HarnessError, match="No space left"):
        recorder.finish(KnownFindings()) if recorder else FolderRecorder(report, Part("next"), baseline=baseline)
    assert not {"results.json", "junit.xml", "summary.md", "report.html"} & {path.name for path in report.iterdir()}
    assert exit_status(load(report)) == 3 and Baseline.read(report).findings == baseline


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_second_run_is_refused_and_a_kill_keeps_the_baseline(report, jobs):
    baseline, again = Baseline.read(report).findings, [*RUN, "--jobs", jobs, "--baseline", report]
    first = start("archdiff", report.parent, *again, "--time", 600, env={"FAULTS": "BatchNormalization:hang"})
    try:
        eventually((report / "journal.jsonl").exists)
        second = archdiff(report.parent, *again, "--examples", 2, env=FAULT)
    finally:
        first.send_signal(signal.SIGKILL)
        finish(first, report.parent)
    assert second.status == 2 and "Another run of archdiff is writing" in second.output
    assert Baseline.read(report).findings == baseline
