"""Trace a compiled call, and still give the user the compiled result.

Its jaxpr runs op by op for the steps, and then compiled for the result. That repeats none of the
user's Python, which ran when the jaxpr was made. A jaxpr with effects runs only op by op.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import lax
from jax.extend.core import jaxprs_in_params

from tensorviz.core.dtypes import float_info
from tensorviz.core.errors import TensorvizError
from tensorviz.tracing.jax.arrays import ARRAY, JaxArrays
from tensorviz.tracing.jax.interpreter import Interpreter
from tensorviz.tracing.jax.primitives import Primitives
from tensorviz.tracing.jax.sites import Site, Sites
from tensorviz.tracing.jax.steps import CompiledStep
from tensorviz.tracing.recorder import Recorder
from tensorviz.tracing.values import KINDS, Value

__all__ = ["CompiledCalls"]

Params = Mapping[str, Any]

# XLA has nothing to fuse or reorder among these.
_EXACT = frozenset({"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "select_n"})


class _Nature(NamedTuple):
    effects: bool  # running it twice would be noticed
    roundings: int  # the number of its ops that compiling could change, at least


_NATURES: WeakKeyDictionary[Any, _Nature] = WeakKeyDictionary()


class CompiledCalls:
    def __init__(
        self, recorder: Recorder, arrays: JaxArrays, primitives: Primitives, sites: Sites
    ) -> None:
        self._interpreter = Interpreter(primitives, arrays, sites)
        self._recorder = recorder
        self._arrays = arrays
        self._primitives = primitives

    def run(self, primitive: Any, args: Sequence[Any], params: Params, site: Site) -> list[Any]:
        """Give the results of `jit`, `scan` or their like."""
        natures = [_nature(jaxpr) for jaxpr in _jaxprs(params)]
        if any(nature.effects for nature in natures):
            return self._run_once(primitive, args, params, site)
        try:
            traced = self._interpret(primitive, args, params, site)
        except TensorvizError:
            raise
        except Exception as error:  # If the fault is the user's, the compiled call raises it too.
            results = list(self._primitives.run(primitive, args, params, site))
            self._note(site, f"could not be run op by op ({type(error).__name__}), so is one step.")
            return results
        if params.get("inline") and natures[0].roundings <= 1 and _stands_in(traced, args, params):
            return list(traced)
        values = [self._arrays.value(x, site.place) if type(x) is ARRAY else None for x in traced]
        self._recorder.give_back()
        results = list(primitive.impl(*args, **params))
        self._forget_donated(args, params)
        for x, stand_in, value in zip(results, traced, values, strict=True):
            if type(x) is ARRAY and not self._arrays.current(x):
                self._adopt(x, value or self._arrays.operand(stand_in, site.place, True), site)
        return results

    def _interpret(self, primitive: Any, args: Any, params: Params, site: Site) -> Sequence[Any]:
        args = [self._arrays.admit(x, site.place) for x in args]
        if not (jax.config.jax_debug_nans or jax.config.jax_debug_infs):
            return self._interpreter.run(primitive, args, params, site)
        with jax.debug_nans(False), jax.debug_infs(False):  # They see only a call's results.
            return self._interpreter.run(primitive, args, params, site)

    def _run_once(self, primitive: Any, args: Any, params: Params, site: Site) -> list[Any]:
        results = self._interpret(primitive, args, params, site)
        self._note(
            site,
            "has side effects, so it ran only op by op, and donated nothing. Compiled code may "
            "round differently.",
        )
        avals, _ = primitive.abstract_eval(*map(jax.typeof, args), **params)
        return [self._typed(x, aval, site) for x, aval in zip(results, avals, strict=True)]

    def _typed(self, x: Any, aval: Any, site: Site) -> Any:
        """Make a result the array that compiled code would have given."""
        if not isinstance(getattr(aval, "dtype", None), np.dtype) or _is_of(x, aval):
            return x
        params = {"new_dtype": aval.dtype, "weak_type": aval.weak_type, "sharding": None}
        return self._primitives.run(lax.convert_element_type_p, [x], params, site)[0]

    def _adopt(self, x: Any, traced: Any, site: Site) -> None:
        """Let a compiled result carry on the thread of the one that was worked out op by op."""
        if not isinstance(traced, Value):
            step = self._primitives.begin("jax.stage", [traced], {}, site, literals=True)
            self._primitives.finish(step, [x])
            return
        value = self._arrays.capture(x)
        if value.data == traced.data if type(value.data) is bytes else False:
            self._recorder.history.weight -= value.weight
            value.refill(traced)
        elif _differs(value, traced):
            self._note(
                site,
                "gave a different result compiled than op by op. The code got the compiled "
                "result, and the steps show the other.",
            )
        copy = CompiledStep(site.place, traced)
        copy.outputs, copy.by_name = (value,), True
        self._recorder.history.add(copy)
        self._arrays.bind(x, value)
        self._recorder.settle(copy)

    def _forget_donated(self, args: Sequence[Any], params: Params) -> None:
        for x, donated in zip(args, params.get("donated_invars", ()), strict=False):
            if donated and (value := self._arrays.current(x)) and x.is_deleted():
                value.live = None

    def _note(self, site: Site, what: str) -> None:
        self._recorder.notes[f"`{site.place.source}` ({site.place.title}) {what}"] = None


def _jaxprs(params: Params) -> list[Any]:
    return [params["jaxpr"].jaxpr] if "inline" in params else list(jaxprs_in_params(params))


def _nature(jaxpr: Any) -> _Nature:
    if (nature := _NATURES.get(jaxpr)) is None:
        effects, roundings = bool(jaxpr.effects), 0
        for equation in jaxpr.eqns:
            name, inner = equation.primitive.name, list(jaxprs_in_params(equation.params))
            effects |= "callback" in name or any(_nature(each).effects for each in inner)
            if name not in _EXACT and not _only_retypes(equation):
                # XLA also rewrites an op on a constant, as it does x / 3 to x * (1 / 3).
                roundings += 2 if inner or any(hasattr(v, "val") for v in equation.invars) else 1
        nature = _NATURES[jaxpr] = _Nature(effects, roundings)
    return nature


def _only_retypes(equation: Any) -> bool:
    if equation.primitive is not lax.convert_element_type_p:
        return False
    aval = equation.invars[0].aval
    return bool(aval.dtype == equation.params["new_dtype"] or (aval.weak_type and not aval.shape))


def _stands_in(results: Sequence[Any], args: Sequence[Any], params: Params) -> bool:
    """Tell whether results are the very arrays that one of JAX's small functions would give."""
    return (
        not any(params["donated_invars"])
        and not jax.config.jax_debug_nans
        and not jax.config.jax_debug_infs
        and all(type(each).__name__ == "UnspecifiedValue" for each in params["out_shardings"])
        and all(map(_is_of, results, params["jaxpr"].out_avals))
        and not any(x is given for x in results for given in args)
    )


def _is_of(x: Any, aval: Any) -> bool:
    return type(x) is ARRAY and x.aval.weak_type == aval.weak_type  # type: ignore[attr-defined]


def _differs(compiled: Value, traced: Value) -> bool:
    """Tell whether two results differ by more than rounding."""
    finite = compiled.finite and traced.finite
    if not finite and any(not np.array_equal(compiled.where(k), traced.where(k)) for k in KINDS):
        return True
    if compiled.data is None or traced.data is None or not compiled.size:
        return False
    a, b = compiled.load(), traced.load()
    if a.dtype.kind in "biu":
        return not np.array_equal(a, b)
    with np.errstate(all="ignore"):
        if not finite:
            a, b = (np.where(np.isfinite(x), x, 0) for x in (a, b))
        scale = compiled.peak if finite else float(np.abs(a).max())
        return float(np.abs(a - b).max()) > float(float_info(a.dtype).eps) ** 0.5 * scale
