import pickle

import numpy as np
import pytest
from scipy import interpolate
from scipy.integrate import quad
from scipy.interpolate import CubicSpline

from batchify import Batched, batched, jacobian
from tests.cases.ragged import Series
from tests.library.solvers.support import (
    central_differences,
    normal,
    on_replay,
    refusal,
    table,
)
from tests.support import ENGINES, Each

KNOTS = np.array([-1.5, -1, -0.2, 0.1, 0.9, 1.3])
OUTSIDE = CubicSpline(KNOTS, np.sin(KNOTS))
OTHERS = [
    interpolate.PchipInterpolator(KNOTS, np.outer([1, 2], KNOTS**2), axis=1),
    interpolate.Akima1DInterpolator(KNOTS, np.cos(KNOTS)),
    interpolate.PPoly(np.ones((2, 5)), KNOTS[::-1]),
    OUTSIDE.antiderivative(),
]
ENDS = ["not-a-knot", "natural", "clamped", ((1, 0.5), (2, -1)), ((2, 1), "not-a-knot")]


def uses(spline, t):
    values = spline(t), spline(t[0]), spline(t[:, None], 1), spline(t, 3), spline(t, 4)
    calculus = spline.derivative(2)(t), spline.antiderivative(2)(t)
    return values, calculus, spline(t, extrapolate=False), spline.integrate(t[0], t[1])


def closed(y):
    return np.concatenate([y[:-1], y[:1]])


ROWS = {
    "made inside": lambda y, t: uses(CubicSpline(KNOTS, y), t),
    "made outside": lambda y, t: uses(OUTSIDE, t),
    "constant": lambda y, t: interpolate.PchipInterpolator(KNOTS, KNOTS**3)(t),
    "others": lambda y, t: [uses(each, t) for each in OTHERS],
    "own knots": lambda y, t: CubicSpline(np.cumsum(1 + abs(y)), y).c,
    "ends": lambda y, t: [
        CubicSpline(KNOTS[:n], y[:n], bc_type=end).c for n in (2, 3, 4) for end in ENDS
    ],
    "periodic": lambda y, t: [
        uses(CubicSpline(KNOTS[:n], closed(y[:n]), bc_type="periodic"), 3 * t)
        for n in (2, 3, 6)
    ],
    "axis": lambda y, t: uses(CubicSpline(KNOTS, np.outer(t, y), -1, "natural"), t),
    "complex": lambda y, t: CubicSpline(KNOTS, y + 1j * y[::-1])(t),
    "long": lambda y, t: CubicSpline(np.arange(300), np.tile(y, 50))(150 + 40 * t),
    "Hermite": lambda y, t: interpolate.CubicHermiteSpline(KNOTS, y, y**2)(t),
    "as a callback": lambda y, t: quad(CubicSpline(KNOTS, y), -1, -0.5)[0],
    "SciPy's own method": lambda y, t: OUTSIDE.roots()[0] * t,
}


@table(ROWS, [*on_replay("made outside", "constant", "ends"), ("fused", "made inside")])
def test_splines_are_scipys(engine, name):
    engine.assert_matches_loop(ROWS[name], *normal(6, 3), tol=1e-11)


@pytest.mark.slow
def test_each_item_has_its_own_number_of_points(engine):
    points = Series(np.linspace(-1, 1, n) for n in (2, 9, 1, 4, 3))
    engine.assert_matches_loop(
        lambda y, t: CubicSpline(KNOTS, y)(t), *normal(6), points
    )


def test_an_item_with_bad_data_fails():
    def f(x):
        return CubicSpline([0, x, 2], np.log([1, 2, x - 0.5]))(1.0)

    ENGINES[0].assert_matches_loop(f, Each([1.0, 3.0, 0.2]), fails=True)


def test_a_spline_as_a_result_and_as_an_argument():
    (ys,) = normal(6)
    splines = batched(lambda y: CubicSpline(KNOTS, y), engine="replay")(
        Batched.from_list(ys)
    )
    splines = pickle.loads(pickle.dumps(splines))
    assert type(splines[1]) is CubicSpline
    np.testing.assert_allclose(splines[1].c, CubicSpline(KNOTS, ys[1]).c)
    product = batched(lambda a, b: a(0.3) * b(0.5), engine="replay")(splines, OUTSIDE)
    assert product[1] == pytest.approx(splines[1](0.3) * OUTSIDE(0.5))


def test_a_captured_spline_is_guarded():
    spline = CubicSpline(KNOTS, KNOTS)
    f, items = batched(lambda t: spline(t), engine="replay"), Batched.from_list([0.5])
    assert f(items)[0] == pytest.approx(0.5)
    spline.c[-1] += 1
    assert f(items)[0] == pytest.approx(1.5)

    def clipped(t):
        spline.extrapolate = False
        return spline(9 * t)

    assert np.isnan(batched(clipped, engine="replay")(items)[0])
    assert spline.extrapolate is False


@pytest.mark.slow
def test_derivatives_by_knots_values_and_points():
    def f(p):
        return CubicSpline(KNOTS + p[:6] / 99, p[6:12])(p[12:]) + OUTSIDE(p[12:])

    p = np.random.default_rng(0).normal(size=14)
    np.testing.assert_allclose(jacobian(f)(p), central_differences(f, p), atol=1e-6)


def test_what_is_missing_is_refused_by_its_name():
    message = refusal(lambda y: CubicSpline(KNOTS, y).roots(), *normal(6))
    assert "scipy.interpolate.CubicSpline.roots" in message
    message = refusal(lambda y: interpolate.PchipInterpolator(KNOTS, y)(0), *normal(6))
    assert "scipy.interpolate.PchipInterpolator cannot" in message
    message = refusal(lambda y: interpolate.interp1d(KNOTS, y)(0), *normal(6))
    assert "scipy.interpolate.interp1d cannot" in message
    assert "np.interp" in message
