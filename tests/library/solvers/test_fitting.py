"""``minimize``, ``least_squares`` and ``curve_fit``."""

import pickle
import re

import numpy as np
import pytest
from scipy.optimize import Bounds, OptimizeResult, curve_fit, least_squares, minimize

from batchify import Batched, batched, grad, hessian, jacobian, value_and_grad
from tests.cases.ragged import Series
from tests.library.solvers.support import (
    central_differences,
    on_replay,
    refusal,
    table,
    uniform,
)
from tests.support import Each, columns

T = np.linspace(0, 3, 12)
COVARIANCE = 0.5 ** abs(T[:, None] - T)


def rosenbrock(x, a):
    return (a - x[0]) ** 2 + 10 * (x[1] - x[0] ** 2) ** 2


def its_gradient(x, a):
    gap = x[1] - x[0] ** 2
    return [2 * (x[0] - a) - 40 * gap * x[0], 20 * gap]


def ripples(x, a):
    return np.sum(np.sin(3 * x + a) + 0.1 * x**2)


def main_fields(found):
    return found.x, float(found.fun), found["success"], found.status


MINIMISED = {
    "all fields": lambda a: minimize(rosenbrock, [-1, 1], a, jac=its_gradient),
    "differences": lambda a: main_fields(minimize(lambda x: rosenbrock(x, a), [0, 0])),
    "central": lambda a: main_fields(
        minimize(rosenbrock, [0, 0], (a,), "bfgs", "3-point", tol=1e-7)
    ),
    "value and gradient": lambda a: main_fields(
        minimize(lambda x: (rosenbrock(x, a), its_gradient(x, a)), [0, 0], jac=True)
    ),
    "one unknown": lambda a: main_fields(minimize(lambda x: np.cosh(x - a), 0)),
    "the same of many minima": lambda a: minimize(ripples, a * np.arange(6), a).x,
    "unfinished": lambda a: main_fields(
        minimize(rosenbrock, [0, 0], a, options={"maxiter": 3, "hess_inv0": np.eye(2)})
    ),
    "message": lambda a: minimize(ripples, [a], a).message.startswith("Optim"),
}


