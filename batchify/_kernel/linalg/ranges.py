"""The loops of factorisations: over part of an axis, over pairs, and skipped blocks.

The ends of a part may be the counters of outer loops.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

from batchify._kernel.builder import bounds
from batchify._kernel.indexing import At, Position, is_below
from batchify._kernel.scalars import Scalar, select
from batchify._kernel.sums import fold
from batchify._kernel.tensors import Stored, Tensor
from batchify._kernel.workspace import Workspace

_LONGEST_PLAIN_SUM = 128


def tasks_for(w: Workspace, target: Stored, count: int) -> Iterator[At]:
    """This thread's part of ``range(count)``: all, if `target` is the thread's own."""
    return w.range(count) if target.array.space == "private" else w.tasks(count)


def tasks_between(w: Workspace, start: At, stop: At) -> Iterator[At]:
    """This thread's part of ``range(start, stop)``."""
    if w.team_size == 1:
        yield from w.range(start, stop)
        return
    for k in w.tasks(bounds(stop)[1]):
        with w.when(~is_below(w.builder, k, start) & is_below(w.builder, k, stop)):
            yield k


def pairs(w: Workspace, n: int) -> Iterator[tuple[At, At]]:
    """Every ``p < q < n``, row by row."""
    for p in w.range(n - 1):
        for q in w.range(p + 1, n):
            yield p, q


def sweep_steps(w: Workspace, a: Tensor) -> int:
    """For `Workspace.operation`: about the work of rotating all columns of `a` once."""
    if w.team_size > 1:  # The matrix is not in registers: unrolling would gain nothing.
        return sys.maxsize
    return a.size * a.shape[1] * (8 if a.dtype.kind == "c" else 2)


def skipped_unless(w: Workspace, needed: Scalar) -> AbstractContextManager[None]:
    """For a block that is harmless anyway. Threads must all reach its barriers."""
    return w.when(needed) if w.team_size == 1 else nullcontext()


def sum_between(
    w: Workspace,
    start: At,
    stop: int,
    zero: Scalar,
    add: Callable[[At, Scalar], Scalar],
) -> Scalar:
    """``total = add(i, total)`` for each i, in groups if there are many."""
    if stop > _LONGEST_PLAIN_SUM:

        def step(position: Position, totals: list[Scalar]) -> list[Scalar]:
            (i,), (total,) = position, totals
            return [select(is_below(w.builder, i, start), total, add(i, total))]

        return fold(w, (stop,), [zero], step, adds=True)[0]
    total = w.variable(zero)
    for i in w.range(start, stop):
        total[()] = add(i, total[()])
    return total[()]
