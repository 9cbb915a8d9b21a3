"""Attention, as ONNX has it and in onnxruntime's own ops."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from archdiff.generators import bounds
from archdiff.generators.artifact import Bounded
from archdiff.generators.bounds import error_of, moved, require
from archdiff.generators.builder import Builder, Tensor
from archdiff.generators.ops.activations import hyperbolic_tangent
from archdiff.generators.registry import Call, op
from archdiff.generators.schemas import CONTRIB

MILD = (-1, 1)
"""Data that keeps scores small, so that the bounds stay tight."""
attention_op = partial(op, dtypes=("float32", "float16"), ranks=(3, 3), empty=False, group="transformer", weight=3)
_MASKED = 1000
"""How far below the others a masked score lies at least. onnxruntime's own ops subtract 10,000."""


def in_heads(x: Bounded, heads: int) -> Bounded:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    require(len(x.shape) == 3, "a batch of tokens")
    return moved(lambda v: v.reshape(*v.shape[:2], heads, -1).swapaxes(1, 2), x)


def merged(x: Bounded) -> Bounded:
    return moved(lambda v: v.swapaxes(1, 2).reshape(v.shape[0], v.shape[2], -1), x)


def _after(past: Bounded | None, x: Bounded) -> Bounded:
    return x if past is None else moved(lambda *parts: np.concatenate(parts, 2), past, x)


def _causal(queries: int, keys: int, offset: int) -> np.ndarray:
    return np.tri(queries, keys, offset, bool)


