"""Estimates how many registers a thread needs, and how much it would spill.

A pass from the last statement to the first finds which values are live. If they are too
many, a second pass spills as the best possible allocator would.
"""

import heapq
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from batchify._backends.cuda.workload import likely_steps
from batchify._kernel import Kernel
from batchify._kernel.ir import If, Loop, Op, Statement, Store, is_variable, operands

_FOR_VALUES = 230  # Of 255. The others hold addresses and such.


class RegisterUse(NamedTuple):
    peak: int  # The most words alive at once.
    spilled: float  # The words that go to local memory or come back, in one run.


class _Holder(NamedTuple):
    """A value or a variable, and the registers that it takes."""

    key: Hashable
    words: int


class _Step(NamedTuple):
    reads: list[_Holder]
    writes: list[_Holder]
    times: float


def register_use(kernel: Kernel) -> RegisterUse:
    steps = list(_steps(kernel.body, 1))
    upcoming: dict[_Holder, int] = {}  # What is live, and when it is next read.
    next_reads: list[dict[_Holder, int | None]] = []
    alive = peak = 0
    for time in reversed(range(len(steps))):
        reads, writes, _ = steps[time]
        next_reads.append({holder: upcoming.get(holder) for holder in reads + writes})
        alive -= sum(h.words for h in writes if upcoming.pop(h, None) is not None)
        alive += sum(h.words for h in set(reads) if h not in upcoming)
        upcoming.update(dict.fromkeys(reads, time))
        peak = max(peak, alive)
    spilled = _spills(steps, next_reads[::-1]) if peak > _FOR_VALUES else 0
    return RegisterUse(peak, spilled)


def _spills(steps: list[_Step], next_reads: list[dict[_Holder, int | None]]) -> float:
    """The words moved under Belady's rule: spill the value whose next read is last."""
    held: dict[_Holder, int] = {}
    farthest: list[tuple[int, int, _Holder]] = []
    in_memory: set[_Holder] = set()
    used, moved = 0, 0.0
    tickets = itertools.count()  # Settles ties, since holders have no order.
    for (_, writes, times), nexts in zip(steps, next_reads, strict=True):
        in_memory.difference_update(writes)
        for holder, next_read in nexts.items():
            if held.pop(holder, None) is not None:
                used -= holder.words
            elif holder in in_memory:
                moved += holder.words * times
            if next_read is not None:
                held[holder], used = next_read, used + holder.words
                heapq.heappush(farthest, (-next_read, next(tickets), holder))
        while used > _FOR_VALUES:
            negated_read, _, holder = heapq.heappop(farthest)
            if held.get(holder) == -negated_read:  # Else the entry is out of date.
                del held[holder]
                used -= holder.words
                moved += holder.words * times * (holder not in in_memory)
                in_memory.add(holder)
    return moved


def _steps(body: Sequence[Statement], times: float) -> Iterator[_Step]:
    for statement in body:
        reads = [h for op in operands(statement) for h in _holders(op)]
        if isinstance(statement, Op | Store):
            if not (isinstance(statement, Op) and is_variable(statement)):
                yield _Step(reads, _holders(statement), times)
            continue
        yield _Step(reads, [], times)
        if isinstance(statement, If):
            yield from _steps(statement.body, times)
        elif isinstance(statement, Loop):
            # Two passes show what one step keeps for the next. Each counts half.
            half = times * likely_steps(statement) / 2
            yield from list(_steps(statement.body, half)) * 2


def _holders(access: Op | Store) -> list[_Holder]:
    """The registers that hold the result of an operation or of a store."""
    dtype = access.dtype if isinstance(access, Op) else access.array.dtype
    words = max(1, dtype.itemsize // 4)
    if is_variable(access):
        return [_Holder((access.array, access.index), words)]
    is_value = isinstance(access, Op) and access.name != "constant"
    return [_Holder(access, words)] if is_value else []
