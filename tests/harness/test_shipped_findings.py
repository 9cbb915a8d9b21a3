"""archdiff's own known findings, on the builds where they were found."""

from argparse import Namespace

import pytest
from toolkit import archdiff

from archdiff.generators.features import features, ops_of
from archdiff.harness import runtimes
from archdiff.harness.casefiles.shipped import shipped_case
from archdiff.harness.config.targets import parse_target
from archdiff.harness.running.plan import select
from archdiff.harness.running.replay import on_releases
from archdiff.harness.triage.entries import shipped_entries
from archdiff.harness.triage.known import shipped_index
from archdiff.harness.triage.provoke import provoked
from archdiff.harness.triage.trigger import holds

ENTRIES = shipped_entries()
FAULTS = {entry.id: entry.same_as or entry.id for entry in ENTRIES}
IN_CI = {("onnxruntime", "x86_64", "cpu"), ("opencv", "x86_64", "cpu"), ("onnxruntime", "s390x", "cpu")}
PLACES = [
    pytest.param(*place, marks=pytest.mark.guest if place in IN_CI else pytest.mark.matrix)
    for place in sorted({(entry.runtime, entry.arch, entry.device) for entry in ENTRIES})
]


def test_each_entry_has_its_proof_and_no_pattern():
    assert len(FAULTS) == len(ENTRIES) and {*FAULTS.values()} <= {each.id for each in ENTRIES if not each.same_as}
    for entry in ENTRIES:
        model, *twins = entry.subjects
        assert not (entry.versions or entry.signature or entry.ids), entry.id
        assert all({*ops_of(twin.graph)} == {*ops_of(model.graph)} for twin in twins), entry.id
        assert holds(entry.triggers[0], model.graph, {*features(model.model), entry.root_cause}), entry.id
        assert entry.triggers[0].features or not twins, entry.id


@pytest.mark.parametrize(("runtime", "arch", "device"), PLACES)
def test_each_entry_covers_its_own_case_and_no_other_faults(open_run, runtime, arch, device):
    run, selection, wrong = open_run(), select(Namespace(arch=[arch])), {}
    for entry in (each for each in ENTRIES if (each.runtime, each.arch, each.device) == (runtime, arch, device)):
        case = shipped_case(entry)
        (route,) = on_releases(case, parse_target(arch, run.settings), runtimes.runtime(runtime), selection)
        trial = provoked(run.executor, route, case.subject.artifact(route.format), case.finding)
        _, sighting = run.triage.examine(case.subject, trial, case.precedent)
        if sighting is None and (entry.flaky or entry.threads > 1 or entry.cause == "cpu-model"):
            continue  # chance or this machine's CPU decides whether it fails
        candidates = shipped_index(runtime).candidates(sighting) if sighting else ()
        takers = [each.id for each in candidates if selection.known.applies(each, sighting, run.triage.reruns)]
        if entry.id not in takers or {FAULTS[id] for id in takers} != {FAULTS[entry.id]}:
            wrong[entry.id] = takers
    assert not wrong


@pytest.mark.guest
def test_export_makes_a_shipped_cases_whole_folder(tmp_path):
    ran = archdiff(tmp_path, "export", "--id", "8556d838", "--to", "out")
    (case,) = (tmp_path / "out").iterdir()
    assert (ran.status, case.name) == (0, "opencv-runtime-averagepool-8556d838"), ran.output
    names = {"case.json", "model.onnx", "graph.json", "twin.json", "tensors.npz", "repro.py", "ISSUE.md"}
    assert names <= {each.name for each in case.iterdir()}
    replayed = archdiff(tmp_path, "replay", case)
    assert replayed.status == 1 and "[8556d838]" in replayed.output, replayed.output
    for ids, said in (([], "with --id"), (["--id", "00c0ffee"], "ships no finding 00c0ffee")):
        refused = archdiff(tmp_path, "export", *ids, "--to", "out")
        assert refused.status == 2 and said in refused.output
