"""One finding for one fault, and an entry that takes no more than its own. The faults are planted in onnxruntime."""

import json
from dataclasses import replace

import numpy as np
import pytest
from toolkit import archdiff

from archdiff.generators.graph import Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.casefiles.pack import pack
from archdiff.harness.config.targets import native
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.triage.entries import Entry, accept, packed, read_entries, unpacked
from archdiff.harness.triage.known import KnownFindings
from archdiff.harness.triage.pipeline import Triage
from archdiff.harness.triage.signatures import covers
from archdiff.reports.folder import write_case
from archdiff.reports.results import Signature, Trigger

ONNX = FORMATS["onnx"]
DILATED, CEILED = {"dilations": (2,)}, {"ceil_mode": 1}


def pool(op="MaxPool", after=("Neg",), length=9, **attrs):
    nodes = [Node(op, ("x",), ("t0",), {"kernel_shape": (2,), **attrs})]
    nodes += [Node(each, (f"t{index}",), (f"t{index + 1}",)) for index, each in enumerate(after)]
    data = np.linspace(-1, 1, length, dtype=np.float32).reshape(1, 1, length)
    model = Model.of(Graph((Input("x", data),), (), tuple(nodes), nodes[-1].outputs, 19))
    return GraphSubject(f"{op}-{length}", model, generated=True)


def tanh(*shape):
    data = np.linspace(-1, 1, np.prod(shape), dtype=np.float32).reshape(shape)
    graph = Graph((Input("x", data),), (), (Node("Tanh", ("x",), ("y",)),), ("y",))
    return GraphSubject(f"tanh-{shape}", Model.of(graph), generated=True)


@pytest.fixture
def planted(monkeypatch, faulty, open_run):
    def plant(faults, *entries):
        monkeypatch.setenv("FAULTS", faults)
        executor, route = open_run().executor, Route(faulty, native(), ONNX)
        triage = Triage(executor, KnownFindings(entries))
        return lambda subject: triage.examine(subject, executor.run(route, subject.artifact(ONNX)))[1]

    return plant


@pytest.fixture
def accepted(planted, tmp_path):
    def entry_for(faults, subject):
        sighting, case = planted(faults)(subject), tmp_path / "case"
        write_case(case, pack(sighting, {}))
        assert accept([(sighting.finding, case)] * 2, "It is planted.", tmp_path / "known.toml") == [True, False]
        return read_entries(tmp_path / "known.toml")[-1]

    return entry_for


def test_an_entry_has_a_trigger_a_model_and_a_twin_with_the_same_ops(accepted):
    entry = accepted("dilations:wrong", pool(**DILATED))
    assert (entry.triggers, entry.versions) == ((Trigger(("MaxPool",), ("dilations",)),), "")
    (failing,), (passing,) = (each.graph.nodes for each in entry.subjects)
    assert (failing.op, passing.op) == ("MaxPool", "MaxPool") and {*failing.attrs} - {*passing.attrs} == {"dilations"}


def test_an_entry_holds_on_any_version_that_has_its_fault(accepted, planted, monkeypatch):
    entry = accepted("dilations:wrong", pool(**DILATED))
    monkeypatch.setenv("VERSION", "99.0")
    finding = planted("dilations:wrong", entry)(pool(length=12, **DILATED, **CEILED)).finding
    assert (finding.version, finding.known, finding.known_as, finding.reason) == ("99.0", True, entry.id, entry.reason)


@pytest.mark.parametrize(
    ("faults", "subject"),
    [
        ("MaxPool:wrong", pool(**DILATED)),  # its twin fails
        ("dilations:poison_this,Floor:victim", pool(after=("Floor",), **DILATED)),  # its model passes
        ("dilations:segfault", pool(**DILATED)),
        ("dilations:wrong_optimized", pool(**DILATED)),
        ("dilations:wrong", pool("LpPool", **DILATED)),
        ("dilations:wrong,ceil_mode:wrong", pool(**CEILED)),
    ],
)
def test_an_entry_takes_no_other_fault(accepted, planted, faults, subject):
    assert not planted(faults, accepted("dilations:wrong", pool(**DILATED)))(subject).finding.known


