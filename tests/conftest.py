import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from xdist.scheduler import LoadFileScheduling

from archdiff.harness.config.settings import load_settings
from archdiff.harness.engines import open_engine
from archdiff.harness.errors import HarnessError
from archdiff.harness.progress import Display
from archdiff.harness.running.run import Run
from archdiff.harness.triage.known import KnownFindings

# Not from toolkit: the main job loads this file even where pytest has missed pyproject.toml and its pythonpath.
PLUGINS = Path(__file__).parent / "plugins"


def pytest_ignore_collect(config):
    """`pytest --arch` is the main job, which the product's own tests are no part of."""
    return bool(config.getoption("archdiff_arch")) or None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file's tests share warm guests, so `-n` keeps them together. The main job is shared out as usual."""
    if config.getoption("archdiff_arch"):
        return None
    config.option.loadscopereorder = False  # the files with the fewest tests take longest, and must not come last
    return LoadFileScheduling(config, log)


def pytest_configure(config):
    if not config.getoption("archdiff_arch"):
        # The newest release changes from week to week and takes a download, so only its own tests ask it.
        os.environ["ARCHDIFF_TRY_NEWEST"] = "false"
        # A container takes a second more than a process, so a test that is about containers names its engine.
        if config.getoption("markexpr") != "matrix":
            os.environ.setdefault("ARCHDIFF_ENGINE", "qemu")


def opened_or_skipped(name):
    try:
        return open_engine(name, load_settings(), Display())
    except HarnessError as error:
        (pytest.fail if os.environ.get(f"ARCHDIFF_TEST_REQUIRE_{name.upper()}") else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def docker_engine():
    return opened_or_skipped("docker")


@pytest.fixture(scope="session")
def podman_engine():
    return opened_or_skipped("podman")


@pytest.fixture(scope="module", params=["qemu", "docker"])
def engine(request):
    if request.param != "qemu":
        request.getfixturevalue(f"{request.param}_engine")
    return request.param


@pytest.fixture(scope="session")
def faulty():
    """The class alone. Its folder does not stay on the path, where its entry point would be found."""
    sys.path.append(str(PLUGINS))
    from faulty_runtime import Faulty

    sys.path.remove(str(PLUGINS))
    return Faulty


@pytest.fixture(scope="module")
def open_run():
    runs = []

    def opened(**settings):
        runs.append(Run.open(replace(load_settings(), **settings), Display(), KnownFindings()))
        return runs[-1]

    yield opened
    for run in runs:
        run.close()
