"""Writes a case's repro.py from the sources of the adapter and the comparison, so that it cannot differ from them."""

from __future__ import annotations

import ast
import inspect
import pprint
import re
import sys
from functools import cache
from typing import Any

from archdiff.generators import artifact
from archdiff.harness import compare
from archdiff.harness.casefiles import script
from archdiff.harness.execution.guests import adapter_on
from archdiff.harness.execution.session import program_of
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest import adapter, mistakes, runs, values, wire
from archdiff.harness.guest.relay import Relayed

HEAD = '''"""Exits with 0 if the runtime gets the model in this folder right. Needs only numpy and the runtime.
{beside}
How the runtime is called is in the class {tool}.
"""

from __future__ import annotations

CASE = {case}
'''
ACTIONS = {
    "run": "return runs(tool, job, before)",
    "convert": "tool.convert(job)\n    return []",
    "call wrongly": """loaded = tool.load(job)
    try:
        call_wrongly(tool, loaded, job)
    except Exception as error:
        print(f"It refuses the call, as it should: {error}")
    return []""",
}
PERFORM = """
def perform(job, before):
    tool = {tool}()
    tool.start()
    {action}
"""
PERFORM_RELAYED = """
PROGRAM = r'''{program}'''


def perform(job, before):
    tool = {tool}()
    tool.equip(PROGRAM, job.scratch.parent)
    try:
        tool.start()
        return list(_perform(tool, job, before))
    finally:
        tool.stop()


def _perform(tool, job, before):
    {action}
"""
BESIDE = {
    "java": "\nIt starts `java`, which finds DL4J's jars through CLASSPATH.\n",
    "node": "\nIt starts `node`. First run `npm install onnxruntime-web` in the working folder.\n",
}
MAIN = """

if __name__ == "__main__":
    repeat(CASE, perform, Path(__file__).resolve().parent)
"""
HOST_ONLY = (
    *("needs", "prepared_by", "host_packages", "code_for", "usage"),
    *("other_conventions", "declared_limit", "device_named", "device_packages"),
)
OWN_IMPORT = re.compile(r"^from (__future__|archdiff\.\S+) import (\([^)]*\)|.*)\n", re.M)


def repro_text(trial: Trial, folder: str, sets: list[dict[str, Any]]) -> str:
    """`folder` is where the case keeps the files of the trial's last request."""
    request, tool = trial.request, trial.tool
    tool = adapter_on(*trial.ran_in) if trial.ran_in[0].is_wasm else tool
    job = {
        "format": request.format,
        "outputs": list(request.outputs),
        "output_ranks": list(request.output_ranks),
        "output_dtypes": list(request.output_dtypes),
        "optimize": request.optimize,
        "options": {key: value for key, value in request.options.items() if key != "host_tools"},
    }
    readings = len(trial.artifact.readings) if request.type == "run" else 0
    case = {"folder": folder, "files": list(request.files), "sets": sets, "readings": readings}
    case |= {"dtypes": [each.dtype.name for each in trial.artifact.expected], "layouts": trial.artifact.layouts}
    listed = pprint.pformat(case | {"job": job}, width=110, sort_dicts=False)
    head = HEAD.format(tool=tool.__name__, case=listed, beside=BESIDE.get(getattr(tool, "interpreter", ""), ""))
    action = "call wrongly" if "mistake" in request.options and request.type == "run" else request.type
    return head + _program(tool, action) + MAIN  # type: ignore[arg-type]


@cache
def _program(tool: type[adapter.Tool], action: str) -> str:
    modules = [
        values,
        artifact,
        compare,
        adapter,
        mistakes,
        runs,
        script,
        *([wire] if issubclass(tool, Relayed) else []),
    ]
    modules += [sys.modules[base.__module__] for base in reversed(tool.__mro__[:-1])]
    perform = PERFORM_RELAYED if issubclass(tool, Relayed) else PERFORM
    tail = perform.format(tool=tool.__name__, action=ACTIONS[action], program=program_of(tool))
    sources = (OWN_IMPORT.sub("", inspect.getsource(module)) for module in dict.fromkeys(modules))
    return _only_what_runs("\n".join(["", *sources]), tail + MAIN) + tail


def _host_only(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and node.name in HOST_ONLY


def _only_what_runs(source: str, entry: str) -> str:
    """Leaves out the methods that only the host calls, and the functions and classes that nothing names."""
    lines, body = source.splitlines(keepends=True), ast.parse(source).body

    def blank(node: Any) -> None:
        for index in range(min(each.lineno for each in (node, *node.decorator_list)) - 1, node.end_lineno or 0):
            lines[index] = ""

    for owner in (
        node for node in body if isinstance(node, ast.ClassDef) and any(not _host_only(each) for each in node.body)
    ):
        for method in filter(_host_only, owner.body):
            blank(method)
    defined = [node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    while True:
        names = {node.id for node in ast.walk(ast.parse("".join(lines) + entry)) if isinstance(node, ast.Name)}
        if not (unused := [node for node in defined if node.name not in names and lines[node.lineno - 1]]):
            return re.sub(r"\n{4,}", "\n\n\n", "".join(lines))
        for node in unused:
            blank(node)
