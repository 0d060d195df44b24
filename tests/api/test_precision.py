"""With ``precision=``, every float is computed and returned in that precision."""

import dataclasses
import math
import pickle
import re

import modern_robotics
import numpy as np
import pytest
import scipy.linalg
import scipy.special as sp
import scipy.stats
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq, curve_fit, newton
from scipy.spatial.transform import Rotation

from batchify import Batched, TraceError, batched, grad, hessian, vmap
from batchify._transforms.rewrites import RULES
from tests.cases.ragged import Series
from tests.support import ENGINES, Each, assert_same, slow, to_numpy
from tests.support.engines import items_of
from tests.support.oracle import parts_of

REPLAY = ENGINES[0]
F32, F64 = np.float32, np.float64
SINGLE = {"engine": "replay", "precision": F32}


def in_float32(result):
    """What the loop gives, in the types that ``precision=np.float32`` gives."""
    if isinstance(result, tuple | list):
        return type(result)(map(in_float32, parts_of(result).values()))
    dtype = {"f": F32, "c": np.complex64}.get(np.asarray(result).dtype.kind)
    return np.asarray(result, dtype)[()] if dtype else result


def has_doubles(function, *args):
    sources = [
        function.explain(*args, device=d).source for d in ("cpu", "cuda", "opencl")
    ]
    return any(re.search("double|float64", source) for source in sources)


def assert_single(engine, f, items, *shared, tol=2e-5):
    function, batch = engine.batched(f, precision=F32), engine.pack(items)
    for got, item in zip(items_of(function(batch, *shared)), items, strict=True):
        assert_same(got, in_float32(f(item.astype(F64), *shared)), tol=tol)
    assert "Widens" not in repr(function.explain(batch, *shared))


