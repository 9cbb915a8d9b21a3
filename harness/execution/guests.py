"""The guests of one run: a warm session for each target and tool, started on first use and ended together."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from archdiff.harness.config import distributions
from archdiff.harness.config.distributions import Pin
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Target
from archdiff.harness.engines import open_engine, qemu
from archdiff.harness.engines.base import GUEST_ENV, LIBRARY_VARIABLE, Channel, Engine, Launch
from archdiff.harness.engines.process import ProcessChannel
from archdiff.harness.errors import DoesNotStart, Unavailable
from archdiff.harness.execution import cpus, this_machine, warmup
from archdiff.harness.execution.coverage import Coverage, libraries_of
from archdiff.harness.execution.messages import Request
from archdiff.harness.execution.session import LOADER, START_SECONDS, Session, StartFailed
from archdiff.harness.guest.adapter import Tool
from archdiff.harness.guest.relay import LAUNCHER_VARIABLE, Relayed
from archdiff.harness.images import background, releases, tree
from archdiff.harness.images.store import JARS, Image, ImageStore, Recipe, own_rootfs
from archdiff.harness.progress import Display
from archdiff.harness.runtimes.onnxruntime_c import OnnxRuntimeC
from archdiff.harness.runtimes.onnxruntime_web import OnnxRuntimeWeb
from archdiff.harness.runtimes.tflite_c import TFLiteC

PREFETCHES = min(max(os.cpu_count() or 1, 2), 8)
C_ADAPTERS: dict[str, type[Tool]] = {"onnxruntime": OnnxRuntimeC, "tflite": TFLiteC}
LATER_IMPORTS = b"import copy, ctypes.util, encodings.cp437, tempfile, zipfile, numpy.lib.npyio, ml_dtypes"
"""What repro.py and some models need. The last is missing from some images, which does no harm."""
INTERPRETERS = {"java": "a JDK of version 11 or later", "node": "Node 18 or later"}
Place = tuple[Target, type[Tool]]
Slot = tuple[Target, type[Tool], bool]
"""A place, and whether it is `native` in a container."""


def why_missing(target: Target, tool: type[Tool]) -> str:
    """The reason why a tool cannot run on a target, as far as that is known without building anything."""
    target = target.for_tool(tool)
    if target.is_wasm:
        is_there = tool.name == OnnxRuntimeWeb.name
        return _lacking_interpreter(OnnxRuntimeWeb) if is_there else "only onnxruntime runs on wasm32"
    if issubclass(tool, Relayed) and (target.is_native or target.is_stock):
        return tool.needs(target.arch.name).missing or (_lacking_interpreter(tool) if target.is_native else "")
    if target.pin:
        return ""  # only pip knows
    if target.build.library_runtime not in ("", tool.name):
        return f"the library of {target.name} is for --runtime {target.build.library_runtime}"
    if target.is_native:
        lacking = [name for name in tool.modules if not tool.own_environment and not importlib.util.find_spec(name)]
        fix = f"pip install 'archdiff[{tool.extra}]'" if tool.extra else "install it"
        return f"{', '.join(lacking)} is not installed beside archdiff: {fix}" if lacking else ""
    return tool.needs(target.arch.name).missing if target.has_debians_runtimes else ""


def _lacking_interpreter(tool: type[Relayed]) -> str:
    name = tool.interpreter
    return "" if shutil.which(name) else f"`{name}` is not on the PATH: install {INTERPRETERS.get(name, 'it')}"


def packages_of(target: Target, tool: type[Tool]) -> Pin | None:
    """The release that Maven or npm must fetch, if any."""
    if target.is_wasm:
        return target.control.pin
    if (jars := distributions.in_maven(tool)) and (target.is_native or target.is_stock):
        return target.for_tool(tool).pin or Pin.of(tool, jars.maven_releases[-1])
    return None


def recipe_of(target: Target, tool: type[Tool]) -> Recipe:
    target = target.for_tool(tool)
    if jars := packages_of(target, tool):
        packages = tool.needs(target.arch.name).debian + target.build.packages
        return Recipe(f"{tool.image}-{jars.version}", target.arch, packages, jars=jars)
    if target.pin:
        packages = tool.needs(target.arch.name).debian + target.build.packages * target.pin.debian_first
        return Recipe(str(target.pin), target.arch, packages, pin=target.pin)
    if target.build.libraries:
        name = f"{target.build.library_runtime}-library"
        return Recipe(name, target.arch, target.build.packages, own_libraries=target.build.libraries)
    needs = tool.needs(target.arch.name)
    return Recipe(
        tool.image or tool.name, target.arch, needs.debian + target.build.packages, needs.wheels, target.build.wheels
    )


def adapter_on(target: Target, tool: type[Tool]) -> type[Tool]:
    """The class that the guest runs for a tool."""
    if target.is_wasm:
        return OnnxRuntimeWeb
    return C_ADAPTERS[tool.name] if target.for_tool(tool).build.library_runtime == tool.name else tool


@dataclass(frozen=True)
class Guest:
    session: Session
    facts: dict[str, Any]


class Guests:
    """Its methods belong to one thread."""

    def __init__(self, settings: Settings, display: Display, coverage: bool = False) -> None:
        self.settings, self.display = settings, display
        self.coverage = coverage
        """Whether emulated guests that start from now on record the instructions that they reach."""
        self.coverage_is_exact = True
        self._relay = background.Relay(display)
        self.images = ImageStore(settings, self._relay)
        self.environments: dict[str, dict[str, Any]] = {}
        self._sessions: dict[Slot, Session | Unavailable] = {}
        self._prefetched: dict[Slot, Future[Guest]] = {}
        self._spares: dict[Slot, Future[Guest]] = {}
        self._confines_native = False
        self._pool = background.Pool(PREFETCHES)

    @cached_property
    def engine(self) -> Engine:
        return open_engine(self.settings.engine, self.settings, self._relay)

    @contextmanager
    def confining(self, wanted: bool = True) -> Iterator[None]:
        """For a user's model: meanwhile the guests on `native` are in containers too, if the engine has any."""
        before, self._confines_native = self._confines_native, self._confines_native or wanted
        try:
            yield
        finally:
            self._confines_native = before

    def _slot(self, target: Target, tool: type[Tool]) -> Slot:
        is_confined = self._confines_native and target.is_native and not issubclass(tool, Relayed)
        return target.for_tool(tool), tool, is_confined and bool(self.engine.confined)

    def prefetch(self, places: Iterable[Place]) -> None:
        """Builds and starts guests in the background, in this order. A failure waits for the call of `session`."""
        for asked, tool in places:
            place = target, _, _ = self._slot(asked, tool)
            if place in self._sessions or place in self._prefetched or why_missing(target, tool):
                continue
            if not (target.is_native or target.is_wasm or target.build.command):
                _ = self.engine  # here, so that all threads get the same one
            self._prefetched[place] = self._pool.submit(self._start, *place)

    def session(self, target: Target, tool: type[Tool]) -> Session:
        """A session that has passed its self-check. Raises Unavailable if the tool cannot be had there."""
        place = target, _, _ = self._slot(target, tool)
        if place not in self._sessions:
            try:
                guest = self._prefetched_or_new(place)
                self._sessions[place] = guest.session
                self.environments[target.key_of(tool)] = guest.facts
            except Unavailable as error:
                self._sessions[place] = error
        found = self._sessions[place]
        if isinstance(found, Unavailable):
            raise type(found)(str(found))
        return found

    def least_busy(self, target: Target, tool: type[Tool]) -> Session:
        """The tool's session or a second one, which the first call starts in the background."""
        place, first = self._slot(target, tool), self.session(target, tool)
        if place not in self._spares:
            self._spares[place] = self._pool.submit(self._start, *place)
        return min([*_started([self._spares[place]]), first], key=lambda session: session.unanswered)

    def keep_busy(self) -> None:
        """Lets every guest go on with its backlog while the host works with another."""
        for session in (*self._sessions.values(), *_started(self._spares.values())):
            if isinstance(session, Session):
                session.keep_busy()

    def reached(self, target: Target, tool: type[Tool]) -> dict[str, set[int]]:
        """For each of the tool's libraries, the new instructions since the last call, up to the last reply read."""
        session = self._sessions.get(self._slot(target, tool))
        return session.coverage.take_new() if isinstance(session, Session) and session.coverage else {}

    def image(self, target: Target, tool: type[Tool]) -> Image:
        build = target.build
        if target.is_stock:
            return self.images.image(recipe_of(target, tool), lambda image: self._self_check(image, target, tool))
        emulator = self.images.qemu(target.arch) if target.is_emulated else None
        python = build.python or Image.python
        if build.rootfs:
            image = own_rootfs(build.rootfs, target.arch, python, emulator)
            return self.images.self_contained(image) if self.engine.name == "qemu" else image
        return Image(str(build.image), target.arch, None, python=python, outside_qemu=emulator)

    def close(self) -> None:
        self._pool.close()
        sessions = [each for each in self._sessions.values() if isinstance(each, Session)]
        sessions += _started([*self._prefetched.values(), *self._spares.values()])
        self._sessions, self._prefetched, self._spares, self._pool = {}, {}, {}, background.Pool(PREFETCHES)
        with ThreadPoolExecutor(8) as pool:  # removing a container takes a moment
            list(pool.map(Session.close, sessions))

    def _prefetched_or_new(self, place: Slot) -> Guest:
        future = self._prefetched.get(place)
        if future is None or future.cancel():  # it was still waiting for a thread
            return self._start(*place)
        try:
            return self._relay.result(future)
        except Exception:
            del self._prefetched[place]  # the next call tries again
            raise

    def _start(self, target: Target, tool: type[Tool], is_confined: bool) -> Guest:
        try:
            session, facts = self._prepare(target, tool, is_confined)
            hello = session.hello
        except StartFailed as error:  # which says nothing about other runtimes and releases
            raise DoesNotStart(f"With {target.pin}, {error}" if target.pin else str(error)) from error
        if target.build.libraries:
            facts["library"] = target.build.libraries[0].name
        cpu = {"cpu_features": session.cpu_features} if session.cpu_features else {}
        return Guest(session, {"arch": target.name, **hello, **cpu, **facts})

    def _prepare(self, target: Target, tool: type[Tool], is_confined: bool) -> tuple[Session, dict[str, Any]]:
        if reason := why_missing(target, tool):
            raise Unavailable(reason)
        if (pin := packages_of(target, tool)) and not target.is_stock:
            entry = self.images.web_package(pin) if target.is_wasm else self.images.jars(pin, target.arch)
            return self._session(target, tool, this_machine.process(None, entry.root)), {"engine": "process"}
        if target.is_native:
            return self._on_native(target, tool, is_confined)
        if target.build.command:
            return self._session(target, tool, lambda: _through_command(target)), {"engine": "command"}
        engine = self.engine
        if target.cpu:
            cpus.check(target, self.images.qemu(target.arch))
        image = self.image(target, tool)
        counts = self.coverage and target.is_emulated and not issubclass(tool, Relayed)
        coverage = Coverage(libraries_of(tool), self.coverage_is_exact) if counts else None
        launch = replace(_launch(image, target, tool), perf_map=bool(coverage))
        facts = {key: image.facts[key] for key in ("suite", "wheels", "qemu") if image.facts.get(key)}
        asked = ("libc6", *tool.needs(target.arch.name).debian, *target.build.packages)
        installed = image.facts.get("packages", {})
        packages = {name: installed[name] for name in installed if any(fnmatchcase(name, each) for each in asked)}
        facts |= {"engine": engine.name, "image": image.name, "packages": packages, "emulated": target.is_emulated}
        return self._session(target, tool, lambda: engine.start(launch), coverage), facts

    def _on_native(self, target: Target, tool: type[Tool], is_confined: bool) -> tuple[Session, dict[str, Any]]:
        folder: Path | None = None
        facts: dict[str, Any] = {"engine": self.engine.name if is_confined else "process"}
        if target.pin:
            entry = self.images.pinned_environment(target.pin)
            folder, facts["wheels"] = entry.root, entry.facts["wheels"]
        elif tool.own_environment:
            folder = self.images.environment(tool.name, tool.own_environment, releases.OWN_PYTHON.version)
        if is_confined and (confine := self.engine.confined):
            self.images.folder.mkdir(parents=True, exist_ok=True)  # a converter's tools come later
            return self._session(target, tool, this_machine.confined(confine, tool, folder, self.images.folder)), facts
        return self._session(target, tool, this_machine.process(folder)), facts

    def _session(
        self, target: Target, tool: type[Tool], connect: Callable[[], Channel], coverage: Coverage | None = None
    ) -> Session:
        name, warmups = f"{tool.name} on {target.name}", warmup.requests(tool, target.arch.name)
        adapter, memory = adapter_on(target, tool), self.settings.memory_mb
        return Session(name, adapter, target.arch, connect, memory, warmups, coverage, target.is_emulated)

    def _self_check(self, image: Image, target: Target, tool: type[Tool]) -> dict[str, Any]:
        """Starting with bytecode writing on also compiles just the modules that the tool uses."""
        plain = Target(target.arch.name, target.arch)
        launch = replace(
            _launch(image, target, tool), emulated=plain.is_emulated, cpu=None, env={"PYTHONDONTWRITEBYTECODE": ""}
        )

        def check(connect: Callable[[], Channel]) -> dict[str, Any]:
            name, adapter = f"{tool.name} on {plain.name}", adapter_on(target, tool)
            with closing(Session(name, adapter, plain.arch, connect, self.settings.memory_mb)) as guest:
                hello = guest.hello
                guest.call(Request("script", "", {"imports.py": LATER_IMPORTS}, timeout=START_SECONDS))
                return hello

        argv, env = qemu.command(launch)
        if (confine := self.engine.confined) and image.root:
            try:
                return check(partial(confine, argv, env, (), [image.root]))
            except Unavailable:  # the engine cannot see the cache
                if target.is_own:
                    return {"version": ""}  # its first start in a container checks it
        return check(partial(ProcessChannel, argv, env))


