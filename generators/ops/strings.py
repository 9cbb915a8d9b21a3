"""Ops on strings."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, exact, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.dtypes import STRING
from archdiff.generators.ops.arithmetic import partner
from archdiff.generators.ops.predictions import distinct, numbers
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB

on_text = partial(op, dtypes=("string",), group="text")
_PATTERNS = (r"[a-z]+", r"c.t|dog", r"\w*", r"(?i)cat", r".*\s.*", r"[^,]*(,[^,]*){2,}", r".{2,3}", r"(\w+ )+", r"\d?")
"""RE2 and Python read these alike."""
_TOKENS = ("[a-zA-Z0-9_]+", "[a-z]+", "[^ ]+")
_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
_LOCALE = "C"
"""The only one that every machine has. It knows the cases of ASCII alone."""


@on_text("StringConcat", draw=lambda b, op, x: b.add(op, x, partner(b, x)))
def concatenated(call: Call) -> Bounded:
    return Bounded(np.asarray(call.known(0) + call.known(1), STRING), STRING)


def draw_split(b: Builder, op: str, x: Tensor) -> Tensor:
    return b.add_many(op, 2, x, delimiter=b.maybe(",", " ", "a", "ng "), maxsplit=b.maybe(1, 2))[0]


@on_text("StringSplit", draw=draw_split, ranks=(1, 3), empty=False)
def split(call: Call) -> list[Bounded]:
    x, delimiter, most = call.known(0), call.attr("delimiter") or None, call.attr("maxsplit", -1)
    require(not delimiter or all(x.flat), "the spec does not say whether an empty string has one part or none")
    parts = [text.split(delimiter, most) for text in x.flat]
    require(delimiter or all(p == p.strip() for row in parts for p in row), "the spec both keeps and trims a suffix")
    width = max(map(len, parts), default=0)
    padded = np.array([row + [""] * (width - len(row)) for row in parts], STRING).reshape(*x.shape, width)
    return [exact(padded), exact(np.array(list(map(len, parts)), np.int64).reshape(x.shape))]


@on_text("RegexFullMatch", draw=lambda b, op, x: b.add(op, x, pattern=b.choice(_PATTERNS)))
def full_match(call: Call) -> Bounded:
    pattern = re.compile(call.attrs["pattern"], re.ASCII)
    return exact(np.vectorize(lambda text: bool(pattern.fullmatch(text)), otypes=[bool])(call.known(0)))


def draw_normalizer(b: Builder, op: str, x: Tensor) -> Tensor:
    if not all(map(str.isascii, x.value.flat)):
        x = b.feed(np.where(np.vectorize(str.isascii)(x.value), x.value, "DOG"))
    if x.rank > 1:  # shape inference must know that there is one row, even if the batch is dynamic
        x = b.add("Reshape", x, b.ints(b.choice(([-1], [1, -1]))))
    stopwords = [word for word in distinct(b, 3, "string") if word] if b.one_in(2) else None
    action, sensitive = b.maybe("LOWER", "UPPER", "NONE"), b.maybe(1)
    return b.add(op, x, case_change_action=action, is_case_sensitive=sensitive, stopwords=stopwords, locale=_LOCALE)


@on_text("StringNormalizer", draw=draw_normalizer, ranks=(1, 3), empty=False)
def normalized(call: Call) -> Bounded:
    x = call.known(0)
    require(x.size and x.ndim and x.shape[:-1] in ((), (1,)), "one row of words")
    require(call.attr("locale") == _LOCALE and all(map(str.isascii, x.flat)), "another locale is not modelled")
    folded = str if call.attr("is_case_sensitive", 0) else str.lower
    changed = _CASES[call.attr("case_change_action", "NONE")]
    stopwords = set(map(folded, call.attr("stopwords", ())))
    kept = [changed(text) for text in x.flat if folded(text) not in stopwords] or [""]
    return exact(np.array(kept, STRING).reshape(*x.shape[:-1], -1))


def draw_tokenizer(b: Builder, op: str, x: Tensor) -> Tensor:
    if b.one_in(2):
        cut: dict[str, object] = {"tokenexp": b.choice(_TOKENS), "mincharnum": b.choice((1, 2))}
    else:
        separators = b.choice(([" "], [" ", ","], [""]))
        cut = {"separators": separators, "mincharnum": b.choice((1, 2)) if all(separators) else 1}
    return b.add(op, x, mark=b.integer(0, 1), pad_value="#", **cut)


@on_text(f"{CONTRIB}Tokenizer", draw=draw_tokenizer, ranks=(1, 2), empty=False)
def tokenized(call: Call) -> Bounded:
    """scikit-learn's text pipelines start with it."""
    x, separators = call.known(0), call.attr("separators")

    def tokens(text: str) -> list[str]:
        found = re.split("|".join(separators), text) if separators else re.findall(call.attrs["tokenexp"], text)
        return [token for token in found if len(token) >= call.attrs["mincharnum"]]

    rows = list(map(tokens, x.flat))
    require(x.ndim in (1, 2) and any(rows), "a batch without tokens is not modelled")
    rows = [["\x02", *row, "\x03"] if call.attrs["mark"] else row for row in rows]
    width = max(map(len, rows))
    padded = [row + [call.attrs["pad_value"]] * (width - len(row)) for row in rows]
    return exact(np.array(padded, STRING).reshape(*x.shape, width))


