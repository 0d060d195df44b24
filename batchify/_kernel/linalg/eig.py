"""Eigenvalues and eigenvectors of any square matrix, from its balanced Schur form."""

import numpy as np

from batchify._ir import real_dtype
from batchify._kernel.indexing import At, clamp, is_below, is_same
from batchify._kernel.linalg.matrices import diagonal_of, identity, sort_columns
from batchify._kernel.linalg.qr_algorithm import Triangulation, underflow
from batchify._kernel.linalg.ranges import sum_between, sweep_steps, tasks_between
from batchify._kernel.linalg.scaling import largest_part, magnitude, scale_to
from batchify._kernel.linalg.schur import complex_form, imaginary_part, standardise
from batchify._kernel.scalars import Scalar, apply, fma, make_complex, select
from batchify._kernel.sums import matmul
from batchify._kernel.tensors import Stored, Tensor, elementwise
from batchify._kernel.workspace import Workspace


def eig(
    w: Workspace, a: Tensor, result: Stored, *results: Stored, vectors: bool
) -> None:
    n, is_real, bases = a.shape[0], a.dtype.kind != "c", []
    with w.operation(sweep_steps(w, a)):
        form = Triangulation(w, a, vectors=vectors, whole=vectors, scale=True)
        standardise(form)
        values = _eigenvalues(w, form.t, result.dtype)
        if vectors:
            t, z = complex_form(form)
            bases.append(w.copy(matmul(w, z, _triangular_vectors(w, t))))
            # To drop an imaginary part can shorten a vector, hence the second pass.
            for _ in w.loop(0, 2 if is_real else 1):
                _normalise(w, bases[0])
                if is_real:
                    _restore_symmetry(w, values, bases[0])
        ranks = _ranks(w, values, in_pairs=is_real)
        sort_columns(w, ranks, [values.reshape((1, n)), *bases], descending=False)

    w.write(result, elementwise(form.scaling.unscaled, result.dtype, values))
    for target, basis in zip(results, bases, strict=True):
        w.write(target, elementwise(form.scaling.finished, result.dtype, basis))


def _eigenvalues(w: Workspace, t: Stored, dtype: np.dtype[np.inexact]) -> Stored:
    n = t.shape[0]
    values = w.copy(elementwise(lambda x: x.astype(dtype), dtype, diagonal_of(t)))
    if t.dtype.kind != "c":
        for _ in w.tasks(1):
            for k in w.range(n - 1):
                imag = imaginary_part(t, k)
                values[k] = make_complex(t[k, k], values[k].imag + imag)
                values[k + 1] = make_complex(t[k + 1, k + 1], -imag)
        w.barrier()
    return values


def _triangular_vectors(w: Workspace, t: Stored) -> Stored:
    """By back substitution, in which no element is let grow past 1.

    Where two eigenvalues are equal, their difference is taken to be a rounding error.
    The vectors are then independent if they can be, and nearly parallel if not.
    """
    n, eps = t.shape[0], float(np.finfo(t.dtype).eps)
    x, zero = identity(w, t), w.constant(0, t.dtype)

    def substitute(i: At, k: At) -> None:
        total = sum_between(w, i + 1, n, zero, lambda j, s: fma(t[i, j], x[j, k], s))
        least = apply("maximum", magnitude(t[k, k]) * eps, underflow(t.dtype))
        gap = t[k, k] - t[i, i]
        gap = select(magnitude(gap) < least, least, gap)
        shrink = apply("minimum", magnitude(gap) / magnitude(total), 1)
        for j in w.range(i + 1, n):
            x[j, k] *= shrink
        x[i, k] = total * shrink * (gap.conj() * (1 / gap.abs_squared()))

    for done in w.range(n - 1):
        i = n - 2 - done
        for k in tasks_between(w, i + 1, n):
            substitute(i, k)
        w.barrier()
    return x


def _normalise(w: Workspace, v: Stored) -> None:
    """Give each column the length 1, and make its largest element real and positive."""
    n, zero = v.shape[0], w.constant(0, real_dtype(v.dtype))
    for k in w.tasks(n):
        bound, squares, most = (w.variable(zero) for _ in range(3))
        for i in w.range(n):
            bound[()] = largest_part(v[i, k], bound[()])
        scale, largest = scale_to(bound[()], 2), w.variable(v[0, k])
        for i in w.range(n):
            v[i, k] *= scale.factor
            square = v[i, k].abs_squared()
            largest[()] = select(square > most[()], v[i, k], largest[()])
            most[()] = apply("maximum", most[()], square)
            squares[()] += square
        phase, inverse = largest[()].conj(), 1 / apply("sqrt", most[()] * squares[()])
        for i in w.range(n):
            v[i, k] = v[i, k] * phase * inverse
    w.barrier()


def _restore_symmetry(w: Workspace, values: Stored, v: Stored) -> None:
    """For a real matrix: a real value gets a real vector, and a pair conjugate ones."""
    n = values.size
    for i in w.tasks(n):
        for k in w.range(n):
            imag, partner = values[k].imag, v[i, clamp(w.builder, k - 1, 0, n)].conj()
            own = select(imag.equals(0), v[i, k].real, v[i, k])
            v[i, k] = select(imag < 0, partner, own)
    w.barrier()


def _ranks(w: Workspace, values: Stored, *, in_pairs: bool) -> Stored:
    """The place of each value, by falling real part and then falling imaginary part.

    Pairs go by the size of that part and otherwise keep their order, so they stay
    together.
    """
    n, real = values.size, real_dtype(values.dtype)
    ranks = w.allocate((n,), real)

    def keys(k: At) -> tuple[Scalar, Scalar]:
        return values[k].real, abs(values[k].imag) if in_pairs else values[k].imag

    for k in w.tasks(n):
        (x, y), rank = keys(k), w.variable(w.constant(0, real))
        for j in w.range(n):
            other_x, other_y = keys(j)
            on_tie = (other_y > y) | other_y.equals(y) & is_below(w.builder, j, k)
            is_before = (other_x > x) | other_x.equals(x) & on_tie
            is_before &= ~is_same(w.builder, j, k)
            rank[()] = select(is_before, rank[()] + 1, rank[()])
        ranks[k] = rank[()]
    w.barrier()
    return ranks
