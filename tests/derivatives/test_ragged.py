"""Derivatives through, by and of ragged arrays, against the same on fixed shapes."""

import numpy as np
import pytest

from batchify import (
    Batched,
    TraceError,
    batched,
    config,
    grad,
    hessian,
    jacobian,
    jvp,
    scan,
    stop_gradient,
    vjp,
    while_loop,
)
from tests.cases.ragged import Series
from tests.derivatives.oracle import inner, quick_on, slopes
from tests.support import Each, assert_same

RNG = np.random.default_rng(0)
SERIES = Series(RNG.normal(size=n) for n in (3, 9, 4, 300, 5, 3, 7, 6, 8))
THETAS = Each(RNG.uniform(0.2, 0.8, 2) for _ in SERIES)


def reduced(theta, y):
    z = theta[0] * y
    return (
        np.sum(np.sin(z))
        + z.max() * y.var()
        + z[1] * z[-1]
        + np.linalg.norm(z + theta[1])
    )


def smoothed(theta, y):
    """The rows that one loop writes, the next reads."""
    _, levels = scan(lambda s, x: (np.tanh(theta[0] * s + x),) * 2, theta[1], y)
    back, _ = scan(
        lambda s, x: (np.sin(s * theta[1] + x), None), 0.0, levels, reverse=True
    )
    return (
        back + np.mean(np.diff(levels) * np.cumsum(y)[1:]) + (levels[::-2] ** 2).sum()
    )


def jumping(theta, y):
    """It reads written rows in no order."""
    levels = np.cumsum(theta[0] * y)

    def step(state):
        k, total = state
        return k + 1, total + theta[1] * levels[k * k % 3] ** 2

    return while_loop(lambda s: s[0] < 4, step, (0, 0.0))[1]


def assert_gradients(f, results, argnums):
    for *point, got in zip(THETAS, SERIES, results, strict=True):
        direction = [
            RNG.normal(size=x.shape) * (i in argnums) for i, x in enumerate(point)
        ]
        (expected,) = slopes(lambda x: f(*x), point, direction)
        found = inner(got, [direction[i] for i in argnums])
        np.testing.assert_allclose(found, expected, 1e-6, 1e-7)


@pytest.mark.parametrize("f", [reduced, smoothed])
def test_gradients_by_parameters_and_by_the_series(engine, f):
    gradients = engine.batched(grad(f, (0, 1)))(
        engine.pack(THETAS), engine.pack(SERIES)
    )
    assert_gradients(f, zip(*gradients, strict=True), (0, 1))


@quick_on("fused")
def test_gradients_with_no_room_for_a_tape(engine):
    config.memory_budget = 256 * 64 * config.threads
    packed = map(engine.pack, (THETAS, SERIES))
    gradients = engine.batched(grad(smoothed, (0, 1)))(*packed)
    assert_gradients(smoothed, zip(*gradients, strict=True), (0, 1))


@quick_on("replay")
def test_rows_that_are_read_in_no_order(engine):
    packed = list(map(engine.pack, (THETAS, SERIES)))
    assert_gradients(jumping, zip(engine.batched(grad(jumping))(*packed)), (0,))
    with pytest.raises(TraceError, match=r"(?s)rows in order.*levels\[k \* k % 3\]"):
        engine.batched(grad(jumping, 1))(*packed)


@quick_on("replay")
def test_other_derivatives_match_those_on_fixed_shapes(engine):
    def residuals(theta, y):
        return np.cumsum(np.exp(theta[0] * y))[1:] - theta[1] * y[:-1]

    def f(theta, y):
        return [
            jacobian(residuals)(theta, y),
            jacobian(lambda y: theta * np.sum(y**3))(2 * y[1:]).T,
            jvp(residuals, (theta, y), (theta, np.cos(y))),
            vjp(smoothed, theta, y)[1](2.0),
            hessian(smoothed)(theta, y),
            grad(lambda t: np.sum(grad(smoothed, 1)(t, y) ** 2))(theta),
            grad(lambda y: np.sum(y * stop_gradient(y)))(y),
        ]

    short = Series([SERIES[0], SERIES[2], SERIES[5]])
    engine.assert_matches_loop(f, Each(THETAS[:3]), short, tol=1e-10)


def test_gaps_in_a_series_add_nothing(engine):
    def f(scale, y):
        _, errors = scan(lambda s, x: (s, x / scale), 0.0, y)
        return np.sum(errors**2, where=~np.isnan(errors))

    series = Series([np.array([1.0, np.nan, 2.0]), np.array([np.nan]), np.zeros(0)])
    by_scale, by_y = engine.batched(grad(f, (0, 1)))(1.0, engine.pack(series))
    assert_same(by_y.to_list(), [np.array([2.0, 0, 4]), np.zeros(1), np.zeros(0)])
    assert by_scale.to_list() == [-10, 0, 0]


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda y: jacobian(np.sin)(y), "two ragged axes"),
        (lambda y: vjp(np.sin, y)[0], "vjp does not take"),
        (lambda y: grad(np.sin)(y), "returns a ragged array"),
    ],
)
def test_refusals(f, message):
    with pytest.raises(TraceError, match=message):
        batched(f)(Batched.from_list(SERIES, ragged=True))
