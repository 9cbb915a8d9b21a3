"""Guests that run with this machine's own Python: as plain processes, or in a container that is lent its files."""

from __future__ import annotations

import importlib.util
import os
import site
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from archdiff.harness.engines.base import GUEST_ENV, LIBRARY_VARIABLE, Channel, Confine
from archdiff.harness.engines.process import ProcessChannel
from archdiff.harness.execution.session import LOADER
from archdiff.harness.guest.adapter import Tool

SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives")
SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")


def process(packages: Path | None, library: Path | None = None) -> Callable[[], Channel]:
    argv, env = _command(packages, library)
    return lambda: ProcessChannel(argv, {**os.environ, **env})


def confined(confine: Confine, tool: type[Tool], packages: Path | None, cache: Path) -> Callable[[], Channel]:
    """It can read programs, libraries and the `cache` of images. It gets no variable that could hold a secret."""
    argv, own = _command(packages, None)
    paths = {name: os.pathsep.join(map(str, _searched(name))) for name in SEARCH_PATHS}
    env = {name: value for name, value in paths.items() if value}
    env |= {"PATH": "/usr/bin:/bin", "PYTHONUSERBASE": site.getuserbase(), **own}
    python = (sys.prefix, sys.base_prefix, site.getusersitepackages(), *_homes(tool))
    wanted = {cache, *map(Path, (*SYSTEM, *python)), *(each for name in SEARCH_PATHS for each in _searched(name))}

    def readable() -> list[Path]:
        there = {each for path in wanted if path.exists() for each in (path, path.resolve())}
        return [path for path in there if not there.intersection(path.parents)]

    return lambda: confine(argv, env, readable(), ())


def _command(packages: Path | None, library: Path | None) -> tuple[list[str], dict[str, str]]:
    argv, env = [sys.executable], {**GUEST_ENV, **({LIBRARY_VARIABLE: str(library)} if library else {})}
    if packages:
        env |= {"PYTHONPATH": str(packages), "PYTHONDONTWRITEBYTECODE": ""}
        argv.append("-S")  # none of archdiff's own packages
    return [*argv, "-c", LOADER], env


def _searched(variable: str) -> list[Path]:
    return [Path(each).absolute() for each in os.environ.get(variable, "").split(os.pathsep) if each]


def _homes(tool: type[Tool]) -> Iterator[str]:
    """An editable installation lies outside Python's own folders."""
    for spec in map(importlib.util.find_spec, tool.modules):
        yield from (spec.submodule_search_locations or filter(None, [spec.origin])) if spec else ()
