"""One finding for one fault, and no second fault hidden behind it. The faults are planted in the native onnxruntime."""

import json
from dataclasses import replace

import numpy as np
import pytest
from toolkit import REPO, archdiff

from archdiff.generators.graph import Graph, Input, Node
from archdiff.generators.model import Model
from archdiff.harness.config.targets import native
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.routes import Route
from archdiff.harness.models.formats import FORMATS
from archdiff.harness.models.subject import GraphSubject
from archdiff.harness.triage.faults import Faults, Sighting
from archdiff.harness.triage.known import Entry, KnownFindings, accept, read_entries
from archdiff.harness.triage.pipeline import Triage
from archdiff.reports.matching import allows, covers, symptom_of
from archdiff.reports.results import Finding, Signature

ONNX = FORMATS["onnx"]
DILATED, CEILED = {"dilations": (2,)}, {"ceil_mode": 1}


def pool(op="MaxPool", after=("Neg",), length=9, **attrs):
    nodes = [Node(op, ("x",), ("t0",), {"kernel_shape": (2,), **attrs})]
    nodes += [Node(each, (f"t{index}",), (f"t{index + 1}",)) for index, each in enumerate(after)]
    data = np.linspace(-1, 1, length, dtype=np.float32).reshape(1, 1, length)
    model = Model.of(Graph((Input("x", data),), (), tuple(nodes), nodes[-1].outputs, 19))
    return GraphSubject(f"{op}-{length}", model, generated=True)


@pytest.fixture
def planted(monkeypatch, faulty, open_run):
    def plant(faults, *entries, shipped=()):
        monkeypatch.setenv("FAULTS", faults)
        executor, route = open_run().executor, Route(faulty, native(), ONNX)
        triage = Triage(executor, KnownFindings(entries, shipped))

        def examine(subject):
            return triage.examine(subject, executor.run(route, subject.artifact(ONNX)))[1].finding

        examine.triage = triage
        return examine

    return plant


@pytest.fixture
def accepted(planted, tmp_path):
    accept(planted("dilations:wrong")(pool(**DILATED)), "It is planted.", tmp_path / "known.toml")
    (entry,) = read_entries(tmp_path / "known.toml")
    assert (entry.ops, entry.traits) == (("MaxPool|AveragePool|LpPool",), ("dilations", "*"))
    return replace(entry, ops=("MaxPool",))


def test_a_repeat_is_recognized_without_reduction(planted, accepted, monkeypatch):
    examine = planted("dilations:wrong", accepted)
    first = examine(pool(**DILATED))
    monkeypatch.setattr("archdiff.harness.triage.leads.reduce", None)
    again = examine(pool(after=("Tanh", "Neg"), length=12, **DILATED, **CEILED))
    assert first.known and again.id == first.id == accepted.id


def test_what_is_known_does_not_depend_on_the_order_of_the_models(planted, accepted):
    beside_floor = pool(after=("Floor",), **DILATED)
    faults = "dilations:poison_this,Floor:victim"
    assert planted(faults)(beside_floor).ops == ["MaxPool", "Floor"]
    assert planted(faults, accepted)(beside_floor).id == accepted.id
    assert not planted(faults, replace(accepted, causes=("optimizer",)))(beside_floor).known


def test_a_known_fault_is_recognized_in_a_kindred_op(planted, accepted):
    finding = planted("dilations:wrong", shipped=[accepted])(pool("AveragePool", **DILATED))
    assert (finding.known, finding.id, finding.ops) == (True, accepted.id, ["AveragePool"])


@pytest.mark.parametrize(
    ("faults", "attrs"), [("MaxPool:wrong,ceil_mode:wrong", CEILED), ("MaxPool:wrong,AveragePool:wrong", {})]
)
def test_an_op_that_is_always_wrong_hides_no_fault_of_its_kin(planted, accepted, faults, attrs):
    examine = planted(faults, shipped=[replace(accepted, traits=("*",))])
    assert examine(pool()).known and not examine(pool("AveragePool", **attrs)).known


def test_a_signature_takes_only_the_kin_that_fail_too(planted):
    assert planted("dilations:poison_this,LpPool:victim")(pool("LpPool", **DILATED)).signature.ops == ("LpPool",)


@pytest.mark.parametrize("second", ["ceil_mode", "Tanh"])
@pytest.mark.parametrize("beside", [{}, DILATED])
def test_a_new_fault_is_reported_beside_a_known_one(planted, accepted, second, beside):
    examine = planted(f"dilations:wrong,{second}:wrong", accepted)
    assert examine(pool(**DILATED)).known
    finding = examine(pool(after=("Tanh",), **beside, **CEILED))
    assert not finding.known and second in (*finding.traits, *finding.ops)


