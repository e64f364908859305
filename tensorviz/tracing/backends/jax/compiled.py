"""Trace a compiled call, and still give the user the compiled result.

Its jaxpr runs op by op for the steps, and then compiled for the result. That repeats none of the
user's Python, which ran when the jaxpr was made. A jaxpr with effects runs only op by op.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import lax
from jax.extend.core import Literal, jaxprs_in_params

from tensorviz.core.dtypes import float_info
from tensorviz.core.errors import TensorvizError
from tensorviz.core.stats.checks import peak
from tensorviz.tracing.backends.jax.arrays import JaxArrays
from tensorviz.tracing.backends.jax.compat import ARRAY, UNSPECIFIED, NamedAxisEffect
from tensorviz.tracing.backends.jax.interpreter import Interpreter
from tensorviz.tracing.backends.jax.primitives import Primitives
from tensorviz.tracing.backends.jax.source_info import SourceInfo, SourceInfos
from tensorviz.tracing.backends.jax.subjaxprs import OPENED
from tensorviz.tracing.model import KINDS, Doubt, Step, StepKind, Value
from tensorviz.tracing.record.copies import matches
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["CompiledCalls"]

Params = Mapping[str, Any]

_NOTABLE_SHARE = 0.01
# XLA has nothing to fuse or reorder among these.
_EXACT = frozenset({"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "select_n"})
# How JAX marks its own small functions: with a bool at first, and later with an enum.
_INLINED = ("True", "Inline.JAX_EARLY")


class _Traits(NamedTuple):
    effects: bool  # it has side effects, so it must not run twice
    roundings: int  # at least this many of its ops could round differently when compiled


_TRAITS: WeakKeyDictionary[Any, _Traits] = WeakKeyDictionary()


class CompiledCalls:
    def __init__(
        self, recorder: Recorder, arrays: JaxArrays, primitives: Primitives, sites: SourceInfos
    ) -> None:
        self._interpreter = Interpreter(primitives, arrays, sites)
        self._recorder = recorder
        self._arrays = arrays
        self._primitives = primitives

    def run(
        self, primitive: Any, args: Sequence[Any], params: Params, site: SourceInfo
    ) -> list[Any]:
        """Give the results of `jit`, `scan` or their like."""
        traits = _traits(params["jaxpr"].jaxpr) if primitive.name == "jit" else _joined(params)
        if traits.effects:
            return self._run_once(primitive, args, params, site)
        try:
            traced = self._interpret(primitive, args, params, site)
        except TensorvizError:
            raise
        except Exception as error:  # If the fault is the user's, the compiled call raises it too.
            results = list(self._primitives.run(primitive, args, params, site))
            self._note(site, f"could not be run op by op ({type(error).__name__}), so is one step.")
            return results
        if traits.roundings <= 1 and _can_replace(traced, params):
            return list(traced)
        values = [
            self._arrays.value(x, site.location) if type(x) is ARRAY else None for x in traced
        ]
        self._recorder.release_borrowed()
        results = list(primitive.impl(*args, **params))
        self._forget_donated(args, params)
        changed = []
        for x, stand_in, value in zip(results, traced, values, strict=True):
            if type(x) is ARRAY and not self._arrays.current(x):
                changed += self._link_result(
                    x, value or self._arrays.operand(stand_in, site.location, True), site
                )
        if changed and _differ(changed, filter(None, values)):
            self._note(
                site,
                "gave a different result compiled than op by op. The code got the compiled "
                "result, and the steps show the other.",
            )
        return results

    def _interpret(
        self, primitive: Any, args: Any, params: Params, site: SourceInfo
    ) -> Sequence[Any]:
        args = [x if type(x) is ARRAY else self._arrays.admit(x, site.location) for x in args]
        if not _debugging():
            return self._interpreter.run(primitive, args, params, site)
        # These flags should check only the call's results.
        with jax.debug_nans(False), jax.debug_infs(False):
            return self._interpreter.run(primitive, args, params, site)

    def _run_once(self, primitive: Any, args: Any, params: Params, site: SourceInfo) -> list[Any]:
        results = self._interpret(primitive, args, params, site)
        self._note(
            site,
            "has side effects, so it ran only op by op, and donated nothing. Compiled code may "
            "round differently.",
        )
        avals, _ = primitive.abstract_eval(*map(jax.typeof, args), **params)
        return [self._typed(x, aval, site) for x, aval in zip(results, avals, strict=True)]

    def _typed(self, x: Any, aval: Any, site: SourceInfo) -> Any:
        """Make a result the array that compiled code would have given."""
        if not isinstance(getattr(aval, "dtype", None), np.dtype) or _is_of(x, aval):
            return x
        params = {"new_dtype": aval.dtype, "weak_type": aval.weak_type, "sharding": None}
        return self._primitives.run(lax.convert_element_type_p, [x], params, site)[0]

    def _link_result(self, x: Any, traced: Any, site: SourceInfo) -> list[tuple[Value, Value]]:
        """Link a compiled result to the traced one. Give both if they differ."""
        if not isinstance(traced, Value):
            step = self._primitives.begin("jax.stage", [traced], {}, site, literals=True)
            self._primitives.finish(step, [x])
            return []
        if same := _holds(x, traced):
            value = Value(traced.shape, traced.dtype)
            value.refill(traced)
        else:
            value = self._arrays.capture(x)
        copy = Step.of(site.location, "jax.copy", traced, kind=StepKind.COMPILED, hidden=True)
        copy.outputs, copy.by_name, copy.doubt = (value,), True, Doubt.ONLY_COMPILED
        self._primitives.add(copy, [x])
        return [] if same else [(value, traced)]

    def _forget_donated(self, args: Sequence[Any], params: Params) -> None:
        for x, donated in zip(args, params.get("donated_invars", ()), strict=False):
            if donated and self._arrays.current(x) and x.is_deleted():
                self._arrays.forget(x)

    def _note(self, site: SourceInfo, what: str) -> None:
        self._recorder.notes[f"`{site.location.source}` ({site.location.title}) {what}"] = None


def _debugging() -> bool:
    return bool(jax.config.jax_debug_nans or jax.config.jax_debug_infs)


def _joined(params: Params) -> _Traits:
    """Combine the traits of the jaxprs that a primitive holds."""
    return _Traits(any(_traits(jaxpr).effects for jaxpr in jaxprs_in_params(params)), 2)


def _traits(jaxpr: Any) -> _Traits:
    if (traits := _TRAITS.get(jaxpr)) is None:
        effects, roundings = any(type(e) is not NamedAxisEffect for e in jaxpr.effects), 0
        for equation in jaxpr.eqns:
            name = equation.primitive.name
            effects |= "callback" in name or _joined(equation.params).effects
            if name not in _EXACT and not _only_retypes(equation):
                # XLA also rewrites an op on a constant, as it does x / 3 to x * (1 / 3).
                alone = name not in OPENED and Literal not in map(type, equation.invars)
                roundings += 1 if alone else 2
        # Compiled code returns new arrays, so the ops may replace it only if they do too.
        made = {id(var) for each in jaxpr.eqns if not _only_retypes(each) for var in each.outvars}
        new = len(made.intersection(map(id, jaxpr.outvars))) == len(jaxpr.outvars)
        traits = _TRAITS[jaxpr] = _Traits(effects, roundings if new else 2)
    return traits


def _only_retypes(equation: Any) -> bool:
    if equation.primitive is not lax.convert_element_type_p:
        return False
    aval = equation.invars[0].aval
    return bool(aval.dtype == equation.params["new_dtype"] or (aval.weak_type and not aval.shape))


def _can_replace(results: Sequence[Any], params: Params) -> bool:
    """Tell whether op-by-op results can be returned without running the compiled function."""
    return (
        str(params["inline"]) in _INLINED
        and True not in params["donated_invars"]
        and params["out_shardings"].count(UNSPECIFIED) == len(results)
        and all(map(_is_of, results, params["jaxpr"].out_avals))
        and not _debugging()
    )


def _is_of(x: Any, aval: Any) -> bool:
    return bool(type(x) is ARRAY and x.aval.weak_type == aval.weak_type)


def _holds(x: Any, value: Value) -> bool:
    alike = (x.shape, x.dtype, "C") == (value.shape, value.dtype, value.order)
    return alike and value.copy is not None and matches(value.copy, np.asarray(x))


def _differ(pairs: Sequence[tuple[Value, Value]], results: Iterable[Value]) -> bool:
    """Tell whether any compiled result is further from its traced one than rounding explains.

    The tolerance scales with the call's largest result, since one that should be 0 is all rounding.
    """
    peaks = [value.peak for value in results if value.dtype.kind not in "biu" and value.finite]
    for compiled, traced in pairs:
        finite = compiled.finite and traced.finite
        if not finite and any((compiled.where(k) != traced.where(k)).any() for k in KINDS):
            return True
        if not (compiled.whole and traced.whole):
            continue
        a, b = compiled.load(), traced.load()
        if a.dtype.kind in "biu":
            return True
        if not finite:
            a, b = (np.where(np.isfinite(x), x, 0) for x in (a, b))
        share = max(_NOTABLE_SHARE, float(float_info(compiled.dtype).eps) ** 0.5)
        with np.errstate(all="ignore"):
            if peak(np.asarray(a - b)) > share * max([peak(a), *peaks]):
                return True
    return False
