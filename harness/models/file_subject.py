"""A model file in any format, cut down to a part that is fed its real intermediate values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from archdiff.generators.artifact import Artifact
from archdiff.harness.compare import compare
from archdiff.harness.guest.values import Value, flatten, owners
from archdiff.harness.models.kinds import kind_of
from archdiff.harness.models.net import Net, Part
from archdiff.harness.models.subject import GraphSubject, Subject, type_text
from archdiff.harness.models.tolerance import Bar, Tolerance
from archdiff.reports.results import SketchNode

Evaluate = Callable[[Artifact], Sequence[Value] | None]
MAX_SKETCHED = 200
QUANTIZED_SLACK = 0.1
"""In a part of a quantized model, rounding alone must not pass for the fault."""


class Values:
    """The right value of each tensor of a whole model, from the first evaluator that gets its outputs right."""

    def __init__(self, artifact: Artifact, net: Net, evaluators: Sequence[Evaluate]) -> None:
        self._artifact, self._net, self._evaluators = replace(artifact, before=()), net, evaluators
        self._lost: set[str] = set()

    def of(self, names: Collection[str]) -> dict[str, Value] | None:
        """None unless all can be had."""
        for name in [name for name in names if name not in self.all and name not in self._lost]:
            self.all.update(self._evaluated(self._net.wiring.upstream(name), [name]))
            self._lost.add(name)
        return {name: self.all[name] for name in names} if self.all.keys() >= {*names} else None

    def around(self, nodes: Sequence[int]) -> dict[str, Value]:
        """What those nodes take and give, as far as it can be had. Stored constants are not among it."""
        wiring = self._net.wiring
        made = {name for node in wiring.nodes for name in node.outputs if name}
        names = made.intersection(
            name for at in nodes for name in (*wiring.nodes[at].inputs, *wiring.nodes[at].outputs)
        )
        return {**self._artifact.inputs, **self._evaluated(range(max(nodes, default=-1) + 1), sorted(names))}

    @cached_property
    def all(self) -> dict[str, Value]:
        """Exposing every tensor stops fusion, so it is only ever done on the side that is trusted."""
        nodes = self._net.wiring.nodes
        exposed = [name for node in nodes for name in node.outputs if name]
        return {**self._artifact.inputs, **self._evaluated(range(len(nodes)), exposed)}

    @cached_property
    def _trusted(self) -> Evaluate | None:
        for evaluate in self._evaluators:
            values = evaluate(self._artifact)
            if values is not None and compare(self._artifact.readings, flatten(values)[1]).verdict != "mismatch":
                return evaluate
        return None

    def _evaluated(self, kept: Sequence[int], names: Sequence[str]) -> dict[str, Value]:
        used = {*self._net.wiring.cut(kept).used}
        inputs = {name: data for name, data in self._artifact.inputs.items() if name in used}
        files = kept and self._trusted and self._net.write(Part(kept, inputs, {}, dict.fromkeys(names)))
        if not (files and self._trusted):
            return {}
        values = self._trusted(Artifact(self._artifact.format, files, inputs, tuple(names), ())) or ()
        return dict(zip(names, values, strict=True)) if len(values) == len(names) else {}


class FileSubject(Subject):
    def __init__(self, name: str, artifact: Artifact, values: Sequence[Values], tolerance: Tolerance) -> None:
        """`values` has one entry for each set of inputs, those that run first included."""
        super().__init__(name, artifact)
        self._values, self._tolerance = values, tolerance

    @classmethod
    def trusting(cls, name: str, artifact: Artifact, evaluators: Sequence[Evaluate], tolerance: Tolerance) -> Subject:
        if (net := kind_of(artifact.format).net(artifact)) is None:
            return Subject(name, artifact)
        earlier = [replace(artifact, inputs=inputs, readings=()) for inputs in artifact.before]
        slack = QUANTIZED_SLACK if tolerance.quantized and not tolerance.bar else 0
        bar = tolerance.bar if tolerance.bar.bounds_elements else Bar()
        values = [Values(each, net, evaluators) for each in (*earlier, artifact)]
        return cls(name, artifact, values, replace(tolerance, slack=slack, bar=bar))

    @cached_property
    def _net(self) -> Net:
        net = kind_of(self._artifact.format).net(self._artifact)
        assert net
        return net

    @property
    def size(self) -> int:
        return len(self._net.ops)

    @property
    def knows_all_values(self) -> bool:
        return len(self._values[-1].all) > len(self._artifact.inputs)

    def cut(self, kept: Collection[int], keep_uses: bool = False) -> FileSubject | None:
        cut, whole = self._net.wiring.cut(kept, keep_uses), self._artifact
        fed = [name for name in cut.used if name in whole.inputs or name in {*cut.fed}]
        sets = [values.of(fed) for values in self._values]
        frozen, outputs = self._values[-1].of(cut.frozen), self._values[-1].of(cut.outputs)
        if not outputs or frozen is None or None in sets:
            return None
        *before, inputs = (each or {} for each in sets)
        part = Part(sorted(kept), inputs, frozen, outputs, varies=bool(before))
        if (files := self._net.write(part)) is None:
            return None
        ops = tuple(self._net.ops[index] for index in part.kept)
        artifact = Artifact(whole.format, files, inputs, tuple(outputs), (), ops, None, tuple(before), whole.seconds)
        artifact = self._tolerance.expecting_values(artifact, list(outputs.values()))
        return FileSubject(self.name, artifact, self._values, self._tolerance)

    def edits(self, lacking: str = "") -> Iterator[tuple[Subject, str]]:
        """As a graph that our reference evaluates, it can be made plainer in many more ways."""
        if model := not self._artifact.before and kind_of(self._artifact.format).as_model(self._artifact):
            yield GraphSubject(self.name, model), ""

    def sketch(self) -> list[SketchNode]:
        net = self._net
        nodes = [SketchNode("input", (), (name,), type_text(data)) for name, data in self._artifact.inputs.items()]
        used = {name for node in net.wiring.nodes[:MAX_SKETCHED] for name in node.inputs}
        nodes += [each for each in net.constants() if each.outputs[0] in used]
        for index, node in enumerate(net.wiring.nodes[:MAX_SKETCHED]):
            nodes.append(SketchNode(net.ops[index], tuple(node.inputs), tuple(node.outputs), net.detail(index)))
        return nodes

    def maker_of(self, output: int) -> str:
        names = list(owners(self._artifact.outputs, self._artifact.layouts)) or [""]
        name, net = names[min(output, len(names) - 1)], self._net
        makers = (index for index, node in enumerate(net.wiring.nodes) if name in node.outputs)
        for index in makers:
            label = "" if net.label(index) in ("", name) else f" {net.label(index)}"
            return f"{net.ops[index]}{label}, which makes {name}"
        return ""