@pytest.mark.parametrize(
    ("causes", "attrs", "is_known"), [("unknown", DILATED, True), ("unknown", {}, False), ("runtime", DILATED, False)]
)
def test_a_crash_seen_once_is_put_down_only_to_an_erratic_fault_that_the_model_holds(
    planted, accepted, faulty, monkeypatch, tmp_path, causes, attrs, is_known
):
    monkeypatch.setenv("ONCE_MARK", str(tmp_path / "once"))
    examine = planted("MaxPool:abort_once", replace(accepted, symptoms=("SIGABRT",), causes=(causes,)))
    assert examine.triage.reruns.attempt(Route(faulty, native(), ONNX), pool(length=5)).passed
    (tmp_path / "once").touch()
    finding = examine(pool(**attrs))
    assert (finding.known, finding.id == accepted.id, finding.traits) == (is_known, is_known, ["seen once"])


def test_a_damaged_heap_is_steady_though_it_is_first_noticed_earlier(planted, accepted, monkeypatch, tmp_path):
    monkeypatch.setenv("ONCE_MARK", str(tmp_path / "once"))
    (tmp_path / "once").touch()
    finding = planted("dilations:wandering_heap", replace(accepted, symptoms=("SIGABRT",)))(pool(**DILATED))
    assert (finding.known, finding.stability, finding.traits) == (True, "stable", ["dilations"])


def test_a_damaged_heap_that_comes_and_goes_is_known_only_by_its_needs(
    planted, accepted, faulty, monkeypatch, tmp_path
):
    monkeypatch.setenv("ONCE_MARK", str(tmp_path / "once"))
    entry = replace(accepted, symptoms=("SIGABRT",))
    triage = planted("dilations:heap_but_once,ceil_mode:heap_but_once", entry).triage

    def examine(subject):
        trial = triage.reruns.attempt(Route(faulty, native(), ONNX), subject)
        (tmp_path / "once").touch()
        return triage.examine(subject, trial)[1].finding

    first, second = examine(pool(**DILATED)), examine(pool(**CEILED))
    assert (first.known, first.stability, first.cause) == (True, "intermittent", "runtime")
    assert (second.known, second.stability, second.traits) == (False, "intermittent", ["ceil_mode"])


def test_a_trait_that_the_model_cannot_do_without_counts_for_a_signature(planted, accepted):
    entry = replace(accepted, traits=("dilations", "auto_pad", "*"))
    too_short_unpadded = pool(length=2, auto_pad="SAME_UPPER", **DILATED)
    finding = planted("dilations:wrong,pads:raise", entry)(too_short_unpadded)
    assert (finding.traits, finding.further_traits) == (["dilations"], ["auto_pad"])
    assert covers(entry.signature, finding)
    assert not covers(entry.signature, planted("dilations:wrong")(pool(**DILATED)))


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_a_vector_is_no_further_trait_of_a_fault_that_a_matrix_shows_too(planted, shape):
    nodes = (Node("Tanh", ("x",), ("t",)), Node("Floor", ("t",), ("y",)))
    model = Model.of(Graph((Input("x", np.ones(shape, np.float32)),), (), nodes, ("y",)))
    finding = planted("Tanh:poison_this,Floor:victim")(GraphSubject("pair", model, generated=True))
    assert (finding.ops, finding.further_traits) == (["Tanh", "Floor"], [])


def test_one_error_with_the_same_needs_is_one_finding_in_any_op(planted):
    examine = planted("dilations:raise,ceil_mode:raise")
    first, second, other = (
        examine(pool(op, **attrs)) for op, attrs in (("MaxPool", DILATED), ("LpPool", DILATED), ("LpPool", CEILED))
    )
    assert first.id == second.id != other.id


def test_a_widened_signature_joins_the_ops(planted, accepted):
    assert not planted("dilations:wrong", accepted)(pool("AveragePool", **DILATED)).known
    examine = planted("dilations:wrong", replace(accepted, ops=("MaxPool|AveragePool",)))
    finding = examine(pool("AveragePool", **DILATED))
    assert (finding.known, finding.id, len(finding.aliases)) == (True, accepted.id, 1)
    assert examine(pool(**DILATED)).id == accepted.id


def test_two_forms_of_a_fault_are_one_finding_and_take_nothing_between_them(planted, accepted):
    form = replace(accepted, id="00c0ffee", same_as=accepted.id, ops=("AveragePool",), traits=("ceil_mode",))
    examine = planted("dilations:wrong,ceil_mode:wrong", accepted, form)
    first, second = examine(pool("AveragePool", **CEILED)), examine(pool(**DILATED))
    assert (first.known, first.id, second.id) == (True, accepted.id, accepted.id) and form.id in first.aliases
    assert not examine(pool(**CEILED)).known


