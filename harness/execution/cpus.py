"""Whether QEMU can be the CPU that was asked for. It drops what it lacks, which would make a pass false."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from archdiff.harness.config.targets import Target
from archdiff.harness.config.userfiles import unknown
from archdiff.harness.errors import UsageError
from archdiff.harness.images import programs

DROPPED_VECTOR_FEATURE = re.compile(r"doesn't support requested feature: .*\.((?:avx|amx)[\w-]*)")
OLDER_Z = re.compile(r"z(?!1[5-9])\w")
CPU_WAS_MADE = "Error while loading"
REAL_HARDWARE = "or real hardware through a target with a command"


def check(target: Target, qemu: Path) -> None:
    """QEMU makes the CPU before it reads the program, so this needs no image."""
    arch, model = target.arch, str(target.cpu).partition(",")[0]
    if arch.name == "s390x" and OLDER_Z.match(model):
        raise UsageError(
            f"QEMU runs a z15's instructions whatever the model, so code that passes on {target.name} could die on "
            f"that machine. Use s390x, {REAL_HARDWARE}. To run the kernels that a runtime chooses on a z14, hide the "
            "newer features with s390x:max,vxeh2=off."
        )
    answer = _output(qemu, "-cpu", str(arch.qemu_cpu(target.cpu)), os.devnull)
    if dropped := DROPPED_VECTOR_FEATURE.findall(answer):
        raise UsageError(
            f"QEMU cannot emulate {', '.join(dropped[:4])}{' and more' if dropped[4:] else ''}, so {target.name} would "
            f"not run that CPU's kernels. Use {arch.name}:Haswell for AVX2, {REAL_HARDWARE}."
        )
    if CPU_WAS_MADE in answer:
        return
    if arch.cpu_aliases and re.search("unable to find|not available|not yet|generation", answer):
        names = ", ".join(name for name, _ in arch.cpu_aliases)
        raise UsageError(
            f"QEMU cannot emulate the CPU model {model} for {arch.name}. Use {names}, max, {REAL_HARDWARE}."
        )
    if "unable to find" in answer:
        raise unknown(f"CPU model for {arch.name}", model, _models(qemu))
    reason = " ".join(line.removeprefix(f"{qemu.name}: ") for line in answer.splitlines() if "warning" not in line)
    raise UsageError(f"QEMU refuses the CPU of {target.name}: {reason[:300]}. Correct it, or leave it out.")


def _models(qemu: Path) -> list[str]:
    lines = _output(qemu, "-cpu", "help").partition("Recognized")[0].splitlines()[1:]
    models = (words[words[0] in ("PowerPC", "x86")] for words in map(str.split, lines) if words)
    return [model for model in models if not re.search(r"-v\d+$", model)]


def _output(*argv: str | Path) -> str:
    lines: list[str] = []
    with contextlib.suppress(programs.ProgramFailed):
        programs.run(argv, on_line=lines.append)
    return "".join(lines)
