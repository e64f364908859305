"""The inspector's traits and pictures, checked without a browser."""

import contextlib
import gc
import tracemalloc
import weakref

import ipywidgets
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tensorviz as tv
from tensorviz.core.jit import start_numba
from tensorviz.core.kinds import MASKED, NAN, NEGINF, POSINF, ZERO
from tensorviz.widgets.inspector.presenter import CHANGED, InspectorPresenter
from tensorviz.widgets.render.cells import LEVELS, OFFENDS
from tensorviz.widgets.render.figures import to_png
from tensorviz.widgets.render.wire import pack, unpack

ALL = slice(None)
SHAPE = (3, 4, 5, 6)


@pytest.fixture(autouse=True)
def close_widgets():
    yield
    ipywidgets.Widget.close_all()


@pytest.fixture
def x():
    return np.arange(1.0, 361).reshape(SHAPE)


def shown(inspector):
    """Give the numbers that the page was sent, as (plane, row, column)."""
    frame = unpack(inspector._state)["frame"]
    texts = [plane["cells"]["texts"] for plane in frame["planes"]]
    return np.array(texts, float).reshape(-1, frame["rows"]["cells"], frame["columns"]["cells"])


def assert_in_step(inspector, x):
    sliced = [axis for axis, entry in enumerate(inspector.index) if isinstance(entry, slice)]
    order = [axis for axis in sliced if axis not in inspector.axes] + list(inspector.axes)
    expected = x[inspector.index].transpose([sliced.index(axis) for axis in order])
    np.testing.assert_array_equal(shown(inspector), expected.reshape(shown(inspector).shape))


@pytest.mark.parametrize(
    ("given", "index", "axes"),
    [
        ((2, 1), (2, 1, ALL, ALL), (2, 3)),
        ("[-1, 2, :, ::2]", (2, 2, ALL, slice(None, None, 2)), (2, 3)),
        (np.s_[..., 1, 2], (ALL, ALL, 1, 2), (0, 1)),
        (np.s_[1, ::-1, 1, 2], (1, slice(None, None, -1), 1, 2), (1,)),
        (1, (1, ALL, ALL, ALL), (2, 3)),
        ("[...]", (0, ALL, ALL, ALL), (2, 3)),
        ([1, 2, 3, 4], (1, 2, ALL, ALL), (2, 3)),
    ],
)
def test_index_takes_any_basic_index(x, given, index, axes):
    inspector = tv.Inspector(x)
    inspector.index = given
    assert (inspector.index, inspector.axes) == (index, axes)
    assert_in_step(inspector, x)


@pytest.mark.parametrize("seed", range(8))
def test_any_sequence_of_controls_shows_the_slice_that_it_names(x, seed):
    rng = np.random.default_rng(seed)
    inspector = tv.Inspector(x)

    def entry(length):
        step = int(rng.choice([1, 2, -1, -2]))
        return int(rng.integers(length)) if rng.random() < 0.4 else slice(None, None, step)

    for _ in range(40):
        axis, element = int(rng.integers(4)), tuple(rng.integers(SHAPE).tolist())
        match rng.integers(7):
            case 0:
                inspector.index = tuple(map(entry, SHAPE))
            case 1:
                inspector.axes = rng.permutation(4)[: rng.integers(1, 3)].tolist()
            case 2:
                inspector.selected = element
                assert x[element] in shown(inspector)
            case 3:
                inspector.answer("move", {"axis": axis, "position": element[axis]})
                assert np.isin(shown(inspector), x.take(element[axis], axis)).any()
            case 4:
                windows = [(inspector.axes[0], *rng.integers(-1, 6, 2).tolist())]
                inspector.answer("window", {"windows": windows})
            case 5:
                inspector.answer("nudge", {"rows": 1, "columns": -1})
                assert x[inspector.selected] in shown(inspector)
            case 6:
                before = shown(inspector)
                plane, position = len(before) - 1, int(rng.integers(before[0].size))
                inspector.answer("pick", {"plane": plane, "position": position})
                assert x[inspector.selected] == before[plane].flat[position]
        assert_in_step(inspector, x)


