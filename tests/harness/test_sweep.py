"""`archdiff sweep` on real guests. The faults are upstream's, or planted in the real onnxruntime."""

import shutil

import pytest
from toolkit import archdiff

pytestmark = pytest.mark.guest


def sweep(folder, ops, *options, arch="native", runtime="onnxruntime", **env):
    runtime = "faulty" if "FAULTS" in env else runtime
    return archdiff(folder, "sweep", "--arch", arch, "--runtime", runtime, "--op", ops, *options, env=env)


def cells(ran, key="status"):
    return {f"{each['op']}:{each['dtype']}": each[key] for each in ran.report["kernels"]}


def test_only_what_differs_from_the_control_is_a_finding(tmp_path):
    ran = sweep(tmp_path, "Reshape,Shrink,Softmax,Erf", "--no-known", arch="s390x")
    wanted = {
        "Softmax:float32": "right",
        "Reshape:float16": "wrong-here",
        "Shrink:float64": "wrong-everywhere",
        "Erf:float64": "unsupported",
    }
    assert ran.status == 1 and wanted.items() <= cells(ran).items(), ran.output
    assert {(each["cause"], each["shared"]) for each in ran.findings} == {("byte-order", False)}
    assert cells(ran, "findings")["Reshape:float16"] and not cells(ran, "findings")["Shrink:float64"]
    assert ran.report["summary"]["kernel_cases"] == sum(cells(ran, "cases").values()) > 300


def test_raw_tensors_that_are_misread_do_not_blank_the_map(tmp_path):
    ran = sweep(tmp_path, "Conv,Gemm", "--no-known", arch="s390x", runtime="opencv")
    assert [each["root_cause"].split(",")[0] for each in ran.findings] == ["raw tensors"], ran.output
    right = {name: count - cells(ran, "wrong")[name] for name, count in cells(ran, "cases").items()}
    assert right["Conv:float32"] > 50 and right["Gemm:float32"] > 20 and "wrong-here" not in cells(ran).values()


def test_a_target_with_no_control_is_held_against_the_baseline(tmp_path):
    ops = "Tanh,Floor,Sqrt,Ceil"
    before = sweep(tmp_path, ops, FAULTS="Sqrt:wrong")
    assert (before.status, before.findings, cells(before)["Sqrt:float32"]) == (0, [], "wrong-everywhere"), before.output
    shutil.move(tmp_path / "archdiff-report", tmp_path / "before")
    after = sweep(tmp_path, ops, "--baseline", "before", FAULTS="Sqrt:wrong,Tanh:segfault,Floor:refuse")
    assert after.status == 1, after.output
    assert {(*each["ops"], each["verdict"]) for each in after.findings} == {("Tanh", "crash"), ("Floor", "error")}
    was, now = cells(after, "was"), cells(after)
    changed = {name: (was[name], now[name]) for name in now if was[name] != now[name] and "float32" in name}
    assert changed == {"Tanh:float32": ("right", "wrong-here"), "Floor:float32": ("right", "missing-here")}


def test_jobs_and_shards_share_out_the_same_cases(tmp_path):
    whole, shard = (cells(sweep(tmp_path, "Abs,Neg,Sin", *how), "cases") for how in (["--jobs=2"], ["--shard=1/2"]))
    ops = [{name.partition(":")[0] for name in each} for each in (whole, shard)]
    assert ops == [{"Abs", "Neg", "Sin"}, {"Abs", "Sin"}] and shard.items() <= whole.items()
