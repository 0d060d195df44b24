"""General eigenvalues and control on the CPU: `python -m benchmarks.eigenvalues`.

`eigvals` is timed beside NumPy's and PyTorch's on the whole stack. The faster counts.
The other functions are timed beside the Python loop, on a part of the items. Every
result is compared with the peer's before it is timed.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from batchify import Batched, batched
from benchmarks.command import make_parser, print_table
from benchmarks.timing import best_of, seconds_of

ITEMS_IN_A_LOOP = 200


class Workload(NamedTuple):
    f: Callable
    shapes: list[tuple[int, ...]]
    count: int
    is_unordered: bool = False
    prepare: Callable = np.asarray


def lqr_cost(a, b):
    return scipy.linalg.solve_discrete_are(a / 2, b, np.eye(len(a)), np.eye(b.shape[1]))


def definite(a):
    return a @ a.mT + np.eye(a.shape[-1])


WORKLOADS = {
    "`eigvals`, n=3": Workload(np.linalg.eigvals, [(3, 3)], 100_000, True),
    "`eigvals`, n=4": Workload(np.linalg.eigvals, [(4, 4)], 100_000, True),
    "`eigvals`, n=8": Workload(np.linalg.eigvals, [(8, 8)], 20_000, True),
    "`roots` of a quartic": Workload(np.roots, [(5,)], 100_000, True),
    "`solve_discrete_are`, 4 states": Workload(lqr_cost, [(4, 4), (4, 2)], 20_000),
    "`sqrtm`, n=3": Workload(scipy.linalg.sqrtm, [(3, 3)], 100_000, prepare=definite),
    "`logm`, n=3": Workload(scipy.linalg.logm, [(3, 3)], 50_000, prepare=definite),
}


def peers_of(workload, arrays, with_torch):
    """The name of each, how many items it does, and its call."""
    if workload.f is not np.linalg.eigvals:
        items = list(zip(*(x[:ITEMS_IN_A_LOOP] for x in arrays), strict=True))
        return [("the loop", len(items), lambda: [workload.f(*item) for item in items])]
    (stack,) = arrays
    peers = [("NumPy", len(stack), partial(np.linalg.eigvals, stack))]
    if with_torch:
        import torch

        call = partial(torch.linalg.eigvals, torch.from_numpy(stack))
        peers.append(("PyTorch", len(stack), lambda: call().numpy()))
    return peers


def assert_agree(ours, theirs, is_unordered):
    ours, theirs = np.asarray(ours)[: len(theirs)], np.asarray(theirs)
    if is_unordered:
        ours, theirs = np.sort(ours), np.sort(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=1e-7, atol=1e-7)


def measure(workload, scale, rounds, with_torch):
    count, rng = max(1, int(scale * workload.count)), np.random.default_rng(0)
    arrays = [workload.prepare(rng.normal(size=(count, *s))) for s in workload.shapes]
    ours = partial(
        batched(workload.f, engine="fused"), *map(Batched.from_arrays, arrays)
    )
    first = seconds_of(ours)
    names, counts, calls = zip(*peers_of(workload, arrays, with_torch), strict=True)
    for call in calls:
        assert_agree(ours(), call(), workload.is_unordered)
    each, *others = best_of([ours, *calls], rounds) / [count, *counts]
    peer, ratio = names[np.argmin(others)], min(others) / each
    return (
        f"{count:,}",
        f"{1e9 * each:,.0f} ns",
        peer,
        f"{ratio:,.1f}",
        f"{first:.1f} s",
    )


def main(arguments=None):
    parser = make_parser(__doc__, rounds=5)
    parser.add_argument("--no-torch", action="store_true")
    options = parser.parse_args(arguments)
    settings = options.scale, options.rounds, not options.no_torch
    print_table(
        ["Items", "For each", "Fastest peer", "Times as fast", "First call"],
        ([name, *measure(work, *settings)] for name, work in WORKLOADS.items()),
    )


if __name__ == "__main__":
    main()
