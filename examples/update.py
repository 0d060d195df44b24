"""Write a function for one struct of small matrices, and run it on many.

python examples/update.py [--items 100000] [--device cuda]
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np

from batchify import Batched, batched


@dataclass
class Foo:
    A: np.ndarray
    B: np.ndarray


@dataclass
class Bar:
    C: np.ndarray
    foo: Foo


@batched
def update(bar: Bar) -> Bar:
    C = bar.foo.A @ bar.C
    return Bar(C, Foo(bar.foo.A, bar.foo.B @ C))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    matrices = np.random.default_rng(0).normal(size=(options.items, 3, 4, 4))
    items = [Bar(C, Foo(A, B)) for A, B, C in matrices]
    bars = Batched.from_list(items, device=options.device)
    print(bars, update.explain(bars), sep="\n\n")

    update(bars)  # The first call compiles.
    start = time.perf_counter()
    out = update(bars)
    last = out[-1]  # A Bar of NumPy arrays. Reading it waits for a GPU.
    batched_seconds = time.perf_counter() - start

    start = time.perf_counter()
    looped = [update(bar) for bar in items]  # With no Batched, it is a plain function.
    loop_seconds = time.perf_counter() - start

    expected = np.stack([bar.foo.B for bar in looped])
    np.testing.assert_allclose(out.foo.B, expected, atol=1e-12)
    print(f"\nThe last item's foo.B:\n{last.foo.B}")
    print(f"\nAll {len(out):,} items match the plain loop.")
    print(f"batched: {batched_seconds * 1e3:.1f} ms, loop: {loop_seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
