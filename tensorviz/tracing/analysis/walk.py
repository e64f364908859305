"""Follow one element back: a NaN or Inf to its birth, any other to what shaped it most."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from tensorviz.core.errors import MissingRuleError, NotKeptError
from tensorviz.ops import picks, remark
from tensorviz.ops.call import Diagnosis, Index, Indices, Mask, Operand, Relation
from tensorviz.tracing.analysis.diagnosis import UNSEEN_WRITE, diagnose, doubt_at, rule_of
from tensorviz.tracing.analysis.heuristics import guess_sources
from tensorviz.tracing.model import (
    Doubt,
    History,
    Hop,
    Origin,
    Step,
    StepKind,
    Value,
    first_marked,
    kind_of,
)
from tensorviz.tracing.model.history import Sketch

__all__ = ["Prefer", "bad_source", "born_at", "follow", "walk"]

Element = tuple[Value, Index]
Prefer = Callable[[Value], Mask | None]

_MOST_DOUBTS = 3
_MOST_LISTED_SOURCES = 2**16
_LONGEST_LEAD = 12
_ARITY = {
    f"numpy.{ufunc.__name__}": ufunc.nin
    for ufunc in (np.add, np.subtract, np.multiply, np.divide, np.negative, np.exp, np.tanh)
}
_INDEXING = ("numpy.getitem", "numpy.setitem")
_OP = StepKind.OP


def walk(
    history: History, tensor: Value, index: Index, prefer: Prefer | None = None
) -> Origin | None:
    """Find where one element was born, or return `None` if it is finite.

    Where several sources are bad, `prefer` marks the ones to prefer.
    """
    element = _element(tensor, index)
    if element is None or (kind := kind_of(element)) is None:
        return None
    hops: list[Hop] = []
    doubts: dict[str, None] = {}
    origin = None
    while step := history.maker(tensor):
        hops.append(Hop(step, tensor, index, element))
        if passed := _before_assignment(step, index) or (
            not prefer and _passed_through(step, tensor, index)
        ):
            tensor = passed
            continue
        relation = rule_of(step, _position(step, tensor))
        source = bad_source(hops[-1], relation, kind, prefer)
        if source is None:
            origin = born_at(history, _birth_hop(hops), kind)
            break
        if (relation is None or step.kind is StepKind.UNSEEN_WRITE) and len(doubts) < _MOST_DOUBTS:
            doubts[_crossing_doubt(step)] = None
        tensor, index = source
        if kind == "inf" and not tensor.lazy:
            element = tensor.at(index)
    origin = origin or _inherited(history, (tensor, index), hops, kind, prefer)
    path = [hop for hop in hops if not hop.step.hidden and hop.step is not origin.step]
    return dataclasses.replace(origin, path=(*path, origin.birth), doubts=(*doubts, *origin.doubts))


def _before_assignment(step: Step, index: Index) -> Value | None:
    """Give the array before an assignment that missed this element, without the slow rule."""
    if step.name != "numpy.setitem" or step.kind is not _OP or not step.inputs[0].lazy:
        return None
    key = step.args[1] if type(step.args[1]) is tuple else step.args[1:2]
    for entry, position, length in zip(key, index, step.inputs[0].shape, strict=False):
        if type(entry) is not int:
            break
        if entry % length != position:
            return step.inputs[0]
    return None


def _passed_through(step: Step, tensor: Value, index: Index) -> Value | None:
    """Give the operand that passed a NaN through simple arithmetic, without the slow rule."""
    if _ARITY.get(step.name) != len(step.args) or step.kind is not _OP or step.kwargs:
        return None
    for argument in step.args:
        if type(argument) is Operand:
            value = step.inputs[argument.position]
            if value.shape == tensor.shape and value.whole:
                element = value.at(index)
                if element != element:
                    return value
    return None


def bad_source(
    hop: Hop, relation: Relation | None, kind: str, prefer: Prefer | None = None
) -> Element | None:
    """Pick a NaN (or an Inf) among the elements that fed a hop."""
    best, best_rank = None, -1
    for tensor, indices in _candidates(hop, relation, kind):
        if not len(indices):
            continue
        if tensor.lazy:
            # Only ops that copy take a lazy operand, so its element has the hop's value.
            return tensor, tuple(indices[0].tolist())
        indices = indices[tensor.has(kind, indices)]
        if not len(indices):
            continue
        ranks = np.zeros(len(indices), np.int64)
        if tensor.shape == hop.tensor.shape:
            ranks += (indices == hop.index).all(axis=1)
        if prefer is not None and (preferred := prefer(tensor)) is not None:
            ranks += 2 * preferred[tuple(indices.T)]
        if kind == "inf" and picks(hop.step.name):
            ranks = np.where(tensor.take(indices) == hop.value, ranks, -1)
        if ranks[choice := ranks.argmax()] > best_rank:
            best, best_rank = (tensor, tuple(indices[choice].tolist())), ranks[choice]
            if prefer is None:
                break
    return best


def born_at(history: History, birth: Hop, kind: str) -> Origin:
    """Explain an element that none of its sources passed on."""
    step, output = birth.step, _position(birth.step, birth.tensor)
    relation = step.known_relation(output)
    doubt = _doubt_about(history, birth, relation, kind)
    found = (
        UNSEEN_WRITE
        if doubt is Doubt.UNSEEN_WRITE
        else diagnose(history, step, birth.index, output)
    )
    suspect = found.suspect and (step.inputs[found.suspect[0]], found.suspect[1])
    root = _root(history, birth, relation, kind, suspect)
    lead: list[Hop] = []
    with suppress(MissingRuleError):  # What led up to the birth is only for a remark.
        lead.extend(islice(follow(history, *suspect), _LONGEST_LEAD) if suspect else ())
    found = found if root else _with_remark(found, lead, step.phase)
    why = doubt and doubt.value.format(step.subject or step.op)
    return Origin(
        kind,
        birth,
        found.operands,
        found.cause,
        found.hint,
        path=(birth,),
        root=root if root and root.kind != kind else None,
        suspect=lead[0] if lead else None,
        doubts=(f"at {step.location.title}, {why}",) if why else (),
    )


def _doubt_about(
    history: History, birth: Hop, relation: Relation | None, kind: str
) -> Doubt | None:
    step = birth.step
    if step.name in _INDEXING and relation and len(relation.sources(birth.index)[0]):
        return Doubt.UNSEEN_WRITE  # It only copied an element, which was finite when last seen.
    if doubt := doubt_at(history, step, birth.index, _position(step, birth.tensor)):
        return doubt
    moved = relation is None and any(not v.lazy and v.where(kind).any() for v in step.inputs)
    return Doubt.ELSEWHERE_IN_OPERAND if moved else None


def _root(
    history: History, birth: Hop, relation: Relation | None, kind: str, suspect: Element | None
) -> Origin | None:
    """Find the origin of the Inf that fed a NaN, or of the NaN that a kernel clamped to an Inf."""
    if kind == "inf":
        return (
            walk(history, *suspect)
            if suspect and kind_of(_element(*suspect) or 0) == "nan"
            else None
        )
    if root := suspect and walk(history, *suspect):
        return root
    infinite = bad_source(birth, relation, "inf")
    return infinite and walk(history, *infinite)


def _with_remark(found: Diagnosis, lead: list[Hop], phase: str) -> Diagnosis:
    """Add the first thing that is suspicious about the finite numbers which led to a birth."""
    for hop in lead:
        if earlier := remark(hop.step.call, hop.index, _position(hop.step, hop.tensor)):
            cause = (
                f"{found.cause} Before that, in `{hop.source}` (line {hop.line}): {earlier.cause}"
            )
            # An infinite derivative does not make the forward value a fault, so keep the hint.
            hint = found.hint if phase == "backward" else earlier.hint or found.hint
            return dataclasses.replace(found, cause=cause, hint=hint)
    return found


def follow(history: History, tensor: Value, index: Index) -> Iterator[Hop]:
    """Yield an element's hops, latest first, each time to the source that shaped it most."""
    element = _element(tensor, index)
    while step := history.maker(tensor):
        hop = Hop(step, tensor, index, element)
        if not step.hidden or not step.inputs:
            yield hop
        relation = rule_of(step, _position(step, tensor))
        kind = None if element is None else kind_of(element)
        source = (kind and bad_source(hop, relation, kind)) or _main_source(
            history, hop, relation, kind
        )
        if source is None:
            return
        tensor, index = source
        element = element if tensor.lazy else _element(tensor, index)


