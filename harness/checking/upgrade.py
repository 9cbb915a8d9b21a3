"""Advises the newest release that the target can have, once the whole model was seen to be right with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from archdiff.harness.checking.answers import NO_CURE, noted, sentence
from archdiff.harness.errors import ArchdiffError
from archdiff.harness.execution.guests import adapter_on
from archdiff.harness.execution.routes import Route
from archdiff.harness.versions.library import blamed_tool
from archdiff.harness.versions.newest import Newest
from archdiff.reports.results import Answer, Finding


def with_upgrade(
    answer: Answer,
    routes: Sequence[Route],
    source: str,
    recovers: Callable[[Sequence[Route]], bool],
    finding: Finding | None,
    newest: Newest,
) -> Answer:
    def noting(text: str) -> Answer:
        return noted(answer, "Newest release", sentence(text))

    # One right run says little about a fault that comes and goes.
    if finding and finding.stability != "stable":
        return answer
    route = routes[0]
    target, tool = route.target, blamed_tool(route, source, answer.cause or "")
    if target.takes_pins and adapter_on(target, route.runtime) is not route.runtime:
        return answer  # it is no wheel there, as on wasm32
    # Where it cannot be installed, this machine can stand in only for a fault that it has too.
    elsewhere = not (target.is_native or (target.takes_pins and tool is route.runtime))
    if not newest.knows(tool) or (elsewhere and not (finding and finding.shared and finding.cause != "cpu-model")):
        return answer
    try:
        release = newest.on_native(tool) if elsewhere else newest.on_target(tool, target)
        if release is None:
            return noting(f"No release of {tool.name} has a build for {target.arch.name}.")
        is_in_use = not elsewhere and answer.version == str(release.version)
        if is_in_use or newest.is_in_use(release, route, source, answer.cause or ""):
            return noting(f"There is no newer release than {release}{release.among}")
        is_right = recovers([release.taking(each) for each in routes])
    except ArchdiffError as error:
        return noting(f"The newest release was not tried: {error}")
    if not is_right:
        return noting(f"The newest release, {release}, does not get the whole model right either")
    if elsewhere and tool is route.runtime:
        return noting(f"With {release} the whole model was right on native. Build that for {target.name}, and check it")
    advice = f"Upgrade to {release}; with it the whole model was right on {release.target.name}."
    others = "" if answer.advice.startswith(NO_CURE) else f" Or: {answer.advice}"
    return replace(answer, advice=advice + others)
