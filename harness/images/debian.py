"""Extracts Debian packages into a folder with mmdebstrap. That needs no root and runs no foreign code."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from archdiff.harness.config import architectures
from archdiff.harness.config.architectures import Architecture
from archdiff.harness.config.settings import Settings
from archdiff.harness.errors import HarnessError, Unavailable
from archdiff.harness.images import cache, programs
from archdiff.harness.progress import Display, Update

KEYRING = "usr/share/keyrings/debian-archive-keyring.gpg"
# Each release is signed by its predecessor's key too, so an old keyring can climb to today's.
KEYRING_LADDER = ("oldoldstable", "oldstable", "stable")
UNTRUSTED = re.compile(r"NO_PUBKEY|is not signed|Missing key|signatures couldn't be verified")
MISSING_PACKAGE = re.compile(r"Unable to locate package|no installation candidate|unmet dependencies|held broken", re.I)
APT_OPTIONS = ('Acquire::Retries "3"', 'Acquire::http::Timeout "30"', 'APT::Sandbox::User "root"')


class Debian:
    def __init__(self, settings: Settings, display: Display) -> None:
        self._settings, self._display = settings, display
        self._expired = False
        self._newer_keyring: Path | None = None

    def extract(self, arch: Architecture, packages: Sequence[str], root: Path, update: Update) -> dict[str, str]:
        """Fills `root` with the packages and their dependencies, and returns their versions."""
        suite = self._settings.suite
        try:
            try:
                return self._extract(suite, arch, packages, root, self._keyring, update)
            except programs.ProgramFailed as error:
                if self._settings.keyring or self._newer_keyring or not UNTRUSTED.search(error.output):
                    raise
                folder = self._settings.cache / "images" / f"keyring-{suite}"
                self._newer_keyring = cache.ensure(folder, self._climb, self._display).root / KEYRING
                return self._extract(suite, arch, packages, root, self._keyring, update)
        except programs.ProgramFailed as error:
            if MISSING_PACKAGE.search(error.output):
                raise Unavailable(f"Debian {suite} cannot install {', '.join(packages)} on {arch.name}.") from error
            mirror = f"the Debian mirror {self._settings.mirror}" if self._settings.mirror else "Debian's mirror"
            fix = "Check the network, or name another mirror or suite with ARCHDIFF_MIRROR or ARCHDIFF_SUITE."
            if UNTRUSTED.search(error.output):
                fix = "Its signature is not trusted: name the mirror's keyring with ARCHDIFF_KEYRING."
            raise HarnessError(f"Cannot get {suite} for {arch.name} from {mirror}. {fix} ({error.gist})") from error

    @property
    def _keyring(self) -> Path:
        if self._settings.keyring and not self._settings.keyring.exists():
            raise HarnessError(f"The keyring {self._settings.keyring} does not exist. Correct the setting.")
        return self._settings.keyring or self._newer_keyring or self._tools / KEYRING

    def _extract(
        self, suite: str, arch: Architecture, packages: Sequence[str], root: Path, keyring: Path, update: Update
    ) -> dict[str, str]:
        while True:
            cache.remove(root)
            try:
                self._mmdebstrap(suite, arch, packages, root, keyring, update)
                break
            except programs.ProgramFailed as error:
                if self._expired or "is expired" not in error.output:
                    raise
                if not self._settings.allow_expired:
                    raise HarnessError(
                        f"The mirror's Release file for {suite} has expired, and allow_expired is false. "
                        "Use a current mirror, or set allow_expired = true."
                    ) from error
                self._display.say(
                    f"Warning: the mirror's Release file for {suite} has expired, as a snapshot's does. "
                    "Going on with signatures checked; allow_expired = false forbids this."
                )
                self._expired = True
        names = (deb.name.split("_") for deb in sorted(root.glob("var/cache/apt/archives/*.deb")))
        versions = {name: unquote(version) for name, version, _ in names}
        for folder in ("var/cache", "var/lib/apt", "etc/apt"):
            cache.remove(root / folder)
        return versions

    def _mmdebstrap(
        self, suite: str, arch: Architecture, packages: Sequence[str], root: Path, keyring: Path, update: Update
    ) -> None:
        total = fetched = 0

        def on_line(line: str) -> None:
            nonlocal total, fetched
            if found := re.search(r"(\d+) newly installed", line):
                total, fetched = int(found[1]), 0
            elif line.startswith("Get:") and total:
                fetched += 1
                update(f"downloading package {fetched} of {total}", 0.6 * min(fetched / total, 1))
            elif line.startswith("I: extracting"):
                update(f"extracting {total} packages", 0.6)

        options = [*APT_OPTIONS, *(['Acquire::Check-Valid-Until "false"'] if self._expired else [])]
        perl_folders = ("usr/share/perl5", "usr/share/perl/*", "usr/lib/*/perl/*", "usr/lib/*/perl5/*")
        argv: list[str | Path] = [
            *("perl", *(f"-I{folder}" for pattern in perl_folders for folder in self._tools.glob(pattern))),
            *(self._tools / "usr/bin/mmdebstrap", "--verbose", "--mode=chrootless", "--variant=extract"),
            *(f"--arch={arch.debian}", f"--keyring={keyring}", f"--include={','.join(packages)}"),
            *(f"--skip={step}" for step in ("check/signed-by", "check/chrootless", "essential/unlink", "cleanup")),
            *(f"--aptopt={option}" for option in options),
            *(suite, str(root), *([self._settings.mirror] if self._settings.mirror else [])),
        ]
        update("reading the package lists", 0)
        programs.run(argv, on_line=on_line, name="mmdebstrap")

    @cached_property
    def _tools(self) -> Path:
        return cache.ensure(self._settings.cache / "images" / "mmdebstrap", self._fetch_tools, self._display).root

    def _fetch_tools(self, root: Path) -> dict[str, Any]:
        """Takes mmdebstrap and Debian's keyring from the host's own apt sources, into private folders."""
        with tempfile.TemporaryDirectory(dir=root.parent) as name, self._display.task("Fetching mmdebstrap"):
            work = Path(name)
            for folder in ("lists/partial", "cache/archives/partial"):
                (work / folder).mkdir(parents=True)
            # The host's hooks and its extra indexes would only cost time or need root.
            (work / "apt.conf").write_text(
                "#clear APT::Update::Post-Invoke-Success;\n#clear APT::Update::Post-Invoke;\n"
                "#clear APT::Update::Pre-Invoke;\n#clear Acquire::IndexTargets::deb::DEP-11;\n"
                'Debug::NoLocking "true";\nAcquire::Languages "none";\n' + "".join(f"{o};\n" for o in APT_OPTIONS)
            )
            apt = ["apt-get", "-q", "-c", f"{work}/apt.conf"]
            apt += ["-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}/cache"]
            install = ["install", "--yes", "--download-only", "--reinstall", "--no-install-recommends"]
            failures = []
            # One broken third-party source fails the update, but need not stop the download.
            for step in (["update"], [*install, "mmdebstrap", "debian-archive-keyring"]):
                try:
                    programs.run([*apt, *step])
                except programs.ProgramFailed as error:
                    failures.append(error.gist)
            debs = sorted(work.glob("cache/archives/*.deb"))
            for deb in debs:
                programs.run(["dpkg-deb", "--extract", deb, root])
            if not ((root / "usr/bin/mmdebstrap").exists() and (root / KEYRING).exists()):
                raise HarnessError(
                    "Cannot get mmdebstrap and debian-archive-keyring from this machine's apt sources. "
                    f"Check the network; on Ubuntu, enable the universe component. ({' '.join(failures)})"
                )
            return {"packages": {deb.name.split("_")[0]: unquote(deb.name.split("_")[1]) for deb in debs}}

    def _climb(self, root: Path) -> dict[str, Any]:
        keyring, versions = root / KEYRING, {}
        keyring.parent.mkdir(parents=True)
        shutil.copyfile(self._tools / KEYRING, keyring)
        step = root.parent / "step"
        with self._display.task("Updating Debian's keyring") as update:
            for suite in KEYRING_LADDER:
                try:
                    versions = self._extract(
                        suite, architectures.host(), ["debian-archive-keyring"], step, keyring, update
                    )
                except programs.ProgramFailed:
                    continue
                shutil.copyfile(step / KEYRING, keyring)
        cache.remove(step)
        if not versions:
            raise HarnessError("The mirror's signature is not trusted. Name its keyring with ARCHDIFF_KEYRING.")
        return {"packages": versions}
