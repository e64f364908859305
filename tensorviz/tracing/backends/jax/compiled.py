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
from jax._src.core import NamedAxisEffect
from jax._src.sharding_impls import UNSPECIFIED
from jax.extend.core import Literal, jaxprs_in_params

from tensorviz.core.dtypes import float_info
from tensorviz.core.errors import TensorvizError
from tensorviz.core.stats.checks import peak
from tensorviz.tracing.backends.jax.arrays import ARRAY, JaxArrays
from tensorviz.tracing.backends.jax.interpreter import Interpreter
from tensorviz.tracing.backends.jax.primitives import Primitives
from tensorviz.tracing.backends.jax.source_info import SourceInfo, SourceInfos
from tensorviz.tracing.backends.jax.steps import CompiledStep
from tensorviz.tracing.backends.jax.subjaxprs import OPENED
from tensorviz.tracing.model.copies import COPIES, matches
from tensorviz.tracing.model.values import KINDS, Value
from tensorviz.tracing.record.recorder import Recorder

__all__ = ["CompiledCalls"]

Params = Mapping[str, Any]

_NOTABLE_SHARE = 0.01
# XLA has nothing to fuse or reorder among these.
_EXACT = frozenset({"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "select_n"})
# How JAX marks its own small functions: with a bool at first, and later with an enum.
_INLINED = ("True", "Inline.JAX_EARLY")


class _Nature(NamedTuple):
    effects: bool  # running it twice would be noticed
    roundings: int  # the number of its ops that compiling could change, at least


_NATURES: WeakKeyDictionary[Any, _Nature] = WeakKeyDictionary()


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
        nature = _nature(params["jaxpr"].jaxpr) if primitive.name == "jit" else _joined(params)
        if nature.effects:
            return self._run_once(primitive, args, params, site)
        try:
            traced = self._interpret(primitive, args, params, site)
        except TensorvizError:
            raise
        except Exception as error:  # If the fault is the user's, the compiled call raises it too.
            results = list(self._primitives.run(primitive, args, params, site))
            self._note(site, f"could not be run op by op ({type(error).__name__}), so is one step.")
            return results
        if nature.roundings <= 1 and _stands_in(traced, params):
            return list(traced)
        values = [
            self._arrays.value(x, site.location) if type(x) is ARRAY else None for x in traced
        ]
        self._recorder.give_back()
        results = list(primitive.impl(*args, **params))
        self._forget_donated(args, params)
        changed = []
        for x, stand_in, value in zip(results, traced, values, strict=True):
            if type(x) is ARRAY and not self._arrays.current(x):
                changed += self._adopt(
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
        with jax.debug_nans(False), jax.debug_infs(False):  # They see only a call's results.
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

    def _adopt(self, x: Any, traced: Any, site: SourceInfo) -> list[tuple[Value, Value]]:
        """Let a compiled result carry on the thread of the traced one. Give both if they differ."""
        if not isinstance(traced, Value):
            step = self._primitives.begin("jax.stage", [traced], {}, site, literals=True)
            self._primitives.finish(step, [x])
            return []
        if same := _holds(x, traced):
            value = Value(traced.shape, traced.dtype)
            value.refill(traced)
        else:
            value = self._arrays.capture(x)
        copy = CompiledStep(site.location, traced)
        copy.outputs, copy.by_name = (value,), True
        self._primitives.add(copy, [x])
        return [] if same else [(value, traced)]

    def _forget_donated(self, args: Sequence[Any], params: Params) -> None:
        for x, donated in zip(args, params.get("donated_invars", ()), strict=False):
            if donated and (value := self._arrays.current(x)) and x.is_deleted():
                value.live = None

    def _note(self, site: SourceInfo, what: str) -> None:
        self._recorder.notes[f"`{site.location.source}` ({site.location.title}) {what}"] = None


def _debugging() -> bool:
    return bool(jax.config.jax_debug_nans or jax.config.jax_debug_infs)


def _joined(params: Params) -> _Nature:
    """Give the nature of a primitive that holds jaxprs."""
    return _Nature(any(_nature(jaxpr).effects for jaxpr in jaxprs_in_params(params)), 2)


def _nature(jaxpr: Any) -> _Nature:
    if (nature := _NATURES.get(jaxpr)) is None:
        effects, roundings = any(type(e) is not NamedAxisEffect for e in jaxpr.effects), 0
        for equation in jaxpr.eqns:
            name = equation.primitive.name
            effects |= "callback" in name or _joined(equation.params).effects
            if name not in _EXACT and not _only_retypes(equation):
                # XLA also rewrites an op on a constant, as it does x / 3 to x * (1 / 3).
                alone = name not in OPENED and Literal not in map(type, equation.invars)
                roundings += 1 if alone else 2
        # A result must be a new array, as one that is merely passed on or retyped would not be.
        made = {id(var) for each in jaxpr.eqns if not _only_retypes(each) for var in each.outvars}
        new = len(made.intersection(map(id, jaxpr.outvars))) == len(jaxpr.outvars)
        nature = _NATURES[jaxpr] = _Nature(effects, roundings if new else 2)
    return nature


def _only_retypes(equation: Any) -> bool:
    if equation.primitive is not lax.convert_element_type_p:
        return False
    aval = equation.invars[0].aval
    return bool(aval.dtype == equation.params["new_dtype"] or (aval.weak_type and not aval.shape))


def _stands_in(results: Sequence[Any], params: Params) -> bool:
    """Tell whether results are the very arrays that one of JAX's small functions would give."""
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
    return alike and type(value.data) in COPIES and matches(value.data, np.asarray(x))


def _differ(pairs: Sequence[tuple[Value, Value]], results: Iterable[Value]) -> bool:
    """Tell whether any compiled result is further from its traced one than rounding explains.

    The scale is that of all the call's results: one that should be 0 holds nothing but rounding.
    """
    peaks = [value.peak for value in results if value.dtype.kind not in "biu" and value.finite]
    for compiled, traced in pairs:
        finite = compiled.finite and traced.finite
        if not finite and any((compiled.where(k) != traced.where(k)).any() for k in KINDS):
            return True
        if compiled.data is None or traced.data is None:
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