def test_a_trigger_can_be_a_shape(accepted, planted):
    entry = accepted("Tanh:wrong_at_7", tanh(2, 7))
    examine = planted("Tanh:wrong_at_7,Tanh:wrong_at_11", entry)
    assert examine(tanh(3, 4, 7)).finding.known
    other = examine(tanh(2, 11)).finding
    assert (other.id, other.known) == (entry.id, False)


def test_an_op_that_is_always_wrong_has_no_twin(accepted, planted):
    entry = accepted("Tanh:wrong", tanh(2, 7))
    assert (entry.twin, entry.triggers) == ("", (Trigger(("Tanh",), ()),))
    assert planted("Tanh:wrong", entry)(tanh(5)).finding.known


def test_another_error_with_the_same_trigger_is_new(accepted, planted):
    examine = planted("dilations:raise", accepted("dilations:raise", pool(**DILATED)))
    assert examine(pool(length=12, **DILATED)).finding.known
    entry = replace(accepted("Tanh:raise", tanh(2, 7)), triggers=(Trigger(("Tanh",)),))
    assert not planted("Tanh:wrong_at_7,Tanh:choke,Tanh:raise_at_11", entry)(tanh(2, 11)).finding.known


def test_a_duplicate_is_recognized_without_minimizing(planted, monkeypatch):
    examine = planted("dilations:wrong")
    first = examine(pool(**DILATED))
    monkeypatch.setattr("archdiff.harness.triage.minimize.reduce", None)
    assert examine(pool(after=("Tanh", "Neg"), length=12, **DILATED, **CEILED)).finding == first.finding


@pytest.mark.parametrize("second", ["ceil_mode", "Tanh"])
@pytest.mark.parametrize("beside", [{}, DILATED])
def test_a_new_fault_is_reported_beside_a_known_one(planted, accepted, second, beside):
    examine = planted(f"dilations:wrong,{second}:wrong", accepted("dilations:wrong", pool(**DILATED)))
    assert examine(pool(**DILATED)).finding.known
    finding = examine(pool(after=("Tanh",), **beside, **CEILED)).finding
    assert not finding.known and second in (*finding.traits, *finding.ops)


def test_the_known_list_changes_nothing_but_the_marks(tmp_path):
    def findings(*more):
        options = ["--family", "random", "--op", "MaxPool,Tanh,Floor", "--examples", 24, "--seed", 2, *more]
        env = {"FAULTS": "dilations:wrong,Tanh:raise,Floor:wrong_optimized", "ARCHDIFF_SHRINK_SECONDS": "2"}
        return archdiff(tmp_path, "run", "--arch", "native", "--runtime", "faulty", *options, env=env).findings

    before = findings()
    assert archdiff(tmp_path, "accept", *(each["id"] for each in before), "--reason", "planted").status == 0
    marked = findings()
    assert len(marked) >= 3 and all(each["known"] for each in marked)
    assert (
        [each | {"known": False, "reason": "", "known_as": ""} for each in marked] == before == findings("--no-known")
    )


@pytest.mark.parametrize(
    ("change", "is_covered"),
    [
        ({}, True),
        ({"ops": ("max*", "Cast?")}, True),
        ({"ops": ("*",)}, True),
        ({"ops": ("MaxPool", "Cast")}, False),
        ({"traits": ()}, False),
        ({"traits": ("dilations|float16",)}, True),
        ({"traits": ("dilations", "one spatial axis")}, True),
        ({"traits": ("dilations", "stored constants")}, False),
        ({"symptoms": ("by zero",)}, True),
        ({"symptoms": ("zero",)}, False),
        ({"frames": ("Pool",)}, False),
        ({"causes": ("optimizer",)}, False),
        ({"only_on": ("s390x",)}, False),
    ],
)
def test_the_words_of_a_signature(planted, change, is_covered):
    signature = Signature(symptoms=("division by zero",), ops=("MaxPool",), traits=("dilations",))
    assert covers(replace(signature, **change), planted("dilations:raise")(pool(**DILATED))) == is_covered


