"""Turns the options of either front into settings and a matrix."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path

from archdiff.generators.families import FAMILIES
from archdiff.harness import runtimes
from archdiff.harness.errors import UsageError
from archdiff.harness.known import KnownFindings
from archdiff.harness.routes import FORMATS, Matrix
from archdiff.harness.settings import Settings, load_settings
from archdiff.harness.targets import parse_targets, split_lists
from archdiff.harness.userfiles import choose

MODES = {"on": (True,), "off": (False,), "both": (True, False)}


@dataclass(frozen=True)
class Selection:
    settings: Settings
    matrix: Matrix
    known: KnownFindings
    families: tuple[str, ...]
    """Empty for all."""


def select(options: Namespace, default_arch: str | None = None, folder: Path | None = None) -> Selection:
    """Options that a command does not have count as not given."""
    given = vars(options)

    def names(option: str, valid: list[str]) -> tuple[list[str], bool]:
        chosen = [choose(option, name, [*valid, "all"]) for name in split_lists(given.get(option) or ())]
        return ([], True) if "all" in chosen else (list(dict.fromkeys(chosen)), False)

    settings = load_settings(given.get("settings"), folder)
    settings = replace(settings, engine=given.get("engine") or settings.engine)
    targets = parse_targets(given.get("arch") or ([default_arch] if default_arch else ()), settings)
    if not targets:
        raise UsageError("Name an architecture, such as --arch s390x. `archdiff doctor` lists them.")
    runtime_names, all_runtimes = names("runtime", runtimes.runtime_names())
    format_names, all_formats = names("format", list(FORMATS))
    matrix = Matrix(
        targets,
        [runtimes.runtime(name) for name in runtime_names],
        all_runtimes,
        [FORMATS[name] for name in format_names],
        all_formats,
        parse_targets(given.get("producer_arch") or (), settings),
        MODES[given.get("optimizations") or "on"],
    )
    known = KnownFindings() if given.get("no_known") else KnownFindings.load(settings.known)
    return Selection(settings, matrix, known, tuple(names("family", list(FAMILIES))[0]))
