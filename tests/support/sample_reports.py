"""Reports for the tests of reports/ and ci/."""

from dataclasses import replace

from archdiff.reports.results import Cell, Difference, Finding, Kernel, Report, Result, SketchNode, Summary

PLACE = {"arch": "s390x", "runtime": "opencv", "format": "onnx"}
MODEL = [
    SketchNode("input", (), ("x",), "float32[1,1,2,2]"),
    SketchNode("constant", (), ("w",), "float32[1,1,1,1] raw"),
    SketchNode("Conv", ("x", "w"), ("y",), "kernel_shape=[1,1]"),
]
DIFFERENCE = Difference(
    "y", "float32[2,2]", "float32[2,2]", 1, 4, (("[0,1]", "1.5", "6.9e-41", "1e-07"),), (".x", "?.")
)


def finding(id="3f2a9c", **changes):
    sample = Finding(id, "mismatch", "byte-order", ["Conv"], symptom="values", **PLACE)
    return replace(sample, **{"archs": ["s390x"], "model": MODEL, "differences": [DIFFERENCE], **changes})


def result(case="model-1", **changes):
    return replace(Result(case, "mismatch", "3f2a9c", "random", **PLACE), **changes)


def cell(findings=(), arch="s390x", runtime="opencv", producer="native", **verdicts):
    verdicts = {name.rstrip("_"): count for name, count in verdicts.items()}
    place = PLACE | {"arch": arch, "runtime": runtime, "producer": producer, "version": "4.10"}
    return Cell("random", verdicts, dict(findings), 1.0, **place)


def kernel(op="Conv", dtype="float32", status="right", **changes):
    return replace(Kernel(op, dtype, status, int(status not in ("unsupported", "untested")), **PLACE), **changes)


def report(*findings, **changes):
    """Five passes on s390x OpenCV, and the failures of these findings."""
    counts = {entry.id: entry.count for entry in findings}
    tally = cell(counts, pass_=5, mismatch=sum(counts.values()))
    return replace(Report(Summary(10, 20, 1.5, [7]), findings=list(findings), cells=[tally]), **changes)
