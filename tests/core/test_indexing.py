"""Indices and elements as text."""

import numpy as np
import pytest

import tensorviz as tv
from tensorviz.core.indexing import check_axis, format_index, parse_index
from tensorviz.core.sources.text import bytes_text, exact_text, exact_texts, short_text

SHAPE = (8, 12, 16, 16)


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("[2, 5, :, ::2]", "[2, 5, :, ::2]"),
        ("2,5,", "[2, 5, :, :]"),
        ("layers[0].w[..., -1]", "[:, :, :, 15]"),
        (" [ 1 : -1 , ::-1 ] ", "[1:-1, ::-1, :, :]"),
        ("", "[:, :, :, :]"),
    ],
)
def test_parse_and_format(typed, written):
    index = parse_index(typed, SHAPE)
    assert format_index(index) == written
    assert parse_index(written, SHAPE) == index


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("[8]", "Choose from -8 to 7"),
        ("[0, 0, 0, 0, 0]", "at most 4"),
        ("[::0]", "step of 0"),
        ("[..., ...]", "more than one"),
        ("[1 + 1]", "integers and slices"),
        ("[print(1)]", "integers and slices"),
        ("[[1, 2]]", "integers and slices"),
        ("[1,,2]", "integers and slices"),
        ("[1:2:3:4]", "integers and slices"),
        ("9" * 5000, "characters"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_index(typed, cause):
    with pytest.raises(tv.TensorvizError, match=cause):
        parse_index(typed, SHAPE)


def test_axes():
    assert check_axis(-1, SHAPE) == 3
    with pytest.raises(IndexError, match="Choose an axis from -4 to 3"):
        check_axis(4, SHAPE)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.int64(2**60 + 1), "1152921504606846977"),
        (np.float64(0.1) + 0.2, "0.30000000000000004"),
        (np.float32(0.1), "0.1"),
        (np.float32(1e-40), "1e-40"),
        (np.float16(65504), "65504.0"),
        (np.float32(-0.0), "-0.0"),
        (np.float32("-inf"), "-inf"),
        (np.complex64(1 - 2j), "(1.0-2.0j)"),
        (np.True_, "True"),
        (np.ma.masked, "masked"),
    ],
)
def test_exact_text_whatever_the_print_options(value, text):
    with np.printoptions(legacy="1.13", precision=2):
        assert exact_text(value) == text


def test_other_texts():
    assert exact_texts(np.ma.masked_equal([[1, 2], [3, 4]], 3).T) == ["1", "masked", "2", "4"]
    assert [*map(short_text, [65504.0, 0.012345, -0.0, 1e9])] == ["65504", "0.0123", "0", "1e+09"]
    assert [*map(bytes_text, [0, 1023, 24 * 2**20])] == ["0 B", "1023 B", "24 MiB"]
