"""``np.linalg``: what rests on the numerical rank.

NumPy decides the rank of a single-precision matrix in double precision, by default with
a cutoff far below single's rounding errors. So these work in double precision too.
"""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from batchify._errors import TraceError
from batchify._ir import attainable, real_dtype
from batchify._library.derivatives import differentiate_as, with_rule
from batchify._library.numpy.linalg.decompositions import svd
from batchify._library.numpy.linalg.factors import on_columns
from batchify._library.numpy.linalg.operands import (
    Matrix,
    adjoint,
    hermitian_from,
    in_double,
    numpy_operands,
    require_matrices,
    squared_magnitude,
)
from batchify._tracing import as_matrix, cast, fail_if, implements, value_of, wrap

_NOT_GIVEN: Any = object()
_EMPTY_RESIDUALS = (
    "the residuals of lstsq are empty for an item whose matrix has deficient rank. "
    "Compute them yourself: np.sum((a @ x - b) ** 2, axis=0)"
)


def truncated_inverse(
    a: Matrix, u: Matrix, s: Matrix, vh: Matrix, kept: Matrix
) -> Matrix:
    """The pseudo-inverse of ``a = u s vh`` that has only the `kept` singular values."""
    inverse = adjoint(vh) @ (np.where(kept, 1 / s, 0)[..., None] * adjoint(u))

    def golub_pereyra(p: Matrix, da: Matrix) -> Matrix:
        """For a fixed rank. Unlike that of the SVD, it allows equal singular values."""
        left, right = p @ adjoint(p) @ adjoint(da), adjoint(da) @ adjoint(p) @ p
        return left - (p @ da + left @ a) @ p + right - p @ a @ right

    def model() -> Matrix:
        # The formula takes what was dropped to be zero.
        least = np.min(s, axis=-1, keepdims=True, where=kept, initial=np.inf)
        is_small = s <= np.finfo(s.dtype).eps ** (2 / 3) * least
        applies = np.all(kept | is_small, axis=-1)[..., None, None]
        return np.where(applies, with_rule(inverse, [a], golub_pereyra), inverse)

    return differentiate_as(inverse, model)


@implements(np.linalg.pinv)
def pinv(
    a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN
) -> Matrix:
    (a,) = numpy_operands(a)
    require_matrices(a)
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    if rtol is None:
        rcond = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    elif rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else rtol
    wide = in_double(a)
    u, s, vh = svd(wide, full_matrices=False, hermitian=hermitian)
    kept = s > _per_matrix(attainable(rcond, max(a.shape[-2:]))) * s[..., :1]
    as_read = hermitian_from(wide, lower=True) if hermitian else wide
    return cast(truncated_inverse(as_read, u, s, vh, kept), a.dtype)


def _per_matrix(tolerance: Any) -> Matrix:
    return cast(tolerance, np.float64)[..., None]


@implements(np.linalg.matrix_rank)
def matrix_rank(
    A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> Matrix:
    if rtol is not None and tol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    (a,) = numpy_operands(A)
    if a.ndim < 2:
        return wrap(value_of(cast(np.any(a != 0), int)), "python")
    s = svd(in_double(a), compute_uv=False, hermitian=hermitian)
    if rtol is None:
        rtol = max(a.shape[-2:]) * np.finfo(a.dtype).eps
    cutoff = _per_matrix(rtol) * s[..., :1] if tol is None else _per_matrix(tol)
    return np.sum(s > cutoff, axis=-1)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Matrix, ...]:
    a, b = numpy_operands(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(f"Incompatible dimensions: {a.shape} and {b.shape}")
    cutoff = lapack_cutoff(rcond, max(a.shape))
    x, misfit, rank, s = minimum_norm_solution(in_double(a), in_double(b), cutoff)
    real = real_dtype(a.dtype)
    residuals = residual_sums(cast(misfit.reshape(-1), real), a, rank)
    return cast(x, a.dtype), residuals, cast(rank, np.int32), cast(s, real)


def lapack_cutoff(rcond: Any, longest_side: Any) -> Matrix:
    """What `rcond` means to NumPy's ``lstsq``. Outside (0, 1) it is the roundoff."""
    eps = np.finfo(np.float64).eps
    rcond = as_matrix(eps * longest_side if rcond is None else rcond)
    return attainable(np.where((rcond > 0) & (rcond < 1), rcond, eps / 2), longest_side)


def minimum_norm_solution(
    a: Matrix, b: Matrix, rcond: Any, may_keep: Matrix = None
) -> tuple[Matrix, ...]:
    """The solution, each column's squared misfit, the rank and singular values.

    Only those singular values count that pass the cutoff, and any mask `may_keep`.
    """
    u, s, vh = svd(a, full_matrices=False)
    kept = s > rcond * s[:1]
    kept = kept if may_keep is None else kept & may_keep

    def solve(columns: Matrix) -> Matrix:
        coordinates = adjoint(u) @ columns / s[:, None]
        return adjoint(vh) @ np.where(kept[:, None], coordinates, 0)

    x = on_columns(solve, a, b)
    x = differentiate_as(x, lambda: truncated_inverse(a, u, s, vh, kept) @ b)
    return x, np.sum(squared_magnitude(b - a @ x), axis=0), np.sum(kept), s


def residual_sums(misfit: Matrix, a: Matrix, rank: Matrix) -> Matrix:
    """What ``lstsq`` returns for `misfit`: empty unless `a` is tall, of full rank."""
    rows, columns = a.shape
    if rows <= columns:
        return wrap(np.empty(0, misfit.dtype))
    return residuals_unless(rank < columns, misfit)


def residuals_unless(are_empty: Matrix, misfit: Matrix) -> Matrix:
    """Most callers drop these, so only their use fails an item that has none."""

    class Residuals(type(misfit)):  # type: ignore[misc]
        __slots__ = ()

        def __getattribute__(self, name: str) -> Any:
            if name in ("_read", "shape"):
                fail_if(are_empty, TraceError, _EMPTY_RESIDUALS)
            return super().__getattribute__(name)

    return Residuals(misfit._view, misfit.shape, misfit.dtype)
