"""The images and host tools in the cache, by recipe."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.version import Version

from archdiff.harness.config import architectures, distributions
from archdiff.harness.config.architectures import Architecture
from archdiff.harness.config.distributions import WEB_PACKAGE, Pin
from archdiff.harness.config.settings import Settings
from archdiff.harness.config.targets import Target
from archdiff.harness.errors import HarnessError, Unavailable, UsageError
from archdiff.harness.guest.adapter import Tool
from archdiff.harness.images import background, cache, maven, npm, releases, slim, tree, wheels
from archdiff.harness.images.releases import Python
from archdiff.harness.progress import Display, Update

if TYPE_CHECKING:
    from archdiff.harness.images.debian import Build, Debian

LAYOUT = 2
"""Part of every recipe. Raise it when a change here makes cached images wrong."""
BASE_PACKAGES = ("python3", "python3-numpy", "libc-bin")
WHEELS_PACKAGES = ("python3", "libstdc++6", "zlib1g", "libc-bin")
"""What a manylinux wheel takes for granted."""
QEMU = "usr/local/bin/qemu"
WHEELS = "opt/wheels"
JARS = "opt/jars"


@dataclass(frozen=True)
class Recipe:
    name: str
    arch: Architecture
    packages: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()
    own_wheels: tuple[Path, ...] = ()
    pin: Pin | None = None
    own_libraries: tuple[Path, ...] = ()
    jars: Pin | None = None


@dataclass(frozen=True)
class Image:
    """A root file system that holds Python, or with `root` None an image that the Docker engine already has."""

    name: str
    arch: Architecture
    root: Path | None
    id: str = ""
    python: str = "/usr/bin/python3"
    outside_qemu: Path | None = None
    """For the user's own builds. Stock images hold their QEMU."""
    facts: dict[str, Any] = field(default_factory=dict)


