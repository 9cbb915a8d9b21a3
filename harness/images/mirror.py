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

import pysequoia
from debian import deb822
from debian.arfile import ArError
from debian.debfile import DebFile
from packageurl.contrib.purl2url import get_download_url

from archdiff.harness.config.architectures import Architecture
from archdiff.harness.config.settings import Settings
from archdiff.harness.errors import HarnessError
from archdiff.harness.images.downloads import Absent, Source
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
MAX_LIST_BYTES = 256 << 20
FORBIDDEN = 403
"""What S3 says of a file that it lacks."""
CHECK_NETWORK = "Check the network, or name another mirror or suite with ARCHDIFF_MIRROR or ARCHDIFF_SUITE."


class NotThere(HarnessError):
    """The mirror answers, and has no such suite, or none for that architecture."""


class OutOfStep(HarnessError):
    """A file is gone, or is not the one that the Release file promised. That happens while a mirror is updated."""


def default_address() -> str:
    """Where the package URL standard finds Debian."""
    return str(get_download_url("pkg:deb/debian/base-files@1?arch=all").partition("/pool/")[0])


def contents(deb: bytes) -> tarfile.TarFile:
    return DebFile(fileobj=io.BytesIO(deb)).data.tgz()


class Mirror:
    def __init__(self, settings: Settings, display: Display, impatient: bool = False) -> None:
        self._settings, self._display, self._impatient = settings, display, impatient
        self._source = Source(settings.mirror or default_address(), impatient)
        self._lock = threading.Lock()
        self._releases: dict[str, deb822.Release] = {}
        """Kept until a file does not fit, so that a target and its control get the same versions."""
        self._outdated: set[str] = set()
        self._lists_by_checksum: dict[str, PackageList] = {}
        self._keys: list[pysequoia.Cert] = []
        self._has_warned = False

    def packages(self, suite: str, arch: Architecture) -> PackageList:
        with self._lock:
            if suite not in self._releases:
                self._releases[suite] = self._release(suite, arch)
            return self._list_in(self._releases[suite], suite, arch)

    def download(self, package: Package) -> bytes:
        return self._verified(package.path, package.sha256, package.size)

    def forget(self, suites: Iterable[str]) -> None:
        """Their Release files are read again, and not from a proxy's cache."""
        with self._lock:
            for suite in suites:
                self._releases.pop(suite, None)
                self._outdated.add(suite)

    def _release(self, suite: str, arch: Architecture) -> deb822.Release:
        signed, is_over_https = self._signed_release(suite)
        self._keys = self._keys or self._own_keys() or self._debians_keys(signed, suite, arch)
        try:
            release = deb822.Release(pysequoia.verify(signed, lambda unused: self._keys).bytes)
        except Exception as error:  # it has no class of its own
            raise self._untrusted(suite) from error
        if suite not in (release.get("Codename"), release.get("Suite")):
            raise self._failure(f"dists/{suite}", f"It is signed as {release.get('Codename')}. {CHECK_NETWORK}")
        if "Valid-Until" in release and parsedate_to_datetime(release["Valid-Until"]).astimezone() < datetime.now(UTC):
            self._accept_expired(suite, is_over_https)
        return release

    def _signed_release(self, suite: str) -> tuple[bytes, bool]:
        path, anew = f"dists/{suite}/InRelease", suite in self._outdated
        try:
            try:
                return self._source.read(path, MAX_LIST_BYTES, anew)
            except OSError as error:
                if self._settings.mirror or isinstance(error, Absent) or self._impatient:
                    raise
                # Some networks have only a proxy for plain HTTP. Signatures protect that until they expire.
                plain = Source(self._source.address.replace("https:", "http:", 1))
                answer, self._source = plain.read(path, MAX_LIST_BYTES, anew), plain
                return answer
        except OSError as error:
            raise self._unreadable(path, error, NotThere) from error

    def _accept_expired(self, suite: str, is_over_https: bool) -> None:
        expired = f"The mirror's Release file for {suite} has expired"
        if not self._settings.allow_expired:
            raise HarnessError(
                f"{expired}, and allow_expired is false. Use a current mirror, or set allow_expired = true."
            )
        if not (is_over_https or self._settings.mirror):
            raise HarnessError(
                f"{expired}, and it could be had only over plain HTTP, where anyone on the way can replay an old one. "
                "Let HTTPS through (see https_proxy and REQUESTS_CA_BUNDLE), or name a mirror that you trust with "
                "ARCHDIFF_MIRROR."
            )
        if not self._has_warned:
            self._has_warned = True
            self._display.say(
                f"Warning: the mirror's Release file for {suite} has expired, as a snapshot's does. "
                "Going on with signatures checked; allow_expired = false forbids this."
            )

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
        if suite != self._settings.suite:  # experimental has no keyring
            suite = self._settings.suite
            signed = self._signed_release(suite)[0]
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
        folder, failures = f"main/binary-{arch.debian}", []
        for name, unpack in PACKAGE_LISTS.items():
            if (entry := entries.get(f"{folder}/{name}")) is None:
                continue
            checksum, size = entry["sha256"], min(int(entry["size"]), MAX_LIST_BYTES)
            # Under its checksum, a list outlives the mirror's next update.
            for file in [f"by-hash/SHA256/{checksum}"] * (release.get("Acquire-By-Hash") == "yes") + [name]:
                try:
                    if checksum not in self._lists_by_checksum:
                        data = self._verified(f"dists/{suite}/{folder}/{file}", checksum, size)
                        self._lists_by_checksum[checksum] = PackageList(unpack(data))
                    return self._lists_by_checksum[checksum]
                except HarnessError as error:  # a mirror need not carry every form that is listed
                    if not isinstance(error, OutOfStep) and getattr(error.__cause__, "errno", None) != FORBIDDEN:
                        raise
                    failures += [error] * (file == name)
        advice = f"Its Release file lists no such packages. {CHECK_NETWORK}"
        raise [*failures, self._failure(f"{suite} for {arch.name}", advice, NotThere)][0]

    def _verified(self, path: str, sha256: str, size: int) -> bytes:
        try:
            data, _ = self._source.read(path, size, anew=bool(self._outdated))
        except OSError as error:
            raise self._unreadable(path, error, OutOfStep) from error
        if hashlib.sha256(data).hexdigest() != sha256:
            raise self._failure(
                path,
                "Its checksum is not the signed one. If the mirror is being updated, try again later; "
                "otherwise name another with ARCHDIFF_MIRROR.",
                OutOfStep,
            )
        return data

    def _unreadable(self, path: str, error: OSError, if_absent: type[HarnessError]) -> HarnessError:
        reason = error.strerror or type(error).__name__
        return self._failure(
            path, f"{CHECK_NETWORK} ({reason})", if_absent if isinstance(error, Absent) else HarnessError
        )

    def _untrusted(self, suite: str) -> HarnessError:
        return self._failure(suite, "Its signature is not trusted: name the mirror's keyring with ARCHDIFF_KEYRING.")

    def _failure(self, what: str, advice: str, kind: type[HarnessError] = HarnessError) -> HarnessError:
        mirror = f"the Debian mirror {self._source.address}" if self._settings.mirror else "Debian's mirror"
        return kind(f"Cannot get {what} from {mirror}. {advice}")


def _keys_in(files: Iterable[bytes]) -> list[pysequoia.Cert]:
    keys = []
    for data in files:
        with contextlib.suppress(Exception):  # it has no class of its own
            keys += pysequoia.Cert.split_bytes(data)
    return keys
