import tracemalloc

import numpy as np
import pytest

from tensorviz.ops import Call, Held, Operand, relate
from tests.ops.cases import Draw, called, holds
from tests.ops.oracle import check, nudge, record


def random_key(draw, shape):
    """Return any valid key: ints, slices, new axes, ellipses, index arrays and masks."""
    while True:
        key, axis = [], 0
        while axis < len(shape) and draw.int(0, 6):
            n = shape[axis]
            bound = [draw.pick(None, draw.int(-n - 1, n + 1)) for _ in range(2)]
            part = draw.pick(
                draw.int(-n, n - 1),
                np.int64(draw.int(-n, n - 1)),
                slice(*bound, draw.pick(None, 2, -1, -2)),
                slice(None),
                None,
                ...,
                draw.flag(),
                draw.indices(n, *draw.pick((2,), (1,), (3, 1), (2, 2))),
                draw.indices(n, 2).tolist(),
                draw.mask(shape[axis : axis + draw.int(1, 2)]),
            )
            key.append(part)
            axis += not (part is None or part is ... or isinstance(part, bool))
        key = key[0] if len(key) == 1 and draw.flag() else tuple(key)
        try:
            return key, np.empty(shape)[key].shape
        except IndexError:
            continue


@pytest.mark.parametrize("seed", range(10))
def test_any_key(seed):
    draw = Draw(seed)
    for _ in range(25):
        x = draw.array(0, 4)
        key, region = random_key(draw, x.shape)
        holds("getitem", x, key)
        holds("setitem", x, key, draw(*draw.narrower(region)))


def test_assignment_forms(draw):
    x = draw(3, 4)
    holds("setitem", x, 1, draw(1, 1, 4))
    holds("setitem", x, (slice(None), 0), [draw(), 2.0, draw()])
    holds("setitem", x, slice(0, 2), [draw(4), draw(4)])
    holds("setitem", x, [0, 0, 2], draw(3, 4))
    holds("setitem", x, x > 0.5, 0.0)
    holds("getitem", x, (..., []))


def test_a_small_access_to_a_huge_tensor_allocates_nothing_large():
    huge = Held(np.broadcast_to(0.0, 10**10))
    read = Call("numpy.getitem", (Operand(0), -1), {}, [huge], [Held(0.0)])
    key = (Operand(0), [7, 5], Operand(1))
    write = Call("numpy.setitem", key, {}, [huge, Held([1.0, 2.0])], [huge])
    square = Held(np.broadcast_to(0.0, (10**5, 10**5)))
    fold = Call("numpy.reshape", (Operand(0), square.shape), {}, [huge], [square])
    tracemalloc.start()
    try:
        assert relate(read).sources(())[0].tolist() == [[10**10 - 1]]
        assert [s.tolist() for s in relate(write).sources((5,))] == [[], [[1]]]
        assert [s.tolist() for s in relate(write).sources((6,))] == [[[6]], []]
        assert relate(fold).sources((2, 3))[0].tolist() == [[200003]]
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


def test_reshaping(draw):
    x, order = draw(2, 3, 4), draw.pick("C", "F")
    shape = draw.pick((6, 4), (-1,), (4, 1, -1), (3, 2, 2, 2))
    holds("reshape", x, shape, order=order)
    holds(".reshape", x, *shape, order=order)
    for name in ("ravel", ".ravel", ".flatten"):
        holds(name, x, order)
        holds(name, x.transpose(draw.rng.permutation(3)), draw.pick("K", "A"))
    for name in ("squeeze", ".squeeze"):
        holds(name, draw(1, 3, 1), draw.pick(None, 0, -1))
    holds("expand_dims", x, draw.pick(0, -1, (0, 2)))
    for name in ("atleast_1d", "atleast_2d", "atleast_3d"):
        holds(name, draw.array(), draw.array())
    holds("broadcast_to", draw(*draw.narrower((2, 3, 2))), (2, 3, 2))
    holds("broadcast_arrays", draw(3, 1), draw(2))


def test_a_memory_order_that_the_values_do_not_reveal_is_not_guessed():
    assert relate(called("ravel", np.ones((2, 3)), "K")) is None


def test_reordering(draw):
    x = draw.array(2, 3)
    first, second = draw.axis(x.ndim), draw.axis(x.ndim)
    axes = [int(a) - x.ndim * draw.flag() for a in draw.rng.permutation(x.ndim)]
    for name in ("transpose", ".transpose", "permute_dims"):
        holds(name, x, axes)
    for name in ("transpose", ".T", ".mT", "matrix_transpose", "linalg.matrix_transpose"):
        holds(name, x)
    holds(".transpose", x, *axes)
    holds(".T", draw())
    for name in ("swapaxes", ".swapaxes", "moveaxis", "rollaxis"):
        holds(name, x, first, second)
    for name in ("flip", "fft.fftshift", "fft.ifftshift"):
        holds(name, x, draw.axes(x.ndim))
    for name in ("fliplr", "flipud", "linalg.diagonal", "diagflat"):
        holds(name, x[:2, :2])
    for name in ("rot90", "tril", "triu", "diagonal", ".diagonal"):
        holds(name, x, draw.int(-2, 2))
    holds("diag", draw.array(1, 2), k=draw.int(-2, 2))
    holds("roll", x, np.int64(draw.int(-5, 5)), axis=draw.axes(x.ndim))
    holds("tile", draw.array(0, 2), draw.pick(2, (2, 1), (1, 2, 1)))
    holds("resize", x, (3, 5))
    holds("repeat", x, 2, draw.pick(None, first))
    holds(".repeat", draw(3), np.array([2, 0, 1]))
    holds("lib.stride_tricks.sliding_window_view", draw(5, 3), 2, axis=draw.axis(2))
    holds("meshgrid", draw(2), draw(3), indexing=draw.pick("xy", "ij"), sparse=draw.flag())


