"""Substitution, with each lane holding its columns of the solution."""

from collections.abc import Iterator

from batchify._kernel.builder import BOOL
from batchify._kernel.indexing import At, is_below
from batchify._kernel.scalars import Scalar, fma
from batchify._kernel.tensors import Stored, Tensor, elementwise
from batchify._kernel.tiling import ceil_div, vector_length
from batchify._kernel.workspace import Workspace

_ROWS_AT_ONCE = 4


def triangular_solve(
    w: Workspace, a: Tensor, b: Tensor, x: Stored, *, lower: bool, unit_diagonal: bool
) -> None:
    n, count = b.shape
    if not lower:
        backwards = range(n - 1, -1, -1)
        a = a.slice([backwards, backwards])
        b, x = b.slice([backwards, range(count)]), x.slice([backwards, range(count)])
    scales = None
    if not unit_diagonal:
        diagonal = a.view((n,), lambda p: p * 2)
        scales = w.copy(elementwise(lambda pivot: 1 / pivot, a.dtype, diagonal))

    with w.operation(n * n * max(count, w.lanes) // 2):
        for left, width, own in _column_blocks(w, count, a.dtype.itemsize):
            columns = b.view((n, width), lambda p, left=left: (p[0], left + p[1]))  # type: ignore[misc]
            solved = _substitute(w, a, columns, scales)
            for j in range(width):
                with w.when(own & is_below(w.builder, left + j, count)):
                    for i in w.range(n):
                        x[i, left + j] = solved[i, j]


def _column_blocks(
    w: Workspace, count: int, itemsize: int
) -> Iterator[tuple[At, int, Scalar]]:
    if w.lanes == 1:
        for left, width in w.blocks(count, min(w.schedule.block[1], 3)):
            yield left, width, w.constant(True, BOOL)
    else:
        width = min(ceil_div(count, w.lanes), vector_length(itemsize))
        for task, own in w.shares(ceil_div(count, width)):
            yield task * width, width, own


def _substitute(w: Workspace, a: Tensor, b: Tensor, scales: Tensor | None) -> Stored:
    """Solves a few rows at a time, so that each load serves several multiply-adds."""
    n, width = b.shape
    x = w.private(b.shape, b.dtype)
    for top, height in w.blocks(n, _ROWS_AT_ONCE):
        block = [(i, j) for i in range(height) for j in range(width)]
        rest = w.private((height, width), b.dtype)
        for i, j in block:
            rest[i, j] = b[top + i, j]
        for k in w.range(top):
            for i, j in block:
                rest[i, j] = fma(-a[top + i, k], x[k, j], rest[i, j])
        for i, j in block:
            for near in range(i):
                rest[i, j] = fma(-a[top + i, top + near], rest[near, j], rest[i, j])
            if scales is not None:
                rest[i, j] *= scales[top + i]
            x[top + i, j] = rest[i, j]
    return x
