"""All that the manual of any release has offered to a program. A name leaves only with its step in CHANGELOG.md."""

import re

import pytest
from toolkit import CASES, archdiff, finish, run_pytest, start

WHERE = "--arch --runtime --engine --settings"
USUAL = f"{WHERE} --format --producer-arch --optimizations --report-dir --no-known"
DRAWING = "--family --examples --seed --shard"
OPTIONS = {
    "run": f"{USUAL} {DRAWING} --time --jobs --remember",
    "check": f"{USUAL} --input --inputs --shape --seed --threads --rtol --atol --min-top1 --fix",
    "replay": f"{WHERE} --report-dir",
    "export": "--to --id --new --force",
    "accept": "--settings --reason --report-dir --to",
    "merge": "--report-dir",
    "doctor": f"{WHERE} --run --markdown",
    "images": f"{WHERE} --all",
}
PLUGIN = '''
import numpy as np

from archdiff.harness.guest.adapter import Converter, Job, Needs, Runtime, Tool, Unsupported


class Copier(Converter):
    name = "copier"

    def start(self):
        return "7.0"

    def convert(self, job: Job):
        assert job.options["arch"] == "native" and job.options["to"] == "onnx"
        return {"copy.onnx": job.path().read_bytes()}


class Skewed(Runtime):
    """onnxruntime, but off by one for a model with a Relu."""

    name, formats, modules, fork_safe, has_optimizer, passes = "skewed", ("onnx",), ("onnxruntime",), True, False, ()

    @classmethod
    def needs(cls, arch):
        return Needs(debian=("python3-onnxruntime",), wheels=(), missing="")

    @classmethod
    def prepared_by(cls, format, arch):
        return "copier"

    @classmethod
    def other_conventions(cls, format, files, ranks):
        return []

    def start(self):
        import onnxruntime

        self.ort = onnxruntime
        return "1.0"

    def load(self, job):
        assert issubclass(Runtime, Tool) and list(job.files) == ["copy.onnx"] and job.format == "onnx"
        assert job.optimize and len(job.output_ranks) == len(job.output_dtypes) and job.scratch
        if b"model.data" in job.data:
            raise Unsupported("no external data")
        return self.ort.InferenceSession(job.data)

    def run(self, loaded, job):
        return [each + np.asarray(b"\\x04Relu" in job.data, each.dtype) for each in loaded.run(job.outputs, job.inputs)]
'''
PROGRAM = """
import numpy as np
from hypothesis import given, settings

from archdiff.generators import formats
from archdiff.generators.strategies import (
    FAMILIES, Artifact, Bounded, Builder, Call, Constant, Focus, Inexpressible, InvalidGraph, Model, Node, Tensor,
    bounds, built, fusion_models, grow, op, random_models, write,
)
from archdiff.harness.compare import compare

QUICK = settings(max_examples=4, deadline=None, derandomize=True, database=None)


def lower(node, values, opset):
    factor = Constant(f"{node.outputs[0]}_factor", np.array(node.attrs["factor"], "float32"))
    return [factor, Node("Mul", (node.inputs[0], factor.name), node.outputs)]


@op("Amplify", draw=lambda b, name, x: b.add(name, x, factor=b.choice((2.0, 0.3))), lower=lower, dtypes=("float32",))
def amplify(call: Call):
    return bounds.times(call[0], bounds.number(call.attr("factor"), call[0].dtype))


def amplified(b: Builder):
    y: Tensor = b.apply("Amplify", b.input(b.shape(2), "float32", "plain"))
    return b.finish(b.add("Neg", y))


@QUICK
@given(model=built(amplified, Focus(max_opset=21)))
def test_on_a_target(archdiff_target, model):
    assert (archdiff_target.arch, archdiff_target.runtime, archdiff_target.format) == ("native", "skewed", "onnx")
    assert archdiff_target.check(model) == "pass"


@QUICK
@given(
    random_models(Focus(dialect="onnx", max_opset=21, avoid=frozenset({("Conv", "float64")}), chain=("Resize", "Add")))
    | fusion_models(Focus())
    | built(lambda b: b.finish(grow(b, b.add("Relu", b.input(b.shape(4))))), Focus())
)
def test_alone(model):
    artifact = write(model, "onnx")
    assert isinstance(model, Model) and isinstance(artifact, Artifact) and isinstance(model.readings[0][0], Bounded)
    assert compare(model.readings, [each.rounded() for each in model.readings[0]]).verdict != "mismatch"
    assert compare(model.readings, []).verdict == "mismatch"


@QUICK
@given(FAMILIES["empty-scale"](Focus("tensorflow")))
def test_formats(model):
    artifact = formats.write(model, "graphdef")
    assert artifact.files and artifact.inputs and artifact.readings
    assert "Conv" in formats.dialect_ops("caffe") and issubclass(Inexpressible, Exception) and InvalidGraph
"""