@pytest.mark.parametrize(
    ("keys", "said"), [({"versions": "4", "ops": ("*",)}, "Name an op"), ({"triggers": (Trigger(),)}, "Name its ops")]
)
def test_an_entry_that_takes_everything_is_refused(keys, said):
    with pytest.raises(UsageError, match=said):
        Entry("00c0ffee", runtime="opencv", reason="All.", symptoms=("values",), **keys)


def test_a_large_model_is_packed_and_a_damaged_one_is_named(accepted):
    graph = tanh(40, 100).graph
    assert not packed(graph).startswith("{")
    np.testing.assert_array_equal(unpacked(packed(graph)).inputs[0].data, graph.inputs[0].data)
    entry = accepted("Tanh:wrong", tanh(2))
    with pytest.raises(UsageError, match=f"{entry.id} is damaged"):
        _ = replace(entry, model=entry.model[:40]).subjects


RUN = ("run", "--arch", "native", "--runtime", "faulty", "--family", "batchnorm-first", "--examples", 6, "--no-known")


def night(folder, faults, *options):
    baseline = ["--baseline", "archdiff-report"] * (folder / "archdiff-report").exists()
    return archdiff(
        folder, *options, *baseline, env={"FAULTS": faults, "ARCHDIFF_CACHE": str(folder / faults / "cache")}
    )


def test_a_baseline_tells_what_is_new_and_what_is_gone(tmp_path):
    (first,) = night(tmp_path, "BatchNormalization:wrong", *RUN).findings
    second = night(tmp_path, "BatchNormalization:wrong", *RUN, "--seed", 1)
    assert (second.status, [each["id"] for each in second.findings]) == (0, [first["id"]]), second.output
    third = night(tmp_path, "BatchNormalization:raise", *RUN, "--seed", 2)
    assert third.status == 1 and [each["known"] for each in third.findings] == [False]
    news = third.findings[0]["id"]
    fourth = night(tmp_path, "", *RUN, "--seed", 3)
    assert fourth.status == 0 and [each["id"] for each in fourth.report["no_longer_seen"]] == [news]
    assert [each["id"] for each in fourth.report["remembered"]] == [first["id"]]


POOLS = ("run", "--arch", "native", "--runtime", "faulty", "--family", "random", "--op", "MaxPool", "--examples", 12)


def test_a_baseline_is_as_narrow_as_an_entry(tmp_path):
    assert any(each["traits"] == ["dilations"] for each in night(tmp_path, "dilations:wrong", *POOLS).findings)
    assert night(tmp_path, "dilations:wrong", *POOLS).status == 0
    wider = night(tmp_path, "MaxPool:wrong", *POOLS)
    assert wider.status == 1 and not any(each["known"] for each in wider.findings), wider.output


def test_a_kernel_that_the_baseline_ran_is_lost(tmp_path):
    options = (*POOLS[:7], "--examples", 1)
    assert "Sin:float32" in night(tmp_path, "", *options).report["supported"]["faulty@native/onnx"]
    ran = night(tmp_path, "Sin:refuse", *options)
    assert (ran.status, [(each["ops"], each["verdict"]) for each in ran.findings]) == (1, [(["Sin"], "error")])
    again = night(tmp_path, "Sin:refuse", *options)
    assert (again.status, [each["known"] for each in again.findings]) == (0, [True]), again.output