def _main_source(
    history: History, hop: Hop, relation: Relation | None, kind: str | None
) -> Element | None:
    """Pick the rule's suspect, else the source nearest to a zero, else the largest of its sign."""
    output = _position(hop.step, hop.tensor)
    found = diagnose(history, hop.step, hop.index, output) if kind else None
    found = found or remark(hop.step.call, hop.index, output)
    if found and found.suspect:
        return hop.step.inputs[found.suspect[0]], found.suspect[1]
    if relation is None or hop.value is None or _has_many_sources(hop.step, hop.tensor):
        return None
    best, best_rank = None, -np.inf
    for tensor, indices in zip(hop.step.inputs, relation.sources(hop.index), strict=True):
        if len(indices) and tensor.lazy:
            return tensor, tuple(indices[0].tolist())
        if len(indices) and tensor.whole:
            numbers = np.nan_to_num(tensor.take(indices).astype(np.complex128).real)
            sign = np.sign(np.nan_to_num(complex(hop.value).real))
            ranks = numbers * sign if sign else -np.abs(numbers)
            if ranks[choice := ranks.argmax()] > best_rank:
                best, best_rank = (tensor, tuple(indices[choice].tolist())), ranks[choice]
    return best


def _candidates(hop: Hop, relation: Relation | None, kind: str) -> Iterable[tuple[Value, Indices]]:
    """List the sources, or where they are unknown or too many, one bad one per input."""
    if relation is not None and not _has_many_sources(hop.step, hop.tensor):
        return zip(hop.step.inputs, relation.sources(hop.index), strict=True)
    found = guess_sources(hop, kind) if relation is None else _first_sources(hop, relation, kind)
    return [(tensor, np.array([index], np.int64)) for tensor, index in found]