@pytest.mark.parametrize(
    ("trait", "value", "cause"),
    [
        ("axes", (0, 4), "axis 4"),
        ("axes", (1, -3), "two different axes"),
        ("axes", ("time", 1), "named 'time'"),
        ("axes", 1.5, "rows, columns"),
        ("index", (3,), "position 3"),
        ("index", "[__import__('os')]", "as an index"),
        ("index", "[0, 0, 2:2]", "selects nothing"),
        ("selected", (0, 0), "4 integers"),
    ],
)
def test_bad_values_are_refused_and_change_nothing(x, trait, value, cause):
    inspector = tv.Inspector(x)
    before = inspector.get_state()
    with pytest.raises(tv.TensorvizError, match=cause):
        setattr(inspector, trait, value)
    assert inspector.get_state() == before
    with pytest.raises(tv.TensorvizError, match=cause):
        tv.Inspector(x, **{trait: value})


def test_observers_hear_each_change_once_with_all_traits_in_step(x):
    inspector = tv.Inspector(x, names="a b c d")
    heard = []
    inspector.observe(
        lambda change: heard.append((change.name, inspector.index)), ["index", "axes"]
    )
    inspector.axes = "d", "a"
    assert sorted(heard) == [("axes", (ALL, 0, 0, ALL)), ("index", (ALL, 0, 0, ALL))]


@pytest.mark.parametrize("traits", [["index"], ["index", "axes", "selected"]])
def test_links_work_both_ways(x, traits):
    left, right = tv.Inspector(x), tv.Inspector(-x)
    for trait in traits:
        ipywidgets.link((left, trait), (right, trait))
    left.index = "[1, 2]"
    right.answer("move", {"axis": 0, "position": 2})
    assert left.index == right.index == (2, 2, ALL, ALL)
    left.selected = (0, 1, 2, 3)
    right.axes = (1, 0)
    left.index = [2, 1, 1, 1]
    np.testing.assert_array_equal(np.sort(shown(left), None), np.sort(-shown(right), None))
    assert_in_step(left, x)
    assert_in_step(right, -x)


def test_traits_set_together_or_by_the_page_are_all_applied(x):
    inspector = tv.Inspector(x)
    with inspector.hold_trait_notifications():
        inspector.axes = (3, 0)
        inspector.index = "[:, 1, 2, :]"
    assert (inspector.axes, inspector.index) == ((3, 0), (ALL, 1, 2, ALL))
    inspector.set_state({"index": "[:, 3, 2, :]", "selected": [1, 3, 2, 0]})
    assert (inspector.selected, inspector.index) == ((1, 3, 2, 0), (ALL, 3, 2, ALL))
    assert_in_step(inspector, x)


def test_none_clears_the_selection_and_is_no_index(x):
    inspector = tv.Inspector(x, selected=(1, 1, 1, 1))
    inspector.selected = None
    assert inspector.selected is unpack(inspector._state)["selected"] is None
    for trait in ("index", "axes"):
        with pytest.raises(tv.TensorvizError):
            setattr(inspector, trait, None)


def test_a_slider_drives_the_index(x):
    slider, inspector = ipywidgets.IntSlider(), tv.Inspector(x[0])
    ipywidgets.dlink((slider, "value"), (inspector, "index"))
    slider.value = 3
    np.testing.assert_array_equal(shown(inspector)[0], x[0, 3])


@pytest.mark.parametrize("shape", [(1500, 1700), (300_000, 3), (900_001,)])
@pytest.mark.parametrize("transposed", [False, True])
def test_no_special_value_is_lost_and_the_pointer_finds_it(shape, transposed):
    rng = np.random.default_rng(0)
    x = np.ma.array(rng.uniform(1, 2, shape).astype(np.float32))
    values = {NAN: np.nan, POSINF: np.inf, NEGINF: -np.inf, ZERO: 0, MASKED: np.ma.masked, 32: -50}
    bands = rng.permutation(len(values)) * 2 + rng.random(len(values))
    places = {
        flag: (int(band * shape[0] / 12), *rng.integers(1, shape[1:]).tolist())
        for flag, band in zip(values, bands, strict=True)
    }
    for flag, value in values.items():
        x[places[flag]] = value
    frame = InspectorPresenter(x, axes=range(x.ndim)[:: -1 if transposed else 1]).frame
    cells = frame.planes[0].cells
    assert cells.flags.size <= 301 * 301
    for flag, place in places.items():
        _, position = frame.cell_of(place)
        assert cells.flags.flat[position] & flag
        assert frame.element_at(0, position) == place
    assert len(cells.rings) == 5


