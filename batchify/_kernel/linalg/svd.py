"""The singular value decomposition, by one-sided Jacobi rotations.

Rotations from the right, whose product is V, make the columns orthogonal. Their lengths
are then the singular values. U comes from a QR factorisation of those columns, not from
dividing by their lengths, so that it is orthonormal at any rank.
"""

from functools import partial

import numpy as np

from batchify._ir import real_dtype
from batchify._kernel.indexing import At, Position
from batchify._kernel.linalg import jacobi
from batchify._kernel.linalg.matrices import identity, sort_columns
from batchify._kernel.linalg.qr import form_q, triangularise
from batchify._kernel.linalg.ranges import skipped_unless, sweep_steps, tasks_for
from batchify._kernel.linalg.scaling import normalise, safe_exponent
from batchify._kernel.scalars import Scalar, apply, fma, select
from batchify._kernel.sums import fold
from batchify._kernel.tensors import Stored, Tensor, elementwise
from batchify._kernel.workspace import Workspace


def svd(
    w: Workspace,
    a: Tensor,
    values: Stored,
    *results: Stored,
    vectors: bool,
    complete: bool,
) -> None:
    if a.shape[0] < a.shape[1]:
        a = a.transpose((1, 0))
        results = tuple(result.transpose((1, 0)) for result in reversed(results))
    n, work = a.shape[1], w.copy(a)
    with w.operation(sweep_steps(w, a)):
        # Inner products get squared, so fourth powers must fit.
        scaling = normalise(w, work, safe_exponent(a, 4))
        bases = [identity(w, a)] if vectors else []
        jacobi.sweep_until_done(w, n, partial(_orthogonalise, w, work, bases))
        lengths = w.allocate((n,), values.dtype)
        for j in tasks_for(w, lengths, n):
            lengths[j] = apply("sqrt", _inner_products(w, work, j, j)[0])
        w.barrier()
        matrices = [work, *bases] if vectors else []
        sort_columns(w, lengths, matrices, descending=True)

    w.write(values, elementwise(scaling.unscaled, values.dtype, lengths))
    if vectors:
        u, vh = results
        columns = elementwise(scaling.finished, a.dtype, work)
        left = _left_vectors(w, columns, u.shape[1])
        w.write(u, elementwise(scaling.finished, a.dtype, left))
        right = elementwise(lambda x: scaling.finished(x.conj()), a.dtype, bases[0])
        w.write(vh, right.transpose((1, 0)))


def _inner_products(w: Workspace, a: Tensor, p: At, q: At) -> list[Scalar]:
    """Of column `p` with itself, of `q` with itself, and of the two."""

    def step(position: Position, totals: list[Scalar]) -> list[Scalar]:
        x, y = a[position[0], p], a[position[0], q]
        return [
            fma(x.conj(), x, totals[0]).real,
            fma(y.conj(), y, totals[1]).real,
            fma(x.conj(), y, totals[2]),
        ]

    real, zero = (w.constant(0, dtype) for dtype in (real_dtype(a.dtype), a.dtype))
    return fold(w, a.shape[:1], [real, real, zero], step, adds=True)


def _orthogonalise(
    w: Workspace, a: Stored, bases: list[Stored], p: At, q: At
) -> Scalar:
    """Rotate two columns to a right angle, and say whether that was needed."""
    eps = float(np.finfo(a.dtype).eps)
    first, second, overlap = _inner_products(w, a, p, q)
    # Just above the rounding error of the inner product, which no rotation can remove.
    tolerance = 1.5 * eps * a.shape[0] ** 0.25
    # A column that is only rounding error may shrink for ever and never turn.
    noise = 4.0 ** safe_exponent(a, 4) * eps**3
    needed: Scalar = overlap.abs_squared() > first * second * tolerance**2
    needed &= (first > noise) & (second > noise)
    w.barrier()
    with skipped_unless(w, needed):
        rotation = jacobi.Rotation.diagonalising(first, second, overlap, needed)
        for matrix in (a, *bases):
            rotation.turn_columns(w, matrix, p, q)
    w.barrier()
    return needed


def _left_vectors(w: Workspace, columns: Tensor, width: int) -> Stored:
    """An orthonormal basis that starts with the directions of orthogonal `columns`."""
    (m, n), packed = columns.shape, w.copy(columns)
    basis = w.allocate((m, width), columns.dtype)
    form_q(w, packed, triangularise(w, packed), basis)
    with w.operation(m * n):
        for j in w.range(n):
            for i in tasks_for(w, basis, m):
                basis[i, j] = select(packed[j, j].real < 0, -basis[i, j], basis[i, j])
    w.barrier()
    return basis
