"""Where a container engine may listen. One on another machine counts only if the user named it for this run."""

from __future__ import annotations

import atexit
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import docker
from docker.context import ContextAPI

from archdiff.harness.config.addresses import without_credentials
from archdiff.harness.errors import UsageError
from archdiff.harness.progress import Display

LOCAL = "unix://"
DOCKERS_SOCKET = "unix:///var/run/docker.sock"
START_SECONDS = 60
# It ends when its input does, so that even a killed archdiff leaves no service behind.
SERVICE = """
exec 3<&0
podman system service --time=0 "unix://$1/socket" 3<&- &
service=$!
{ read -r _ <&3; sleep 2; kill "$service"; } 2>/dev/null &
wait "$service"
rm -rf "$1"
"""
Endpoint = Callable[[], dict[str, Any]]
"""Gives the arguments of a client. It raises OSError or DockerException if there is no such engine."""


def endpoints(engine: str, display: Display) -> Iterator[Endpoint]:
    """In the order in which they are tried."""
    dockers, podmans = (os.environ.get(name, "").strip() for name in ("DOCKER_HOST", "CONTAINER_HOST"))
    if engine != "podman":
        yield partial(_named, "DOCKER_HOST") if dockers else partial(_dockers_context, display)
    if engine == "docker" or (engine == "auto" and dockers):
        return
    if podmans and (engine == "podman" or podmans.startswith(LOCAL)):
        yield partial(_named, "CONTAINER_HOST")
        return
    if dockers.startswith(LOCAL):
        yield partial(_named, "DOCKER_HOST")
    yield from _podmans()


def _podmans() -> Iterator[Endpoint]:
    runtime_folder = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    socket = Path(runtime_folder if os.getuid() else "/run", "podman/podman.sock")
    if os.access(socket, os.W_OK):
        yield lambda: {"base_url": f"{LOCAL}{socket}"}
    yield lambda: {"base_url": _own_podman_service()}


def _named(variable: str) -> dict[str, Any]:
    address = os.environ[variable].strip()
    if address.startswith("ssh://"):
        raise UsageError(
            f"{variable} is {without_credentials(address)}, and archdiff does not reach an engine through ssh. Forward "
            f"its socket with `ssh -N -L /tmp/engine.sock:SOCKET HOST`, and set {variable}=unix:///tmp/engine.sock. "
            "Or unset it, to run on this machine."
        )
    return dict(docker.utils.kwargs_from_env()) if variable == "DOCKER_HOST" else {"base_url": address}


def _dockers_context(display: Display) -> dict[str, Any]:
    """The CLI's current context was chosen for other work, so it is followed only on this machine."""
    context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT") or None)
    address = str((context and context.Host) or DOCKERS_SOCKET).removeprefix("http+")
    if address.startswith(LOCAL):
        return {"base_url": address}
    display.say(
        f"Docker's context {context.name} is at {without_credentials(address)}, and archdiff sends nothing there "
        "unless DOCKER_HOST names it."
    )
    return {"base_url": DOCKERS_SOCKET}


@cache
def _own_podman_service() -> str:
    """Podman has no daemon, and its socket is off on most machines."""
    if not shutil.which("podman"):
        raise OSError("`podman` is not on the PATH")
    folder = Path(tempfile.mkdtemp(prefix="archdiff-podman-"))
    env = {name: value for name, value in os.environ.items() if name not in ("CONTAINER_HOST", "CONTAINER_CONNECTION")}
    with tempfile.TemporaryFile() as log:
        service = subprocess.Popen(
            ["sh", "-c", SERVICE, "sh", folder],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd="/",
            env=env,
            start_new_session=True,
        )
        assert service.stdin
        atexit.register(lambda: service.stdin and service.stdin.close())
        deadline = time.monotonic() + START_SECONDS
        while not (folder / "socket").exists():
            if service.poll() is not None or time.monotonic() > deadline:
                service.stdin.close()
                log.seek(0)
                raise OSError(f"`podman system service` did not start: {log.read().decode(errors='replace')[-300:]}")
            time.sleep(0.02)
    return f"{LOCAL}{folder}/socket"
