"""The matrix exponential, by scaling and squaring around a [13/13] Padé approximant.

The number of squarings follows Al-Mohy and Higham, "A new scaling and squaring
algorithm for the matrix exponential" (2009). Each item squares as often as it needs.
"""

import math
from typing import Any

import numpy as np

from batchify._ir import arithmetic_dtype
from batchify._library.derivatives import differentiate_as
from batchify._library.numpy.linalg.factors import LU
from batchify._library.numpy.linalg.norms import matrix_norm
from batchify._library.numpy.linalg.operands import (
    Matrix,
    diagonal,
    in_double,
    inexact_operands,
    require_square,
)
from batchify._tracing import as_matrix, bind, cast, implements, repeat_while

_DEGREE = 13
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
# Up to this norm the approximant's backward error is below the unit roundoff.
_LARGEST_NORM = 5.371920351148152
# The first coefficient of that error's series.
_ERROR_COEFFICIENT = 1 / (
    math.comb(2 * _DEGREE, _DEGREE) * math.factorial(2 * _DEGREE + 1)
)
_MOST_SQUARINGS = 1024
# The approximant's derivatives are less exact than its value, and each squaring needs
# room on a tape. A matrix that would take more gets derivatives of NaN.
_LARGEST_NORM_FOR_DERIVATIVES = 4.0
_MOST_SQUARINGS_FOR_DERIVATIVES = 64


@implements("scipy.linalg.expm")
def expm(A: Any) -> Matrix:
    given: Matrix = as_matrix(A)
    if given.size == 1 and given.ndim < 2:
        return np.exp(in_double(given)).reshape(1, 1)
    require_square(given)
    if given.shape[-1] <= 1:
        return np.exp(given)
    (a,) = inexact_operands(cast(given, arithmetic_dtype(given.dtype)))
    wide = in_double(a)
    return cast(differentiate_as(_exponential(wide), lambda: _general(wide)), a.dtype)


def _general(a: Matrix) -> Matrix:
    """For derivatives. A change of `a` keeps neither its zeros nor its small powers."""

    def square(power: Matrix, left: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        power = np.where((left > 0)[..., None, None], power @ power, power)
        return np.any(left > 1), power, left - 1

    most = _MOST_SQUARINGS_FOR_DERIVATIVES
    needed = np.ceil(np.log2(matrix_norm(a, ord=1) / _LARGEST_NORM_FOR_DERIVATIVES))
    squarings = np.where(needed <= most, np.maximum(needed, 0), np.nan)
    start = _pade(a, squarings)
    return repeat_while(square, most, np.any(squarings > 0), start, squarings)[0]


def _exponential(a: Matrix) -> Matrix:
    eye = np.eye(a.shape[-1], dtype=bool)
    below = np.tri(len(eye), k=-1, dtype=bool)
    upper, lower = (
        np.all((a == 0) | ~side, axis=(-2, -1))[..., None, None]
        for side in (below, below.T)
    )
    known = (upper & ~below.T) | (lower & ~below)

    def with_known_entries(power: Matrix, squarings: Matrix) -> Matrix:
        """A triangular matrix keeps its zeros, and has exponentials on its diagonal.

        Squaring would lose its small eigenvalues, and turn zero times infinity to NaN.
        """
        exact = np.exp(_halved(diagonal(a), squarings[..., None]))
        return np.where(known, np.where(eye, exact[..., None], 0), power)

    def square(power: Matrix, left: Matrix) -> tuple[Matrix, Matrix, Matrix]:
        power = np.where((left > 0)[..., None, None], power @ power, power)
        left = np.maximum(left - 1, 0)
        return np.any(left > 0), with_known_entries(power, left), left

    squarings = _squarings(a)
    start = with_known_entries(_pade(a, squarings), squarings)
    is_running = np.any(squarings > 0)
    return repeat_while(square, _MOST_SQUARINGS, is_running, start, squarings)[0]


def _halved(x: Matrix, times: Matrix) -> Matrix:
    """A complex product would spread an infinite real part to the imaginary one."""
    factor = np.exp2(-times)
    if x.dtype.kind != "c":
        return x * factor
    return bind("complex", x.real * factor, x.imag * factor)


def _even_powers(a: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    a2 = a @ a
    a4 = a2 @ a2
    return a2, a4, a4 @ a2


def _squarings(a: Matrix) -> Matrix:
    """How often to halve `a`. Its powers often show that the norm overstates this."""
    _, a4, a6 = _even_powers(a)
    size, size4, size6 = (np.log2(matrix_norm(x, ord=1)) for x in (a, a4, a6))
    by_norm = size - math.log2(_LARGEST_NORM)
    by_powers = np.maximum(size4 / 4, size6 / 6) - math.log2(_LARGEST_NORM)

    # Powers that are small only by cancellation still carry their rounding errors.
    sizes = np.abs(a)
    cube = sizes @ sizes @ sizes
    column_sums = np.sum(cube, axis=-2, keepdims=True)
    for _ in range((2 * _DEGREE + 1) // 3 - 1):
        column_sums = column_sums @ cube
    error = np.log2(np.max(column_sums, axis=(-2, -1)) * _ERROR_COEFFICIENT) - size
    by_rounding = (error + np.finfo(np.float64).nmant + 1) / (2 * _DEGREE)

    refined = np.maximum(by_powers, by_rounding)
    needed = np.ceil(np.where(refined < by_norm, refined, by_norm))
    return np.where((needed > 0) & (needed <= _MOST_SQUARINGS), needed, 0)


def _pade(a: Matrix, halvings: Matrix) -> Matrix:
    """The approximant of ``exp(a / 2**halvings)``."""
    a = a * np.exp2(-halvings)[..., None, None]
    a2, a4, a6 = _even_powers(a)
    eye = np.eye(a.shape[-1])

    def series(c: list[float]) -> Matrix:
        high = a6 @ (c[6] * a6 + c[5] * a4 + c[4] * a2)
        return high + c[3] * a6 + c[2] * a4 + c[1] * a2 + c[0] * eye

    even, odd = series(_PADE[::2]), a @ series(_PADE[1::2])
    return LU.of(even - odd).solve(even + odd)