class ImageStore:
    def __init__(self, settings: Settings, display: Display) -> None:
        self._settings = settings
        self._display = display if isinstance(display, background.Relay) else background.Relay(display)
        self.folder = settings.cache / "images"
        self.outdated: set[str] = set()
        """The ids of entries that are built again when they are asked for."""

    @cached_property
    def _debian(self) -> Debian:
        from archdiff.harness.images.debian import Debian  # a run that builds nothing saves its imports

        return Debian(self._settings, self._display)

    def releases(self, tool: type[Tool], target: Target) -> list[str]:
        """The final releases that `Target.pinned` can install there, oldest first."""
        published, distribution = releases.releases(tool, target), distributions.require(tool)
        if not (target.takes_pins and target.pinned(tool, "0").takes_debians_release):
            return published
        debians = (each.release for each in self._debian.builds(distribution.debian, target.arch))
        return [str(each) for each in sorted({*map(Version, published), *debians})]

    def newest_in_debian(self, package: str, arch: Architecture) -> Version | None:
        """Nobody has asked for it, so a mirror that fails is not waited for."""
        from archdiff.harness.images.debian import Debian

        debian = Debian(self._settings, self._display, impatient=True)
        return max((each.release for each in debian.builds(package, arch, older_too=False)), default=None)

    def folder_of(self, recipe: Recipe) -> Path:
        try:
            own = [
                hashlib.sha256(path.read_bytes()).hexdigest() for path in (*recipe.own_wheels, *recipe.own_libraries)
            ]
        except OSError as error:
            raise UsageError(f"Cannot read {error.filename}: {error.strerror}. Correct the target's path.") from error
        own += [path.name for path in recipe.own_libraries]
        own += recipe.jars.requirements if recipe.jars else ()
        if recipe.pin:
            debians = [sorted(recipe.packages)] * recipe.pin.debian_first
            return self._pinned_folder(recipe.arch.name, recipe.pin, *debians)
        return self._folder(f"{recipe.arch.name}-{recipe.name}", sorted(recipe.packages), sorted(recipe.wheels), own)

    def image(self, recipe: Recipe, self_check: Callable[[Image], dict[str, Any]]) -> Image:
        """Builds the image if need be. It enters the cache only after `self_check`, which returns what it saw."""

        def build(root: Path) -> dict[str, Any]:
            title = f"Building the {recipe.arch.name} image for {recipe.name}"
            with self._display.task(title) as update, background.Pool(1) as pool:
                qemu = pool.submit(self.qemu, recipe.arch)
                facts = (self._fill_pinned if recipe.pin else self._fill_usual)(root, recipe, update)
                (root / QEMU).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(self._display.result(qemu), root / QEMU)
                update("checking the image and compiling its bytecode", 0.9)
                return (
                    facts
                    | {"qemu": self._qemu_entry().facts["packages"].get("qemu-user", "")}
                    | {"self_check": self_check(Image(recipe.name, recipe.arch, root))}
                )

        entry = self._ensure(self.folder_of(recipe), build)
        return Image(entry.folder.name, recipe.arch, entry.root, entry.facts["id"], facts=entry.facts)

    def _fill_usual(self, root: Path, recipe: Recipe, update: Update) -> dict[str, Any]:
        """A rolling suite gets a new Python months before some runtimes have a wheel for it."""
        try:
            return self._fill(root, recipe, update, self._settings.suite)
        except Unavailable:
            if not recipe.wheels or recipe.own_wheels:
                raise
        cache.remove(root)
        root.mkdir()
        return self._fill(root, recipe, update, releases.DEBIANS_PYTHONS[-1].suite)

    def _fill(self, root: Path, recipe: Recipe, update: Update, suite: str) -> dict[str, Any]:
        jars = self.jars(recipe.jars, recipe.arch) if recipe.jars else None  # first, since Maven may be missing
        # The user's wheels may link any library that Debian's runtime brings.
        is_spared = slim.is_spared if not recipe.own_wheels else lambda package, by: False
        names = [*BASE_PACKAGES, *recipe.packages]
        packages = self._debian.extract(recipe.arch, names, root, update, suite, is_spared)
        slim.loosen_opencv_binding(root, recipe.arch)
        tree.make_runnable(root, recipe.arch)
        if jars:
            tree.mirror(jars.root, root / JARS)
            tree.link_java(root)
        for library in recipe.own_libraries:
            tree.add_library(root, recipe.arch, library)
        python = (root / "usr/bin/python3").resolve().name.removeprefix("python")
        glibc = next((each.glibc for each in releases.DEBIANS_PYTHONS if each.suite == suite), wheels.NEWEST_GLIBC)
        options = wheels.platform_options(recipe.arch, python, glibc)
        what = f"Python {python} on {recipe.arch.name}"
        installed = {}
        if recipe.wheels:
            installed = wheels.install(recipe.wheels, root / WHEELS, options, update, what)
        if recipe.own_wheels:
            # Their dependencies rarely have wheels for a foreign architecture, and Debian's are there.
            own = [str(path) for path in recipe.own_wheels]
            installed = wheels.install(own, root / WHEELS, [*options, "--no-deps"], update, what)
        return {
            "arch": recipe.arch.name,
            "tool": recipe.name,
            "suite": suite,
            "packages": packages,
            "wheels": installed,
        } | ({"pin": str(recipe.jars)} if jars else {})

    def _fill_pinned(self, root: Path, recipe: Recipe, update: Update) -> dict[str, Any]:
        """From the release's wheel or from the Debian suite that has it, whichever the pin prefers and there is."""
        arch, pin = recipe.arch, recipe.pin
        assert pin
        wheel, package, others = pin.distribution.name, pin.distribution.debian, []
        has_wheel = (wheels.fits(wheel, pin.version, each.pip_options(arch)) for each in releases.DEBIANS_PYTHONS)
        asks_debian = package and (pin.debian_first or not any(has_wheel))
        for build in self._debian.builds(package, arch) if asks_debian else ():
            if build.release == pin.version:
                return self._fill_from_suite(root, recipe, update, build)
            others.append(build.release)
        python = releases.python_for(pin, arch, releases.DEBIANS_PYTHONS, others)
        return self._fill_from_wheel(root, recipe, update, python)

    def _fill_from_suite(self, root: Path, recipe: Recipe, update: Update, build: Build) -> dict[str, Any]:
        """An older suite may lack a companion, such as ml_dtypes. The guest then says what it cannot run."""
        name, suites = build.package.partition("=")[0], self._debian.suites_under(build.suite)
        others = [each for each in recipe.packages if each != name and self._debian.has(each, suites, recipe.arch)]
        facts = self._fill(root, replace(recipe, packages=(build.package, *others)), update, build.suite)
        return facts | {"pin": str(recipe.pin)}

    def _fill_from_wheel(self, root: Path, recipe: Recipe, update: Update, python: Python) -> dict[str, Any]:
        """The newest Debian's Python is too new for most releases. They share an older one through hard links."""
        arch, pin = recipe.arch, recipe.pin
        assert pin

        def build(base: Path) -> dict[str, Any]:
            packages = self._debian.extract(arch, WHEELS_PACKAGES, base, update, python.suite)
            tree.make_runnable(base, arch)
            return {"arch": arch.name, "suite": python.suite, "packages": packages}

        base = self._ensure(self._folder(f"{arch.name}-python{python.version}"), build)
        tree.mirror(base.root, root)
        what = f"Python {python.version} on {arch.name}"
        installed = wheels.install(pin.requirements, root / WHEELS, python.pip_options(arch), update, what)
        return base.facts | {"tool": recipe.name, "wheels": installed, "pin": str(pin)}

    def pinned_environment(self, pin: Pin) -> cache.Entry:
        """That release for this machine's Python, kept apart from archdiff's own packages."""
        python, host = releases.OWN_PYTHON, architectures.host()

        def build(root: Path) -> dict[str, Any]:
            options = releases.python_for(pin, host, [python]).pip_options(host)
            with self._display.task(f"Installing {pin}") as update:
                installed = wheels.install(pin.requirements, root, options, update, f"Python {python.version}")
            return {"wheels": installed, "pin": str(pin)}

        return self._ensure(self._pinned_folder(f"python{python.version}", pin), build)

    def jars_folder(self, pin: Pin, arch: Architecture) -> Path:
        return self._pinned_folder(f"jars-{arch.name}", pin)

    def jars(self, pin: Pin, arch: Architecture) -> cache.Entry:
        def build(root: Path) -> dict[str, Any]:
            with self._display.task(f"Fetching {pin} for {arch.name} with Maven") as update:
                maven.install(pin.requirements, arch, root, update)
            return {"arch": arch.name, "pin": str(pin)}

        return self._ensure(self.jars_folder(pin, arch), build)

    def web_folder(self, pin: Pin) -> Path:
        return self._folder(f"wasm32-{WEB_PACKAGE}-{pin.version}")

    def web_package(self, pin: Pin) -> cache.Entry:
        """A folder with that release of onnxruntime-web in its node_modules."""

        def build(root: Path) -> dict[str, Any]:
            with self._display.task(f"Installing {WEB_PACKAGE} {pin.version} with npm"):
                npm.install(WEB_PACKAGE, str(pin.version), root)
            return {"arch": architectures.WASM32.name, "pin": str(pin)}

        return self._ensure(self.web_folder(pin), build)

    def _pinned_folder(self, place: str, pin: Pin, *more: object) -> Path:
        return self._folder(f"{place}-{pin.distribution.name}-{pin.version}".replace("+", "-"), pin.requirements, *more)

    def self_contained(self, image: Image) -> Image:
        """The user's tree, or if it has absolute links a mirror of it in which they are relative."""
        source = image.root
        if source is None or not tree.absolute_links(source):
            return image

        def build(root: Path) -> dict[str, Any]:
            for older in self.folder.glob(f"{image.name}-{'?' * len(image.id)}"):
                cache.remove(older)
            tree.mirror(source, root)
            tree.make_links_relative(root)
            return {}

        return replace(image, root=self._ensure(self.folder / f"{image.name}-{image.id}", build).root)

    def qemu(self, arch: Architecture) -> Path:
        return self._qemu_entry().root / f"qemu-{arch.qemu}"

    def _qemu_entry(self) -> cache.Entry:
        def build(root: Path) -> dict[str, Any]:
            unpacked = root.parent / "unpacked"
            programs = {f"usr/bin/qemu-{name}{end}" for name in names for end in ("", "-static")}
            with self._display.task("Fetching QEMU") as update:
                versions = self._debian.extract(
                    architectures.host(), [self._qemu_package], unpacked, update, wanted=programs.__contains__
                )
            for arch in architectures.ARCHITECTURES:
                found = [
                    *unpacked.glob(f"usr/bin/qemu-{arch.qemu}"),
                    *unpacked.glob(f"usr/bin/qemu-{arch.qemu}-static"),
                ]
                if not found:
                    raise HarnessError(f"Debian's {self._qemu_package} has no QEMU for {arch.name}. Try another suite.")
                found[0].resolve().rename(root / f"qemu-{arch.qemu}")
            cache.remove(unpacked)
            return {"packages": {"qemu-user": versions.get(self._qemu_package, "")}}

        names = [arch.qemu for arch in architectures.ARCHITECTURES]
        return self._ensure(self._folder("qemu", names), build)

    @property
    def _qemu_package(self) -> str:
        """qemu-user is linked statically from trixie on."""
        return "qemu-user-static" if self._settings.suite in ("bullseye", "bookworm") else "qemu-user"

    def host_tools(self, packages: Sequence[str]) -> dict[str, Any]:
        """Debian programs for this machine, such as a cross linker: their root, and the prefix that runs them."""
        host = architectures.host()

        def build(root: Path) -> dict[str, Any]:
            with self._display.task(f"Fetching {', '.join(packages)}") as update:
                versions = self._debian.extract(host, packages, root, update)
            tree.make_runnable(root, host)
            return {"packages": versions}

        root = self._ensure(self._folder(f"tools-{packages[0]}", sorted(packages)), build).root
        return {"root": str(root), "launcher": tree.launcher(root, host)}

    def environment(self, name: str, requirements: Sequence[str], python: str) -> Path:
        """A folder of packages for this machine's Python that is kept apart from archdiff's own."""

        def build(root: Path) -> dict[str, Any]:
            with self._display.task(f"Installing the environment for {name}") as update:
                return {"wheels": wheels.install(requirements, root, ["--compile"], update, f"Python {python}")}

        return self._ensure(self._folder(f"environment-{name}", sorted(requirements), python), build).root

    def entries(self) -> Iterator[tuple[Path, cache.Entry | None]]:
        """Every folder in the cache, with None for one that is damaged or half built."""
        for folder in sorted(path for path in self.folder.glob("*") if path.is_dir()):
            yield folder, None if ".partial-" in folder.name else cache.read(folder)

    @property
    def made_for(self) -> str:
        """Names the settings on which every folder's name depends."""
        return self._folder("").name.strip("-")

    def _ensure(self, folder: Path, build: Callable[[Path], dict[str, Any]]) -> cache.Entry:
        return cache.ensure(
            folder, lambda root: build(root) | {"made_for": self.made_for}, self._display, self.outdated
        )

    def _folder(self, name: str, *ingredients: object) -> Path:
        recipe = (LAYOUT, architectures.host().name, self._settings.suite, self._settings.mirror, *ingredients)
        return self.folder / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"


def own_rootfs(root: Path, arch: Architecture, python: str, qemu: Path | None) -> Image:
    if not root.is_dir():
        raise UsageError(f"The root file system {root} is not a folder. Unpack it, or correct the target's rootfs.")
    stamps = [(name, cache.stamp(info)) for name, info in sorted(cache.walk(root))]
    name = f"rootfs-{hashlib.sha256(bytes(root)).hexdigest()[:10]}"
    return Image(name, arch, root, hashlib.sha256(repr(stamps).encode()).hexdigest()[:12], python, qemu)