def _attended(call: Call, q: Bounded, k: Bounded, v: Bounded, bias: Bounded | None, seen: Any) -> Bounded:
    """All are split into heads. `seen` says which keys each query may attend to."""
    require(q.shape[1] % k.shape[1] == 0 and q.shape[0] == k.shape[0] and k.shape[:3] == v.shape[:3], "heads differ")
    k, v = (moved(partial(np.repeat, repeats=q.shape[1] // k.shape[1], axis=1), x) for x in (k, v))
    scale = call.attr("scale") or q.shape[-1] ** -0.5
    # The scale's root may go into each factor.
    scores = bounds.bilinear(lambda a, b: scale * a @ b.swapaxes(2, 3), q, k, q.shape[-1] + 6)
    if cap := call.attr("softcap"):
        limit = bounds.number(cap, q.dtype)
        scores = bounds.times(hyperbolic_tangent(bounds.over(scores, limit)), limit)
    total = scores if bias is None else bounds.plus(scores, bias)
    seen = np.broadcast_to(seen, scores.shape)
    require(total.shape == scores.shape and bounds.reach(total).max() < _MASKED / 4, "such scores are not modelled")
    require(seen.any(-1).all(), "a query that sees no key is not modelled")
    masked = Bounded(np.where(seen, total.value, -_MASKED), q.dtype, np.where(seen, error_of(total), 0))
    # Kernels that work in blocks rescale their running sums.
    return bounds.bilinear(np.matmul, call.using("Softmax", masked), v, k.shape[2] + 8)


def tokens(b: Builder, x: Tensor, width: int) -> Tensor:
    """x if its tokens are that wide, and otherwise an input that has such."""
    batch, length = (min(x.shape[0], 2), b.width((3,), 257)) if b.large else x.shape[:2]
    return x if x.shape[2] == width and not b.large else b.input((batch, length, width), x.dtype, MILD)


def _draw_heads(b: Builder) -> tuple[int, int, int]:
    """The number of heads for queries and for keys, and their size."""
    shared = b.choice((1, 2))
    return shared * b.choice((1, 2, 3)), shared, b.width((8, 4, 3, 16), 64)


def draw_attention(b: Builder, op: str, x: Tensor) -> Tensor:
    heads, shared, size = _draw_heads(b)
    q = tokens(b, x, heads * size)
    (batch, length, _), past = q.shape, b.choice((0, 0, 1, 3))
    keys = length if b.one_in(2) else b.integer(1, 6)
    attrs: dict[str, Any] = {"scale": b.maybe(0.25), "softcap": b.maybe(2.0) if b.one_in(2) else None}
    attrs["is_causal"] = b.maybe(1) if keys == length else None
    if b.one_in(2):
        attrs |= {"q_num_heads": heads, "kv_num_heads": shared}
        k, v = (b.input((batch, keys, shared * size), x.dtype, MILD) for _ in range(2))
    else:
        q = b.input((batch, heads, length, size), x.dtype, MILD)
        k, v = (b.input((batch, shared, keys, n), x.dtype, MILD) for n in (size, b.choice((size, 5))))
    mask, shape = None, (*b.choice(((), (batch, 1), (batch, heads))), length, past + keys)
    if b.one_in(2):
        seen = b.data(shape, "bool") | (np.arange(past + keys) == 0)
        mask = b.feed(seen) if b.one_in(2) or attrs["softcap"] else b.parameter(shape, x.dtype)
    sizes = (size, v.shape[3] if v.rank == 4 else size) if past else ()
    cache = [b.input((batch, shared, past, n), x.dtype, MILD) for n in sizes]
    return b.add_many(op, 3 if past else 1, q, k, v, mask, *cache, **attrs)[0]


@attention_op("Attention", draw=draw_attention)
def attention(call: Call) -> list[Bounded]:
    modelled = {"scale", "softcap", "is_causal", "q_num_heads", "kv_num_heads"}
    require(call.attrs.keys() <= modelled and len(call.inputs) <= 6 and call.outputs <= 3, "it is not modelled")
    (q, k, v), flat, mask = call.tensors[:3], len(call[0].shape) == 3, call.optional(3)
    if flat:
        q, k, v = in_heads(q, call.attrs["q_num_heads"]), *(in_heads(x, call.attrs["kv_num_heads"]) for x in (k, v))
    new = k.shape[2]
    k, v = _after(call.optional(4), k), _after(call.optional(5), v)
    require(call.outputs == (3 if call.optional(4) else 1), "only a cache that comes back is modelled")
    require(not mask or mask.shape[-1] == k.shape[2], "a short mask is not modelled")
    seen: Any = _causal(q.shape[2], k.shape[2], k.shape[2] - new) if call.attr("is_causal", 0) else True
    if mask and mask.dtype == bool:
        seen, mask = seen & call.known(3), None
    require(not (mask and call.attr("softcap")), "a cap on masked scores, which came first once, is not modelled")
    y = _attended(call, q, k, v, mask, seen)
    return [merged(y) if flat else y, k, v]


def draw_padding(b: Builder, batch: int, keys: int) -> Tensor | None:
    """Each sequence's length, or a flag for each key."""
    if not b.one_in(2):
        return None
    lengths = b.data((batch,), "int32", (1, keys))
    return b.feed(lengths if b.one_in(2) else (np.arange(keys) < lengths[:, None]).astype(np.int32))


def _unpadded(call: Call, position: int, q: Bounded, k: Bounded) -> Any:
    """Which keys a query sees, under the padding at that position and the attribute `unidirectional`."""
    (batch, _, queries, _), keys = q.shape, k.shape[2]
    seen: Any = _causal(queries, keys, keys - queries) if call.attr("unidirectional", 0) else True
    if call.optional(position) is None:
        return seen
    mask = call.known(position)
    require(mask.dtype == np.int32 and mask.shape in ((batch,), (batch, keys)), "such a mask is not modelled")
    require(0 <= mask.min() <= mask.max() <= (keys if mask.ndim == 1 else 1), "the mask is out of range")
    return seen & (np.arange(keys) < mask[:, None] if mask.ndim == 1 else mask > 0)[:, None, None]


def draw_packed(b: Builder, op: str, x: Tensor) -> Tensor:
    heads, _, size = _draw_heads(b)
    x = tokens(b, x, b.width((x.shape[2],), 128))
    (batch, length, width), hidden = x.shape, heads * size
    weights = b.parameter((width, 3 * hidden), x.dtype, (-(width**-0.5), width**-0.5))
    bias, mask = b.weights((3 * hidden,), x.dtype, MILD), draw_padding(b, batch, length)
    added = b.input((batch, heads, length, length), x.dtype, MILD) if b.one_in(4) else None
    return b.add(
        op, x, weights, bias, mask, None, added, num_heads=heads, unidirectional=b.maybe(1), scale=b.maybe(0.25)
    )


@attention_op(f"{CONTRIB}Attention", draw=draw_packed)
def packed_attention(call: Call) -> Bounded:
    """It projects its input to queries, keys and values itself."""
    require(call.optional(4) is None, "a cache is not modelled")
    start = bounds.widened(call[2], call[0].shape[2] * bounds.UNIT[call[0].dtype] * np.abs(call[2].value))
    return projected_attention(call, bounds.plus(call.using("MatMul", call[0], call[1]), start), call.optional(5), 3)


def projected_attention(call: Call, projected: Bounded, bias: Bounded | None, padding_position: int) -> Bounded:
    """Queries, keys and values lie side by side on the last axis."""
    parts = (moved(lambda v, i=i: np.split(v, 3, -1)[i], projected) for i in range(3))
    q, k, v = (in_heads(x, call.attrs["num_heads"]) for x in parts)
    return merged(_attended(call, q, k, v, bias, _unpadded(call, padding_position, q, k)))


def draw_multi_head(b: Builder, op: str, x: Tensor) -> Tensor:
    heads, _, size = _draw_heads(b)
    q = tokens(b, x, heads * size)
    (batch, length, hidden), past = q.shape, b.choice((0, 0, 2))
    keys = length if past or b.one_in(2) else b.integer(1, 6)
    k, v = (b.input((batch, keys, hidden), x.dtype, MILD) for _ in range(2))
    bias = b.weights((3 * hidden,), x.dtype, MILD) if b.one_in(2) else None
    added = b.input((b.choice((batch, 1)), heads, length, past + keys), x.dtype, MILD) if b.one_in(4) else None
    cache = [b.input((batch, heads, past, size), x.dtype, MILD) for _ in range(2 if past else 0)]
    inputs = (q, k, v, bias, draw_padding(b, batch, past + keys), added, *cache)
    causal = b.maybe(1) if keys == length else None
    return b.add_many(op, 3 if past else 1, *inputs, num_heads=heads, unidirectional=causal, scale=b.maybe(0.25))[0]


@attention_op(f"{CONTRIB}MultiHeadAttention", draw=draw_multi_head)
def multi_head_attention(call: Call) -> list[Bounded]:
    parts = [call[0], call[1], call[2]]
    if bias := call.optional(3):
        parts = [bounds.plus(x, moved(lambda v, i=i: np.split(v, 3)[i], bias)) for i, x in enumerate(parts)]
    q, k, v = (in_heads(x, call.attrs["num_heads"]) for x in parts)
    require(call.outputs == (3 if call.optional(6) else 1), "only a cache that comes back is modelled")
    k, v = _after(call.optional(6), k), _after(call.optional(7), v)
    return [merged(_attended(call, q, k, v, call.optional(5), _unpadded(call, 4, q, k))), k, v]


def draw_decoder_step(b: Builder, op: str, x: Tensor) -> Tensor:
    (heads, _, size), batch, keys = _draw_heads(b), min(x.shape[0], 2), b.integer(1, 6)
    q = b.input((batch, 1, heads * size), x.dtype, MILD)
    k, v = (b.input((batch, heads, keys, size), x.dtype, MILD) for _ in range(2))
    return b.add(op, q, k, v, num_heads=heads, scale=b.maybe(0.25))


@attention_op(f"{CONTRIB}DecoderMaskedMultiHeadAttention", draw=draw_decoder_step, dtypes=("float32",), weight=1)
def decoder_step(call: Call) -> Bounded:
    """One new token attends to an encoder's keys and values. Its other forms write into their inputs."""
    require(len(call.inputs) == 3 and call[0].shape[1:2] == (1,) and len(call[1].shape) == 4, "it is not modelled")
    return merged(_attended(call, in_heads(call[0], call.attrs["num_heads"]), call[1], call[2], None, True))


def draw_grouped(b: Builder, op: str, x: Tensor) -> Tensor:
    heads, shared, _ = _draw_heads(b)
    size, past = b.choice((8, 16, 32)), b.choice((0, 0, 1, 5))
    q = b.input((x.shape[0], 1, heads * size), x.dtype, MILD) if past else tokens(b, x, heads * size)
    batch, length, _ = q.shape
    k, v = (b.input((batch, length, shared * size), x.dtype, MILD) for _ in range(2))
    cache = [b.input((batch, shared, past, size), x.dtype, MILD) if past else None for _ in range(2)]
    lasts, total = b.feed(np.full(batch, past + length - 1, np.int32)), b.constant(past + length, "int32")
    attrs = {"num_heads": heads, "kv_num_heads": shared, "scale": b.maybe(0.25), "softcap": b.maybe(2.0)}
    return b.add_many(op, 3, q, k, v, *cache, lasts, total, **attrs)[0]


@attention_op(f"{CONTRIB}GroupQueryAttention", draw=draw_grouped)
def grouped_attention(call: Call) -> list[Bounded]:
    """A whole prompt, or one more token after a cache."""
    q = in_heads(call[0], call.attrs["num_heads"])
    k, v = (_after(call.optional(i + 2), in_heads(call[i], call.attrs["kv_num_heads"])) for i in (1, 2))
    keys = k.shape[2]
    unpadded = call.ints(5) == [keys - 1] * q.shape[0] and call.known(6).item() == keys
    require(unpadded and call[5].dtype == call[6].dtype == np.int32, "padded sequences are not modelled")
    require(call.outputs == 3 and q.shape[2] in (1, keys) and q.shape[3] % 8 == 0, "it is not modelled")
    return [merged(_attended(call, q, k, v, None, _causal(q.shape[2], keys, keys - q.shape[2]))), k, v]


def draw_rotary(b: Builder, op: str, x: Tensor) -> Tensor:
    heads, size = b.choice((2, 1, 3)), b.choice((4, 8, 16, 36))
    x = tokens(b, x, heads * size)
    (batch, length, _), turned = x.shape, b.choice((size, size, 2))
    if b.one_in(2):
        x = b.input((batch, heads, length, size), x.dtype)
    places = b.parameter((batch, length), "int64", (0, length + 2))
    tables = [b.weights((length + 3, turned // 2), x.dtype, MILD) for _ in range(2)]
    attrs = {"interleaved": b.maybe(1), "rotary_embedding_dim": turned if turned < size else None, "num_heads": heads}
    return b.add(op, x, *([places, *tables] if op.startswith(CONTRIB) else [*tables, places]), **attrs)


@attention_op("RotaryEmbedding", f"{CONTRIB}RotaryEmbedding", draw=draw_rotary, weight=1)
def rotary(call: Call) -> Bounded:
    flat, (at, first_table) = len(call[0].shape) == 3, (1, 2) if call.op.startswith(CONTRIB) else (3, 1)
    x = in_heads(call[0], call.attrs["num_heads"]) if flat else call[0]
    turned = call.attr("rotary_embedding_dim") or x.shape[3]
    require(call.optional(at), "tables without positions are not modelled")
    places = call.known(at)
    require(
        places.shape == (x.shape[0], x.shape[2]) and places.min() >= 0 and places.dtype == np.int64,
        "one position for each token",
    )
    require(call[first_table].shape[1:] == (turned // 2,), "one angle for each pair")
    cosine, sine = (moved(lambda v: v[places][:, None], call[first_table + i]) for i in range(2))
    pairs = np.arange(turned).reshape(-1, 2).T if call.attr("interleaved", 0) else np.arange(turned).reshape(2, -1)
    real, imaginary = (moved(partial(np.take, indices=side, axis=3), x) for side in pairs)
    left = bounds.plus(bounds.times(real, cosine), bounds.times(imaginary, sine), -1)
    right = bounds.plus(bounds.times(real, sine), bounds.times(imaginary, cosine))
    order = np.argsort([*pairs.ravel(), *range(turned, x.shape[3])])
    y = moved(lambda a, b, v: np.concatenate([a, b, v[..., turned:]], 3)[..., order], left, right, x)
    return merged(y) if flat else y


def draw_cache_update(b: Builder, op: str, x: Tensor) -> Tensor:
    axis = b.integer(1, x.rank - 1)
    length, mode = b.integer(1, x.shape[axis]), b.maybe("circular")
    update = b.operand((*x.shape[:axis], length, *x.shape[axis + 1 :]), x.dtype)
    starts = (
        b.parameter(x.shape[:1], "int64", (0, x.shape[axis] + (2 if mode else -length))) if b.integer(0, 3) else None
    )
    return b.add(op, x, update, starts, axis=b.signed(axis, x.rank), mode=mode)


@attention_op("TensorScatter", draw=draw_cache_update, ranks=(2, 4), weight=1)
def cache_update(call: Call) -> Bounded:
    axis, (cache, update) = call.axis(-2), call.tensors[:2]
    places = np.add.outer(call.ints(2, [0] * cache.shape[0]), np.arange(update.shape[axis]))
    require(places.min() >= 0, "a negative place")
    places %= cache.shape[axis] if call.attr("mode") == "circular" else places.max() + 1
    others = [np.delete(x.shape, axis).tolist() for x in (cache, update)]
    require(axis and others[0] == others[1] and update.shape[axis] <= cache.shape[axis], "the update does not fit")

    def written(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        result = old.copy()
        np.moveaxis(result, axis, 1)[np.arange(len(old))[:, None], places] = np.moveaxis(new, axis, 1)
        return result

    return moved(written, cache, update)
