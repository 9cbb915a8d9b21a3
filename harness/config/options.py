"""The options that the command line and pytest share. This file is light: both import it at every start."""

from __future__ import annotations

import argparse
import contextlib
import math
import re
from pathlib import Path
from typing import Any

ENGINES = ("auto", "docker", "podman", "qemu")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)


def seconds(text: str) -> float:
    found = re.fullmatch(r"(\d*\.?\d+)\s*([smh]?)", text.strip().lower())
    if not found or not 0 < float(found[1]) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a time such as 90, 10m or 2h, not {text!r}")
    return float(found[1]) * {"m": 60, "h": 3600}.get(found[2], 1)


def seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number of 0 or more, not {text!r}")
    return int(text)


def shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", text.strip())
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(found[1]), int(found[2])


def counts(text: str) -> list[int]:
    return [positive(item) for item in re.split(r"[,\s]+", text.strip(", "))]


def bound(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a number of 0 or more, such as 0.001 or 1e-3, not {text!r}")


def share(text: str) -> float:
    number = bound(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    if number > 1:
        raise argparse.ArgumentTypeError(f"must be a share such as 0.99 or 99%, not {text!r}")
    return number


def _list(metavar: str, help: str) -> dict[str, Any]:
    return {"action": "append", "metavar": metavar, "help": help}


WHERE: dict[str, dict[str, Any]] = {
    "arch": _list(
        "LIST",
        "native, x86_64, s390x, aarch64, ppc64le, riscv64, armv7, all, wasm32, or a target from the settings; "
        "add a CPU model as in x86_64:Haswell",
    ),
    "runtime": _list(
        "LIST",
        "onnxruntime, tensorflow, tflite, tvm, openvino, opencv, h5py, all, dl4j or dl4j-graphrunner; "
        "add a release as in tvm==0.27.0",
    ),
    "engine": {"type": str.lower, "choices": ENGINES, "help": "default: docker or podman, if one answers"},
    "settings": {"type": Path, "metavar": "FILE", "help": "default: archdiff.toml, if there is one"},
}
HOW: dict[str, dict[str, Any]] = {
    "format": _list(
        "LIST", "onnx, ort, graphdef, tflite, caffe and others, or all (default: the runtime's usual ones)"
    ),
    "producer-arch": _list("LIST", "write the files in this guest, with its own libraries"),
    "optimizations": {"type": str.lower, "choices": ("on", "off", "both"), "help": "default: on"},
    "device": _list("LIST", "cpu, dnnl, cuda, opencl, xnnpack and others, with options as in cuda:device_id=1"),
    "threads": {"type": counts, "action": "extend", "metavar": "LIST", "help": "default: 1, and in check 1,4"},
}
REPORTING: dict[str, dict[str, Any]] = {
    "report-dir": {"type": Path, "metavar": "DIR", "help": "default: archdiff-report"},
    "no-known": {"action": "store_true", "help": "treat known findings as new"},
    "baseline": {"type": Path, "metavar": "REPORT_DIR", "help": "treat that report's findings as known"},
    "fail-on": {"type": str.lower, "choices": ("any", "port"), "help": "port: only what the control does not share"},
}
GENERATION: dict[str, dict[str, Any]] = {
    "family": _list("LIST", "such as random, fusion, large, ml, transformer or bad-call, or all"),
    "op": _list("LIST", "only models around these ops, such as Conv,MatMul"),
    "size": {"type": str.lower, "choices": ("small", "large"), "help": "large: for blocked and threaded kernels"},
    "examples": {"type": positive, "metavar": "N", "help": "models in all (default: 200), or in each pytest test (20)"},
    "seed": {"type": seed, "metavar": "S", "help": "default: 0"},
    "shard": {"type": shard, "metavar": "I/N", "help": "do only the Ith of N parts of the work"},
}
DEFAULT_REPORT_DIR = Path("archdiff-report")
