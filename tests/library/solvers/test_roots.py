import math

import numpy as np
import pytest
from scipy import optimize
from scipy.optimize import bisect, brentq, newton

from batchify import Batched, batched, grad, hessian, jacobian
from tests.library.solvers.support import (
    central_differences,
    on_replay,
    refusal,
    table,
    uniform,
)
from tests.support import Each, slow


def cubic(x, a):
    return x**3 + x - a


def with_fallback(a):
    try:
        return brentq(lambda x: x * x - a + 2, 0, 3)
    except ValueError:
        return -1.0


def in_a_loop(a):
    x = 0.0
    for _ in range(30):
        x = brentq(lambda y: y + 0.1 * math.sin(y) - x - a, -1, 200)  # noqa: B023
    return x


ROWS = {
    "brentq": lambda a: brentq(lambda x: math.cos(x) - a * x, 0, 2, full_output=True),
    "args": lambda a: optimize.brentq(cubic, -a, b=a + 1, args=a, xtol=1e-3),
    "at an end": lambda a: brentq(lambda x: (x - 1) * a, 1, 2),
    "late closure": lambda a: brentq(lambda x: x - a if 0 < x < 9 else x - 4, 0, 9),
    "bisect": lambda a: bisect(cubic, 2, 0, (a,), full_output=True),
    "unfinished": lambda a: bisect(cubic, 0, 2, a, maxiter=6, disp=False),
    "flag": lambda a: (
        brentq(cubic, 0, 2, a, 1e-4, maxiter=7, full_output=True, disp=False)[1].flag
        == "converged"
    ),
    "newton": lambda a: newton(
        cubic, 1, lambda x, a: 3 * x * x + 1, (a,), full_output=True
    ),
    "halley": lambda a: newton(
        lambda x: x**3 - a, a, lambda x: 3 * x * x, fprime2=lambda x: 6 * x
    ),
    "secant": lambda a: newton(cubic, 1.0, args=(a,), full_output=True),
    "x1": lambda a: newton(cubic, 1.0, x1=a + 1, args=(a,), rtol=1e-6),
    "complex": lambda a: newton(lambda z: z * z + a, 1 + 1j, lambda z: 2 * z),
    "arrays": lambda a: newton(lambda x: cubic(x, a * np.arange(3)), np.ones(3)),
    "arrays with slopes": lambda a: tuple(
        newton(cubic, [1, 2], lambda x, a: 3 * x * x + 1, (a,), full_output=True)
    ),
    "nested": lambda a: brentq(lambda b: brentq(cubic, -9, 9, b) - a / 2, 0, 20),
    "root_scalar": lambda a: optimize.root_scalar(lambda x: x - a, bracket=[0, 9]).root,
    "a minimum": lambda a: brentq(grad(lambda x: np.exp(x) - a * x), -2, 2),
    "caught": with_fallback,
    "in a loop": in_a_loop,
}


@table(ROWS, [*on_replay("args", "bisect", "secant", "caught"), ("fused", "brentq")])
def test_roots_are_scipys(engine, name):
    engine.assert_matches_loop(ROWS[name], *uniform((0.5, 4)), tol=1e-10)


FAILING = {
    "no change of sign": lambda a: brentq(lambda x: x - a, 0, 2),
    "NaN": lambda a: bisect(lambda x: np.sqrt(x + 2 - a) - 1.5, 0, 9),
    "too few steps": lambda a: brentq(
        lambda x: x - 1 if a < 2 else x**9, -1, 3, maxiter=9
    ),
    "no root": lambda a: newton(lambda x: x * x - 2 + a, 1.5, lambda x: 2 * x),
    "flat": lambda a: newton(lambda x: x - 1 if a < 2 else 1.0, 0.0),
    "in the callback": lambda a: brentq(lambda x: math.log(x + 2 - a) - 1, 0, 9),
}


@table(FAILING, on_replay("no change of sign", "no root"))
def test_an_item_fails_where_scipy_raises(engine, name):
    engine.assert_matches_loop(FAILING[name], Each([0.5, 3.0, 1.0]), fails=True)


def test_what_no_item_affects_is_solved_by_scipy():
    def f(x, shared):
        simplex = optimize.minimize(lambda p: (p[0] - 1) ** 2, 0, method="Nelder-Mead")
        root = brentq(lambda y: cubic(y, shared) if x is not None else 0, 0, 2)
        return x * simplex.x[0], x * root

    both = batched(f, engine="replay")(Batched.from_list([1.0]), 3.0)
    assert (both[0][0], both[1][0]) == f(1.0, 3.0)


def test_a_shared_bracket_is_not_compiled_in(caplog):
    f = batched(lambda a, b: brentq(lambda x: x - a, 0, b), engine="replay")
    with caplog.at_level("INFO", "batchify"):
        assert [f(Batched.from_list([1.0]), b)[0] for b in (2.0, 3.0)] == [1, 1]
    assert "again" not in caplog.text


def kepler(p, solver):
    return solver(lambda x: x - p[1] * np.sin(x) - p[0])


@pytest.mark.parametrize(
    "solver",
    [
        lambda f: bisect(f, 0, 7),
        slow(lambda f: brentq(f, 0, 7)),
        slow(lambda f: newton(f, 2.0, tol=1e-13)),
        slow(lambda f: newton(f, np.ones(2)).sum()),
    ],
)
def test_derivatives_by_what_the_callback_closes_over(solver):
    def f(p):
        return kepler(p, solver)

    p, slope = np.array([1.3, 0.6]), grad(f)
    np.testing.assert_allclose(slope(p), central_differences(f, p), 1e-5)
    np.testing.assert_allclose(hessian(f)(p), central_differences(slope, p), 1e-5)


@pytest.mark.slow
def test_the_third_derivative():
    def root(a):
        return brentq(lambda x: x * x - a, 0, 9)

    assert grad(grad(grad(root)))(4.0) == pytest.approx(3 / 8 * 4**-2.5)


@pytest.mark.slow
def test_the_start_has_no_say_in_the_derivative():
    assert grad(lambda a: newton(lambda x: 2 * x - a, a / 2, lambda x: 2))(3.0) == 0.5
    assert grad(lambda a: brentq(lambda x: x * x - 2, 0, a))(3.0) == 0
    assert grad(lambda a: brentq(lambda x: x - a, 1, 2))(1.0) == 1


@pytest.mark.parametrize("mode", ["forward", "reverse"])
@pytest.mark.parametrize(
    "f",
    [
        lambda a: bisect(lambda x: x / 9 + (1 if x > a else -1), 0, 3),
        slow(lambda a: brentq(lambda x: np.sign(x - a), 0, 3)),
        slow(lambda a: bisect(cubic, 0, 3, a, maxiter=5, disp=False)),
    ],
)
def test_what_is_no_smooth_root_has_no_derivative(f, mode):
    assert np.isnan(jacobian(f, mode=mode)(1.1))


def test_another_solver_is_refused_by_its_name():
    items = Each([1.0])
    message = refusal(lambda a: optimize.fsolve(lambda x: x - a, 0.0), items)
    assert "scipy.optimize.fsolve" in message
    assert "least_squares" in message
    message = refusal(lambda a: optimize.ridder(cubic, 0, 2, args=(a,)), items)
    assert "scipy.optimize.ridder" in message
    message = refusal(lambda a: optimize.minimize_scalar(lambda x: (x - a) ** 2), items)
    assert "scipy.optimize.minimize_scalar" in message
