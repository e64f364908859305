"""The thread from a NaN to its birth holds through ordinary Python and NumPy.

In each program `# born` marks the true origin, and `# root` that of the Inf behind it.
"""

import copy
import dataclasses
import functools
import inspect
import io
import math
import operator
from collections import deque, namedtuple

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, special, stats
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler

import tensorviz as tv

EXACT, INEXACT = [], []
Pair = namedtuple("Pair", "left right")


def exact(program):
    EXACT.append(program)
    return program


def inexact(program):
    INEXACT.append(program)
    return program


def decoy(n=4):
    return np.sqrt(-np.ones(n))


@exact
def overwritten_through_another_view():
    x = decoy(6)
    left, right = x[:4], x[2:]
    right[:] = np.log(np.array([-1.0, 1, 1, 1]))  # born
    return left[2:]


@exact
def small_writes_to_a_large_array():
    x = np.full(5000, np.nan)
    x[0] = 1.0
    for i in range(1, len(x)):
        x[i] = x[i - 1] * 0.99
        if i == 4000:
            x[i] = np.log(-x[i])  # born
    return x[::-1]


@exact
def rows_of_a_large_array():
    u = np.ones((50, 400))
    for row, previous in zip(u[1:], u, strict=False):
        row[1:-1] = np.sqrt(previous[2:] - 0.3)  # born
    return u.T[200]


@exact
def python_floats():
    total = 0.0
    for x in np.array([1e308, 1e308]):
        total += float(x)  # root
    gap = total - total  # born
    return math.cos(round(abs(gap), 2))


@exact
def list_of_losses():
    history = []
    for k in range(3):
        history.append(np.log(1.0 - k * 0.75).item())  # born
    return np.mean(history)


@exact
def nested_result():
    losses = {"train": [0.5, np.arcsin(2.0)]}  # born
    return {"step": 3, "weights": np.ones(2), "losses": losses}


@exact
def containers_and_unpacking():
    queue = deque([decoy(2), np.ones(2)])
    queue.append(np.zeros(2) / 0)  # born
    pair = Pair(*queue.pop())
    *_, last = sorted([pair.right], key=lambda x: 0)
    return copy.deepcopy(np.full(2, last))


@exact
def choosing_a_float():
    worst = max(float(np.log(-1.0)), 0.0)  # born
    return np.minimum(worst, np.inf)


@exact
def methods_properties_and_operators():
    @dataclasses.dataclass
    class Vector:
        data: np.ndarray

        @property
        def unit(self):
            return Vector(self.data / np.linalg.norm(self.data))  # born

        def __add__(self, other):
            return Vector(self.data + other.data)

    return (Vector(np.ones(2)) + Vector(np.zeros(2)).unit).data


@exact
def private_attribute():
    class Mean:
        def __init__(self):
            self.__sum = np.zeros(2)

        def __call__(self, count):
            self.__sum /= count  # born
            return self.__sum

    return Mean()(0)


@exact
def decorated_and_cached():
    @functools.cache
    def table(n):
        return np.log(np.arange(n) - 1.0)  # born

    return functools.partial(np.multiply, 2)(table(3))


@exact
def lambdas_on_one_line():
    first, second = (lambda x: x + 1), (lambda x: np.sqrt(x - 9))  # born
    return np.array(list(map(second, map(first, np.ones(2)))))


@exact
def generator():
    def batches():
        for k in (1.0, 0.0):
            yield np.zeros(2) / k  # born

    return sum(batch * 2 for batch in batches())


@exact
def mutating_functions():
    x, y = decoy(4).reshape(2, 2), np.ones((2, 2))
    np.copyto(x, y)
    np.fill_diagonal(x[::-1], np.arccosh(0.5))  # born
    x[0].sort()
    np.add.at(y, (0, [1, 1]), x[0])
    return y


@exact
def written_in_the_code():
    x = np.ones(3)
    x[1] = float("nan")  # born
    return np.where([True, True, False], x * 2, np.nan)


@exact
def shape_assignment():
    x = np.log(np.array([1.0, 1, -1, 1]))  # born
    x.shape = (2, 2)
    return x[1]


@exact
def sliding_windows():
    x = np.sqrt(np.arange(6.0)[::-1] - 1)  # born
    return np.lib.stride_tricks.sliding_window_view(x, 2).mean(1)


@exact
def complex_parts():
    z = np.ones(2, complex)
    z *= np.log(-np.ones(2))  # born
    return z.real


@exact
def tensors():
    t = tv.Tensor(np.zeros((2, 2)), names=("a", "b"))
    t[0] = 1.0
    u = t / t.sum(1, keepdims=True)  # born
    return u.T.slice(1, 1).reshape(1, 2)


@exact
def call_over_several_lines():
    return (
        np.full(2, 1e30)
        .clip(0)
        .astype(np.float16)  # born
        .sum()
    )  # fmt: skip


