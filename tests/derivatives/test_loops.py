"""Derivatives through loops and branches, and the memory of the way back."""

import numpy as np
import pytest

import batchify
from batchify import Batched, batched, config, grad, hessian, jacobian, scan, while_loop
from tests.derivatives.oracle import (
    Probe,
    assert_match_differences,
    pulled_back,
    quick_on,
)
from tests.support import ENGINES, Each, assert_same, columns, slow

REPLAY = ENGINES[0]


def filtered(a, xs):
    def step(state, x):
        level, total = state
        level = np.tanh(a @ level + x)
        return (level, total + level @ level), level[0] * x

    (level, total), rows = scan(step, (a[0], 0.0), xs, reverse=True)
    return level, total, rows


def newton(a, xs):
    """Each item takes its own number of steps."""
    target = 1 + 30 * np.sum(a * a)
    return while_loop(
        lambda x: abs(x**3 - target) > 1e-13 * target,
        lambda x: x - (x**3 - target) / (3 * x * x),
        target,
    )


def bounded(a, xs):
    def step(state):
        k, v = state
        return k + 1, np.sin(a @ v) + xs[k]

    stop = 2 + (abs(xs[0, 0]) * 4).astype(int) % 4
    return while_loop(lambda s: s[0] < stop, step, (0, a[1]), max_steps=6)[1]


def nested(a, xs):
    def outer(v, x):
        count = 1 + (x[0] > 0) + (x[1] > 0)
        _, v = while_loop(
            lambda s: s[0] < count, lambda s: (s[0] + 1, np.cos(a @ s[1])), (0, v)
        )
        return v + x, None

    return scan(outer, xs[0], xs)[0]


