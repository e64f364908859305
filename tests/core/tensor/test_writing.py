import array

import ml_dtypes
import numpy as np
import pytest
import torch

import tensorviz as tv
from tensorviz import Tensor
from tensorviz.core.tensor.writing import fit


def counting(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


@pytest.mark.parametrize("target", [np.zeros((3, 2)), Tensor.zeros((2, 3)).T, torch.zeros(3, 2)])
def test_copy_to(target):
    assert Tensor(counting(3, 2)).copy_to(target) is target
    assert target.tolist() == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize("shape", [(5, 3), (1, 3, 5), (15,)])
def test_copy_to_does_not_broadcast_or_reshape(shape):
    target = np.zeros(shape)
    with pytest.raises(tv.TensorvizError) as caught:
        Tensor.ones((3, 5)).copy_to(target)
    assert "(3, 5)" in str(caught.value)
    assert str(shape) in str(caught.value)
    assert not target.any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.full(8, 9.0),
        lambda: np.full(16, 9)[::-2],
        lambda: np.full((2, 4), 9, order="F"),
        lambda: Tensor.full(8, 9),
        lambda: torch.full((8,), 9),
        lambda: array.array("h", [9] * 8),
        lambda: bytearray([9] * 8),
        lambda: memoryview(bytearray([9] * 16))[::2],
    ],
)
def test_buffers_use_their_leading_elements_in_c_order(make):
    buffer = make()
    assert Tensor(counting(2, 3)).T.read_to(buffer) is buffer
    assert np.asarray(buffer).ravel().tolist() == [0, 3, 1, 4, 2, 5, 9, 9]
    target = Tensor.zeros((2, 3), int)
    target.T.write_from(buffer)
    assert target.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_overlapping_memory():
    memory = counting(6)
    Tensor(memory[:4]).read_to(memory[1:])
    assert memory.tolist() == [0, 0, 1, 2, 3, 5]
    Tensor(memory[2:]).write_from(memory)
    assert memory.tolist() == [0, 0, 0, 0, 1, 2]
    for copy in (Tensor.copy_to, Tensor.read_to):
        square = counting(3, 3)
        copy(Tensor(square), square.T)
        assert square.tolist() == counting(3, 3).T.tolist()


def test_read_only_memory_can_be_read_but_not_written():
    assert Tensor.zeros(2).write_from(b"\x01\x02").tolist() == [1, 2]
    frozen = np.frombuffer(bytes(16))
    writes = [
        Tensor.ones(2).copy_to,
        Tensor.ones(2).read_to,
        lambda a: Tensor(a).write_from([1, 2]),
    ]
    for write in writes:
        with pytest.raises(tv.TensorvizError, match="read-only"):
            write(frozen)
    with pytest.raises(tv.TensorvizError, match="read-only"):
        Tensor.ones(2).read_to(bytes(2))


def test_a_value_that_would_change_is_refused_before_writing():
    buffer = bytearray(2)
    with pytest.raises(tv.TensorvizError, match="256 as uint8"):
        Tensor([1, 256]).read_to(buffer)
    assert buffer == bytes(2)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (0.5, "i4"),
        (np.nan, "i8"),
        (2.0**63, "i8"),
        (-1, "u8"),
        (2**70, "i8"),
        (2, "?"),
        (1e5, "f2"),
        (1j, "f8"),
        (np.inf, ml_dtypes.float8_e4m3fn),
        ("1", "f8"),
    ],
)
def test_fit_refuses(value, dtype):
    with pytest.raises(tv.TensorvizError):
        fit(value, np.dtype(dtype))


@pytest.mark.parametrize(
    ("value", "dtype"), [(2.0, "i1"), (0.1, "f2"), (2**70, "f4"), (-np.inf, "c8"), (1, "?")]
)
def test_fit_accepts(value, dtype):
    assert fit(value, np.dtype(dtype)).tobytes() == np.array(value, dtype).tobytes()
