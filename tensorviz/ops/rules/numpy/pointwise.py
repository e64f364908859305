"""Elementwise functions that are not ufuncs: casts, copies, clipping and selection."""

from typing import Any

import numpy as np

from tensorviz.ops.call import Mask, Operand
from tensorviz.ops.families import Everything, Reshape
from tensorviz.ops.held import Held
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import both, functions, methods
from tensorviz.ops.rules.numpy.ufuncs import apply
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring

_SCALAR_TYPES = " ".join(
    name for name, kind in vars(np).items() if isinstance(kind, type) and kind in np.ScalarType
)


@rule(*functions("array asarray asanyarray ascontiguousarray asfortranarray"), meaning="cast")
@rule(*functions("asarray_chkfinite require fromiter from_dlpack"), meaning="cast")
@rule(*both("astype"), *functions(_SCALAR_TYPES), "ml_dtypes.bfloat16", meaning="cast")
@rule("identity", *functions("copy deepcopy", "copy"), *both("copy"), meaning="copy")
@rule(*methods("tolist __copy__ __deepcopy__ to_device"), meaning="copy")
def _convert(site: Site, a: Any = None, *rest: Any, **options: Any) -> Wiring | None:
    """Wire an op that gives the same elements in another type, or with leading axes of 1."""
    a = options.get("object") if a is None else a
    if isinstance(a, str | bytes) or (a is None and not site.call.inputs):
        return site.nothing()
    return None if a is None else site.elementwise(a)


@rule(*both("round real"), *methods("conj conjugate"))
@rule(*functions("around fix angle sinc i0 real_if_close isposinf isneginf isreal iscomplex"))
@rule(*functions("sqrt log log2 log10 arccos arcsin arctanh", "numpy.emath"), meaning="complex")
@rule(
    *functions("sqrt log log2 log10 arccos arcsin arctanh", "numpy.lib.scimath"), meaning="complex"
)
def _unary(site: Site, x: Any, *rest: Any, **options: Any) -> Wiring:
    return site.elementwise(x)


@rule(*both("imag"))
def _imag(site: Site, val: Any) -> Wiring:
    real = isinstance(val, Operand) and site.call.inputs[val.position].dtype.kind != "c"
    return site.nothing() if real else site.elementwise(val)


@rule("numpy.ndarray.view", meaning="copy")
def _view(site: Site, a: Any, *rest: Any, **options: Any) -> Wiring | None:
    same_width = site.call.inputs[a.position].dtype.itemsize == site.dtype.itemsize
    return site.elementwise(a) if same_width else None


@rule("numpy.isclose")
def _isclose(site: Site, a: Any, b: Any, *rest: Any, **options: Any) -> Wiring:
    return site.elementwise(a, b)


@rule(*functions("allclose array_equal array_equiv"))
def _all_close(site: Site, a: Any, b: Any, *rest: Any, **options: Any) -> Wiring:
    return site.wire(Everything([site.shape_of(a), site.shape_of(b)], site.shape), a, b)


@rule(*both("clip"))
def _clip(
    site: Site,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    where: Any = True,
    **options: Any,
) -> Wiring:
    bounds = (a_min, options.get("min"), a_max, options.get("max"))
    return apply(site, (a, *(bound for bound in bounds if bound is not None)), out, where)


@rule("numpy.nan_to_num")
def _nan_to_num(
    site: Site, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Wiring:
    missing, infinite = site.where(x, "nan"), site.where(x, "inf")
    cases = [(x, ~missing & ~infinite), (nan, missing)]
    if posinf is not None or neginf is not None:
        tensor = site.call.inputs[x.position] if isinstance(x, Operand) else Held(site.array(x))
        positive = np.zeros(site.shape, bool)
        positive[infinite] = tensor.take(np.argwhere(infinite)).real > 0
        cases += [(posinf, positive), (neginf, infinite & ~positive)]
    return _choose_among(site, [case for case in cases if case[0] is not None])


@rule("numpy.where")
def _where(site: Site, condition: Any, *branches: Any) -> Wiring:
    if not branches:
        return site.nothing()
    chosen = site.mask(condition)
    return _choose_among(site, list(zip(branches, (chosen, ~chosen), strict=True)))


@rule("numpy.select")
def _select(site: Site, condlist: Any, choicelist: Any, default: Any = 0) -> Wiring:
    conditions = [np.asarray(condition) for condition in site.value(condlist)]
    first = np.select(conditions, range(len(conditions)), len(conditions))
    return _choose_among(site, [(c, first == i) for i, c in enumerate([*choicelist, default])])


@rule("numpy.copyto", meaning="assign")
def _copyto(site: Site, dst: Any, src: Any, casting: Any = None, where: Any = True) -> Wiring:
    return apply(site, (src,), dst, where)


@rule("numpy.ndarray.fill", meaning="assign")
def _fill(site: Site, a: Any, value: Any) -> Wiring:
    return site.elementwise(value)


@rule(*functions("float int complex bool", "builtins"), meaning="cast")
def _to_scalar(site: Site, x: Any, *rest: Any) -> Wiring | None:
    if isinstance(x, str):
        return site.nothing()
    shape = site.shape_of(x)
    return site.wire(Reshape(shape, ()), x) if shape else site.elementwise(x, *rest)


def _choose_among(site: Site, cases: list[tuple[Any, Mask]]) -> Wiring:
    gates = [np.asarray(gate) for _, gate in cases]
    return site.elementwise(*(argument for argument, _ in cases), gates=gates)
