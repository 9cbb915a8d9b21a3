"""Starts the user's commands under an engine."""

from __future__ import annotations

import os
import sys
from typing import Protocol

from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Target
from archdiff.harness.engines.base import Channel
from archdiff.harness.engines.process import ProcessChannel
from archdiff.harness.errors import UsageError
from archdiff.harness.progress import Display
from archdiff.harness.suites.commands import Command


class Starter(Protocol):
    name: str

    def run(self, command: Command) -> int:
        """With this process's streams and signals. Returns its exit status."""

    def serve(self, command: Command) -> Channel: ...

    def signal(self, channel: Channel, number: int) -> None: ...


class Processes:
    name = "qemu"

    def run(self, command: Command) -> int:
        argv = command.launch(in_container=False)
        sys.stdout.flush()
        os.execv(argv[0], argv)

    def serve(self, command: Command) -> Channel:
        return ProcessChannel(command.launch(in_container=False), os.environ)

    def signal(self, channel: Channel, number: int) -> None:
        assert isinstance(channel, ProcessChannel)
        os.kill(channel.pid, number)


def starter_for(target: Target, settings: Settings, display: Display) -> Starter:
    """The code is the user's own and wants their files, so `auto` takes a container only for a container's image."""
    if target.is_native or (settings.engine in ("auto", "qemu") and not target.build.image):
        return Processes()
    if settings.engine == "qemu":
        raise UsageError(f"The image {target.build.image} needs a container engine. Use a rootfs with qemu.")
    from archdiff.harness.suites.containers import Containers

    return Containers(settings, display)
