"""A subject is a model under test: what it is in each format, and how it can be made smaller."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from archdiff.generators import formats, simplify
from archdiff.generators.artifact import Artifact, Bounded, Inexpressible
from archdiff.generators.draw import Draw
from archdiff.generators.graph import Graph, Input, InvalidGraph
from archdiff.generators.model import Model
from archdiff.generators.validity import onnx_accepts
from archdiff.harness.guest.values import owners
from archdiff.harness.models.formats import Format
from archdiff.reports.results import SketchNode


class Subject:
    """Files that can only be run whole. Subclasses know their nodes."""

    graph: Graph | None = None
    draw: Draw | None = None
    generated = False

    def __init__(self, name: str, artifact: Artifact) -> None:
        self.name, self._artifact = name, artifact

    def artifact(self, format: Format) -> Artifact:
        """Raises Inexpressible if the format cannot hold it."""
        if self._artifact.format not in (format.read_as, format.written):
            raise Inexpressible(f"{self.name} is a {self._artifact.format} model")
        return self._artifact

    @property
    def size(self) -> int:
        """The number of nodes that `cut` chooses from."""
        return 0

    @property
    def nbytes(self) -> int:
        return self._artifact.nbytes

    @property
    def complexity(self) -> tuple[int, ...]:
        """Reduction takes only steps that lower this. A graph is plainer than a file with as many nodes."""
        return self.size, 1

    def cut(self, kept: Collection[int], keep_uses: bool = False) -> Subject | None:
        """Those nodes alone, fed with their real inputs; None if that is no valid model."""
        return None

    def edits(self, lacking: str = "") -> Iterator[tuple[Subject, str]]:
        """Valid plainer versions, each with the trait that it lacks. `lacking` asks only for those without one."""
        return iter(())

    def sketch(self) -> list[SketchNode]:
        inputs = [SketchNode("input", (), (name,), type_text(data)) for name, data in self._artifact.inputs.items()]
        return [*inputs, SketchNode(self.name, tuple(self._artifact.inputs), self._artifact.outputs)]

    def maker_of(self, output: int) -> str:
        """The node that makes an output."""
        return ""


class GraphSubject(Subject):
    graph: Graph

    def __init__(
        self,
        name: str,
        model: Model,
        draw: Draw | None = None,
        written: Mapping[str, Artifact] | None = None,
        generated: bool = False,
    ) -> None:
        """`written` holds artifacts that exist already, by source format."""
        self.name, self.model, self.graph, self.draw = name, model, model.graph, draw
        self.generated = generated or draw is not None
        self._artifacts: dict[str, Artifact | str] = {
            source: _with_inner(artifact, model, source) for source, artifact in (written or {}).items()
        }

    def artifact(self, format: Format) -> Artifact:
        source = format.source
        if source not in self._artifacts:
            try:
                self._artifacts[source] = _write(self.model, source)
            except Inexpressible as error:
                self._artifacts[source] = str(error)
        found = self._artifacts[source]
        if isinstance(found, str):
            raise Inexpressible(found)
        if found.format not in (format.read_as, format.written):  # a stored case holds another format's bytes
            return _write(self.model, source)
        return found

    @property
    def size(self) -> int:
        return len(self.graph.nodes)

    @property
    def nbytes(self) -> int:
        return sum(each.data.nbytes for each in self.graph.inputs) + sum(c.data.nbytes for c in self.graph.constants)

    @cached_property
    def complexity(self) -> tuple[int, ...]:
        return len(self.graph.all_nodes()), 0, *simplify.complexity(self.graph)

    def cut(self, kept: Collection[int], keep_uses: bool = False) -> Subject | None:
        return checked(self.name, simplify.subgraph(self.model, kept, keep_uses))

    def edits(self, lacking: str = "") -> Iterator[tuple[Subject, str]]:
        for edit in simplify.edits(self.model):
            if lacking in ("", edit.trait) and (subject := checked(self.name, edit.graph)):
                yield subject, edit.trait

    def sketch(self) -> list[SketchNode]:
        graph = self.graph
        nodes = [SketchNode("input", (), (each.name,), _input_text(each)) for each in graph.inputs]
        nodes += [
            SketchNode("constant", (), (each.name,), f"{type_text(each.data, values=True)}, {each.encoding}")
            for each in graph.constants
        ]
        # A reader takes only the last results for outputs, and a fault can need one of the others.
        tapped = {name for node in graph.nodes for name in node.inputs} & {*graph.outputs}
        for node in graph.nodes:
            notes = [attrs_text(node.attrs), *(f"{name} is an output too" for name in node.outputs if name in tapped)]
            nodes.append(SketchNode(node.op, node.inputs, node.outputs, ", ".join(filter(None, notes))))
        return nodes

    def maker_of(self, output: int) -> str:
        names = list(owners(self.graph.outputs, self.model.layouts)) or self.graph.outputs
        name = names[min(output, len(names) - 1)]
        return next(f"{node.op}, which makes {name}" for node in self.graph.nodes if name in node.outputs)


def checked(name: str, graph: Graph) -> GraphSubject | None:
    """None unless both our reference and ONNX's checker accept the graph: an invalid model proves nothing."""
    try:
        subject = GraphSubject(name, Model.of(graph))
        return subject if onnx_accepts(subject.model) else None
    except Inexpressible:
        return subject
    except InvalidGraph:
        return None


def _with_inner(artifact: Artifact, model: Model, source: str) -> Artifact:
    """A Slice's bounds are left out, since a huge one only means "to the end"."""
    nodes = model.graph.nodes
    names = {name for node in nodes for name in (*node.inputs[: 1 if node.op == "Slice" else None], *node.outputs)}
    inner = tuple(value for name, value in model.values.items() if name in names)
    return replace(artifact, inner=inner, origin=(model, source))


def _write(model: Model, source: str) -> Artifact:
    if source != "keras-weights":
        return _with_inner(formats.write(model, source), model, source)
    artifact = formats.write(model, "keras-config")
    with np.load(io.BytesIO(artifact.files["weights.npz"])) as archive:
        weights = dict(archive)
    if not weights:
        raise Inexpressible("the model has no weights")
    reading = tuple(Bounded(data.astype(np.float64), data.dtype) for data in weights.values())
    return replace(artifact, inputs={}, outputs=tuple(weights), readings=(reading,))


def _input_text(x: Input) -> str:
    return type_text(x.data) + ("" if x.before is None else f", after a run with {type_text(x.before)}")


def type_text(data: Any, values: bool = False) -> str:
    if not hasattr(data, "dtype"):
        return (
            "an empty optional"
            if data is None
            else f"a {'map' if isinstance(data, dict) else 'sequence'} of {len(data)}"
        )
    text = f"{data.dtype}[{','.join(map(str, data.shape))}]"
    if values and isinstance(data, np.ndarray) and data.size <= 8:
        text += f" = {', '.join(map(str, data.ravel()))}"
    return text


def attrs_text(attrs: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, Graph):
            return f"<{' '.join(node.op for node in value.all_nodes())}>"
        if isinstance(value, np.ndarray):
            return type_text(value, values=True)
        return f"{value:.7g}" if isinstance(value, float) else str(list(value) if isinstance(value, tuple) else value)

    return ", ".join(f"{name}={text(value)[:80]}" for name, value in attrs.items())
