"""A finding in one sentence, made from its evidence alone: what goes wrong, how, and under which condition."""

from __future__ import annotations

import re

from archdiff.reports.results import Difference, Finding
from archdiff.reports.wording import archs_of, one_line

MAX_OPS, MAX_CONDITIONS = 4, 2
_DTYPE = re.compile(r"b?float\d+\w*|u?int\d+|bool|complex\d+")
_IMPLIED = re.compile(rf"(input \d+ of )?({_DTYPE.pattern})|integers|strings|stored constants|constant data")
"""The features that the sentence's subject says already."""
_MISREAD = re.compile(r"(.+) tensors, which it reads in the machine's byte order")
_MISWRITTEN = re.compile(r"tensors that are written big-endian in (.+)")
_WIDER_WORDS = re.compile(r"(\d+)-bit elements, whose bytes it swaps in (\d+)-bit words")
_ASIDES = re.compile(r"^[> ]*( {4}|must be ).*| in function '[^']*'|, where$|\S+\.(cc|cpp|hpp|h):\d+ ?", re.M)
"""The operands of a failed check, and the place in the source."""
_CLAUSE_END = re.compile(r"(?<!expected)(?<!version):\s+|(?<=was false)\. ")
_TELLING_WORDS = 4
_ENDS = {"error": ", which ends in an error", "crash": ", which ends in a crash", "timeout": ", which ends in a hang"}
_DOING = {"convert": "converting", "load": "loading"}
_CIRCUMSTANCES = {
    "optimizer": "with optimizations on",
    "threads": "on several threads",
    "rerun": "after an earlier run on the same load",
    "converter": "after conversion",
    "cpu-model": "on this CPU model",
}
_STABILITY = {"intermittent": "now and then", "depends-on-earlier-models": "after other models in the same process"}


def headline(finding: Finding) -> str:
    """Such as "onnxruntime on s390x: a folded float16 constant is swapped in pairs"."""
    return f"{where(finding)}: {diagnosis(finding)}"


def where(finding: Finding) -> str:
    is_foreign = finding.is_ports and finding.producer not in ("native", finding.arch)
    written = f", with a file from {finding.producer}" * is_foreign
    return one_line(f"{finding.runtime} on {archs_of(finding, 3)}{written}")


def sentence(finding: Finding) -> str:
    """The diagnosis where it stands alone."""
    text = diagnosis(finding)
    return f"{text[:1].upper()}{text[1:]}"


def diagnosis(finding: Finding) -> str:
    if found := _MISREAD.fullmatch(finding.root_cause):
        end = _ENDS.get(finding.verdict, "")
        return one_line(f"{found[1]} tensors in {finding.format} files are read in the machine's own byte order{end}")
    if found := _MISWRITTEN.fullmatch(finding.root_cause):
        return one_line(f"tensors are byte-swapped when {found[1]} files are written")
    said = _wrong_result(finding) if finding.verdict == "mismatch" else _failure(finding)
    return one_line(said, 300)


def _wrong_result(finding: Finding) -> str:
    difference = next(iter(finding.differences), None)
    how = _how(finding, difference)
    dtype = _dtype_of(difference.expected_type) if difference else ""
    is_fed = not finding.model or any(node.op == "input" for node in finding.model)
    if "fold" in finding.optimizer_pass.lower() and ("swapped" in how or not is_fed):
        if finding.root_cause:  # any op shows it
            return f"a folded {dtype} constant {how}"
        dtype = dtype if is_fed else _dtype(finding)
        return f"{'an' if dtype.startswith('i') else 'a'} {dtype} constant {how} when {_ops(finding)} is folded"
    result = f"the {dtype} result" if dtype and dtype != _dtype(finding) else "the result"
    return " ".join([f"{result} of {_subject(finding)} {how}", *_circumstances(finding)])


def _how(finding: Finding, difference: Difference | None) -> str:
    if found := _WIDER_WORDS.fullmatch(finding.root_cause):
        group = int(found[2]) // max(int(found[1]), 1)
        return "is swapped in pairs" if group == 2 else f"is reversed in groups of {group}"
    if finding.symptom == "count":
        return "has the wrong number of tensors"
    if difference is None:
        return "is wrong"
    expected, actual = (each.partition("[") for each in (difference.expected_type, difference.actual_type))
    if expected[2] != actual[2]:
        return f"has the shape [{actual[2]} instead of [{expected[2]}"
    if expected[0] != actual[0]:
        return f"comes as {actual[0]}"
    part = difference.part
    if not (part or difference.manner or difference.wrong == difference.total):
        part = f"{difference.wrong:,} of {difference.total:,} elements"
    elif not part and difference.manner in ("NaN", "infinite", "zero") and difference.wrong < difference.total:
        part = "places"
    return f"is {difference.manner or 'wrong'}" + f" in {part}" * bool(part)