def _started(guests: Iterable[Future[Guest]]) -> list[Session]:
    return [each.result().session for each in guests if each.done() and not (each.cancelled() or each.exception())]


def _launch(image: Image, target: Target, tool: type[Tool]) -> Launch:
    library = f"/{JARS}" if packages_of(target, tool) else _library_inside(target)
    launch = Launch(image, ["-c", LOADER], target.is_emulated, target.cpu, dict(target.build.env), library=library)
    if not (issubclass(tool, Relayed) and target.is_emulated):
        return launch
    from archdiff.harness.engines.docker import OUTSIDE_QEMU

    # As a container has it. The qemu engine puts its own in its place.
    prefix = [OUTSIDE_QEMU, *launch.qemu_options] if image.outside_qemu else launch.qemu("")
    return replace(launch, env={**launch.env, LAUNCHER_VARIABLE: json.dumps(prefix)})


def _library_inside(target: Target) -> str:
    """A library in the user's tree may be named by its path on this machine too."""
    if not target.build.libraries:
        return ""
    library, rootfs = target.build.libraries[0], target.build.rootfs
    if target.is_stock:
        return f"/{tree.place_of(library, target.arch)}"
    return f"/{library.relative_to(rootfs)}" if rootfs and library.is_relative_to(rootfs) else str(library)


def _through_command(target: Target) -> Channel:
    """ssh joins its arguments for a remote shell and a local command does not, so none of them needs quotes."""
    library = {LIBRARY_VARIABLE: str(target.build.libraries[0])} if target.build.libraries else {}
    variables = {**GUEST_ENV, **library, **dict(target.build.env)}
    python = target.build.python or "python3"
    argv = [*target.build.command, "env", *(f"{name}={value}" for name, value in variables.items()), python, "-q", "-i"]
    channel = ProcessChannel(argv, os.environ)
    channel.send(f"{LOADER}\n".encode())
    return channel
