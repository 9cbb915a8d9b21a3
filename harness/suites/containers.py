"""The user's commands in containers, which have the project's folders and no network."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import termios
import threading
import tty
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from docker.errors import DockerException, NotFound
from docker.types import Mount
from docker.utils.socket import STDERR, frames_iter

from archdiff.harness.config.settings import Settings
from archdiff.harness.engines.base import Channel
from archdiff.harness.engines.docker import HEADROOM_MB, LABEL, OWNER_LABEL, ContainerChannel, DockerEngine
from archdiff.harness.errors import HarnessError, UsageError
from archdiff.harness.progress import Display
from archdiff.harness.suites.commands import ACCOUNTS, Command
from archdiff.harness.suites.launcher import FORWARDED

STREAMS = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)


class Containers:
    def __init__(self, settings: Settings, display: Display) -> None:
        self._settings, self._engine = settings, DockerEngine(settings, display, settings.engine)
        self._daemon = self._engine.daemon
        self._api, self.name = self._engine.api, self._daemon.name
        if not self._daemon.is_local:
            raise UsageError(f"{self._daemon} does not have your working folder. Use --engine qemu.")

    def serve(self, command: Command) -> Channel:
        container, attachment = self._start(command, terminal=False)
        return ContainerChannel(self._api, container, attachment)

    def signal(self, channel: Channel, number: int) -> None:
        assert isinstance(channel, ContainerChannel)
        self._kill(channel.container, number)

    def run(self, command: Command) -> int:
        terminal = all(map(os.isatty, (0, 1, 2)))
        container, attachment = self._start(command, terminal)
        connection = getattr(attachment, "_sock", attachment)
        try:
            for number in FORWARDED:
                if signal.getsignal(number) != signal.SIG_IGN:
                    signal.signal(number, lambda number, frame: self._kill(container, number))
            connection.settimeout(None)
            with self._raw(container) if terminal else contextlib.nullcontext():
                threading.Thread(target=_send_input, args=[connection, terminal], daemon=True).start()
                for stream, data in frames_iter(attachment, terminal):
                    while data:
                        data = data[os.write(2 if stream == STDERR else 1, data) :]
            return int(self._api.wait(container)["StatusCode"])
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        finally:
            with contextlib.suppress(OSError):  # Docker removes no container whose output waits to be read
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
            attachment.close()
            self._remove(container)

    @contextlib.contextmanager
    def _raw(self, container: str) -> Iterator[None]:
        def resize(*unused: object) -> None:
            with contextlib.suppress(DockerException, OSError):  # it may have ended
                size = os.get_terminal_size(1)
                self._api.resize(container, height=size.lines, width=size.columns)

        signal.signal(signal.SIGWINCH, resize)
        resize()
        before = termios.tcgetattr(0)
        try:
            tty.setraw(0, termios.TCSADRAIN)
            yield
        finally:
            termios.tcsetattr(0, termios.TCSADRAIN, before)

    def _start(self, command: Command, terminal: bool) -> tuple[str, Any]:
        place, argv = command.place, command.launch(in_container=True)
        readable = [
            place.tools,
            place.root,
            place.packages,
            *map(Path, place.qemu[:1]),
            *(ACCOUNTS if place.root else ()),
        ]
        paths = dict.fromkeys(filter(None, readable), True) | dict.fromkeys(
            [*command.users_folders, command.folder], False
        )
        limits = self._daemon.limits(self._settings.memory_mb + HEADROOM_MB)
        try:
            container = self._api.create_container(
                place.target.build.image or self._engine.empty(),
                entrypoint=argv[:1],
                command=argv[1:],
                user=self._daemon.myself,
                working_dir="/",
                stdin_open=True,
                tty=terminal,
                labels={LABEL: "guest", OWNER_LABEL: str(os.getpid())},
                use_config_proxy=False,
                host_config=self._api.create_host_config(
                    auto_remove=command.serves,
                    init=True,
                    network_mode="none",
                    security_opt=["no-new-privileges", "label=disable"],
                    tmpfs={} if Path("/tmp") in paths else {"/tmp": "exec,mode=1777"},
                    mounts=[Mount(str(path), str(path), type="bind", read_only=only) for path, only in paths.items()],
                    log_config={"Type": "none"},
                    **limits,
                ),
            )["Id"]
            try:
                attachment = self._api.attach_socket(container, STREAMS)
                self._api.start(container)
            except BaseException:
                self._remove(container)
                raise
        except (DockerException, OSError) as error:
            if isinstance(error, NotFound) and (image := place.target.build.image):
                raise UsageError(f"{self._daemon} has no image {image}. Build or pull it first.") from error
            raise HarnessError(f"{self._daemon} cannot start a container: {error}. Try --engine qemu.") from error
        return container, attachment

    def _kill(self, container: str, number: int) -> None:
        with contextlib.suppress(DockerException, OSError):  # it may have ended
            self._api.kill(container, int(number))

    def _remove(self, container: str) -> None:
        with contextlib.suppress(DockerException, OSError):
            self._api.remove_container(container, force=True)


def _send_input(connection: socket.socket, terminal: bool) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, 1 << 16):
            connection.sendall(data)
    with contextlib.suppress(OSError):
        if not terminal:
            connection.shutdown(socket.SHUT_WR)
