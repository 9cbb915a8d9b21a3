"""A connection to Docker's API, which Podman serves too, and what the engine behind it can do."""

from __future__ import annotations

import os
import resource
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import docker
from docker.errors import DockerException

from archdiff.harness.config.addresses import without_credentials
from archdiff.harness.engines.endpoints import LOCAL, endpoints
from archdiff.harness.errors import HarnessError
from archdiff.harness.progress import Display

NOBODY = 65534
MAX_PROCESSES = 512
MAX_FILES = 16384


@dataclass(frozen=True)
class Daemon:
    api: Any
    address: str
    name: str
    """docker or podman."""
    version: str

    def __str__(self) -> str:
        return f"{'rootless ' * self.is_rootless}{self.name.title()} {self.version} at {self.address}"

    @property
    def is_local(self) -> bool:
        return self.address.startswith(LOCAL)

    @cached_property
    def _podmans_host(self) -> dict[str, Any]:
        """Docker's API has no words for these."""
        answer = self.api.get(f"{self.api.base_url}/v{self.version}/libpod/info", timeout=self.api.timeout)
        answer.raise_for_status()
        return dict(answer.json()["host"])

    @cached_property
    def is_rootless(self) -> bool:
        if self.name == "podman":
            return bool(self._podmans_host["security"]["rootless"])
        return "name=rootless" in (self.api.info().get("SecurityOptions") or ())

    @property
    def nobody(self) -> str:
        """An account without subordinate ids, as one from LDAP often is, has only itself to offer."""
        if self.name == "podman" and self.is_rootless:
            maps = self._podmans_host["idMappings"]
            if any(sum(each["size"] for each in maps[kind] or ()) <= NOBODY for kind in ("uidmap", "gidmap")):
                return self.myself
        return f"{NOBODY}:{NOBODY}"

    @property
    def myself(self) -> str:
        """The user who runs archdiff, as a container knows them."""
        return "0:0" if self.is_rootless else f"{os.getuid()}:{os.getgid()}"

    def limits(self, memory_mb: int) -> dict[str, Any]:
        limits: dict[str, dict[str, Any]] = {
            "memory": {"mem_limit": f"{memory_mb}m", "memswap_limit": f"{memory_mb}m"},
            "pids": {"pids_limit": MAX_PROCESSES},
        }
        if self.name != "podman":
            return limits["memory"] | limits["pids"]
        # Podman's defaults are a million each, which fails where the host's own limits are lower.
        files, processes = (resource.getrlimit(each)[1] for each in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC))
        most = int(Path("/proc/sys/kernel/pid_max").read_text())  # to which Podman lowers its own limit
        ulimits = {"nofile": min(files, MAX_FILES), "nproc": min(processes, most)}
        chosen = {"ulimits": [docker.types.Ulimit(name=name, soft=n, hard=n) for name, n in ulimits.items() if n > 0]}
        # Rootless, it refuses a limit whose controller was not delegated. The supervisor watches the memory anyway.
        for controller in self._podmans_host["cgroupControllers"] or ():
            chosen |= limits.get(controller, {})
        return chosen


def connect(engine: str, display: Display) -> Daemon:
    """The first that answers. `engine` is docker, podman or auto."""
    failures = []
    for endpoint in endpoints(engine, display):
        address = ""
        try:
            arguments = endpoint()
            address = without_credentials(arguments["base_url"])
            api = docker.APIClient(**arguments, timeout=10)
            api.timeout = 900
            about = api.version()
            is_podman = any("podman" in each["Name"].lower() for each in about.get("Components") or ())
            daemon = Daemon(api, address, "podman" if is_podman else "docker", about["Version"])
            if engine == "podman" and not is_podman:
                raise OSError("that is Docker")
            _ = daemon.is_rootless  # an engine that cannot use its storage fails here
            return daemon
        except (DockerException, OSError) as error:
            failures.append(f"{address}{': ' * bool(address)}{without_credentials(' '.join(str(error).split()))[:300]}")
    name, cause = "Podman" if engine == "podman" else "Docker", OSError("; ".join(failures))
    raise HarnessError(
        f"{name} cannot be reached: {cause}. Check that the engine runs and lets you in, or use --engine qemu."
    ) from cause
