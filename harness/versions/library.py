"""The library whose releases matter for a fault."""

from __future__ import annotations

import contextlib
from importlib import metadata

from packaging.version import InvalidVersion, Version

from archdiff.harness.config import distributions
from archdiff.harness.config.targets import Target
from archdiff.harness.execution.routes import Route
from archdiff.harness.guest.adapter import Tool


def blamed_tool(route: Route, source: str, cause: str) -> type[Tool]:
    """No release of a runtime mends a fault in another library's converter."""
    steps = route.steps(source) if cause == "converter" else []
    return steps[-1].converter if steps else route.runtime


def wheel_version(target: Target, tool: type[Tool]) -> Version | None:
    """None for Debian's build and your own, whose numbers need not be those of the wheels."""
    if pin := target.for_tool(tool).pin:
        return pin.version
    with contextlib.suppress(metadata.PackageNotFoundError, InvalidVersion):
        if target.is_native and (wheel := distributions.find(tool)):
            return Version(metadata.version(wheel.name))
    return None
