"""Linear matrix equations, by the method of Bartels and Stewart (1972).

In the bases of two Schur forms, both coefficients are triangular. Column j of the
solution then follows from the columns before it, by one triangular solve.
"""

import numpy as np

from batchify._library.numpy.linalg.factors import triangular_solve
from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.numpy.linalg.schur_form import Schur


def solve_sylvester(a: Schur, b: Schur, q: Matrix, least: Matrix = 0) -> Matrix:
    """``a X + X b = q``. A pivot below `least` is raised to it, as in LAPACK."""
    pivots = a.values[:, None] + b.values
    pivots = np.where(np.abs(pivots.real) + np.abs(pivots.imag) < least, least, pivots)
    known, eye = a.z.conj().T @ q @ b.z, np.eye(len(q), dtype=bool)
    y = np.zeros_like(known)
    for j in range(q.shape[1]):
        shifted = np.where(eye, pivots[:, j], a.t)
        y[:, j] = solve_upper(shifted, known[:, j] - y @ b.t[:, j])
    return a.z @ y @ b.z.conj().T


def solve_stein(a: Schur, b: Schur, q: Matrix) -> Matrix:
    """``X - a X b = q``."""
    known, eye = a.z.conj().T @ q @ b.z, np.eye(len(q), dtype=a.t.dtype)
    y = np.zeros_like(known)
    for j in range(q.shape[1]):
        shifted = eye - b.t[j, j] * a.t
        y[:, j] = solve_upper(shifted, known[:, j] + a.t @ (y @ b.t[:, j]))
    return a.z @ y @ b.z.conj().T


def solve_upper(t: Matrix, column: Matrix) -> Matrix:
    return triangular_solve(t, column[:, None], lower=False)[:, 0]


def balancing(a: Matrix) -> Matrix:
    """Powers of two d that give ``a * d / d[:, None]`` rows as large as its columns.

    All rows move at once, so each goes half of its way.
    """
    sizes = np.abs(a)
    d = np.ones(len(a), sizes.dtype)
    for _ in range(100):
        scaled = sizes * d / d[:, None]
        powers = np.trunc(np.log2(scaled.sum(axis=1) / scaled.sum(axis=0)) / 4)
        powers = np.where(np.isfinite(powers), powers, 0)
        if not powers.any():
            break
        d = d * np.exp2(powers)
    return d
