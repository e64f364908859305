import numpy as np
import pytest

from tensorviz.ops import relate
from tests.ops.cases import Draw, called, holds
from tests.ops.oracle import nudge


def test_matmul(draw):
    batch, (m, k, n) = draw.shape(0, 2), draw.shape(3, 3)
    left = draw.pick((k,), (*draw.narrower(batch), m, k))
    right = draw.pick((k,), (*draw.narrower(batch), k, n))
    for name in ("matmul", "linalg.matmul", "dot", ".dot"):
        holds(name, draw(*left), draw(*right))
    holds("matmul", draw(2, 0), draw(0, 3))
    holds("matmul", draw(2, 2), [1.0, 2.0])
    holds("dot", draw(), draw(2))


def test_other_products(draw):
    a, b = draw(2, 3), draw(3, 2, 3)
    holds("inner", a, b)
    holds("vdot", a, a.T)
    holds("outer", a, draw.array(0, 1))
    holds("kron", a, draw.array(1, 2))
    holds("cross", a, b)
    for name in ("vecdot", "linalg.vecdot"):
        holds(name, a, b, axis=draw.pick(-1, -2))
    holds("tensordot", a, b, draw.pick(0, 1, (0, 1), ([1, 0], [-1, 1])))
    holds("linalg.multi_dot", [draw.pick(a, a[0]), a.T, draw.pick(a, a[:, 0])])


@pytest.mark.parametrize("seed", range(40))
def test_any_einsum(seed):
    draw = Draw(seed)
    sizes, batch = dict(zip("ijkZ", draw.shape(4, 4), strict=True)), draw.shape(0, 2)
    terms = ["".join(draw.rng.choice(list(sizes), draw.int(0, 3))) for _ in range(draw.int(1, 3))]
    dots = draw.pick("", "...")
    lead = [draw.narrower(batch) if dots else () for _ in terms]
    arrays = [draw(*more, *map(sizes.get, term)) for more, term in zip(lead, terms, strict=True)]
    result = "".join(name for name in sorted(set("".join(terms))) if draw.flag())
    spec = ", ".join(dots + term for term in terms) + draw.pick("", f"->{result[::-1]}{dots}")
    holds("einsum", spec, *arrays)


def test_einsum_with_lists_of_labels(draw):
    holds("einsum", draw(2, 3), [0, 1], draw(3, 2), [1, 2], [2, 0])
    holds("einsum", draw(2, 3), [..., 30], draw(2), [1])


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_convolution(name, mode):
    draw = Draw(0)
    for n, k in np.ndindex(5, 5):
        holds(name, draw(n + 1), draw(k + 1), mode)


def test_linear_algebra(draw):
    # LAPACK refuses many matrices with a NaN, so these are probed by changing a value.
    stack = draw(2, 3, 3) + 3 * np.eye(3)
    for name in ("inv", "pinv", "det", "svdvals", "eigvalsh"):
        holds(f"linalg.{name}", stack, probe=nudge)
    holds("linalg.slogdet", stack, probe=nudge, outputs=[1])
    holds("linalg.eigh", stack, draw.pick("L", "U"), probe=nudge)
    holds("linalg.cholesky", draw(2, 4, 4) + 4 * np.eye(4), upper=draw.flag(), probe=nudge)
    holds("linalg.solve", stack, draw(*draw.pick((3,), (3, 2), (2, 3, 1))), probe=nudge)
    holds("linalg.lstsq", draw(4, 2), draw(*draw.pick((4,), (4, 2))), probe=nudge, outputs=[0, 1])
    holds("linalg.matrix_power", stack, draw.int(0, 3))
    holds("polyfit", draw(4), draw(*draw.pick((4,), (4, 2))), 1, probe=nudge)


@pytest.mark.parametrize("name", ["cov", "corrcoef"])
def test_covariance(draw, name):
    holds(name, draw(3, 4), rowvar=draw.flag())
    holds(name, draw(4), draw(4))
    holds(name, draw(4))


def test_terms_line_up_the_factors_of_a_sum():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(3, 2)
    family = relate(called("einsum", "ij,ji->", a, b)).family
    left, right = family.terms(())
    assert (a[tuple(left.T)] * b[tuple(right.T)]).sum() == np.trace(a @ b)
    assert (family.spec, family.summed) == ("ij,ji->", "ij")
