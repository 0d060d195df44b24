"""Subclasses of ndarray, arrays of objects, and functions under numba.vectorize."""

import copy
import math

import numpy as np
import pytest
from scipy import special, stats

from batchify import TraceError, grad, scan
from tests.support import ENGINES, Each, assert_same

REPLAY = ENGINES[0]
VECTORS = Each(np.random.default_rng(0).normal(size=(5, 2)))


class Complex(np.ndarray):
    """A pair with its own product, made around a buffer as ahrs makes a quaternion."""

    def __new__(cls, pair, unit="m"):
        if not isinstance(pair, list | np.ndarray):
            raise TypeError(f"not an array: {type(pair)}")
        pair = np.array(pair, float)
        made = super().__new__(cls, pair.shape, float, pair)
        made.pair, made.unit = pair, unit
        return made

    def __array_finalize__(self, parent):
        self.unit = getattr(parent, "unit", "")

    def __mul__(self, other):
        (a, b), (c, d) = self, other
        return Complex([a * c - b * d, a * d + b * c], self.unit)

    def __rmul__(self, other):
        return np.ndarray.__mul__(self, 2 * other)

    def sum(self, *args, **kwargs):
        return 10 + super().sum(*args, **kwargs)

    @property
    def size_of(self):
        return math.hypot(*self)


class Metres(np.ndarray):
    """It handles ufuncs itself."""

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        plain = [100 * x.view(np.ndarray) if type(x) is Metres else x for x in inputs]
        return getattr(ufunc, method)(*plain, **kwargs)


TURN = Complex([0.6, 0.8], "rad")


def described(x):
    return np.asarray(x), type(x).__name__, getattr(x, "unit", None)


USES = [
    lambda z, v: z * z * TURN,
    lambda z, v: TURN * v,
    lambda z, v: v * z,
    lambda z, v: 2.0 * z,
    lambda z, v: v[0] * z,
    lambda z, v: float(v[0]) * z,
    lambda z, v: -z + v,
    lambda z, v: v < z,
    lambda z, v: np.multiply(z, z),
    lambda z, v: z[::-1].copy(),
    lambda z, v: z[0] + z.size_of,
    lambda z, v: z.reshape(2, 1).T,
    lambda z, v: z.sum() + np.sum(z) + np.ndarray.sum(z),
    lambda z, v: z.max(),
    lambda z, v: stats.norm.cdf(z) @ special.erf(z),
    lambda z, v: np.array([z, v]),
    lambda z, v: np.asanyarray(z),
    lambda z, v: np.concatenate([z, z]),
    lambda z, v: np.dot(np.eye(2), z),
    lambda z, v: v.dot(z) + np.linalg.norm(z),
    lambda z, v: np.linalg.solve(np.eye(2) + np.outer(v, v), z),
    lambda z, v: np.zeros_like(z),
    lambda z, v: np.where(z > 0, z, 0),
    lambda z, v: z[z > 0].mean(),
    lambda z, v: copy.deepcopy(z),
    lambda z, v: v.view(Complex),
    lambda z, v: z.view(np.ndarray),
    lambda z, v: isinstance(z, np.ndarray) + 2 * isinstance(v, Complex) + len(z),
    lambda z, v: issubclass(Complex, np.ndarray) and isinstance(TURN, Complex),
    lambda z, v: v.view(Metres) + 1,
    lambda z, v: np.sin(v.view(type=Metres)),
]


@pytest.mark.parametrize("use", USES, ids=lambda f: f.__code__.co_firstlineno)
def test_values_classes_and_attributes_are_the_loops(use):
    REPLAY.assert_matches_loop(lambda v: described(use(Complex(v, "s"), v)), VECTORS)


def orbit(v):
    z, total = Complex(v), np.zeros(2)
    z /= z.size_of
    z.pair[0] /= 2  # The same memory.
    for _ in range(50):
        z = z * TURN if z[0] > 0 else Complex(z * z + 0.1)
        total += z
    total[:] = total + z
    return total @ v


def test_in_branches_and_loops(engine):
    engine.assert_matches_loop(orbit, VECTORS, tol=1e-9)


def test_a_derivative():
    steps = 1e-6 * np.eye(2)
    found = REPLAY.batched(grad(orbit))(REPLAY.pack(VECTORS)).to_list()
    for v, got in zip(VECTORS, found, strict=True):
        slope = np.array([(orbit(v + h) - orbit(v - h)) / 2e-6 for h in steps])
        assert_same(got, slope, tol=1e-6)


def test_a_class_defined_in_the_function():
    def f(v):
        class Twice(np.ndarray):
            def __new__(cls):
                return np.ndarray.__new__(cls, 2)

            def __getitem__(self, key):
                return 2 * super().__getitem__(key)

        x = Twice()
        np.copyto(x, v)
        return x[0]

    REPLAY.assert_matches_loop(f, VECTORS)


def test_a_result_is_a_plain_array():
    f = REPLAY.batched(lambda v: Complex(v) if v[0] > 0 else v)
    assert_same(f(REPLAY.pack(VECTORS)).to_list(), list(VECTORS))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda v: TURN.__iadd__(v), "captured array TURN"),
        (lambda v: scan(lambda z, _: (z * z, None), Complex(v), v)[0], "is a Complex"),
        (lambda v: v.view(np.matrix), "the class matrix"),
    ],
)
def test_refusals(f, message):
    with pytest.raises(TraceError, match=message):
        REPLAY.batched(f)(REPLAY.pack(VECTORS))


def ramp(x, steps):
    total = 0.0
    for _ in range(steps):
        total += math.sqrt(x) if x > 0 else 0.1
    return total


def test_numba_vectorize(real_engine):
    numba = pytest.importorskip("numba")
    lazy = numba.vectorize(ramp)
    typed = numba.vectorize(["float32(float32, int64)"])(ramp)

    def f(v):
        long, out = np.tile(v, 40).reshape(2, 40), np.zeros(2)
        lazy(v, 2, out=out)
        single = typed(v.astype(np.float32), np.arange(2))
        return (
            lazy(v[0], 3),
            lazy(long, np.arange(40)),
            lazy(v[v > 0], 1).sum(),
            single,
            out,
        )

    real_engine.assert_matches_loop(f, VECTORS)


def outside_the_domain(x):
    return math.log(x) if x < 0.3 else 1 / math.sqrt(x - 0.5) + math.exp(800 * x)


def test_math_raises_nothing_under_numba_vectorize():
    vectorized = pytest.importorskip("numba").vectorize(outside_the_domain)
    with np.errstate(all="ignore"):
        REPLAY.assert_matches_loop(
            lambda x: vectorized(x), Each([-1.0, 0.0, 0.1, 0.4, 0.5, 0.6, 1.0])
        )


def test_an_array_of_objects_is_written_under_a_branch():
    def f(v):
        table = np.empty((1, 2), object)
        table[0, 0], table[0, 1] = v, v
        if v[0] > 0:
            table[0][1] = np.ones(3)
        if v[1] > 0:
            table[0, 0] = 2 * v
        return table[0, 0] * table[0, 1].sum()

    REPLAY.assert_matches_loop(f, VECTORS)
