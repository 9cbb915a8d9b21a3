"""A run that is stopped leaves a report, and nothing running."""

import signal
from pathlib import Path

import pytest
from toolkit import alive, archdiff, containers_of, descendants, eventually, finish, start

from archdiff.harness.errors import HarnessError
from archdiff.harness.ledger import FolderLedger
from archdiff.reports.results import Gap

ENDLESS = ["--runtime", "faulty", "--family", "batchnorm-first,empty-scale", "--examples", 1_000_000]


def begun(folder, arch, *options):
    """A run that has written its first finding. Its fault reaches an image through the target's settings."""
    faults = "BatchNormalization:wrong"
    (folder / "archdiff.toml").write_text(f'shrink_seconds = 3\n[targets.z]\narch = "s390x"\nenv.FAULTS = "{faults}"')
    process = start("archdiff", folder, "run", "--arch", arch, *ENDLESS, *options, env={"FAULTS": faults})

    def journals():
        assert process.poll() is None, process.stdout.read()
        return "".join(path.read_text() for path in folder.glob("archdiff-report/**/journal.jsonl"))

    eventually(lambda: '"result"' in journals())
    return process


@pytest.mark.guest
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_signals(tmp_path, engine, number):
    process = begun(tmp_path, "z", "--engine", engine)
    guests = containers_of(process.pid) if engine == "docker" else descendants(process.pid)
    assert guests
    process.send_signal(number)
    ran = finish(process, tmp_path)

    def all_ended():
        return not (containers_of(process.pid) if engine == "docker" else any(map(alive, guests)))

    if number == signal.SIGKILL:
        eventually(all_ended)
        ran = archdiff(tmp_path, "merge", "archdiff-report")
    assert all_ended()
    assert ran.status == 3 and "Traceback" not in ran.output, ran.output
    assert ran.findings and not ran.report["summary"]["complete"]
    assert (tmp_path / "archdiff-report/findings" / ran.findings[0]["id"] / "case.json").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_jobs_end_with_their_parent(tmp_path, number):
    process = begun(tmp_path, "native", "--jobs", 2)
    others = descendants(process.pid)
    process.send_signal(number)
    finish(process, tmp_path)
    eventually(lambda: not any(map(alive, others)))
    assert archdiff(tmp_path, "merge", "archdiff-report").findings


def test_a_hanging_worker_ends_when_the_host_is_killed(tmp_path):
    env = {"FAULTS": "Pad:hang", "ARCHDIFF_TIMEOUT": "3000", "HANG_MARK": str(tmp_path / "hanging")}
    process = start(
        "archdiff", tmp_path, "run", "--arch", "native", "--runtime", "faulty", "--family", "reshape-pad", env=env
    )
    eventually((tmp_path / "hanging").exists)
    guests = descendants(process.pid)
    process.kill()
    finish(process, tmp_path)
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
    ran = finish(process, tmp_path)
    assert ran.status != 0 and guests and not any(map(alive, guests))
    assert ran.report["cells"] and not ran.report["summary"]["complete"]


def test_a_full_disk_stops_the_run_with_a_message(tmp_path):
    ledger = FolderLedger(tmp_path)
    ledger._journal._file.close()
    with (
        Path("/dev/full").open("ab", buffering=0) as ledger._journal._file,
        pytest.raises(HarnessError, match="Free some"),
    ):
        ledger.add_gap(Gap("s390x", "opencv", "any"))