@pytest.mark.parametrize("count", [7, 1500])
def test_stepping_visits_every_nan_and_wraps(count):
    x = np.ones((5, 40, 40))
    x.flat[np.random.default_rng(0).choice(x.size, count, replace=False)] = np.nan
    expected = list(map(tuple, np.argwhere(np.isnan(x)).tolist()))
    viewer = InspectorPresenter(x, selected=expected[-3])
    for backward, rank in [(False, -2), (False, -1), (False, 0), (True, -1), (True, -2)]:
        state = viewer.answer("step", {"kind": "nan", "backward": backward})["state"]
        assert (viewer.selected, state["cursor"]["rank"]) == (expected[rank], rank % count)
        assert viewer.view.index[0] == expected[rank][0]


def test_it_opens_on_the_first_nan_even_after_an_infinity(x):
    x[0, 1, 0, 0], x[2, 3, 1, 1] = np.inf, np.nan
    assert tv.Inspector(x).index == (2, 3, ALL, ALL)


def test_colours_ignore_a_mask_and_follow_the_options():
    x = np.random.default_rng(0).standard_normal((2, 40, 40)) * [[[1]], [[100]]]
    x[:, 0] = -1e9

    def spread(**options):
        return InspectorPresenter(x, **options).frame.planes[0].cells.levels[1:].std() / LEVELS

    assert spread(robust=False) < spread() < 0.02
    assert spread(shared=False) > 0.1
    assert spread(log=True) > 3 * spread()


def test_an_image_keeps_its_colours():
    x = np.random.default_rng(0).integers(256, size=(2, 9, 10, 3), dtype=np.uint8)
    np.testing.assert_array_equal(InspectorPresenter(x).frame.planes[0].cells.rgb, x[0])
    np.testing.assert_array_equal(
        InspectorPresenter(x / 255, image=True).frame.planes[0].cells.rgb, x[0]
    )


def test_a_small_tensor_keeps_the_values_that_it_was_shown_with(x):
    inspector, original = tv.Inspector(x), x.copy()
    x[:] = 0
    inspector.index = (1, 1)
    assert_in_step(inspector, original)


@pytest.mark.parametrize("by", ["trait", "hover"])
def test_a_large_tensor_that_changed_is_read_again_as_a_whole(by):
    x = np.ones((3, 500, 400))
    x[0, 0, 0] = np.nan
    inspector = tv.Inspector(x)
    # The counts and statistics stay the same.
    x[0, 0, 0], x[1, 7, 9] = 1, np.nan
    if by == "trait":
        inspector.index = 1
    else:
        inspector.answer("probe", {"plane": 0, "position": 0})
    state = unpack(inspector._state)
    assert state["notice"] == CHANGED
    assert state["overview"]["notes"][0]["text"] == "NaN at [1, 7, 9]"
    assert (state["frame"]["planes"][0]["cells"]["flags"] & NAN).any() == (by == "trait")


def test_closing_releases_the_tensor():
    x = np.ones((1000, 1000))
    inspector, alive = tv.Inspector(x), weakref.ref(x)
    del x
    gc.disable()
    try:
        inspector.close()
        assert alive() is None
    finally:
        gc.enable()
    assert "closed" in repr(inspector)


