"""Right-looking Cholesky, with each thread holding its rows of the matrix.

Rows are dealt out in turn, so of 4 threads the first has the rows 0, 4, 8 and so on. A
thread numbers its own rows as *slots*.
"""

from batchify._ir import ceil_div
from batchify._kernel.indexing import At, clamp, divide, is_below, is_same
from batchify._kernel.scalars import Scalar, apply, fma, select
from batchify._kernel.tensors import Stored, Tensor
from batchify._kernel.workspace import Workspace

# Rounding decides whether a semidefinite matrix fails. Up to this size a pivot is
# rounded as in LAPACK: the squares of its row are summed first, and subtracted once.
# In a larger matrix, which threads may share, that would double their work.
_LARGEST_WITH_LAPACK_PIVOTS = 4


def cholesky(w: Workspace, a: Tensor, factor: Stored, failed: Stored) -> None:
    n, builder = a.shape[0], w.builder
    indefinite = w.variable(w.constant(False, failed.dtype))
    slots = ceil_div(n, w.team_size)
    rows = w.private((slots, n), a.dtype)
    # Columns pass between threads here. Two take turns, so a step needs one barrier.
    columns = w.allocate((2, slots * w.team_size), a.dtype)

    like_lapack = n <= _LARGEST_WITH_LAPACK_PIVOTS
    first_row = w.row_of_member()

    def row_in(slot: At) -> At:
        return slot * w.team_size + first_row

    def width_of(slot: At) -> At:
        return clamp(builder, (slot + 1) * w.team_size, 0, n)

    with w.operation(slots * w.team_size * n * n // 4):
        for slot in w.range(slots):
            for k in w.range(width_of(slot)):
                rows[slot, k] = a[row_in(slot), k]

        squares: dict[At, Scalar] = {}
        for j in range(n) if like_lapack else w.range(n):
            column = columns.part(divide(builder, j, 2)[1])
            first = divide(builder, j, w.team_size)[0]
            for slot in w.range(first, slots):
                column[row_in(slot)] = rows[slot, j]
            w.barrier()
            pivot = a[j, j].real - squares[j] if j in squares else column[j].real
            indefinite[()] |= pivot <= 0
            root = apply("sqrt", pivot)
            scale = 1 / root
            if like_lapack and isinstance(j, int):
                for k in range(j + 1, n):
                    squares[k] = _plus_square(squares.get(k), column[k] * scale)
            for slot in w.range(first, slots):
                entry = rows[slot, j] * scale
                rows[slot, j] = select(is_same(builder, row_in(slot), j), root, entry)
                multiplier = -entry * scale
                for k in w.range(j + 1, width_of(slot)):
                    rows[slot, k] = fma(multiplier, column[k].conj(), rows[slot, k])

        for slot in w.range(slots):
            i = row_in(slot)
            with w.when(is_below(builder, i, n)):
                for k in w.range(width_of(slot)):
                    factor[i, k] = select(is_below(builder, i, k), 0, rows[slot, k])
                for k in w.range(width_of(slot), n):
                    factor[i, k] = w.constant(0, a.dtype)
    w.put(failed, (), indefinite[()])


def _plus_square(total: Scalar | None, x: Scalar) -> Scalar:
    return x.abs_squared() if total is None else fma(x, x.conj(), total).real