def _first_sources(hop: Hop, relation: Relation, kind: str) -> Iterator[Element]:
    asked = np.zeros(hop.tensor.shape, np.bool_)
    asked[hop.index] = True
    for tensor, feed in zip(hop.step.inputs, relation.backward(asked), strict=True):
        if feed is not None and not tensor.lazy and not tensor.finite:
            bad = np.asarray(tensor.where(kind) & feed)
            in_line = bad.shape == asked.shape and bad[hop.index]
            if (index := hop.index if in_line else first_marked(bad)) is not None:
                yield tensor, index


def _has_many_sources(step: Step, output: Value) -> bool:
    if step.name in _INDEXING or step.kind is StepKind.ALIAS:
        return False
    most = _MOST_LISTED_SOURCES * output.size
    return any(tensor.size > most and not tensor.lazy for tensor in step.inputs)


def _birth_hop(hops: list[Hop]) -> Hop:
    """Give the birth. Bad input is reported in the view that was used, not in its base."""
    if hops[-1].step.kind is StepKind.INPUT and hops[-1].tensor.lazy:
        for hop in reversed(hops[:-1]):
            if hop.step.kind is not StepKind.ALIAS:
                break
            if not hop.tensor.lazy:
                step = Step.input(hop.step.location, hops[-1].step.doubt)
                step.outputs, step.number = (hop.tensor,), hop.step.number
                return Hop(step, hop.tensor, hop.index, hop.value)
    return hops[-1]


def _inherited(
    history: History, element: Element, hops: list[Hop], kind: str, prefer: Prefer | None
) -> Origin:
    """Answer for an element whose steps were dropped, from the origins carried along with it."""
    tensor, index = element
    masks = history.tables.origin_masks.get(tensor, {})
    reaching = [each for key, each in masks.items() if key.kind == kind and each.mask()[index]]
    if prefer is not None and (preferred := prefer(tensor)) is not None:
        reaching.sort(key=lambda each: not np.array_equal(each.mask(), preferred))
    if reaching and (origin := reaching[0].origin):
        doubt = "the steps after the birth were dropped, so this is the line's first such element"
        return dataclasses.replace(origin, doubts=(doubt, *origin.doubts))
    if not hops:
        raise NotKeptError(
            "The step that made this tensor was not kept. A larger memory= keeps it."
        )
    step = hops[-1].step
    dropped = Sketch.of(step).step(step.number, hops[-1].tensor.peak)
    return Origin(
        kind,
        dataclasses.replace(hops[-1], step=dropped),
        (),
        "It is older than the history that was kept.",
        "Trace again with a larger memory=.",
        doubts=(f"the steps before {step.location.title} were dropped",),
    )


def _crossing_doubt(step: Step) -> str:
    if step.kind is StepKind.UNSEEN_WRITE:  # It may have put another NaN in the place of this one.
        return f"at {step.location.title}, {Doubt.UNSEEN_WRITE.value}"
    why = "was not traced inside" if step.kind is StepKind.OPAQUE else "has no rule for this call"
    return f"`{step.source or step.op}` ({step.location.title}) {why}"


def _position(step: Step, output: Value) -> int:
    return step.outputs.index(output)


def _element(tensor: Value, index: Index) -> Any:
    try:
        return tensor.at(index)
    except NotKeptError:
        return None
