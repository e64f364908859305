"""Causes that are not computations: constants in the code, bad data and unwritten memory."""

from numbers import Number

import numpy as np

from tensorviz.core.sources.text import total_text
from tensorviz.ops.arguments import leaves
from tensorviz.ops.call import Diagnosis
from tensorviz.ops.causes.evidence import Evidence, explains
from tensorviz.ops.causes.wording import count, number, place

__all__ = ["from_nowhere", "passed_on", "written"]

_ON_PURPOSE = "If it marks something missing or masked, fill it or leave it out before this point."


def written(e: Evidence) -> Diagnosis | None:
    """Blame a constant among the arguments that is itself the NaN, or the Inf."""
    is_bad = np.isnan if e.nan else np.isinf
    for slot, feed in enumerate(e.feeds):
        if feed.position is None and (bad := is_bad(e.columns[slot])).any():
            row = int(bad.argmax())
            given = feed.values[row]
            at = f" at {place(feed.indices[row].tolist())}" if feed.indices.shape[1] else ""
            if given is None or isinstance(given, str):
                text = "None" if given is None else repr(str(given))
                cause = f"The data given to {e.name} holds {text}{at}, which becomes {e.bad}."
            elif isinstance(given, int):
                return None
            else:
                use = "assigned" if e.meaning == "assign" else f"given to {e.name}"
                what = f"{at} of the list" if at else ""
                cause = (
                    f"The {number(given)}{what} {use} was not computed here: it is written in the "
                    "code, or came in as a plain Python value."
                )
            return e.say(cause, _ON_PURPOSE)
    return None


def passed_on(e: Evidence) -> Diagnosis | None:
    """Say so if the NaN was not born here at all, before a cause invents a reason for it."""
    nan = e.first(np.isnan) if e.nan else None
    return nan and e.say(f"{e.name} passes on a NaN that it was given.", "Follow it back.", nan)


def from_nowhere(e: Evidence) -> Diagnosis | None:
    """Explain a NaN or Inf that no tensor fed."""
    if e.feeds or (e.wiring is None and e.call.inputs):
        return None
    is_bad = np.isnan if e.nan else np.isinf
    named = [(f"argument {i + 1}", a) for i, a in enumerate(e.call.args)] + [*e.call.kwargs.items()]
    for name, argument in named:
        for leaf in leaves(argument):
            text = isinstance(leaf, str) and leaf.strip().lstrip("+-").lower()[:3] == e.bad.lower()
            if text or (isinstance(leaf, float | complex) and is_bad(leaf)):
                cause = f"The {e.bad} was not computed here: {e.name} was given {leaf!r} in {name}."
                return Diagnosis(cause, _ON_PURPOSE, (leaf,) if isinstance(leaf, Number) else ())
    return Diagnosis(
        f"The data that {e.name} returned already holds {e.bad}{_where(e)}.",
        "Check the source of the data and this call's arguments; fill or drop the bad entries.",
    )


@explains("input")
def _bad_input(e: Evidence) -> Diagnosis:
    return Diagnosis(
        f"Bad input data: this tensor already held {e.bad}{_where(e)} before the trace began.",
        "Clean the data, or trace the code that made it.",
    )


@explains("load")
def _bad_file(e: Evidence) -> Diagnosis | None:
    if e.feeds:
        return None
    gap = e.nan and e.name == "genfromtxt"
    why = (
        ", which is what it makes of an empty or non-numeric field, such as a header" if gap else ""
    )
    options = "Skip any header, and fill (filling_values=) or drop" if gap else "Fill or drop"
    return Diagnosis(
        f"Bad input data: {e.name} read {e.bad}{_where(e)}{why}.",
        f"{options} the bad entries after loading, or mend the file.",
    )


@explains("empty")
def _unwritten(e: Evidence) -> Diagnosis:
    return Diagnosis(
        f"This element was never written: {e.name} leaves memory uninitialised, and it happened "
        f"to hold {e.bad}.",
        "Assign every element before reading it, or start from zeros.",
    )


def _where(e: Evidence) -> str:
    """Say where the element is, and how many are like it."""
    if not e.index:
        return ""
    like = e.tensor.where("nan" if e.nan else "inf")
    total = total_text(int(np.count_nonzero(like)))
    return f" at {place(e.index)} ({total} of {count(like.size, 'element')})"
