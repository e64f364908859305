"""Why PyTorch's fused ops give NaN or Inf."""

import numpy as np

from tensorviz.core.sources.text import count_text
from tensorviz.ops import Diagnosis, Operand, Site
from tensorviz.ops.causes.arithmetic import FOLLOW_INF
from tensorviz.ops.causes.evidence import CAUSES, Evidence, Scalar, explains
from tensorviz.ops.causes.wording import largest, limits, number, place, widen
from tensorviz.ops.rules.aten.attention import mask_and_causality

_OPEN_THE_ROW = "Leave one position of every row open, or mask with a large finite number."


def _epsilon_hint(e: Evidence) -> str:
    if float(limits(e.dtype).tiny) < 1e-30:
        return "Follow the zero back; in an optimiser, use an eps above 0."
    return (
        f"An optimiser's eps=1e-8 is 0 in {e.dtype.name}, as are the squares of small gradients: "
        "keep the weights in float32 and use autocast, or raise eps to 1e-4."
    )


@explains("addcdiv")
def _update_by_zero(e: Evidence) -> Diagnosis | None:
    """The tensor that is added to may be too large to have been kept, and is not needed."""
    top, bottom = (
        Scalar(feed.values[0], (feed.position or 0, tuple(feed.indices[0].tolist())))
        for feed in e.feeds[1:3]
    )
    if bottom.value == 0:
        why = "zero divided by zero has no value" if top.value == 0 else "a division by zero"
        hint, suspect = _epsilon_hint(e), bottom
    elif np.isinf(top.value) and np.isinf(bottom.value):
        why, hint, suspect = "infinity divided by infinity has no value", FOLLOW_INF, top
    else:
        return None
    cause = f"The update {top} / {bottom} is {e.bad}: {why}."
    return Diagnosis(cause, hint, (float(top.value), float(bottom.value)), suspect.at)


@explains("adam")
def _fused_update(e: Evidence) -> Diagnosis | None:
    if infinite := e.first(np.isinf):
        cause = f"Adam divides the mean gradient by its root mean square: {infinite} / inf is NaN."
        return e.say(cause, FOLLOW_INF, infinite)
    if e.output or e.call.kwargs["eps"]:
        return None
    return e.say("With eps=0 and no gradient so far, Adam's update is 0 / 0.", _epsilon_hint(e))


@explains("sgd")
def _fused_step(e: Evidence) -> Diagnosis | None:
    if e.output or e.first(np.isinf):
        return None
    rate = number(Site(e.call).value(e.call.kwargs["lr"]))
    cause = f"A step of lr={rate} on values as large as {e.biggest()} overflows {largest(e.dtype)}."
    return e.say(cause, "Lower the step size, or clip the gradients.", e.biggest())


@explains("nll_loss")
def _no_labels(e: Evidence) -> Diagnosis | None:
    if not e.nan or e.first(np.isinf):
        return None
    labels, ignored = Site(e.call).array(e.call.args[1]), e.call.args[4]
    if not labels.size:
        cause = "The batch is empty, so the mean loss is 0 / 0."
    elif (labels == ignored).all():
        cause = (
            f"Every one of the {count_text(labels.size, 'label')} is the ignore_index, "
            f"{ignored}, so the mean loss over those that count is 0 / 0."
        )
    elif e.call.args[2] is not None and not e.columns[-1].sum():
        cause = "The class weights of this batch's labels add up to 0, so the mean loss is 0 / 0."
    else:
        return None
    hint = 'Skip such a batch, or use reduction="sum" and divide by a count of at least 1.'
    return e.say(cause, hint)


@explains("mse_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss", "bce_loss")
def _loss(e: Evidence) -> Diagnosis | None:
    if not e.size:
        cause = "The batch is empty, so the mean loss is 0 / 0."
        return e.say(cause, "Check the mask or slice that left nothing, and skip that case.")
    biggest = e.biggest()
    if biggest is None or not np.isfinite(biggest.value) or e.nan:
        return None
    cause = f"The errors of values as large as {biggest} overflow {largest(e.dtype)} in this loss."
    return e.say(cause, widen(e.dtype), biggest)


@explains("ctc_loss")
def _no_alignment(e: Evidence) -> Diagnosis | None:
    if e.nan or e.output:
        return None
    frames, length = (int(Site(e.call).array(x).ravel()[e.index[0]]) for x in e.call.args[2:4])
    return e.say(
        f"No alignment fits a target of {count_text(length, 'label')} into "
        f"{count_text(frames, 'frame')} (repeats need a blank between them), so the loss is inf.",
        "Leave such samples out, downsample less, or pass zero_infinity=True.",
    )


@explains("normalize", "batch_norm")
def _variance_overflows(e: Evidence) -> Diagnosis | None:
    if not e.columns or not np.isfinite(e.columns[0]).all() or len(e.columns[0]) < 2:
        return None
    sizes = np.abs(e.columns[0].astype(np.float64))
    if sizes.max() < (float(limits(e.dtype).max) / len(sizes)) ** 0.5 or e.first(np.isinf):
        return None
    biggest = e.scalar(0, int(sizes.argmax()))
    if e.dtype.itemsize == 2 and not e.output and sizes.max() < 1e17:
        return None  # The kernel works in float32.
    cause = f"The variance of values as large as {biggest} overflows {largest(e.dtype)}."
    return e.say(cause, widen(e.dtype), biggest)


