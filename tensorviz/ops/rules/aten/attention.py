"""Fused attention, and the other layers that PyTorch runs as one op.

Kernels differ in whether a masked NaN gets through as 0 * NaN. These rules say that it may.
"""

from typing import Any

import numpy as np

from tensorviz.ops import Site, Wiring, rule
from tensorviz.ops.families import (
    Composed,
    Elementwise,
    Everything,
    Labelled,
    Masked,
    Reshape,
    Scan,
    Shape,
    Spans,
)
from tensorviz.ops.rules.aten.helpers import labelled, name_of

__all__ = ["mask_and_causality"]

_FLASH = (
    "aten._scaled_dot_product_flash_attention_for_cpu",
    "aten._scaled_dot_product_flash_attention",
)
_BIASED = (
    "aten._scaled_dot_product_efficient_attention",
    "aten._scaled_dot_product_cudnn_attention",
)


def mask_and_causality(op: str, args: tuple[Any, ...], kwargs: Any) -> tuple[Any, bool]:
    """Find the additive mask, and whether attention is causal, among a kernel's arguments."""
    mask, at = (kwargs.get("attn_mask"), 4) if op in _FLASH else (args[3], 6)
    return mask, len(args) > at and bool(args[at])


def _heads(site: Site, x: Any, key: Any, labels: str) -> tuple[Any, str, Shape]:
    """Read a tensor with its heads in groups `g` of members `r` that share their keys."""
    (batch, heads, *rest), groups = site.shape_of(x), site.shape_of(key)[1]
    return x, labels, (batch, groups, heads // groups, *rest)


def _bias(site: Site, mask: Any, query: Any, key: Any) -> Wiring:
    """Wire an additive mask. Its -inf feeds nothing, unless a whole row is closed."""
    shape = site.shape_of(mask)
    scores = (*site.shape_of(query)[:3], site.shape_of(key)[2])
    closed = site.where(mask, "inf")
    positive = mask is not None and site.call.inputs[mask.position].take(np.argwhere(closed)) > 0
    open_ = np.asarray(~closed | closed.all(axis=-1, keepdims=True))
    open_[closed] |= positive
    rows = Labelled(["bhij"], [scores], "bhid"[: len(site.shape)], site.shape)
    return site.wire(Masked(Composed(rows, [Elementwise([shape], scores)]), [open_]), mask)


@rule(*_FLASH, *_BIASED, meaning="attention")
def _attention(site: Site, query: Any, key: Any, value: Any, *_: Any, **__: Any) -> Wiring | None:
    """The second output is each row's log-sum-exp, which some kernels pad."""
    if site.output > 1:
        return site.nothing()
    if site.shape[:3] != site.shape_of(query)[:3]:
        return None
    mask, causal = mask_and_causality(site.call.op, site.call.args, site.call.kwargs)
    asking, keys = _heads(site, query, key, "bgrie"), site.shape_of(key)
    shape = (*asking[-1][:4], *site.shape[3:])
    result = "bgrid"[: len(shape)]
    wiring = labelled(site, result, asking, shape=shape)
    if causal:
        past = Spans(keys, 2, 0, np.arange(shape[3]) + 1)
        rows = Labelled(["bgie"], [past.shape], result, shape)
        wiring |= site.wire(Composed(rows, [past], Reshape(shape, site.shape)), key)
    else:
        wiring |= labelled(site, result, (key, "bgje"), shape=shape)
    if site.output == 0:
        # A NaN score affects its whole row or, in the CPU's kernel for short rows, nothing.
        nan = site.call.outputs[0].where("nan")
        if (partly := nan.any(axis=-1, keepdims=True) & ~nan.all(axis=-1, keepdims=True)).any():
            parts = [
                part._replace(relation=Masked(part.relation, output=np.asarray(~partly)))
                for part in wiring.parts
            ]
            wiring = Wiring(site.call, site.shape, parts)
        wiring |= labelled(site, result, (value, "bgjd"), shape=shape)
    return wiring if mask is None else wiring | _bias(site, mask, query, key)


@rule(*(f"{name}_backward" for name in (*_FLASH, *_BIASED)), meaning="attention_backward")
def _attention_backward(
    site: Site, gradient: Any, query: Any, key: Any, value: Any, *rest: Any, **options: Any
) -> Wiring | None:
    result, sums = rest[1:3] if "efficient" in name_of(site) else rest[:2]
    rows = [_heads(site, x, key, labels) for x, labels in ((gradient, "bgrid"), (query, "bgrie"))]
    if site.shape_of(sums) == site.shape_of(query)[:3]:  # Some kernels pad it.
        rows.append(_heads(site, sums, key, "bgri"))
    keys, values, made = (key, "bgje"), (value, "bgjd"), _heads(site, result, key, "bgrif")
    if site.output == 0:
        wiring = labelled(site, "bgrix", *rows, keys, values, made, shape=rows[1][-1])
    elif site.output == 1:
        wiring = labelled(site, "bgjx", *rows, keys, values, made)
    elif site.output == 2:
        wiring = labelled(site, "bgjd", *rows, (key, "bgke"), made)
    else:
        return None
    if (mask := options.get("attn_mask")) is None:
        return wiring
    anywhere, open_ = Everything([site.shape_of(mask)], site.shape), ~site.where(mask, "inf")
    return wiring | site.wire(Masked(anywhere, [open_]), mask)


@rule("aten._native_multi_head_attention", meaning="attention_layer")
def _multi_head(
    site: Site, query: Any, key: Any, value: Any, width: int, heads: int, *rest: Any
) -> Wiring | None:
    if site.output:
        return None
    project, project_bias, merge, merge_bias = rest[:4]
    sequences = ((query, "bie"), (key, "bje"), (value, "bje"))
    weights = ((project, "pe"), (project_bias, "p"), (merge, "de"), (merge_bias, "d"))
    return labelled(site, "bid", *sequences, *weights)


@rule("aten._transformer_encoder_layer_fwd", meaning="attention_layer")
def _encoder_layer(site: Site, x: Any, width: int, heads: int, *rest: Any) -> Wiring:
    norm_first, weights = rest[5], [*rest[:4], *rest[7:15]]
    # Only the last layer's weights affect just their own column.
    last = {10, 11} if norm_first else {6, 7}
    slots = [
        (weight, ("d" if i in last else "p") + "q" * (len(site.shape_of(weight)) - 1))
        for i, weight in enumerate(weights)
    ]
    return labelled(site, "bid", (x, "bje"), *slots)


@rule("aten.mkldnn_rnn_layer", meaning="lstm")
def _lstm(site: Site, x: Any, *rest: Any) -> Wiring:
    """The outputs are the sequence, the last hidden and cell states, and a workspace."""
    if site.output == 3:
        return site.nothing()
    weights, (hidden, cell, reverse), has_biases = rest[:4], rest[4:7], rest[11]
    slots = [(w, "pq"[: len(site.shape_of(w))]) for w in weights[: 4 if has_biases else 2]]
    result = "bh" if site.output else "tbh"
    states = labelled(site, result, (hidden, "bk"), (cell, "bk"), *slots)
    if site.output:
        return labelled(site, result, (x, "sbk")) | states
    past = Scan(site.shape_of(x), 0, reverse)
    return (
        site.wire(Composed(Labelled(["tbk"], [past.shape], result, site.shape), [past]), x) | states
    )


@rule("aten.mkldnn_rnn_layer_backward", meaning="lstm_backward")
def _lstm_backward(site: Site, x: Any, *rest: Any) -> Wiring:
    """The forward output stands in for the states, since it shows any NaN that they had."""
    weights, result, (gradient, *last), reverse = rest[:2], rest[6], rest[9:12], rest[12]
    labels = "tbk" if site.output == 0 else "bk" if site.output > 4 else "xy"[: len(site.shape)]
    states = [(each, "bh", site.shape_of(each)[-2:]) for each in last if each is not None]
    wiring = labelled(
        site, labels, (result, "sbh"), (x, "sbj"), *states, *((w, "pq") for w in weights)
    )
    if site.output or gradient is None:
        return labelled(site, labels, (gradient, "sbh")) | wiring
    later = Scan(site.shape_of(gradient), 0, not reverse)
    rows = Labelled(["tbh"], [later.shape], labels, site.shape)
    return site.wire(Composed(rows, [later]), gradient) | wiring
