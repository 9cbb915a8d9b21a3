"""What the writers of other frameworks' formats share: facts about a model's tensors, and a table of lowerings."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from archdiff.generators.artifact import Inexpressible
from archdiff.generators.graph import Node

if TYPE_CHECKING:
    from archdiff.generators.model import Model


def require(condition: object, what: str) -> None:
    """Says that the format has no way to write `what` unless the condition holds."""
    if not condition:
        raise Inexpressible(what)


def optional_input(node: Node, index: int) -> str:
    return node.inputs[index] if index < len(node.inputs) else ""


@dataclass(frozen=True)
class Window:
    """A convolution's or pooling's geometry, with auto_pad and ceil_mode turned into plain pads."""

    sizes: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[tuple[int, int], ...]
    overhang: tuple[int, ...]
    """How far ceil_mode lets the last window reach beyond the pads."""

    @property
    def reach(self) -> tuple[tuple[int, int], ...]:
        return tuple((begin, end + more) for (begin, end), more in zip(self.pads, self.overhang, strict=True))

    @property
    def dilated(self) -> bool:
        return max(self.dilations) > 1

    def padding_mode(self) -> str | None:
        """TensorFlow's name for these pads, if it has one."""
        if not np.any(self.reach):
            return "VALID"
        return "SAME" if self.reach == _same_pads(self.sizes, self.kernel, self.strides, self.dilations) else None