def test_a_later_form_of_a_fault_hides_no_second_fault(planted, accepted):
    first = replace(accepted, id="00c0ffee", ops=("Tanh",), traits=())
    examine = planted("Tanh:wrong,dilations:wrong,ceil_mode:wrong", first, replace(accepted, same_as=first.id))
    assert examine(pool(after=("Tanh",))).id == first.id
    assert accepted.id in examine(pool(**DILATED)).aliases
    second = examine(pool(after=(), **DILATED, **CEILED))
    assert not second.known and "ceil_mode" in second.traits


@pytest.mark.parametrize(
    ("change", "is_covered"),
    [
        ({}, True),
        ({"ops": ("reduce*", "Cast?")}, True),
        ({"ops": ("*",)}, True),
        ({"ops": ("ReduceMax", "Cast")}, False),
        ({"traits": ()}, False),
        ({"traits": ("int64|float16",)}, True),
        ({"symptoms": ("N axes",)}, True),
        ({"symptoms": ("axes",)}, False),
        ({"frames": ("Reduce",)}, False),
        ({"causes": ("optimizer",)}, False),
        ({"only_on": ("s390x",)}, False),
    ],
)
def test_the_words_of_a_signature(change, is_covered):
    facts = {"symptom": "it has N axes []", "traits": ["int64"], "graph_ops": ["ReduceMax"]}
    finding = Finding("a", "error", "runtime", ["Max"], arch="x86_64", runtime="opencv", **facts)
    signature = Signature(symptoms=("N axes []",), ops=("ReduceMax",), traits=("int64",))
    assert covers(replace(signature, **change), finding) == is_covered


@pytest.mark.parametrize(("causes", "is_covered"), [(("runtime", "unknown"), True), (("runtime",), False)])
def test_only_a_fault_that_corrupts_memory_may_need_some_further_node(planted, accepted, causes, is_covered):
    finding = replace(planted("dilations:wrong")(pool(**DILATED)), graph_ops=["MaxPool", "*"])
    assert covers(replace(accepted.signature, causes=causes), finding) == is_covered
    assert not covers(replace(accepted.signature, causes=causes), replace(finding, graph_ops=["MaxPool", "Tanh"]))


@pytest.mark.parametrize(
    ("cause", "symptom", "is_allowed"),
    [("unknown", "SIGBUS", True), ("unknown", "SIGILL", False), ("runtime", "SIGBUS", False)],
)
def test_damaged_memory_may_end_in_any_of_its_signals(cause, symptom, is_allowed):
    signature = Signature(symptoms=("SIGABRT",), ops=("Resize",), causes=(cause,))
    assert allows(signature, symptom, "armv7", "onnx") == is_allowed


@pytest.mark.parametrize("shared", [True, False])
def test_a_fault_of_the_runtime_is_the_same_once_a_plainer_cpu_turns_out_right(shared):
    facts = {"arch": "x86_64", "runtime": "openvino", "symptom": "SIGFPE", "shared": shared}
    signature = Signature(symptoms=("SIGFPE",), ops=("Gather",), causes=("runtime",))
    assert covers(signature, Finding("a", "crash", "cpu-model", ["Gather"], **facts)) == shared


def test_a_signature_that_matches_everything_is_refused():
    with pytest.raises(UsageError, match="Name an op"):
        Entry("00c0ffee", runtime="opencv", versions="4", reason="All.", symptoms=("values",), ops=("*",))


def test_each_shipped_signature_has_the_symptom_of_its_case():
    """The case matches by its id, so nothing else would notice words that no message has."""
    for entry in read_entries(REPO / "cases/known.toml"):
        found = json.loads((REPO / "cases/regressions" / entry.case / "case.json").read_text())["finding"]
        symptom, arch = symptom_of(found["verdict"], found["symptom"]), found["arch"].partition(":")[0]
        assert allows(entry.signature, symptom, arch, found["format"]), entry.id


def test_each_shipped_entry_has_a_signature_and_its_case():
    entries = read_entries(REPO / "cases/known.toml")
    ids = [id for entry in entries for id in (entry.id, *entry.ids)]
    assert len(ids) == len({*ids}) and all(entry.signature for entry in entries)
    assert {entry.fault_id for entry in entries} <= {entry.id for entry in entries if not entry.same_as}
    assert sorted(entry.case for entry in entries) == sorted(each.name for each in REPO.glob("cases/regressions/*/"))


RUN = ("run", "--arch", "native", "--runtime", "faulty", "--family", "batchnorm-first", "--examples", 6, "--no-known")