def _failure(finding: Finding) -> str:
    subject = " ".join([_DOING.get(finding.stage, "running"), _subject(finding)])
    when = "".join(f" {each}" for each in _circumstances(finding))
    if finding.verdict == "timeout":
        return f"{subject} hangs{when}"
    if finding.verdict == "crash":
        named = (frame.partition(" in ")[0] for frame in finding.stack[:1] if not frame.startswith("?"))
        function = next((f" in {re.sub(r'[(+<].*', '', each)}" for each in named), "")
        return f"{subject} " + (f"dies of {finding.signal}{function}{when}" if finding.signal else f"crashes{when}")
    gist = _gist(finding.message)
    return f'{subject} fails{when}: "{gist}"' if gist else f"{subject} fails{when}"


def _gist(message: str) -> str:
    """Each layer of a runtime puts its own words in front, so the last clause of some length says the most."""
    lines = [line.strip(" >") for line in _ASIDES.sub("", message).splitlines() if line.strip(" >")]
    for line in reversed(lines):
        clauses = _CLAUSE_END.split(line)
        if telling := [index for index, each in enumerate(clauses) if len(each.split()) >= _TELLING_WORDS]:
            return one_line(": ".join(clauses[telling[-1] :]).rstrip("."), 110)
    clauses = _CLAUSE_END.split(lines[-1]) if lines else [""]
    is_bare = len(clauses[-1].split()) == 1  # such as a number, which the clause before it explains
    return one_line(": ".join(clauses[-1 - is_bare :]).rstrip("."), 110)


def _subject(finding: Finding) -> str:
    """Such as "Conv in float16 with group"."""
    features = finding.triggers[0].features if finding.triggers and not finding.root_cause else ()
    plain = (re.sub(r"^\S+ with ", "", each) for each in features)
    conditions = [each for each in dict.fromkeys(plain) if not _IMPLIED.fullmatch(each)]
    # "dilations above 1" says more than "dilations".
    conditions = [each for each in conditions if not any(other.startswith(f"{each} ") for other in conditions)]
    dtype, listed = _dtype(finding), " and ".join(conditions[:MAX_CONDITIONS])
    return _ops(finding) + f" in {dtype}" * bool(dtype) + f" (with {listed})" * bool(listed)


def _ops(finding: Finding) -> str:
    ops = list(dict.fromkeys(finding.ops))
    return f"a model of {len(finding.ops):,} ops" if len(ops) > MAX_OPS else " + ".join(ops) or "the model"


def _dtype(finding: Finding) -> str:
    """The one that the fault needs, or else that of the model's data. Shapes and axes come as int64."""
    features = [each for trigger in finding.triggers[:1] for each in trigger.features]
    needed = [each.removesuffix("s") for each in features if _DTYPE.fullmatch(each) or each == "strings"]
    leaves = sorted((node for node in finding.model if not node.inputs), key=lambda node: node.op != "input")
    held = [dtype for node in leaves if (dtype := _dtype_of(node.detail)) and (dtype, node.op) != ("int64", "constant")]
    made = [_dtype_of(each.expected_type) for each in finding.differences[:1]]
    return next(iter([*needed, *held, *made]), "")


def _dtype_of(type_text: str) -> str:
    name = type_text.partition("[")[0]
    return "string" if name == "object" else name if _DTYPE.fullmatch(name) else ""


def _circumstances(finding: Finding) -> list[str]:
    said = [f"after the pass {finding.optimizer_pass}"] * bool(finding.optimizer_pass)
    if finding.cause == "device":
        said.append(f"on the device {finding.device}")
    elif finding.cause in _CIRCUMSTANCES and not (finding.cause == "optimizer" and said):
        said.append(_CIRCUMSTANCES[finding.cause])
    return [*said, *filter(None, [_STABILITY.get(finding.stability)])]
