"""Run a jaxpr one primitive at a time, through calls, branches and each iteration of a loop."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Literal

from tensorviz.ops import Operand
from tensorviz.tracing.backends.jax.arrays import JaxArrays
from tensorviz.tracing.backends.jax.compat import ARRAY
from tensorviz.tracing.backends.jax.primitives import Primitives
from tensorviz.tracing.backends.jax.source_info import Mode, SourceInfo, SourceInfos
from tensorviz.tracing.backends.jax.subjaxprs import opens
from tensorviz.tracing.model import Iteration, Step

__all__ = ["Interpreter"]

Arrays = Sequence[Any]
Params = Mapping[str, Any]

_CONVERTING = (lax.convert_element_type_p.name, "stage")


class _Equation(NamedTuple):
    """An equation, with slots for its variables."""

    primitive: Any
    params: Params
    site: SourceInfo
    reads: list[int]
    writes: list[int]
    frees: list[int]


class _Program(NamedTuple):
    slots: list[Any]  # the literals in place, and None for each variable
    lines: list[_Equation]
    results: list[int]


class Interpreter:
    def __init__(self, primitives: Primitives, arrays: JaxArrays, sites: SourceInfos) -> None:
        self._primitives = primitives
        self._arrays = arrays
        self._sites = sites
        self._plans: WeakKeyDictionary[Any, dict[Mode, _Program]] = WeakKeyDictionary()
        self._flows: dict[str, Callable[..., Arrays]] = {
            "scan": self._scan,
            "while": self._while,
            "cond": self._cond,
            "custom_linear_solve": self._solve,
        }

    def run(self, primitive: Any, args: Arrays, params: Params, site: SourceInfo) -> Arrays:
        """Run the insides of a primitive for which `opens` holds."""
        if primitive.name not in self._flows:
            jaxpr = params.get("jaxpr") or params.get("call_jaxpr") or params["call"]
            return self._call(jaxpr, args, site)
        outer = self._primitives.iterations
        try:
            return self._flows[primitive.name](list(args), site, **params)
        finally:
            self._primitives.iterations = outer

    def _call(self, jaxpr: Any, args: Arrays, outer: SourceInfo) -> Arrays:
        if isinstance(jaxpr, ClosedJaxpr):
            jaxpr, args = jaxpr.jaxpr, [*jaxpr.consts, *args]
        plans = self._plans.get(jaxpr) or self._plans.setdefault(jaxpr, {})
        if outer.mode not in plans:
            plans[outer.mode] = _plan(jaxpr, self._sites.of_equations(jaxpr, outer.mode))
        slots, lines, results = plans[outer.mode]
        slots = [*args, *slots[len(args) :]]
        for primitive, params, site, reads, writes, frees in lines:
            given, site = [slots[slot] for slot in reads], site.over(outer)
            if opens(primitive, params):
                made = self.run(primitive, given, params, site)
            elif primitive.name in _CONVERTING and (x := self._as_is(given[0], params, site)):
                made = x
            else:
                made = self._primitives.run(primitive, given, params, site, literals=True)
            for slot, x in zip(writes, made, strict=True):
                slots[slot] = x
            for slot in frees:
                slots[slot] = None
        return [slots[slot] for slot in results]

    def _as_is(self, x: Any, params: Params, site: SourceInfo) -> Arrays:
        """Record no step for a conversion that changes no number, such as of a weak type."""
        dtype = params.get("new_dtype")
        if params.get("sharding") is not None:
            return ()
        if dtype is None or dtype == getattr(x, "dtype", None):
            return (x,)
        if type(x) is ARRAY or getattr(x, "shape", None) or "float" not in dtype.name:
            return ()
        number = self._arrays.operand(x, site.location, literal=True)
        if not isinstance(number, int | float | np.floating | np.integer):
            return ()
        with np.errstate(all="ignore"):
            cast = np.asarray(number).astype(dtype)
        return (cast,) if cast == number or number != number else ()

    def _scan(
        self,
        args: list[Any],
        site: SourceInfo,
        *,
        jaxpr: Any,
        length: int,
        reverse: bool,
        **params: Any,
    ) -> Arrays:
        if "ft_in" in params:
            fixed, carried, _ = map(len, params["ft_in"].unpack())
        else:  # JAX 0.10
            fixed, carried = params["num_consts"], params["num_carry"]
        constants, carry, xs = args[:fixed], args[fixed:][:carried], args[fixed + carried :]
        avals = jaxpr.out_avals[carried:]
        columns: list[list[Any]] = [[] for _ in avals]
        outer = self._primitives.iterations
        for done in range(length):
            index = length - 1 - done if reverse else done
            self._primitives.iterations = (
                *outer,
                Iteration(_named(site, "scan"), done, length, index),
            )
            rows = [self._row(x, index, site) for x in xs]
            results = self._call(jaxpr, [*constants, *carry, *rows], site)
            carry = list(results[:carried])
            for column, y in zip(columns, results[carried:], strict=True):
                column.append(y)
        self._primitives.iterations = outer
        for column, aval in zip(columns, avals, strict=True):
            carry.append(self._stack(column[::-1] if reverse else column, aval, site))
            column.clear()
        return carry

    def _row(self, x: Any, index: int, site: SourceInfo) -> Any:
        row = _take_row(x, index)
        if type(row) is ARRAY:
            arrays, location = self._arrays, site.location
            whole = (
                arrays.value(x, location, False)
                if type(x) is ARRAY
                else arrays.operand(x, location)
            )
            step = Step(location, "numpy.getitem", (Operand(0), index), {}, [whole])  # type: ignore[list-item]
            step.context, step.hidden = site.context, True
            self._primitives.finish(step, [row])
        return row

    def _stack(self, rows: list[Any], aval: Any, site: SourceInfo) -> Any:
        if not rows:
            return jnp.zeros((0, *aval.shape), aval.dtype)
        if jnp.issubdtype(aval.dtype, jax.dtypes.extended):
            return jnp.stack(rows)
        step = self._primitives.begin("jax.stack", rows, {"axis": 0}, site, literals=True)
        # XLA would compile a stack anew for each length, and slowly for a long one.
        stacked = jax.device_put(np.array([np.asarray(row) for row in rows], aval.dtype))
        self._primitives.finish(step, [stacked])
        return stacked

    def _while(self, args: list[Any], site: SourceInfo, **params: Any) -> Arrays:
        testing, fixed = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry, outer = args[fixed:], self._primitives.iterations
        for done in count():
            self._primitives.iterations = (*outer, Iteration(_named(site, "while_loop"), done))
            (going,) = self._call(params["cond_jaxpr"], [*args[:testing], *carry], site)
            if not np.asarray(going).any():
                break
            after = self._call(params["body_jaxpr"], [*args[testing:fixed], *carry], site)
            # Under vmap, the batch elements whose loop has ended keep their values.
            if np.ndim(going):
                after = [
                    self._choose(going, *pair, site) for pair in zip(carry, after, strict=True)
                ]
            carry = list(after)
        return carry

    def _choose(self, going: Any, before: Any, after: Any, site: SourceInfo) -> Any:
        which = lax.broadcast_in_dim(going, np.shape(after), range(np.ndim(going)))
        return self._primitives.run(lax.select_n_p, [which, before, after], {}, site)[0]

    def _cond(self, args: list[Any], site: SourceInfo, *, branches: Any, **_: Any) -> Arrays:
        return self._call(branches[int(args[0])], args[1:], site)

    def _solve(
        self, args: list[Any], site: SourceInfo, *, const_lengths: Any, jaxprs: Any
    ) -> Arrays:
        start = const_lengths.matvec + const_lengths.vecmat
        constants = args[start : start + const_lengths.solve]
        return self._call(jaxprs.solve, [*constants, *args[sum(const_lengths) :]], site)


def _named(site: SourceInfo, loop: str) -> str:
    return site.within if site.within in ("fori_loop", "map") else loop


@jax.jit  # type: ignore[untyped-decorator]
def _take_row(x: Any, index: int) -> Any:
    return lax.dynamic_index_in_dim(x, index, keepdims=False)


def _plan(jaxpr: Any, sites: list[SourceInfo]) -> _Program:
    slots: list[Any] = []
    numbers: dict[Any, int] = {}

    def slot(atom: Any) -> int:
        if type(atom) is Literal:
            slots.append(atom.val)
            return len(slots) - 1
        if atom not in numbers:
            numbers[atom] = len(slots)
            slots.append(None)
        return numbers[atom]

    for variable in (*jaxpr.constvars, *jaxpr.invars):
        slot(variable)
    lines = [
        _Equation(
            equation.primitive,
            equation.params,
            site,
            [*map(slot, equation.invars)],
            [*map(slot, equation.outvars)],
            [],
        )
        for equation, site in zip(jaxpr.eqns, sites, strict=True)
    ]
    results = [*map(slot, jaxpr.outvars)]
    last = {number: line for line in lines for number in (*line.reads, *line.writes)}
    for number in last.keys() - results:
        last[number].frees.append(number)
    return _Program(slots, lines, results)
