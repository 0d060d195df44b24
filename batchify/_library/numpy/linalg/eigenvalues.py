"""``np.linalg.eig``, ``eigvals`` and ``np.roots``. Their results are always complex.

``np.real_if_close``, which often follows them, is always real.

No derivative passes through the QR algorithm. A rule starts from the constant solution
instead, and each Newton step on the defining equation makes one more derivative exact
(`schur_form.as_solution` says why).
"""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.linalg._linalg import EigResult

from batchify._ir import Failure
from batchify._library.derivatives import (
    derivative_order,
    differentiate_as,
    may_be_active,
    stopped,
)
from batchify._library.numpy.linalg.factors import LU
from batchify._library.numpy.linalg.operands import (
    Matrix,
    diagonal,
    is_not_finite,
    numpy_operands,
    require_square,
    squared_magnitude,
)
from batchify._library.numpy.linalg.per_item import (
    fail_if_unlike_others,
    implements_per_item,
)
from batchify._tracing import (
    as_matrix,
    bind,
    bind_all,
    cast,
    current_trace,
    fail_if,
    kind_of,
    user_source,
    value_of,
    wrap,
)

_NOT_FINITE = "Array must not contain infs or NaNs"
_LEADING_ZERO = (
    "np.roots was given a leading coefficient of zero, so this item would have fewer "
    "roots than others. Treat it on a branch of its own: if p[0] == 0: np.roots(p[1:])"
)
_NOT_CLOSE = (
    "np.real_if_close of this item is complex, and a dtype cannot differ between "
    "items. Keep the complex array, or take its .real"
)
_REPEATED = (
    "the derivative is NaN, as it is for a multiple root, a defective eigenvalue, and "
    "the vectors of a repeated eigenvalue. Give the whole expression a rule with "
    "batchify.custom_jvp"
)
# Values count as equal if their gap is less than this many times their error.
_ERROR_BOUNDS = 64


@implements_per_item("numpy.linalg.eig")
def eig(a: Any) -> Any:
    (a,) = numpy_operands(a)
    require_square(a)
    fail_if(is_not_finite(a), LinAlgError, _NOT_FINITE)
    return EigResult(*general_eigen(a))


@implements_per_item("numpy.linalg.eigvals")
def eigvals(a: Any) -> Matrix:
    return eig(a).eigenvalues


def general_eigen(a: Matrix) -> tuple[Matrix, Matrix]:
    """Values and vectors. Unused vectors cost nothing."""
    if not a.size:
        dtype = np.promote_types(a.dtype, np.complex64)
        return wrap(np.empty(a.shape[:-1], dtype)), wrap(np.empty(a.shape, dtype))
    values, vectors = _constant_eigen(a)
    if not may_be_active(a):
        return values, vectors
    moving_values, moving_vectors = _refined_eigen(a, values, vectors)
    return (
        differentiate_as(values, lambda: moving_values),
        differentiate_as(vectors, lambda: moving_vectors),
    )


def _constant_eigen(a: Matrix) -> tuple[Matrix, Matrix]:
    current_trace().made_complex |= a.dtype.kind != "c"
    values, vectors = bind_all("eig", stopped(a), vectors=True)
    fail_if(np.isnan(values[..., 0].real), LinAlgError, "Eigenvalues did not converge")
    return values, vectors


def _refined_eigen(a: Matrix, w: Matrix, v: Matrix) -> tuple[Matrix, Matrix]:
    """With ``B = inv(V) a V``, solve ``B C = C W`` for a C with a unit diagonal.

    With ``C = I + turn`` that reads ``B + B turn = W + turn W``. Its diagonal gives W.
    B is nearly ``diag(w)``, so elsewhere the slope by ``turn[i, j]`` is the gap between
    ``w[i]`` and ``w[j]``. The vectors are then ``V C``, normalised as `eig`'s are.
    """
    eye = np.eye(a.shape[-1], dtype=bool)
    left = LU.of(v).inverse()
    gaps = w[..., None, :] - w[..., :, None]
    is_tied, is_unreliable = _doubts(stopped(a), w, v, left, np.abs(gaps))
    inverse_gaps = np.where(eye, 0, nan_if(is_tied) / gaps)

    b = left @ a @ v
    values, turn = diagonal(b), np.where(eye, 0, b * inverse_gaps)
    for _ in range(derivative_order() - 1):
        product = b + b @ turn
        values = diagonal(product)
        misfit = product - turn * values[..., None, :]
        turn = turn + np.where(eye, 0, misfit * inverse_gaps)
    vectors = v + v @ turn
    lengths = np.sqrt(np.sum(squared_magnitude(vectors), axis=-2, keepdims=True))
    vectors = vectors * (phases_of(vectors, np.argmax(v.real, axis=-2)) / lengths)
    factors = nan_if(is_unreliable)
    return values * factors, vectors * factors[..., None, :]


