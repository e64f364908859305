"""Reshaping, reordering, joining and splitting."""

from functools import partial
from itertools import permutations
from operator import methodcaller
from typing import Any

import numpy as np

from tensorviz.ops.arguments import leaves, map_leaves
from tensorviz.ops.call import Operand
from tensorviz.ops.families import Movement, Reshape, Transpose
from tensorviz.ops.registry import rule
from tensorviz.ops.rules.numpy.helpers import both, function_of, functions, methods
from tensorviz.ops.site import Site
from tensorviz.ops.wiring import Wiring

# Trying every order of the axes stops being quick above this rank.
_MAX_GUESSED_RANK = 5


@rule("numpy.reshape")
def _reshape(
    site: Site, a: Any, shape: Any = None, order: Any = "C", **options: Any
) -> Wiring | None:
    return _ravel(site, a, order)


@rule("numpy.ndarray.reshape")
def _reshape_method(site: Site, a: Any, *shape: Any, order: Any = "C", **_: Any) -> Wiring | None:
    return _ravel(site, a, order)


@rule(*both("ravel"), "numpy.ndarray.flatten", "numpy.ndarray.flat", meaning="reshape")
def _ravel(site: Site, a: Any, order: Any = "C") -> Wiring | None:
    shape, order = site.shape_of(a), (order or "C").upper()
    if order in "CF":
        return site.wire(Reshape(shape, site.shape, order), a)
    if len(shape) > _MAX_GUESSED_RANK:
        return None
    # "A" and "K" follow a memory layout that is not recorded, but the values may fit only one.
    if order == "A":
        moves: list[Any] = [methodcaller("reshape", site.shape, order=way) for way in "CF"]
    else:
        moves = [partial(_ravel_along, axes=axes) for axes in permutations(range(len(shape)))]
    values, result = site.array(a), site.call.outputs[site.output].load()
    fits = [
        Movement([shape], m) for m in moves if np.array_equal(m(values), result, equal_nan=True)
    ]
    agree = fits and all(np.array_equal(fit.positions, fits[0].positions) for fit in fits)
    return site.wire(fits[0], a) if agree else None


def _ravel_along(array: Any, axes: tuple[int, ...]) -> Any:
    return array.transpose(axes).ravel()


@rule(*both("squeeze"), "numpy.expand_dims", meaning="reshape")
def _squeeze(site: Site, a: Any, axis: Any = None) -> Wiring:
    return site.wire(Reshape(site.shape_of(a), site.shape), a)


@rule(*functions("atleast_1d atleast_2d atleast_3d"), meaning="reshape")
def _at_least(site: Site, *arrays: Any) -> Wiring:
    return _squeeze(site, arrays[site.output])


@rule(*functions("transpose permute_dims"), meaning="transpose")
def _transpose(site: Site, a: Any, axes: Any = None) -> Wiring:
    shape = site.shape_of(a)
    order = range(len(shape))[::-1] if axes is None else np.ravel(site.value(axes)).tolist()
    return site.wire(Transpose(shape, order), a)


@rule(*methods("transpose T"), meaning="transpose")
def _transpose_method(site: Site, a: Any, *axes: Any) -> Wiring:
    return _transpose(site, a, axes[0] if len(axes) == 1 else axes or None)


@rule(*both("swapaxes"), meaning="transpose")
@rule("numpy.ndarray.mT", "numpy.matrix_transpose", meaning="transpose")
@rule("numpy.linalg.matrix_transpose", meaning="transpose")
def _swapaxes(site: Site, a: Any, axis1: Any = -1, axis2: Any = -2) -> Wiring:
    order = list(range(len(site.shape)))
    first, second = site.value((axis1, axis2))
    order[first], order[second] = order[second], order[first]
    return _transpose(site, a, order)


@rule("numpy.broadcast_to")
def _broadcast_to(site: Site, array: Any, shape: Any, subok: Any = False) -> Wiring:
    return site.elementwise(array)


@rule("numpy.broadcast_arrays", meaning="broadcast_to")
def _broadcast_arrays(site: Site, *arrays: Any, subok: Any = False) -> Wiring:
    return site.elementwise(arrays[site.output])


@rule(*both("repeat diagonal"), "numpy.linalg.diagonal")
@rule(*functions("moveaxis rollaxis flip fliplr flipud rot90 roll tile resize delete"))
@rule(*functions("diag diagflat tril triu take_along_axis"))
@rule(*functions("split array_split hsplit vsplit dsplit unstack"))
@rule(*functions("fftshift ifftshift", "numpy.fft"))
@rule("numpy.lib.stride_tricks.sliding_window_view")
def _rearrange(site: Site, a: Any, *args: Any, **options: Any) -> Wiring:
    function, (args, options) = function_of(site), site.value((args, options))

    def move(positions: Any) -> Any:
        moved = function(np.asarray(positions), *args, **options)
        return moved[site.output] if isinstance(moved, list | tuple) else moved

    return site.move(move, a)


@rule(*functions("concatenate concat"), meaning="concatenate")
@rule(*functions("stack hstack vstack dstack column_stack row_stack"), meaning="concatenate")
def _join(site: Site, arrays: Any, *args: Any, **options: Any) -> Wiring:
    join = np.vstack if site.call.op == "numpy.row_stack" else function_of(site)
    axis = site.value([options["axis"]] if "axis" in options else args[:1])
    if isinstance(arrays, Operand):
        return site.move(lambda positions: join(list(positions), *axis), arrays)
    return site.move(lambda *positions: join(positions, *axis), *arrays)


@rule("numpy.block", meaning="concatenate")
def _block(site: Site, arrays: Any) -> Wiring:
    def block(*positions: Any) -> Any:
        waiting = iter(positions)
        return np.block(map_leaves(lambda _: next(waiting), arrays))

    return site.move(block, *leaves(arrays))


@rule("numpy.append", meaning="concatenate")
def _append(site: Site, arr: Any, values: Any, axis: Any = None) -> Wiring:
    return site.move(lambda old, new: np.append(old, new, site.value(axis)), arr, values)


@rule("numpy.insert", meaning="assign")
def _insert(site: Site, arr: Any, obj: Any, values: Any, axis: Any = None) -> Wiring:
    at, along = site.value((obj, axis))
    return site.move(lambda old, new: np.insert(old, at, new, along), arr, values)


@rule("numpy.meshgrid")
def _meshgrid(site: Site, *axes: Any, **options: Any) -> Wiring:
    return site.move(lambda *positions: np.meshgrid(*positions, **options)[site.output], *axes)


@rule("numpy.trim_zeros", reads=True)
def _trim_zeros(site: Site, filt: Any, trim: Any = "fb") -> Wiring:
    kept = site.mask(filt)
    start = int(kept.argmax()) if "f" in trim.lower() else 0
    (length,) = site.shape
    return site.move(lambda positions: positions[start : start + length], filt)
