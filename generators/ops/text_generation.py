"""onnxruntime's greedy search, beam search and sampling, around the smallest decoder that has a cache.

Search(prompts, words, positions, memories): the score of each next token is the row of `words` for the last token,
plus the row of `positions` for its place, plus the rows of `memories` for all tokens so far. The decoder takes that
last sum from its cache, so a cache that is handed to the wrong beam changes the text. The last token ends a text.

A beam search may have an encoder, as T5's or Whisper's. Its text then starts with token 0, and the rows of `memories`
for the prompt come from the encoder.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import FLOAT32, exact, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.graph import Constant, Node
from archdiff.generators.ops.search_networks import GPT, T5, WHISPER, Networks
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB

GREEDY, BEAM, SAMPLING = f"{CONTRIB}GreedySearch", f"{CONTRIB}BeamSearch", f"{CONTRIB}Sampling"
_NUCLEUS = 0.005
"""Sampling draws from the likeliest tokens that have this much probability together. The likeliest alone has more."""
_LEAD = 2.0**-10
"""By how much a choice must beat the next. That is far more than float32 loses in sums of `_LARGEST_SCORE`."""
_LARGEST_SCORE, _MOST_TOKENS = 64, 12
_START = 0


def draw_search(b: Builder, op: str, x: Tensor) -> Tensor:
    vocabulary, start = b.choice((11, 16, 37)), b.choice((2, 1, 3))
    length = start + b.choice((2, 1, 4))
    prompts = b.input((b.choice((1, 2, 3)), start), "int32", (0, vocabulary - 2))
    positions = b.data((length, vocabulary), style=(-1, 1))
    positions[:, -1] = -20  # releases differ in what follows the end of a text
    words, memories = (b.weights((vocabulary, vocabulary), style=(-size, size)) for size in (2, 0.5))
    attrs: dict[str, Any] = {"no_repeat_ngram_size": b.maybe(2), "repetition_penalty": b.maybe(1.5)}
    if op == BEAM:
        beams = b.choice((2, 3, 4))
        attrs |= {"num_beams": beams, "num_return_sequences": b.integer(1, beams), "model_type": b.maybe(T5, WHISPER)}
    return b.add(op, prompts, words, b.constant(positions), memories, **attrs)


def _lower(node: Node, values: Mapping[str, Bounded], opset: int) -> list[Node | Constant]:
    prompts, words, positions, memories = node.inputs
    length, vocabulary = values[positions].shape
    settings = {"max_length": np.int32(length), "min_length": np.int32(1)}
    if node.op == BEAM:
        settings |= {name: np.int32(node.attrs[name]) for name in ("num_beams", "num_return_sequences")}
    factors = ("length_penalty",) * (node.op == BEAM) + ("repetition_penalty",)
    numbers: dict[str, Any] = settings | {name: np.float32(node.attrs.get(name, 1)) for name in factors}
    constants = [Constant(f"{node.outputs[0]}_{name}", np.array([value])) for name, value in numbers.items()]
    kind = node.attrs.get("model_type", GPT)
    attrs: dict[str, Any] = {
        **Networks(kind, words, positions, memories, vocabulary).graphs(),
        "eos_token_id": vocabulary - 1,
        "pad_token_id": vocabulary - 1,
        "no_repeat_ngram_size": node.attrs.get("no_repeat_ngram_size", 0),
    }
    attrs |= {"top_p": _NUCLEUS, "min_tokens_to_keep": 1} if node.op == SAMPLING else {}
    attrs |= {} if kind == GPT else {"model_type": kind, "decoder_start_token_id": _START}
    source = f"{node.outputs[0]}_sound" if kind == WHISPER else prompts
    heard = [Node("Gather", (memories, prompts), (source,))] if kind == WHISPER else []
    return [*constants, *heard, Node(node.op, (source, *(each.name for each in constants)), node.outputs, attrs)]


def _next_scores(call: Call, encoded: list[int], text: list[int]) -> np.ndarray:
    words, positions, memories = (call.known(position) for position in (1, 2, 3))
    parts = np.array([words[text[-1]], positions[len(text) - 1], *memories[encoded + text]])
    require(np.abs(parts).sum(0).max() < _LARGEST_SCORE, "such scores are not modelled")
    scores: np.ndarray = parts.sum(0)
    if call.op == BEAM:
        scores -= np.logaddexp.reduce(scores)
    penalty, size = call.attr("repetition_penalty", 1.0), call.attr("no_repeat_ngram_size", 0)
    require(1 <= penalty <= 2 and size in (0, 2), "only a mild penalty and a ban on repeated pairs are modelled")
    scores[text] = np.where(scores[text] < 0, scores[text] * penalty, scores[text] / penalty)
    scores[[token for place, token in enumerate(text[1:]) if size and text[place] == text[-1]]] = -np.inf
    return scores


def _searched(call: Call, prompt: list[int], beams: int) -> list[list[int]]:
    """The texts, the likeliest first."""
    (length, vocabulary), totals = call[2].shape, np.zeros(1)
    encoded, texts = ([], [prompt]) if call.attr("model_type", GPT) == GPT else (prompt, [[_START]])
    while len(texts[0]) < length:
        scores = (totals[:, None] + [_next_scores(call, encoded, text) for text in texts]).ravel()
        best = np.argsort(-scores)[: 2 * beams]  # a beam search also looks at as many in reserve
        require(len(best) == 2 * beams and np.all(-np.diff(scores[best]) > _LEAD), "rounding decides the text")
        require(vocabulary - 1 not in best % vocabulary, "a text that ends early is not modelled")
        texts = [[*texts[place // vocabulary], place % vocabulary] for place in best[:beams]]
        totals = scores[best[:beams]]
    return texts


search = partial(op, draw=draw_search, lower=_lower, dtypes=("int32",), ranks=(2, 2), empty=False, group="transformer")


@search(GREEDY, BEAM, SAMPLING, weight=2)
def generated_text(call: Call) -> Bounded:
    prompts, (length, vocabulary) = call.known(0), call[2].shape
    tables_fit = call[1].shape == call[3].shape == (vocabulary, vocabulary) and call[1].dtype == FLOAT32
    require(tables_fit and prompts.ndim == 2 and prompts.size, "prompts, and tables over one vocabulary")
    require(prompts.shape[1] < length <= _MOST_TOKENS, "a prompt leaves room for a few tokens")
    require(vocabulary * _NUCLEUS < 1, "chance may decide the text")
    require(prompts.min() >= 0 and prompts.max() < vocabulary - 1, "padded prompts are not modelled")
    beams, returned = (call.attrs[name] if call.op == BEAM else 1 for name in ("num_beams", "num_return_sequences"))
    require(1 <= returned <= beams and (beams > 1 or call.op != BEAM), "several beams, of which some are returned")
    require(call.attr("model_type", GPT) in ((GPT, T5, WHISPER) if call.op == BEAM else (GPT,)), "no such search")
    texts = np.array([_searched(call, prompt, beams)[:returned] for prompt in prompts.tolist()], np.int32)
    return exact(texts if call.op == BEAM else texts[:, 0])
