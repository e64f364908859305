"""From a call to the relation between its inputs and one output."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tensorviz.core.errors import BadValueError
from tensorviz.ops.call import Call, Index, Indices, Mask, Operand
from tensorviz.ops.families import Everything, Family
from tensorviz.ops.families.base import none
from tensorviz.ops.op import Hook
from tensorviz.ops.registry import find, meaning
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring

__all__ = ["everything", "has_rule", "is_generous", "needs_values", "picks", "relate"]

_PICKING = frozenset(
    {"max", "min", "maximum", "minimum", "cummax", "cummin", "max_pool", "clip", "median"}
    | {"fmax", "fmin", "nanmax", "nanmin", "nanmedian", "logsumexp", "logaddexp", "logaddexp2"}
)

_GENEROUS = re.compile(
    r"attention|transformer|lstm|rnn|gru|ctc|grid_sampler|embedding_bag|irfft|hfft|c2r"
    r"|cholesky|solve|\b(lu|qr|svd|eigh?|p?inv|det|slogdet|lstsq)\b|linalg_(?!vector_norm)"
)


def relate(call: Call, output: int = 0) -> Wiring | None:
    """Return which input elements feed which elements of one output.

    The answer is `None` if the op has no rule, or its rule cannot be sure about these arguments.
    A rule that needs values which are gone raises `NotKeptError`.

    Examples
    --------
    >>> from tensorviz.ops import Held
    >>> x = np.ones((2, 3))
    >>> call = Call("numpy.sum", (Operand(0), 0), {}, [Held(x)], [Held(x.sum(0))])
    >>> relate(call).sources((1,))[0].tolist()
    [[0, 1], [1, 1]]
    """
    op = find(call.op)
    if op is None:
        return None
    site = Site(call, output)
    try:
        if op.relate is None:
            return _declared(site, op.sources) if op.sources and output == 0 else None
        wiring: Wiring | None = op.relate(site, *call.args, **call.kwargs)
    except OSError:  # A saved trace's file could not be read.
        raise
    except (TypeError, ValueError, IndexError):
        # The op itself took these arguments, so they are of a form that the rule does not know.
        return None
    return wiring


def everything(call: Call, output: int = 0) -> Wiring:
    """Return the relation that is assumed of an op without a rule: everything feeds everything."""
    site = Site(call, output)
    operands = [Operand(position) for position in range(len(call.inputs))]
    return site.wire(Everything([site.shape_of(o) for o in operands], site.shape), *operands)


def has_rule(name: str) -> bool:
    """Tell whether anything is known about the sources of an op."""
    op = find(name)
    return op is not None and (op.relate is not None or op.sources is not None)


def needs_values(name: str) -> bool:
    """Tell whether `relate` may load an op's data, as for a sort, and not only its selectors."""
    op = find(name)
    return op is not None and op.reads


def is_generous(name: str) -> bool:
    """Tell whether an op's rule also names sources that a mask, a zero or a pivot may stop."""
    return _GENEROUS.search(name.lower()) is not None


def picks(name: str) -> bool:
    """Tell whether an Inf result of this op can only have come from a source equal to it.

    A NaN gets through a maximum from any source, but `max(-inf, inf)` ignores the `-inf`.
    """
    return meaning(name) in _PICKING


def _declared(site: Site, hook: Hook) -> Wiring:
    return site.wire(_Declared(site, hook), *site.call.args)


class _Declared(Family):
    """The relation that an op's `sources` hook spells out, one element at a time."""

    def __init__(self, site: Site, hook: Hook) -> None:
        self.shapes = tuple(site.shape_of(argument) for argument in site.call.args)
        self.shape = site.shape
        self._name = site.call.op
        self._hook = hook
        self._options = site.value(dict(site.call.kwargs))

    def sources(self, index: Index) -> list[Indices]:
        answer = self._hook(self._options, index, *self.shapes)
        try:
            return [_checked(found, s) for found, s in zip(answer, self.shapes, strict=True)]
        except (TypeError, ValueError) as error:
            raise BadValueError(
                f"The sources hook of {self._name} gave {answer!r:.200} for element {index}. "
                f"Return one list of indices per input, within the shapes {list(self.shapes)}."
            ) from error

    def forward(self, marked: Sequence[Mask | None]) -> Mask:
        fed = np.zeros(self.shape, bool)
        for mask, (outputs, inputs) in zip(marked, self._edges, strict=True):
            if mask is not None:
                fed.reshape(-1)[outputs[np.ravel(mask)[inputs]]] = True
        return fed

    def backward(self, marked: Mask) -> list[Mask | None]:
        masks = [np.zeros(shape, bool) for shape in self.shapes]
        for number in np.argwhere(marked).tolist():
            for mask, found in zip(masks, self.sources(tuple(number)), strict=True):
                mask[tuple(found.T)] |= len(found) > 0
        return [*masks]

    @cached_property
    def _edges(self) -> list[tuple[Indices, Indices]]:
        """Per slot, the flat output and input positions of every link."""
        found = [self.sources(index) for index in np.ndindex(self.shape)]
        edges = []
        for slot, shape in enumerate(self.shapes):
            counts = np.array([len(sources[slot]) for sources in found], np.int64)
            indices = np.concatenate([none(len(shape)), *(sources[slot] for sources in found)])
            strides = np.array(np.empty(shape, bool).strides, np.int64)
            edges.append((np.arange(len(found)).repeat(counts), indices @ strides))
        return edges


def _checked(found: Sequence[Index], shape: tuple[int, ...]) -> Indices:
    if not len(found):
        return none(len(shape))
    indices = np.array(found, np.int64).reshape(len(found), len(shape))
    if ((indices < 0) | (indices >= shape)).any():
        raise ValueError("an index is out of range")
    return np.unique(indices, axis=0)
