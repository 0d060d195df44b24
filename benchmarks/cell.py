"""One cell of the table: a workload at one size and dtype, with data and answers."""

import copy
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.workloads import WORKLOADS, Bar

_DISTINCT_ITEMS = 2039  # A prime, so that repeats do not line up with a kernel's tiles.
_DISTINCT_BYTES = 4 << 20
_CHECKED_ITEMS = 8
_TOLERANCE = {"float32": 1e-3, "float64": 1e-10}


class NotApplicableError(Exception):
    """This contender has no version of this workload."""


class Entry(NamedTuple):
    """A contender, ready to run one cell.

    Attributes:
        call: Does the work that is timed.
        arrays: Turns what `call` returned into stacked NumPy or CuPy arrays.
        wait: Blocks until that result is ready, if it is made on a stream of its own.
        items: How many items `call` handles, if not all.
        note: Returns a remark for the table, such as the engine that ran.
    """

    call: Callable
    arrays: Callable = tuple
    wait: Callable = lambda result: None
    items: int | None = None
    note: Callable = str


def map_arrays(function, struct):
    if isinstance(struct, tuple):
        return tuple(map_arrays(function, part) for part in struct)
    if dataclasses.is_dataclass(struct):
        return type(struct)(*map_arrays(function, tuple(vars(struct).values())))
    return function(struct)


def leaves(struct):
    found = []
    map_arrays(found.append, struct)
    return found


def computed_leaves(result):
    """The arrays of a result, without the one that `update` passes through."""
    return [result.C, result.foo.B] if isinstance(result, Bar) else leaves(result)


class Cell:
    """A few thousand random items, repeated on the device to fill a large batch."""

    def __init__(self, name, n, dtype, device, traffic):
        self.name, self.n, self.dtype, self.device = name, n, dtype, device
        self.workload = WORKLOADS[name]
        self.function = self.workload.load()
        rng = np.random.default_rng(0)
        self.sample, self.host_shared = self.workload.make(rng, 1, n, np.dtype(dtype))
        moved = leaves(self.sample) + computed_leaves(self.loop_item(0))
        self.item_bytes = sum(array.nbytes for array in moved)
        fixed = self.workload.items
        self.count = fixed[device.name] if fixed else max(1, traffic // self.item_bytes)
        fitting = _DISTINCT_BYTES // self.item_bytes | 1
        self.distinct = min(_DISTINCT_ITEMS, fitting, self.count)
        self.sample, _ = self.workload.make(rng, self.distinct, n, np.dtype(dtype))

        xp = device.xp
        repeats = xp.arange(self.count) % self.distinct
        self.batched = map_arrays(lambda x: xp.asarray(x)[repeats], self.sample)
        self.shared = map_arrays(xp.asarray, self.host_shared)
        self._answers = {}

    def shortened(self):
        """With fewer items, if a contender that stores each step would take minutes."""
        short = copy.copy(self)
        if self.device.name == "cpu" and self.workload.slow_items:
            short.count = self.workload.slow_items
            short.batched = map_arrays(lambda x: x[: short.count], self.batched)
        return short

    def loop_item(self, index):
        item = map_arrays(lambda stack: stack[index], self.sample)
        return self.function(*item, *self.host_shared)

    def check(self, results):
        """Compare items from the first to the last with the plain loop, or raise."""
        positions = np.linspace(0, len(results[0]) - 1, _CHECKED_ITEMS).astype(int)
        rows = [self._answer(position % self.distinct) for position in positions]
        wanted = [np.stack(column) for column in zip(*rows, strict=True)]
        taken = self.device.xp.asarray(positions)
        found = [self.device.to_host(result[taken]) for result in results]
        types = [[(x.shape, x.dtype) for x in side] for side in (found, wanted)]
        if types[0] != types[1]:
            raise AssertionError(f"returned {types[0]}, but the loop gives {types[1]}")
        invariants = self.workload.invariants
        for got, want in zip(invariants(*found), invariants(*wanted), strict=True):
            error = np.abs(got - want).max() / np.abs(want).max()
            if not error <= _TOLERANCE[self.dtype]:
                raise AssertionError(f"differs from the loop by {error:.1e}")

    def _answer(self, index):
        if index not in self._answers:
            self._answers[index] = computed_leaves(self.loop_item(index))
        return self._answers[index]
