"""Loops and sums over part of an axis, whose ends may be counters of outer loops."""

from collections.abc import Callable, Iterator

from batchify._kernel.builder import bounds
from batchify._kernel.indexing import At, Position, is_below
from batchify._kernel.scalars import Scalar, select
from batchify._kernel.sums import fold
from batchify._kernel.tensors import Stored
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
