"""Compile a user's function of one number so that it still means what it means in Python.

numba would freeze the function's globals and use C's arithmetic. One extra compiler pass turns
the numbers that it reads from outside into arguments, swaps each operation for its stand-in, and
refuses everything else. The caller then runs the function in Python, as it does when a stand-in
raises. Importing this module imports numba.
"""

import inspect
import operator
from collections.abc import Callable, Hashable, Mapping
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import compiler, compiler_machinery, ir, untyped_passes

from tensorviz.core.tensor.apply_jit_ops import STAND_INS
from tensorviz.core.warnings import quietly

__all__ = ["TooWideError", "captured", "signature", "translate"]

Outside = Mapping[tuple[str, ...], Any]

_KINDS = {numba.boolean: "b", numba.int64: "i", numba.float64: "f"}
_STATEMENTS = (ir.Branch, ir.Jump, ir.Return, ir.Raise, ir.Del)
_PLUMBING = {"cast", "build_tuple", "exhaust_iter", "static_getitem", "null", "undef"}
_LOOPING = {"getiter", "iternext", "pair_first", "pair_second"}


class TooWideError(Exception):
    """An integer result does not fit the output's dtype."""


def signature(element: np.dtype[Any], outside: Outside) -> Hashable | None:
    """Give what a compiled loop depends on, or `None` if a value cannot be compiled."""
    if not all(_is_data(value) or _is_known(value) for value in outside.values()):
        return None
    return element, *(numba.typeof(v) if _is_data(v) else v for v in outside.values())


def captured(outside: Outside) -> tuple[Any, ...]:
    """Give the values that the loop takes as an argument."""
    return tuple(filter(_is_data, outside.values()))


def translate(
    function: FunctionType, element: np.dtype[Any], outside: Outside
) -> tuple[Callable[..., None], str] | None:
    """Give `loop(elements, captured, out, lowest, highest)` and its kind of result, or `None`."""
    code = function.__code__
    unusual = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
    if code.co_flags & unusual or code.co_exceptiontable or code.co_kwonlyargcount:
        return None
    wide = {"b": numba.boolean, "f": numba.float64}.get(element.kind, numba.int64)
    # The first parameter carries the element and the captured values; the others go unused.
    packed = numba.types.Tuple((wide, numba.typeof(captured(outside))))
    unused = (None,) * (code.co_argcount - 1)
    try:
        with quietly():
            scalar = numba.njit(
                (packed, *map(numba.typeof, unused)),
                pipeline_class=_pipeline(outside),
                forceinline=True,
            )(function)
    except Exception:  # numba refuses code with errors of many types
        return None
    kind = _KINDS.get(numba.types.unliteral(scalar.nopython_signatures[0].return_type))
    if kind is None:
        return None
    unsigned, whole = element == np.uint64, kind == "i"

    def loop(elements: Any, values: Any, out: Any, lowest: int, highest: int) -> None:
        too_wide = False
        for i in range(elements.size):
            x = wide(elements[i])
            if unsigned and x < 0:
                raise OverflowError
            result = scalar((x, values), *unused)
            out[i] = result
            too_wide |= whole & ((result < lowest) | (result > highest))
        if too_wide:
            raise TooWideError

    return numba.njit(nogil=True)(loop), kind


def _is_data(value: Any) -> bool:
    """Narrower NumPy types are left out: in Python they would narrow the arithmetic."""
    if type(value) is np.ndarray:
        return value.ndim == 1 and value.dtype in (np.float64, np.int64, np.bool_)
    if type(value) is tuple:
        return len(set(map(type, value))) == 1 and len(value) < 100 and all(map(_is_data, value))
    if type(value) is int:
        return -(2**63) <= value < 2**63
    return type(value) in (bool, float, np.bool_, np.int64, np.float64)


def _is_known(value: Any) -> bool:
    return any(value is function for function in STAND_INS)


def _pipeline(outside: Outside) -> type:
    class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
        def define_pipelines(self) -> list[Any]:
            self.state.outside = names
            passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
            passes.add_pass_after(_KeepMeaning, untyped_passes.FixupArgs)
            passes.finalize()
            return [passes]

    # Data is replaced by its position, so that a compiled loop keeps no table alive.
    positions = iter(range(len(outside)))
    names = {path: next(positions) if _is_data(v) else STAND_INS[v] for path, v in outside.items()}
    return Pipeline


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _KeepMeaning(compiler_machinery.FunctionPass):  # type: ignore[misc]
    _name = "tensorviz_keep_meaning"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        rewriter = _KernelRewriter(state.outside)
        for _, block in sorted(state.func_ir.blocks.items()):
            rewriter.rewrite(block)
        return True


class _KernelRewriter:
    def __init__(self, outside: Outside) -> None:
        self._outside = outside
        self._paths: dict[str, tuple[str, ...]] = {}
        self._values: Any = None

    def rewrite(self, block: Any) -> None:
        self._block, statements, block.body = block, block.body, []
        for statement in statements:
            if isinstance(statement, ir.Assign):
                statement.value = self._translate(statement.target.name, statement.value)
            elif not isinstance(statement, _STATEMENTS):
                raise NotImplementedError(statement)
            block.body.append(statement)

    def _translate(self, target: str, value: Any) -> Any:
        if isinstance(value, ir.Arg) and value.index == 0:
            packed = self._assign(value)
            self._values = self._assign(self._item(packed, 1))
            return self._item(packed, 0)
        if isinstance(value, ir.Global) and value.name == "bool" and value.value is bool:
            return ir.Global("bool", STAND_INS[bool], value.loc)  # numba adds one at each branch
        if isinstance(value, ir.Arg | ir.Global | ir.FreeVar):
            return self._read(target, (value.name,))
        if isinstance(value, ir.Var) or (isinstance(value, ir.Const) and _is_data(value.value)):
            return value
        if value.op == "getattr":
            return self._read(target, (*self._paths[value.value.name], value.attr))
        if value.op in ("binop", "inplace_binop"):
            function = value.fn if value.op == "binop" else value.immutable_fn
            return self._call(function, value.lhs, value.rhs)
        if value.op == "unary":
            return self._call(value.fn, value.value)
        if value.op == "getitem":
            return self._call(operator.getitem, value.value, value.index)
        if value.op in _PLUMBING | _LOOPING or (value.op == "call" and not value.kws):
            return value
        raise NotImplementedError(value)

    def _read(self, target: str, path: tuple[str, ...]) -> Any:
        self._paths[target] = path
        meaning = self._outside.get(path)  # None on the way to an attribute
        if isinstance(meaning, int):
            return self._item(self._values, meaning)
        return ir.Global("stand_in", meaning, self._block.loc)

    def _call(self, function: Any, *operands: Any) -> Any:
        callee = self._assign(ir.Global(function.__name__, STAND_INS[function], self._block.loc))
        return ir.Expr.call(callee, operands, (), self._block.loc)

    def _item(self, values: Any, index: int) -> Any:
        return ir.Expr.static_getitem(values, index, None, self._block.loc)

    def _assign(self, value: Any) -> Any:
        variable = self._block.scope.make_temp(self._block.loc)
        self._block.body.append(ir.Assign(value, variable, self._block.loc))
        return variable
