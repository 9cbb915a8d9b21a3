"""The Docker engine: an image's tree is imported, and its static QEMU is the entry point. Nothing is pulled."""

from __future__ import annotations

import contextlib
import itertools
import os
import ssl
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import docker
from docker.errors import DockerException, ImageNotFound

from archdiff.harness.config.settings import Settings
from archdiff.harness.engines.base import Channel, Launch
from archdiff.harness.errors import HarnessError, UsageError
from archdiff.harness.images import archives, cache
from archdiff.harness.images.store import Image
from archdiff.harness.progress import Display

LABEL = "archdiff"
OWNER_LABEL = "archdiff.pid"
OUTSIDE_QEMU = "/archdiff-qemu"
MAX_PROCESSES = 512
HEADROOM_MB = 1024
"""Above the worker's limit, so that the supervisor sees an overrun before the kernel does."""
STREAM_HEADER = struct.Struct(">BxxxI")
STDOUT = 1


@contextlib.contextmanager
def explained(doing: str) -> Iterator[None]:
    try:
        yield
    except (DockerException, OSError) as error:
        raise HarnessError(
            f"Docker cannot {doing}: {error}. Check that the engine runs, has room and lets you in, "
            "or use --engine qemu."
        ) from error


class DockerEngine:
    name = "docker"

    def __init__(self, settings: Settings, display: Display) -> None:
        self._settings, self._display = settings, display
        with explained("be reached"):
            self._api = docker.from_env(timeout=10).api
            self._api.ping()
        self._api.timeout = 900

    def start(self, launch: Launch) -> Channel:
        image = launch.image
        tag = self._tag(image)
        prefix, mounts = [], []
        if launch.emulated and image.outside_qemu:
            prefix = [OUTSIDE_QEMU, *launch.qemu_options]
            mounts = [docker.types.Mount(OUTSIDE_QEMU, str(image.outside_qemu), type="bind", read_only=True)]
        elif launch.emulated:
            prefix = launch.qemu("")
        env = {"HOME": "/tmp", **launch.environment("")}
        if image.root is None:  # the user's image knows where its packages are
            env = {name: value for name, value in env.items() if name in launch.env or "PATH" not in name}
        memory = f"{self._settings.memory_mb + HEADROOM_MB}m"
        with explained("start a container"):
            container = self._api.create_container(
                tag,
                entrypoint=[*prefix, image.python],
                command=list(launch.arguments),
                environment=env,
                user="65534:65534",
                working_dir="/tmp",
                # Not detached, so that its input closes when this process dies, and the guest then ends.
                stdin_open=True,
                labels={LABEL: "guest", OWNER_LABEL: str(os.getpid())},
                network_disabled=True,
                host_config=self._api.create_host_config(
                    auto_remove=True,
                    # A container's first process ignores its own signals, so a QEMU whose guest died would hang.
                    init=True,
                    network_mode="none",
                    cap_drop=["ALL"],
                    security_opt=["no-new-privileges"],
                    read_only=True,
                    tmpfs={"/tmp": "exec,mode=1777"},
                    mem_limit=memory,
                    memswap_limit=memory,
                    pids_limit=MAX_PROCESSES,
                    mounts=mounts,
                    log_config={"Type": "none"},
                ),
            )["Id"]
            try:
                streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
                channel = ContainerChannel(self._api, container, self._api.attach_socket(container, streams))
                self._api.start(container)
            except BaseException:
                _remove(self._api, container)
                raise
        return channel

    def _tag(self, image: Image) -> str:
        tag = image.name if image.root is None else f"archdiff/{image.name.lower()}:{image.id}"
        if self._has(tag):
            return tag
        if image.root is None:
            raise UsageError(f"The Docker engine has no image {tag}. Build or pull it first; archdiff pulls nothing.")
        lock = self._settings.cache / f"docker-{image.name}"
        with explained(f"import the image {image.name}"), cache.locked(lock, self._display):
            if not self._has(tag):
                with self._display.task(f"Importing {image.name} into Docker"):
                    self._import(image, tag)
        return tag

    def _has(self, tag: str) -> bool:
        with explained("look up an image"):
            try:
                return bool(self._api.inspect_image(tag))
            except ImageNotFound:
                return False

    def _import(self, image: Image, tag: str) -> None:
        repository, _, version = tag.partition(":")
        assert image.root
        blocks = itertools.chain(archives.blocks(image.root), [archives.END])
        answer = self._api.import_image_from_data(blocks, repository, version, changes=[f"LABEL {LABEL}=image"])
        if not self._has(tag):
            raise OSError(answer.strip()[-300:])
        for older in self.images():
            if older.startswith(f"{repository}:") and older != tag:
                self.remove_image(older)

    def images(self) -> list[str]:
        with explained("list its images"):
            found = self._api.images(filters={"label": f"{LABEL}=image"})
        return sorted(tag for image in found for tag in image.get("RepoTags") or () if tag.startswith("archdiff/"))

    def remove_image(self, tag: str) -> bool:
        """Returns False if a container still uses it."""
        try:
            self._api.remove_image(tag)
        except DockerException:
            return False
        return True


class ContainerChannel(Channel):
    def __init__(self, api: Any, container: str, attachment: Any) -> None:
        super().__init__()
        self._api, self.container, self._attachment = api, container, attachment
        self._socket = getattr(attachment, "_sock", attachment)
        self._socket.setblocking(False)
        self._multiplexed = bytearray()
        self._closed = False

    def _readable(self) -> Sequence[int]:
        return [self._socket.fileno()]

    def _writable(self) -> int:
        return int(self._socket.fileno())

    def _read(self, descriptor: int) -> None:
        try:
            data = self._socket.recv(1 << 16)
        except (BlockingIOError, ssl.SSLWantReadError):
            return
        except OSError:
            data = b""
        self._ended = not data
        self._multiplexed += data
        while len(self._multiplexed) >= STREAM_HEADER.size:
            stream, size = STREAM_HEADER.unpack_from(self._multiplexed)
            end = STREAM_HEADER.size + size
            if len(self._multiplexed) < end:
                break
            if stream == STDOUT:
                self._received += self._multiplexed[STREAM_HEADER.size : end]
            else:
                self._add_stderr(bytes(self._multiplexed[STREAM_HEADER.size : end]))
            del self._multiplexed[:end]

    def _exit_status(self) -> int | None:
        with contextlib.suppress(DockerException, OSError):  # it may be gone already
            return int(self._api.wait(self.container, timeout=5)["StatusCode"])
        return None

    def _write(self, data: memoryview) -> int:
        try:
            return int(self._socket.send(data))
        except (ssl.SSLWantWriteError, ssl.SSLWantReadError):
            raise BlockingIOError from None

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            _remove(self._api, self.container)
            self._attachment.close()
            self._socket.close()


def _remove(api: Any, container: str) -> None:
    with contextlib.suppress(DockerException, OSError):
        api.remove_container(container, force=True)
    # The engine may have begun to remove it by itself.
    with contextlib.suppress(DockerException, OSError):
        api.wait(container, timeout=20, condition="removed")
