"""Derivatives through and inside Python's own loops."""

import numpy as np
import pytest

from batchify import Batched, batched, config, grad, hessian, jacobian, value_and_grad
from tests.cases import estimation, mechanics
from tests.cases.ragged import Series
from tests.derivatives.oracle import Probe, assert_match_differences, quick_on
from tests.support import Each, assert_same, columns


def doubling(x):
    p = 1.0
    while p < 10:
        p *= x
    return x * x / p


def test_a_loop_that_overwrites_its_state(engine):
    def f(x):
        return [grad(doubling)(x), jacobian(doubling)(x), hessian(doubling)(x)]

    got = engine.batched(f)(engine.pack([2.0, 4.0, 20.0]))
    assert_same(
        np.array(got.to_list()), np.array([[-0.25, -0.25, 0.375], [0] * 3, [1, 1, 0]])
    )


def jumps(a, xs):
    total = 0.0
    for i, x in enumerate(xs):
        if x[0] > 1:
            continue
        total = np.tanh(total) + np.sqrt(1 - x[0]) * (a @ x)[i % 2]
        if total > 1.5:
            return total * a[0, 0]
        if total < -1.5:
            break
    return total


def appended(a, xs):
    levels = [xs[0]]
    for x in xs[1:]:
        levels.append(np.sin(a @ levels[-1]) + x)
    levels = np.array(levels)
    for k in range(len(xs) - 2, -1, -1):
        levels[k] += 0.5 * a @ (levels[k + 1] - levels[k])
    return levels


def warped(a, xs):
    """Dynamic time warping."""
    cost = np.full((21, 21), np.inf)
    cost[0, 0] = 0
    for i in range(20):
        for j in range(20):
            step = (a @ xs[i] - xs[j + 20]) @ (xs[i] - xs[j + 20])
            cost[i + 1, j + 1] = step**2 + min(
                cost[i, j], cost[i, j + 1], cost[i + 1, j]
            )
    return cost[-1, -1]


@quick_on("fused")
def test_jumps_lists_and_tables(engine):
    items = columns(lambda r: (0.5 * r.normal(size=(2, 2)), r.normal(size=(40, 2))), 5)
    assert_match_differences(
        engine, *(Probe(f, *items) for f in (jumps, appended, warped))
    )


def stress(strain):
    state = mechanics.PlasticState(np.zeros((3, 3)), 0.005)
    return mechanics.j2_return_map(1e-3 * strain, state)[0]


@quick_on()
def test_solvers(engine):
    def integrated(y, rho):
        return mechanics.rk45(y, rho, t_end=0.5)

    assert_match_differences(
        engine,
        Probe(stress, *columns(lambda rng: [rng.normal(size=(3, 3))], 4)),
        Probe(integrated, *columns(mechanics.make_rk45, 4)),
        Probe(mechanics.kepler, *columns(mechanics.make_kepler, 4)),
    )


@quick_on("fused")
def test_a_filter_takes_a_jacobian_in_each_step(engine, monkeypatch):
    items = columns(lambda rng: estimation.make_ekf(rng, 40), 3)
    expected = list(map(estimation.ekf, *items))
    monkeypatch.setattr(estimation, "jacobian", lambda f, x: jacobian(f)(x))
    got = engine.batched(estimation.ekf)(*map(engine.pack, items))
    assert_same(list(zip(*got, strict=True)), expected, tol=1e-6)


@quick_on("fused")
def test_an_optimiser_takes_gradients_of_a_loop_over_a_series(engine, monkeypatch):
    (ys,) = columns(estimation.make_fit_bfgs, 3)
    ys = Series(y[:n] for y, n in zip(ys, (100, 61, 80), strict=True))
    expected = list(map(estimation.fit_bfgs, ys))
    monkeypatch.setattr(estimation, "numerical_gradient", lambda f, x: grad(f)(x))
    got = engine.batched(estimation.fit_bfgs)(engine.pack(ys))
    assert_same(list(zip(*got, strict=True)), expected, tol=1e-4, exact_types=False)


def by_position(theta, y):
    total = 0.0
    for i in range(1, len(y)):
        total = theta[0] * total + np.sin(y[i] - theta[1] * y[i - 1])
    return total


def collected(theta, y):
    levels, level = [], theta[0]
    for x in y:
        level = np.tanh(level * theta[1] + x)
        levels.append(level)
    return np.sum(np.array(levels) ** 2)


@pytest.mark.parametrize("f", [estimation.local_level_nll, by_position, collected])
@quick_on("replay")
def test_the_gradient_by_a_series_that_a_loop_reads(engine, f):
    rng = np.random.default_rng(0)
    ys = Series(rng.normal(size=n) for n in (3, 30, 2))
    engine.assert_matches_loop(grad(f, (0, 1)), np.array([0.3, 0.6]), ys)


def test_a_derivative_in_a_loop_that_draws_numbers(real_engine):
    def langevin(x, rng, slope):
        for _ in range(50):
            x = x - 0.1 * slope(x, rng)
        return x

    def run(slope):
        f = real_engine.batched(langevin)
        return f(
            real_engine.pack([1.0, 2.0]), np.random.default_rng(0), slope
        ).to_list()

    ours = run(grad(lambda x, rng: 0.5 * (x - rng.normal()) ** 2))
    assert_same(ours, run(lambda x, rng: x - rng.normal()), exact_types=False)


def test_the_function_may_count_its_calls(real_engine):
    def descend(x):
        calls = []

        def f(x):
            calls.append(None)
            return (x - 3) ** 2 if x > 0 else -x

        for _ in range(3):
            value, slope = value_and_grad(f)(x)
            x = x - 0.25 * slope
        return x + value

    real_engine.assert_matches_loop(descend, Each([1.0, -0.3]), exact_types=False)


def test_a_plain_loop_does_not_store_its_buffer_for_each_step():
    def f(x):
        path = np.ones((3000, 2))
        for k in range(1, 3000):
            if path[k - 1, 0] > 0:
                path[k] = np.sin(path[k - 1] * x)
        return path.sum()

    config.threads = 1
    plan = batched(grad(f), engine="fused").explain(Batched.from_list([0.9]))
    assert plan.peak_bytes < 16 * 16 * 6000 * 8
    assert plan.flops < 100 * 6000


def test_a_loop_on_shared_values_may_decide_a_shape():
    def f(x, limit):
        v, count = np.ones(2), 0
        while np.linalg.norm(v) < limit:
            v, count = 1.1 * v, count + 1
        return np.sum(np.full(count, x))

    assert batched(grad(f))(Batched.from_list([1.0]), 100.0)[0] == f(1.0, 100.0)
