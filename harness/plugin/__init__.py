"""The pytest plugin. It loads in every pytest run, so it does nothing, and claims no option, until --arch is given."""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from archdiff.harness.config import architectures, options

OPTIONS: dict[str, dict[str, Any]] = {
    **options.WHERE,
    **options.HOW,
    **options.REPORTING,
    **options.GENERATION,
    "cases": {"action": "append", "type": Path, "metavar": "DIR", "help": "a folder of your own regression cases"},
    "all-cases": {"action": "store_true", "help": "replay every shipped case, not only the port's"},
    "export-cases": {"type": Path, "metavar": "DIR", "help": "export the new findings there as regression cases"},
}
FIXTURES = {"archdiff_target": "routes", "archdiff_cell": "cells", "archdiff_case": "cases"}
THEIR_ARCH = pytest.StashKey[str]()
"""What was given to an --arch that a conftest or another plugin defines."""
UNCOMPARED = ("archdiff_arrays", "not compared")
FRONT = "archdiff-front"


def destination(option: str) -> str:
    return f"archdiff_{option.replace('-', '_')}"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("archdiff", "archdiff (each option also works without the prefix, as in --arch=s390x)")
    for option, details in OPTIONS.items():
        group.addoption(f"--archdiff-{option}", dest=destination(option), **details)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: Sequence[str]
) -> Generator[None]:
    """After the conftests and the other plugins, takes the short names that are in use and that nobody else has."""
    yield
    used = {str(argument).partition("=")[0] for argument in args}
    if not used & {"--arch", "--archdiff-arch"}:
        return
    groups = [*parser._groups, parser._anonymous]
    taken = {name for group in groups for option in group.options for name in option.names()}
    if "--archdiff-arch" in used or "--arch" not in taken:
        for option in (option for option in OPTIONS if f"--{option}" in used - taken):
            parser.getgroup("archdiff").addoption(f"--{option}", dest=destination(option), **OPTIONS[option])
    else:
        given = re.search(r"(?:^|\0)--arch[=\0]([^\0]*)", "\0".join(map(str, args)))
        early_config.stash[THEIR_ARCH] = given[1] if given else ""


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption(destination("arch"), None):
        from archdiff.harness.plugin.front import Front

        given = Namespace(**{name.replace("-", "_"): config.getoption(destination(name)) for name in OPTIONS})
        config.pluginmanager.register(Front(config, given, FIXTURES), FRONT)


def _work(request: pytest.FixtureRequest) -> Any:
    if front := request.config.pluginmanager.get_plugin(FRONT):
        return front.fixture_for(request.param)
    theirs = request.config.stash.get(THEIR_ARCH, None)
    if theirs is None:
        pytest.skip("name an architecture to run this, as in --arch=s390x")
    reason = f"--arch belongs to a conftest or another plugin here. Give archdiff --archdiff-arch={theirs}."
    first = re.split("[,:]", theirs)[0].lower()
    if request.fixturename == "archdiff_target" and not (first in ("native", "all") or architectures.find(first)):
        pytest.skip(reason)  # the value was meant for them
    pytest.fail(reason, pytrace=False)


@pytest.fixture(scope="session")
def archdiff_target(request: pytest.FixtureRequest) -> Any:
    """Each runtime, format and architecture that --arch selects. `archdiff_target.check(model)` runs a model there."""
    return _work(request)


@pytest.fixture
def archdiff_cell(request: pytest.FixtureRequest) -> Any:
    """For archdiff's own tests: a family on a route."""
    return _work(request)


@pytest.fixture
def archdiff_case(request: pytest.FixtureRequest) -> Any:
    """For archdiff's own tests: a regression case on a route."""
    return _work(request)


@pytest.fixture
def archdiff_compare(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Hands over arrays, which `archdiff test` compares between the target and its control."""

    def compare(value: object, name: str = "", *, rtol: float | None = None, atol: float | None = None) -> None:
        if UNCOMPARED not in request.node.user_properties:
            request.node.user_properties.append(UNCOMPARED)

    return compare


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = (report for listed in terminalreporter.stats.values() for report in listed)
    if any(tuple(each) == UNCOMPARED for report in reports for each in getattr(report, "user_properties", ())):
        terminalreporter.line("archdiff_compare has compared nothing here. Run those tests with `archdiff test`.")
