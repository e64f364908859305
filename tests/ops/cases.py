"""Seeded arguments, and ops called by the names that a recorder gives them."""

import operator
import pkgutil

import numpy as np

from tests.ops.oracle import check, record

SPECIAL = {
    "numpy.getitem": operator.getitem,
    "numpy.setitem": operator.setitem,
    "identity": lambda x: x,
    **{f"numpy.ndarray.{name}": operator.attrgetter(name) for name in ("T", "mT", "real", "imag")},
}


def resolve(name):
    """Return an op's full name and its function. `sum` is NumPy's, and `.sum` is the method."""
    if name.startswith("."):
        name = f"numpy.ndarray{name}"
    elif name.split(".")[0] not in ("scipy", "math", "builtins", "ufunc", "identity"):
        name = name if name.startswith("copy.") else f"numpy.{name}"
    path = name.replace("ufunc.", "scipy.special.")
    return name, SPECIAL.get(name) or pkgutil.resolve_name(path)


def names(text):
    return text.split()


def holds(name, /, *args, **kwargs):
    check(*resolve(name), *args, **kwargs)


def called(name, /, *args, **kwargs):
    return record(*resolve(name), *args, **kwargs)


class Draw:
    """Random small arguments."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __call__(self, *shape):
        return np.asarray(self.rng.uniform(0.1, 0.9, shape))

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *options):
        return options[self.int(0, len(options) - 1)]

    def flag(self):
        return self.pick(False, True)

    def shape(self, low=0, high=3, least=1):
        return tuple(self.int(least, 4) for _ in range(self.int(low, high)))

    def array(self, low=0, high=3, least=1):
        return self(*self.shape(low, high, least))

    def mask(self, shape):
        return np.asarray(self.rng.random(shape) < 0.5)

    def gappy(self, *shape):
        return np.where(self.mask(shape), np.nan, self(*shape))

    def axis(self, ndim):
        return self.int(-ndim, ndim - 1)

    def axes(self, ndim):
        some = self.rng.permutation(ndim)[: self.int(1, ndim)].tolist()
        return self.pick(None, self.axis(ndim), tuple(a - ndim * self.flag() for a in some))

    def narrower(self, shape):
        """Return a shape that broadcasts to `shape`."""
        return tuple(self.pick(n, n, 1) for n in shape[self.int(0, len(shape)) :])

    def indices(self, size, *shape):
        return self.rng.integers(-size, size, shape)
