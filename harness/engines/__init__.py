"""Engines start a guest's Python and hand back its pipes. They know no model and no runtime."""

from __future__ import annotations

from archdiff.harness.config.settings import Settings
from archdiff.harness.engines.base import Engine
from archdiff.harness.errors import HarnessError
from archdiff.harness.progress import Display


def open_engine(name: str, settings: Settings, display: Display) -> Engine:
    """`auto` is Docker or Podman where one answers, and the embedded QEMU otherwise."""
    from archdiff.harness.engines.qemu import QemuEngine

    if name != "qemu":
        from archdiff.harness.engines.docker import DockerEngine

        try:
            engine = DockerEngine(settings, display, name)
        except HarnessError as error:
            if name != "auto":
                raise
            display.say(
                f"Docker does not answer, nor does Podman ({error.__cause__}), so guests run under the qemu engine, "
                "which is no sandbox. Choose it with --engine qemu to silence this."
            )
        else:
            display.say(f"Guests run in containers of {engine.daemon}.")
            return engine
    return QemuEngine()
