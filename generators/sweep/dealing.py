"""A builder whose choices are dealt like cards, so that a run of cases meets every option of an op's own strategy."""

from __future__ import annotations

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from archdiff.generators.bounds import require
from archdiff.generators.builder import Builder, Style, Tensor
from archdiff.generators.choices import Choices
from archdiff.generators.focus import Focus
from archdiff.generators.values import Shape

LENGTHS = (1, 3, 4, 7, 8, 15, 16, 17, 30, 33, 64, 69, 129)
"""Around each vector width and block size, in elements of any type."""
MORE_LENGTHS = (
    2,
    5,
    6,
    *range(9, 15),
    *range(18, 30),
    31,
    32,
    47,
    48,
    63,
    65,
    96,
    107,
    127,
    128,
    255,
    256,
    257,
    513,
    1025,
)
"""These add each tail before and after a vector of 16, blocks of three vectors, and the strides of packed matrices."""
ALL_LENGTHS = tuple(sorted((*LENGTHS, *MORE_LENGTHS)))
_BESIDE = (1, 2, 3, 2, 4, 5, 1, 3, 6, 7, 8, 9, 13, 17)
"""The other axes, such as the rows that a matrix kernel takes at once."""
PLAINEST = -1
"""The form that takes the first option each time, which leaves the attributes at their defaults."""
_FEW_OPTIONS, _FEW_NUMBERS, _RAREST = 48, 4, 3
_BANDS = (0, 8, 17, 33, 69, 257)
_ELEMENTS, _WORK = 600, 1 << 16
"""What a main input holds unless one axis is longer, and what its size times a width comes to. Emulation is slow."""


class _Deck:
    """Each run of as many hands as there are options has them all. The runs start at unrelated places."""

    def __init__(self, name: str, hand: int) -> None:
        self.id, self._hand, self._asked = zlib.crc32(name.encode()), hand, Counter[int]()
        self.bits = 0.0
        """How much there was to choose."""

    def deal(self, high: int) -> int:
        count = high + 1
        self._asked[count] += 1
        self.bits += math.log2(min(count, _FEW_OPTIONS))
        run, place = divmod(self._hand, count) if count <= _FEW_OPTIONS else (self._hand, 0)
        return (_mixed(self.id, count, self._asked[count], run) + place) % count


class Dealer(Builder):
    """Only the data follow the seed, so a case keeps its graph, unless its data leave too little to check."""

    most_elements = 1 << 15

    def __init__(self, focus: Focus, name: str, form: int, case: int, seed: int, feeds_weights: bool) -> None:
        """Cases of one `form` make the same choices but for their sizes, so that one load can run them all."""
        self.deck, self.sizes = _Deck(name, form), Choices(_Deck(f"{name}/sizes", case).deal)
        self._numbers, self._tensors_made, self._feeds_weights = (form, case, seed), 0, feeds_weights
        super().__init__(self.deck.deal if form != PLAINEST else lambda high: 0, focus, focus.max_opset)
        self._encoding, self._dynamic_batch = "raw", False

    def one_in(self, n: int) -> bool:
        """What a strategy draws seldom is a kernel like any other."""
        return super().one_in(min(n, _RAREST))

    def data_seed(self, shape: Sequence[int]) -> int:
        """A few numbers are mostly a setting, such as a zero point, and so belong to the form."""
        require(math.prod(shape) <= self.most_elements, "too large")
        form, case, seed = self._numbers
        self._tensors_made += 1
        is_setting = self._tensors_made > 1 and math.prod(shape) <= _FEW_NUMBERS
        return _mixed(self.deck.id, form, case * (not is_setting), self._tensors_made, seed)

    def weights(self, shape: Sequence[int], dtype: Any = "float32", style: Style = "plain") -> Tensor:
        data = self.data(shape, dtype, style)
        return self.feed(data) if self._feeds_weights and len(shape) else self.constant(data)

    def parameter(self, shape: Sequence[int], dtype: Any = "float32", style: Style = "plain") -> Tensor:
        return self.weights(shape, dtype, style)

    def width(self, usual: Sequence[int], most: int = ALL_LENGTHS[-1]) -> int:
        return self.length(min(most, _WORK // max(self.tensors[0].size if self.tensors else 1, 1)))

    def length(self, most: int) -> int:
        """The few long ones of the ladder come as often as the many short ones."""
        bands = [[n for n in ALL_LENGTHS if low < n <= min(high, most)] for low, high in pairwise(_BANDS)]
        return self.sizes.choice(self.sizes.choice([*filter(None, bands)] or [[1]]))

    def shape_around(self, rank: int, axis: int, length: int) -> Shape:
        """One axis has the length, and the others are short."""
        shape = [1] * rank
        shape[axis] = length
        for other in sorted({*range(rank)} - {axis % rank}, reverse=True):
            room = max(_ELEMENTS // math.prod(shape), 2 if math.prod(shape) == length < _ELEMENTS else 1)
            wanted = self.sizes.choice(_BESIDE if other or rank < 3 else (1, 2, 1, 3))
            shape[other] = wanted if wanted <= room else 1 + wanted % room
        return tuple(shape)


def _mixed(*numbers: int) -> int:
    """The hash of a tuple of integers is the same in every process. Its lowest bits are the least mixed."""
    return hash(numbers) >> 8 & (1 << 48) - 1
