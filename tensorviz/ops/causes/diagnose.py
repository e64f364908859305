"""Choose the most specific cause that fits an element."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from tensorviz.core.errors import NotKeptError
from tensorviz.ops.call import Call, Diagnosis, Index
from tensorviz.ops.causes.arithmetic import in_general
from tensorviz.ops.causes.data import from_nowhere, passed_on, written
from tensorviz.ops.causes.evidence import CAUSES, REMARKS, Cause, Evidence
from tensorviz.ops.causes.libraries import opaque
from tensorviz.ops.registry import find
from tensorviz.ops.site import Site

__all__ = ["diagnose", "remark"]

# What can be said from the op alone, for NaN and for Inf, when its operands are gone.
_USUAL = {
    "add": ("inf + -inf", "an overflow"),
    "subtract": ("inf - inf", "an overflow"),
    "multiply": ("0 * inf", "an overflow"),
    "divide": ("0 / 0 or inf / inf", "a division by zero or an overflow"),
    "power": ("a fractional power of a negative number", "an overflow or a negative power of 0"),
    "sum": ("adding inf to -inf", "an overflow"),
    "mean": ("no values at all, or inf added to -inf", "an overflow"),
    "matmul": ("0 * inf, or inf added to -inf", "an overflow"),
    "sqrt": ("a negative number", None),
    "exp": (None, "an overflow"),
    "cast": (None, "a value too large for the new dtype"),
    **dict.fromkeys(("log", "log2", "log10"), ("a negative number", "a zero")),
    **dict.fromkeys(("arccos", "arcsin"), ("a value outside [-1, 1]", None)),
}


def diagnose(call: Call, index: Index, output: int = 0) -> Diagnosis:
    """Say why the NaN or Inf at `index` was born in this call, and what to do about it.

    There is always an answer. It is less particular when the op has no rule or when the values
    are no longer kept, and it says so.

    Examples
    --------
    >>> from tensorviz.ops import Held, Operand
    >>> call = Call("numpy.sqrt", (Operand(0),), {}, [Held([-4.0])], [Held([np.nan])])
    >>> diagnose(call, (0,)).cause
    'sqrt(-4) is NaN: the square root of a negative number is not real.'
    """
    evidence = Evidence(call, index, output)
    particular = CAUSES.get(evidence.meaning, [])
    try:
        with np.errstate(all="ignore"):
            causes = [_declared, written, passed_on, *particular, from_nowhere, in_general]
            return _first(causes, evidence) or opaque(evidence)
    except NotKeptError:
        usual = _USUAL.get(evidence.meaning, (None, None))[not evidence.nan]
        reason = f", which it does for {usual}" if usual else ""
        return Diagnosis(
            f"{evidence.name} gave {evidence.bad} here{reason}; its operands were not kept.",
            "Trace again with a larger memory= to see the numbers.",
        )


def remark(call: Call, index: Index, output: int = 0) -> Diagnosis | None:
    """Say what is suspicious about a finite element, if anything is.

    Examples
    --------
    >>> from tensorviz.ops import Held, Operand
    >>> x = np.array([200], np.int16)
    >>> call = Call("numpy.square", (Operand(0),), {}, [Held(x)], [Held(np.square(x))])
    >>> remark(call, (0,)).cause
    '200 ** 2 is 40000, which does not fit int16 (-32768 to 32767), so it wrapped around to -25536.'
    """
    evidence = Evidence(call, index, output)
    with suppress(NotKeptError), np.errstate(all="ignore"):
        if evidence.meaning in REMARKS and np.isfinite(evidence.result) and evidence.wiring:
            return _first(REMARKS[evidence.meaning], evidence)
    return None


def _first(causes: Iterable[Cause], evidence: Evidence) -> Diagnosis | None:
    return next(filter(None, (cause(evidence) for cause in causes)), None)


def _declared(e: Evidence) -> Diagnosis | None:
    """Ask the op's own `cause` hook."""
    op = find(e.call.op)
    if op is None or op.cause is None:
        return None
    site = Site(e.call, e.output)
    if e.wiring is None:
        values = [site.array(argument).ravel() for argument in e.call.args]
    else:
        values = [feed.values for feed in e.wiring.feeds(e.index)]
    try:
        answer = op.cause(site.value(dict(e.call.kwargs)), *values)
        if answer is None or isinstance(answer, Diagnosis):
            return answer
        cause, hint = (
            (answer, f"Check the inputs of {op.name}.") if isinstance(answer, str) else answer
        )
    except NotKeptError:
        raise
    except Exception as error:  # a broken hook must not cost the user the origin
        cause = f"{op.name} gave {e.bad} here, and its cause hook failed with {error!r}."
        hint = "A cause hook takes the options and each input's values, and returns a sentence."
    return e.say(str(cause), str(hint), e.first(np.isinf))
