"""Run code under the recorders, and hand back its trace."""

import ast
import contextlib
import inspect
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Integral
from types import CodeType, FunctionType, MethodType
from typing import Any

from tensorviz.core.errors import BadTypeError, BadValueError, TensorvizError
from tensorviz.core.sources.tree import leaves
from tensorviz.core.tensor.validators import Validator
from tensorviz.tracing.analysis.trace import Trace
from tensorviz.tracing.backends import BACKENDS
from tensorviz.tracing.backends.numpy.fast_path import FastDispatcher
from tensorviz.tracing.instrument.hooks import HOOKS
from tensorviz.tracing.instrument.recompile import compile_module
from tensorviz.tracing.instrument.type_kinds import KIND, Kind
from tensorviz.tracing.model import Step, Value
from tensorviz.tracing.model.lazy_steps import OpInfo
from tensorviz.tracing.model.location import Location, UserCode, location_of
from tensorviz.tracing.record.backend import Unsupported
from tensorviz.tracing.record.operands import Operands
from tensorviz.tracing.record.recorder import Recorder, reporting_to

__all__ = ["DEFAULT_MEMORY", "Run", "trace"]

DEFAULT_MEMORY = 256 * 2**20


def trace(
    fn: Callable[..., Any],
    /,
    *args: Any,
    validators: Iterable[Validator] = (),
    memory: int = DEFAULT_MEMORY,
    include: Iterable[str] = (),
    **kwargs: Any,
) -> Trace:
    """Run `fn(*args, **kwargs)` once, and record every tensor op in the user's code.

    Parameters
    ----------
    validators
        Checked on each step's output. The first failure stops the run. None of them fixes a value.
    memory
        The bytes that the trace may hold. Past it, old steps keep only what their NaNs need.
    include
        Installed packages to trace inside. A call into any other is one step.

    An exception passes through, and carries the partial trace as `.tensorviz_trace`.

    Examples
    --------
    >>> import numpy as np, tensorviz as tv
    >>> with np.errstate(invalid="ignore"):
    ...     origin = tv.trace(np.sqrt, np.array([4.0, -1.0])).origin()
    >>> origin.op, origin.index
    ('sqrt', (1,))
    """
    __tracebackhide__ = True  # IPython and pytest then leave this frame out.
    if not callable(fn):
        raise BadTypeError(
            f"Cannot trace a {type(fn).__name__}. Pass the function and then its arguments, "
            "as in tv.trace(f, x), not its result."
        )
    _refuse_clashes(
        fn,
        args,
        validators=validators != (),
        memory=memory is not DEFAULT_MEMORY,
        include=include != (),
    )
    run = Run(validators, memory, include)
    return run.call(
        fn, args, kwargs, location_of(run.user_code.innermost(sys._getframe()) or sys._getframe(1))
    )


def _refuse_clashes(fn: Any, args: Sequence[Any], **given: bool) -> None:
    """Refuse an option that `fn` takes too, since `fn` would silently not get it."""
    if any(given.values()) and type(fn) in (FunctionType, MethodType):
        free = list(inspect.signature(fn).parameters)[len(args) :]
        for name in (name for name in free if given.get(name)):
            raise BadTypeError(
                f"Both tv.trace and {fn.__name__} take {name}=. To say which is meant, trace a "
                f"lambda that calls {fn.__name__} with its own arguments."
            )


