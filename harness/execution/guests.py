"""The guests of one run: a warm session for each target and tool, started on first use and ended together."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Target
from archdiff.harness.config.userfiles import unknown
from archdiff.harness.engines import open_engine
from archdiff.harness.engines.base import GUEST_ENV, Channel, Engine, Launch
from archdiff.harness.engines.process import ProcessChannel
from archdiff.harness.engines.qemu import QemuEngine
from archdiff.harness.errors import Unavailable
from archdiff.harness.execution import warmup
from archdiff.harness.execution.session import LOADER, Session, StartFailed
from archdiff.harness.guest.adapter import Tool
from archdiff.harness.images import programs, releases
from archdiff.harness.images.store import Image, ImageStore, Recipe, own_rootfs
from archdiff.harness.progress import Display


def why_missing(target: Target, tool: type[Tool]) -> str:
    """The reason why a tool cannot run on a target, as far as that is known without building anything."""
    target = target.for_tool(tool)
    if target.pin:
        return ""  # only pip knows
    if target.is_native:
        lacking = [name for name in tool.modules if not tool.own_environment and not importlib.util.find_spec(name)]
        fix = f"pip install 'archdiff[{tool.extra}]'" if tool.extra else "install it"
        return f"{', '.join(lacking)} is not installed beside archdiff: {fix}" if lacking else ""
    return tool.needs(target.arch.name).missing if target.has_debians_runtimes else ""


def recipe_of(target: Target, tool: type[Tool]) -> Recipe:
    if pin := target.for_tool(tool).pin:
        return Recipe(str(pin), target.arch, pin=pin)
    needs = tool.needs(target.arch.name)
    return Recipe(
        tool.image or tool.name, target.arch, needs.debian + target.build.packages, needs.wheels, target.build.wheels
    )


class Guests:
    def __init__(self, settings: Settings, display: Display) -> None:
        self.settings, self.display = settings, display
        self.images = ImageStore(settings, display)
        self.environments: dict[str, dict[str, Any]] = {}
        self._sessions: dict[tuple[Target, type[Tool]], Session | Unavailable] = {}

    @cached_property
    def engine(self) -> Engine:
        return open_engine(self.settings.engine, self.settings, self.display)

    def session(self, target: Target, tool: type[Tool]) -> Session:
        """A session that has passed its self-check. Raises Unavailable if the tool cannot be had there."""
        target = target.for_tool(tool)
        if (target, tool) not in self._sessions:
            try:
                session, facts = self._prepare(target, tool)
                self._sessions[target, tool] = session
                self.environments[target.key_of(tool)] = {"arch": target.name, **session.hello, **facts}
            except Unavailable as error:
                self._sessions[target, tool] = error
            except StartFailed as error:
                if not target.pin:
                    raise
                self._sessions[target, tool] = Unavailable(f"With {target.pin}, {error}")
        found = self._sessions[target, tool]
        if isinstance(found, Unavailable):
            raise Unavailable(str(found))
        return found

    def image(self, target: Target, tool: type[Tool]) -> Image:
        build = target.build
        if target.is_stock:
            return self.images.image(recipe_of(target, tool), lambda image: self._self_check(image, target, tool))
        qemu = self.images.qemu(target.arch) if target.is_emulated else None
        python = build.python or Image.python
        if build.rootfs:
            image = own_rootfs(build.rootfs, target.arch, python, qemu)
            return self.images.self_contained(image) if isinstance(self.engine, QemuEngine) else image
        return Image(str(build.image), target.arch, None, python=python, outside_qemu=qemu)

    def close(self) -> None:
        sessions = [session for session in self._sessions.values() if isinstance(session, Session)]
        self._sessions.clear()
        with ThreadPoolExecutor(8) as pool:  # removing a container takes a moment
            list(pool.map(Session.close, sessions))

    def _prepare(self, target: Target, tool: type[Tool]) -> tuple[Session, dict[str, Any]]:
        if reason := why_missing(target, tool):
            raise Unavailable(reason)
        if target.is_native and target.pin:
            entry = self.images.pinned_environment(target.pin)
            facts = {"engine": "process", "wheels": entry.facts["wheels"]}
            return self._session(target, tool, _native(entry.root)), facts
        if target.is_native:
            needed = tool.own_environment
            folder = self.images.environment(tool.name, needed, releases.OWN_PYTHON.version) if needed else None
            return self._session(target, tool, _native(folder)), {"engine": "process"}
        if target.build.command:
            return self._session(target, tool, lambda: _through_command(target)), {"engine": "command"}
        engine = self.engine
        if target.cpu:
            self._check_cpu(target)
        image = self.image(target, tool)
        launch = Launch(image, ["-c", LOADER], target.is_emulated, target.cpu, dict(target.build.env))
        facts = {key: image.facts[key] for key in ("suite", "wheels", "qemu") if image.facts.get(key)}
        asked = ("libc6", *tool.needs(target.arch.name).debian, *target.build.packages)
        packages = {name: version for name, version in image.facts.get("packages", {}).items() if name in asked}
        facts |= {"engine": engine.name, "image": image.name, "packages": packages, "emulated": target.is_emulated}
        return self._session(target, tool, lambda: engine.start(launch)), facts

    def _session(self, target: Target, tool: type[Tool], connect: Callable[[], Channel]) -> Session:
        warmups = warmup.requests(tool, target.arch.name)
        return Session(f"{tool.name} on {target.name}", tool, target.arch, connect, self.settings.memory_mb, warmups)

    def _self_check(self, image: Image, target: Target, tool: type[Tool]) -> dict[str, Any]:
        """Starting with bytecode writing on also compiles just the modules that the tool uses."""
        plain = Target(target.arch.name, target.arch)
        launch = Launch(image, ["-c", LOADER], plain.is_emulated, env={"PYTHONDONTWRITEBYTECODE": ""})
        session = self._session(plain, tool, lambda: QemuEngine().start(launch))
        try:
            return session.hello
        finally:
            session.close()

    def _check_cpu(self, target: Target) -> None:
        """QEMU would only say so after an image had been built for it."""
        qemu = self.images.qemu(target.arch)
        lines: list[str] = []
        with contextlib.suppress(programs.ProgramFailed):  # some QEMUs end this listing with status 1
            programs.run([qemu, "-cpu", "help"], on_line=lines.append)
        listing = "".join(lines).partition("Recognized")[0]
        models = [
            words[words[0] in ("PowerPC", "x86", "s390")] for words in map(str.split, listing.splitlines()[1:]) if words
        ]
        model = str(target.cpu).partition(",")[0]
        if model != "max" and model not in models:
            raise unknown(
                f"CPU model for {target.arch.name}", model, [m for m in models if not re.search(r"-v\d+$|-base$", m)]
            )


def _native(packages: Path | None) -> Callable[[], Channel]:
    argv, env = [sys.executable], {**os.environ, **GUEST_ENV}
    if packages:
        env |= {"PYTHONPATH": str(packages), "PYTHONDONTWRITEBYTECODE": ""}
        argv.append("-S")  # none of archdiff's own packages
    return lambda: ProcessChannel([*argv, "-c", LOADER], env)


def _through_command(target: Target) -> Channel:
    """ssh joins its arguments for a remote shell and a local command does not, so none of them needs quotes."""
    variables = {**GUEST_ENV, **dict(target.build.env)}
    python = target.build.python or "python3"
    argv = [*target.build.command, "env", *(f"{name}={value}" for name, value in variables.items()), python, "-q", "-i"]
    channel = ProcessChannel(argv, os.environ)
    channel.send(f"{LOADER}\n".encode())
    return channel
