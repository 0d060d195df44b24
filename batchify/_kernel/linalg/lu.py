"""Gaussian elimination with partial pivoting.

A matrix counts as singular only if a pivot is exactly zero, so rounding matters. In
``[[3, 6], [1, 2]]`` the last pivot is ``2 - (1/3) * 6``. That is 0 if the product is
rounded, as it is in NumPy, but 1e-16 in a fused multiply-add. So double precision uses
none.

Single precision keeps the fused multiply-add, because NumPy eliminates it in double.
Products rounded to single would give zero pivots in nearly singular matrices that NumPy
solves, as in inverse iteration. A 2 by 2 matrix gets an exact test instead.
"""

from collections.abc import Iterable
from contextlib import nullcontext

import numpy as np

from batchify._ir import ceil_div
from batchify._kernel.builder import bounds
from batchify._kernel.indexing import (
    At,
    divide,
    from_scalar,
    is_below,
    to_int64,
    to_scalar,
)
from batchify._kernel.ir import INDEX_DTYPE
from batchify._kernel.linalg.scaling import magnitude
from batchify._kernel.scalars import Scalar, fma, select
from batchify._kernel.tensors import Stored, Tensor, elementwise
from batchify._kernel.workspace import Workspace

# In single precision, the rounding error of a smaller product may underflow.
_SMALLEST_EXACT_PRODUCT = 2.0**-100


def lu(w: Workspace, a: Tensor, factors: Stored, order: Stored, swaps: Stored) -> None:
    n, builder = a.shape[0], w.builder
    # The row numbers are swapped along with the matrix, as one more column.
    counting = Tensor(
        builder, (n,), INDEX_DTYPE, lambda ps: [to_scalar(builder, i) for (i,) in ps]
    )
    numbers = w.copy(counting)
    w.write(factors, a)
    with w.operation(n**3 // 3):
        for j in w.range(n):
            chosen = _pivot_row(w, factors, j)
            w.put(swaps, (j,), to_int64(builder, chosen))
            w.barrier()
            for k in w.tasks(n):
                factors[j, k], factors[chosen, k] = factors[chosen, k], factors[j, k]
            for _ in w.tasks(1):
                numbers[j], numbers[chosen] = numbers[chosen], numbers[j]
            w.barrier()
            _eliminate(w, factors, j)
    w.write(order, elementwise(lambda i: i.astype(order.dtype), order.dtype, numbers))


def _pivot_row(w: Workspace, factors: Stored, j: At) -> At:
    n = factors.shape[0]
    largest = w.variable(magnitude(factors[j, j]))
    row = w.variable(to_scalar(w.builder, j))
    for i in w.range(j + 1, n):
        size = magnitude(factors[i, j])
        larger = size > largest[()]
        largest[()] = select(larger, size, largest[()])
        row[()] = select(larger, to_scalar(w.builder, i), row[()])
    return from_scalar(row[()], bounds(j)[0], n - 1)


def _eliminate(w: Workspace, factors: Stored, j: At) -> None:
    n = factors.shape[0]
    pivot = factors[j, j]
    scale = select(pivot.equals(0), 1, 1 / pivot)
    # Rows are dealt out to the threads in turn, as in `cholesky.py`.
    first_slot, _ = divide(w.builder, j + 1, w.team_size)
    for slot in w.range(first_slot, ceil_div(n, w.team_size)):
        i = slot * w.team_size + w.row_of_member()
        below = is_below(w.builder, j, i) & is_below(w.builder, i, n)
        with w.when(below) if w.team_size > 1 else nullcontext():
            multiplier = factors[i, j] * scale
            for ks in _spans(w, j + 1, n):
                row = [_reduced(factors, i, j, k, multiplier) for k in ks]
                for k, entry in zip(ks, row, strict=True):
                    factors[i, k] = entry
            factors[i, j] = multiplier
    w.barrier()


def _reduced(factors: Stored, i: At, j: At, k: At, multiplier: Scalar) -> Scalar:
    """Entry k of row i, less `multiplier` times that of the pivot's row j."""
    entry, above = factors[i, k], factors[j, k]
    if entry.real.dtype == np.float64:
        return entry - multiplier * above
    reduced = fma(-multiplier, above, entry)
    if factors.shape[0] > 2:
        return reduced
    is_singular = _products_equal(factors[j, j], entry, above, factors[i, j])
    return select(is_singular, 0, reduced)


def _products_equal(a: Scalar, d: Scalar, b: Scalar, c: Scalar) -> Scalar:
    """Whether ``a * d == b * c`` before rounding, by Kahan's 2 by 2 determinant."""
    product = a * d
    determinant = fma(a, d, -product) - fma(b, c, -product)
    return determinant.equals(0) & (magnitude(product) > _SMALLEST_EXACT_PRODUCT)


def _spans(w: Workspace, start: At, stop: int) -> Iterable[list[At]]:
    """Straight code takes all columns at once, so that they move as vectors."""
    if w.unrolled:
        return [list(w.range(start, stop))]
    return ([k] for k in w.range(start, stop))
