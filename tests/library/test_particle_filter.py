"""A whole particle filter for each item: draws, a loop and resampling in one kernel.

A measurement is ``level + u + bend * sin(u)`` plus noise, where the level is a random
walk and u is autoregressive. Given u the model is linear, so a particle samples only u
and carries a Kalman filter for the level. With no bend the whole model is linear, and
the estimate can be compared with the exact likelihood.
"""

import numpy as np
import pytest

DECAY, SHOCK, DRIFT, NOISE = 0.8, 0.5, 0.05, 1.0  # The last three are variances.


def log_normal(error, variance):
    return -0.5 * (np.log(2 * np.pi * variance) + error**2 / variance)


def log_likelihood(bend, series, rng, count):
    u, level, variance = np.zeros((3, count))
    total = 0.0
    for observed in series:
        u = DECAY * u + np.sqrt(SHOCK) * rng.standard_normal(count)
        variance = variance + DRIFT
        error, spread = observed - level - u - bend * np.sin(u), variance + NOISE
        gain = variance / spread
        particles = np.stack([u, level + gain * error, variance * (1 - gain)], axis=1)

        logs = log_normal(error, spread)
        weights = np.exp(logs - logs.max())
        total += logs.max() + np.log(weights.mean())
        ladder = (np.arange(count) + rng.random()) / count  # Systematic resampling.
        ancestors = np.searchsorted(np.cumsum(weights)[:-1], ladder * weights.sum())
        u, level, variance = particles[ancestors].T
    return total


def exact_log_likelihood(series):
    """With no bend: a Kalman filter on u and the level together."""
    F, Q = np.diag([DECAY, 1.0]), np.diag([SHOCK, DRIFT])
    x, P, total = np.zeros(2), np.zeros((2, 2)), 0.0
    for observed in series:
        x, P = F @ x, F @ P @ F.T + Q
        error, spread = observed - x.sum(), P.sum() + NOISE
        gain = P.sum(axis=1) / spread
        x, P = x + gain * error, P - np.outer(gain, gain) * spread
        total += log_normal(error, spread)
    return total


def simulate(steps, rng):
    """A series with no bend."""
    u = rng.normal(0, np.sqrt(SHOCK), steps)
    for t in range(1, steps):
        u[t] += DECAY * u[t - 1]
    level = rng.normal(0, np.sqrt(DRIFT), steps).cumsum()
    return level + u + rng.normal(0, np.sqrt(NOISE), steps)


def test_it_is_unbiased_where_the_model_is_linear(real_engine):
    rng, runs = np.random.default_rng(0), 2000
    series, f = simulate(15, rng), real_engine.batched(log_likelihood)
    logs = np.asarray(f(real_engine.wrap(np.zeros(runs)), series, rng, 64))
    ratios = np.exp(logs - exact_log_likelihood(series))
    error = ratios.std() / np.sqrt(runs)
    assert 0 < error < 0.02
    assert ratios.mean() == pytest.approx(1, abs=4 * error)
