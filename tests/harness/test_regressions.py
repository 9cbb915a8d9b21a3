"""The user's own build is judged against the published one. The faults are planted in Debian's runtimes."""

import sys
from dataclasses import replace

import pytest
from toolkit import REPO, archdiff

from archdiff.harness import runtimes
from archdiff.harness.config import architectures, provenance
from archdiff.harness.config.settings import load_settings
from archdiff.harness.config.targets import Build, native, parse_target
from archdiff.reports.duplicates import without_duplicates
from archdiff.reports.results import Cell, Finding, Report, Result, Trigger

sys.path.append(str(REPO / "benchmarks"))
from regressions import own_build, run_planted

HOST = architectures.host().name


@pytest.mark.guest
@pytest.mark.parametrize(
    ("runtime", "plant", "arch", "verdict"),
    [
        ("opencv", "Einsum wrong True", HOST, "mismatch"),
        ("opencv", "ConvTranspose crash True", HOST, "crash"),
        ("onnxruntime", "Softmax lost dtype == 'float64'", HOST, "error"),
        ("onnxruntime", "Sqrt wrong runs > 0", HOST, "mismatch"),
        ("onnxruntime", "Tanh tail x[-1] > 64 and x[-1] % 16 == 11", "s390x", "mismatch"),
    ],
)
def test_a_planted_regression_turns_the_run_red(tmp_path, runtime, plant, arch, verdict):
    result = run_planted(tmp_path, runtime, [plant], arch, f"--op={plant.split()[0]}", "-k", "sweep")
    (finding,) = result.news
    assert (result.status, finding.ops, finding.verdict) == (1, plant.split()[:1], verdict)
    assert (finding.arch, finding.regression, finding.inherited, finding.is_ports) == ("mine", True, False, True)
    assert any(each.startswith(f"The published build, {runtime}") for each in finding.evidence)


@pytest.mark.guest
def test_a_sound_build_inherits_upstreams_faults_and_fail_on_port_excuses_no_other(tmp_path):
    def run(*more):
        options = ["--runtime", "opencv", "--format", "onnx", "--family", "random", "--op", "Einsum", "--examples", 10]
        return archdiff(tmp_path, "run", "--arch", "mine", *options, *more)

    own_build(tmp_path, "opencv", HOST)
    sound = run()
    assert sound.status == 0 and sound.findings and "inherited" in sound.output, sound.output
    assert all(each["inherited"] and each["known"] and each["arch"] == "mine" for each in sound.findings)
    own_build(tmp_path, "opencv", HOST, "Einsum error True")
    broken = run("--fail-on", "port")
    assert broken.status == 1, broken.output
    archdiff(tmp_path, "accept", *(each["id"] for each in broken.findings if not each["known"]), "--reason", "mine")
    assert run().status == 0


@pytest.mark.parametrize("build", [{"wheels": ("a.whl",)}, {"image": "mine"}, {"command": ("ssh", "lab")}])
def test_no_own_build_is_its_own_control(build):
    stock = parse_target(HOST, load_settings())
    own = replace(stock, name="mine", build=Build(**build))
    assert own.is_own and not stock.is_own and own.control == stock == replace(native(), self_built=True).control


@pytest.mark.parametrize(
    ("files", "is_own"),
    [
        ({}, False),
        ({"mine-1.dist-info/direct_url.json": "{}"}, True),
        ({"mine-1.dist-info/METADATA": "Name: mine\nVersion: 1+gabc\n"}, True),
        ({"mine-1.dist-info/WHEEL": "Tag: cp311-cp311-linux_x86_64\n"}, True),
        ({"mine-1.dist-info/RECORD": ""}, True),
        ({"mine/core.so": "rebuilt"}, True),
    ],
)
def test_a_runtime_on_native_is_self_built_unless_it_is_a_published_wheel(tmp_path, monkeypatch, files, is_own):
    published = {
        "mine/__init__.py": "",
        "mine/core.so": "code",
        "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1\n",
        "mine-1.dist-info/WHEEL": "Tag: cp311-cp311-manylinux_2_28_x86_64\n",
        "mine-1.dist-info/RECORD": "mine/__init__.py,,\nmine/core.so,sha256=x,4\nmine-1.dist-info/RECORD,,\n",
    }
    for name, text in (published | files).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert provenance._is_self_built.__wrapped__("mine") == is_own


def test_the_installed_runtimes_are_published_ones():
    assert not any(map(provenance.is_self_built, runtimes.all_runtimes()))


def finding(id, ops, *traits, **more):
    facts = {"arch": "mine", "runtime": "opencv", "regression": True, "triggers": [Trigger(tuple(ops), traits)], **more}
    return Finding(id, "mismatch", "build", ops, traits=list(traits), **facts)


def test_a_regression_is_one_finding_under_its_plainest_model():
    place = {"arch": "mine", "runtime": "opencv"}
    same = [finding("a", ["Conv", "Relu"]), finding("b", ["Conv"], "float16"), finding("c", ["Conv"])]
    apart = [
        finding("d", ["Relu"], known=True),
        finding("e", ["Conv"], "group", regression=False),
        finding("f", ["Pad"]),
    ]
    cell = Cell("random", {"mismatch": 3}, {"a": 1, "b": 1, "c": 1}, **place)
    report = Report(findings=same + apart, results=[Result("m", "mismatch", "a", **place)], cells=[cell])
    joined = without_duplicates(report)
    assert [(each.id, each.aliases, each.count) for each in joined.findings[:1]] == [("c", ["a", "b"], 3)]
    assert joined.findings[1:] == apart and len(joined.findings[0].triggers) == 3
    assert (joined.results[0].finding, joined.cells[0].findings) == ("c", {"c": 3})
