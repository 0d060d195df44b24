"""How to time work on each device, and how fast the device can copy and multiply."""

import functools
import os
import platform
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import batchify
from benchmarks.cell import Entry
from benchmarks.peak import fused_multiply_adds, reads
from benchmarks.timing import wait_for_idle_threads

_MAX_SAMPLES = 15


class Device:
    def median_seconds(self, entry, budget):
        """The median time of a warm call. One that overruns `budget` is timed once."""
        started = time.perf_counter()
        samples = [self.seconds(entry, 1)]
        calls = self.calls_per_sample(samples[0])
        while time.perf_counter() - started < budget and len(samples) < _MAX_SAMPLES:
            samples.append(self.seconds(entry, calls))
        return statistics.median(samples[1:] or samples)

    def best_seconds(self, call, budget):
        """A limit is the best that the machine did, not what it does as a rule."""
        entry, started = Entry(call), time.perf_counter()
        samples = [self.seconds(entry, 1), self.seconds(entry, 1)]
        while time.perf_counter() - started < budget:
            samples.append(self.seconds(entry, self.calls_per_sample(samples[1])))
        return min(samples)

    def bandwidth(self, traffic):
        """Bytes moved per second, by a copy or by only reading, whichever is more."""
        both = self.xp.ones(traffic // 16 * 2)
        source, target = both.reshape(2, -1)
        calls = lambda: self.copy(target, source), lambda: self.read(both)
        return both.nbytes / min(self.best_seconds(call, 0.1) for call in calls)


class Cpu(Device):
    name = "cpu"
    xp = np
    default_megabytes = 256
    default_budget = 0.4
    peak_steps, peak_budget = 4_000_000, 1.0
    to_host = staticmethod(np.asarray)

    def __init__(self):
        self.threads = batchify.config.threads
        self._pool, self._read = ThreadPoolExecutor(self.threads), reads()

    def describe(self):
        model = platform.processor() or platform.machine()
        info = Path("/proc/cpuinfo")
        for line in info.read_text().splitlines() if info.exists() else ():
            if line.startswith("model name"):
                model = line.partition(":")[2].strip()
        return f"{model}, {self.threads} threads"

    def seconds(self, entry, calls):
        started = time.perf_counter()
        for _ in range(calls):
            entry.wait(entry.call())
        return (time.perf_counter() - started) / calls

    def calls_per_sample(self, seconds):
        return 1

    def copy(self, target, source):
        parts = (np.array_split(x, self.threads) for x in (target, source))
        list(self._pool.map(np.copyto, *parts))

    def read(self, source):
        list(self._pool.map(self._read, np.array_split(source, self.threads)))

    @functools.cache  # noqa: B019 - A device lasts as long as the process.
    def peak_flops(self, dtype):
        run, steps = fused_multiply_adds(dtype), [self.peak_steps] * self.threads
        seconds = self.best_seconds(
            lambda: list(self._pool.map(run, steps)), self.peak_budget
        )
        return self.threads * run(self.peak_steps) / seconds

    def synchronize(self):
        """Nothing is queued on a CPU."""

    def settle(self):
        wait_for_idle_threads()


class Cuda(Device):
    name = "cuda"
    default_megabytes = 1000
    default_budget = 0.1
    peak_size = 4096

    def __init__(self):
        os.environ["CUDA_CACHE_DISABLE"] = "1"  # The driver's cache hides compiles.
        import cupy

        self.xp, self.to_host, self.copy = cupy, cupy.asnumpy, cupy.copyto

    def describe(self):
        cuda = self.xp.cuda
        return cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode()

    def seconds(self, entry, calls):
        cuda = self.xp.cuda
        start, end = cuda.Event(), cuda.Event()
        self.synchronize()
        start.record()
        for _ in range(calls):
            result = entry.call()
        entry.wait(result)
        end.record()
        end.synchronize()
        return cuda.get_elapsed_time(start, end) / 1e3 / calls

    def read(self, source):
        source.max()

    @functools.cache  # noqa: B019 - A device lasts as long as the process.
    def peak_flops(self, dtype):
        """That of one large product, since cuBLAS has the tensor cores too."""
        n = self.peak_size
        a, b, out = (self.xp.ones((n, n), dtype) for _ in range(3))
        return 2 * n**3 / self.best_seconds(lambda: self.xp.matmul(a, b, out=out), 0.5)

    def calls_per_sample(self, seconds):
        """Enough calls in a row that the first launch's latency does not count."""
        return max(1, min(16, int(8e-3 / seconds)))

    def synchronize(self):
        self.xp.cuda.Device().synchronize()

    def settle(self):
        self.synchronize()
        self.xp.get_default_memory_pool().free_all_blocks()


DEVICES = {"cpu": Cpu, "cuda": Cuda}
