"""The runtime's calls as the adapter's own code, for a fault that its usual API was not seen to show."""

from __future__ import annotations

import ast
import inspect
import pprint
import re
import sys
import textwrap
from functools import cache
from typing import Any

from archdiff.harness.casefiles.contents import Contents
from archdiff.harness.execution.session import program_of
from archdiff.harness.execution.trial import Trial
from archdiff.harness.guest import adapter, mistakes, runs, values, wire
from archdiff.harness.guest.relay import Relayed

CALLS = """\
*before, inputs = (restored_inputs(each, tensors) for each in {sets})
files = {{name: (case / {folder!a} / name).read_bytes() for name in {names!a}}}
settings = {settings}
tool = {tool}()
with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as at_end:
    job = Job(files=files, inputs=inputs, scratch=Path(scratch, "job"), **settings)
{steps}"""
ACTIONS = {
    "run": "results = [result for index, *result in runs(tool, job, before) if index == len(before)]",
    "convert": "tool.convert(job)",
    "call wrongly": """\
loaded = tool.load(job)
try:
    call_wrongly(tool, loaded, job)
except Exception as error:
    print(f"It refuses the call, as it should: {error}")""",
}
_NAMED_BY_CALLS = "restored_inputs, Job, runs, call_wrongly"
HOST_ONLY = (
    *("needs", "prepared_by", "host_packages", "code_for", "usage"),
    *("other_conventions", "declared_limit", "device_named", "device_packages"),
)
OWN_IMPORT = re.compile(r"^from (__future__|archdiff\.\S+) import (\([^)]*\)|.*)\n", re.M)


def calls(trial: Trial, tool: type[adapter.Tool], contents: Contents, judging: str) -> str:
    """They follow the adapter's `source`, and read `case` and `tensors`. Each result is judged, if there are any."""
    request, layouts = trial.request, trial.artifact.layouts
    settings = {
        "format": request.format,
        "outputs": list(request.outputs),
        "output_ranks": list(request.output_ranks),
        "output_dtypes": list(request.output_dtypes),
        "optimize": request.optimize,
        "options": {key: value for key, value in request.options.items() if key != "host_tools"},
    }
    action = "call wrongly" if "mistake" in request.options and request.type == "run" else request.type
    equip = ["tool.equip(PROGRAM, Path(scratch))", "at_end.callback(tool.stop)"] * issubclass(tool, Relayed)
    text = CALLS.format(
        sets=pprint.pformat(contents.sets, width=110, sort_dicts=False),
        folder=contents.folder_of(request.files),
        names=list(request.files),
        settings=pprint.pformat(settings, width=110, sort_dicts=False),
        tool=tool.__name__,
        steps=textwrap.indent("\n".join([*equip, "tool.start()", ACTIONS[action]]), "    "),
    )
    if action != "run":
        return text
    if layouts is not None:
        complaint = 'sys.exit(f"The outputs should be laid out as {wanted}, and are {layouts}.")'
        judging = f"if layouts != (wanted := {layouts!a}):\n    {complaint}\n{judging}"
    return f"{text}\nfor layouts, outputs in results:\n{textwrap.indent(judging, '    ')}"


@cache
def source(tool: type[adapter.Tool]) -> str:
    """The adapter, and what it needs of archdiff's guest."""
    modules = [values, adapter, mistakes, runs, *([wire] if issubclass(tool, Relayed) else [])]
    modules += [sys.modules[base.__module__] for base in reversed(tool.__mro__[:-1])]
    sources = (OWN_IMPORT.sub("", inspect.getsource(module)) for module in dict.fromkeys(modules))
    text = _only_what_runs("\n".join(["", *sources]), f"\n{tool.__name__}, {_NAMED_BY_CALLS}").strip()
    return f"{text}\n\n\nPROGRAM = r'''{program_of(tool)}'''" if issubclass(tool, Relayed) else text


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
