"""Runs pytest on a target, and tells the host of every step. A script that needs only pytest.

Messages are JSON, each after its length. Everything that the tests print goes to one log, so that a crash loses none.
"""

from __future__ import annotations

import faulthandler
import json
import os
import platform
import resource
import signal
import struct
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

if __name__ in ("__main__", "__mp_main__"):
    sys.path.append(str(Path(__file__).with_name("spare")))  # for a build of the user's that has no pytest

import pytest

LENGTH = struct.Struct("<I")
TEXT_LIMIT = 1 << 16
FAULTHANDLERS_FLAGS = 0x48000000
"""SA_NODEFER and SA_ONSTACK."""


class Link:
    def __init__(self, folder: Path) -> None:
        self._input, self._output = (os.fdopen(os.dup(number), mode) for number, mode in ((0, "rb"), (1, "wb")))
        self._log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._pid = os.getpid()
        for number, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), self._log, self._log)):
            os.dup2(descriptor, number)

    def send(self, kind: str, **details: object) -> None:
        if os.getpid() != self._pid:  # a test's fork has returned into pytest
            os._exit(0)
        clock = {"at": os.fstat(self._log).st_size, "cpu": sum(os.times()[:4]), "time": time.perf_counter()}
        data = json.dumps({"kind": kind, **clock, **details}).encode()
        self._output.write(LENGTH.pack(len(data)) + data)
        self._output.flush()

    def receive(self) -> Any:
        return json.loads(self._input.readline())


class Runner:
    def __init__(self, link: Link, folder: Path, avoided: list[str]) -> None:
        self._link, self._folder, self._avoided = link, folder, avoided
        self._broken: set[Path] = set()
        self._reports: list[Any] = []
        self._arrays: list[dict[str, Any]] = []
        self._saved = self._maxfail = 0

    def pytest_addoption(self, parser: Any) -> None:
        parser.addini("cache_dir", "", default=".pytest_cache")  # `main` sets it, with or without the cache's plugin

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        """The host shares the tests out, and stops at a difference where pytest would at a failure."""
        option = config.option
        self._maxfail, option.maxfail, option.continue_on_collection_errors = option.maxfail or 0, 0, True
        option.usepdb = option.trace = False
        option.color = "no"
        if hasattr(option, "numprocesses"):
            option.numprocesses, option.dist, option.tx = 0, "no", []
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self) -> None:
        """pytest's terminal keeps the stream that it finds now. Its dots are no part of any test's output."""
        self._stdout, sys.stdout = sys.stdout, (self._folder / "terminal").open("w", encoding="utf-8", buffering=1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        sys.stdout = self._stdout

    @pytest.hookimpl(specname="pytest_make_collect_report", tryfirst=True)
    def pytest_avoid(self, collector: Any) -> Any:
        if _id(collector) in self._avoided:
            return pytest.CollectReport(collector.nodeid, "failed", "It ended an earlier process.", [])
        return None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        self._link.send("collecting", id=_id(collector))
        report = (yield).get_result()
        if not report.passed:
            self._broken.add(collector.path)
        # Where `file::test` is in a file that cannot be imported, pytest would refuse all other arguments too.
        if missing := getattr(collector, "_notfound", None):
            missing[:] = [each for each in missing if not self._is_in_broken(Path(each[0].partition("::")[0]))]
        self._link.send("collected", outcome=report.outcome, text=_text([report]))

    def _is_in_broken(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._broken))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> Iterator[None]:
        items = {} if session.config.option.collectonly else {_id(item): item for item in session.items}
        versions = {"python": platform.python_version(), "pytest": pytest.__version__}
        facts = {"machine": platform.machine(), "byte_order": sys.byteorder, **versions}
        self._link.send("tests", ids=list(items), maxfail=self._maxfail, facts=facts)
        session.items[:] = [items[id] for id in self._link.receive()]
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        self._reports, self._arrays = [], []
        self._link.send("running", id=_id(item))
        if (yield).excinfo is None:
            outcomes = {report.outcome for report in self._reports}
            # A subtest's report has a context.
            called = [each for each in self._reports if each.when == "call" and not hasattr(each, "context")]
            outcome = (
                "failed" if "failed" in outcomes else "passed" if any(each.passed for each in called) else "skipped"
            )
            self._link.send("ran", outcome=outcome, text=_text(self._reports), arrays=self._arrays)

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._reports.append(report)

    @pytest.fixture
    def archdiff_compare(self) -> Callable[..., None]:
        """Hands over arrays, which must be the same on the target as on the control."""

        def compare(value: object, name: str = "", *, rtol: float | None = None, atol: float | None = None) -> None:
            import numpy as np

            bounds = {"rtol": _bound(rtol), "atol": _bound(atol)}
            for label, array, dtype in arrays_in(value, str(name) or f"array {len(self._arrays) + 1}"):
                self._saved += 1
                np.save(self._folder / f"{self._saved}.npy", array, allow_pickle=False)
                self._arrays.append({"name": label, "file": f"{self._saved}.npy", "dtype": dtype, **bounds})

        return compare