class Run:
    """One traced run of a function, a cell or a script."""

    def __init__(
        self,
        validators: Iterable[Validator] = (),
        memory: int = DEFAULT_MEMORY,
        include: Iterable[str] = (),
    ) -> None:
        if not isinstance(memory, Integral | float) or not memory >= 0:
            raise BadValueError(f"memory= is a number of bytes, such as 2**30, not {memory!r}.")
        checks = list(validators) if isinstance(validators, Iterable) else [validators]
        for check in checks:
            if not isinstance(check, Validator):
                raise BadTypeError(f"validators= takes those of tv.validators, not {check!r}.")
        self.user_code = UserCode(include)
        entries = (Run.call.__code__, Run.execute.__code__)
        self._recorder = Recorder(
            int(min(memory, sys.maxsize)), BACKENDS, checks, self.user_code, entries
        )
        self._instrumenter = self._recorder.instrumenter
        self._listener = FastDispatcher(self._recorder)

    def call(
        self,
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        location: Location,
    ) -> Trace:
        """Trace a call. `location` is where the user asked for it."""
        __tracebackhide__ = True
        code = fn.__code__ if type(fn) is FunctionType else None
        names = [*(code.co_varnames[: code.co_argcount] if code else ()), *[""] * len(args)]
        given = [
            (name or f"argument {i + 1}", x)
            for i, (name, x) in enumerate(zip(names, args, strict=False))
        ]
        with self._recording(location):
            self._instrumenter.discover([*given, *kwargs.items(), ("self", fn)], older=True)
            self._refuse_unsupported([*self._instrumenter.traced, fn], {})
            info, operands = OpInfo(location, keywords=list(kwargs)), (*args, *kwargs.values())
            pending, _ = self._listener.call(info, fn, operands)
            result = HOOKS.done(pending, fn(*args, **kwargs))
            return self._finish(result, self._listener.left or location)

    def execute(
        self,
        tree: ast.Module,
        file: str,
        namespace: dict[str, Any],
        flags: int = 0,
        result: bool = True,
    ) -> Trace:
        """Trace a cell or a script. With `result`, that is the value of a last expression."""
        __tracebackhide__ = True
        last = (
            tree.body.pop()
            if result and tree.body and isinstance(tree.body[-1], ast.Expr)
            else None
        )
        codes: list[CodeType] = [compile_module(tree, file, flags)]
        if isinstance(last, ast.Expr):
            codes.append(compile_module(ast.Expression(last.value), file, flags))
        location = (
            Location.of(file, last) if last else Location(file, 1, (1, 0, 1, 0), "<module>", ())
        )
        with self._recording(location):
            for code in codes:
                self._instrumenter.discover(
                    self._instrumenter.named_in(code, namespace), older=True
                )
            self._refuse_unsupported(codes, namespace)
            for code in codes:
                value = eval(code, namespace)
            return self._finish(value, location)

    @contextlib.contextmanager
    def _recording(self, location: Location) -> Iterator[None]:
        with self._recorder.exits as exits:
            exits.callback(self._instrumenter.restore)
            exits.enter_context(reporting_to(self._recorder, self._listener))
            for package in BACKENDS:
                if package in sys.modules:
                    self._recorder.backend(package)
            try:
                yield
            except BaseException as error:
                failed = self._failed(error, location)
                reason = traceback.format_exception_only(type(error), error)[0].strip()
                reason = "" if isinstance(error, SystemExit) and not error.code else reason
                if failed and not isinstance(error, TensorvizError):
                    shapes = " and ".join(str(value.shape) for value in failed.inputs)
                    error.add_note(
                        f"tensorviz: `{failed.source}` ({failed.location.title}) was given "
                        f"{f'shapes {shapes}' if shapes else 'no tensors'}."
                    )
                self._recorder.stopped = None
                vars(error)["tensorviz_trace"] = self._finish(None, location, failed, reason)
                raise

    def _refuse_unsupported(self, roots: Iterable[Any], namespace: dict[str, Any]) -> None:
        """Refuse before the user's code starts, if it mentions a framework that does not fit."""
        for name, backend in self._recorder.backends.items():
            if isinstance(backend, Unsupported) and name in self._instrumenter.frameworks_in(
                roots, namespace
            ):
                backend.refuse()

    def _finish(
        self, result: Any, location: Location, failed: Step | None = None, error: str = ""
    ) -> Trace:
        recorder = self._recorder
        if recorder.stopped:  # The traced code caught it.
            raise recorder.stopped
        recorder.libraries.clear()
        results, returned = self._values(result, location)
        if not results:
            recorder.arrays.read_written(location)
        with reporting_to(None):
            recorder.finish()
        notes = list(recorder.notes)
        if inspect.isgenerator(result) or inspect.iscoroutine(result) or inspect.isasyncgen(result):
            kind = type(result).__name__
            notes.append(f"The result is a {kind}, which has yet to run. Trace code that runs it.")
        lookup = partial(recorder.recorded, location=location)
        trace = Trace(result, recorder.history, results, lookup, notes, failed, error)
        trace.returned = {id(tensor): (tensor, value) for tensor, value in returned}
        parts = [recorder, recorder.arrays, self._listener, *recorder.backends.values()]
        weakref.finalize(trace, _break_cycles, parts).atexit = False
        return trace

    def _values(self, nest: Any, location: Location) -> tuple[list[Value], list[tuple[Any, Value]]]:
        """Give the values in a result, and the tensors that are each exactly one of them."""
        operands, returned = Operands(self._recorder, location), []
        try:
            found = leaves(nest)
        except BadValueError as error:  # The run is over, and its result must not be lost.
            self._recorder.notes[f"The result was not searched. {error}"] = None
            found = []
        for _, leaf in found:
            count = len(operands.inputs)
            operands.encode(leaf)
            if len(operands.inputs) == count and KIND[type(leaf)] in (Kind.FLOAT, Kind.SEQUENCE):
                operands.literal(leaf)
            returned += [(leaf, operands.inputs[-1])] if len(operands.inputs) == count + 1 else []
        return operands.inputs, returned

    def _failed(self, error: BaseException, location: Location) -> Step | None:
        """Give the op that was running, if it is the traced call or the error passed its line."""
        step = self._recorder.interrupted()
        frames = traceback.walk_tb(error.__traceback__)
        lines = {(frame.f_code.co_filename, line) for frame, line in frames}
        if step and (step.location is location or (step.file, step.line) in lines):
            return step
        return None


def _break_cycles(parts: Iterable[object]) -> None:
    """Break the recorder's reference cycles, so that a dropped trace is freed at once."""
    for part in parts:
        vars(part).clear()
