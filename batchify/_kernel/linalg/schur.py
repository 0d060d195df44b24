"""Schur forms: what is left to do with the 2 by 2 blocks of a real matrix."""

from functools import partial

import numpy as np

from batchify._kernel.indexing import At
from batchify._kernel.linalg.qr_algorithm import Triangulation, underflow
from batchify._kernel.linalg.ranges import skipped_unless, sweep_steps, tasks_between
from batchify._kernel.scalars import Scalar, apply, fma, make_complex, select
from batchify._kernel.tensors import Stored, Tensor, elementwise
from batchify._kernel.workspace import Workspace


def schur(
    w: Workspace,
    a: Tensor,
    result: Stored,
    *results: Stored,
    vectors: bool,
    triangular: bool,
    permute: bool,
) -> None:
    with w.operation(sweep_steps(w, a)):
        form = Triangulation(w, a, vectors=vectors, whole=True, permute=permute)
        standardise(form)
        t, *bases = complex_form(form) if triangular else (form.t, *form.bases)
    w.write(result, elementwise(form.scaling.unscaled, t.dtype, t))
    for target, basis in zip(results, bases, strict=True):
        w.write(target, elementwise(form.scaling.finished, t.dtype, basis))


def standardise(form: Triangulation) -> None:
    """Split each block whose eigenvalues are real. Give the others an even diagonal.

    Then ``[[a, b], [c, a]]`` has the eigenvalues ``a ± 1j * sqrt(-b * c)``.
    """
    w, t = form.w, form.t
    if t.dtype.kind == "c":
        return
    for k in w.range(form.n - 1):
        old = [t[k + i, k + j] for i in (0, 1) for j in (0, 1)]
        is_block = ~old[2].equals(0)
        w.barrier()
        with skipped_unless(w, is_block):
            # Rounding must not give a symmetric matrix a complex pair.
            a, b, c, d = old
            b = select(form.is_symmetric & (b * c < 0), c, b)
            cosine, sine, *new = _standard_block(a, b, c, d)
            if form.whole:
                cosine, sine = select(is_block, cosine, 1), select(is_block, sine, 0)
                _turn_around_block(w, t, form.bases, k, cosine, sine)
            _put_block(w, t, k, is_block, new, old)
        w.barrier()


def _standard_block(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> list[Scalar]:
    """A rotation's cosine and sine, and the four elements that it leaves."""
    half_gap = (a - d) * 0.5
    discriminant = half_gap * half_gap + b * c

    # Real eigenvalues: turn the eigenvector ``[far, c]`` onto the first axis.
    root = apply("sqrt", abs(discriminant))
    far = half_gap + select(half_gap < 0, -root, root)
    shift = select(far.equals(0), 0, b * c / far)
    length = apply("sqrt", fma(far, far, c * c))
    split = far / length, c / length, a + shift, b - c, a.like(0), d - shift

    # A pair: a rotation keeps ``b - c``, and turns the vector ``[b + c, a - d]``.
    total, skew = b + c, b - c
    radius = apply("sqrt", fma(total, total, (a - d) * (a - d)))
    is_even, signed = radius < underflow(a.dtype), select(total < 0, -radius, radius)
    cosine = select(is_even, 1, apply("sqrt", (1 + total / signed) * 0.5))
    sine = select(is_even, 0, -half_gap / (signed * cosine))
    upper, lower = (signed + skew) * 0.5, (signed - skew) * 0.5
    # The smaller of the two has cancelled. Their product is known.
    is_upper = abs(upper) >= abs(lower)
    smaller, mean = discriminant / select(is_upper, upper, lower), (a + d) * 0.5
    upper, lower = select(is_upper, upper, smaller), select(is_upper, smaller, lower)
    pair = cosine, sine, mean, upper, lower, mean
    return list(map(partial(select, discriminant < 0), pair, split))


def imaginary_part(t: Tensor, k: At) -> Scalar:
    """Of the eigenvalue of the standard block in rows k and k + 1. It is 0 for none."""
    return apply("sqrt", abs(t[k, k + 1] * t[k + 1, k]))


def complex_form(form: Triangulation) -> list[Stored]:
    """The triangular T, and any Z, from standard blocks."""
    w, real = form.w, form.t
    if real.dtype.kind == "c":
        return [real, *form.bases]
    dtype = np.promote_types(real.dtype, np.complex64)
    t, *bases = (
        w.copy(elementwise(lambda x: x.astype(dtype), dtype, matrix))
        for matrix in (real, *form.bases)
    )
    for k in w.range(form.n - 1):
        a, b, c = real[k, k], real[k, k + 1], real[k + 1, k]
        old = [t[k + i, k + j] for i in (0, 1) for j in (0, 1)]
        is_block, zero = ~c.equals(0), a.like(0)
        w.barrier()
        with skipped_unless(w, is_block):
            # The eigenvector is ``[sign(b) * sqrt(|b|), 1j * sqrt(|c|)]``.
            cosine, sine = (apply("sqrt", abs(x) / (abs(b) + abs(c))) for x in (b, c))
            cosine = select(is_block, select(b < 0, -cosine, cosine), 1)
            sine = make_complex(zero, select(is_block, sine, 0))
            _turn_around_block(w, t, bases, k, cosine, sine)
            value = make_complex(a, imaginary_part(real, k))
            _put_block(w, t, k, is_block, [value, b + c, zero, value.conj()], old)
        w.barrier()
    return [t, *bases]


def _turn_around_block(
    w: Workspace, t: Stored, bases: list[Stored], k: At, cosine: Scalar, sine: Scalar
) -> None:
    """Rotate by ``[[cosine, -conj(sine)], [sine, cosine]]``, but skip the block."""

    def turn(a: Stored, i: At, sine: Scalar) -> None:
        x, y = a[i, k], a[i, k + 1]
        a[i, k] = fma(sine, y, x * cosine)
        a[i, k + 1] = fma(-sine.conj(), x, y * cosine)

    n = t.shape[0]
    for i in tasks_between(w, 0, k):
        turn(t, i, sine)
    for j in tasks_between(w, k + 2, n):
        turn(t.transpose((1, 0)), j, sine.conj())
    for basis in bases:
        for i in w.tasks(n):
            turn(basis, i, sine)


def _put_block(
    w: Workspace, t: Stored, k: At, needed: Scalar, new: list[Scalar], old: list[Scalar]
) -> None:
    places = [(k + i, k + j) for i in (0, 1) for j in (0, 1)]
    for place, x, y in zip(places, new, old, strict=True):
        w.put(t, place, select(needed, x, y))
