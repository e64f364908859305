"""Where a primitive comes from: the user's line, the module, and whether it is a derivative.

JAX gives each primitive the traceback and the name stack of the op that it was made for. Inside a
jitted function both are relative to that function, so they are joined to those of its call.
"""

import enum
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import groupby, pairwise
from types import CodeType
from typing import Any, NamedTuple

from jax.extend import source_info_util

from tensorviz.tracing.backends.jax import compat
from tensorviz.tracing.model import Context
from tensorviz.tracing.model.location import Location, UserCode, location_at

__all__ = ["Mode", "SourceInfo", "SourceInfos", "own_line"]

_WRAPPERS = (compat.API_WRAPPER, "__call__")
_RECOMPUTING = "rematted_computation"


class Mode(enum.IntEnum):
    PLAIN = 0
    DIFFERENTIATED = 1  # part of the function's value, computed along with its derivative
    DERIVATIVE = 2


class SourceInfo(NamedTuple):
    """`within` is the library function that the user called. `slope_of` is a primitive's name."""

    location: Any  # a Location, or None in an equation that has no frame of the user's
    module: str = ""
    mode: Mode = Mode.PLAIN
    within: str = ""
    slope_of: str = ""

    @property
    def context(self) -> Context:
        return _context(*self[1:])

    def over(self, outer: "SourceInfo") -> "SourceInfo":
        """Fill in what an equation does not know from the call that it is part of."""
        if not self.location and not self.module and self.mode is outer.mode:
            return outer
        module = ".".join(filter(None, (outer.module, self.module)))
        location, within = (
            (self.location, self.within) if self.location else (outer.location, outer.within)
        )
        return SourceInfo(location, module, self.mode, within, self.slope_of or outer.slope_of)


@lru_cache(maxsize=2**14)
def _context(module: str, mode: Mode, within: str, slope_of: str) -> Context:
    phase = "backward" if mode is Mode.DERIVATIVE else "forward"
    return Context("jax", module, phase, slope_of, within)


class SourceInfos:
    def __init__(self, user_code: UserCode) -> None:
        self._user_code = user_code
        self._locations: dict[tuple[int, int], tuple[CodeType, Location]] = {}

    def read(self, source: Any, mode: Mode, jitted: str = "") -> SourceInfo:
        """Describe one primitive, from JAX's source info and the mode around it."""
        scopes = []
        for entry in source.name_stack.stack:
            if type(entry).__name__ == "Transform":
                found = {"jvp": Mode.DIFFERENTIATED, "transpose": Mode.DERIVATIVE}.get(entry.name)
                mode = max(mode, found or mode)
            elif entry.name == _RECOMPUTING:
                mode = Mode.DIFFERENTIATED
            elif entry.name != "checkpoint" and "->" not in entry.name:  # einsum names a scope
                scopes.append(entry.name)
        codes, offsets = source.traceback.raw_frames() if source.traceback else ((), ())
        location, within, user_code = None, "", self._user_code
        for depth, code in enumerate(codes):
            if user_code[code.co_filename]:
                location = self._location(code, offsets[depth])
                within = _callee(codes[:depth], jitted)
                break
        slope_of = _rule_running(codes) if mode is Mode.DIFFERENTIATED else None
        mode = mode if slope_of is None else Mode.DERIVATIVE
        return SourceInfo(location, ".".join(scopes), mode, within, slope_of or "")

    def here(self, jitted: str) -> SourceInfo:
        """Describe a primitive that is being bound right now."""
        context = compat.source_context.context
        if context.traceback or context.name_stack.stack:
            return self.read(source_info_util.current(), Mode.PLAIN, jitted)
        frame, codes = sys._getframe(2), []
        while not self._user_code[frame.f_code.co_filename]:
            if frame.f_back is None:
                return SourceInfo(None)
            codes.append(frame.f_code)
            frame = frame.f_back
        return SourceInfo(
            self._location(frame.f_code, frame.f_lasti), within=_callee(codes, jitted)
        )

    def of_equations(self, jaxpr: Any, mode: Mode) -> list[SourceInfo]:
        """Describe each equation of a jaxpr."""
        sites: list[SourceInfo] = []
        for _, group in groupby(jaxpr.eqns, _source):
            first, *rest = group
            name = first.params["name"] if first.primitive.name == "jit" else ""
            sites += [self.read(first.source_info, mode, name)] * (1 + len(rest))
        if any(site.mode is Mode.DIFFERENTIATED for site in sites):
            _mark_slopes(jaxpr, sites)
        return sites

    def _location(self, code: CodeType, offset: int) -> Location:
        key = (id(code), offset)
        if key not in self._locations:
            self._locations[key] = (code, location_at(code, offset))
        return self._locations[key][1]


