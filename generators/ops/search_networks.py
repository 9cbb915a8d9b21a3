"""The encoders and decoders inside a text search. It finds their inputs and outputs by name and by place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto
from onnx.helper import make_graph, make_node, make_tensor_value_info

GPT, T5, WHISPER = range(3)
"""The values of a search's `model_type`."""
_HALVES = ("key", "value")


def _tokens(name: str, length: str | int) -> ValueInfoProto:
    return make_tensor_value_info(name, TensorProto.INT32, ["texts", length])


def _ints(name: str, *values: int) -> NodeProto:
    return make_node("Constant", [], [name], value_ints=values)


@dataclass(frozen=True)
class Networks:
    """The three tables are tensors of the outer graph."""

    kind: int
    words: str
    positions: str
    memories: str
    vocabulary: int

    def graphs(self) -> dict[str, GraphProto]:
        """As attributes of the search."""
        if self.kind == GPT:
            return {"decoder": self._lone_decoder()}
        return {"encoder": self._encoder(), "decoder": self._decoder()}

    def _lone_decoder(self) -> GraphProto:
        nodes = [
            *(_ints("cache_axes", 0, 2), _ints("summed_axes", 0, 2, 3), _ints("token_axis", 1)),
            make_node("Gather", [self.memories, "input_ids"], ["remembered"]),
            make_node("Unsqueeze", ["remembered", "cache_axes"], ["key"]),
            make_node("Sub", ["key", "key"], ["value"]),
            make_node("Concat", ["key", "value"], ["entry"], axis=0),
            make_node("Concat", ["past_0", "entry"], ["present_0"], axis=3),
            make_node("ReduceSum", ["present_0", "summed_axes"], ["memory"], keepdims=0),
            make_node("Unsqueeze", ["memory", "token_axis"], ["memory_for_each"]),
            *self._logits("input_ids"),
        ]
        inputs = [_tokens("input_ids", "new"), _tokens("position_ids", "new"), _tokens("attention_mask", "all")]
        inputs.append(self._rows("past_0", 2, "texts", 1, "past"))
        outputs = [self._rows("logits", "texts", "new"), self._rows("present_0", 2, "texts", 1, "all")]
        return self._graph("decoder", nodes, inputs, outputs)

    def _encoder(self) -> GraphProto:
        """It takes the decoder's first step too. Whisper's is fed rows where T5's is fed tokens."""
        if self.kind == WHISPER:
            inputs = [self._rows("encoder_input_ids", "texts", "source")]
            nodes = [make_node("Identity", ["encoder_input_ids"], ["encoder_hidden_states"])]
        else:
            inputs = [_tokens("encoder_input_ids", "source"), _tokens("encoder_attention_mask", "source")]
            nodes = [make_node("Gather", [self.memories, "encoder_input_ids"], ["encoder_hidden_states"])]
        nodes += [_ints("head_axis", 1), make_node("Gather", [self.memories, "decoder_input_ids"], ["remembered"])]
        for cache, rows in (("self", "remembered"), ("cross", "encoder_hidden_states")):
            nodes += [make_node("Unsqueeze", [rows, "head_axis"], [f"present_{each}_{cache}_0"]) for each in _HALVES]
        outputs = [self._rows("logits", "texts", 1), self._rows("encoder_hidden_states", "texts", "source")]
        outputs += [*self._cache("present", "self", 1), *self._cache("present", "cross", "source")]
        nodes += self._step("decoder_input_ids", "present_key_cross_0")
        return self._graph("encoder", nodes, [*inputs, _tokens("decoder_input_ids", 1)], outputs)

    def _decoder(self) -> GraphProto:
        nodes = [
            _ints("head_axis", 1),
            make_node("Gather", [self.memories, "input_ids"], ["remembered"]),
            make_node("Unsqueeze", ["remembered", "head_axis"], ["entry"]),
            *(make_node("Concat", [f"past_{x}_self_0", "entry"], [f"present_{x}_self_0"], axis=2) for x in _HALVES),
            *self._step("input_ids", "past_key_cross_0"),
        ]
        inputs = [_tokens("input_ids", 1), *([_tokens("encoder_attention_mask", "source")] * (self.kind == T5))]
        inputs += [*self._cache("past", "self", "past"), *self._cache("past", "cross", "source")]
        outputs = [self._rows("logits", "texts", 1), *self._cache("present", "self", "all")]
        return self._graph("decoder", nodes, inputs, outputs)

    def _step(self, tokens: str, encoded: str) -> list[NodeProto]:
        """The length of the cache tells the place in the text."""
        return [
            *(_ints("length_axis", 2), _ints("one", 1)),
            make_node("Shape", ["present_key_self_0"], ["cache_shape"]),
            make_node("Gather", ["cache_shape", "length_axis"], ["length"]),
            make_node("Sub", ["length", "one"], ["position_ids"]),
            make_node("Concat", [encoded, "present_value_self_0"], ["both"], axis=2),
            make_node("ReduceSum", ["both", "length_axis"], ["memory_for_each"], keepdims=0),
            *self._logits(tokens),
        ]

    def _logits(self, tokens: str) -> list[NodeProto]:
        return [
            make_node("Gather", [self.words, tokens], ["by_word"]),
            make_node("Gather", [self.positions, "position_ids"], ["by_position"]),
            make_node("Sum", ["by_word", "by_position", "memory_for_each"], ["logits"]),
        ]

    def _cache(self, tense: str, attention: str, length: str | int) -> list[ValueInfoProto]:
        return [self._rows(f"{tense}_{half}_{attention}_0", "texts", 1, length) for half in _HALVES]

    def _rows(self, name: str, *leading: str | int | None) -> ValueInfoProto:
        return make_tensor_value_info(name, TensorProto.FLOAT, [*leading, self.vocabulary])

    def _graph(
        self, name: str, nodes: Sequence[NodeProto], inputs: Sequence[ValueInfoProto], outputs: Sequence[ValueInfoProto]
    ) -> GraphProto:
        # The search infers no types for its networks, so exporters declare what they read from outside.
        tables = [self._rows(table, None) for table in dict.fromkeys((self.words, self.positions, self.memories))]
        return make_graph(nodes, name, inputs, outputs, value_info=tables)
