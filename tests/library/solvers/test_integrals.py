"""``quad`` and ``solve_ivp``."""

import math
import re

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.stats import norm

from batchify import Batched, batched, grad, jacobian
from tests.library.solvers.support import (
    central_differences,
    on_replay,
    refusal,
    table,
    uniform,
)
from tests.support import Each, slow

INTEGRALS = {
    "smooth": lambda a: quad(lambda x: math.exp(-a * x * x), 0, 3),
    "reversed": lambda a: quad(lambda x, a: np.cos(30 * a * x), a, -1, a),
    "empty": lambda a: quad(lambda x: 1 / np.float64(x - a), a, a),
    "singular": lambda a: quad(lambda x: x ** (-0.45 * a), 0, 1),
    "both ends": lambda a: quad(lambda x: np.log(x) / np.sqrt(a - x), 0, a),
    "kink": lambda a: quad(lambda x: abs(x - a), 0, 3),
    "jump": lambda a: quad(lambda x: x if x < a else -1, 0, 3, points=[5, a]),
    "half line": lambda a: quad(lambda x: x ** (-1 - a), 1, np.inf),
    "whole line": lambda a: quad(
        lambda x: np.exp(-((x - 5 * a) ** 2)), -np.inf, np.inf
    ),
    "a density": lambda a: quad(norm.pdf, -np.inf, a),
    "own infinity": lambda a: quad(np.exp, -np.inf if a > 1 else 0.0, a),
    "complex": lambda a: quad(lambda x: np.exp(1j * a * x), 0, 2, complex_func=True),
    "nested": lambda a: quad(lambda x: quad(lambda y: x * y, 0, a * x)[0], 0, 1),
}


@table(INTEGRALS, on_replay("singular"))
def test_integrals_are_scipys(engine, name):
    engine.assert_matches_loop(INTEGRALS[name], *uniform((0.5, 2)), tol=3e-8)


def pendulum(t, y, a):
    return [y[1], np.cos(t) - a * np.sin(y[0])]


def last(found):
    return found.t[-1], found.y[:, -1], found.y[0][-1], found.y.T[-1], found.status


TIMES = np.linspace(0, 5, 30)
PROBLEMS = {
    "last": lambda a: last(solve_ivp(pendulum, (0, 5), [1, 0], args=(a,))),
    "all fields": lambda a: solve_ivp(
        lambda t, y: pendulum(t, y, a), [0, 5], np.ones(2), t_eval=TIMES
    ),
    "backwards": lambda a: (
        solve_ivp(pendulum, (a, 0), [a, 0], "RK45", [a, a / 3, 0], args=[2]).y
    ),
    "options": lambda a: last(
        solve_ivp(
            pendulum,
            (0, a),
            [1, 0],
            vectorized=True,
            args=(a,),
            rtol=1e-8,
            atol=[1e-9, 1e-6],
            max_step=0.1,
            first_step=0.01,
        )
    ),
    "complex": lambda a: last(solve_ivp(lambda t, y: 1j * a * y, (0, 3), [1 + 0j])),
    "a number": lambda a: last(solve_ivp(lambda t, y: a * t, (0, 3), [0])),
    "no time": lambda a: last(solve_ivp(lambda t, y: -y, (a, a), [1]))[1],
    "blowing up": lambda a: solve_ivp(lambda t, y: y * y, (0, 1), [a]).success,
}


@table(PROBLEMS, [("replay", "last"), ("fused", "all fields")])
def test_solutions_are_scipys(engine, name):
    engine.assert_matches_loop(PROBLEMS[name], *uniform((0.5, 2)), tol=1e-9)


@pytest.mark.slow
def test_times_that_are_not_reached_are_nan():
    @batched
    def f(a):
        return solve_ivp(lambda t, y: y * y, (0, 1), [a], t_eval=[0.25, 1])

    (found,) = f(Batched.from_list([2.0]))
    assert "step size" in found.message
    np.testing.assert_allclose(found.y, [[4, np.nan]], 1e-2)


@pytest.mark.slow
def test_an_item_fails_where_scipy_raises(engine):
    def f(a):
        return solve_ivp(lambda t, y: -y, (0, 2), [np.log(a)], t_eval=[a]).y

    engine.assert_matches_loop(f, Each([1.5, 3.0, 0.0]), fails=True)


DIFFERENTIATED = {
    "quad": lambda p: quad(lambda x: np.sin(p[0] * x * x), p[1], 3 * p[2])[0],
    "singular": lambda p: quad(lambda x: x ** -p[0] * np.exp(-p[1] * x), 0, p[2])[0],
    "infinite": lambda p: quad(lambda x: np.exp(-p[0] * x * x), p[1], np.inf)[0],
    "solve_ivp": lambda p: solve_ivp(
        pendulum, (p[0], 3 * p[2]), p[:2], args=(p[1],), rtol=1e-9, atol=1e-9
    ).y[:, -1],
    "t_eval": lambda p: (
        solve_ivp(
            pendulum,
            (0, 3),
            p[:2],
            t_eval=np.cumsum(p),
            args=(p[1],),
            rtol=1e-9,
            atol=1e-9,
        ).y
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", DIFFERENTIATED)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_derivatives(name, mode):
    f, p = DIFFERENTIATED[name], np.array([0.4, 0.7, 1.2])
    expected = central_differences(f, p, 1e-4)
    np.testing.assert_allclose(jacobian(f, mode=mode)(p), expected, atol=1e-5)


@pytest.mark.slow
def test_an_empty_range_has_a_derivative():
    assert grad(lambda b: quad(np.exp, 0, b)[0])(0.0) == pytest.approx(1)
    slope = grad(lambda b: solve_ivp(lambda t, y: y, (0, b), [2]).y[0, -1])(0.0)
    assert slope == pytest.approx(2)


def decayed(a, **options):
    return solve_ivp(lambda t, y: -a * y, (0, 1), [1.0], **options)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (decayed, "solve_ivp .*\n.*\n.*t_eval"),
        (lambda a: decayed(a).y[:, 0], "t_eval"),
        slow(lambda a: np.max(decayed(a).y[0]), "t_eval"),
        slow(lambda a: a * decayed(a).t, "t_eval"),
        slow(lambda a: decayed(a).y.shape, "t_eval"),
        (lambda a: decayed(a, method="Radau"), "solve_ivp .* method='Radau'"),
        (lambda a: decayed(a, events=lambda t, y: y[0]), "solve_ivp .* events"),
        (lambda a: decayed(a, dense_output=True), "solve_ivp .* dense_output"),
        (lambda a: quad(np.exp, 0, a, weight="sin", wvar=1), "quad .* weight"),
    ],
)
def test_refusals(f, words):
    assert re.search(words, refusal(f, Each([1.0])))