def test_a_crash_in_a_probe_is_a_finding_in_every_run(tmp_path):
    for _ in range(2):  # the second takes the probes' outcomes from the cache
        env = {"FAULTS": "Sinh:segfault", "ARCHDIFF_CACHE": str(tmp_path / "cache")}
        ran = archdiff(tmp_path, *POOLS[:7], "--examples", 1, env=env)
        assert ran.status == 1 and (["Sinh"], "SIGSEGV") in [(each["ops"], each["signal"]) for each in ran.findings]


def test_a_replay_with_other_wrong_numbers_is_diagnosed_anew(tmp_path):
    (finding,) = archdiff(tmp_path, *RUN, env={"FAULTS": "BatchNormalization:wrong_optimized"}).findings
    case = tmp_path / "archdiff-report/findings" / finding["id"]

    def replayed(faults):
        archdiff(tmp_path, "replay", case, "--report-dir", "again", env={"FAULTS": faults})
        return [
            (each["id"], each["cause"])
            for each in json.loads((tmp_path / "again/results.json").read_text())["findings"]
        ]

    assert replayed("BatchNormalization:wrong_optimized") == [(finding["id"], "optimizer")]
    assert [cause for _, cause in replayed("BatchNormalization:zeros")] == ["runtime"]


def test_fail_on_port_passes_what_the_control_shares(tmp_path):
    ran = archdiff(tmp_path, *RUN, "--fail-on", "port", env={"FAULTS": "BatchNormalization:wrong"})
    (finding,) = ran.findings
    assert (ran.status, finding["shared"], finding["known"]) == (0, True, False), ran.output
    assert "does not reduce" in finding["traits"][0] and "Not examined: what the runtime gets" in ran.output
    assert "new finding" not in ran.output.lower()
    assert archdiff(tmp_path, "merge", "archdiff-report", "--report-dir", "merged").status == 0


@pytest.mark.parametrize(
    ("runtimes", "damped"), [("faulty", {"onnx-faulty-native": ["Tanh"]}), ("faulty,onnxruntime", {})]
)
def test_a_fault_damps_no_op_on_another_route_and_the_report_names_what_it_damps(tmp_path, runtimes, damped):
    options = ["--runtime", runtimes, "--family", "random", "--op", "Tanh", "--examples", 12]
    ran = archdiff(tmp_path, "run", "--arch", "native", *options, env={"FAULTS": "Tanh:raise"})
    assert ran.report["damped"] == damped and ("Drawn less often" in ran.output) == bool(damped)


def test_a_failure_after_the_time_is_up_is_reported_without_minimizing(monkeypatch, faulty, open_run):
    monkeypatch.setenv("FAULTS", "Neg:wrong")
    run, subject = open_run(), pool()
    run.triage.reruns.deadline = 0
    finding = run.settle(subject, "t", run.executor.run(Route(faulty, native(), ONNX), subject.artifact(ONNX))).finding
    assert (finding.ops, finding.shared, finding.known) == (["MaxPool", "Neg"], True, False)
    assert "--time left no room" in finding.traits[0] and not KnownFindings(baseline=[finding]).baseline


def test_a_hang_takes_its_whole_limit_only_to_be_confirmed(monkeypatch, faulty, open_run, capsys):
    monkeypatch.setenv("FAULTS", "Neg:hang")
    monkeypatch.setattr("archdiff.harness.execution.executor.HASTY_SECONDS", 0.5)
    run, subject, limits = open_run(timeout=2), pool(after=("Neg", "Abs")), []
    anew = run.executor.run
    monkeypatch.setattr(run.executor, "run", lambda *more, **named: limits.append(t := anew(*more, **named)) or t)
    sighting = run.triage.examine(subject, anew(Route(faulty, native(), ONNX), subject.artifact(ONNX)))[1]
    assert (sighting.finding.verdict, sighting.finding.ops) == ("timeout", ["Neg"])
    assert [each.request.timeout for each in limits if each.verdict == "timeout"].count(2) == 2
    assert "hangs on onnx-faulty-native" in capsys.readouterr().err
