"""The container engines: an image's tree is imported, and its static QEMU is the entry point. Nothing is pulled."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import ssl
import struct
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from docker.errors import DockerException, NotFound
from docker.types import Mount

from archdiff.harness.config.settings import Settings
from archdiff.harness.engines.base import Channel, Launch
from archdiff.harness.engines.daemon import connect
from archdiff.harness.errors import HarnessError, Unavailable, UsageError
from archdiff.harness.images import archives, cache
from archdiff.harness.images.store import Image
from archdiff.harness.progress import Display

LABEL = "archdiff"
OWNER_LABEL = "archdiff.pid"
CACHE_LABEL = "archdiff.cache"
"""Tells the images of one user's cache from the others on a shared engine."""
EMPTY = "archdiff/empty:1"
OUTSIDE_QEMU = "/archdiff-qemu"
HEADROOM_MB = 1024
"""Above the worker's limit, so that the supervisor sees an overrun before the kernel does."""
STREAM_HEADER = struct.Struct(">BxxxI")
STDOUT = 1


class DockerEngine:
    """Docker, or Podman through the same API."""

    def __init__(self, settings: Settings, display: Display, choice: str = "docker") -> None:
        self._settings, self._display, self.daemon = settings, display, connect(choice, display)
        self.api, self.name, self.title = self.daemon.api, self.daemon.name, self.daemon.name.title()
        self._cache_id = hashlib.sha256(f"{os.getuid()}:{settings.cache.resolve()}".encode()).hexdigest()[:12]

    @contextlib.contextmanager
    def _explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (DockerException, OSError) as error:
            raise HarnessError(
                f"{self.title} cannot {doing}: {error}. Check that the engine runs, has room and lets you in, "
                "or use --engine qemu."
            ) from error

    def start(self, launch: Launch) -> Channel:
        image = launch.image
        prefix, binds = [], []
        if launch.emulated and image.outside_qemu:
            prefix = [OUTSIDE_QEMU, *launch.qemu_options]
            binds = [f"{image.outside_qemu}:{OUTSIDE_QEMU}:ro,z"]  # with the label that SELinux asks for
        elif launch.emulated:
            prefix = launch.qemu("")
        env = {"HOME": "/tmp", **launch.environment("")}
        if image.root is None:  # the user's image knows where its packages are
            env = {name: value for name, value in env.items() if name in launch.env or "PATH" not in name}
        return self._run(self.tag(image), [*prefix, image.python, *launch.arguments], env, self.daemon.nobody, binds)

    def confined(
        self, argv: Sequence[str], env: Mapping[str, str], readable: Collection[Path], writable: Collection[Path]
    ) -> Channel:
        """A program of this machine, in a container that has only those of its files, under their own names."""
        if not self.daemon.is_local:
            raise Unavailable(self._lacks_files())
        empty, paths = self.empty(), sorted({*readable, *writable})
        mounts = [Mount(str(path), str(path), type="bind", read_only=path not in writable) for path in paths]
        try:
            return self._run(empty, argv, {**env, "HOME": "/tmp", "TMPDIR": "/tmp"}, self.daemon.myself, mounts=mounts)
        except HarnessError as error:  # as when archdiff is itself in a container, beside the engine's
            raise Unavailable(f"{self._lacks_files()} ({error.__cause__})") from error

    def empty(self) -> str:
        """The tag of an image with no files."""
        if not self._has(EMPTY):
            with tempfile.TemporaryDirectory() as root:
                Path(root, "tmp").mkdir()
                self._import(Path(root), EMPTY, "empty", {LABEL: "empty"})
        return EMPTY

    def _lacks_files(self) -> str:
        return (
            f"{self.daemon} cannot run this machine's programs, and your model is loaded only in a container. "
            "Use an engine on this machine, or --engine qemu for a model that you trust."
        )

    def _run(
        self,
        tag: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        user: str,
        binds: Sequence[str] = (),
        mounts: Sequence[Mount] = (),
    ) -> Channel:
        with self._explained("start a container"):
            container = self.api.create_container(
                tag,
                entrypoint=list(argv[:1]),
                command=list(argv[1:]),
                environment=dict(env),
                user=user,
                working_dir="/tmp",
                # Not detached, so that its input closes when this process dies, and the guest then ends.
                stdin_open=True,
                labels={LABEL: "guest", OWNER_LABEL: str(os.getpid())},
                network_disabled=True,
                use_config_proxy=False,
                host_config=self.api.create_host_config(
                    auto_remove=True,
                    # A container's first process ignores its own signals, so a QEMU whose guest died would hang.
                    init=True,
                    network_mode="none",
                    cap_drop=["ALL"],
                    # SELinux lets no container read a home folder, and the system's files must keep their labels.
                    security_opt=["no-new-privileges", *["label=disable"] * bool(mounts)],
                    read_only=True,
                    tmpfs={"/tmp": "exec,mode=1777"},
                    binds=list(binds),
                    mounts=list(mounts),
                    log_config={"Type": "none"},
                    **self.daemon.limits(self._settings.memory_mb + HEADROOM_MB),
                ),
            )["Id"]
            try:
                streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
                channel = ContainerChannel(self.api, container, self.api.attach_socket(container, streams))
                self.api.start(container)
            except BaseException:
                _remove(self.api, container)
                raise
        return channel

    def tag(self, image: Image) -> str:
        tag = image.name if image.root is None else tag_of(image.name, image.id)
        if self._has(tag):
            return tag
        if image.root is None:
            raise UsageError(f"{self.title} has no image {tag}. Build or pull it first; archdiff pulls nothing.")
        with self._display.task(f"Importing {image.name} into {self.title}"):
            self._import(image.root, tag, image.name, {LABEL: "image", CACHE_LABEL: self._cache_id})
        for older in self.images():
            if older.partition(":")[0] == tag.partition(":")[0] and older != tag:
                self.remove_image(older)
        return tag

    def _has(self, tag: str) -> bool:
        with self._explained("look up an image"):
            try:
                return bool(self.api.inspect_image(tag))
            except NotFound:
                return False

    def _import(self, root: Path, tag: str, name: str, labels: Mapping[str, str]) -> None:
        lock = self._settings.cache / f"{self.name}-{name}"
        with self._explained(f"import the image {name}"), cache.locked(lock, self._display):
            if not self._has(tag):
                blocks = itertools.chain(archives.blocks(root), [archives.END])
                changes = [f"LABEL {key}={value}" for key, value in labels.items()]
                # With the tag in the name, since Podman 4 drops one that is given apart.
                answer = self.api.import_image_from_data(blocks, tag, changes=changes)
                if not self._has(tag):
                    raise OSError(answer.strip()[-300:])

    def images(self) -> list[str]:
        """Those that were imported from this cache. Podman puts a registry before their names."""
        with self._explained("list its images"):
            found = self.api.images(filters={"label": f"{CACHE_LABEL}={self._cache_id}"})
        tags = (tag for image in found for tag in image.get("RepoTags") or ())
        return sorted(tag[tag.index("archdiff/") :] for tag in tags if "archdiff/" in tag)

    def remove_image(self, tag: str) -> bool:
        """Returns False if it is not there, or a container still uses it."""
        try:
            self.api.remove_image(tag)
        except DockerException:
            return False
        return True


def tag_of(name: str, id: str) -> str:
    return f"archdiff/{name.lower()}:{id}"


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
