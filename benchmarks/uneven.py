"""Loops whose length differs between items, on the CPU: `python -m benchmarks.uneven`.

batchify gets the plain Python below. Each peer gets the same algorithm, written as is
fastest for it, and its results are compared with ours before it is timed.
"""

import importlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from batchify import Batched, batched
from benchmarks.command import make_parser, print_table
from benchmarks.timing import best_of, seconds_of

PEERS = {"Numba": "with_numba", "JAX": "with_jax", "Dr.Jit": "with_drjit"}
DP_A = [
    [],
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
]
DP_E = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]


def lorenz(y, rho):
    return np.array(
        [10 * (y[1] - y[0]), y[0] * (rho - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]
    )


def rk45(y, rho, t_end=2.0, tol=1e-8):
    t, h = 0.0, 1e-3
    while t < t_end:
        h = min(h, t_end - t)
        k = []
        for row in DP_A:
            y_new = y + h * sum(a * ki for a, ki in zip(row, k, strict=False))
            k.append(lorenz(y_new, rho))
        err = np.linalg.norm(
            h
            * sum(e * ki for e, ki in zip(DP_E, k, strict=True))
            / (tol + tol * np.abs(y))
        )
        if err <= 1:
            t, y = t + h, y_new
        h *= min(5, max(0.2, 0.9 * (err + 1e-16) ** -0.2))
    return y


def mandelbrot(c, max_iter=256):
    z = 0j
    for n in range(max_iter):
        z = z * z + c
        if abs(z) > 2:
            return n
    return max_iter


def relax(x, steps):
    while steps > 0:
        x, steps = 0.5 * (x + 2 / x), steps - 1
    return x


def smooth(series):
    level = total = 0.0
    for y in series:
        total += np.log1p((y - level) ** 2)
        level += 0.1 * (y - level)
    return total


class Workload(NamedTuple):
    f: Callable
    count: int
    make: Callable


WORKLOADS = [
    Workload(rk45, 20_000, lambda r, n: (r.normal(size=(n, 3)), r.uniform(0, 28, n))),
    Workload(
        mandelbrot,
        1_000_000,
        lambda r, n: (r.uniform(-2, 1, n) + 1j * r.uniform(-1.5, 1.5, n),),
    ),
]


def against_peers(workload, scale, rounds, peers):
    count, name = max(1, int(scale * workload.count)), workload.f.__name__
    arrays = workload.make(np.random.default_rng(0), count)
    calls = [partial(batched(workload.f), *map(Batched.from_arrays, arrays))]
    first, ours = seconds_of(calls[0]), np.asarray(calls[0]())
    for peer in peers:
        module = importlib.import_module(f"benchmarks.peers.loops_{PEERS[peer]}")
        calls.append(getattr(module, name)(*arrays))
        # At the edge of the Mandelbrot set, one rounding changes the count.
        agrees = np.isclose(np.asarray(calls[-1]()), ours, rtol=0, atol=1e-5)
        assert agrees.mean() > 0.999, peer
    own, *others = best_of(calls, rounds)
    ratios = (f"{other / own:.1f}" for other in others)
    return f"`{name}`", f"{1e9 * own / count:,.0f} ns", *ratios, f"{first:.1f} s"


def shuffled_over_grouped(f, items, rounds):
    """`items` gives the arguments for the positions in a batch that is grouped."""
    count = len(items(slice(None))[0])
    orders = np.random.default_rng(0).permutation(count), slice(None)
    calls = [partial(batched(f), *items(order)) for order in orders]
    np.testing.assert_array_equal(calls[0](), np.asarray(calls[1]())[orders[0]])
    shuffled, grouped = best_of(calls, rounds)
    return shuffled / grouped


def orders(scale):
    count, rng = max(16, int(scale * 160_000)), np.random.default_rng(0)
    steps = np.where(np.arange(count) < count // 16, 10_000, 10)
    arrays = rng.uniform(1, 2, count), steps
    yield (
        "One item in 16 needs 1,000 times the steps",
        relax,
        lambda order: [Batched.from_arrays(x[order]) for x in arrays],
    )
    lengths = np.sort(rng.lognormal(5, 1, count // 8).astype(int))
    series = Batched.from_list([rng.normal(size=n) for n in lengths], ragged=True)
    yield "Ragged series of log-normal lengths", smooth, lambda order: [series[order]]


def main(arguments=None):
    parser = make_parser(__doc__, rounds=7)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options = parser.parse_args(arguments)
    scale, rounds, peers = options.scale, options.rounds, options.peers
    print_table(
        ["For each item", *(f"Times {peer}" for peer in peers), "First call"],
        (against_peers(workload, scale, rounds, peers) for workload in WORKLOADS),
    )
    print()
    print_table(
        ["Time shuffled over time grouped"],
        (
            [name, f"{shuffled_over_grouped(f, items, rounds):.2f}"]
            for name, f, items in orders(scale)
        ),
    )


if __name__ == "__main__":
    main()
