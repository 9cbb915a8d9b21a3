"""Small random choices. Each is one integer from a source, and the lowest integer gives the simplest choice."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import TypeVar

from hypothesis import strategies as st

from archdiff.generators.values import Shape

T = TypeVar("T")
Source = Callable[[int], int]
"""Gives an integer from 0 up to and including its argument."""

_LENGTHS = (2, 3, 1, 4, 2, 3, 1, 4, 5, 6, 7, 8)
_LONG_LENGTHS = (9, 15, 16, 17, 19, 31, 32, 33, 35, 65, 67)  # around the vector widths
_LARGE_LENGTHS = (64, 65, 96, 127, 128, 130, 200, 256, 257, 384, 513)  # around the kernels' block sizes
_LARGE_SIDES = (16, 17, 24, 28, 31, 32, 33, 48, 56, 64)
_LARGE_SIZES = (20_000, 33_000, 70_000, 140_000)


@lru_cache(maxsize=4096)
def _up_to(high: int) -> st.SearchStrategy[int]:
    return st.integers(0, high)


def hypothesis_source(draw: st.DrawFn) -> Source:
    # Going through a strategy doubles the cost of a choice, so the data behind `draw` is asked if it is in reach.
    direct = getattr(getattr(draw, "__self__", None), "draw_integer", None)
    return partial(direct, 0) if direct else lambda high: draw(_up_to(high))


class Choices:
    def __init__(self, source: Source, large: bool = False) -> None:
        self._source = source
        self.large = large
        """Whether shapes and widths are to reach blocked and threaded kernels."""

    def integer(self, low: int, high: int) -> int:
        return low + self._source(high - low) if high > low else low

    def choice(self, options: Sequence[T]) -> T:
        """One of the options. List the simplest first, and repeat one to favour it."""
        return options[self.integer(0, len(options) - 1)]

    def one_in(self, n: int) -> bool:
        return self.integer(0, n - 1) == n - 1

    def maybe(self, *options: T) -> T | None:
        """None, which leaves an attribute at its default, or one of the options."""
        return self.choice((None, *options))

    def each(self, options: Sequence[T], count: int) -> tuple[T, ...]:
        """Several choices for the price of one."""
        code = self.integer(0, len(options) ** count - 1)
        return tuple(options[code // len(options) ** place % len(options)] for place in range(count))

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def signed(self, axis: int, rank: int) -> int:
        """The axis, sometimes counted from the end."""
        return axis - rank if self.one_in(3) else axis

    def axis(self, rank: int) -> int:
        return self.integer(0, rank - 1) if rank < 1 else self.choice((*range(rank), *range(-1, -rank - 1, -1)))

    def axes(self, rank: int, at_least: int = 1) -> list[int]:
        """Distinct axes in any order, some of them negative."""
        rest = list(range(rank))
        count = self.integer(min(at_least, rank), rank)
        return [self.signed(rest.pop(self.integer(0, len(rest) - 1)), rank) for _ in range(count)]

    def width(self, usual: Sequence[int], most: int = _LARGE_LENGTHS[-1]) -> int:
        """A length that an op is free to choose, such as its number of filters. `most` limits only a large one."""
        large = [n for n in (*_LARGE_SIDES, *_LARGE_LENGTHS) if n <= most] if self.large else ()
        return self.choice(large if large and self.integer(0, 4) else usual)

    def _large_shape(self, rank: int) -> Shape:
        """One axis takes up what the others leave of a drawn size. From rank 4, the first is a small batch."""
        lengths = [self.choice((1, 1, 2, 3))] if rank > 3 else []
        options = {2: (*_LARGE_LENGTHS, 1, 3, 8), 3: (*_LARGE_SIDES, 1, 3), 4: (*_LARGE_SIDES, 3, 8)}
        lengths += self.each(options.get(rank, (4, 5, 8, 9, 16)), max(rank - len(lengths) - 1, 0))
        rest = -(-self.choice(_LARGE_SIZES) // math.prod(lengths))
        rest += -rest % 8 if self.one_in(2) else 0
        lengths.insert(self.integer(int(rank > 3), rank - 1), rest)
        return tuple(lengths)

    def shape(self, rank: int, empty: bool = False) -> Shape:
        """A small shape. Some are square, some have a long axis, and with `empty` a few have no elements."""
        if rank == 0:
            return ()
        if self.large:
            return self._large_shape(rank)
        lengths = list(self.each(_LENGTHS if rank < 5 else _LENGTHS[:4], rank))
        edge = self.integer(0, 24)
        if edge in (15, 16, 17):
            lengths = [min(lengths[0], 4 if rank > 3 else 8)] * rank
        elif edge in (18, 19, 20, 21, 22):
            lengths = [min(length, 5 if rank < 4 else 3) for length in lengths]
            lengths[-1 - self.integer(0, rank - 1)] = self.choice(_LONG_LENGTHS)
        elif edge >= 23 and empty:
            lengths[self.integer(0, rank - 1)] = 0
        if rank > 3 and edge < 15:
            lengths[0] = min(lengths[0], 1 + edge % 2)
        return tuple(lengths)

    def factors(self, size: int, rank: int) -> list[int]:
        """A shape with this many elements."""
        if size == 0:
            return self.shuffled([0, *self.each((1, 2, 3), rank - 1)])
        shape = []
        for _ in range(rank - 1):
            shape.append(self.choice([n for n in range(1, min(size, 36) + 1) if size % n == 0]))
            size //= shape[-1]
        return [*shape, size][:rank]

    def broadcastable(self, shape: Shape, outward: bool = True) -> Shape:
        """A shape that broadcasts with this one. With `outward` it may enlarge the result."""
        kind = self.integer(0, 8 if outward else 6)
        if kind < 2:
            return shape
        if kind < 4:
            return () if kind == 2 else (1,) * self.integer(0, len(shape))
        kept = tuple(n if keep else 1 for n, keep in zip(shape, self.each((True, False), len(shape)), strict=True))
        if kind < 7:
            return kept[self.integer(0, len(shape)) :]
        if kind == 7 and len(shape) < 5:
            return (self.choice((1, 2)), *kept)
        return tuple(3 if n == 1 else length for n, length in zip(shape, kept, strict=True))
