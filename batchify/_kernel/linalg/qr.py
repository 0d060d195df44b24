"""Householder QR, with LAPACK's reflectors and so with its signs.

Reflector ``j`` is ``I - tau[j] * v @ v.conj().T``. Its vector has a 1 in row ``j``, and
the rest of it is kept below the diagonal in column ``j``.
"""

from batchify._ir import real_dtype
from batchify._kernel.indexing import At, is_below, is_same
from batchify._kernel.linalg.ranges import sum_between, tasks_between, tasks_for
from batchify._kernel.linalg.scaling import largest_part, scale_to
from batchify._kernel.scalars import Scalar, apply, fma, select
from batchify._kernel.tensors import Stored, Tensor
from batchify._kernel.workspace import Workspace


def qr(w: Workspace, a: Tensor, q: Stored, r: Stored, *, complete: bool) -> None:
    packed = w.copy(a)
    form_q(w, packed, triangularise(w, packed), q)
    with w.operation(r.size):
        for i in w.range(r.shape[0]):
            for j in tasks_for(w, r, r.shape[1]):
                r[i, j] = select(is_below(w.builder, j, i), 0, packed[i, j])


def _steps(w: Workspace, a: Tensor, columns: int) -> int:
    return a.size * columns * w.team_size * (4 if a.dtype.kind == "c" else 1)


def triangularise(w: Workspace, a: Stored) -> Stored:
    """Overwrite `a` with R and the reflectors' vectors, and return their `tau`."""
    m, n = a.shape
    taus = w.allocate((min(m, n),), a.dtype)
    with w.operation(_steps(w, a, min(m, n))):
        for j in w.range(min(m, n)):
            tau = make_reflector(w, a, j)
            w.put(taus, (j,), tau)
            w.barrier()
            for column in tasks_between(w, j + 1, n):
                reflect(w, a, j, tau.conj(), a, column, a[j, column])
            w.barrier()
    return taus


def make_reflector(w: Workspace, a: Stored, j: At) -> Scalar:
    """Overwrite column `j`, from the diagonal down, and return `tau`."""
    m, zero = a.shape[0], w.constant(0, real_dtype(a.dtype))
    below = w.variable(abs(a[j, j].imag))
    for i in w.range(j + 1, m):
        below[()] = largest_part(a[i, j], below[()])
    already_reduced = below[()].equals(0)
    scale = scale_to(largest_part(a[j, j].real, below[()]), 2)

    def add_square(i: At, total: Scalar) -> Scalar:
        x = a[i, j] * scale.factor
        total = fma(x.real, x.real, total)
        return fma(x.imag, x.imag, total) if x.im else total

    old, alpha = a[j, j], a[j, j] * scale.factor
    length = apply("sqrt", sum_between(w, j, m, zero, add_square))
    beta = -apply("copysign", length, alpha.real)
    to_unit = select(already_reduced, 0, 1 / (alpha - beta))
    w.barrier()
    for i in tasks_between(w, j + 1, m):
        a[i, j] = a[i, j] * scale.factor * to_unit
    w.put(a, (j, j), select(already_reduced, old, beta * scale.inverse))
    return select(already_reduced, 0, (beta - alpha) / beta)


def reflect(
    w: Workspace, a: Tensor, j: At, tau: Scalar, x: Stored, column: At, head: Scalar
) -> None:
    """Apply reflector `j` of `a` to a column of `x`, whose row `j` is `head`."""
    m = a.shape[0]

    def add_product(i: At, total: Scalar) -> Scalar:
        return fma(a[i, j].conj(), x[i, column], total)

    overlap = head + sum_between(w, j + 1, m, w.constant(0, a.dtype), add_product)
    step = select(tau.equals(0), 0, -tau * overlap)
    x[j, column] = head + step
    for i in w.range(j + 1, m):
        x[i, column] = fma(step, a[i, j], x[i, column])


def form_q(w: Workspace, a: Tensor, taus: Tensor, q: Stored) -> None:
    """The leading columns of the product of the reflectors, built from the last."""
    (m, width), count = q.shape, taus.size
    zero, one = (w.constant(number, q.dtype) for number in (0, 1))
    with w.operation(_steps(w, q, max(count, 1))):
        for column in tasks_between(w, count, width):
            for i in w.range(count, m):
                q[i, column] = select(is_same(w.builder, i, column), one, zero)
        w.barrier()
        for done in w.range(count):
            j = count - 1 - done
            tau = taus[j]
            for column in tasks_between(w, j + 1, width):
                reflect(w, a, j, tau, q, column, zero)
            for i in tasks_between(w, j + 1, m):
                q[i, j] = -tau * a[i, j]
            w.put(q, (j, j), 1 - tau)
            w.barrier()
