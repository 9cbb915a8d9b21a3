import itertools
from dataclasses import replace

import pytest
from sample_reports import DIFFERENCE, finding, kernel, report

from archdiff.reports.diagnosis import headline
from archdiff.reports.junit import junit_text
from archdiff.reports.kernel_map import sheets_of
from archdiff.reports.page import page_text
from archdiff.reports.results import WORST_FIRST, Difference, Gap, Report, SketchNode, Summary, Trigger
from archdiff.reports.summary import summary_text
from archdiff.reports.terminal import matrix_text

VIEWS = [matrix_text, summary_text, page_text]
HALVES = [SketchNode("constant", (), ("c",), "float16[8], raw"), SketchNode("Reshape", ("c",), ("y",))]
SWAPPED = Difference("y", "float16[8]", "float16[8]", 8, 8, manner="byte-swapped")
FOLDED = {"model": HALVES, "ops": ["Reshape"], "differences": [SWAPPED], "optimizer_pass": "ConstantFolding"}
MESSAGE = "Fail: [ONNXRuntimeError] : 1 : FAIL : Node (n0) Op (Conv): the kernel has no such axis."


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, "the result of Conv in float32 is wrong in 1 of 4 elements"),
        (
            FOLDED | {"root_cause": "16-bit elements, whose bytes it swaps in 32-bit words"},
            "a folded float16 constant is swapped in pairs",
        ),
        (FOLDED, "a float16 constant is byte-swapped when Reshape is folded"),
        (
            {"root_cause": "raw tensors, which it reads in the machine's byte order"},
            "raw tensors in onnx files are read in the machine's own byte order",
        ),
        (
            {
                "differences": [replace(DIFFERENCE, manner="zero", part="the last 3 of 19 columns")],
                "triggers": [Trigger(("Conv",), ("dilations", "float32", "Conv with dilations above 1"))],
                "cause": "threads",
            },
            "the result of Conv in float32 (with dilations above 1) is zero in the last 3 of 19 columns "
            "on several threads",
        ),
        (
            {"differences": [Difference("y", "int64[]", "int64[1]")], "cause": "device", "device": "dnnl"},
            "the int64 result of Conv in float32 has the shape [1] instead of [] on the device dnnl",
        ),
        (
            {"verdict": "crash", "signal": "SIGILL", "stack": ["Gemm(int)+0x1 in a.so"], "cause": "cpu-model"},
            "running Conv in float32 dies of SIGILL in Gemm on this CPU model",
        ),
        (
            {"verdict": "error", "stage": "load", "message": MESSAGE, "optimizer_pass": "Nhwc"},
            'loading Conv in float32 fails after the pass Nhwc: "the kernel has no such axis"',
        ),
        ({"verdict": "error", "message": "Error: bad axis: 19"}, 'running Conv in float32 fails: "bad axis: 19"'),
        ({"verdict": "timeout", "model": [], "differences": [], "ops": []}, "running the model hangs"),
    ],
)
def test_the_diagnosis_follows_the_evidence(changes, said):
    assert headline(finding(**changes)) == f"opencv on s390x: {said}"


@pytest.mark.parametrize("view", VIEWS)
def test_a_report_opens_with_what_is_broken_only_here(view):
    shared = finding("5hared", cause="runtime", ops=["Pad"])
    sample = report(shared, finding("0ld", known=True, **FOLDED), finding(), kernels=[kernel()])
    text = view(sample).lower()
    parts = "broken only here", "result of conv", "constant is byte-swapped", "never tested|1 right", "result of pad"
    places = [min(text.index(word) for word in each.split("|") if word in text) for each in parts]
    assert places == sorted(places)


@pytest.mark.parametrize("view", VIEWS)
def test_each_changed_cell_and_each_broken_one_without_a_finding_is_named(view):
    kernels = [
        *(kernel("Conv", dtype, "unsupported", was="right") for dtype in ("int8", "float16")),
        kernel("Same", was="right"),
        kernel("Lost", status="missing-here"),
        kernel("Found", status="wrong-here", findings=["3f2a9c"]),
    ]
    text = view(report(finding(), kernels=kernels)).partition('id="map-data"')[0]
    assert all(each in text for each in ("Conv in float16, int8", "unsupported, and was right", "Lost in float32"))
    assert "Same" not in text and "Found in" not in text


def test_a_sheet_is_one_runtime_on_one_target_however_it_was_set_up():
    rows = [kernel(version="1"), kernel(version="2", status="wrong-here"), kernel(format="caffe", optimized=False)]
    sample = Report(kernels=[*rows, kernel(runtime="tvm", status="unsupported")])
    assert [(sheet.name, sheet.versions, sheet.tally) for sheet in sheets_of(sample)] == [
        ("opencv (caffe, unoptimized) on s390x", [], "1 right (1 case)"),
        ("opencv (onnx) on s390x", ["1", "2"], "1 wrong only here (2 cases)"),
        ("tvm on s390x", [], "1 unsupported (0 cases)"),
    ]
    assert "1 wrong only here (2 cases)" in junit_text(sample)


def test_the_page_names_no_folder_of_the_machine():
    said = "cannot open '/home/ann/my-project/m.onnx' (file:///tmp/ann1/x.so, ~/ann/y, PATH=/usr/bin:/opt/ann/bin)"
    texts = dict.fromkeys(("message", "stderr", "reason", "case", "repeat", "newest"), said)
    broken = finding(verdict="error", differences=[], evidence=[said], stack=[said], known=True, **texts)
    sample = report(
        broken,
        summary=Summary(error=said),
        kernels=[kernel(status="wrong-here", detail=said)],
        gaps=[Gap(said, arch="s390x", runtime="tvm")],
        environments={"a": {"root": said, "nested": [said]}},
    )
    page = page_text(sample).replace("cannot", "")
    assert "ann" not in page and ".../m.onnx" in page and "archdiff replay findings/3f2a9c" in page


def test_a_map_of_many_places_stays_small():
    cells = list(itertools.product(range(250), range(15)))
    kernels = [
        kernel(f"Op{op}", f"int{dtype}", WORST_FIRST[2 + op % 4], arch=f"arch{arch}", cases=op, detail=f"{op}" * 40)
        for arch in range(6)
        for op, dtype in cells
    ]
    assert len(page_text(Report(kernels=kernels))) < 80_000 + 5 * len(kernels)
