"""Estimate likelihoods with many Rao-Blackwellised particle filters at once.

    python examples/particles.py [--runs 200] [--device cuda]

A measurement is ``level + u + bend * sin(u)`` plus noise, where the level is a random
walk and u is autoregressive. Given u the model is linear, so a particle samples only u
and carries a Kalman filter for the level. With no bend the whole model is linear, and
the estimate can be compared with the exact likelihood.
"""

import argparse

import numpy as np

from batchify import Batched, batched

DECAY, SHOCK, DRIFT, NOISE = 0.8, 0.5, 0.05, 1.0  # The last three are variances.


def log_normal(error, variance):
    return -0.5 * (np.log(2 * np.pi * variance) + error**2 / variance)


@batched
def log_likelihood(
    bend: float, series: np.ndarray, rng: np.random.Generator, count: int = 256
) -> float:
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


def exact_log_likelihood(series: np.ndarray) -> float:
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


def simulate(steps: int, rng: np.random.Generator) -> np.ndarray:
    """A series with no bend."""
    u = rng.normal(0, np.sqrt(SHOCK), steps)
    for t in range(1, steps):
        u[t] += DECAY * u[t - 1]
    level = rng.normal(0, np.sqrt(DRIFT), steps).cumsum()
    return level + u + rng.normal(0, np.sqrt(NOISE), steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=200, help="for each bend")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    rng, bends = np.random.default_rng(0), np.array([0.0, 1.0, 2.0])
    series = simulate(100, rng)
    grid = Batched.from_arrays(np.tile(bends, (options.runs, 1)), batch_ndim=2)
    logs = np.asarray(log_likelihood(grid.to(options.device), series, rng))

    # A filter's estimate is unbiased for the likelihood, not for its logarithm.
    estimates = np.logaddexp.reduce(logs, axis=0) - np.log(options.runs)
    print(f"exact, no bend: {exact_log_likelihood(series):.3f}")
    for bend, estimate in zip(bends, estimates, strict=True):
        print(f"particles, bend {bend}: {estimate:.3f}")


if __name__ == "__main__":
    main()
