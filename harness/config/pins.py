"""Reads the words of --runtime, each of which may name a release: onnxruntime==1.24.1."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from archdiff.harness.config.targets import split_lists
from archdiff.harness.errors import UsageError

USUAL = ""
"""In place of a version: the release that the target has anyway."""
Pins = Mapping[str, Sequence[str]]
"""The releases to run, by the name of each runtime for which one was named."""


def named_releases(lists: Iterable[str]) -> list[tuple[str, str]]:
    """Each runtime as it was typed, with its version or USUAL."""
    found = []
    for word in split_lists(lists):
        name, sign, version = (part.strip() for part in word.partition("=="))
        if re.search("[=<>~!@]", name) or (sign and (not version or name.lower() == "all")):
            raise UsageError(f"--runtime {word!r} names no release. Write it like onnxruntime==1.24.1.")
        found.append((name, version))
    return found
