"""The OpenCL kernel beside other libraries: `python -m benchmarks.opencl`.

The Kalman step is timed beside JAX, PyTorch and NumPy on the CPU, which is a fair match
for PoCL. A mean squared error with its gradient is timed beside PyOpenCL's own array
operations on the same device. The fastest peer counts. Every result is checked first.
"""

import os
from functools import partial

import numpy as np
import pyopencl.array as cl_array

from batchify import Batched, batched, value_and_grad
from benchmarks.cell import Cell
from benchmarks.command import make_parser, print_table
from benchmarks.contenders import LIBRARIES
from benchmarks.devices import Cpu
from benchmarks.timing import best_of, seconds_of

KALMAN_BYTES = 256_000_000
POINTS = 10_000_000


def kalman(dtype, options):
    cell = Cell("kalman", 4, dtype, Cpu(), int(options.scale * KALMAN_BYTES))
    batches = [Batched.from_arrays(x).to(options.device) for x in cell.batched]
    ours = partial(batched(cell.function), *batches)
    yield cell.count, ours
    cell.check([np.asarray(batch) for batch in ours()])
    for name in options.peers:
        entry = LIBRARIES[name].prepare(cell)
        cell.check(entry.arrays(entry.call()))
        yield LIBRARIES[name].title, lambda entry=entry: entry.wait(entry.call())


def squared_error(theta, x, y):
    return (theta[0] * x + theta[1] - y) ** 2


def squared_error_with_arrays(theta, x, y):
    """As an expert would write it: one temporary, and no square that is stored."""
    residual = x.mul_add(theta[0], y, -1)
    residual += theta[1]
    dots = cl_array.dot(residual, residual), cl_array.dot(residual, x)
    total, slope, intercept = (
        part.get() / len(x) for part in (*dots, cl_array.sum(residual))
    )
    return total, 2 * np.array([slope, intercept])


def mean_squared_error(dtype, options):
    count, theta = int(options.scale * POINTS), np.array([1.5, -0.5], dtype)
    points = np.random.default_rng(0).standard_normal((2, count), dtype)
    x, y = (Batched.from_arrays(column).to(options.device) for column in points)
    f = batched(value_and_grad(squared_error), reduce="mean")

    def ours():
        return [total.get() for total in f(theta, x, y)]

    yield count, ours
    on_device = (cl_array.to_device(x.arrays.queue, column) for column in points)
    theirs = partial(squared_error_with_arrays, theta, *on_device)
    for got, expected in zip(ours(), theirs(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-3)
    yield "PyOpenCL's arrays", theirs


WORKLOADS = {
    "`kalman`, n=4": kalman,
    "mean squared error and gradient": mean_squared_error,
}


def measure(steps, rounds):
    """A workload yields the number of items and our call, then each peer's by name."""
    count, ours = next(steps)
    first = seconds_of(ours)
    names, calls = zip(*steps, strict=True)
    each, *others = best_of([ours, *calls], rounds) / count
    peer, ratio = names[np.argmin(others)], min(others) / each
    return f"{count:,}", f"{1e9 * each:,.1f} ns", peer, f"{ratio:.1f}", f"{first:.1f} s"


def main(arguments=None):
    parser, peers = make_parser(__doc__, rounds=7), ["jax", "torch", "numpy"]
    add = parser.add_argument
    add("--device", default="opencl")
    add("--dtypes", nargs="+", default=["float32", "float64"])
    add("--peers", nargs="+", choices=peers, default=peers, help="of the Kalman step")
    options = parser.parse_args(arguments)
    os.environ["POCL_KERNEL_CACHE"] = "0"  # The driver's cache hides compiles.
    device = Batched.from_list([0], device=options.device).arrays.queue.device
    print(f"{device.name}, {device.platform.version}\n")
    print_table(
        ["Items", "For each", "Fastest peer", "Times as fast", "First call"],
        (
            [f"{name}, {dtype}", *measure(workload(dtype, options), options.rounds)]
            for name, workload in WORKLOADS.items()
            for dtype in options.dtypes
        ),
    )


if __name__ == "__main__":
    main()
