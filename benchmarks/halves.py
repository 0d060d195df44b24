"""Memory-bound work in half precision against float32: `python -m benchmarks.halves`.

The inputs are several times the size of a processor's cache, and the result is written
into a batch that exists. bfloat16 needs ml_dtypes.
"""

from functools import partial

import ml_dtypes
import numpy as np

from batchify import Batched, batched
from benchmarks.command import make_parser, print_table
from benchmarks.timing import best_of

ELEMENTS = 1 << 25  # Of each input.
DTYPES = np.float32, np.float16, ml_dtypes.bfloat16


def add(x, y):
    return x + y


def blend(x, y):
    return 0.75 * x + 0.25 * y


def dot(x, y):
    return x.dot(y)


def squared_distance(x, y):
    return np.sum((x - y) ** 2)


# Each function, and the shape of its two arguments. Every rounding to a half costs two
# conversions, so the last two, which round more often, wait less for memory.
WORKLOADS = {
    "Add two numbers": (add, ()),
    "Dot product of two vectors of 128": (dot, (128,)),
    "Blend two pixels of 4 channels": (blend, (4,)),
    "Distance of two vectors of 128": (squared_distance, (128,)),
}


def prepare(f, arrays, dtype):
    """A call that is ready to time, and whose first items are right."""
    function = batched(f, engine="fused")
    inputs = [Batched.from_arrays(x.astype(dtype)) for x in arrays]
    result = function(*inputs)
    for i in range(8):
        # The loop would add up bfloat16 term by term, and so less exactly than we do.
        expected = f(*(x[i].astype(np.float32) for x in inputs))
        np.testing.assert_allclose(result[i].astype(np.float32), expected, rtol=0.02)
    return partial(function.into, result, *inputs)


def main(arguments=None):
    options = make_parser(__doc__, rounds=10).parse_args(arguments)
    rng = np.random.default_rng(0)

    def row(name):
        f, shape = WORKLOADS[name]
        count = max(int(options.scale * ELEMENTS / np.prod(shape)), 8)
        arrays = rng.random((2, count, *shape), np.float32)
        calls = [prepare(f, arrays, dtype) for dtype in DTYPES]
        single, *halves = best_of(calls, options.rounds)
        speedups = (f"{single / seconds:.2f} times as fast" for seconds in halves)
        return name, f"{1e3 * single:.1f} ms", *speedups

    print_table(["float32", "float16", "bfloat16"], map(row, WORKLOADS))


if __name__ == "__main__":
    main()