@exact
def iterators_and_shuffles():
    x = np.log(np.array([1.0, -1, 2]))  # born
    np.random.default_rng(0).shuffle(x)
    named = dict(zip("abc", reversed(x), strict=True))
    return divmod(np.ones(2) * sum(named.values()), 2)[1]


@exact
def target_given_by_keyword():
    buffer = decoy()
    np.copyto(dst=buffer, src=np.sqrt(np.full(4, -2.0)))  # born
    return buffer


@exact
def through_flat():
    buffer = decoy(6000).reshape(2, -1)
    buffer.flat[3:5] = np.sqrt(np.full(2, -2.0))  # born
    return buffer.flat[4] * 2


@exact
def infinities_written_in_the_code():
    low, high = -np.inf, -float("-inf")
    for _ in range(600):
        top = -math.inf
    bounds = np.array([top, low, high, 1e999])  # root
    return bounds * 0  # born


@exact
def rows_unpacked_in_loops():
    points = np.log(np.array([[1.0, 2], [1, -1]]))  # born
    pairs = np.array([[y, x] for _, (x, y) in enumerate(points)])
    (_, _), (last, _) = pairs
    for first, _ in [np.full(2, last)]:
        return first


@exact
def elements_spread_and_passed_on():
    def each(vector):
        yield from vector

    items = []
    items.extend(np.log(np.array([1.0, -1])))  # born
    return np.array([*each(np.array([*np.array(items), 1.0]))])


@exact
def class_attributes_and_defaults():
    class Scale:
        __table = np.log(np.array([1.0, -1]))  # born

        def get(self, by=__table * 2):
            return by + 1

    return Scale().get()


@exact
def annotated_assignment():
    buffer = decoy()
    buffer[0]: float = np.sqrt(-2.0)  # born
    return buffer


@exact
def other_spellings_of_assignment():
    a, b, c = decoy(), decoy(), decoy()
    a.flat = np.sqrt(np.full(4, -2.0))  # born
    b.__setitem__(0, a[1])
    operator.setitem(c, ..., b[0])
    return c


@inexact
def real_part_assigned():
    z = decoy() + 0j
    z.real = np.sqrt(np.full(4, -2.0))  # born
    return z


@inexact
def written_out_and_read_back():
    np.save(file := io.BytesIO(), decoy())
    file.seek(0)
    return np.load(file)  # born


@inexact
def deep_copy_of_a_state():
    state = {"w": [np.ones(2), np.log(np.array([1.0, -1]))]}  # born
    return copy.deepcopy(state)["w"][1]


@inexact
def rivals_at_a_generous_rule():
    a = np.diag(np.log(np.array([-1.0, 2])))  # born
    return np.linalg.solve(a + 1, np.sqrt(np.array([1.0, -1])))


@exact
def one_origin_through_a_generous_rule():
    return np.linalg.solve(np.eye(2), np.sqrt(np.array([-1.0, -1])))  # born


@exact
def scipy_ufunc():
    return special.expit(special.logit(np.array([0.5, 1.5])))  # born


@exact
def library_gives_several():
    return stats.pearsonr(np.ones(4), np.arange(4.0)).statistic * 2  # born


@inexact
def through_a_library():
    x = np.log(np.array([[1.0, -1], [1, 1]]))  # born
    return linalg.block_diag(x, np.ones((1, 1))) + 1


@inexact
def through_an_estimator():
    x = np.sqrt(np.array([[1.0, 2], [-1, 3], [2, 2]]))  # born
    return StandardScaler().fit(x).transform(x)


@inexact
def through_pandas():
    table = pd.DataFrame({"a": [0.0, 1], "b": [0.0, 2], "name": ["x", "y"]})
    table["ratio"] = table["a"] / table["b"]  # born
    return table[["a", "ratio"]].values * 2


@inexact
def out_of_a_callback():
    def slope(y, t):
        return -np.sqrt(y - 0.5)  # born

    return integrate.odeint(slope, [1.0], np.linspace(0, 5, 6), full_output=False)


@exact
def past_an_estimator():
    model = LinearRegression().fit(np.arange(4.0)[:, None], -np.arange(4.0))
    return np.log(model.predict(np.ones((1, 1))))  # born


def marked(program, word):
    lines, first = inspect.getsourcelines(program)
    return next((first + n for n, line in enumerate(lines) if line.endswith(f"# {word}\n")), None)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("program", EXACT + INEXACT, ids=lambda program: program.__name__)
def test_origin(program):
    trace = tv.trace(program)
    origin = trace.origin()
    assert (origin.file, origin.line) == (__file__, marked(program, "born")), origin
    assert (origin.root and origin.root.line) == marked(program, "root")
    assert origin.exact == (program in EXACT), origin
    assert ("Not exact" in str(origin)) != origin.exact
    assert origin.line in [each.line for each in trace.origins()]
