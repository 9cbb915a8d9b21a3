"""The embedded engine: an image's own static QEMU as a plain process. It needs no root, and it is no sandbox."""

from __future__ import annotations

import tempfile

from archdiff.harness.engines.base import Channel, Launch
from archdiff.harness.engines.process import ProcessChannel
from archdiff.harness.errors import HarnessError
from archdiff.harness.images import tree


class QemuEngine:
    name = "qemu"

    def start(self, launch: Launch) -> Channel:
        image = launch.image
        if image.root is None:
            raise HarnessError(f"The Docker image {image.name} needs the docker engine. Use a rootfs with qemu.")
        root = str(image.root)
        if not launch.emulated:
            prefix = tree.launcher(image.root, image.arch)
        elif image.outside_qemu:
            prefix = [str(image.outside_qemu), *launch.cpu_options, "-L", root]
        else:
            prefix = [*launch.qemu(root), "-L", root]
        env = {"TMPDIR": tempfile.gettempdir(), "HOME": "/nonexistent", **launch.environment(root)}
        return ProcessChannel([*prefix, f"{root}/{image.python.lstrip('/')}", *launch.arguments], env)
