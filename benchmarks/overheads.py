"""What a call costs on the CPU besides its kernel: `python -m benchmarks.overheads`."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
import tracemalloc

import numpy as np

from batchify import Batched, batched
from benchmarks.workloads import WORKLOADS, Bar, Foo

_TIME_THE_IMPORT = """
import time, numpy
started = time.perf_counter()
import batchify
print(time.perf_counter() - started)
"""
_TIME_THE_FIRST_CALL = """
import time
from benchmarks.overheads import prepare
f, arguments = prepare({name!r}, {n}, 8)
started = time.perf_counter()
f(*arguments)
print(time.perf_counter() - started)
"""


def prepare(name, n, count):
    workload = WORKLOADS[name]
    stacks, shared = workload.make(np.random.default_rng(0), count, n, np.dtype("f4"))
    return batched(workload.load()), (*map(Batched.from_arrays, stacks), *shared)


def in_new_process(code, cache):
    environment = os.environ | {"BATCHIFY_CACHE_DIR": cache}
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment))


def median_seconds(call, number=1):
    call()
    return statistics.median(timeit.repeat(call, number=number, repeat=9)) / number


def start_up():
    with tempfile.TemporaryDirectory() as cache:
        seconds = [in_new_process(_TIME_THE_IMPORT, cache) for _ in range(5)]
        yield "`import batchify`, after NumPy", f"{statistics.median(seconds):.3f} s"
        for name, n in [("update", 4), ("kalman", 4), ("kalman", 8), ("kalman", 33)]:
            code = _TIME_THE_FIRST_CALL.format(name=name, n=n)
            cold, *cached = (in_new_process(code, cache) for _ in range(4))
            yield (
                f"First call of a process, `{name}`, n={n}",
                f"{cold:.2f} s; {statistics.median(cached):.3f} s from the disk cache",
            )


def calls():
    def seconds(name, count, number=1):
        f, arguments = prepare(name, 4, count)
        return median_seconds(lambda: f(*arguments), number)

    yield "Warm call, `update`, 8 items", f"{1e6 * seconds('update', 8, 2000):.1f} µs"
    growth = seconds("kalman", 3_000_000) / seconds("kalman", 300_000)
    yield "`kalman`, 3,000,000 items against 300,000", f"{growth:.1f} times as long"

    for n, count in [(4, 300_000), (64, 1000)]:
        f, arguments = prepare("kalman", n, count)
        f(*arguments)
        tracemalloc.start()
        results = f(*arguments)
        extra = tracemalloc.get_traced_memory()[1] - sum(x.nbytes for x in results)
        tracemalloc.stop()
        yield f"Memory beyond the results, `kalman`, n={n}", f"{extra / 1e6:.1f} MB"


def packing():
    matrices = np.random.default_rng(0).random((100_000, 3, 4, 4))
    bars = [Bar(C.copy(), Foo(A.copy(), B.copy())) for A, B, C in matrices]

    def by_hand():
        A, B = np.stack([b.foo.A for b in bars]), np.stack([b.foo.B for b in bars])
        return Bar(np.stack([b.C for b in bars]), Foo(A, B))

    ratio = median_seconds(lambda: Batched.from_list(bars)) / median_seconds(by_hand)
    yield "`from_list` against `np.stack` per field", f"{ratio:.2f} times as long"
    batch = Batched.from_list(bars)
    each = 1e6 * median_seconds(batch.to_list) / len(bars)
    yield "`to_list`, for two structs and three arrays", f"{each:.1f} µs an item"


def main():
    print("| What | Cost |\n| --- | --- |")
    for measurements in (start_up, calls, packing):
        for what, cost in measurements():
            print(f"| {what} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
