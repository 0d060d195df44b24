"""SciPy's solvers on the CPU beside SciPy in a loop: `python -m benchmarks.solvers`.

Both run the same function. The loop takes the first items only, and our results for
those are compared with its own before anything is timed.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.integrate import quad, solve_ivp
from scipy.optimize import brentq, curve_fit, minimize
from scipy.spatial.transform import Rotation

from batchify import Batched, batched
from benchmarks.command import make_parser, print_table
from benchmarks.timing import best_of, seconds_of

ECHO_TIMES = 10.0 * np.arange(1, 17)
ITEMS_IN_THE_LOOP = 100
DISTINCT_ITEMS = 5_000


def decay(t, amplitude, t2, offset):
    return amplitude * np.exp(-t / t2) + offset


def fit_decay(signal):
    """The T2 relaxation of one pixel of an MRI scan, with its covariance."""
    return curve_fit(decay, ECHO_TIMES, signal, p0=[signal[0], 50.0, 0.0])


def fit_bounded_decay(signal):
    bounds = [0, 1, -np.inf], [np.inf, 500, np.inf]
    return curve_fit(decay, ECHO_TIMES, signal, [signal[0], 50, 0], bounds=bounds)


def make_decay(rng):
    exact = decay(ECHO_TIMES, rng.uniform(500, 1500), rng.uniform(30, 120), 20)
    return (exact + rng.normal(0, 10, len(exact)),)


def fit_location_and_scale(sample):
    def logistic_loss(p):
        z = (sample - p[0]) * np.exp(-p[1])
        return p[1] + np.mean(z + 2 * np.log1p(np.exp(-z)))

    return (minimize(logistic_loss, [0.0, 0.0]).x,)


def kepler(mean, eccentricity):
    return (brentq(lambda x: x - eccentricity * np.sin(x) - mean, 0, 2 * np.pi),)


def planck(temperature):
    return quad(lambda x: x**3 / np.expm1(x / temperature), 0, 20)[:1]


def lorenz(start, rho):
    def slope(t, y):
        return [10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 2 * y[2]]

    return (solve_ivp(slope, (0, 2), start).y[:, -1],)


def attitude(quat, rate, point):
    turned = Rotation.from_quat(quat) * Rotation.from_rotvec(0.01 * rate)
    return turned.apply(point), turned.as_euler("zyx")


class Workload(NamedTuple):
    f: Callable
    make: Callable
    count: int
    tolerance: float  # As a share of an array's largest element.


WORKLOADS = {
    "`curve_fit`, 3 parameters, 16 points": Workload(
        fit_decay, make_decay, 100_000, 1e-3
    ),
    "The same with bounds": Workload(fit_bounded_decay, make_decay, 100_000, 1e-3),
    "`minimize`, 2 parameters, 30 points": Workload(
        fit_location_and_scale, lambda r: [r.logistic(1, 2, 30)], 20_000, 1e-3
    ),
    "`brentq`, Kepler's equation": Workload(
        kepler, lambda r: r.uniform(0, [2 * np.pi, 0.95]), 1_000_000, 1e-11
    ),
    "`quad`, Planck's law": Workload(
        planck, lambda r: [r.uniform(0.5, 3)], 100_000, 1e-8
    ),
    "`solve_ivp`, Lorenz's system": Workload(
        lorenz, lambda r: [r.normal(size=3), r.uniform(0, 28)], 100_000, 1e-8
    ),
    "`Rotation`: compose, apply, Euler angles": Workload(
        attitude, lambda r: [r.normal(size=n) for n in (4, 3, 3)], 1_000_000, 1e-12
    ),
}


def measure(workload, scale, rounds):
    count, rng = max(1, int(scale * workload.count)), np.random.default_rng(0)
    items = [workload.make(rng) for _ in range(min(count, DISTINCT_ITEMS))]
    repeated = np.arange(count) % len(items)
    stacks = [np.array(column)[repeated] for column in zip(*items, strict=True)]
    ours = partial(
        batched(workload.f, engine="fused"), *map(Batched.from_arrays, stacks)
    )
    items = items[:ITEMS_IN_THE_LOOP]

    def loop():
        return [workload.f(*item) for item in items]

    first, found = seconds_of(ours), ours()
    for i, results in enumerate(loop()):
        for batch, wanted in zip(found, results, strict=True):
            error = workload.tolerance * np.abs(wanted).max()
            np.testing.assert_allclose(batch[i], wanted, 0, error)
    each, in_loop = best_of([ours, loop], rounds) / [count, len(items)]
    ratio = f"{in_loop / each:,.0f}"
    return f"{count:,}", f"{1e9 * each:,.0f} ns", ratio, f"{first:.1f} s"


def main(arguments=None):
    options = make_parser(__doc__, rounds=5).parse_args(arguments)
    settings = options.scale, options.rounds
    print_table(
        ["Items", "For each", "Faster than SciPy", "First call"],
        ([name, *measure(work, *settings)] for name, work in WORKLOADS.items()),
    )


if __name__ == "__main__":
    main()
