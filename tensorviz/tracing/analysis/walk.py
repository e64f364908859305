"""Follow one element back: a NaN or Inf to its birth, any other to what shaped it most."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from tensorviz.core.errors import NotKeptError
from tensorviz.ops import picks, remark
from tensorviz.ops.call import Diagnosis, Index, Indices, Mask, Operand, Relation
from tensorviz.tracing.analysis.heuristics import guess_sources
from tensorviz.tracing.model.history import DroppedStep, History, Sketch
from tensorviz.tracing.model.origin import Hop, Origin
from tensorviz.tracing.model.steps import AliasStep, InputStep, OpaqueStep, Step, UnseenStep
from tensorviz.tracing.model.values import Value, first_marked, kind_of

__all__ = ["Steer", "bad_source", "born_at", "follow", "walk"]

Element = tuple[Value, Index]
Steer = Callable[[Value], Mask | None]

_MOST_DOUBTS = 3
_MOST_LISTED_SOURCES = 2**16
_LONGEST_LEAD = 12
_ARITY = {
    f"numpy.{ufunc.__name__}": ufunc.nin
    for ufunc in (np.add, np.subtract, np.multiply, np.divide, np.negative, np.exp, np.tanh)
}
_INDEXING = ("numpy.getitem", "numpy.setitem")


def walk(
    history: History, tensor: Value, index: Index, steer: Steer | None = None
) -> Origin | None:
    """Find where one element was born, or return `None` if it is finite.

    Where several sources are bad, `steer` marks the ones to prefer.
    """
    element = _element(tensor, index)
    if element is None or (kind := kind_of(element)) is None:
        return None
    hops: list[Hop] = []
    doubts: dict[str, None] = {}
    origin = None
    while step := history.maker(tensor):
        hops.append(Hop(step, tensor, index, element))
        if passed := _untouched(step, index) or (not steer and _in_line(step, tensor, index)):
            tensor = passed
            continue
        relation = step.known_relation(_position(step, tensor))
        source = bad_source(hops[-1], relation, kind, steer)
        if source is None:
            origin = born_at(history, _last_real(hops), kind)
            break
        if (relation is None or isinstance(step, UnseenStep)) and len(doubts) < _MOST_DOUBTS:
            doubts[_crossing_doubt(step)] = None
        tensor, index = source
        if kind == "inf" and not tensor.lazy:
            element = tensor.at(index)
    origin = origin or _inherited(tensor, index, hops, kind, steer)
    path = [hop for hop in hops if not hop.step.hidden and hop.step is not origin.step]
    return dataclasses.replace(origin, path=(*path, origin.birth), doubts=(*doubts, *origin.doubts))


def _untouched(step: Step, index: Index) -> Value | None:
    """Spare the rules where a loop that fills a large array assigned some other element."""
    if step.name != "numpy.setitem" or type(step) is not Step or not step.inputs[0].lazy:
        return None
    key = step.args[1] if type(step.args[1]) is tuple else step.args[1:2]
    for entry, position, length in zip(key, index, step.inputs[0].shape, strict=False):
        if type(entry) is not int:
            break
        if entry % length != position:
            return step.inputs[0]
    return None


def _in_line(step: Step, tensor: Value, index: Index) -> Value | None:
    """Spare the rules where plain arithmetic passed a NaN straight on, as most of a path does."""
    if _ARITY.get(step.name) != len(step.args) or type(step) is not Step or step.kwargs:
        return None
    for argument in step.args:
        if type(argument) is Operand:
            value = step.inputs[argument.position]
            if value.shape == tensor.shape and value.data is not None:
                element = value.at(index)
                if element != element:
                    return value
    return None


def bad_source(
    hop: Hop, relation: Relation | None, kind: str, steer: Steer | None = None
) -> Element | None:
    """Pick a NaN (or an Inf) among the elements that fed a hop."""
    best, best_rank = None, -1
    for tensor, indices in _candidates(hop, relation, kind):
        if not len(indices):
            continue
        if tensor.lazy:
            # Only copying ops take a hollow operand, so its element is the one we hold.
            return tensor, tuple(indices[0].tolist())
        indices = indices[tensor.has(kind, indices)]
        if not len(indices):
            continue
        ranks = np.zeros(len(indices), np.int64)
        if tensor.shape == hop.tensor.shape:
            ranks += (indices == hop.index).all(axis=1)
        if steer is not None and (preferred := steer(tensor)) is not None:
            ranks += 2 * preferred[tuple(indices.T)]
        if kind == "inf" and picks(hop.step.name):
            ranks = np.where(tensor.take(indices) == hop.value, ranks, -1)
        if ranks[choice := ranks.argmax()] > best_rank:
            best, best_rank = (tensor, tuple(indices[choice].tolist())), ranks[choice]
            if steer is None:
                break
    return best


def born_at(history: History, birth: Hop, kind: str) -> Origin:
    """Explain an element that none of its sources passed on."""
    step, output = birth.step, _position(birth.step, birth.tensor)
    relation = step.known_relation(output)
    diagnosis = step.diagnose(birth.index, output)
    doubt = step.doubt_at(birth.index, output)
    if step.name in _INDEXING and relation and len(relation.sources(birth.index)[0]):
        doubt = UnseenStep.doubt
    if relation is None and any(not v.lazy and v.where(kind).any() for v in step.inputs):
        doubt = doubt or "an operand has such values in other places, which may have moved"
    if doubt == UnseenStep.doubt:
        diagnosis = Diagnosis(
            "No traced op wrote it there.",
            "Look at the library calls and the threads that can write to this array.",
        )
    suspect = diagnosis.suspect and (step.inputs[diagnosis.suspect[0]], diagnosis.suspect[1])
    root = None
    if kind == "nan":
        root = suspect and walk(history, *suspect)
        if root is None and (infinite := bad_source(birth, relation, "inf")):
            root = walk(history, *infinite)
    elif suspect and kind_of(_element(*suspect) or 0) == "nan":  # A kernel clamped it to an Inf.
        root = walk(history, *suspect)
    cause, hint = diagnosis.cause, diagnosis.hint
    lead = list(islice(follow(history, *suspect), _LONGEST_LEAD)) if suspect else []
    for hop in lead if root is None else ():
        if found := remark(hop.step.call, hop.index, _position(hop.step, hop.tensor)):
            because = f"Before that, in `{hop.source}` (line {hop.line}): {found.cause}"
            cause = f"{cause} {because}"
            # A value that was harmless forward is no fault just because its slope is infinite.
            hint = hint if step.phase == "backward" else found.hint or hint
            break
    return Origin(
        kind,
        birth,
        diagnosis.operands,
        cause,
        hint,
        (birth,),
        root if root and root.kind != kind else None,
        lead[0] if lead else None,
        (f"at {step.location.title}, {doubt}",) if doubt else (),
    )


def follow(history: History, tensor: Value, index: Index) -> Iterator[Hop]:
    """Yield an element's hops, latest first, each time to the source that shaped it most."""
    element = _element(tensor, index)
    while step := history.maker(tensor):
        hop = Hop(step, tensor, index, element)
        if not step.hidden or not step.inputs:
            yield hop
        relation = step.known_relation(_position(step, tensor))
        kind = None if element is None else kind_of(element)
        source = (kind and bad_source(hop, relation, kind)) or _main_source(hop, relation, kind)
        if source is None:
            return
        tensor, index = source
        element = element if tensor.lazy else _element(tensor, index)