@pytest.mark.parametrize("command", OPTIONS)
def test_every_option_is_still_there(tmp_path, command):
    assert {*OPTIONS[command].split()} <= {*re.findall(r"--[a-z0-9-]+", archdiff(tmp_path, command, "--help").output)}


def test_every_option_of_pytest_is_still_there(tmp_path):
    wanted = {f"--archdiff{option[1:]}" for option in f"{USUAL} {DRAWING} --cases --export-cases".split()}
    assert wanted <= {*re.findall(r"--[a-z0-9-]+", run_pytest(tmp_path, "--help").output)}


@pytest.fixture
def env(tmp_path):
    """A package with a runtime and a converter is installed."""
    (tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    (tmp_path / "site/mine.py").write_text(PLUGIN)
    (tmp_path / "site/mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    groups = "[archdiff.runtimes]\nskewed = mine:Skewed\n[archdiff.converters]\ncopier = mine:Copier\n"
    (tmp_path / "site/mine-1.dist-info/entry_points.txt").write_text(groups)
    return {"PYTHONPATH": str(tmp_path / "site")}


def test_a_program_with_the_fixture_and_the_strategies(tmp_path, env):
    (tmp_path / "test_mine.py").write_text(PROGRAM)
    ran = run_pytest(tmp_path, "--arch=native", "--runtime=skewed", "test_mine.py", env=env)
    assert ran.status == 0 and "3 passed" in ran.output, ran.output


def test_a_script_of_commands(tmp_path, env):
    from archdiff.reports.store import load

    def status(*arguments):
        return archdiff(tmp_path, *arguments, env=env).status

    mine = ["--arch", "native", "--runtime", "skewed"]
    drawing = ["--family", "batchnorm-first", "--examples", 12, "--seed", 1, "--format", "onnx-typed"]
    assert 1 in [status("run", *mine, *drawing, "--shard", f"{n}/2", "--report-dir", n) for n in (1, 2)]
    assert status("merge", 1, 2, "--report-dir", "all") == 1
    report = load(tmp_path / "all")
    (new,) = [finding for finding in report.findings if not finding.known]
    assert (new.ops, new.arch, new.runtime, new.verdict, new.version) == (
        ["Relu"],
        "native",
        "skewed",
        "mismatch",
        "7.0",
    )
    assert report.summary.models == 12 and {row.finding for row in report.results} == {new.id}
    assert status("export", "all", "--to", "cases", "--new", "--id", new.id, "--force") == 0
    (case,) = (tmp_path / "cases").iterdir()
    assert "Output 0 is wrong" in finish(start("repro", case), case).output
    assert status("replay", case) == status("check", "cases", *mine) == 1
    assert status("accept", new.id, "--reason", "mine", "--report-dir", "all") == 0
    assert status("check", "cases", CASES / "endian_raw_data", "--arch", "native", "--no-known") == 1
    assert status("run", *mine, *drawing) == status("check", "cases", *mine) == 0
    assert status("doctor", "--markdown", "--arch", "native") == status("images", "list") == 0