def _doubts(
    a: Matrix, w: Matrix, v: Matrix, left: Matrix, gaps: Matrix
) -> tuple[Matrix, Matrix]:
    """Which values rounding cannot tell apart, and which have no sure derivative.

    A repeated value has one only if its vectors are independent. And where V is nearly
    singular, the rows of its inverse may be no left eigenvectors at all.
    """
    eye, eps = np.eye(a.shape[-1], dtype=bool), float(np.finfo(a.dtype).eps)
    sizes, conditions = np.abs(a), np.max(np.abs(left), axis=-1)
    errors = _ERROR_BOUNDS * eps * diagonal(np.abs(left) @ sizes @ np.abs(v))
    is_tied = (gaps <= np.minimum(errors[..., None, :], errors[..., :, None])) & ~eye
    is_defective = np.any(is_tied, axis=-1) & (conditions > eps**-0.25)
    misfits = np.max(np.abs(left @ a - w[..., None] * left), axis=-1)
    allowed = eps**0.5 * conditions * np.max(sizes, axis=(-2, -1))[..., None]
    return is_tied, is_defective | ~(misfits <= allowed)


def phases_of(vectors: Matrix, rows: Matrix) -> Matrix:
    """The factors that make the element in `rows` of each column real and positive."""
    is_chosen = np.arange(vectors.shape[-2])[:, None] == rows[..., None, :]
    chosen = np.sum(np.where(is_chosen, vectors, 0), axis=-2, keepdims=True)
    return np.conjugate(chosen) / np.abs(chosen)


def nan_if(condition: Matrix) -> Matrix:
    """1 or NaN, for a rule. If the NaN reaches a derivative, the item fails."""
    factor = cast(np.where(condition, np.nan, 1), np.float32)  # It widens nothing.
    failure = Failure(LinAlgError, _REPEATED, user_source())
    return bind("may_fail", factor, failure=failure)


@implements_per_item("numpy.roots")
def roots(p: Any) -> Matrix:
    (p,) = numpy_operands(np.atleast_1d(as_matrix(p)))
    if p.ndim != 1:
        raise ValueError("Input must be a rank-1 array.")
    if p.size < 2:
        return wrap(np.empty(0, np.promote_types(p.dtype, np.complex64)))
    fail_if_unlike_others(p[0] == 0, _LEADING_ZERO)
    first_row = -p[None, 1:] / p[0]
    fail_if(is_not_finite(first_row), LinAlgError, _NOT_FINITE)
    shift = np.eye(p.size - 2, p.size - 1, dtype=p.dtype)
    found, _ = _constant_eigen(np.concatenate([first_row, shift]))
    return differentiate_as(found, lambda: _refined_roots(p, found))


def _refined_roots(p: Matrix, r: Matrix) -> Matrix:
    """Newton's steps on the polynomial, whose slope at a root is a product of gaps."""
    eye, eps = np.eye(r.size, dtype=bool), float(np.finfo(p.dtype).eps)
    gaps = r[:, None] - r
    slopes = stopped(p[0]) * np.prod(np.where(eye, 1, gaps), axis=1)
    errors = eps * np.polyval(np.abs(stopped(p)), np.abs(r)) / np.abs(slopes)
    nearest = np.min(np.where(eye, np.inf, np.abs(gaps)), axis=1)
    inverse_slopes = nan_if(~(nearest > _ERROR_BOUNDS * errors)) / slopes
    for _ in range(derivative_order()):
        r = r - np.polyval(p, r) * inverse_slopes
    return r


@implements_per_item("numpy.real_if_close")
def real_if_close(a: Any, tol: Any = 100) -> Matrix:
    x: Matrix = as_matrix(a)
    x = x if kind_of(x) == "array" else wrap(value_of(x), "array")
    if x.dtype.kind != "c":
        return x
    limit = np.where(tol > 1, tol * np.finfo(x.dtype).eps, tol)
    fail_if_unlike_others(~(np.abs(x.imag) < limit), _NOT_CLOSE)
    return x.real