def test_trim_zeros_counts_from_the_first_kept_element():
    assert relate(called("trim_zeros", np.array([0, 0, 1.0, 2]))).sources((1,))[0].tolist() == [[3]]


def test_joining_and_splitting(draw):
    a, b, axis = draw(2, 3), draw(2, 3), draw.axis(2)
    for name in ("concatenate", "concat", "stack"):
        holds(name, [a, b, a], axis)
        holds(name, (a, b.tolist()), axis=axis)
        holds(name, draw(2, 3, 2), axis=axis)
    holds("concatenate", [a, draw(4)], axis=None)
    holds("concatenate", [[1.0], draw(2), [draw(), 3.0]])
    holds("stack", [draw(), 1.0, draw()])
    for name in ("hstack", "vstack", "dstack", "column_stack"):
        holds(name, [a, b])
        holds(name, [draw(3), draw(3)])
    holds("block", [[a, draw(2, 1)], [0, draw(1, 2), 1]])
    holds("append", a, b, draw.pick(None, axis))
    holds("insert", a, draw.pick(1, [0, 2]), draw(), axis)
    holds("delete", a, draw.pick(1, [0], slice(1)), draw.pick(None, axis))
    for name in ("split", "array_split", "hsplit", "vsplit", "dsplit"):
        holds(name, draw(4, 2, 2), draw.pick(2, [1, 3]))
    holds("array", [[draw(), 1.0], draw(2)])
    holds("asarray", (a, b))


def test_taking_and_putting(draw):
    x, axis, mode = draw(3, 4), draw.axis(2), draw.pick("wrap", "clip")
    mask = draw.mask(x.shape)
    for name in ("take", ".take"):
        holds(name, x, draw.indices(3, 2, 2), draw.pick(None, axis))
        holds(name, x, draw.indices(20, 3), axis=axis, mode=mode)
        holds(name, x, 1, axis)
    along = np.argsort(x, axis)
    holds("take_along_axis", x, along, axis)
    holds("put_along_axis", x, along[:1] if axis % 2 == 0 else along[:, :1], draw(), axis)
    holds("compress", draw.mask(3), x, axis=draw.pick(None, axis))
    holds(".compress", x, draw.mask(3), axis)
    holds("extract", mask, x)
    for name in ("choose", ".choose"):
        holds(name, mask.astype(int), [x, draw(4)])
    for name in ("put", ".put"):
        holds(name, x, draw.indices(20, 5), draw(2), mode=mode)
    for name in ("putmask", "place"):
        holds(name, x, mask, draw(5))
    holds("fill_diagonal", draw(5, 2), draw.pick(draw(), draw(2)), wrap=draw.flag())
    holds("copyto", x, draw(4), where=draw.pick(True, mask))
    holds(".fill", x, draw())
    holds(".item", x, *draw.pick((5,), (1, 2), ((2, -1),)))
    holds(".item", draw(1, 1))
    holds("bincount", np.array([0, 3, 3, 1]), draw(4), minlength=6)


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *((mode, {}) for mode in ("constant", "edge", "wrap", "reflect", "symmetric")),
        ("constant", {"constant_values": np.array([[0.5, 0.25]])}),
        ("reflect", {"reflect_type": "odd"}),
        ("symmetric", {"reflect_type": "odd"}),
        ("linear_ramp", {"end_values": 2}),
        *((mode, {}) for mode in ("mean", "maximum")),
        *((mode, {"stat_length": (1, 2)}) for mode in ("median", "minimum")),
    ],
)
def test_padding(draw, mode, options):
    x = draw.array(1, 2)
    widths = draw.pick(1, (0, 5), [(draw.int(0, 3), draw.int(0, 3)) for _ in x.shape])
    holds("pad", x, widths, mode, **options)


def test_sorting_follows_the_actual_values(draw):
    x, axis = draw(3, 4), draw.axis(2)
    holds("sort", x, draw.pick(None, axis), probe=nudge)
    holds(".sort", x, axis=axis, probe=nudge)
    holds("partition", x, 1, axis, probe=nudge)
    holds(".partition", x, 1, probe=nudge)
    holds("unique", x, axis=draw.pick(None, 0), probe=nudge)
    holds("builtins.sorted", x[0], reverse=draw.flag(), probe=nudge)


def test_a_sorted_nan_is_traced_to_where_it_was():
    relation = relate(called("sort", np.array([2.0, np.nan, 1.0])))
    assert [relation.sources((i,))[0].item() for i in range(3)] == [2, 0, 1]


def seeded(method):
    return lambda *args, **kwargs: getattr(np.random.default_rng(0), method)(*args, **kwargs)


def test_random_draws(draw):
    x = draw(5, *draw.shape(0, 1))
    for method, *args in [("shuffle", x), ("permutation", x), ("choice", x, (2, 3))]:
        check(f"numpy.random.Generator.{method}", seeded(method), *args)
    check("numpy.random.normal", seeded("normal"), draw(3), scale=draw(2, 1))
    check("numpy.random.exponential", seeded("exponential"), draw(3), (2, 3))


def test_a_shuffle_of_equal_nans_is_not_guessed():
    x = np.array([np.nan, 1, np.nan])
    assert relate(record("numpy.random.permutation", seeded("permutation"), x)) is None
