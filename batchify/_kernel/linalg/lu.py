"""Gaussian elimination with partial pivoting."""

from batchify._kernel.builder import bounds
from batchify._kernel.indexing import At, from_scalar, is_below, to_int64, to_scalar
from batchify._kernel.scalars import Scalar, fma, select
from batchify._kernel.tensors import Stored, Tensor
from batchify._kernel.workspace import Workspace


def lu(w: Workspace, a: Tensor, factors: Stored, order: Stored, swaps: Stored) -> None:
    n, builder = a.shape[0], w.builder
    # The row numbers are swapped along with the matrix, as one more column.
    numbers = w.allocate((n,), to_scalar(builder, 0).dtype)
    w.write(factors, a)
    with w.operation(n**3 if w.lanes == 1 else n**3 * w.lanes):
        for i in w.range(n):
            w.put(numbers, (i,), to_scalar(builder, i))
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
        for i in w.range(n):
            w.put(order, (i,), numbers[i].astype(order.dtype))


def _pivot_row(w: Workspace, factors: Stored, j: At) -> At:
    n = factors.shape[0]
    largest = w.variable(_magnitude(factors[j, j]))
    row = w.variable(to_scalar(w.builder, j))
    for i in w.range(j + 1, n):
        size = _magnitude(factors[i, j])
        larger = size > largest[()]
        largest[()] = select(larger, size, largest[()])
        row[()] = select(larger, to_scalar(w.builder, i), row[()])
    return from_scalar(row[()], bounds(j)[0], n - 1)


def _eliminate(w: Workspace, factors: Stored, j: At) -> None:
    n = factors.shape[0]
    pivot = factors[j, j]
    scale = select(pivot.equals(0), 1, 1 / pivot)

    def update_row(i: At) -> None:
        multiplier = factors[i, j] * scale
        factors[i, j] = multiplier
        for k in w.range(j + 1, n):
            factors[i, k] = fma(-multiplier, factors[j, k], factors[i, k])

    if w.lanes == 1:
        for i in w.range(j + 1, n):
            update_row(i)
    else:
        for i in w.tasks(n):
            with w.when(is_below(w.builder, j, i)):
                update_row(i)
    w.barrier()


def _magnitude(x: Scalar) -> Scalar:
    """LAPACK's measure, so that the same rows are chosen."""
    return abs(x.real) + abs(x.imag) if x.im else abs(x)
