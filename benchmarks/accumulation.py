"""Adding into shared arrays on the CPU: `python -m benchmarks.accumulation`.

Each result is compared with that of the same loop in Numba before it is timed.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from batchify import Batched, batched, config, grad
from benchmarks.command import make_parser, print_table
from benchmarks.timing import best_of, seconds_of

ITEMS = 2_000_000
CORNERS = np.array(list(np.ndindex(2, 2, 2)))


def deposit(x, v, grid):
    """Shares a particle's `v` between the 8 nodes around `x`."""
    base = x.astype(int)
    weights = np.array([base + 1 - x, x - base])
    for i, j, k in np.ndindex(2, 2, 2):
        weight = weights[i, 0] * weights[j, 1] * weights[k, 2]
        grid[base[0] + i, base[1] + j, base[2] + k] += weight * v


def deposit_in_a_loop(xs, vs, grid):
    for p in range(len(xs)):
        a, b, c = int(xs[p, 0]), int(xs[p, 1]), int(xs[p, 2])
        x, y, z = xs[p, 0] - a, xs[p, 1] - b, xs[p, 2] - c
        for i in range(2):
            for j in range(2):
                for k in range(2):
                    weight = (x if i else 1 - x) * (y if j else 1 - y)
                    weight *= z if k else 1 - z
                    for axis in range(3):
                        grid[a + i, b + j, c + k, axis] += weight * vs[p, axis]


def deposit_in_jax(xs, vs, grid):
    base = xs.astype(int)[:, None]
    weights = (1 - abs(xs[:, None] - base - CORNERS)).prod(-1)
    nodes = (base + CORNERS).transpose(2, 0, 1)
    return grid.at[tuple(nodes)].add(weights[..., None] * vs[:, None])


def particles(nodes, spread):
    def make(rng, count):
        xs = rng.uniform(0, spread - 1, (count, 3))
        return (xs, rng.normal(size=(count, 3))), (nodes, nodes, nodes, 3)

    return make


def tally(i, weight, bins):
    bins[i] += weight


def tally_in_a_loop(positions, weights, bins):
    for p in range(len(positions)):
        bins[positions[p]] += weights[p]


def tally_in_jax(positions, weights, bins):
    return bins.at[positions].add(weights)


def samples(bins, spread):
    def make(rng, count):
        return (rng.integers(spread, size=count), rng.normal(size=count)), (bins,)

    return make


class Workload(NamedTuple):
    f: Callable
    in_a_loop: Callable
    in_jax: Callable
    make: Callable


DEPOSIT = deposit, deposit_in_a_loop, deposit_in_jax
TALLY = tally, tally_in_a_loop, tally_in_jax
WORKLOADS = {
    "Particles to a 32³ grid": Workload(*DEPOSIT, particles(32, 32)),
    "All in one of its cells": Workload(*DEPOSIT, particles(32, 2)),
    "Particles to a 256³ grid (403 MB)": Workload(*DEPOSIT, particles(256, 256)),
    "All in one cell of that": Workload(*DEPOSIT, particles(256, 2)),
    "A histogram of 1,000 bins": Workload(*TALLY, samples(1000, 1000)),
    "All in one bin": Workload(*TALLY, samples(1000, 1)),
}


def on_one_thread(call):
    threads, config.threads = config.threads, 1
    call()
    config.threads = threads


def measure(workload, count, rounds):
    import jax
    import numba

    jax.config.update("jax_enable_x64", True)
    arrays, shape = workload.make(np.random.default_rng(0), count)
    target, expected = np.zeros(shape), np.zeros(shape)
    ours = partial(batched(workload.f), *map(Batched.from_arrays, arrays), target)
    serial = partial(numba.njit(workload.in_a_loop), *arrays, expected)
    compiled = jax.jit(workload.in_jax, donate_argnums=len(arrays))
    *given, held = jax.device_put((*arrays, np.zeros(shape)), jax.devices("cpu")[0])

    def in_jax():
        nonlocal held
        held = compiled(*given, held).block_until_ready()

    first, _, _ = map(seconds_of, (ours, serial, in_jax))
    for got in target, np.array(held):
        assert abs(got - expected).max() <= 1e-9 * abs(expected).max()
    calls = ours, partial(on_one_thread, ours), serial, in_jax
    own, *others = best_of(calls, rounds)
    ratios = (f"{other / own:.1f}" for other in others)
    return f"{1e9 * own / count:.1f} ns", *ratios, f"{first:.1f} s"


def rating_error(table, pair, rating):
    return (table[pair[0]] @ table[pair[1]] - rating) ** 2


def measure_gradient(rows, count, rounds):
    """Nanoseconds for each item, for a table of so many rows of 8 numbers."""
    rng = np.random.default_rng(0)
    arrays = rng.integers(rows, size=(count, 2)), rng.normal(size=count)
    f = batched(grad(rating_error), reduce="sum")
    call = partial(f, rng.normal(size=(rows, 8)), *map(Batched.from_arrays, arrays))
    return 1e9 * min(seconds_of(call) for _ in range(1 + rounds)) / count


def main(arguments=None):
    parser = make_parser(__doc__, rounds=7, scales=False)
    parser.add_argument("--items", type=int, default=ITEMS)
    parser.add_argument("--only", default="", help="a part of a workload's name")
    options = parser.parse_args(arguments)
    settings = options.items, options.rounds
    print_table(
        ["For each item", "Faster than: one thread", "Numba", "JAX", "First call"],
        (
            [name, *measure(work, *settings)]
            for name, work in WORKLOADS.items()
            if options.only in name
        ),
    )
    for rows in (1_000, 30_000, 1_000_000) if options.only in "gradient" else ():
        each = measure_gradient(rows, *settings)
        print(f"The gradient by a table of {rows:,} rows: {each:.0f} ns an item")


if __name__ == "__main__":
    main()