def _same_pads(*geometry: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    totals = [
        max(0, (-(-size // stride) - 1) * stride + (kernel - 1) * dilation + 1 - size)
        for size, kernel, stride, dilation in zip(*geometry, strict=True)
    ]
    return tuple((total // 2, total - total // 2) for total in totals)


class Translation:
    """One model on its way into another format."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.constants = {constant.name: constant for constant in model.graph.constants}
        self.inputs = {fed.name: fed for fed in model.graph.inputs}
        self._taken: set[str] = set()

    def fresh_name(self, hint: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9_]", "_", hint).lstrip("_") or "t"
        name, count = stem, 0
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def shape(self, name: str) -> tuple[int, ...]:
        return self.model.values[name].shape

    def rank(self, name: str) -> int:
        return len(self.shape(name))

    def dtype(self, name: str) -> np.dtype:
        return np.dtype(self.model.values[name].dtype)

    def static(self, name: str) -> np.ndarray:
        """The value of a parameter, such as a shape, that the format wants written out."""
        known = self.model.values[name]
        require(known.error is None or not known.error.any(), "a parameter that is computed inexactly")
        return known.value.astype(known.dtype)

    def weights(self, name: str) -> np.ndarray:
        require(name in self.constants, "weights that are not constant")
        return self.constants[name].data

    def ints(self, node: Node, attribute: str, index: int) -> list[int] | None:
        """A list that is an attribute in older opsets and an input in newer ones."""
        if attribute in node.attrs:
            return list(node.attrs[attribute])
        name = optional_input(node, index)
        return self.static(name).ravel().tolist() if name else None

    def axis(self, node: Node, default: int) -> int:
        rank = self.rank(node.inputs[0])
        require(rank, "an axis of a scalar")
        return int(node.attrs.get("axis", default)) % rank

    def window(self, node: Node, kernel: tuple[int, ...]) -> Window:
        sizes, results, count = self.shape(node.inputs[0])[2:], self.shape(node.outputs[0])[2:], len(kernel)
        require(0 not in self.shape(node.inputs[0]) + self.shape(node.outputs[0]), "an empty image")
        strides = tuple(node.attrs.get("strides", (1,) * count))
        dilations = tuple(node.attrs.get("dilations", (1,) * count))
        auto_pad = node.attrs.get("auto_pad", "NOTSET")
        if auto_pad.startswith("SAME"):
            pads = _same_pads(sizes, kernel, strides, dilations)
            if auto_pad == "SAME_LOWER":
                pads = tuple((end, begin) for begin, end in pads)
        else:
            flat = node.attrs.get("pads", (0,) * 2 * count)
            pads = tuple(zip(flat[:count], flat[count:], strict=True))
        overhang = tuple(
            max(0, (results[i] - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1 - sizes[i] - sum(pads[i]))
            for i in range(count)
        )
        return Window(sizes, tuple(kernel), strides, dilations, pads, overhang)

    def pads(self, node: Node) -> np.ndarray:
        """A Pad node's (begin, end) for every axis."""
        rank = self.rank(node.inputs[0])
        axes = self.ints(node, "axes", 3)
        pads = np.zeros((rank, 2), np.int64)
        pads[list(range(rank)) if axes is None else axes] = self.static(node.inputs[1]).reshape(2, -1).T
        return pads

    def zero_pads(self, node: Node) -> np.ndarray:
        fill = optional_input(node, 2)
        require(
            node.attrs.get("mode", "constant") == "constant" and not (fill and self.weights(fill).any()), "no zeros"
        )
        return self.pads(node)

    def per_channel(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A constant that broadcasts to `shape` and varies only by channel, as a vector."""
        data = self.weights(name)
        require(data.ndim <= len(shape) and len(shape) > 1, "a constant that adds axes")
        data = data.reshape((1,) * (len(shape) - data.ndim) + data.shape)
        require(data.size == data.shape[1] and data.size in (1, shape[1]), "a constant that is not per channel")
        return np.broadcast_to(data.ravel(), shape[1])

    def dense(self, node: Node) -> tuple[np.ndarray, np.ndarray | None]:
        """A Gemm or MatMul as a fully connected layer's [inputs, outputs] weights and bias."""
        weights, bias = self.weights(node.inputs[1]), optional_input(node, 2)
        require(self.rank(node.inputs[0]) >= weights.ndim == 2, "weights that are no matrix")
        plain = node.attrs.get("alpha", 1) == 1 and node.attrs.get("beta", 1) == 1 and not node.attrs.get("transA")
        require(plain, "alpha, beta or transA")
        weights = weights.T if node.attrs.get("transB") else weights
        return weights, self.per_channel(bias, self.shape(node.outputs[0])) if bias else None

    def plane_resize(self, node: Node) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """A Resize's height and width before and after, if those alone tell its scales."""
        before, after, scales = self.shape(node.inputs[0]), self.shape(node.outputs[0]), optional_input(node, 2)
        require(
            len(before) > 1 and before[:-2] == after[:-2] and 0 not in before + after, "other than the last two axes"
        )
        stretched = node.attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        require(stretched and not node.attrs.get("antialias"), "antialias, or a kept aspect ratio")
        if scales and self.static(scales).size:
            axes = list(node.attrs.get("axes", range(len(before))))
            whole = np.array_equal(np.take(before, axes) * self.static(scales).astype(np.float64), np.take(after, axes))
            require(whole, "scales that give no whole size")
        return before[-2:], after[-2:]

    def require_plain_floats(self, node: Node) -> None:
        """For formats whose layers know only non-empty float32 batches."""
        tensors = [name for name in (*node.inputs, *node.outputs) if name]
        require(all(self.dtype(name) == np.float32 for name in (node.inputs[0], *node.outputs) if name), "not float32")
        require(all(0 not in self.shape(name) for name in tensors if name not in self.constants), "an empty tensor")
        require(all(self.rank(name) > 1 for name in node.outputs if name), "a tensor with no batch axis")


T = TypeVar("T", bound=Translation)


class Lowerings(dict[str, Callable[[T, Node], None]], Generic[T]):
    """How a format writes each of our ops."""

    def of(self, *ops: str) -> Callable[[Callable[[T, Node], None]], Callable[[T, Node], None]]:
        def register(lower: Callable[[T, Node], None]) -> Callable[[T, Node], None]:
            self.update(dict.fromkeys(ops, lower))
            return lower

        return register

    def apply(self, translation: T, format: str) -> None:
        nodes = translation.model.graph.nodes
        for node in nodes:
            require(node.op in self, f"{format} has no {node.op}")
        for node in nodes:
            try:
                self[node.op](translation, node)
            except Inexpressible as reason:
                raise Inexpressible(f"{format} cannot write this {node.op}: {reason}") from None
