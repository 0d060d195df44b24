"""What loops, writes and branches cost on the CPU: `python -m benchmarks.control_flow`.

Each row times two functions in turn, and compares both with the plain loop first.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from batchify import Batched, batched, config, scan
from benchmarks import plain_loops as loops
from benchmarks.timing import seconds_of
from benchmarks.workloads import FILTER_STEPS, make_kalman_filter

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


def plain_loops(items):
    """Python's own loops, against the same with `scan` or `while_loop`."""
    series = normal(items(2500), 3), normal(items(2500), 400, 3)
    model, angles = filter_arguments(items(500)), (normal(items(200_000)),)
    for name, function, reference, stacks in [
        ("Kalman filter", loops.filter_by_for, loops.filter_by_scan, model),
        ("`xs.append(x)`", loops.rows_appended, loops.rows_by_scan, series),
        (
            "`xs.append(f(xs[-1]))`",
            loops.rows_from_the_last,
            loops.rows_by_scan,
            series,
        ),
        ("Newton, `while`", loops.newton_by_while, loops.newton_by_while_loop, angles),
        ("Newton, `break`", loops.newton_by_break, loops.newton_by_while_loop, angles),
    ]:
        runs = Run(function, stacks), Run(reference, stacks)
        yield Row(name, *runs)
        yield Row(f"{name}, replay", *runs, "replay")


def writes(items):
    """Writes in place, against `scan`'s own output."""
    for steps in (40, 400, 4000):
        count = items(1_000_000 // steps)
        stacks = normal(count, 3), normal(count, steps, 3)
        order = np.random.default_rng(0).permutation(steps)
        reference = Run(loops.rows_by_scan, stacks)
        yield Row(
            f"`out[k] = x`, {steps:,} rows", Run(loops.rows_assigned, stacks), reference
        )
        shuffled = Run(loops.rows_in_any_order, stacks, (order,))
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


def filter_arguments(count, steps=FILTER_STEPS):
    """``x, zs`` and the model, for each item."""
    (x, *model, zs), _ = make_kalman_filter(np.random.default_rng(0), count, 4, float)
    return x, np.resize(zs, (count, steps, 2)), *model


def shared_loops(items):
    """A shared model, against the same model given to each item."""
    x, zs, *model = filter_arguments(count := items(2000))
    shared = tuple(stack[0] for stack in model)
    repeated = tuple(np.stack([matrix] * count) for matrix in shared)
    yield Row(
        "A recurrence of 1,000 steps, then one product",
        Run(after_a_recurrence, (x,), shared[1:2]),
        Run(after_a_recurrence, (x, repeated[1])),
    )
    yield Row(
        "A Kalman filter of 1,000 steps, n=4",
        Run(loops.filter_by_scan, (x, zs), shared),
        Run(loops.filter_by_scan, (x, zs, *repeated)),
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
    for table in (plain_loops, writes, histograms, shared_loops, untaken_branches)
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


def measure(row, repeats):
    """The best nanoseconds for one item, of the function and of its reference."""
    calls = [checked_call(run, row.engine) for run in (row.measured, row.reference)]
    rounds = [list(map(seconds_of, calls)) for _ in range(repeats)]
    return 1e9 * np.min(rounds, axis=0) / len(row.measured.stacks[0])


def print_ratios(table, scale, repeats):
    print(f"\n{table.__doc__}\n")
    print("| Case | ns per item | Reference | Ratio |\n| --- | --: | --: | --: |")
    for row in table(lambda count: max(round(count * scale), 2)):
        ours, reference = measure(row, repeats)
        figures = f"{ours:,.1f} | {reference:,.1f} | {ours / reference:.2f}"
        print(f"| {row.name} | {figures} |", flush=True)


def first_call(function, stacks, repeats):
    """The best seconds to trace, compile and run, with an empty disk cache."""
    times, arguments = [], list(map(Batched.from_arrays, stacks))
    usual = config.cache_dir
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as config.cache_dir:
            times.append(seconds_of(partial(batched(function), *arguments)))
    config.cache_dir = usual
    return min(times)


def print_first_calls(repeats):
    print("\nSeconds for the first call, on 8 items.\n")
    print("| Steps | Filter, `for` | Filter, `scan` | `xs.append(x)` | `out[k] = x` |")
    print("| --: | --: | --: | --: | --: |")
    for steps in (100, 1000, 10_000):
        model, series = filter_arguments(8, steps), (normal(8, 3), normal(8, steps, 3))
        runs = [(f, model) for f in (loops.filter_by_for, loops.filter_by_scan)]
        runs += [(f, series) for f in (loops.rows_appended, loops.rows_assigned)]
        times = (f"{first_call(*run, repeats):.2f}" for run in runs)
        print(f"| {steps:,} | {' | '.join(times)} |", flush=True)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*TABLES, "first_calls"]
    parser.add_argument("--tables", nargs="+", choices=names, default=names)
    parser.add_argument("--repeats", type=int, default=25)
    parser.add_argument("--scale", type=float, default=1, help="of the batch sizes")
    options = parser.parse_args(argv)
    config.threads = 1
    for name in options.tables:
        if name in TABLES:
            print_ratios(TABLES[name], options.scale, options.repeats)
        else:
            print_first_calls(min(options.repeats, 3))


if __name__ == "__main__":
    main()
