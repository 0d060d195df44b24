"""What a solver does besides returning: its callback's effects, and its warnings."""

import warnings

import numpy as np
from scipy.integrate import IntegrationWarning, quad
from scipy.optimize import OptimizeWarning, brentq, curve_fit, newton

from batchify import Batched, batched
from tests.library.solvers.support import on_replay, table
from tests.support import Each


def counting_its_calls(a):
    number, array = 0, np.zeros(1)

    def f(x):
        nonlocal number
        number += 1
        array[0] += 1
        return x * x - a

    calls = brentq(f, 0, 3, full_output=True)[1].function_calls
    return number - calls, array[0] - calls


def unless_it_warns(category, solve):
    with warnings.catch_warnings():
        warnings.simplefilter("error", category)
        try:
            return float(solve())
        except category:
            return -1.0


def without_a_covariance(a):
    t = np.arange(4.0)

    def line(t, slope, offset):
        return slope * t + offset * (a > 1)

    return unless_it_warns(OptimizeWarning, lambda: curve_fit(line, t, t * t)[0][0])


def diverging(a):
    return unless_it_warns(
        IntegrationWarning, lambda: quad(lambda x: x ** -min(a, 1.0), 0, 1)[0]
    )


def on_a_plateau(a):
    def solve():
        return newton(lambda x: max(x, a) - 3, 1.0, lambda x: float(x > a), disp=False)

    return unless_it_warns(RuntimeWarning, solve)


ROWS = {
    f.__name__: f
    for f in (counting_its_calls, without_a_covariance, diverging, on_a_plateau)
}


@table(ROWS, on_replay("counting_its_calls", "without_a_covariance"))
def test_effects_are_the_loops(engine, name):
    engine.assert_matches_loop(ROWS[name], Each([0.5, 2.0]), tol=1e-6)


def test_a_callback_adds_into_a_target_once_for_each_call():
    def solve(a, calls):
        def f(x):
            calls[0] += 1
            return x * x - a

        return brentq(f, 0, 3, full_output=True)[1].function_calls

    calls = np.zeros(1, int)
    counts = batched(solve, engine="replay")(Batched.from_list([0.5, 2.0]), calls)
    assert calls[0] == counts.arrays.sum()


def test_a_bracket_that_grows_until_the_solver_takes_it():
    def root(a):
        upper = 1.0
        while True:
            try:
                return brentq(lambda x: x * x - a, 0, upper)
            except ValueError:
                upper *= 2

    roots = batched(root, engine="replay")(Batched.from_list([0.25, 49.0]))
    np.testing.assert_allclose(roots.arrays, [0.5, 7])
