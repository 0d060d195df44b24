"""The algebraic Riccati equations of control. A prime marks the conjugate transpose.

    continuous:  a'X + Xa - (Xb + s) inv(r) (Xb + s)' + q = 0
    discrete:    a'Xa - X - (a'Xb + s) inv(r + b'Xb) (a'Xb + s)' + q = 0

For the stabilising solution, the columns of ``[I; X]`` span the stable subspace of a
Hamiltonian matrix. Its matrix sign function gives that subspace (Roberts, 1971; Byers,
1987). Newton's method (Kleinman, 1968; Hewer, 1971) then makes X accurate, and shows
whether it is a solution at all.
"""

from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from batchify._library.numpy.linalg.factors import LU, triangular_solve
from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.numpy.linalg.schur_form import Schur, real_like
from batchify._library.textbook.sylvester import balancing, solve_stein, solve_sylvester
from batchify._tracing import fail_if

_EPS = 2.0**-52
_SIGN_STEPS = 60
_NEWTON_STEPS = 50  # One is usual. With a mode on the boundary, each halves the error.
_CONVERGED = 1e-8  # The size of a step. Its square is left as the error.
_TOLERATED = 1e-4  # Where rounding keeps the steps from getting that small.


class Problem(NamedTuple):
    is_discrete: bool
    a: Matrix
    b: Matrix
    q: Matrix
    r: Matrix
    s: Matrix


def hermitian_part(x: Matrix) -> Matrix:
    return (x + x.conj().T) / 2


def rescaled(problem: Problem, d: Matrix) -> Problem:
    """The states in units of `d`. Its solution is ``X * d * d[:, None]``."""
    is_discrete, a, b, q, r, s = problem
    rows = d[:, None]
    return Problem(is_discrete, a * d / rows, b / rows, q * d * rows, r, s * rows)


def solve_riccati(problem: Problem, failure: str) -> tuple[Matrix, Matrix]:
    """Units in which the problem is balanced, and its solution in those."""
    h, n = _hamiltonian(problem), len(problem.a)
    # To stay Hamiltonian, the lower half must be scaled by the inverse of the upper.
    both = balancing(h)
    d = np.exp2(np.round(np.log2(both[:n] / both[n:]) / 2))
    both = np.concatenate([d, 1 / d])
    problem, x = rescaled(problem, d), _from_stable_subspace(h * both / both[:, None])

    start, step, is_stable = _size(x), np.float64(np.inf), np.True_
    for count in range(_NEWTON_STEPS):
        misfit, closed_loop = residual(problem, x)
        form = Schur.of(closed_loop)
        # Later steps may approach the boundary of stability, where q misses a mode.
        least = np.where(count == 0, 4 * _EPS, -_TOLERATED)
        is_stable = _stability_margin(form, problem.is_discrete) > least
        change = correction(problem, form, misfit)
        x = x + change
        step = _size(change) / np.maximum(_size(x), start)
        if not (is_stable & (step > _CONVERGED)):
            break
    fail_if(~(is_stable & (step <= _TOLERATED)), LinAlgError, failure)
    return d, x


def residual(problem: Problem, x: Matrix) -> tuple[Matrix, Matrix]:
    """The left side of the equation, and `a` under the feedback that `x` gives."""
    is_discrete, a, b, q, r, s = problem
    xa, xb = x @ a, x @ b
    if is_discrete:
        linear, cross = a.conj().T @ xa - x, a.conj().T @ xb + s
        gain = LU.of(r + b.conj().T @ xb).solve(cross.conj().T)
    else:
        linear, cross = xa + xa.conj().T, xb + s
        gain = LU.of(r).solve(cross.conj().T)
    return linear - cross @ gain + q, a - b @ gain


def correction(problem: Problem, closed_loop: Schur, misfit: Matrix) -> Matrix:
    """Newton's step, which solves a Lyapunov equation."""
    if problem.is_discrete:
        change = solve_stein(closed_loop.of_adjoint(), closed_loop, misfit)
    else:
        change = solve_sylvester(closed_loop.of_adjoint(), closed_loop, -misfit)
    return hermitian_part(real_like(change, misfit))


def _hamiltonian(problem: Problem) -> Matrix:
    is_discrete, a, b, q, r, s = problem
    n, m = b.shape
    eye, zeros = np.eye(n), np.zeros((n, n))
    if not is_discrete:
        inputs = LU.of(r).solve(np.hstack([s.conj().T, b.conj().T]))
        return np.block([[a, zeros], [-q, -a.conj().T]]) - np.vstack([b, -s]) @ inputs
    # The optimal state, costate and input obey ``now @ v[k] = later @ v[k + 1]``.
    # Cayley's transform of this pencil maps the unit disc to the left half plane. It
    # inverts neither `a` nor `r`, and the input drops out of it.
    now = np.block([[a, zeros, b], [-q, eye, -s], [s.conj().T, np.zeros((m, n)), r]])
    later = np.block(
        [[eye, zeros], [zeros, a.conj().T], [np.zeros((m, n)), -b.conj().T]]
    )
    both = now + np.hstack([later, np.zeros((2 * n + m, m))])
    return np.eye(2 * n) - 2 * LU.of(both).solve(later.astype(both.dtype))[: 2 * n]


def _from_stable_subspace(h: Matrix) -> Matrix:
    """``sign(h) + I`` is zero on that subspace."""
    n = len(h) // 2
    # A rounding error's worth of q moves a mode that q misses off the imaginary axis.
    sign = h - _EPS * _size(h) * np.eye(2 * n, k=-n)
    for _ in range(_SIGN_STEPS):  # Newton's method for ``sign @ sign = I``.
        inverse = LU.of(sign).inverse()
        scale = np.sqrt(_size(inverse) / _size(sign))
        before, sign = sign, sign * (scale / 2) + inverse * (0.5 / scale)
        if not _size(sign - before) > _CONVERGED * _size(sign):
            break
    null = sign + np.eye(2 * n)
    basis, triangle = np.linalg.qr(null[:, n:])
    x = triangular_solve(triangle, -basis.conj().T @ null[:, :n], lower=False)
    return hermitian_part(x)


def _stability_margin(form: Schur, is_discrete: bool) -> Matrix:
    if is_discrete:
        return 1 - np.max(np.abs(form.values))
    return -np.max(form.values.real) / _size(form.t)


def _size(x: Matrix) -> Matrix:
    """Never zero, so that it can divide."""
    parts = np.abs(x.real) + np.abs(x.imag) if np.iscomplexobj(x) else np.abs(x)
    return np.sum(parts) + 1e-300