@table(MINIMISED, on_replay("all fields"))
def test_minima_are_scipys(engine, name):
    engine.assert_matches_loop(MINIMISED[name], *uniform((0.5, 2)), tol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("jac", [None, "3-point"])
def test_success_says_whether_the_gradient_met_its_tolerance(jac):
    def f(start):
        found = minimize(lambda x: 10 * rosenbrock(x, 1), start, jac=jac)
        return found.x, found.success, np.abs(found.jac).max()

    starts = np.random.default_rng(0).uniform(-2, 2, (200, 2))
    x, success, slope = (y.arrays for y in batched(f)(Batched.from_arrays(starts)))
    np.testing.assert_allclose(x, 1, atol=1e-4)
    np.testing.assert_array_equal(success, slope <= 1e-5)
    # Forward differences are off by about that tolerance, for SciPy as for us.
    in_loop = np.mean([f(start)[1] for start in starts])
    assert success.mean() == pytest.approx(in_loop, abs=0 if jac else 0.08)


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def slopes(t, a, k, c):
    return np.stack([np.exp(-k * t), -a * t * np.exp(-k * t), 1 + 0 * t], axis=1)


def make_decay(rng):
    return [decay(T, *rng.uniform(1, 3, 3)) + 0.05 * rng.normal(size=len(T))]


def misfit(p, y):
    return decay(T, *p) - y


def fields(found):
    return found.x, found.cost, found.fun, found.active_mask, found.success


def with_gaps(y):
    y = np.where(y > y[0] - 0.4 * T[1], np.nan, y)
    return curve_fit(decay, T, y, sigma=1 + T, nan_policy="omit")


FITTED = {
    "curve_fit": lambda y: curve_fit(decay, T, y),
    "zero column": lambda y: curve_fit(decay, list(T), y, [0, 1, 0]),
    "sigma": lambda y: curve_fit(decay, T, y, [y[0], 1, 1], y / 9, True, jac=slopes),
    "covariance": lambda y: curve_fit(decay, T, y, sigma=COVARIANCE, maxfev=999),
    "bounds": lambda y: curve_fit(decay, T, y, bounds=(0, [2, 9, np.inf])),
    "gaps": with_gaps,
    "unused": lambda y: curve_fit(lambda t, a, b: a * t, T, y),
    "exactly determined": lambda y: curve_fit(lambda t, a, b: a * t + b, T[:2], y[:2]),
    "closure": lambda y: curve_fit(lambda t, a: a * np.exp(-t) + y[-1], T, 3 - T),
    "two variables": lambda y: curve_fit(
        lambda x, a, b: a * x[0] ** b + x[1], (1 + T, T), y
    ),
    "many minima": lambda y: curve_fit(
        lambda t, a, w: a * np.sin(w * t), T, np.sin(y[0] * T), ftol=1e-13, maxfev=9999
    )[0],
    "least_squares": lambda y: least_squares(
        misfit, [1, 1, 1], lambda p, y: slopes(T, *p), args=(y,), ftol=1e-4
    ),
    "lm": lambda y: fields(least_squares(misfit, [1, 1, 1], method="lm", args=[y])),
    "scaled": lambda y: fields(
        least_squares(misfit, np.ones(3), "3-point", x_scale="jac", kwargs={"y": y})
    ),
    "own bounds": lambda y: fields(
        least_squares(misfit, [0, 1, 1], bounds=(0, y[0] / 2 + 0.1), args=(y,))
    )[:3],
    "Bounds": lambda y: least_squares(misfit, [1, 1, 1], args=(y,), bounds=BOX).x,
    "underdetermined": lambda y: least_squares(lambda p: p @ p - y[0], [1, 2]).x,
    **{
        loss: lambda y, loss=loss: fields(
            least_squares(
                misfit, [2, 2, 2], loss=loss, f_scale=0.3, args=(y + (T == 3),)
            )
        )
        for loss in ("huber", "soft_l1", "cauchy", "arctan")
    },
}
BOX = Bounds([0, 0, 0], [2, 2, 2])


@table(FITTED, [("fused", "curve_fit")])
def test_fits_are_scipys(engine, name):
    engine.assert_matches_loop(FITTED[name], *columns(make_decay, 6), tol=1e-4)


@pytest.mark.slow
def test_each_item_has_its_own_number_of_points(engine):
    rng = np.random.default_rng(0)
    times = Series(np.linspace(0, 3, n) for n in (7, 30, 12))
    values = Series(decay(t, 2, 1, 1) + 0.02 * rng.normal(size=len(t)) for t in times)

    def fit(t, y):
        robust = least_squares(lambda p: decay(t, *p) - y, [1, 1, 1], loss="huber")
        return curve_fit(decay, t, y), robust.x

    engine.assert_matches_loop(fit, times, values, tol=1e-4)


FAILING = {
    "NaN": lambda a: curve_fit(lambda t, b: b * t, T, np.sqrt(2 - a) * T)[0],
    "maxfev": lambda a: curve_fit(decay, T, decay(T, 1, a**4, 1), maxfev=12)[0],
    "outside": lambda a: least_squares(lambda p: p - 1, a, bounds=(0, 2)).x,
    "not finite": lambda a: least_squares(lambda p: np.log(p - a), 2.0).x,
}


@table(FAILING)
def test_an_item_fails_where_scipy_raises(engine, name):
    engine.assert_matches_loop(FAILING[name], Each([1.0, 3.0]), fails=True, tol=1e-6)


@pytest.mark.slow
def test_a_batch_of_results_has_a_message_for_each():
    def f(a):
        return minimize(rosenbrock, [1, 1], a, options={"maxiter": 2})

    found = pickle.loads(pickle.dumps(batched(f)(Batched.from_list([1.0, 2.0]))))
    assert found.success.to_list() == [True, False]
    assert [type(each) for each in found] == [OptimizeResult] * 2
    assert [each.message for each in found] == [f(1.0).message, f(2.0).message]
    assert found.arrays.x.shape == (2, 2)


TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
DIFFERENTIATED = {
    "minimize": lambda y: np.append(
        *main_fields(
            minimize(
                lambda x: ripples(x, y[0]) + y[1] * x[0] * x[1] / 9,
                [0, 0],
                jac="3-point",
                tol=1e-9,
            )
        )[:2]
    ),
    "curve_fit": lambda y: np.append(*curve_fit(decay, T, y, jac=slopes, **TIGHT)),
    "at a bound": lambda y: (
        least_squares(
            misfit,
            [1, 0.1, 1],
            lambda p, y: slopes(T, *p),
            (0, [9, y[0] / 9, 9]),
            loss="cauchy",
            args=(y,),
            **TIGHT,
        ).x
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DIFFERENTIATED)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_derivatives_of_the_solution(name, mode):
    f, (y,) = DIFFERENTIATED[name], make_decay(np.random.default_rng(1))
    expected = central_differences(f, y, 1e-3)
    np.testing.assert_allclose(jacobian(f, mode=mode)(y), expected, atol=2e-4)


@pytest.mark.slow
def test_second_derivatives_and_an_exact_gradient():
    def f(a):
        objective = value_and_grad(lambda x: np.sum(np.exp(x) - a * x))
        return minimize(objective, [0.0], jac=True, tol=1e-10).x[0]

    assert hessian(f)(2.0) == pytest.approx(-1 / 4)


@pytest.mark.slow
def test_what_is_no_minimum_has_no_derivative():
    def found(a, **options):
        return minimize(rosenbrock, [0, 0], a, options=options)

    assert np.isnan(grad(lambda a: found(a, maxiter=2).x[0])(2.0))
    assert np.isnan(grad(lambda a: found(a).hess_inv[0, 0])(2.0))
    one_of_many = grad(lambda a: least_squares(lambda p: p @ p - a, [1, 2]).x[0])
    assert np.isnan(one_of_many(2.0))


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda a: minimize(ripples, 0, a, "Powell"), "minimize .* method='Powell'"),
        (lambda a: minimize(ripples, 0, a, bounds=[(0, 1)]), "minimize .* bounds"),
        (lambda a: minimize(ripples, 0, a, options={"disp": 1}), "option disp"),
        (lambda a: least_squares(np.sin, a, method="dogbox"), "least_squares .*dogbox"),
        (lambda a: least_squares(np.sin, a, verbose=1), "least_squares .* verbose"),
        (lambda a: curve_fit(decay, T, a * T, full_output=True), "fit .* full_output"),
        (lambda a: curve_fit(decay, T, a * T, diag=T[:3]), "curve_fit .* diag"),
    ],
)
def test_an_option_is_refused_by_its_name(f, words):
    assert re.search(words, refusal(f, Each([1.0])))