def recurrence(a, xs):
    """It reads and writes one row of a large buffer in each step."""

    def step(buffer, i):
        buffer[i] = np.sin(a @ buffer[i - 1]) * buffer[i // 2] + xs[i % 6]
        if xs[i % 6, 0] > 0:
            buffer[0, 1] += buffer[i, 0] ** 2
        return buffer, None

    return scan(step, np.ones((40, 2)) * a[0], np.arange(1, 40))[0]


def table(a, xs):
    """An inner loop reads the buffer of the outer one, as in dynamic programming."""

    def row(cost, i):
        def cell(cost, j):
            best = np.logaddexp(cost[i - 1, j], cost[i, j - 1] * a[0, 0])
            cost[i, j] = np.sin(best) + xs[i % 6, j % 2]
            return cost, None

        return scan(cell, cost, np.arange(1, 9))[0], None

    return scan(row, np.zeros((9, 9)), np.arange(1, 9))[0][-1]


def scattered(a, xs):
    """Indices that differ by item, and repeat."""
    rows = (abs(xs) * 5).astype(int).ravel() % 4
    flat, counts = a.ravel(), np.zeros(4)
    np.add.at(counts, np.tile(rows, 3), np.tile(xs.ravel(), 3) ** 2)
    written = flat.copy()
    written[rows[:5]] = xs[:5, 0]
    return flat[rows] * xs.ravel(), counts, written * flat


FUNCTIONS = filtered, newton, bounded, nested, recurrence, table, scattered


def items(count=3):
    return columns(
        lambda rng: (0.5 * rng.normal(size=(2, 2)), rng.normal(size=(6, 2))), count
    )


@quick_on("replay", "cuda-host")
def test_loops(engine):
    assert_match_differences(engine, *(Probe(f, *items(11)) for f in FUNCTIONS))


@quick_on("fused")
def test_loops_with_no_room_for_a_tape(engine):
    config.memory_budget = 64 * 64 * config.threads
    assert_match_differences(engine, *(Probe(f, *items(11)) for f in FUNCTIONS))


@pytest.mark.parametrize(
    "f", [filtered, bounded, scattered, recurrence, *map(slow, (newton, nested, table))]
)
def test_second_derivatives(f):
    assert_match_differences(REPLAY, Probe(pulled_back(f), *items(1)))


def rotated(angle, steps):
    def step(state):
        k, x, y = state
        return (
            k + 1,
            np.cos(angle) * x - np.sin(angle) * y,
            np.sin(angle) * x + np.cos(angle) * y,
        )

    return while_loop(lambda s: s[0] < steps, step, (0, 1.0, 0.0), max_steps=2**62)[2]


@pytest.mark.parametrize("budget", [1, 1 << 16, 256 << 20])
def test_a_tape_is_never_cut_short(engine, budget):
    config.memory_budget = budget
    longest = 300 if engine.name == "replay" else 100_000 if budget > 1 else 3000
    steps = np.array([0, 1, 2, 3, 255, 256, 257, longest // 3, longest])
    if engine.name == "replay" and budget == 1:
        steps = steps[:4] * 5
    angles = np.linspace(0.1, 1, len(steps))
    got = engine.batched(grad(rotated))(engine.wrap(angles), engine.wrap(steps))
    assert_same(np.asarray(got.to("cpu")), steps * np.cos(steps * angles), tol=1e-9)


def test_memory_follows_the_items_in_flight():
    def peak(count, budget):
        config.memory_budget, config.threads = budget, 2
        x = Batched.from_arrays(np.broadcast_to(np.ones(8), (count, 8)))
        return f.explain(x).peak_bytes - count * 8 * 8  # Less the result.

    def long(x):
        return scan(lambda v, _: (np.sin(v * x), None), x, length=10**6)[0].sum()

    f = batched(grad(long), engine="fused")
    assert peak(10**5, 256 << 20) == peak(10**3, 256 << 20) < 8 << 20
    assert peak(10**5, 1 << 20) <= 1 << 20


def test_a_buffer_is_not_stored_for_each_step():
    steps = 2000

    def f(x):
        def step(buffer, i):
            buffer[i] = np.sin(buffer[i - 1] * x)
            return buffer, None

        return scan(step, np.ones(steps), np.arange(1, steps))[0].sum()

    config.threads = 1
    plan = batched(grad(f), engine="fused").explain(Batched.from_list([0.9]))
    assert plan.peak_bytes < 16 * 16 * steps * 8
    assert plan.flops < 100 * steps


def test_what_a_step_does_not_select_adds_nothing(engine):
    def with_gaps(scale, y):
        errors = (y - 1) / scale

        def step(total, error):
            return total if np.isnan(error) else total + error**2, None

        return scan(step, 0.0, errors)[0]

    def last_is_unused(x):
        """The root is of zero in the last step."""
        return scan(
            lambda s, k: ((s[0] + s[1], np.sqrt(x * k)), None),
            (x, x),
            np.array([4.0, 0]),
        )[0][0]

    def one_is_unused(x):
        v = scan(lambda v, _: (np.sqrt(v + x), None), np.array([3.0, -9.0]), length=1)[
            0
        ]
        return v[0]

    def f(x, y):
        return [
            [jacobian(g, mode=mode)(*args) for mode in ("forward", "reverse")]
            for g, *args in ((with_gaps, x, y), (last_is_unused, x), (one_is_unused, x))
        ]

    y = np.r_[np.nan, 2, np.full(98, np.nan), 3]
    (got,) = engine.batched(f)(engine.pack([1.0]), engine.pack([y]))
    assert_same(np.array(got), np.array([[-10, -10], [3, 3], [0.25, 0.25]]))


def test_an_item_that_fails_in_a_loop_fails_its_derivative(engine):
    def f(x):
        return while_loop(lambda p: p < 10, lambda p: p * x, 1.0, max_steps=50)

    engine.assert_matches_loop(grad(f), Each([2.0, 0.5, 3.0]), fails=True)


@quick_on("fused")
def test_a_jacobian_in_each_step(engine):
    def turn(x):
        if abs(x[1]) < 1e-6:
            return np.array([x[0] + 1, x[1]])
        return np.array([x[0] + np.sin(x[1]) / x[1], 0.9 * x[1]])

    def by_hand(x):
        w = x[1]
        if abs(w) < 1e-6:
            return np.eye(2)
        return np.array([[1, np.cos(w) / w - np.sin(w) / w**2], [0, 0.9]])

    def spread(x, slope):
        def step(state, _):
            x, p = state
            return (turn(x), slope(x) @ p @ slope(x).T), None

        return scan(step, (x, np.eye(2)), length=20)[0][1].sum()

    def f(x):
        both = (jacobian(turn), by_hand)
        return [[spread(x, s), grad(spread)(x, s)[1]] for s in both]

    for ours, theirs in engine.batched(f)(engine.pack(np.array([[0, 0], [1, 0.7]]))):
        assert_same(ours, theirs)


@quick_on("replay", "fused")
def test_many_directions_become_a_loop(engine):
    def f(x):
        return np.sqrt(np.cumsum(x[::2]))[:, None] * x[1:8:2]

    def both(x):
        return [jacobian(f, mode=mode)(x) for mode in ("forward", "reverse")]

    x = np.arange(20.0)
    (got,) = engine.batched(both)(engine.pack([x]))
    roots, expected = np.sqrt(np.cumsum(x[::2])), np.zeros((10, 4, 20))
    with np.errstate(divide="ignore"):
        for i, j in np.ndindex(10, 4):
            expected[i, j, : 2 * i + 1 : 2] = x[2 * j + 1] / (2 * roots[i])
            expected[i, j, 2 * j + 1] = roots[i]
    assert_same(got, [expected, expected])


def test_draws_are_constants_and_move_the_generator_on(engine):
    def sample(theta, rng):
        noise = scan(lambda s, _: (s + rng.normal(), None), rng.normal(), length=3)[0]
        return theta[0] + theta[1] * noise + rng.normal(0, theta[1])

    def plain(theta, rng):
        return sample(theta, rng), rng.random()

    def differentiated(theta, rng):
        return *batchify.value_and_grad(sample)(theta, rng), rng.random()

    theta = np.array([1.0, 2.0])
    batch = engine.pack([theta] * 5)
    value, after = engine.batched(plain)(batch, np.random.default_rng(1))
    got = engine.batched(differentiated)(batch, np.random.default_rng(1))
    slopes = [np.array([1, (x - 1) / 2]) for x in value]
    assert_same([x.to_list() for x in got], [value.to_list(), slopes, after.to_list()])


def test_a_third_derivative_through_a_loop():
    def power(x):
        return while_loop(lambda p: p < 10, lambda p: p * x, 1.0)

    assert grad(hessian(power))(2.0) == 48
