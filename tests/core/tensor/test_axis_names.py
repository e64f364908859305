import itertools

import numpy as np
import pytest

import tensorviz as tv

LENGTHS = {"a": 2, "b": 3, "c": 4, "d": 5}


def named(names):
    return tv.Tensor.ones([LENGTHS[name] for name in names], names=list(names))


def spelt(tensor):
    return "".join(name or "_" for name in tensor.names or (None,) * tensor.ndim)


@pytest.mark.parametrize(
    ("op", "names"),
    [
        (lambda t: np.exp(t) + np.ones((5, 1, 1, 1)), "_abc"),
        (lambda t: np.ones((2, 3, 4)) * named("c"), "__c"),
        (lambda t: t + tv.Tensor.ones(4, names="x"), "ab_"),
        (lambda t: t.sum(1), "ac"),
        (lambda t: np.mean(t, axis=(0, -1)), "b"),
        (lambda t: t.argmax(axis=1, keepdims=True), "abc"),
        (lambda t: np.add.reduce(t), "bc"),
        (lambda t: np.linalg.norm(t, None, 2), "ab"),
        (lambda t: np.quantile(t, [0.1, 0.9], axis=1), "_ac"),
        (lambda t: np.quantile(t, [0.1, 0.9]), "_"),
        (lambda t: t.T, "cba"),
        (lambda t: t.mT, "acb"),
        (lambda t: t.transpose(1, 2, 0), "bca"),
        (lambda t: np.transpose(t, axes=(1, 0, 2)), "bac"),
        (lambda t: np.moveaxis(t, 0, -1), "bca"),
        (lambda t: t.swapaxes(0, 1), "bac"),
        (lambda t: t.reshape(2, -1), "a_"),
        (lambda t: t.reshape(3, 2, 4), "__c"),
        (lambda t: t.reshape(2, 1, 3, 2, 2), "a_b__"),
        (lambda t: t[:1, :, :1].squeeze(0), "bc"),
        (lambda t: t[:1, :, :1].squeeze(), "b"),
        (lambda t: np.expand_dims(t[:1], (0, -1)), "_abc_"),
        (lambda t: np.concatenate([np.ones((2, 3, 4)), t], 1), "abc"),
        (lambda t: np.stack([t, t], -2), "ab_c"),
        (lambda t: np.vstack([named("a"), named("a")]), "__"),
        (lambda t: t @ named("cd"), "abd"),
        (lambda t: t @ named("c"), "ab"),
        (lambda t: named("b") @ t, "ac"),
        (lambda t: t.dot(named("dca")), "abda"),
        (lambda t: np.tensordot(t, named("db"), (1, 1)), "acd"),
        (lambda t: np.tensordot(t, named("bcd")), "ad"),
        (lambda t: np.einsum("ijk,kl->li", t, named("cd")), "da"),
        (lambda t: np.outer(named("a"), named("b")), "ab"),
        (lambda t: np.multiply.outer(t, named("d")), "abcd"),
        (lambda t: t.take([0, 0], 1), "abc"),
        (lambda t: t.cumsum(1).astype(int).clip(0, 1), "abc"),
        (lambda t: t.cumsum(), "_"),
        (lambda t: t[t > 0], "_"),
        (lambda t: np.where(t > 0)[0], "_"),
        (lambda t: np.where(t > 0, 1, 2), "abc"),
        (lambda t: np.diagonal(t), "c_"),
        (lambda t: np.linalg.diagonal(t), "a_"),
        (lambda t: t.slice(1, 0), "ac"),
        (lambda t: named("a").diag(), "aa"),
        (lambda t: t.div(2).apply(abs).less_than_mask(1).set_with_mask(1, 0), "abc"),
        (lambda t: np.linalg.svd(t).S, "__"),
        (lambda t: np.real(val=t), "___"),
    ],
)
def test_names_follow(op, names):
    assert spelt(op(named("abc"))) == names


def test_indexing_puts_each_name_on_the_axis_of_its_length():
    """Every axis has its own length, and each key keeps whole axes or drops them."""
    tensor = named("abcd")
    for kinds in itertools.product("is:mn.", repeat=4):
        if kinds.count(".") > 1 or sum(map(kinds.count, "sm")) > 1:
            continue
        key, consumed = [], sum(kind not in "n." for kind in kinds)
        lengths = list(LENGTHS.values())
        for kind in kinds:
            used = 4 - consumed if kind == "." else int(kind != "n")
            n, lengths = (lengths or [0])[0], lengths[used:]
            parts = {"i": 0, "s": list(range(n)), "m": np.ones(n, bool), "n": None, ".": ...}
            key.append(parts.get(kind, slice(None)))
        result = tensor[tuple(key)]
        if isinstance(result, tv.Tensor):
            assert spelt(result) == "".join("?_abcd"[n] for n in result.shape), kinds


def test_the_wrong_number_of_names_is_refused():
    with pytest.raises(tv.TensorvizError, match=r"\(2, 3\)"):
        tv.Tensor.ones((2, 3), names="a")
