"""Which test of one pytest process is which of another's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence


def counterparts(ids: Sequence[str], others: Sequence[str]) -> dict[str, str]:
    """Parameters can be in an id, as in test[<f4] and test[>f4]. Those that are left over pair up in their order."""
    shared = set(ids) & set(others)
    pairs = {id: id for id in ids if id in shared}
    left: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, listed in enumerate((ids, others)):
        for id in (id for id in listed if id not in shared):
            left[_function_of(id)][side].append(id)
    for ours, theirs in left.values():
        if len(ours) == len(theirs):
            pairs.update(zip(ours, theirs, strict=True))
    return pairs


def _function_of(id: str) -> str:
    file, _, name = id.partition("::")
    return f"{file}::{name.partition('[')[0]}"


def is_within(id: str, collector: str) -> bool:
    return collector in ("", ".", id) or id.startswith((f"{collector}::", f"{collector}/"))


def shares(ids: Sequence[str], count: int) -> list[list[str]]:
    """The same on both sides, so that a test that needs an earlier one fares alike. Only a large file is split."""
    files: dict[str, list[str]] = defaultdict(list)
    for id in ids:
        files[id.partition("::")[0]].append(id)
    most = max(1, -(-len(ids) // count))
    pieces = [tests[start : start + most] for _, tests in sorted(files.items()) for start in range(0, len(tests), most)]
    dealt = [set[str]() for _ in range(count)]
    for piece in sorted(pieces, key=len, reverse=True):
        min(dealt, key=len).update(piece)
    return [[id for id in ids if id in share] for share in dealt]