def _main_source(hop: Hop, relation: Relation | None, kind: str | None) -> Element | None:
    """Pick the rule's suspect, else a zero for a zero, else the largest source of the same sign."""
    output = _position(hop.step, hop.tensor)
    found = hop.step.diagnose(hop.index, output) if kind else None
    found = found or remark(hop.step.call, hop.index, output)
    if found and found.suspect:
        return hop.step.inputs[found.suspect[0]], found.suspect[1]
    if relation is None or hop.value is None or _is_vast(hop.step, hop.tensor):
        return None
    best, best_rank = None, -np.inf
    for tensor, indices in zip(hop.step.inputs, relation.sources(hop.index), strict=True):
        if len(indices) and tensor.lazy:
            return tensor, tuple(indices[0].tolist())
        if len(indices) and tensor.data is not None:
            numbers = np.nan_to_num(tensor.take(indices).astype(np.complex128).real)
            sign = np.sign(np.nan_to_num(complex(hop.value).real))
            ranks = numbers * sign if sign else -np.abs(numbers)
            if ranks[choice := ranks.argmax()] > best_rank:
                best, best_rank = (tensor, tuple(indices[choice].tolist())), ranks[choice]
    return best


def _candidates(hop: Hop, relation: Relation | None, kind: str) -> Iterable[tuple[Value, Indices]]:
    """List the sources, or where they are unknown or too many, one bad one per input."""
    if relation is not None and not _is_vast(hop.step, hop.tensor):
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


