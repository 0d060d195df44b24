"""The square root and the logarithm of a matrix, from its triangular Schur factor.

Both are in Higham's "Functions of Matrices" (2008), as algorithms 6.3 and 11.9.
"""

from collections.abc import Callable

import numpy as np

from batchify._library.numpy.linalg.operands import Matrix
from batchify._library.textbook.sylvester import solve_upper

# The [7/7] Padé approximant of log(1 + x) is Gauss's rule for the integral of
# x / (1 + s x) over s from 0 to 1. Up to this norm it is exact in double precision.
_LARGEST_NORM = 0.25
_POINTS = (
    (0.025446043828620757, 0.06474248308443485),
    (0.12923440720030277, 0.13985269574463832),
    (0.2970774243113014, 0.19091502525255946),
    (0.5, 0.2089795918367347),
    (0.7029225756886985, 0.19091502525255946),
    (0.8707655927996972, 0.13985269574463832),
    (0.9745539561713792, 0.06474248308443485),
)


def triangular_root(t: Matrix, noise: Matrix) -> Matrix:
    """Column j of ``U @ U = t`` reads ``(U + U[j, j]) @ column = t[:, j]`` above row j.

    Between two zero eigenvalues the equation is ``0 * u = t[i, j]``. If the right side
    is more than `noise`, there is no root, and the result is infinite.
    """
    eye, roots = np.eye(len(t), dtype=bool), np.sqrt(np.diagonal(t))
    sums, stand_in = roots[:, None] + roots, np.sqrt(noise)
    pivots, above = np.where(sums == 0, stand_in, sums), np.triu(t, 1)
    u = np.zeros_like(t)
    for j in range(1, len(t)):
        u[:, j] = solve_upper(np.where(eye, pivots[:, j], u), above[:, j])
    is_impossible = (sums == 0) & (np.abs(u.real) + np.abs(u.imag) > stand_in)
    return np.where(eye, roots, np.where(is_impossible, np.inf, u))


def logarithm(
    a: Matrix,
    root: Callable[[Matrix], Matrix],
    solve: Callable[[Matrix, Matrix], Matrix],
    most_roots: int,
) -> Matrix:
    """``log(a) = 2 log(sqrt(a))``, until `a` is near the identity. Else it is NaN."""
    eye = np.eye(len(a), dtype=a.dtype)
    factor = np.ones((), a.real.dtype)[()]
    for _ in range(most_roots):
        if not _one_norm(a - eye) > _LARGEST_NORM:
            break
        a, factor = root(a), 2 * factor
    x, total = a - eye, np.zeros_like(a)
    for point, weight in np.array(_POINTS, factor.dtype):
        total = total + weight * solve(eye + point * x, x)
    return total * np.where(_one_norm(x) > _LARGEST_NORM, np.nan, factor)


def _one_norm(a: Matrix) -> Matrix:
    """Or up to a factor of 1.42 more."""
    return np.max(np.sum(np.abs(a.real) + np.abs(a.imag), axis=0))
