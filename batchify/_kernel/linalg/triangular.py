"""Substitution, with each thread holding its columns of the solution."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

from batchify._ir import BOOL, ceil_div
from batchify._kernel.indexing import At, divide, is_below
from batchify._kernel.ir import Op
from batchify._kernel.linalg.matrices import diagonal_of
from batchify._kernel.scalars import Scalar, fma
from batchify._kernel.tensors import Stored, Tensor, elementwise
from batchify._kernel.workspace import Workspace

T = TypeVar("T", bound=Tensor)

_ROWS_AT_ONCE = 4
_BYTES_PER_THREAD = 320


def triangular_solve(
    w: Workspace, a: Tensor, b: Tensor, x: Stored, *, lower: bool, unit_diagonal: bool
) -> None:
    n, count = b.shape
    room = count + (x.slack if count > 1 else 0)
    if not lower:  # With its rows and columns reversed, it is a lower one.
        backwards = range(n - 1, -1, -1)
        a = a.slice([backwards, backwards])
        b, x = b.slice([backwards, range(count)]), x.slice([backwards, range(count)])
    scales = None
    if not unit_diagonal:
        scales = w.copy(elementwise(lambda pivot: 1 / pivot, a.dtype, diagonal_of(a)))

    with w.operation(n * n * max(count, w.team_size) // 2):
        if w.team_size > 1 and not w.unrolled:
            # A loop cannot index registers, and shared memory is the next best place.
            for j in w.tasks(count):
                _substitute(w, a, _columns(b, j, 1), _columns(x, j, 1), scales)
            return
        for left, width, own in _column_blocks(w, count, n * a.dtype.itemsize):
            solved = w.private((n, width), b.dtype)
            _substitute(w, a, _columns(b, left, width), solved, scales)
            # Columns that are stored under one condition can go as one vector.
            groups: dict[Op, list[int]] = defaultdict(list)
            for j in range(width):
                groups[(own & is_below(w.builder, left + j, room)).re].append(j)
            for condition, together in groups.items():
                with w.builder.when(condition):
                    for i in w.range(n):
                        for j in together:
                            x[i, left + j] = solved[i, j]


def _column_blocks(
    w: Workspace, count: int, column_bytes: int
) -> Iterator[tuple[At, int, Scalar]]:
    """This thread's blocks: the first column, the width, and whether it is its own."""
    if w.team_size == 1:
        for left, width in w.blocks(count, min(w.schedule.block[1], 3)):
            yield left, width, w.constant(True, BOOL)
    else:
        fitting = max(1, _BYTES_PER_THREAD // column_bytes)
        turns = ceil_div(count, w.team_size * fitting)
        width = ceil_div(count, w.team_size * turns)
        for task, own in w.shares(ceil_div(count, width)):
            yield task * width, width, own


def _columns(matrix: T, left: At, width: int) -> T:
    return matrix.view((matrix.shape[0], width), lambda p: (p[0], left + p[1]))


def _substitute(
    w: Workspace, a: Tensor, b: Tensor, x: Stored, scales: Tensor | None
) -> None:
    """Solves a few rows at a time, so that each load serves several multiply-adds."""
    n, width = b.shape
    terms = _ROWS_AT_ONCE if w.team_size > 1 else 1  # Per step, for wide loads of `a`.
    for top, height in w.blocks(n, _ROWS_AT_ONCE):
        block = [(i, j) for i in range(height) for j in range(width)]
        rest = w.private((height, width), b.dtype)
        for i, j in block:
            rest[i, j] = b[top + i, j]
        for step in w.range(divide(w.builder, top, terms)[0]):
            for k in (step * terms + term for term in range(terms)):
                for i, j in block:
                    rest[i, j] = fma(-a[top + i, k], x[k, j], rest[i, j])
        for i, j in block:
            for near in range(i):
                rest[i, j] = fma(-a[top + i, top + near], rest[near, j], rest[i, j])
            if scales is not None:
                rest[i, j] *= scales[top + i]
            x[top + i, j] = rest[i, j]
