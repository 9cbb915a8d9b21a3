"""Whether a runtime that is installed beside archdiff is a published wheel, or the user's own build."""

from __future__ import annotations

import base64
import hashlib
import importlib.util
import re
from functools import cache
from importlib import metadata
from pathlib import Path

from archdiff.harness.config import distributions
from archdiff.harness.guest.adapter import Tool

INSTALLING_SECONDS = 60


def is_self_built(tool: type[Tool]) -> bool:
    return bool(tool.modules and distributions.find(tool) and _is_self_built(tool.modules[0]))


@cache
def _is_self_built(module: str) -> bool:
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        return False
    site = Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
    listed = f"\n{Path(spec.origin).relative_to(site).as_posix()},"
    owners = (each for each in metadata.distributions(path=[str(site)]) if listed in f"\n{each.read_text('RECORD')}")
    return not any(map(_is_as_published, owners))


def _is_as_published(installed: metadata.Distribution) -> bool:
    """An index takes neither a local version nor a wheel for plain "linux"."""
    is_local = installed.read_text("direct_url.json") or re.search(r"\+|dev", installed.version)
    if is_local or re.search(r"^Tag: .*-linux_", installed.read_text("WHEEL") or "", re.M):
        return False
    files = installed.files or []
    finished = max((Path(each.locate()).stat().st_mtime for each in files if each.name == "RECORD"), default=0)
    return not any(_was_changed(each, finished) for each in files if {".so", ".py"}.intersection(each.suffixes))


def _was_changed(file: metadata.PackagePath, finished: float) -> bool:
    """Only a file that is newer than its installation is read."""
    path = Path(file.locate())
    if file.hash is None or not path.exists():
        return False
    if (status := path.stat()).st_size != file.size or status.st_mtime <= finished + INSTALLING_SECONDS:
        return status.st_size != file.size
    with path.open("rb") as opened:
        digest = hashlib.file_digest(opened, file.hash.mode).digest()
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode() != file.hash.value
