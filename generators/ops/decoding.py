"""onnxruntime's ops for the steps around a decoder: banning repeats, aligning words in time, embedding letters."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import exact, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB

step = partial(op, dtypes=("float32",), ranks=(2, 2), empty=False, group="rare")


def draw_ban(b: Builder, op: str, x: Tensor) -> Tensor:
    size = b.choice((2, 1, 3))
    written = b.input((x.shape[0], b.integer(size, 9)), "int64", (0, min(x.shape[1], 3) - 1))
    return b.add(op, written, x, ngram_size=size)


@step(f"{CONTRIB}NGramRepeatBlock", draw=draw_ban, main=1)
def ban_repeats(call: Call) -> Bounded:
    """A token that would complete an n-gram which the text has already gets the score minus infinity."""
    written, size, banned = call.known(0), call.attrs["ngram_size"], np.zeros(call[1].shape, bool)
    fits = written.dtype == np.int64 and len(written) == len(banned) and written.shape[1] >= size
    require(fits and 0 <= written.min() <= written.max() < banned.shape[1], "a text for each row of scores")
    for row, text in zip(banned, written, strict=True):
        grams = sliding_window_view(text, size)
        row[grams[(grams[:, :-1] == text[len(text) - size + 1 :]).all(1), -1]] = True
    errors = np.where(banned, 0, bounds.error_of(call[1]))
    return Bounded(np.where(banned, -np.inf, call[1].value), call[1].dtype, errors)


def draw_warp(b: Builder, op: str, x: Tensor) -> Tensor:
    shape = [min(size, 12) for size in x.shape]
    return b.add(op, b.feed(b.data(shape, "int32", (1, 9999)).astype(np.float32)))


@step(f"{CONTRIB}DynamicTimeWarping", draw=draw_warp)
def warp(call: Call) -> Bounded:
    """The rows and the columns of the cheapest path from corner to corner. Whole costs keep the sums exact."""
    costs = call.known(0)
    require((costs == np.rint(costs)).all() and np.abs(costs).sum() < 1 << 24, "rounding could choose the path")
    paths: dict[tuple[int, int], tuple[float, list[tuple[int, int]]]] = {(-1, -1): (0, [])}
    for row, column in np.ndindex(costs.shape):
        before = ((row - 1, column - 1), (row - 1, column), (row, column - 1))
        (cost, path), *others = sorted(paths[each] for each in before if each in paths)
        require(not others or others[0][0] > cost, "two paths cost the same")
        paths[row, column] = cost + costs[row, column], [*path, (row, column)]
    return exact(np.array(paths[max(paths)][1], np.int32).T)


def draw_words(b: Builder, op: str, x: Tensor) -> Tensor:
    letters, size, window, filters = b.choice((5, 3)), b.choice((2, 4)), b.choice((2, 1, 3)), b.choice((3, 8))
    words = b.input((min(x.shape[0], 6), window + b.integer(0, 3)), "int32", (1, letters - 1))
    shapes = (filters, 1, window, size), (filters,), (letters, size)
    return b.add(op, words, *(b.weights(shape, "float32", (-1, 1)) for shape in shapes))


@step(f"{CONTRIB}WordConvEmbedding", draw=draw_words, main=1)
def embed_words(call: Call) -> Bounded:
    """A convolution over each word's embedded letters, of which the largest result counts."""
    require(call[0].dtype == np.int32 and call.known(0).min() > 0, "padded words are not modelled")
    letters = moved(lambda v: v[:, None], call.using("Gather", call[3], call[0]))
    require(call[1].shape[3:] == letters.shape[3:], "a filter spans a whole letter")
    found = call.using("Tanh", call.using("Conv", letters, call[1], call[2]))
    return moved(lambda v: v[..., 0, 0], call.using("GlobalMaxPool", found))