def draw_tf_idf(b: Builder, op: str, x: Tensor) -> Tensor:
    words, longest = x.value.ravel().tolist(), b.integer(1, 3)
    grams = [
        list({tuple(words[i : i + n]): 0 for i in range(min(len(words) - n + 1, 4))}) for n in range(1, longest + 1)
    ]
    count, mode = sum(map(len, grams)), b.choice(("TF", "IDF", "TFIDF"))
    weights = numbers(b, count, (0.1, 2)) if mode != "TF" else None
    pool = [word for sized in grams for gram in sized for word in gram]
    return b.add(
        op,
        x,
        mode=mode,
        min_gram_length=b.integer(1, longest),
        max_gram_length=longest,
        max_skip_count=b.choice((0, 1, 3)),
        ngram_counts=np.cumsum([0, *(len(sized) * n for n, sized in enumerate(grams[:-1], 1))]).tolist(),
        # The spec does not say whether weights go by the pool's order or the output's, so with weights they agree.
        ngram_indexes=list(range(count)) if weights else np.argsort(b.data((count,))).tolist(),
        weights=weights,
        **{"pool_strings" if x.dtype == "string" else "pool_int64s": pool},
    )


@op("TfIdfVectorizer", draw=draw_tf_idf, dtypes=("string", "int64", "int32"), ranks=(1, 2), empty=False, group="text")
def tf_idf(call: Call) -> Bounded:
    x, attrs = call.known(0), call.attrs
    pool, starts = attrs["pool_strings" if x.dtype == STRING else "pool_int64s"], attrs["ngram_counts"]
    spans = enumerate(zip(starts, (*starts[1:], len(pool)), strict=True), 1)
    grams = [tuple(pool[i : i + n]) for n, (start, end) in spans for i in range(start, end, n)]
    columns = dict(zip(grams, attrs["ngram_indexes"], strict=True))
    require(x.ndim in (1, 2) and x.size and x.dtype.kind != "f", "rows of words")
    rows = np.atleast_2d(x).tolist()
    counts = np.zeros((len(rows), max(columns.values()) + 1))
    for counted, row in zip(counts, rows, strict=True):
        for n in range(attrs["min_gram_length"], attrs["max_gram_length"] + 1):
            for stride in range(1, 2 if n == 1 else attrs["max_skip_count"] + 2):
                for gram in zip(*(row[i * stride :] for i in range(n)), strict=False):
                    if gram in columns:
                        counted[columns[gram]] += 1
    counts = counts.reshape(*x.shape[:-1], -1)
    weights = 1 if attrs["mode"] == "TF" else call.floats("weights", 1)
    value = (counts > 0 if attrs["mode"] == "IDF" else counts) * np.asarray(weights, np.float64)
    return bounds.rounded(value, FLOAT32, steps=counts + 1, exact_where=attrs["mode"] != "TFIDF")