def _is_vast(step: Step, output: Value) -> bool:
    if step.name in _INDEXING or isinstance(step, AliasStep):
        return False
    most = _MOST_LISTED_SOURCES * output.size
    return any(tensor.size > most and not tensor.lazy for tensor in step.inputs)


def _last_real(hops: list[Hop]) -> Hop:
    """Give the birth. Bad input is named by the array that was used, not the one that it views."""
    if isinstance(hops[-1].step, InputStep) and hops[-1].tensor.lazy:
        for hop in reversed(hops[:-1]):
            if not isinstance(hop.step, AliasStep):
                break
            if not hop.tensor.lazy:
                step = InputStep(hop.step.location, hops[-1].step.doubt)
                step.outputs, step.number = (hop.tensor,), hop.step.number
                return Hop(step, hop.tensor, hop.index, hop.value)
    return hops[-1]


def _inherited(
    tensor: Value, index: Index, hops: list[Hop], kind: str, steer: Steer | None
) -> Origin:
    """Answer for an element whose steps were dropped, from the births carried along with it."""
    shares = [
        share
        for label, share in (tensor.shares or {}).items()
        if label.kind == kind and share.mask()[index]
    ]
    if steer is not None and (preferred := steer(tensor)) is not None:
        shares.sort(key=lambda share: not np.array_equal(share.mask(), preferred))
    if shares and (origin := shares[0].origin):
        doubt = "the steps after the birth were dropped, so this is the line's first such element"
        return dataclasses.replace(origin, doubts=(doubt, *origin.doubts))
    if not hops:
        raise NotKeptError(
            "The step that made this tensor was not kept. A larger memory= keeps it."
        )
    step = hops[-1].step
    dropped = DroppedStep(step.number, Sketch.of(step), hops[-1].tensor.peak)
    return Origin(
        kind,
        dataclasses.replace(hops[-1], step=dropped),
        (),
        "It is older than the history that was kept.",
        "Trace again with a larger memory=.",
        doubts=(f"the steps before {step.location.title} were dropped",),
    )


def _crossing_doubt(step: Step) -> str:
    if isinstance(step, UnseenStep):  # It may have put another NaN in the place of this one.
        return f"at {step.location.title}, {step.doubt}"
    why = "was not traced inside" if isinstance(step, OpaqueStep) else "has no rule for this call"
    return f"the walk crossed `{step.source or step.op}` ({step.location.title}), which {why}"


def _position(step: Step, output: Value) -> int:
    return step.outputs.index(output)


def _element(tensor: Value, index: Index) -> Any:
    try:
        return tensor.at(index)
    except NotKeptError:
        return None