def _id(node: Any) -> str:
    """Outside its root folder, as with --pyargs, pytest's ids lack the file, and two tests could have the same."""
    if node.path.is_relative_to(node.config.rootpath):
        return str(node.nodeid)
    return "".join([str(node.path), *node.nodeid.partition("::")[1:]])


def _bound(value: float | None) -> float | None:
    if value is not None and not 0 <= value < float("inf"):
        raise ValueError(f"rtol and atol must be numbers of 0 or more, not {value!r}")
    return None if value is None else float(value)


def arrays_in(value: Any, name: str) -> Iterator[tuple[str, Any, str]]:
    """Each in a type that a .npy file means the same by on every CPU, with the name of the type that it had."""
    import numpy as np

    if isinstance(value, Mapping) or hasattr(value, "columns"):
        for key in sorted(value.keys(), key=str):
            yield from arrays_in(value[key], f"{name}[{key!r}]")
        return
    if isinstance(value, (list, tuple)) and not all(np.isscalar(each) for each in value):
        for index, each in enumerate(value):
            yield from arrays_in(each, f"{name}[{index}]")
        return
    dtype = ""
    if hasattr(value, "detach"):  # PyTorch
        value = value.detach().cpu()
        if value.is_floating_point() and str(value.dtype) not in ("torch.float16", "torch.float32", "torch.float64"):
            value, dtype = value.float(), str(value.dtype).removeprefix("torch.")
    array = np.frombuffer(value, np.uint8) if isinstance(value, (bytes, bytearray)) else np.asarray(value)
    if array.dtype.kind in "OT" and all(isinstance(each, str) for each in array.flat):
        array = np.array(array.tolist(), str)
    elif array.dtype.char in "gG":
        array = array.astype(complex if array.dtype.kind == "c" else float)
    elif array.dtype.type.__module__.startswith("ml_dtypes"):
        array, dtype = array.astype(np.float32 if "float" in array.dtype.name else np.int8), array.dtype.name
    if array.dtype.kind not in "biufcSUmM":
        raise TypeError(
            f"archdiff_compare cannot compare {name}, a {type(value).__name__} of {array.dtype}. "
            "Give it arrays, tensors, numbers or text, or lists and dicts of those."
        )
    yield name, array, dtype


def _text(reports: list[Any]) -> str:
    parts = []
    for report in reports:
        if hasattr(report, "wasxfail"):
            parts.append(f"It was expected to fail{', and passed' * report.passed}. {report.wasxfail}".strip())
        if isinstance(report.longrepr, tuple):
            parts.append(report.longrepr[2])
        elif report.longrepr:
            parts.append(report.longreprtext)
    logs = [text for report in reports[-1:] for title, text in report.sections if title.startswith("Captured log")]
    return "\n".join([*logs, *parts] if parts else ())[-TEXT_LIMIT:]


def show_stacks_on_signals() -> None:
    """faulthandler prints Python's stack, and then calls the handler that it found, which prints the native one."""
    import archdiff_stack as stack

    numbers = (*stack.FATAL, signal.SIGVTALRM)
    stack.print_on_crash(numbers)
    faulthandler.enable()
    faulthandler.register(signal.SIGVTALRM, os.dup(2), chain=True)
    for number in numbers:
        stack.ask_for_full_frame(int(number), FAULTHANDLERS_FLAGS)


def main(folder: Path, arguments: list[str]) -> None:
    link = Link(folder)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    show_stacks_on_signals()
    sys.path[:] = [
        *[str(Path.cwd())] * (not os.environ.get("PYTHONSAFEPATH")),
        *(each for each in sys.path if each != str(folder)),
    ]
    sys.argv[:] = ["pytest", *arguments]
    ours = ["-p", "no:archdiff", "--capture=no", "-o", f"cache_dir={folder / 'cache'}"]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    runner = Runner(link, folder, json.loads((folder / "avoided.json").read_bytes()))
    pytest.main([*arguments[:end], *ours, *arguments[end:]], plugins=[runner])
    link.send("finished")


if __name__ == "__main__":
    main(Path(__file__).parent, sys.argv[1:])
