"""Elementary functions against NumPy on one thread: `python -m benchmarks.elementary`.

Both write into an array that exists already. Times are the thread's own CPU time, the
best of several rounds, so other work on the machine hardly counts.
"""

import time
from functools import partial

import numpy as np
import scipy.special

from batchify import Batched, batched, config
from benchmarks.command import make_parser, print_table

ITEMS = 1 << 18
DTYPES = np.float32, np.float64
WIDE, UNIT, POSITIVE = (-10, 10), (-1, 1), (0.01, 100)
# The range of each argument.
RANGES = {
    **dict.fromkeys(("exp", "exp2", "expm1", "sinh", "cosh", "tanh"), (WIDE,)),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "sqrt"), (POSITIVE,)),
    **dict.fromkeys(("sin", "cos", "tan", "arctan", "arcsinh", "cbrt"), (WIDE,)),
    **dict.fromkeys(("arcsin", "arccos", "arctanh"), (UNIT,)),
    "arccosh": ((1, 100),),
    "power": (POSITIVE, WIDE),
    **dict.fromkeys(("arctan2", "hypot", "nextafter"), (WIDE, WIDE)),
    **dict.fromkeys(("fmod", "remainder", "floor_divide"), ((-100, 100), WIDE)),
    **dict.fromkeys(("erf", "erfc"), ((-4, 4),)),
    "gammaln": ((0.01, 20),),
}


def seconds_of(call):
    start = time.thread_time()
    call()
    return time.thread_time() - start


def measure(name, dtype, rounds):
    """Our nanoseconds for an element, and NumPy's or SciPy's."""
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(*ends, ITEMS).astype(dtype) for ends in RANGES[name]]
    result = np.empty(ITEMS, dtype)
    function = batched(lambda *xs: ufunc(*xs), engine="fused")
    ours = partial(function.into, *map(Batched.from_arrays, [result, *arrays]))
    theirs = partial(ufunc, *arrays, out=result)
    ours()
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(result, ufunc(*arrays), rtol=32 * eps, atol=8 * eps)
    times = [(seconds_of(ours), seconds_of(theirs)) for _ in range(rounds)]
    return 1e9 * np.min(times, axis=0) / ITEMS


def main(arguments=None):
    parser = make_parser(__doc__, rounds=40, scales=False)
    parser.add_argument("names", nargs="*", help="the default is all functions")
    options = parser.parse_args(arguments)
    config.threads, ratios = 1, []

    def row(name):
        cells = [f"`{name}`"]
        for dtype in DTYPES:
            ours, theirs = measure(name, dtype, options.rounds)
            ratios.append(theirs / ours)
            cells += f"{ours:.2f} ns", f"{theirs / ours:.2f}"
        return cells

    columns = "float32", "Times NumPy's speed", "float64", "Times NumPy's speed"
    print_table(columns, map(row, options.names or RANGES))
    print(f"\nLeast {min(ratios):.2f}, median {np.median(ratios):.2f}.")


if __name__ == "__main__":
    main()
