"""Fetches jars with Maven, so that the user's mirrors and credentials apply."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from archdiff.harness.config.architectures import Architecture
from archdiff.harness.errors import HarnessError, Unavailable
from archdiff.harness.images import programs
from archdiff.harness.progress import Update

MISSING = "Maven fetches its jars, and `mvn` is not on the PATH: install Maven"
PLATFORMS = {"x86_64": "linux-x86_64", "aarch64": "linux-arm64"}
"""JavaCPP's names."""
COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def install(artifacts: Sequence[str], arch: Architecture, folder: Path, update: Update) -> None:
    """Each artifact is group:name:version."""

    def on_line(line: str) -> None:
        if found := re.match(r"\[INFO\] Downloading .*/(\S+)", line):
            update(found[1], None)

    if not shutil.which("mvn"):
        raise Unavailable(MISSING)
    platform = PLATFORMS[arch.name]
    with tempfile.TemporaryDirectory() as scratch:
        _pom(artifacts).write(pom := Path(scratch, "pom.xml"))
        options = [f"-Djavacpp.platform={platform}", f"-DoutputDirectory={folder}", "-DincludeScope=runtime"]
        try:
            programs.run(["mvn", "--batch-mode", "--file", pom, *options, COPY], on_line=on_line)
        except programs.ProgramFailed as error:
            said = next((line for line in error.output.splitlines() if line.startswith("[ERROR]")), error.gist)
            said = said[:700]
            if re.search("Could not find artifact|was not found in|status: 404", said):
                raise Unavailable(f"Maven cannot get {artifacts[0]} for {platform}. ({said})") from error
            raise HarnessError(
                f"Cannot fetch {artifacts[0]}. Check the network and Maven's settings. ({said})"
            ) from error


def _pom(artifacts: Sequence[str]) -> ElementTree.ElementTree:
    def name(element: ElementTree.Element, artifact: str) -> None:
        for tag, text in zip(("groupId", "artifactId", "version"), artifact.split(":"), strict=True):
            ElementTree.SubElement(element, tag).text = text

    project = ElementTree.Element("project")
    ElementTree.SubElement(project, "modelVersion").text = "4.0.0"
    name(project, "archdiff:runtime:1")
    dependencies = ElementTree.SubElement(project, "dependencies")
    for artifact in artifacts:
        name(ElementTree.SubElement(dependencies, "dependency"), artifact)
    return ElementTree.ElementTree(project)
