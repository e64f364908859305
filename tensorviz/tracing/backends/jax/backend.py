"""Record JAX by replacing its evaluator, below every transformation.

`grad` and `vmap` pass each primitive down to the trace below them, and the lowest one has real
arrays. Recording there needs no tracers, so Python can still branch on values.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
from jax.core import Tracer, eval_context
from jax.extend import source_info_util
from jax.extend.core import get_opaque_trace_state, set_current_trace

from tensorviz.tracing.backends.jax.arrays import JaxArrays
from tensorviz.tracing.backends.jax.compat import ARRAY, TOP_LEVEL, EvalTrace, eval_trace, trace_ctx
from tensorviz.tracing.backends.jax.compiled import CompiledCalls
from tensorviz.tracing.backends.jax.failed_call import failed_call
from tensorviz.tracing.backends.jax.fast_path import Shortcuts
from tensorviz.tracing.backends.jax.interop import is_jax
from tensorviz.tracing.backends.jax.primitives import Primitives
from tensorviz.tracing.backends.jax.source_info import Mode, SourceInfo, SourceInfos, own_line
from tensorviz.tracing.backends.jax.subjaxprs import opens
from tensorviz.tracing.instrument.callees import name_of, unbind
from tensorviz.tracing.instrument.type_kinds import KIND, Kind
from tensorviz.tracing.model import Doubt, Location, Step, StepKind, Value
from tensorviz.tracing.record.backend import Arguments, Backend, Finish, Keywords
from tensorviz.tracing.record.calls import begin_call
from tensorviz.tracing.record.recorder import ACTIVE, Recorder

__all__ = ["JaxBackend"]

# These refuse to run unless JAX's own evaluator is in place.
_TOP_LEVEL_ONLY = ("set_mesh", "get_mesh", "stateful_rng")
_LEAF_BY_LEAF = (jax.device_get, jax.tree.map, jax.tree_util.tree_map)
_TO_PYTHON = ("item", "tolist")
_MAKING = ("array", "asarray")
_NOWHERE = SourceInfo(Location("<unknown>", 0, (1, 0, 1, 0), "", ()))


def _has_tracers(args: Sequence[Any]) -> bool:
    return any(type(x) is not ARRAY and isinstance(x, Tracer) for x in args)


class _Evaluator(EvalTrace):  # type: ignore[misc]
    """There is one instance, since `jit` caches each function again for each evaluator."""

    @property
    def _weakref(self) -> Any:
        """Give `jit` a cache key of our own, but tell Flax that this is the top level."""
        asked_for_level = sys._getframe(1).f_code is get_opaque_trace_state.__code__
        return TOP_LEVEL if asked_for_level else self._own

    @_weakref.setter
    def _weakref(self, own: Any) -> None:
        self._own = own

    def process_primitive(self, primitive: Any, args: Any, params: Any, /) -> Any:
        if trace_ctx.trace is not eval_trace:
            with eval_context():
                return self.process_primitive(primitive, args, params)
        recorder = ACTIVE.recorder and ACTIVE.recorder.backends.get("jax")
        if type(recorder) is not JaxBackend or _has_tracers(args):
            return super().process_primitive(primitive, args, params)
        results = recorder.evaluate(primitive, args, params)
        return list(results) if primitive.multiple_results else results[0]

    def process_call(self, primitive: Any, fun: Any, args: Any, *_: Any, **__: Any) -> Any:
        with set_current_trace(self):
            return fun.call_wrapped(*args)

    def process_custom_jvp_call(self, primitive: Any, fun: Any, *rules: Any, **_: Any) -> Any:
        return self.process_call(primitive, fun, rules[-1])

    process_custom_vjp_call = process_custom_jvp_call


_EVALUATOR = _Evaluator()


def _at_top_level() -> bool:
    return trace_ctx.trace is _EVALUATOR and not source_info_util.current_name_stack()


def _finish_and_restore(finish: Finish | None, restore: Callable[[], None], result: Any) -> None:
    if finish:
        finish(result)
    restore()


class JaxBackend(Backend):
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._arrays = JaxArrays(self.recorder)
        self._sites = SourceInfos(self.recorder.user_code)
        self._primitives = Primitives(self.recorder, self._arrays)
        self._compiled = CompiledCalls(self.recorder, self._arrays, self._primitives, self._sites)
        self._shortcuts = Shortcuts(self.recorder, self._arrays)
        self._latest = _NOWHERE
        self._busy = False

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        nested = trace_ctx.trace is _EVALUATOR
        self._install()
        try:
            yield
        finally:
            if not nested:
                self._uninstall()

    def finish(self) -> None:
        self._arrays.recording = False

    def prune(self) -> list[Value]:
        return self._arrays.prune()

    def value(self, tensor: Any, location: Location) -> Value | None:
        return self._arrays.value(tensor, location) if type(tensor) is ARRAY else None

    def begin(
        self, location: Location, op: Any, args: Arguments, kwargs: Keywords
    ) -> Finish | None:
        if self._busy:
            return None
        if restore := own_line():
            return partial(_finish_and_restore, self.begin(location, op, args, kwargs), restore)
        self._install()
        self._latest = SourceInfo(location)
        given = (*args, *kwargs.values()) if kwargs else args
        self._arrays.interop.offer(location, given)
        key = None if kwargs or not _at_top_level() else self._shortcuts.key(location, op, args)
        if key and (shortcut := self._shortcuts.known.get(key)):
            step = self._primitives.begin(shortcut.name, args, shortcut.params, self._latest)
            self._uninstall()
            return partial(self._finish_shortcut, step)
        if type(op) is not str and (finish := self._begin_call(location, op, args, kwargs)):
            return finish
        self.recorder.running = partial(failed_call, self.recorder, location, op, args, kwargs)
        if key and key not in self._shortcuts.known:
            return partial(self._learn, key, op, args, len(self.recorder.history))
        return self._end_attempt

    def evaluate(self, primitive: Any, args: Sequence[Any], params: Any) -> Sequence[Any]:
        """Run and record a primitive that the traced code has bound to real arrays."""
        name = params["name"] if primitive.name == "jit" else ""
        site = self._sites.here(name)
        site = site if site.location else site.over(self._latest)
        self._busy = True
        try:
            if opens(primitive, params):
                results: Sequence[Any] = self._compiled.run(primitive, args, params, site)
            else:
                results = self._primitives.run(primitive, args, params, site)
        finally:
            self._busy = False
        for x in results:
            if (value := self._arrays.current(x)) and (step := self.recorder.history.maker(value)):
                step.by_name = site.mode is not Mode.DIFFERENTIATED
        return results

    def _begin_call(
        self, location: Location, function: Any, args: Arguments, kwargs: Keywords
    ) -> Finish | None:
        """Handle the calls that move numbers into or out of JAX without any primitive."""
        callee, bound, preset = unbind(function)
        args, kwargs = bound + args, {**preset, **kwargs}
        if not is_jax(callee):
            return self._leave(location, name_of(callee), callee, args, kwargs)
        interop, name = self._arrays.interop, getattr(callee, "__name__", "").strip("_")
        interop.offer(location, (*bound, *preset.values()))
        if name in _TO_PYTHON and bound and type(bound[0]) is ARRAY:
            return self._leave(location, f"numpy.ndarray.{name}", callee, args, kwargs)
        if (
            args
            and type(args[0]) in (list, tuple)
            and (name in _MAKING or isinstance(callee, type))
        ):
            interop.offer_list(location, args[0])
        elif name in _TOP_LEVEL_ONLY:
            self._uninstall()
            return lambda _: self._install()
        elif type(callee) is jax.stages.Compiled:
            return partial(self._finish_opaque, self._begin_opaque(location, (args, kwargs)))
        elif args and any(callee is each for each in _LEAF_BY_LEAF):
            return partial(self._finish_fetching, location, args[-1])
        return None

    def _finish_fetching(self, location: Location, given: Any, result: Any) -> None:
        results = jax.tree.leaves(result)
        if any(KIND[type(x)] is not Kind.FRAMEWORK for x in results):
            for x, fetched in zip(jax.tree.leaves(given), results, strict=False):
                if value := self.value(x, location):
                    self._arrays.interop.returned(location, value, fetched)

    def _install(self) -> None:
        if trace_ctx.trace is eval_trace:
            trace_ctx.set_trace(_EVALUATOR)

    def _uninstall(self) -> None:
        if trace_ctx.trace is _EVALUATOR:
            trace_ctx.set_trace(eval_trace)

    def _end_attempt(self, result: Any) -> None:
        self.recorder.running = None

    def _learn(self, key: Any, op: Any, args: Sequence[Any], first: int, result: Any) -> None:
        self._shortcuts.learn(key, op, args, first, result)
        self._end_attempt(result)

    def _finish_shortcut(self, step: Step, result: Any) -> None:
        self._install()
        step.by_name = True
        self._primitives.finish(step, (result,))

    def _leave(
        self, location: Location, name: str, callee: Any, args: Arguments, kwargs: Keywords
    ) -> Finish | None:
        """Begin a call that takes an array's numbers out of JAX, as `float` and NumPy do."""
        return (
            None
            if _has_tracers(args)
            else begin_call(self.recorder, location, name, callee, args, kwargs)
        )

    def _begin_opaque(self, location: Location, args: Sequence[Any]) -> Step:
        inputs = [self.recorder.value(x, location) for x in jax.tree.leaves(args)]
        step = Step(
            location, "jax.compiled", inputs=list(filter(None, inputs)), kind=StepKind.OPAQUE
        )
        step.doubt = Doubt.PRECOMPILED
        self.recorder.release_borrowed()
        return step

    def _finish_opaque(self, step: Step, result: Any) -> None:
        self._primitives.finish(step, [x for x in jax.tree.leaves(result) if type(x) is ARRAY])