@explains("weight_norm")
def _no_direction(e: Evidence) -> Diagnosis | None:
    if not e.columns or e.columns[0].any():
        return None
    cause = "These weights are all 0, and weight_norm divides them by their norm: 0 / 0."
    return e.say(cause, "Initialise them away from 0 before applying weight_norm.", e.scalar(0, 0))


@explains("batch_norm")
def _batch_norm(e: Evidence) -> Diagnosis | None:
    if not e.columns or len(e.columns[0]) > 1:
        return next(filter(None, (cause(e) for cause in CAUSES["normalize"])), None)
    if e.output or len(e.columns) < 3:
        return None
    variance, epsilon = e.scalar(2, 0), e.call.args[-1]
    if float(variance.value) + epsilon > 0:
        return None
    return e.say(
        f"The running variance of channel {e.index[1]} is {variance}, and batch norm divides by "
        f"the square root of that plus eps={epsilon}.",
        "Check how the buffer was loaded or averaged, and keep eps above 0.",
        variance,
    )


@explains("attention")
def _attention(e: Evidence) -> Diagnosis | None:
    site, (batch, head, row) = Site(e.call), e.index[:3]
    query, key = (site.array(x) for x in e.call.args[:2])
    mask, causal = mask_and_causality(e.call.op, e.call.args, e.call.kwargs)
    if mask is not None:
        full = np.broadcast_to(site.array(mask), (*query.shape[:3], key.shape[2]))
        if (full[batch, head, row] == -np.inf).all():
            cause = (
                f"Query {place([batch, head, row])} may attend to no key: its whole row is masked, "
                "so its softmax is 0 / 0."
            )
            return e.say(cause, _OPEN_THE_ROW, e.scalar(len(e.feeds) - 1, 0))
    if infinite := e.first(np.isinf):
        which = {0: "query", 1: "key", 2: "value"}.get(
            infinite.at[0] if infinite.at else -1, "mask"
        )
        how = "a weight of 0 times it" if which == "value" else "the softmax of infinite scores"
        return e.say(f"The {which} holds {infinite}, and {how} is NaN.", FOLLOW_INF, infinite)
    keys = key[batch, head * key.shape[1] // query.shape[1], : row + 1 if causal else None]
    scores = keys.astype(np.float64) @ query[batch, head, row].astype(np.float64)
    worst = int(np.abs(scores).argmax())
    wide = np.dtype(np.float64 if e.dtype == np.float64 else np.float32)
    if abs(scores[worst]) < float(limits(wide).max) / key.shape[-1]:
        return None
    cause = (
        f"The score of query {row} against key {worst} is {number(scores[worst])}, which overflows "
        f"{largest(wide)}, and the softmax of an infinite score is inf - inf."
    )
    return e.say(cause, "Normalise the queries and keys, or lower the step size.", e.biggest())


@explains("attention_layer")
def _attention_layer(e: Evidence) -> Diagnosis | None:
    at = 9 if "multi_head" in e.call.op else 18
    mask = e.call.args[at] if len(e.call.args) > at else None
    if isinstance(mask, Operand) and e.nan:
        closed = np.asarray(Site(e.call).mask(mask).all(axis=-1))
        padding = closed.ndim == 1 and e.call.args[-1] == 1
        rows = closed[e.index[0]] if padding or closed.ndim == 3 else closed
        if (rows if padding else rows[..., e.index[1]]).any():
            cause = (
                f"Position {e.index[1]} of sequence {e.index[0]} may attend to no key: its whole "
                "row is masked, so its softmax is 0 / 0."
            )
            return e.say(cause, "Leave one position of every row open, or drop empty sequences.")
    if infinite := e.first(np.isinf):
        return e.say(
            f"This fused layer was given {infinite}, which its softmax turns into NaN.",
            FOLLOW_INF,
            infinite,
        )
    return e.say(
        f"Something overflowed inside this fused layer, whose operands reach {e.biggest()}.",
        "To see its inner ops, trace after torch.backends.mha.set_fastpath_enabled(False).",
        e.biggest(),
    )


@explains("softmax_backward", "normalize_backward", "attention_backward", "convolution_backward")
@explains("ctc_loss_backward", "lstm_backward")
def _fused_gradient(e: Evidence) -> Diagnosis | None:
    what = {"normalize": "a norm", "convolution": "a convolution"}.get(
        name := e.meaning.removesuffix("_backward"), name
    )
    biggest = e.biggest()
    if biggest is None:
        return None
    if np.isinf(biggest.value):
        cause = f"The gradient of {what} mixes in {biggest}, which gives inf - inf or 0 * inf."
        return e.say(cause, FOLLOW_INF, biggest)
    cause = (
        f"In the gradient of {what}, a sum of products of {biggest} overflows {largest(e.dtype)}."
    )
    return e.say(cause, widen(e.dtype), biggest)
