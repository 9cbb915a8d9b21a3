"""The embedded engine: an image's own static QEMU as a plain process. It needs no root, and it is no sandbox."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile

from archdiff.harness.engines.base import Channel, Launch
from archdiff.harness.engines.process import ProcessChannel
from archdiff.harness.errors import HarnessError
from archdiff.harness.guest.asides import KEEP_VARIABLE, perf_map_path
from archdiff.harness.guest.relay import LAUNCHER_VARIABLE
from archdiff.harness.images import tree


class PerfMapChannel(ProcessChannel):
    """A guest removes its perf map's name as it starts, unless it is ended before that."""

    def close(self) -> None:
        was_open = self._process.returncode is None
        super().close()
        if was_open and KEEP_VARIABLE not in os.environ:
            with contextlib.suppress(OSError):
                perf_map_path(self.pid).unlink()


class QemuEngine:
    name = "qemu"
    confined = None

    def start(self, launch: Launch) -> Channel:
        return (PerfMapChannel if launch.perf_map else ProcessChannel)(*command(launch))


def command(launch: Launch) -> tuple[list[str], dict[str, str]]:
    """The arguments and the environment that run an image's Python where its tree lies."""
    image = launch.image
    if image.root is None:
        raise HarnessError(f"The image {image.name} needs the docker or podman engine. Use a rootfs with qemu.")
    root = str(image.root)
    if not launch.emulated:
        prefix = tree.launcher(image.root, image.arch)
    elif image.outside_qemu:
        prefix = [str(image.outside_qemu), *launch.qemu_options, "-L", root]
    else:
        prefix = [*launch.qemu(root), "-L", root]
    # A home that not even root can make, or libraries would leave their settings there.
    env = {"TMPDIR": tempfile.gettempdir(), "HOME": "/proc/no-home", **launch.environment(root)}
    env[LAUNCHER_VARIABLE] = json.dumps(prefix)
    return [*prefix, f"{root}/{image.python.lstrip('/')}", *launch.arguments], env
