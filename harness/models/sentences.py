"""Sentences as the tokens that a model takes, by its tokenizer.json."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from archdiff.harness.errors import UsageError
from archdiff.harness.models.account import Account
from archdiff.harness.models.reading import damaged, library, read_file
from archdiff.harness.models.spec import InputSpec

TOKENIZER = "tokenizer.json"
LONGEST = 512
"""Where neither the model nor the tokenizer says how many tokens it takes."""
PARTS = {"attention_mask": "mask", "type_ids": "type|segment", "positions": "position", "ids": "ids|token|input"}


def token_inputs(specs: Sequence[InputSpec]) -> dict[str, InputSpec]:
    """By the part of an encoding that each takes. Empty unless one takes the ids."""
    found: dict[str, InputSpec] = {}
    for spec in (each for each in specs if len(each.shape or "12") in (1, 2) and "decoder" not in each.name):
        part = next((part for part, words in PARTS.items() if re.search(words, spec.name.lower())), "ids")
        if spec.dtype.kind in "iu" or part == "attention_mask":
            found.setdefault(part, spec)
    return found if "ids" in found else {}


def tokenized(
    sentences: Iterable[str], specs: Sequence[InputSpec], path: Path | None, account: Account
) -> dict[str, list[np.ndarray]]:
    """A tensor for each input and sentence."""
    takers = token_inputs(specs)
    if path is None:
        raise UsageError(
            f"The model takes tokens, not text. Put its {TOKENIZER} beside it, or add --input PATH/{TOKENIZER}."
        )
    tokenizers, data = library("tokenizers", "tokenizers", path), read_file(path)
    try:
        tokenizer = tokenizers.Tokenizer.from_str(data.decode("utf-8-sig"))
    except Exception as error:  # the library raises nothing narrower
        raise damaged(path, "tokenizer", error) from error
    ids = takers["ids"]
    fixed = int(ids.shape[-1] or 0) if ids.shape and not ids.free(-1) else None
    longest = fixed or getattr(tokenizer.truncation, "max_length", LONGEST)
    usual, found = tokenizer.padding or tokenizers.Padding(), defaultdict(list)
    tokenizer.truncation = tokenizers.Truncation(longest)
    tokenizer.padding = tokenizers.Padding(usual.direction, usual.pad_id, length=fixed) if fixed else None
    for encoding in map(tokenizer.compile().encode, map(str, sentences)):
        if ids.limit and max(encoding.ids, default=0) >= ids.limit:
            raise UsageError(f"{path} has more tokens than the model's {ids.limit:,}. Use the model's own tokenizer.")
        for part, spec in takers.items():
            values = np.array(range(len(encoding.ids)) if part == "positions" else getattr(encoding, part), spec.dtype)
            found[spec.name].append(values if len(spec.shape or "12") == 1 else values[None])
    account.used(path)
    length = f"exactly {fixed}" if fixed else f"at most {longest}"
    account.say(f"{path.name} made each sentence into {length} tokens, for {', '.join(found)}.")
    return found
