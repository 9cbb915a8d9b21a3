"""How a graph's nodes are connected, whatever its format. Every kind of model is cut down by this one rule."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Wires:
    """One node's tensors, by name."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    folds: bool = True
    """Whether its outputs count as constants if its inputs are."""


@dataclass(frozen=True)
class Cut:
    used: list[str]
    """All that the kept nodes read."""
    fed: list[str]
    """What removed nodes computed from the graph's inputs. It becomes an input."""
    frozen: list[str]
    """What they computed from constants alone. It stays a constant, since optimizers treat those differently."""
    outputs: list[str]


@dataclass(frozen=True)
class Wiring:
    nodes: Sequence[Wires]
    """In topological order."""
    constants: Collection[str]
    outputs: Collection[str]

    def cut(self, kept: Collection[int], keep_uses: bool = False) -> Cut:
        """What a removed node consumed becomes an output only if `keep_uses`, since an output stops a fusion."""
        nodes = [self.nodes[index] for index in sorted(kept)]
        made = dict.fromkeys(name for node in nodes for name in node.outputs if name)
        used = dict.fromkeys(name for node in nodes for name in node.inputs if name)
        wanted = {*self.outputs}
        if keep_uses:
            wanted.update(name for index in {*range(len(self.nodes))} - {*kept} for name in self.nodes[index].inputs)
        severed = [name for name in used if name in self._computed and name not in made]
        return Cut(
            list(used),
            [name for name in severed if name not in self.fixed],
            [name for name in severed if name in self.fixed],
            [name for name in made if name in wanted or name not in used],
        )

    def downstream(self, sources: Collection[int]) -> set[str]:
        """All that depends on those nodes."""
        reached: set[str] = set()
        for index, node in enumerate(self.nodes):
            if index in sources or reached.intersection(node.inputs):
                reached.update(filter(None, node.outputs))
        return reached

    def upstream(self, name: str) -> list[int]:
        """The nodes that it takes to compute a tensor."""
        needed, kept = {name}, []
        for index in reversed(range(len(self.nodes))):
            if needed.intersection(self.nodes[index].outputs):
                needed.update(filter(None, self.nodes[index].inputs))
                kept.append(index)
        return kept[::-1]

    @cached_property
    def _computed(self) -> set[str]:
        return {name for node in self.nodes for name in node.outputs}

    @cached_property
    def fixed(self) -> set[str]:
        """The constants, and all that follows from them alone."""
        fixed = {*self.constants}
        for node in self.nodes:
            if node.folds and fixed.issuperset(filter(None, node.inputs)):
                fixed.update(node.outputs)
        return fixed
