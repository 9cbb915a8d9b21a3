"""Reduces an error message to an outline that is the same for every model that meets the same fault."""

from __future__ import annotations

import re
from collections.abc import Iterable

PARTICULARS = (
    (r"\S*/(\w[\w.-]*\.(?:cc|cpp|cu|hpp|h|c|py))(:\d+)*", r"\1"),  # a source file's folder and line
    (r"(?<![\w)])/[\w./-]+", "_"),
    (r"'[^'\n]*'|\"[^\"\n]*\"", "_"),
    (r"\b0x[0-9a-f]+\b|-?\b\d+(\.\d+)*(e[-+]?\d+)?\b", "N"),
    (r"\b(tensor\()?(u?int\d*|float\d*|double|bool|[fiu]\d+)\b\)?", "T"),
    (r"\b([A-Za-z_]*\d\w*|[lg]v\b)", "_"),  # the names of tensors and nodes; TVM's first have no number
    (r"[\[({<][N_T?,x\s.]*[\])}>]", "[]"),
    (r"([N_])([,\s]+[N_])+\b", r"\1"),
    (r"\s+", " "),
)
# These echo the model, or a C++ template's arguments, and so differ from one model to the next.
ECHOES = re.compile(r"\[with .*|This is an invalid model\. In Node.*\) , Error|\bTraceback .*", re.S)
LENGTH = 400
HEAP_CHECK = re.compile(
    r"^(double free or corruption|corrupted (double-linked list|size vs)|Fatal glibc error: malloc"
    r"|(malloc(_consolidate)?|realloc|free|m(un|re)map_chunk)\(\): )",
    re.M,
)
"""What glibc prints before it aborts over a damaged heap."""


def outline(message: str, names: Iterable[str] = ()) -> str:
    text = ECHOES.sub("", message)
    for name in names:
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "_", text) if len(name) > 1 else text
    for pattern, replacement in PARTICULARS:
        text = re.sub(pattern, replacement, text)
    return text.strip()[:LENGTH]


def failed_check(outlined: str) -> str:
    """The part of a message from the source file that raised it, if it names one."""
    found = re.search(r"\w+\.(cc|cpp|hpp|h)\b.*", outlined)
    return found[0] if found else ""


def same_check(message: str, other: str) -> bool:
    """For two compilers' builds of one release, which spell a function's parameters and count its lines differently."""

    def check_in(text: str) -> list[str]:
        places = re.findall(r"(\w+\.(?:cc|cpp|hpp|h)):\d+ [^(]*?(\w+)\(", text)
        return [*places[-1], *re.findall(r"\S+ was false", text)] if places else []

    return bool(check_in(message)) and check_in(message) == check_in(other)