def test_what_is_sent_and_allocated_is_small():
    x = np.random.default_rng(0).standard_normal((4096, 4096), dtype=np.float32)
    start_numba()
    tv.Inspector(x[:2048])
    tracemalloc.start()
    inspector = tv.Inspector(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert len(inspector._state) + len(inspector._esm) < 110_000


def test_a_huge_sparse_matrix_is_never_made_dense():
    x = sparse.coo_array(([1.0, np.nan], ([5, 700_000], [9, 800_000])), shape=(10**6, 10**6))
    frame = InspectorPresenter(x).frame
    assert frame.element_at(0, frame.cell_of((700_000, 800_000))[1]) == (700_000, 800_000)


def test_a_comparison_opens_on_the_worst_mismatch_and_marks_them_all():
    a = np.random.default_rng(0).standard_normal((3, 50, 50))
    b = a.copy()
    b[1:, :30] += 0.5
    b[2, 40, 7] += 9
    inspector = tv.Inspector(tv.compare(a, b))
    assert inspector.selected == (2, 40, 7)
    planes = inspector.presenter.frame.planes
    assert [plane.title for plane in planes] == ["a", "b", "a - b"]
    for plane in planes:
        np.testing.assert_array_equal(plane.cells.flags & OFFENDS != 0, a[2] != b[2])
    np.testing.assert_array_equal(planes[0].cells.levels[45], planes[1].cells.levels[45])
    assert (planes[2].cells.levels[45] == LEVELS // 2).all()


@pytest.mark.parametrize(
    "shape",
    [(), (1,), (0,), (2, 0, 3), (1, 1), (1, 900), (700, 1), (300, 2, 2), (9, 9, 4), (2,) * 7],
)
@pytest.mark.parametrize("kind", ["tensor", "nan", "equal", "unequal"])
def test_every_control_works_or_refuses_on_awkward_shapes(shape, kind):
    a = np.random.default_rng(0).standard_normal(shape)
    b = np.where(a > 0.1, np.nan, 1)
    subjects = {"tensor": a, "nan": b, "equal": tv.compare(a, a), "unequal": tv.compare(a, b)}
    viewer = InspectorPresenter(subjects[kind])
    requests = [
        ("step", {"kind": "nan"}),
        ("probe", {"plane": 0, "position": 0}),
        ("nudge", {"rows": 1, "columns": 1}),
        ("colour", {"shared": False, "log": True}),
        ("facet", {"axis": 0}),
        ("image", {"on": True}),
        ("pick", {"plane": 0, "position": 0}),
        ("fit", {}),
        *(("reveal", {"index": note.index}) for note in viewer.subject.notes if note.index),
    ]
    for method, args in requests:
        if method in {"facet", "image"}:
            with contextlib.suppress(tv.TensorvizError):
                pack(viewer.answer(method, args))
        else:
            pack(viewer.answer(method, args))
    assert to_png(viewer.figure()).startswith(b"\x89PNG")


def test_a_failed_check_opens_on_the_offending_cells(x):
    x[1, 2, 3, 4] = x[1, 2, 4, 4] = 0
    with pytest.raises(tv.TensorValueError) as caught:
        tv.validators.ZERO_CATCHER.validate(x)
    inspector = tv.Inspector(caught.value)
    assert inspector.selected == (1, 2, 3, 4)
    flags = inspector.presenter.frame.planes[0].cells.flags
    np.testing.assert_array_equal(flags & OFFENDS != 0, x[1, 2] == 0)
    assert str(caught.value) in repr(inspector)


def test_a_comparison_of_vast_sparse_matrices():
    side = 10**7
    a = sparse.coo_array(([1.0, 2.0, 3.0], ([0, 5, 9], [0, side - 1, 9])), shape=(side, side))
    b = sparse.coo_array(([1.0, 7.0], ([0, 5], [0, side - 1])), shape=(side, side))
    subject = tv.Inspector(tv.compare(a, b)).presenter.subject
    assert subject.first("offends", 5) == [(5, side - 1), (9, 9)]
    assert subject.values((5, side - 1)) == ["2.0", "7.0", "-5.0"]


@pytest.mark.parametrize("dtype", ["int64", "Int64", "uint64"])
def test_large_integers_beside_a_float_column_are_written_exactly(dtype):
    ids = [str(2**60 + 1), str(2**53 + 1)]
    frame = pd.DataFrame({"x": [0.5, 0.1], "id": pd.array([2**60 + 1, 2**53 + 1], dtype)})
    inspector = tv.Inspector(frame)
    frame.iloc[0, 1] = 7

    def texts():
        return unpack(inspector._state)["frame"]["planes"][0]["cells"]["texts"]

    assert texts() == ["0.5", ids[0], "0.1", ids[1]]
    assert inspector.presenter.subject.values((0, 1)) == ids[:1]
    inspector.axes = (1, 0)
    assert texts() == ["0.5", "0.1", *ids]
    inspector.index = "[1, ::-1]"
    assert texts() == [ids[1], "0.1"]
