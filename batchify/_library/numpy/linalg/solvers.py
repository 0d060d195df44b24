"""``np.linalg``: Cholesky factors, linear systems, inverses and determinants."""

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import SlogdetResult

from batchify._ir import real_dtype
from batchify._library.derivatives import with_rule
from batchify._library.numpy.linalg.determinants import as_determinant
from batchify._library.numpy.linalg.factors import (
    LU,
    cholesky_factor,
    inverse_by,
    on_columns,
    require_nonsingular,
    triangular_solve,
)
from batchify._library.numpy.linalg.operands import (
    Matrix,
    cholesky_triangle,
    diagonal,
    in_double,
    numpy_operands,
    require_square,
)
from batchify._tracing import as_matrix, cast, implements, static_value


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Matrix:
    (a,) = numpy_operands(a)
    require_square(a)
    return cholesky_factor(a, lower=not upper).copy()


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Matrix:
    a, b = numpy_operands(a, b)
    require_square(a)
    return on_columns(lambda columns: general_solve(a, columns), a, b)


def general_solve(a: Matrix, b: Matrix) -> Matrix:
    if triangle := cholesky_triangle(a):
        x = triangular_solve(a, b, lower=triangle == "lower")
        # A general solve would spread a NaN from the last unknown over all the others.
        last = x[..., -1:, :] if triangle == "lower" else x[..., :1, :]
        return x + 0 * last if a.shape[-1] > 1 else x
    if not a.size:
        return triangular_solve(a, b, lower=True)
    lu = _nonsingular_lu(a)
    return with_rule(lu.solve(b), [a, b], lambda x, da, db: lu.solve(db - da @ x))


def _nonsingular_lu(a: Matrix) -> LU:
    lu = LU.of(a)
    require_nonsingular(lu.factors)
    return lu


@implements(np.linalg.inv)
def inv(a: Any) -> Matrix:
    (a,) = numpy_operands(a)
    require_square(a)
    return inverse_by(_nonsingular_lu(a), a) if a.size else a


def _signed_pivots(a: Matrix) -> Matrix:
    """Numbers whose product is the determinant."""
    require_square(a)
    if not a.size:
        return diagonal(a)
    factors, _, swaps = LU.of(a)
    pivots = diagonal(factors)
    return np.where(swaps == np.arange(a.shape[-1]), pivots, -pivots)


def _sign_and_logarithm(pivots: Matrix) -> tuple[Matrix, Matrix]:
    sizes = np.abs(pivots)
    if pivots.dtype.kind == "c":
        signs = pivots / sizes
    else:
        signs = cast(np.where(pivots < 0, -1, 1), pivots.dtype)
    singular = np.any(pivots == 0, axis=-1)
    return (
        np.where(singular, 0, np.prod(signs, axis=-1))[()],
        np.where(singular, -np.inf, np.sum(np.log(sizes), axis=-1))[()],
    )


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    (a,) = numpy_operands(a)
    sign, logarithm = _sign_and_logarithm(_signed_pivots(a))

    def d_log(da: Matrix) -> Matrix:
        """Of the determinant's complex logarithm: ``trace(inv(a) @ da)``."""
        return np.sum(inverse_by(LU.of(a), a).mT * da, axis=(-2, -1))

    if a.dtype.kind == "c":
        sign = with_rule(sign, [a], lambda sign, da: 1j * sign * d_log(da).imag)
    return SlogdetResult(sign, with_rule(logarithm, [a], lambda _, da: d_log(da).real))


@implements(np.linalg.det)
def det(a: Any) -> Matrix:
    (a,) = numpy_operands(a)
    return cast(determinant_in_double(a), a.dtype)


def determinant_in_double(a: Matrix) -> Matrix:
    return as_determinant(_product_of_pivots(a), a, determinant_in_double)


def _product_of_pivots(a: Matrix) -> Matrix:
    pivots = in_double(_signed_pivots(a))
    n = pivots.shape[-1]
    is_singular = np.any(pivots == 0, axis=-1)
    product = np.where(is_singular, 0, np.prod(pivots, axis=-1))
    # A partial product may overflow or underflow, though the whole does not. That takes
    # three pivots, and in single precision more, since they are multiplied as doubles.
    widest_exponent = -math.log2(np.finfo(real_dtype(a.dtype)).smallest_subnormal)
    safe_exponent = np.finfo(pivots.dtype).maxexp - 4  # Also for a reciprocal.
    if (n - 1) * widest_exponent <= safe_exponent or n <= 2:
        return product[()]
    limit, sizes = 2.0 ** (safe_exponent / n), np.abs(pivots)
    moderate = np.all((sizes < limit) & (sizes > 1 / limit), axis=-1)
    if n == 3:  # Cheaper than logarithms, which every item would pay for.
        return np.where(moderate | is_singular, product, _middle_last(pivots))[()]
    sign, logarithm = _sign_and_logarithm(pivots)
    return np.where(moderate, product, sign * np.exp(logarithm))[()]


def _middle_last(factors: Matrix) -> Matrix:
    """The product of three. The largest times the smallest is in range if it is."""
    a, b, c = np.moveaxis(factors, -1, 0)
    ab, bc, ac = abs(a) < abs(b), abs(b) < abs(c), abs(a) < abs(c)
    b_is_middle, c_is_middle = ab == bc, ab == ac
    return np.where(b_is_middle, a * c * b, np.where(c_is_middle, a * b * c, b * c * a))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Matrix:
    a, b = as_matrix(a), as_matrix(b)
    if (axes := static_value(axes, "the argument axes")) is not None:
        a = a.transpose([*(k for k in range(a.ndim) if k not in axes), *axes])
    shape = a.shape[b.ndim - a.ndim :]
    n = math.prod(shape)
    if a.size != n * n:
        raise LinAlgError("prod(a.shape[b.ndim:]) must equal prod(a.shape[:b.ndim])")
    return solve(a.reshape(n, n), b.ravel()).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Matrix:
    a = as_matrix(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    square = a.reshape(math.prod(a.shape[ind:]), -1)
    return inv(square).reshape(a.shape[ind:] + a.shape[:ind])
