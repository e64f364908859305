"""Losses that PyTorch runs as one op, and their gradients."""

from typing import Any

import numpy as np

from tensorviz.ops import Operand, Site, Wiring, rule
from tensorviz.ops.families import (
    Composed,
    Elementwise,
    Everything,
    Family,
    Indexing,
    Masked,
    Reversed,
    Shape,
)
from tensorviz.ops.rules.aten.helpers import labelled

_PAIRWISE = ("mse_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss", "binary_cross_entropy")


def _pairwise(site: Site, *args: Any) -> Wiring:
    tensors = [x for x in args if isinstance(x, Operand)]
    shapes = [site.shape_of(x) for x in tensors]
    terms = Elementwise(shapes, np.broadcast_shapes(*shapes))
    return site.wire(
        terms if terms.shape == site.shape else Everything(shapes, site.shape), *tensors
    )


for _name in _PAIRWISE:
    rule(f"aten.{_name}", meaning=_name if _name.endswith("loss") else "bce_loss")(_pairwise)
    rule(f"aten.{_name}_backward")(_pairwise)
rule("aten.binary_cross_entropy_with_logits", meaning="bce_loss")(_pairwise)


def _labels(site: Site, shape: Shape, target: Any, ignored: int) -> tuple[Any, Any, Indexing]:
    """Give the labels, which of them count, and how they pick from the log-probabilities."""
    labels = site.array(target).reshape((*shape[:1], *shape[2:]) if len(shape) > 1 else ())
    counted = np.asarray(labels != ignored)
    labels = np.where(counted, labels, 0).astype(np.int64)
    places = np.indices(labels.shape, sparse=True)
    return labels, counted, Indexing(shape, (*places[:1], labels, *places[1:]))


@rule("aten.nll_loss_forward", "aten.nll_loss2d_forward", meaning="nll_loss")
def _nll(site: Site, x: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Wiring:
    """The second output is the total weight of the labels that count."""
    labels, counted, picked = _labels(site, site.shape_of(x), target, ignored)
    apart = labels.shape == site.shape
    total = (
        Elementwise([labels.shape], site.shape) if apart else Everything([labels.shape], site.shape)
    )
    terms = Masked(total, [counted])
    wiring = site.nothing() if site.output else site.wire(Composed(terms, [picked]), x)
    if weight is None:
        return wiring
    return wiring | site.wire(Composed(terms, [Indexing(site.shape_of(weight), (labels,))]), weight)


@rule("aten.nll_loss_backward", "aten.nll_loss2d_backward", meaning="nll_loss_backward")
def _nll_backward(
    site: Site,
    gradient: Any,
    x: Any,
    target: Any,
    weight: Any,
    reduction: int,
    ignored: int,
    total: Any,
) -> Wiring:
    labels, counted, picked = _labels(site, site.shape, target, ignored)
    lands = Masked(Reversed(picked), [counted])
    makers: list[tuple[Any, Family]] = [
        (gradient, Elementwise([site.shape_of(gradient)], labels.shape))
    ]
    if weight is not None:
        makers.append((weight, Indexing(site.shape_of(weight), (labels,))))
    if reduction == 1:
        makers.append((total, Elementwise([()], labels.shape)))
    wiring = site.nothing()
    for argument, maker in makers:
        wiring |= site.wire(Composed(lands, [maker]), argument)
    return wiring


@rule("aten._ctc_loss", meaning="ctc_loss")
def _ctc(site: Site, x: Any, *_: Any) -> Wiring:
    return labelled(site, "nsl"[: len(site.shape)], (x, "tnc"))


@rule("aten._ctc_loss_backward", meaning="ctc_loss_backward")
def _ctc_backward(site: Site, gradient: Any, x: Any, *rest: Any) -> Wiring:
    return labelled(site, "tnc", (rest[3], "n"), (gradient, "n"), (x, "snk"))
