"""What loops, writes and branches cost on the CPU: `python -m benchmarks.control_flow`.

Each row times two functions in turn, and compares both with the plain loop first.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from batchify import Batched, batched, config, scan
from benchmarks.workloads import kalman, make_kalman_filter

_CHECKED_ITEMS = 3


class Run(NamedTuple):
    """A function of one item. Arrays in `stacks` have the items along axis 0."""

    function: Callable
    stacks: tuple
    shared: tuple = ()


class Row(NamedTuple):
    name: str
    measured: Run
    reference: Run
    engine: str = "fused"


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def smooth(x, z):
    return 0.9 * x + 0.1 * z


def rows_by_scan(x, zs):
    return scan(lambda x, z: (smooth(x, z),) * 2, x, zs)[1]


def rows_at_the_counter(x, zs):
    def step(state, k):
        out, x = state
        out[k] = x = smooth(x, zs[k])
        return (out, x), None

    return scan(step, (np.zeros(zs.shape), x), np.arange(len(zs)))[0][0]


def rows_in_any_order(x, zs, order):
    def step(state, k):
        out, x = state
        out[order[k]] = x = smooth(x, zs[k])
        return (out, x), None

    return scan(step, (np.zeros(zs.shape), x), np.arange(len(zs)))[0][0]


def writes(items):
    """Writes in place, against `scan`'s own output."""
    for steps in (40, 400, 4000):
        count = items(1_000_000 // steps)
        stacks = normal(count, 3), normal(count, steps, 3)
        order = np.random.default_rng(0).permutation(steps)
        reference = Run(rows_by_scan, stacks)
        yield Row(
            f"`out[k] = x`, {steps:,} rows", Run(rows_at_the_counter, stacks), reference
        )
        shuffled = Run(rows_in_any_order, stacks, (order,))
        yield Row(f"`out[order[k]] = x`, {steps:,} rows", shuffled, reference)


def histogram(bins, weights, *, length):
    counts = np.zeros(length)
    np.add.at(counts, bins, weights)
    return counts


def no_histogram(bins, weights, *, length):
    return np.full(length, weights[0])


def histograms(items):
    """100 updates by `np.add.at`, against only filling the bins."""
    for length in (10, 100, 1000, 10_000):
        count = items(4_000_000 // (length + 200))
        bins = np.random.default_rng(0).integers(length, size=(count, 100))
        stacks = bins, normal(count, 100)
        runs = (
            Run(partial(f, length=length), stacks) for f in (histogram, no_histogram)
        )
        yield Row(f"{length:,} bins", *runs)


def after_a_recurrence(x, F):
    P, _ = scan(lambda P, _: (F @ P @ F.T + np.eye(4), None), np.eye(4), length=1000)
    return P @ x


def kalman_means(x, zs, P, F, Q, H, R):
    def step(belief, z):
        return kalman(*belief, F, Q, H, R, z), None

    return scan(step, (x, P), zs)[0][0]


def shared_loops(items):
    """A shared model, against the same model given to each item."""
    count = items(2000)
    (x, *models, zs), _ = make_kalman_filter(np.random.default_rng(0), count, 4, float)
    shared = tuple(model[0] for model in models)
    repeated = tuple(np.stack([model] * count) for model in shared)
    yield Row(
        "A recurrence of 1,000 steps, then one product",
        Run(after_a_recurrence, (x,), shared[1:2]),
        Run(after_a_recurrence, (x, repeated[1])),
    )
    yield Row(
        "A Kalman filter of 1,000 steps, n=4",
        Run(kalman_means, (x, zs), shared),
        Run(kalman_means, (x, zs, *repeated)),
    )


def product(a, b):
    return a @ b


def rare_pinv(a, b):
    return np.linalg.pinv(a) @ b if a[0, 0] > 100 else a @ b


def sign_by_branch(a, b):
    return a @ b if a[0, 0] > 0 else -b


def untaken_branches(items):
    """A `pinv` that no item takes, or a cheap branch, against `a @ b` alone."""
    for n, columns in [(3, ()), (4, ()), (8, ()), (3, (3,)), (4, (4,)), (8, (8,))]:
        count = items(1_000_000 // n**2)
        stacks = normal(count, n, n), normal(count, n, *columns) + 1
        shape = f"n={n}, `b` a {'matrix' if columns else 'vector'}"
        runs = Run(rare_pinv, stacks), Run(product, stacks)
        yield Row(f"`pinv`, {shape}", *runs)
        if n == 4:
            yield Row(f"`pinv`, {shape}, replay", *runs, "replay")
            yield Row(f"`a @ b` or `-b`, {shape}", Run(sign_by_branch, stacks), runs[1])


TABLES = {
    table.__name__: table
    for table in (writes, histograms, shared_loops, untaken_branches)
}


def checked_call(run, engine):
    """The batched call, once some of its items have matched the plain loop."""
    arguments = *map(Batched.from_arrays, run.stacks), *run.shared
    call = partial(batched(run.function, engine=engine), *arguments)
    result = call()
    for i in np.linspace(0, len(result) - 1, _CHECKED_ITEMS).astype(int):
        wanted = run.function(*(stack[i] for stack in run.stacks), *run.shared)
        np.testing.assert_allclose(result[i], wanted, rtol=1e-8, atol=1e-10)
    return call


def seconds(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def measure(row, repeats):
    """The best nanoseconds for one item, of the function and of its reference."""
    calls = [checked_call(run, row.engine) for run in (row.measured, row.reference)]
    rounds = [list(map(seconds, calls)) for _ in range(repeats)]
    return 1e9 * np.min(rounds, axis=0) / len(row.measured.stacks[0])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--repeats", type=int, default=25)
    parser.add_argument("--scale", type=float, default=1, help="of the batch sizes")
    options = parser.parse_args(argv)
    config.threads = 1
    for name in options.tables:
        print(f"\n{TABLES[name].__doc__}\n")
        print("| Case | ns per item | Reference | Ratio |\n| --- | --: | --: | --: |")
        for row in TABLES[name](lambda count: max(round(count * options.scale), 2)):
            ours, reference = measure(row, options.repeats)
            figures = f"{ours:,.1f} | {reference:,.1f} | {ours / reference:.2f}"
            print(f"| {row.name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
