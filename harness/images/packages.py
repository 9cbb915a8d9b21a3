"""A Debian package list, and which of its packages others need."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from debian.deb822 import Deb822, PkgRelation
from debian.debian_support import Version, version_compare

NAME = re.compile(rb"^Package: (\S+)", re.M)
ORDERS = {"<<": (-1,), "<=": (-1, 0), "=": (0,), ">=": (0, 1), ">>": (1,)}

IsSpared = Callable[[str, str], object]
"""Whether a package is left out, given its name and that of the package that depends on it."""


class Unsatisfiable(Exception):
    pass


@dataclass(frozen=True)
class Wish:
    name: str
    version: tuple[str, str] | None = None

    def fits(self, package: Package) -> bool:
        if package.name != self.name:
            return self.name in package.provides
        return not self.version or _sign(version_compare(package.version, self.version[1])) in ORDERS[self.version[0]]


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    path: str
    size: int
    sha256: str
    depends: tuple[tuple[Wish, ...], ...]
    """Of each group, one is enough."""
    provides: frozenset[str]

    @classmethod
    def parse(cls, stanza: bytes) -> Package:
        fields = Deb822(stanza)
        depends = (*_groups(fields.get("Pre-Depends", "")), *_groups(fields.get("Depends", "")))
        provides = frozenset(group[0].name for group in _groups(fields.get("Provides", "")))
        file = fields["Filename"], int(fields["Size"]), fields["SHA256"]
        return cls(fields["Package"], fields["Version"], *file, depends, provides)


def _groups(text: str) -> list[tuple[Wish, ...]]:
    groups = PkgRelation.parse_relations(text) if text else []
    return [tuple(Wish(each["name"], each["version"]) for each in group) for group in groups]


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


class PackageList:
    """An image needs a hundred of its 60,000 stanzas, so only those are parsed."""

    def __init__(self, text: bytes) -> None:
        self._stanzas: dict[str, list[bytes]] = defaultdict(list)
        for stanza in text.split(b"\n\n"):
            if found := NAME.search(stanza):
                self._stanzas[found[1].decode()].append(stanza)

    @cached_property
    def _providers(self) -> dict[str, list[str]]:
        providers = defaultdict(list)
        for name, stanzas in self._stanzas.items():
            for provided in stanzas[-1].partition(b"\nProvides: ")[2].partition(b"\n")[0].decode().split(","):
                providers[provided.strip().partition(" ")[0]].append(name)
        return providers

    def named(self, name: str, wish: Wish | None = None) -> Package | None:
        """The newest version that fits."""
        fitting = filter((wish or Wish(name)).fits, map(Package.parse, self._stanzas.get(name, ())))
        return max(fitting, key=lambda package: Version(package.version), default=None)

    def newest_like(self, pattern: str) -> str:
        """The name of a library's package holds its version, so it is asked for by a pattern."""
        fitting = [package for name in self._stanzas if fnmatchcase(name, pattern) and (package := self.named(name))]
        return max(fitting, key=lambda package: Version(package.version)).name if fitting else pattern

    def providing(self, wish: Wish) -> Package | None:
        if package := self.named(wish.name, wish):
            return package
        others = (self.named(name, wish) for name in self._providers.get(wish.name, ()))
        return next(filter(None, others), None)

    def __contains__(self, name: str) -> bool:
        return name in self._stanzas


def closure(lists: Sequence[PackageList], names: Iterable[str], is_spared: IsSpared) -> list[Package]:
    """The packages with all that they depend on, each from the first list in which it fits.

    Nothing gets installed, so conflicts do not matter.
    """
    chosen: dict[str, Package] = {}
    asked = ((lists[0].newest_like(name) if "*" in name else name).partition("=") for name in names)
    plain = deque[tuple[Wish, ...]]((Wish(name, ("=", version) if version else None),) for name, _, version in asked)
    # A choice waits, since a package that is needed anyway may settle it.
    choices: deque[tuple[Wish, ...]] = deque()
    while plain or choices:
        group = (plain or choices).popleft()
        if any(wish.fits(package) for wish in group for package in chosen.values()):
            continue
        package = next(filter(None, (each.providing(wish) for each in lists for wish in group)), None)
        if package is None:
            raise Unsatisfiable(" or ".join(" ".join([wish.name, *(wish.version or ())]) for wish in group))
        chosen[package.name] = package
        for needed in package.depends:
            if not is_spared(needed[0].name, package.name):
                is_plain = len(needed) == 1 and any(needed[0].name in each for each in lists)
                (plain if is_plain else choices).append(needed)
    return list(chosen.values())
