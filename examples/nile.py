"""Fit the local level model to the Nile's annual flow, by filtering a million models.

    python examples/nile.py [--steps 1000] [--device cuda]

The river's level is a random walk, and each year's flow is that level plus noise. Each
pair of variances on a grid gets its own Kalman filter, and the likeliest pair wins.
The data and their source are in nile.csv.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np

from batchify import Batched, batched


def load_flow() -> np.ndarray:
    return np.loadtxt(Path(__file__).with_name("nile.csv"), delimiter=",", usecols=1)


@batched
def log_likelihood(noise: float, drift: float, flow: np.ndarray) -> float:
    """Of all years but the first, at which the level starts."""
    level, variance, total = flow[0], noise, 0.0
    for observed in flow[1:]:
        variance = variance + drift
        error, spread = observed - level, variance + noise
        gain = variance / spread
        total -= 0.5 * (math.log(2 * math.pi * spread) + error**2 / spread)
        level, variance = level + gain * error, variance * (1 - gain)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=1000, help="along each axis")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    noises = Batched.from_arrays(np.linspace(10_000, 20_000, options.steps))
    drifts = Batched.from_arrays(np.linspace(500, 3_000, options.steps))
    noises, drifts, flow = (
        noises.to(options.device),
        drifts.to(options.device),
        load_flow(),
    )

    start = time.perf_counter()
    surface = np.asarray(log_likelihood(noises[:, None], drifts[None, :], flow))
    seconds = time.perf_counter() - start

    i, j = np.unravel_index(surface.argmax(), surface.shape)
    print(f"Filtered {surface.size:,} models in {seconds:.2f} s, compiling included.")
    print(f"noise variance: {noises[i]:.1f}")
    print(f"drift variance: {drifts[j]:.1f}")
    print(f"log-likelihood: {surface[i, j]:.4f}")


if __name__ == "__main__":
    main()