def normal(*shape, dtype=F32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


HOME = np.array([[-1, 0, 0, 0], [0, 1, 0, 6], [0, 0, -1, 2], [0, 0, 0, 1.0]])
SCREWS = np.array([[0, 0, 1, 4, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, -1, -6, 0, -0.1]]).T


def test_a_library_written_for_float64_runs_in_float32(engine):
    def pose(angles, home, screws):
        return modern_robotics.FKinSpace(home, screws, angles)

    assert_single(engine, pose, Each(normal(9, 3)), HOME, SCREWS)


def test_its_kernel_then_has_no_float64():
    arguments = HOME, SCREWS, Batched.from_arrays(normal(9, 3))
    assert has_doubles(batched(modern_robotics.FKinSpace), *arguments)
    single = batched(modern_robotics.FKinSpace, precision=F32)
    assert not has_doubles(single, *arguments)


def homography(pairs):
    rows = []
    for x, y, u, v in pairs:
        rows += (
            [-x, -y, -1, 0, 0, 0, u * x, u * y, u],
            [0, 0, 0, -x, -y, -1, v * x, v * y, v],
        )
    h = np.linalg.svd(np.array(rows, pairs.dtype))[2][-1].reshape(3, 3)
    moved = h[:, :2] @ pairs[:, :2].T + h[:, 2:]
    return (moved[:2] / moved[2]).T


def test_float64_gives_float32_items_their_digits(real_engine):
    corners = np.array([[0, 0], [1900, 0], [1900, 1000], [0, 1000]])
    pairs = (np.tile(corners, 2) + 40 * normal(20, 4, 4)).astype(F32)
    f = real_engine.batched(homography, precision=F64)
    got = to_numpy(f(real_engine.wrap(pairs)).arrays)
    assert got.dtype == F64
    np.testing.assert_allclose(got, pairs[..., 2:], 0, 4e-5)


TABLE = np.linspace(0, 1, 7)


def mixed(x, gain, matrix):
    turn = np.eye(3)
    turn[0, 1] = math.sin(x[0])
    total, steps = 0.0, []
    for k in range(40):
        total += 0.1 * float(x[k % 3]) ** 2
        steps.append(total)
    root = 1.0 + abs(x[1])
    while abs(root * root - 2) > 4 * np.finfo(float).eps:
        root = (root + 2 / root) / 2
    alias = np.asarray(y := x * gain, dtype=np.result_type(x, gain, 1.0))
    alias[0] = 0.25 if x[2] > 0 else TABLE[np.argmax(x)]
    chosen = x[x > 0].sum() + np.sum(x > 0) / 3
    return turn @ matrix @ y, np.array(steps), root, chosen, 1j * x, x, matrix, 0.5, 3


@pytest.mark.parametrize("dtype", [F32, F64])
def test_constants_loops_and_shared_arguments(real_engine, dtype):
    items = Each(normal(7, 3, dtype=dtype))
    assert_single(real_engine, mixed, items, 1.5, normal(3, 3, dtype=F64))


def test_asarray_of_a_float_array_is_that_array():
    def f(x):
        y = 2 * x
        np.asarray(y, float)[0] = 1
        y.astype(float, copy=False)[1] = 2
        return y

    assert_single(REPLAY, f, Each(normal(2, 3, dtype=F64)))


def test_constants_outside_the_range_of_float32():
    def guarded(x):
        return (
            x / (x + 1e-300),
            abs(x) < 1e-200,
            np.where(x > 0, x, -1e300) + 1e300 == 0,
        )

    assert_single(REPLAY, guarded, Each(np.array([0.0, 2.0])))
    with pytest.raises(TraceError, match=r"factor 2e\+43(.|\n)*precision=np.float64"):
        batched(lambda x: 2e43 * x, **SINGLE)(Batched.from_list([1e-30]))


def test_float64_reaches_constants_and_casts():
    third = np.full(2, 1 / 3, F32)

    def f(x):
        return np.zeros(2, F32) + x.astype(F32) / 3, third * third

    got = batched(f, precision=F64)(Batched.from_list([np.ones(2, np.float16)]))
    assert_same(items_of(got)[0], (np.ones(2) / 3, third.astype(F64) ** 2), tol=0)


def rank_two(x):
    return np.outer(x, x) + np.outer(x[::-1], x * x)


ROWS = {
    "cutoffs": lambda x: (
        np.linalg.pinv(rank_two(x)) @ rank_two(x),
        np.linalg.lstsq(rank_two(x), x)[2],
        np.linalg.matrix_rank(rank_two(x)),
    ),
    "det": lambda x: np.linalg.det(np.diag([1e30, 1e30, 1e-30, 1e-30] * (x * x + 1))),
    "expm": lambda x: scipy.linalg.expm(rank_two(x) / 4),
    "brentq": lambda x: brentq(lambda t: t**3 - 1e3 * x[0], -50, 50),
    "newton": lambda x: newton(lambda t: t * t - 1e3 * (1 + x[0] ** 2), 30.0),
    "quad": lambda x: quad(lambda t: np.exp(x[0] * t), 0, 1)[0],
    "solve_ivp": lambda x: solve_ivp(lambda t, y: -y, (0, 1), x, rtol=1e-12).y[:, -1],
    "rotation": lambda x: Rotation.from_matrix(
        Rotation.from_quat(x).as_matrix()
    ).as_rotvec(),
    "stats": lambda x: scipy.stats.gamma.logpdf(x * x, 2.5) + scipy.stats.norm.cdf(x),
    "derivatives": lambda x: hessian(lambda x: sp.gammaln(2 + x @ x) * TABLE[1])(x),
}


@pytest.mark.parametrize(
    "name",
    [x if x in ("cutoffs", "det", "brentq") else slow(x) for x in ROWS],
)
def test_library_code_that_was_made_for_float64(name):
    assert_single(REPLAY, ROWS[name], Each(normal(3, 4, dtype=F64)), tol=1e-4)


SPECIAL = {
    "erfcx": np.geomspace(1e-3, 1e4),
    "log_ndtr": np.append(-np.geomspace(1e-3, 1e4), [0.5, 3]),
    "ndtri": np.geomspace(1e-35, 0.49),
    "ndtri_exp": -np.geomspace(1, 3e38),
    "erfinv": np.linspace(-0.99, 0.99),
    "i0e": np.geomspace(1e-3, 1e3),
    "i1": np.geomspace(1e-3, 80),
    "gamma": np.linspace(-5.3, 30.1),
    "digamma": np.geomspace(2, 1e6),
    "lambertw": np.geomspace(1e-20, 1e30),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_keep_most_digits_in_float32(name):
    x, f = SPECIAL[name].astype(F32), batched(getattr(sp, name), **SINGLE)
    got = f(Batched.from_arrays(x)).arrays
    np.testing.assert_allclose(got, getattr(sp, name)(x.astype(F64)), 2e-5)
    assert "Widens" not in repr(f.explain(Batched.from_arrays(x)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: sp.gammainc(1e4, 1e4 + 100 * x),
        slow(lambda x: curve_fit(lambda t, a: np.exp(a * t), TABLE, x * TABLE + 1)[0]),
    ],
)
def test_what_needs_float64_keeps_it_and_says_so(f):
    function, batch = batched(f, **SINGLE), Batched.from_arrays(normal(3))
    assert_same(
        function(batch).to_list(), [in_float32(f(float(x))) for x in batch], tol=1e-4
    )
    assert "keeps float64" in repr(function.explain(batch))


def test_draws_are_made_in_float32():
    def draw(_, rng):
        return np.array([rng.random(), rng.normal(), rng.gamma(3.0), rng.logistic()])

    f = batched(draw, precision=F32)
    arguments = Batched.from_arrays(np.zeros(20_000, F32)), np.random.default_rng(0)
    draws = f(*arguments).arrays
    assert draws.dtype == F32 and not has_doubles(f, *arguments)
    np.testing.assert_allclose(draws.mean(0), [0.5, 0, 3, 0], atol=0.05)
    np.testing.assert_allclose(draws.var(0), [1 / 12, 1, 3, np.pi**2 / 3], rtol=0.05)


def test_a_long_ragged_sum_loses_no_digits(real_engine):
    rows = Series([np.full(3000, 0.1), np.array([1, np.inf, 1])])
    assert_single(real_engine, lambda z: (z.sum(), z.mean(), 2 * z), rows, tol=2e-7)


@pytest.mark.parametrize("reduce", ["sum", "mean", "logsumexp"])
def test_reductions(reduce):
    f = batched(lambda x: (x * TABLE[1], x > 0), precision=F32, reduce=reduce)
    batch = Batched.from_arrays(normal(100))
    assert [x.dtype for x in f(batch)] == [F32, np.int64 if reduce == "sum" else F32]
    assert not has_doubles(f, batch)
    f.check(batch)


@dataclasses.dataclass
class Gain:
    factor: float

    @batched(precision=F32)
    def apply(self, x, offset=0.1):
        return {"y": self.factor * x + offset, "x": x, "p": math.cos(x[0]), "n": 2}


def test_one_plain_item():
    x = np.array([1 / 3, 2])
    y = F32(0.7) * x.astype(F32) + F32(0.2)
    expected = {"y": y, "x": x.astype(F32), "p": np.cos(F32(1 / 3)), "n": 2}
    assert_same(Gain(0.7).apply(x, offset=0.2), expected, tol=1e-7)
    with pytest.raises(np.linalg.LinAlgError):
        batched(np.linalg.inv, precision=F32)(np.zeros((2, 2)))
    assert batched(lambda t: np.ones(int(t)), precision=F32)(3.0).dtype == F32


def test_inside_another_function_the_innermost_precision_holds():
    def tiny_change(x):
        return (x + 1e-9 * TABLE) - x

    single, double = (batched(tiny_change, precision=p) for p in (F32, F64))
    batch = Batched.from_arrays(np.ones((2, 7)))

    def outer(x):
        return single(x), tiny_change(x), double(x)

    exact = tiny_change(np.ones(7))
    got = items_of(REPLAY.batched(outer)(batch))[0]
    assert_same(got, (np.zeros(7, F32), exact, exact), tol=0)
    got = items_of(batched(outer, **SINGLE)(batch))[0]
    assert_same(got, (np.zeros(7, F32),) * 2 + (exact.astype(F32),), tol=0)
    assert_same(vmap(single)(np.ones((2, 7))), np.zeros((2, 7), F32), tol=0)
    assert batched(single, reduce="sum")(batch).dtype == F32


def test_an_inner_function_may_write_to_the_callers_array():
    @batched(precision=F32)
    def put(y, x):
        y[0] = x / 3
        return Gain(0.1)

    def outer(x):
        y = np.ones(2)
        gain = put(y, x) if x > 0 else Gain(F32(2))
        y[1] = x / 3
        return y, gain.factor

    got = items_of(REPLAY.batched(outer)(Batched.from_arrays(np.array([1.0, -1]))))
    assert_same(got[0], (np.array([F32(1) / 3, 1 / 3], F64), F32(0.1)), tol=0)
    assert_same(got[1], (np.array([1, -1 / 3]), F32(2)), tol=0)


def test_derivatives():
    def energy(x):
        return np.sum(np.sin(x * TABLE))

    x = normal(7, dtype=F64)
    expected = np.cos(x * TABLE) * TABLE
    assert_same(batched(grad(energy), precision=F32)(x), expected.astype(F32))
    inside = grad(batched(energy, precision=F32))(x)
    assert_same(inside, expected, tol=1e-6)
    assert (inside == inside.astype(F32)).all()


def test_a_cache_that_the_function_fills_keeps_its_digits():
    class Lazy:
        table = None

        def __call__(self, x):
            if self.table is None:
                self.table = np.sqrt(np.arange(3.0)) / 3
                self.table[0] = 0.1
            return x * self.table

    lazy, plain = Lazy(), Lazy()
    batched(lazy, **SINGLE)(Batched.from_arrays(normal(2)))
    plain(1.0)
    assert_same(lazy.table, plain.table, tol=0)


def test_a_target_must_have_the_precision():
    @batched(**SINGLE)
    def add(x, total):
        total += x * TABLE[3]

    total = np.zeros(1, F32)
    add(Batched.from_arrays(np.ones(4)), total)
    add(np.float64(1), total)
    assert total[0] == 2.5
    with pytest.raises(
        TraceError, match=r"total, which is float64(.|\n)*Pass a float32"
    ):
        add(Batched.from_arrays(np.ones(4)), np.zeros(1))


@pytest.mark.parametrize(("dtype", "precision"), [(F64, F32), (F32, F64)])
def test_check_expects_the_precision(dtype, precision, monkeypatch):
    def f(x):
        return np.exp(x), np.sin(1e4 * x) * TABLE[1]

    batch = Batched.from_arrays(normal(9, 2, dtype=dtype) / 100)
    REPLAY.batched(f, precision=precision).check(batch)
    monkeypatch.setitem(RULES, "multiply", lambda out, a, b: b if b.batched else a)
    with pytest.raises(AssertionError, match="differs from the plain loop"):
        REPLAY.batched(lambda x: 1.001 * x, precision=precision).check(batch)


def test_it_survives_pickling():
    copy = pickle.loads(pickle.dumps(batched(np.sin, precision="float32")))
    assert copy(Batched.from_list([1.0])).arrays.dtype == F32


@pytest.mark.parametrize("precision", [np.float16, int, "single!", 32, np.complex64])
def test_other_values_are_refused(precision):
    with pytest.raises(ValueError, match=r"np\.float32, np\.float64 or None"):
        batched(np.sin, precision=precision)


def test_explain_names_the_line_that_widens():
    def f(x):
        y = 2 * x
        z = np.eye(2) @ y
        return z + 1

    plan = repr(batched(f).explain(Batched.from_arrays(normal(3, 2))))
    assert re.search(r"Widens to float64\n.*z = np.eye\(2\) @ y.*precision=", plan)
    assert "Widens" not in repr(batched(f).explain(Batched.from_list([np.ones(2)])))
