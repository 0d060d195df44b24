"""Packs arrays into one buffer, reusing the space of those that are finished with."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from batchify._kernel.ir import Array, Op, Statement, Store, walk


class MemoryPlan(NamedTuple):
    """Offsets are sums of the given sizes, so they keep any common alignment."""

    offsets: dict[Array, int]
    total: int


def lifetimes(body: Sequence[Statement]) -> dict[Array, range]:
    """The top-level statements during which each array holds something.

    Operands are taken to be copied in before the first, and out after the last.
    """
    first: dict[Array, int] = {}
    last: dict[Array, int] = {}
    for time, outer in enumerate(body):
        for statement in walk([outer]):
            if isinstance(statement, Op | Store) and (array := statement.array):
                first.setdefault(array, -1 if array.space == "input" else time)
                last[array] = len(body) if array.space == "output" else time
    return {array: range(first[array], last[array] + 1) for array in first}


def assign_offsets(body: Sequence[Statement], sizes: Mapping[Array, int]) -> MemoryPlan:
    """Place the arrays of `sizes`, all of which `body` uses, largest first."""
    alive = lifetimes(body)
    offsets: dict[Array, int] = {}
    for array in sorted(sizes, key=lambda a: (-sizes[a], alive[a].start)):
        taken = sorted(
            (start, start + sizes[other])
            for other, start in offsets.items()
            if overlap(alive[array], alive[other])
        )
        offset = 0
        for start, stop in taken:
            if offset + sizes[array] <= start:
                break
            offset = max(offset, stop)
        offsets[array] = offset
    total = max((start + sizes[array] for array, start in offsets.items()), default=0)
    return MemoryPlan(offsets, total)


def overlap(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop
