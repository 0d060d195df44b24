"""Similarity transforms without rounding, which make eigenvalues better conditioned.

A permutation moves to the corners the diagonal elements that are eigenvalues already,
as all of a triangular matrix's are. Powers of two then bring each of the other rows
near the size of its column. The idea is Parlett and Reinsch's (1969). The sizes include
the diagonal, as James, Langou and Lowery advise (2014).
"""

import math

import numpy as np

from batchify._ir import BOOL, real_dtype
from batchify._kernel.indexing import At, is_same, to_scalar
from batchify._kernel.linalg.matrices import sort_columns
from batchify._kernel.linalg.ranges import skipped_unless
from batchify._kernel.linalg.scaling import magnitude, scale_to
from batchify._kernel.scalars import Scalar, apply, select
from batchify._kernel.tensors import Stored, filled
from batchify._kernel.workspace import Workspace

_MAX_SWEEPS = 100  # To stop early does no harm: the matrix is just less well balanced.
_LARGEST_STEP = 2.0**30
_LEAST_GAIN = 0.95
# How far a row and its column may differ in size. Most matrices are within the first
# ratio, and are left alone: to scale them takes time and gains little.
_RATIO_TO_BEGIN, _RATIO_TO_GO_ON = 8, 2


def balance(w: Workspace, a: Stored, bases: list[Stored], *, scale: bool) -> None:
    """Replace `a` by ``inv(B) @ a @ B``, and multiply each of `bases` by B."""
    n, one = a.shape[0], w.constant(1, real_dtype(a.dtype))
    coupled, places = w.private((n,), one.dtype), w.private((n,), one.dtype)
    w.write(coupled, filled((n,), one))
    any_isolated = _isolate(w, a, coupled, places)
    if scale:
        totals = w.private((n,), one.dtype)
        w.write(totals, filled((n,), one))
        allowed = w.variable(one * _RATIO_TO_BEGIN)
        for _ in w.loop(0, _MAX_SWEEPS):
            changed = w.variable(w.constant(False, BOOL))
            for i in w.range(n):
                needed = _even_out(w, a, bases, coupled, totals, allowed[()], i)
                changed[()] |= needed
                allowed[()] = select(needed, _RATIO_TO_GO_ON, allowed[()])
            w.leave_loop_if(~changed[()])
    w.barrier()
    with skipped_unless(w, any_isolated):
        sort_columns(w, w.copy(places), [a, *bases], descending=False)
        sort_columns(w, w.copy(places), [a.transpose((1, 0))], descending=False)


def _isolate(w: Workspace, a: Stored, coupled: Stored, places: Stored) -> Scalar:
    """Find keys that sort `a` into block triangular form. Say if there is one.

    A row with nothing off the diagonal goes last, and such a column first. Either no
    longer counts as `coupled`, which may free others.
    """
    n, builder = a.shape[0], w.builder
    for i in w.range(n):
        places[i] = to_scalar(builder, i).astype(places.dtype)
    found = w.variable(w.constant(0, places.dtype))
    for _ in w.loop(0, n):
        before = found[()]
        for done in w.range(n):
            i = n - 1 - done
            in_row, in_column = (w.variable(w.constant(False, BOOL)) for _ in range(2))
            for j in w.range(n):
                counts = (coupled[j] > 0) & ~is_same(builder, i, j)
                in_row[()] |= counts & ~a[i, j].equals(0)
                in_column[()] |= counts & ~a[j, i].equals(0)
            free = (coupled[i] > 0) & ~(in_row[()] & in_column[()])
            place = select(in_row[()], found[()] - n, 2 * n - found[()])
            places[i] = select(free, place, places[i])
            coupled[i] = select(free, 0, coupled[i])
            found[()] = select(free, found[()] + 1, found[()])
        w.leave_loop_if(found[()].equals(before))
    return found[()] > 0


def _even_out(
    w: Workspace,
    a: Stored,
    bases: list[Stored],
    coupled: Stored,
    totals: Stored,
    allowed: Scalar,
    i: At,
) -> Scalar:
    """Scale column `i` up and row `i` down, or the reverse. Say if that was needed.

    Only the rows and columns that are still `coupled` count for their sizes. `totals`
    holds each column's factor so far, which must stay far from overflow.
    """
    n = a.shape[0]
    sums = [w.variable(w.constant(0, totals.dtype)) for _ in range(4)]
    for j in w.range(n):
        sizes = magnitude(a[j, i]), magnitude(a[i, j])
        terms = *sizes, *(size * coupled[j] for size in sizes)
        for total, term in zip(sums, terms, strict=True):
            total[()] += term
    whole_column, whole_row, column, row = (total[()] for total in sums)
    is_uneven = (column > allowed * row) | (row > allowed * column)
    needed = w.variable((coupled[i] > 0) & is_uneven)
    w.barrier()
    with skipped_unless(w, needed[()]):
        ratio = apply("minimum", row / column, _LARGEST_STEP)
        power = scale_to(apply("sqrt", apply("maximum", ratio, 1 / _LARGEST_STEP)), 2)
        up, down = power.inverse * 4, power.factor * 0.25
        limit = 2.0 ** (np.finfo(a.dtype).maxexp * 3 // 4)
        needed[()] &= (
            (column * up + row * down < (column + row) * _LEAST_GAIN)
            & (whole_column * up + whole_row * down < math.inf)
            & (totals[i] * up < limit)
            & (totals[i] * up > 1 / limit)
        )
        up, down = select(needed[()], up, 1), select(needed[()], down, 1)
        totals[i] *= up
        for j in w.tasks(n):
            on_diagonal = is_same(w.builder, i, j)
            a[j, i] *= select(on_diagonal, 1, up)
            a[i, j] *= select(on_diagonal, 1, down)
            for basis in bases:
                basis[j, i] *= up
    w.barrier()
    return needed[()]