def test_a_baseline_tells_what_is_new_and_what_is_gone(tmp_path):
    def night(faults, seed, *more):
        options = ["--baseline", "archdiff-report"] * (tmp_path / "archdiff-report").exists()
        return archdiff(tmp_path, *RUN, "--seed", seed, *options, *more, env={"FAULTS": faults})

    (first,) = night("BatchNormalization:wrong", 0).findings
    second = night("BatchNormalization:wrong", 1)
    assert (second.status, [each["id"] for each in second.findings]) == (0, [first["id"]]), second.output
    third = night("BatchNormalization:raise", 2)
    assert third.status == 1 and [each["known"] for each in third.findings] == [False]
    news = third.findings[0]["id"]
    fourth = night("", 3)
    assert fourth.status == 0 and [each["id"] for each in fourth.report["no_longer_seen"]] == [news]
    assert [each["id"] for each in fourth.report["remembered"]] == [first["id"]]


def test_a_baselines_finding_is_known_on_another_version_though_its_entry_is_not(planted, accepted):
    met = planted("dilations:wrong", accepted)(pool(**DILATED))
    later = replace(met, version="99.0")
    assert not KnownFindings([accepted]).entry_for(later)
    assert KnownFindings([accepted], baseline=[met]).entry_for(later).id == accepted.id


def test_fail_on_port_passes_what_the_control_shares(tmp_path):
    ran = archdiff(tmp_path, *RUN, "--fail-on", "port", env={"FAULTS": "BatchNormalization:wrong"})
    (finding,) = ran.findings
    assert (ran.status, finding["shared"], finding["known"]) == (0, True, False), ran.output
    assert "does not reduce" in finding["traits"][0] and "Not examined: what the runtime gets" in ran.output
    assert "new finding" not in ran.output.lower()
    assert archdiff(tmp_path, "merge", "archdiff-report", "--report-dir", "merged").status == 0


def test_a_signature_for_a_format_may_name_the_formats_own_ops():
    facts = {"symptom": "values", "graph_ops": ["Softmax"], "format": "graphdef"}
    finding = Finding("a", "mismatch", "runtime", ["Transpose"], arch="x86_64", runtime="opencv", **facts)
    signature = Signature(symptoms=("values",), ops=("Transpose",))
    assert covers(replace(signature, formats=("graphdef",)), finding) and not covers(signature, finding)


def test_a_signature_takes_the_dtypes_of_a_kind_that_fail_too_and_no_others(planted):
    def absolute(dtype):
        graph = Graph((Input("x", np.arange(1, 7).astype(dtype)),), (), (Node("Abs", ("x",), ("y",)),), ("y",))
        return GraphSubject(dtype, Model.of(graph), generated=True)

    examine = planted("Abs:wrong_if_unsigned")
    first = examine(absolute("uint8"))
    assert "uint8|uint16|uint32|uint64" in first.signature.traits
    assert examine(absolute("uint64")).id == first.id


@pytest.mark.parametrize(("causes", "is_known"), [(("runtime", "unknown"), True), (("runtime",), False)])
def test_a_later_models_failure_counts_towards_an_entry_only_if_that_corrupts_memory(
    planted, accepted, faulty, causes, is_known
):
    examine = planted("dilations:wrong,dilations:poison,Floor:victim", replace(accepted, causes=causes))
    reruns, spoiler = examine.triage.reruns, pool(**DILATED)
    examine(spoiler)
    reruns.in_fresh_worker(reruns.attempt(Route(faulty, native(), ONNX), spoiler))
    finding = examine(pool(after=("Floor",)))
    assert (finding.known, finding.stability == "depends-on-earlier-models") == (is_known, not is_known)


def test_a_finding_with_no_cause_takes_no_later_models_failure(planted, faulty):
    examine, subject = planted("dilations:wrong"), pool(**DILATED)
    finding, trial = examine(subject), examine.triage.reruns.attempt(Route(faulty, native(), ONNX), subject)
    unexplained = replace(finding, cause="unknown", signature=replace(finding.signature, causes=("unknown",)))
    faults = Faults(KnownFindings())
    faults.note_model(trial.request, faults.file(unexplained, lambda each: Sighting(each, subject, trial)))
    assert faults.spoiler_in([trial.request]) is None


def test_one_error_after_one_op_is_one_finding_whichever_op_comes_next(planted):
    def examined(first, second):
        examine = planted(f"{first}:poison_this,{second}:victim,{second}:choke")
        return examine(pool(first, after=(second,)))

    first = examined("MaxPool", "Floor")
    assert (first.verdict, first.ops) == ("error", ["MaxPool", "Floor"])
    assert covers(first.signature, examined("MaxPool", "Ceil"))
    assert not covers(first.signature, examined("LpPool", "Floor"))


def test_wrong_values_and_a_wrong_shape_are_one_finding_where_several_ops_are_needed(planted):
    first = planted("MaxPool:poison_this,Floor:victim")(pool(after=("Floor",)))
    assert (first.symptom, first.ops, first.traits) == ("values", ["MaxPool", "Floor"], [])
    assert covers(first.signature, replace(first, symptom="shape"))
    alone = planted("Floor:wrong")(pool(after=("Floor",)))
    assert not covers(alone.signature, replace(alone, symptom="shape"))