def own_line() -> Callable[[], None] | None:
    """Make the next op report its own line, and give a function that undoes this.

    Otherwise JAX gives everything in a `custom_vjp` rule the line of the function's call.
    """
    lent = compat.source_context.context
    if not lent.traceback:
        return None
    compat.source_context.context = source_info_util.SourceInfo(None, lent.name_stack)
    return partial(setattr, compat.source_context, "context", lent)


def _callee(codes: Sequence[CodeType], jitted: str) -> str:
    """Name the function that the user called, from the library's frames, innermost first."""
    for code in codes[:-3:-1]:
        if code.co_name not in _WRAPPERS:
            return code.co_name
        if jitted:
            return jitted
    return ""


def _source(equation: Any) -> tuple[int, Any]:
    return id(equation.source_info.traceback), equation.source_info.name_stack


def _rule_running(codes: Sequence[CodeType]) -> str | None:
    """If a JVP rule is on the stack, give the name of its op, or "" if that is unknown."""
    names = [code.co_name for code in codes]
    for depth, (callee, caller) in enumerate(pairwise(names)):
        if caller in compat.CUSTOM_CALLS:
            return None
        if caller == compat.CUSTOM_RULE:
            return ""
        if caller in compat.STANDARD_RULES and callee != "bind":
            outer = names[depth:]
            return outer[outer.index("bind") + 1] if "bind" in outer[:-1] else ""
    return None


def _mark_slopes(jaxpr: Any, sites: list[SourceInfo]) -> None:
    """Find the equations that linearisation added to those of a jitted op.

    They share that op's traceback, but its primal value does not depend on them. The primal is the
    first value that another op uses, or else the first that the jaxpr returns: residuals come
    later.
    """
    equations = jaxpr.eqns
    makers = {id(var): n for n, equation in enumerate(equations) for var in equation.outvars}
    feeders = [[makers[id(v)] for v in each.invars if id(v) in makers] for each in equations]
    returned = [makers[id(var)] for var in jaxpr.outvars if id(var) in makers]
    ranks = {n: rank for rank, n in reversed(list(enumerate(returned)))}
    used = {*returned, *(feeder for each in feeders for feeder in each)}
    taken = {
        feeder
        for n, equation in enumerate(equations)
        for feeder in feeders[n]
        if sites[n].mode is not Mode.DERIVATIVE and _source(equations[feeder]) != _source(equation)
    }
    for _, members in groupby(range(len(equations)), lambda n: _source(equations[n])):
        group = list(members)
        if len(group) == 1 or sites[group[0]].mode is not Mode.DIFFERENTIATED:
            continue
        needed = {n for n in group if n not in used}
        values = [n for n in group if n in taken] or sorted(ranks.keys() & group, key=ranks.get)  # type: ignore[arg-type]
        needed.update(values[:1] or (() if needed else _first_computed(equations, group)))
        for n in reversed(group):
            if n in needed:
                needed.update(feeders[n])
        latest = ""
        for n in group:
            if n in needed:
                latest = equations[n].primitive.name
            elif not equations[n].primitive.name.startswith("custom_"):
                sites[n] = sites[n]._replace(mode=Mode.DERIVATIVE, slope_of=latest)


def _first_computed(equations: Sequence[Any], group: list[int]) -> list[int]:
    preparing = ("convert_element_type", "broadcast_in_dim")
    return [n for n in group if equations[n].primitive.name not in preparing][:1]
