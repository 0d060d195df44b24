"""Eigenvalues of a Hermitian matrix, by Jacobi rotations on its lower triangle."""

from functools import partial

import numpy as np

from batchify._kernel.indexing import At
from batchify._kernel.linalg import jacobi
from batchify._kernel.linalg.matrices import diagonal_of, identity, sort_columns
from batchify._kernel.linalg.ranges import (
    skipped_unless,
    sweep_steps,
    tasks_between,
    tasks_for,
)
from batchify._kernel.linalg.scaling import normalise, safe_exponent
from batchify._kernel.scalars import Scalar, select
from batchify._kernel.tensors import Stored, Tensor, elementwise
from batchify._kernel.workspace import Workspace


def eigh(
    w: Workspace, a: Tensor, values: Stored, *results: Stored, vectors: bool
) -> None:
    n, work = a.shape[0], w.copy(a)
    with w.operation(sweep_steps(w, a)):
        for i in tasks_for(w, work, n):
            work[i, i] = work[i, i].real
        w.barrier()
        scaling = normalise(w, work, safe_exponent(a, 2), lower_only=True)
        diagonal = w.copy(
            elementwise(lambda x: x.real, values.dtype, diagonal_of(work))
        )
        bases = [identity(w, a)] if vectors else []
        jacobi.sweep_until_done(w, n, partial(_annihilate, w, work, diagonal, bases))
        sort_columns(w, diagonal, bases, descending=False)

    w.write(values, elementwise(scaling.unscaled, values.dtype, diagonal))
    for result, basis in zip(results, bases, strict=True):
        w.write(result, elementwise(scaling.finished, a.dtype, basis))


def _annihilate(
    w: Workspace, a: Stored, diagonal: Stored, bases: list[Stored], p: At, q: At
) -> Scalar:
    """Rotate ``a[q, p]`` to zero, and say whether that was needed."""
    info = np.finfo(a.dtype)
    first, second, off = diagonal[p], diagonal[q], a[q, p]
    # Measured against its own diagonal, so small eigenvalues keep their digits.
    negligible = abs(first * second) * (float(info.eps) / 2) ** 2
    needed = off.abs_squared() > negligible + float(info.smallest_normal / info.eps)
    w.barrier()
    with skipped_unless(w, needed):
        rotation = jacobi.Rotation.diagonalising(first, second, off.conj(), needed)
        w.put(diagonal, (p,), first - rotation.shift)
        w.put(diagonal, (q,), second + rotation.shift)
        w.put(a, (q, p), select(needed, 0, off))
        # Columns p and q of the whole matrix, as they lie in its lower triangle.
        for k in tasks_between(w, 0, p):
            x, y = rotation.turn(a[p, k].conj(), a[q, k].conj())
            a[p, k], a[q, k] = x.conj(), y.conj()
        for k in tasks_between(w, p + 1, q):
            x, y = rotation.turn(a[k, p], a[q, k].conj())
            a[k, p], a[q, k] = x, y.conj()
        for k in tasks_between(w, q + 1, a.shape[0]):
            a[k, p], a[k, q] = rotation.turn(a[k, p], a[k, q])
        for basis in bases:
            rotation.turn_columns(w, basis, p, q)
    w.barrier()
    return needed
