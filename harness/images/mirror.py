"""A Debian mirror. Trust runs from a key to the Release file, from there to a package list, and on to each package."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import io
import lzma
import tarfile
import threading
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pysequoia
import requests
from debian import deb822
from debian.arfile import ArError
from debian.debfile import DebFile
from packageurl.contrib.purl2url import get_download_url

from archdiff.harness.config.architectures import Architecture
from archdiff.harness.config.settings import Settings
from archdiff.harness.errors import HarnessError
from archdiff.harness.images import background
from archdiff.harness.images.packages import Package, PackageList
from archdiff.harness.progress import Display

DEBIANS_KEYS = (
    "b8b80b5b623eab6ad8775c45b7c5d7d6350947f8",  # Debian Archive Automatic Signing Key (12/bookworm), until 2031
    "04b54c3cdca79751b16bc6b5225629df75b188bd",  # Debian Archive Automatic Signing Key (13/trixie), until 2035
)
"""A suite is signed with its predecessor's key too. Add each new release's fingerprint."""
KEYRING_PACKAGE = "debian-archive-keyring"
# Unpacking the larger one takes a fifth of the time.
PACKAGE_LISTS: dict[str, Callable[[bytes], bytes]] = {
    "Packages.gz": gzip.decompress,
    "Packages.xz": lzma.decompress,
    "Packages": bytes,
}
ATTEMPTS = 3
TIMEOUTS = (10, 30)
MAX_LIST_BYTES = 256 << 20
CHECK_NETWORK = "Check the network, or name another mirror or suite with ARCHDIFF_MIRROR or ARCHDIFF_SUITE."


def default_address() -> str:
    """Where the package URL standard finds Debian. Signatures protect plain HTTP, which proxies can cache."""
    address = get_download_url("pkg:deb/debian/base-files@1?arch=all").partition("/pool/")[0]
    return str(address.replace("https:", "http:", 1))


def contents(deb: bytes) -> tarfile.TarFile:
    return DebFile(fileobj=io.BytesIO(deb)).data.tgz()


class Mirror:
    def __init__(self, settings: Settings, display: Display) -> None:
        self._settings, self._display = settings, display
        self._address = (settings.mirror or default_address()).rstrip("/")
        self._lock, self._connections = threading.Lock(), threading.local()
        self._releases: dict[str, deb822.Release] = {}
        self._lists_by_checksum: dict[str, PackageList] = {}
        self._keys: list[pysequoia.Cert] = []

    def packages(self, suite: str, arch: Architecture) -> PackageList:
        with self._lock:
            if suite not in self._releases:
                self._releases[suite] = self._release(suite, arch)
            return self._list_in(self._releases[suite], suite, arch)

    def download(self, package: Package) -> bytes:
        return self._verified(package.path, package.sha256, package.size)

    def _release(self, suite: str, arch: Architecture) -> deb822.Release:
        signed = self._get(f"dists/{suite}/InRelease", MAX_LIST_BYTES)
        self._keys = self._keys or self._own_keys() or self._debians_keys(signed, suite, arch)
        try:
            release = deb822.Release(pysequoia.verify(signed, lambda unused: self._keys).bytes)
        except Exception as error:  # it has no class of its own
            raise self._untrusted(suite) from error
        if suite not in (release.get("Codename"), release.get("Suite")):
            raise self._failure(f"dists/{suite}", f"It is signed as {release.get('Codename')}. {CHECK_NETWORK}")
        if "Valid-Until" in release and parsedate_to_datetime(release["Valid-Until"]).astimezone() < datetime.now(UTC):
            if not self._settings.allow_expired:
                raise HarnessError(
                    f"The mirror's Release file for {suite} has expired, and allow_expired is false. "
                    "Use a current mirror, or set allow_expired = true."
                )
            self._display.say(
                f"Warning: the mirror's Release file for {suite} has expired, as a snapshot's does. "
                "Going on with signatures checked; allow_expired = false forbids this."
            )
        return release

    def _own_keys(self) -> list[pysequoia.Cert]:
        path = self._settings.keyring
        if path is None:
            return []
        if not path.exists():
            raise HarnessError(f"The keyring {path} does not exist. Correct the setting.")
        files = [*path.glob("*.gpg"), *path.glob("*.asc")] if path.is_dir() else [path]
        if keys := _keys_in(file.read_bytes() for file in files):
            return keys
        raise HarnessError(f"The keyring {path} holds no OpenPGP key. Write it with `gpg --export`.")

    def _debians_keys(self, signed: bytes, suite: str, arch: Architecture) -> list[pysequoia.Cert]:
        """Nothing can be verified yet, so all but the keys with the known fingerprints is thrown away."""
        try:
            package = self._list_in(deb822.Release(signed), suite, arch).named(KEYRING_PACKAGE)
            if package is None:
                raise self._untrusted(suite)
            with contents(self.download(package)) as archive:
                files = (archive.extractfile(each) for each in archive if each.isfile() and "/keyrings/" in each.name)
                return [key for key in _keys_in(f.read() for f in files if f) if key.fingerprint in DEBIANS_KEYS]
        except (ValueError, KeyError, EOFError, OSError, lzma.LZMAError, tarfile.TarError, ArError) as error:
            raise self._untrusted(suite) from error

    def _list_in(self, release: deb822.Release, suite: str, arch: Architecture) -> PackageList:
        entries = {entry["name"]: entry for entry in release.get("SHA256", ())}
        failure = self._failure(f"{suite} for {arch.name}", f"Its Release file lists no such packages. {CHECK_NETWORK}")
        failures = []
        for name, unpack in PACKAGE_LISTS.items():
            if entry := entries.get(f"main/binary-{arch.debian}/{name}"):
                checksum, size = entry["sha256"], min(int(entry["size"]), MAX_LIST_BYTES)
                try:
                    if checksum not in self._lists_by_checksum:
                        data = self._verified(f"dists/{suite}/{entry['name']}", checksum, size)
                        self._lists_by_checksum[checksum] = PackageList(unpack(data))
                    return self._lists_by_checksum[checksum]
                except HarnessError as error:  # a mirror need not carry every form that is listed
                    failures.append(error)
        raise [*failures, failure][0]

    def _verified(self, path: str, sha256: str, size: int) -> bytes:
        data = self._get(path, size)
        if hashlib.sha256(data).hexdigest() != sha256:
            raise self._failure(
                path,
                "Its checksum is not the signed one. If the mirror is being updated, try again later; "
                "otherwise name another with ARCHDIFF_MIRROR.",
            )
        return data

    def _get(self, path: str, limit: int) -> bytes:
        for _ in range(ATTEMPTS):
            background.check()
            try:
                return self._read(path, limit)
            except OSError as error:
                cause = error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        reason = f"HTTP status {status}" if status else cause.strerror or type(cause).__name__
        raise self._failure(path, f"{CHECK_NETWORK} ({reason})") from cause

    def _read(self, path: str, limit: int) -> bytes:
        address = urlsplit(self._address)
        if address.scheme in ("copy", "file"):
            return Path(unquote(address.path), path).read_bytes()
        if not hasattr(self._connections, "session"):
            self._connections.session = requests.Session()
        data = bytearray()
        get = partial(self._connections.session.get, headers={"Accept-Encoding": "identity"}, timeout=TIMEOUTS)
        with get(f"{self._address}/{path}", stream=True) as response:
            response.raise_for_status()
            for block in response.iter_content(1 << 17):
                background.check()
                data += block
                if len(data) > limit:
                    break  # it then fails its check
        return bytes(data)

    def _untrusted(self, suite: str) -> HarnessError:
        return self._failure(suite, "Its signature is not trusted: name the mirror's keyring with ARCHDIFF_KEYRING.")

    def _failure(self, what: str, advice: str) -> HarnessError:
        address = urlsplit(self._address)
        without_password = self._address.replace(f":{address.password}@", "@") if address.password else self._address
        mirror = f"the Debian mirror {without_password}" if self._settings.mirror else "Debian's mirror"
        return HarnessError(f"Cannot get {what} from {mirror}. {advice}")


def _keys_in(files: Iterable[bytes]) -> list[pysequoia.Cert]:
    keys = []
    for data in files:
        with contextlib.suppress(Exception):  # it has no class of its own
            keys += pysequoia.Cert.split_bytes(data)
    return keys
